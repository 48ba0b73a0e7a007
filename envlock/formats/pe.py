"""Windows programs, libraries and object files are read for their sections and imports."""

from collections.abc import Iterator
from struct import calcsize
from typing import NamedTuple

from envlock.formats.source import ByteSource, ForeignFile, damaged

MAGIC = b"MZ"
OBJECT_MAGICS = (b"\x64\x86", b"\x64\xaa", b"\x4c\x01")
"""An object file starts with its machine."""

_CPUS = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "i686"}
_DIRECTORIES_AT = {0x10B: 96, 0x20B: 112}
_IMPORTS = ((1, "<12xI4x"), (13, "<4xI24x"))
"""Ordinary and delayed imports each have a data directory and a row layout."""
_MAX_IMPORTS = 4096
_SYMBOL_SIZE = 18
_NAME_SIZE = 8


class _PeSection(NamedTuple):
    name: bytes
    used: int
    address: int
    size: int
    offset: int


class Pe:
    def __init__(self, source: ByteSource) -> None:
        self.source = source
        self.linked = source.peek(0, 2) == MAGIC
        start = 0
        if self.linked:
            start = source.unpack("<I", 0x3C, "its PE header")[0] + 4
            if source.read(start - 4, 4, "its PE header") != b"PE\0\0":
                raise ForeignFile("starts like a Windows program, but has no PE header")
        machine, count, symbols, symbol_count, optional = source.unpack(
            "<HH4xIIH2x", start, "its PE header"
        )
        self.cpu = _CPUS.get(machine, f"machine {machine:#x}")
        self._optional = source.part(start + 20, optional, "its PE header")
        self._long_names = symbols + symbol_count * _SYMBOL_SIZE
        rows = source.table("<8sIIII16x", start + 20 + optional, count, "its section headers")
        self._sections = [section for section in map(_PeSection._make, rows) if section.offset]
        for section in self._sections:
            source.require(section.offset, section.size, "its sections")

    def contents(self, *names: str) -> Iterator[ByteSource]:
        """Yield each section with one of these names, which the linker cuts to 8 letters."""
        wanted = {name[:_NAME_SIZE] for name in names}
        for section in self._sections:
            if self._name(section)[:_NAME_SIZE] in wanted:
                is_padded = self.linked and 0 < section.used < section.size
                size = section.used if is_padded else section.size
                yield self.source.part(section.offset, size, "its sections")

    def needs(self) -> tuple[str, ...]:
        if not self.linked:
            return ()
        (magic,) = self._optional.unpack("<H", 0, "its PE header")
        if magic not in _DIRECTORIES_AT:
            raise damaged("its PE header names no word size")
        start = _DIRECTORIES_AT[magic]
        (count,) = self._optional.unpack("<I", start - 4, "its PE header")
        names: list[str] = []
        for index, layout in _IMPORTS:
            if index < count:
                (address,) = self._optional.unpack("<I", start + 8 * index, "its PE header")
                names += self._imports(address, layout) if address else ()
        return tuple(dict.fromkeys(names))

    def _imports(self, address: int, layout: str) -> Iterator[str]:
        start = self._place(address)
        for row in range(_MAX_IMPORTS):
            (name,) = self.source.unpack(layout, start + row * calcsize(layout), "its imports")
            if not name:
                return
            yield self.source.string(self._place(name), "the name of an import")
        raise damaged("its imports have no end")

    def _place(self, address: int) -> int:
        for section in self._sections:
            if 0 <= address - section.address < section.size:
                return address - section.address + section.offset
        raise damaged("its imports point outside the file")

    def _name(self, section: _PeSection) -> str:
        name = section.name.rstrip(b"\0")
        if not self.linked and name[:1] == b"/" and name[1:].isdigit():
            return self.source.string(self._long_names + int(name[1:]), "a section's name")
        return name.decode(errors="replace")
