"""A pattern that depends on the address is written to the device's memory, and read back."""

import contextlib
from typing import Any, Protocol

import numpy as np

from envlock.kernels.device import Bench, Device, Outcome, OutOfMemory
from envlock.model.values import format_size

_MAX_BUFFER_SIZE = 128 * 2**20
"""OpenCL promises no larger buffer."""
_WORDS_PER_ITEM = 64


class MemoryDevice(Device, Protocol):
    def memory_to_test(self) -> int:
        """Return the most bytes that the test may take. It takes fewer if the device refuses."""


def run(device: MemoryDevice) -> Outcome:
    with Bench(device) as bench:
        return _test_memory(bench, device.memory_to_test())


def _test_memory(bench: Bench, size: int) -> Outcome:
    counters = bench.upload(np.zeros(2, np.uint32))
    words = max(1, min(size, _MAX_BUFFER_SIZE) // 4)
    pieces = [bench.allocate(4 * words)]
    with contextlib.suppress(OutOfMemory):
        while (len(pieces) + 1) * 4 * words <= size:
            pieces.append(bench.allocate(4 * words))
    groups = 0
    # Every bit is held both ways. All is written before any is read, to catch shared addresses.
    for flip in (0, 0xFFFFFFFF):
        _sweep(bench, pieces, counters, words, flip, verify=False)
        groups += _sweep(bench, pieces, counters, words, flip, verify=True)
    differing, groups_run = map(int, bench.read(counters, 2, np.uint32))
    tested = format_size(len(pieces) * 4 * words)
    if differing:
        share = f"{differing:,} of the words in {tested}"
        return Outcome("wrong", f"{share} did not read back as written")
    if groups_run != groups:
        return Outcome("wrong", f"{groups_run:,} groups read the pattern back, not {groups:,}")
    return Outcome("ok", f"{tested} tested")


def _sweep(
    bench: Bench, pieces: list[Any], counters: Any, words: int, flip: int, *, verify: bool
) -> int:
    items, groups = -(-words // _WORDS_PER_ITEM), 0
    for number, piece in enumerate(pieces, 1):
        seed = np.uint32(number * 0x85EBCA6B % 2**32 ^ flip)
        arguments = piece, counters, np.int32(words), seed, np.int32(verify)
        groups += bench.launch("pattern", items, *arguments)
    return groups
