"""The tests' inputs come from integer arithmetic, so they are the same bits on every machine."""

import math

import numpy as np

from envlock.kernels.device import Array


def words(seed: int, count: int) -> Array:
    """Return well-mixed 32-bit words."""
    mixed = np.arange(count, dtype=np.uint32) + np.uint32(seed << 24)
    for multiplier in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        mixed *= np.uint32(multiplier)
        mixed ^= mixed >> np.uint32(15)
    return mixed


def uniform(seed: int, *shape: int) -> Array:
    """Return floats in [-1, 1)."""
    steps = words(seed, math.prod(shape)).view(np.int32) >> 8
    return (steps.astype(np.float32) / np.float32(2**23)).reshape(shape)


def spread(seed: int, count: int, exponents: range, *, signed: bool) -> Array:
    """Return floats that are shared evenly among the given powers of two."""
    exponent = words(seed + 1, count) % np.uint32(len(exponents)) + np.uint32(127 + exponents[0])
    kept = np.uint32(0x807FFFFF if signed else 0x007FFFFF)
    bits: Array = words(seed, count) & kept | exponent << np.uint32(23)
    return bits.view(np.float32)
