"""`tensor.ptx` is completed for one `mma.sync`, and matrices are laid out in a warp's registers."""

from collections.abc import Iterator, Sequence
from string import Template
from typing import NamedTuple

import numpy as np

from envlock.kernels import TENSOR_PTX
from envlock.kernels.device import Array
from envlock.model.tensor_cores import Instruction

LANES = 32
CHAINS = 4
"""The timed kernel keeps this many sums going at once, so that no instruction waits for another."""

_TYPES = {"f64": ("f64", "f64"), "int8": ("s8", "s32")}
"""These are PTX's types of the factors and of the sums, where the sums are not f32."""
_SIZES = {"f16": 2, "bf16": 2, "tf32": 4, "f64": 8, "int8": 1, "e4m3": 1, "e5m2": 1}
_SUM_DTYPES = {"f32": np.float32, "f64": np.float64, "s32": np.int32}
_MULTIPLIERS = {32: 0x9E3779B1, 64: 0x9E3779B97F4A7C15}


class Kernel(NamedTuple):
    name: str
    ptx: str


def joined(kernels: Sequence[Kernel]) -> str:
    """Make one module of kernels that have the same header."""
    first, *others = (kernel.ptx for kernel in kernels)
    return first + "".join(ptx[ptx.index("\n.visible") :] for ptx in others)


class Mma:
    """Matrices here have four axes: the tile, the product within it, the row and the column.

    A tile is the operands of one instruction. It has one product, or four in Volta's instruction.
    """

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction
        format, m, n, k, *_ = instruction
        self._factor, self._sum = _TYPES.get(format, (format, "f32"))
        self.factor_dtype = np.dtype(f"<u{_SIZES[format]}")
        """A factor is given as its bits, since NumPy lacks most of the formats."""
        self.sum_dtype = np.dtype(_SUM_DTYPES[self._sum])
        self._word_size = self.sum_dtype.itemsize
        per_word = self._word_size // self.factor_dtype.itemsize
        self.products = 4 if (format, k) == ("f16", 4) else 1
        self.operations = 2 * self.products * m * n * k
        self._places = _volta_places() if self.products > 1 else _places(m, k, per_word)
        self._registers = [place[0].shape[0] for place in self._places]

    def pack(self, a: Array, b: Array, c: Array) -> Array:
        """Return the tiles as the kernels read them."""
        words = [
            np.ascontiguousarray(matrix[:, product, row, column]).reshape(len(matrix), -1)
            for matrix, (product, row, column) in zip((a, b, c), self._places, strict=True)
        ]
        return np.concatenate([each.view(np.uint8) for each in words], axis=1)

    def unpack(self, words: Array) -> Array:
        """Return the matrices that the first warp stored."""
        product, row, column = self._places[2]
        values = words.view(self.sum_dtype).reshape(-1, *row.shape)
        shape = len(values), self.products, self.instruction.m, self.instruction.n
        matrices = np.empty(shape, self.sum_dtype)
        matrices[:, product, row, column] = values
        return matrices

    def checked_kernel(self) -> Kernel:
        """Make the kernel whose every step computes the next tile, and hashes its results."""
        stride, sums = LANES * self._word_size, self._registers[2]
        store = f"@%is_first st.global.{self._sum}"
        step = [*self._load(0), self._multiply(0), *self._hash(sums)]
        step += [f"{store} [%result+{n * stride}], %d{n};" for n in range(sums)]
        step.append(f"add.u64 %tile, %tile, {sum(self._registers) * stride};")
        step.append(f"add.u64 %result, %result, {sums * stride};")
        return self._kernel("check", [], step, [])

    def timed_kernel(self) -> Kernel:
        """Make the kernel whose every step adds the products of `CHAINS` tiles to their sums."""
        before = [line for chain in range(CHAINS) for line in self._load(chain)]
        step = [self._multiply(chain) for chain in range(CHAINS)]
        return self._kernel("time", before, step, [*self._hash(CHAINS * self._registers[2])])

    def _kernel(self, kind: str, before: list[str], step: list[str], after: list[str]) -> Kernel:
        name = f"{kind}_{self.instruction.shape}_{self.instruction.format}"
        a, b, c = self._registers
        parts = {"before": before, "step": step, "after": after}
        ptx = Template(TENSOR_PTX.read_text(encoding="ascii")).substitute(
            {key: "\n    ".join(lines) for key, lines in parts.items()},
            name=name,
            version=self.instruction.version,
            target=self.instruction.target,
            size=self._word_size,
            bits=8 * self._word_size,
            factor=self._factor_register,
            factors=CHAINS * (a + b),
            sum=self._sum,
            sums=CHAINS * c,
        )
        return Kernel(name, ptx)

    @property
    def _factor_register(self) -> str:
        return "f64" if self._factor == "f64" else "b32"

    def _operands(self, tile: int) -> tuple[list[str], list[str], list[str]]:
        a, b, c = self._registers
        factors = [f"%x{tile * (a + b) + n}" for n in range(a + b)]
        return factors[:a], factors[a:], [f"%d{tile * c + n}" for n in range(c)]

    def _load(self, tile: int) -> Iterator[str]:
        a, b, c = self._operands(tile)
        for n, register in enumerate([*a, *b, *c], tile * sum(self._registers)):
            kind = self._sum if register in c else self._factor_register
            yield f"ld.global.{kind} {register}, [%tile+{n * LANES * self._word_size}];"

    def _multiply(self, tile: int) -> str:
        a, b, c = ("{" + ", ".join(registers) + "}" for registers in self._operands(tile))
        types = f"{self._sum}.{self._factor}.{self._factor}.{self._sum}"
        return f"mma.sync.aligned.{self.instruction.shape}.row.col.{types} {c}, {a}, {b}, {c};"

    def _hash(self, sums: int) -> Iterator[str]:
        """Each line can be undone, so one wrong result always changes the hash."""
        bits = 8 * self._word_size
        for n in range(sums):
            yield f"mov.b{bits} %word, %d{n};"
            yield f"xor.b{bits} %hash, %hash, %word;"
            yield f"mul.lo.u{bits} %hash, %hash, {_MULTIPLIERS[bits]:#x};"
            yield f"shr.u{bits} %word, %hash, {bits // 2 - 1};"
            yield f"xor.b{bits} %hash, %hash, %word;"


