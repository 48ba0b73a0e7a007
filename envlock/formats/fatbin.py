"""NVIDIA's fat binaries: a run of units, each with one source file's code for several GPUs."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from envlock.formats import compression, cubin, ptx
from envlock.formats.elf import MAGIC as ELF_MAGIC
from envlock.formats.elf import Elf
from envlock.formats.source import Source, damaged

MAGIC = b"\x50\xed\x55\xba"
PTX, SASS, LTO = 1, 2, 8

_PREFIXES = {PTX: "compute", SASS: "sm", LTO: "lto"}
_UNIT = struct.Struct("<4s2xHQ")
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_MIN_ENTRY_SIZE = 48
_OLD_COMPRESSION, _LZ4, _ZSTD, _SUFFIX_A, _SUFFIX_F = 0x1000, 0x2000, 0x8000, 0x100000, 0x200000
_MAX_STUB_SIZE = 16 * 2**10
_MAX_OPENED_SIZE = 8 * 2**20


class Entry(NamedTuple):
    kind: int
    name: str
    """`sm_90a`, `compute_75` or `lto_80`; empty for a kind that is not known."""
    version: tuple[int, int]
    flags: int
    size: int
    """Once decompressed."""
    unit: Source
    start: int
    stored_size: int

    def is_stub(self) -> bool:
        """Linking adds an empty entry, and so does a source file without kernels."""
        if self.kind not in (PTX, SASS) or (code := self._code(_MAX_STUB_SIZE)) is None:
            return False
        if self.kind == PTX:
            return b".version" in code and not ptx.holds_code(code)
        return code.startswith(ELF_MAGIC) and not cubin.holds_code(Elf(Source.of(code)))

    def toolkit(self) -> str:
        """Empty where it is not stated, or only in a piece too large to open for it."""
        code = self._code(_MAX_OPENED_SIZE) if self.kind == SASS else None
        return cubin.toolkit(Elf(Source.of(code))) if code and code.startswith(ELF_MAGIC) else ""

    def _code(self, largest: int) -> bytes | None:
        if not 0 < self.size <= largest or self.stored_size > 2 * largest:
            return None
        stored = self.unit.part(self.start, self.stored_size, "an entry of a fat binary")
        if self.flags & _ZSTD:
            return compression.zstd_start(stored, self.size)
        if self.flags & _LZ4:
            return compression.lz4_block(stored, self.size)
        return None if self.flags & _OLD_COMPRESSION else stored.peek(0, self.size)


def units(section: Source) -> Iterator[list[Entry]]:
    offset = 0
    while (offset := section.skip_zeros(offset)) < section.size:
        magic, header, size = _UNIT.unpack(section.read(offset, _UNIT.size, "a fat binary"))
        if magic != MAGIC or header < _UNIT.size:
            raise damaged("its GPU code is not a run of fat binaries")
        yield list(_entries(section.part(offset + header, size, "a fat binary")))
        offset += header + size


def _entries(unit: Source) -> Iterator[Entry]:
    offset = 0
    while offset < unit.size:
        head = unit.peek(offset, _ENTRY.size).ljust(_ENTRY.size, b"\0")
        kind, header, padded, packed, minor, major, number, flags, full = _ENTRY.unpack(head)
        known = kind in _PREFIXES
        if header < _MIN_ENTRY_SIZE or packed > padded or (known and not 10 <= number < 1000):
            raise damaged("an entry of a fat binary has an impossible header")
        name = f"{_PREFIXES[kind]}_{number}{_suffix(number, flags)}" if known else ""
        size = padded if not packed else full if header >= _ENTRY.size else 0
        start, offset = offset + header, offset + header + padded
        unit.require(start, padded, "an entry of a fat binary")
        yield Entry(kind, name, (major, minor), flags, size, unit, start, packed or padded)


def _suffix(number: int, flags: int) -> str:
    if number < cubin.FIRST_WITH_SUFFIX:
        return ""
    return "a" if flags & _SUFFIX_A else "f" if flags & _SUFFIX_F else ""
