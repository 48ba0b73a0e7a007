"""NVIDIA's GPU code comes as cubins, as PTX, and in fat binaries that hold both.

A cubin is machine code in an ELF file, and PTX is assembly text. A fat binary is a sequence of
units, each with one source file's code for several GPUs.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from envlock.formats import compression
from envlock.formats.elf import MAGIC as ELF_MAGIC
from envlock.formats.elf import Elf
from envlock.formats.source import ByteSource, damaged, decode_head

FATBIN_MAGIC = b"\x50\xed\x55\xba"
PTX, SASS, LTO = 1, 2, 8

_PREFIXES = {PTX: "compute", SASS: "sm", LTO: "lto"}
_UNIT = struct.Struct("<4s2xHQ")
_ENTRY = struct.Struct("<H2xIQI4xHHI8xQ8xQ")
_MIN_ENTRY_SIZE = 48
_OLD_COMPRESSION, _LZ4, _ZSTD, _SUFFIX_A, _SUFFIX_F = 0x1000, 0x2000, 0x8000, 0x100000, 0x200000
_MAX_STUB_SIZE = 16 * 2**10
_MAX_OPENED_SIZE = 8 * 2**20
_FIRST_WITH_SUFFIX = 90
_NEW_ABI = 8
_OLD_SUFFIX_A = 0x800
_NOTE_SIZE = 4096
_PTX_HEADER_SIZE = 2**16


class FatbinEntry(NamedTuple):
    kind: int
    name: str
    """The name is like `sm_90a`, `compute_75` or `lto_80`, or empty for an unknown kind."""
    version: tuple[int, int]
    flags: int
    size: int
    """The size is that of the decompressed code."""
    unit: ByteSource
    start: int
    stored_size: int

    def is_stub(self) -> bool:
        """Say whether the entry is empty, as from linking or a source file with no kernels."""
        if self.kind not in (PTX, SASS) or (code := self._code(_MAX_STUB_SIZE)) is None:
            return False
        if self.kind == PTX:
            return b".version" in code and b".entry" not in code and b".func" not in code
        return code.startswith(ELF_MAGIC) and not cubin_holds_code(Elf(ByteSource.of(code)))

    def toolkit(self) -> str:
        """Return the CUDA version, or "" if it is not stated or the entry is too large."""
        code = self._code(_MAX_OPENED_SIZE) if self.kind == SASS else None
        return (
            cubin_toolkit(Elf(ByteSource.of(code))) if code and code.startswith(ELF_MAGIC) else ""
        )

    def _code(self, largest: int) -> bytes | None:
        if not 0 < self.size <= largest or self.stored_size > 2 * largest:
            return None
        stored = self.unit.part(self.start, self.stored_size, "an entry of a fat binary")
        if self.flags & _ZSTD:
            return compression.zstd_start(stored, self.size)
        if self.flags & _LZ4:
            return compression.lz4_block(stored, self.size)
        return None if self.flags & _OLD_COMPRESSION else stored.peek(0, self.size)


def fatbin_units(section: ByteSource) -> Iterator[list[FatbinEntry]]:
    offset = 0
    while (offset := section.skip_zeros(offset)) < section.size:
        magic, header, size = _UNIT.unpack(section.read(offset, _UNIT.size, "a fat binary"))
        if magic != FATBIN_MAGIC or header < _UNIT.size:
            raise damaged("its GPU code is not a run of fat binaries")
        yield list(_entries(section.part(offset + header, size, "a fat binary")))
        offset += header + size


def _entries(unit: ByteSource) -> Iterator[FatbinEntry]:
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
        yield FatbinEntry(kind, name, (major, minor), flags, size, unit, start, packed or padded)


def _suffix(number: int, flags: int) -> str:
    if number < _FIRST_WITH_SUFFIX:
        return ""
    return "a" if flags & _SUFFIX_A else "f" if flags & _SUFFIX_F else ""


def cubin_architecture(cubin: Elf) -> str:
    if cubin.abi_version < _NEW_ABI:
        number = cubin.flags & 0xFF
        # Before sm_90 the flag meant something else.
        has_suffix = number >= _FIRST_WITH_SUFFIX and cubin.flags & _OLD_SUFFIX_A
        return f"sm_{number}a" if has_suffix else f"sm_{number}"
    number = cubin.flags >> 8 & 0xFF
    stated = re.search(rf"-arch[ =]sm_{number}([af])\b", _tool_note(cubin))
    return f"sm_{number}{stated[1] if stated else ''}"


def cubin_toolkit(cubin: Elf) -> str:
    """Return the CUDA version that built a cubin, or "" if it is not stated."""
    if cubin.abi_version < _NEW_ABI:
        return f"{cubin.version // 10}.{cubin.version % 10}" if 40 <= cubin.version < 130 else ""
    stated = re.search(r"\bV(\d{1,3}\.\d{1,3})\.\d", _tool_note(cubin), re.ASCII)
    return stated[1] if stated else ""


def cubin_holds_code(cubin: Elf) -> bool:
    return any(section.name.startswith(".text.") for section in cubin.sections)


def _tool_note(cubin: Elf) -> str:
    note = next(cubin.contents(".note.nv.tkinfo"), None)
    return note.peek(0, _NOTE_SIZE).decode("latin-1") if note else ""


class PtxHeader(NamedTuple):
    architecture: str
    version: tuple[int, int]
    toolkit: str


def read_ptx_header(source: ByteSource) -> PtxHeader | None:
    """Read the header of a PTX file, or return None for anything else."""
    text = str(decode_head(source.peek(0, _PTX_HEADER_SIZE)))
    code = re.sub(r"//[^\r\n]*|/\*.*?(?:\*/|\Z)", " ", text, flags=re.DOTALL)
    version = re.match(r"\s*\.version\s+(\d{1,3})\.(\d{1,3})\b", code, re.ASCII)
    if not version:
        return None
    target = re.search(r"\.target\s[\w\s,]{0,99}?\b(?:sm|compute)_(\d{2,3}[af]?)[\s,]", code, re.A)
    if not target:
        raise damaged("it starts like PTX, but has no `.target` line")
    toolkit = re.search(r"compilation tools, release (\d{1,3}\.\d{1,3})", text, re.ASCII)
    isa = int(version[1]), int(version[2])
    return PtxHeader(f"compute_{target[1]}", isa, toolkit[1] if toolkit else "")