_Place = tuple[Array, Array, Array]
"""A place gives the product, row and column for each register, lane and part of a register."""


def _places(m: int, k: int, per_word: int) -> tuple[_Place, _Place, _Place]:
    """Place A, B and C as "Matrix Fragments for mma" in the PTX ISA does, from Turing on.

    A register of factors spans eight rows of A, or columns of B. Each has four lanes.
    """
    bands, width = m // 8, 4 * per_word
    register, lane, part = np.indices((bands * k // width, LANES, per_word))
    depth = register // bands * width + lane % 4 * per_word + part
    a = np.zeros_like(lane), lane // 4 + register % bands * 8, depth
    register, lane, part = np.indices((k // width, LANES, per_word))
    b = np.zeros_like(lane), register * width + lane % 4 * per_word + part, lane // 4
    register, lane, _ = np.indices((2 * bands, LANES, 1))
    c = np.zeros_like(lane), lane // 4 + register // 2 * 8, lane % 4 * 2 + register % 2
    return a, b, c


def _volta_places() -> tuple[_Place, _Place, _Place]:
    """Place them for m8n8k4 in f16, where lanes 0 to 3 and 16 to 19 make the first product."""
    register, lane, part = np.indices((2, LANES, 2))
    product, line, depth = lane // 4 % 4, lane % 4 + lane // 16 * 4, 2 * register + part
    a, b = (product, line, depth), (product, depth, line)
    register, lane, _ = np.indices((8, LANES, 1))
    row = (lane & 1) + (register & 2) + lane // 16 * 4
    return a, b, (lane // 4 % 4, row, (register & 5) + (lane & 2))
