"""A trial is a computation with a known answer, which must also repeat bit for bit."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from envlock.kernels.device import Array, Bench, Device, Outcome

_RUNS = 3
_EPSILON = 2.0**-23


class Trial(NamedTuple):
    launch: Callable[[Bench], Array]
    """The launch gives the output, as one flat array of 4-byte values."""
    fault: Callable[[Array], str | None]
    """The check says what is wrong with an output, if anything."""

    def run(self, device: Device) -> Outcome:
        first, *others = (self.output(device) for _ in range(_RUNS))
        bits = _bits(first)
        if changed := np.count_nonzero(np.any([_bits(other) != bits for other in others], axis=0)):
            share = f"{changed:,} of {bits.size:,} outputs"
            return Outcome("flaky", f"{share} changed within {_RUNS} runs")
        fault = self.fault(first)
        return Outcome("wrong" if fault else "ok", fault or "", digest_of(bits))

    def output(self, device: Device) -> Array:
        with Bench(device) as bench:
            return self.launch(bench)


def digest_of(bits: Array) -> str:
    return hashlib.sha256(bits.astype("<u4").tobytes()).hexdigest()[:16]


def sums_of_products(
    kernel: str,
    a: Array,
    b: Array,
    sizes: tuple[int, ...],
    reference: Callable[[Array, Array], Array],
    terms: int,
) -> Trial:
    x, y = a.astype(float), b.astype(float)
    exact = reference(x, y).ravel()
    # This bound holds in any order of summation and rounding mode, fused or not.
    allowed = (terms + 1) * _EPSILON * reference(np.abs(x), np.abs(y)).ravel()

    def launch(bench: Bench) -> Array:
        out = bench.output(exact.size)
        buffers = bench.upload(a), bench.upload(b), out
        bench.launch(kernel, exact.size, *buffers, *map(np.int32, sizes))
        return bench.read(out, exact.size)

    def fault(got: Array) -> str | None:
        mismatch = worst_mismatch(got, exact, allowed)
        return mismatch and f"output {mismatch.place} {mismatch.text}"

    return Trial(launch, fault)


class Mismatch(NamedTuple):
    place: int
    text: str


def worst_mismatch(got: Array, exact: Array, allowed: Array | float) -> Mismatch | None:
    error = np.abs(got - exact)
    right = (error <= allowed) | (got == exact) | (np.isnan(got) & np.isnan(exact))
    if right.all():
        return None
    # A finite example says more than one with NaN in it.
    place = int(np.argmax(np.where(right, -1, np.nan_to_num(error, nan=0, posinf=0))))
    share = f"{np.count_nonzero(~right):,} of {right.size:,} are wrong"
    return Mismatch(place, f"is {got[place]:.9g}, not {exact[place]:.9g} ({share})")


def _bits(output: Array) -> Array:
    """Return the output's bits, with all NaNs alike: no API promises a sign or a payload."""
    if output.dtype == np.float32:
        return np.where(np.isnan(output), np.uint32(0x7FC00000), output.view(np.uint32))
    return output.view(np.uint32)
