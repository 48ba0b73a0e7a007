"""Every multiprocessor's tensor cores get the same work. They must agree, and be within a bound.

Generations round differently. The bound holds for the results that Khattak and Mikaitis recorded on
V100, A100, L40S, H100 and B200 (github.com/north-numerical-computing/MATLAB-tensor-core).

The test does not reach Hopper's `wgmma`, Blackwell's `tcgen05`, or formats below 8 bits. On compute
capabilities 9.0 and 10.x, the compiler runs the 8-bit floats through the f16 unit.
"""

import math
from collections import Counter
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from envlock.kernels.device import Array, Bench, Device, Outcome
from envlock.kernels.inputs import words
from envlock.kernels.mma import LANES, Kernel, Mma, joined
from envlock.kernels.trial import digest_of, worst_mismatch
from envlock.model.facts.gpu import GPU_MULTIPROCESSORS
from envlock.model.readings import Readings
from envlock.model.tensor_cores import Instruction, instructions_of
from envlock.model.values import count_of, some_of

_WARPS = 4
"""A block has a warp for each of a multiprocessor's four schedulers, and so each tensor core."""
_TILES = 32
_BLOCKS_EACH = (4, 32)
"""Nothing makes a block run on a given multiprocessor, so more follow if some were missed."""


class _Float(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    kept_bits: int
    """A sum keeps at least this many bits below its largest term, on every recorded card."""


_FLOATS = {
    "f16": _Float(5, 10, 23),
    "bf16": _Float(8, 7, 23),
    "tf32": _Float(8, 10, 23),
    "f64": _Float(11, 52, 52),
    "e4m3": _Float(4, 3, 13),
    "e5m2": _Float(5, 2, 13),
}
_SUMS = {4: _Float(8, 23, 23), 8: _FLOATS["f64"]}


class TensorDevice(Device, Protocol):
    gpu: Readings

    def load_kernel(self, name: str, ptx: str) -> None:
        """Take one more kernel from a module, which is compiled once, or raise CannotRun."""


class Operands(NamedTuple):
    """The matrices have the axes that `Mma` describes."""

    a: Array
    b: Array
    c: Array


class Records(NamedTuple):
    """Each warp says where it ran and what it computed."""

    places: Array
    """A place is a multiprocessor's number, or -1 for a warp that left no record."""
    hashes: Array

    @property
    def reached(self) -> int:
        return len(set(self.places.tolist()) - {-1})

    def fault(self) -> str | None:
        if lost := np.count_nonzero(self.places < 0):
            return f"{lost:,} of {self.places.size:,} warps left no result"
        votes = Counter(self.hashes.tolist())
        ((usual, count),) = votes.most_common(1)
        if len(votes) == 1:
            return None
        odd = sorted(set(self.places[self.hashes != np.uint64(usual)].tolist()))
        if 2 * count <= self.hashes.size or len(odd) == self.reached:
            reached = count_of(self.reached, "multiprocessor")
            return f"the same work gave {len(votes):,} different results on {reached}"
        named = some_of(map(str, odd))
        who = (
            f"multiprocessors {named} disagree" if odd[1:] else f"multiprocessor {named} disagrees"
        )
        return f"{who} with the other {self.reached - len(odd):,}"


def run(device: TensorDevice, format: str) -> Outcome:
    mma = Mma(instructions_of(device.gpu)[format])
    bits, values = operands(mma, _TILES)
    results, records = multiply(device, mma, bits)
    if fault := records.fault():
        return Outcome("wrong", fault)
    digest = digest_of(results.view(np.uint32))
    if fault := outside_bound(format, values, results):
        return Outcome("wrong", f"on every multiprocessor, {fault}", digest)
    total = max(device.gpu.get(GPU_MULTIPROCESSORS) or 0, records.reached)
    return Outcome("ok", f"{records.reached:,} of {count_of(total, 'multiprocessor')}", digest)


def multiply(device: TensorDevice, mma: Mma, bits: Operands) -> tuple[Array, Records]:
    """Compute `a @ b + c` in every warp. Return the first warp's results, and all the records."""
    kernel, multiprocessors = mma.checked_kernel(), device.gpu.get(GPU_MULTIPROCESSORS) or 1
    offered = instructions_of(device.gpu).values()
    alike = tuple(each for each in offered if each.target == mma.instruction.target)
    device.load_kernel(kernel.name, _module(alike))
    with Bench(device) as bench:
        tiles, results = bench.upload(mma.pack(*bits)), bench.output(bits.c.nbytes // 4)
        for each in _BLOCKS_EACH:
            grid = Grid(bench, kernel, each * multiprocessors)
            grid.launch(tiles, results, len(bits.c))
            records = grid.collect()
            if records.reached >= multiprocessors or records.fault():
                break
        return mma.unpack(bench.read(results, bits.c.nbytes // 4, np.uint32)), records


class Grid:
    """A grid is a number of blocks that run a kernel of `tensor.ptx`, with their records."""

    def __init__(self, bench: Bench, kernel: Kernel, blocks: int) -> None:
        self._bench, self._kernel, self._blocks = bench, kernel, blocks
        warps_each = min(_WARPS, bench.device.largest_group(kernel.name) // LANES)
        self._threads, self.warps = warps_each * LANES, warps_each * blocks
        self._blank = np.zeros(4 * self.warps, np.uint32)
        self._records = bench.upload(self._blank)

    def launch(self, tiles: object, results: object, steps: int) -> None:
        arguments = tiles, self._records, results, np.uint32(steps)
        self._bench.device.launch(self._kernel.name, self._blocks, self._threads, arguments)

    def collect(self) -> Records:
        """Read the records, and clear them for the next launch."""
        read = self._bench.read(self._records, self._blank.size, np.uint32).view(np.uint64)
        self._bench.device.upload(self._records, self._blank)
        return Records(read[::2].astype(np.int64) - 1, read[1::2])


def operands(mma: Mma, tiles: int) -> tuple[Operands, Operands]:
    """Return random operands as the kernels take them, and as numbers."""
    format, m, n, k, *_ = mma.instruction
    shapes = [(tiles, mma.products, *sides) for sides in ((m, k), (k, n), (m, n))]
    if format == "int8":
        a, b, c = (
            words(20 + n, math.prod(s)).view(np.int32).reshape(s) for n, s in enumerate(shapes)
        )
        values = Operands(a >> 24, b >> 24, c >> 2)
        return Operands(values.a.astype(np.uint8), values.b.astype(np.uint8), values.c), values
    sum_bits = np.dtype(f"<u{mma.sum_dtype.itemsize}")
    a, x = _floats(20, shapes[0], _FLOATS[format], mma.factor_dtype)
    b, y = _floats(23, shapes[1], _FLOATS[format], mma.factor_dtype)
    c, z = _floats(26, shapes[2], _SUMS[sum_bits.itemsize], sum_bits)
    return Operands(a, b, c.view(mma.sum_dtype)), Operands(x, y, z)


def outside_bound(format: str, values: Operands, results: Array) -> str | None:
    """Say which result is further from the exact one than a tensor core's rounding explains."""
    a, b, c = (matrix.astype(float) for matrix in values)
    allowed = np.zeros(c.shape)
    if format in _FLOATS:
        # Each term and partial sum may be cut short. One more bit is left for unknown cards.
        unit = 2.0 ** (1 - _FLOATS[format].kept_bits)
        allowed = (a.shape[-1] + 2) * unit * (np.abs(a) @ np.abs(b) + np.abs(c))
    mismatch = worst_mismatch(results.ravel(), (a @ b + c).ravel(), allowed.ravel())
    return mismatch and f"output {mismatch.place} {mismatch.text}"


@cache
def _module(instructions: tuple[Instruction, ...]) -> str:
    """Join the kernels of one target. Five compile in twice the time of one."""
    return joined([Mma(instruction).checked_kernel() for instruction in instructions])


def _floats(
    seed: int, shape: tuple[int, ...], kind: _Float, dtype: np.dtype[np.generic]
) -> tuple[Array, Array]:
    """Return the bits and the values of floats from 1/16 to 16, whose sums have to round."""
    count, (exponent_bits, fraction_bits, _) = math.prod(shape), kind
    choice, high, low = (words(seed + n, count).astype(np.int64) for n in range(3))
    sign, exponent = choice >> 31, (choice & 7) - 4
    fraction = (high << 20 | low >> 12) >> (52 - fraction_bits)
    values = np.ldexp((1 - 2 * sign) * (1 + fraction / 2**fraction_bits), exponent.astype(np.int32))
    head = sign << exponent_bits | exponent + 2 ** (exponent_bits - 1) - 1
    unused = 8 * dtype.itemsize - 1 - exponent_bits - fraction_bits
    bits = (head << fraction_bits | fraction) << unused
    return bits.astype(dtype).reshape(shape), values.reshape(shape)
