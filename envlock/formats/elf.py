"""An ELF file is read for its sections, and for what it asks of the dynamic loader."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from envlock.formats.source import ByteSource, ForeignFile, damaged

MAGIC = b"\x7fELF"
EM_CUDA, EM_AMDGPU = 190, 224
ET_REL, ET_EXEC, ET_DYN = 1, 2, 3

_CPUS = {3: "i686", 20: "ppc", 21: "ppc64le", 22: "s390x", 40: "arm", 62: "x86_64"}
_CPUS |= {183: "aarch64", 243: "riscv64", 258: "loongarch64"}
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_SHT_NOBITS, _SHN_XINDEX, _STB_GLOBAL = 8, 0xFFFF, 1
_NEEDED, _HASH, _STRTAB, _SYMTAB, _STRSZ, _SONAME, _RPATH, _RUNPATH = 1, 4, 5, 6, 10, 14, 15, 29
_BIND_NOW, _FLAGS, _GNU_HASH, _FLAGS_1 = 24, 30, 0x6FFFFEF5, 0x6FFFFFFB
_VERDEF, _VERNEED = 0x6FFFFFFC, 0x6FFFFFFE
_DF_BIND_NOW, _DF_1_NOW, _DF_1_NODEFLIB, _VER_FLG_WEAK = 0x8, 0x1, 0x800, 0x2
_MAX_ENTRIES = 4096
"""The limit is for the dynamic section, and each chain of versions. Real files have under 200."""
_MAX_NAME_LENGTH = 256
_MAX_SYMBOL_LENGTH = 4096


class ElfSection(NamedTuple):
    name: str
    offset: int
    size: int
    stored: bool


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


@dataclass(frozen=True)
class Dynamic:
    needs: tuple[str, ...] = ()
    soname: str = ""
    rpath: str | None = None
    runpath: str | None = None
    interpreter: str = ""
    binds_now: bool = False
    """Every symbol is looked up at the start, and not at its first use."""
    default_folders: bool = True

    @property
    def is_program(self) -> bool:
        """Tell a program from a library. A few libraries, such as libc, can be run too."""
        return bool(self.interpreter) and not self.soname


class Elf:
    def __init__(self, source: ByteSource) -> None:
        ident = source.peek(0, 16)
        if not ident.startswith(MAGIC):
            raise ForeignFile("is not an ELF file")
        source.require(0, 16, "its ELF header")
        if ident[4] not in (1, 2) or ident[5] not in (1, 2):
            raise damaged("its ELF header names no word size or byte order")
        self.source = source
        self.wide = ident[4] == 2
        self.abi_version = ident[8]
        self._order = "<" if ident[5] == 1 else ">"
        header = source.unpack(self._layout("HHIWWWI6H"), 16, "its ELF header")
        self.kind: int = header[0]
        self.machine: int = header[1]
        self.version: int = header[2]
        self.flags: int = header[6]
        self._segment_table = header[4], header[9]
        self._section_table = header[5], header[11], header[12]

    @property
    def cpu(self) -> str:
        name = _CPUS.get(self.machine, f"machine {self.machine}")
        return "x32" if name == "x86_64" and not self.wide else name

    @cached_property
    def sections(self) -> list[ElfSection]:
        """Return the sections, or none where their headers have been removed."""
        start, count, names_at = self._section_table
        if not start:
            return []
        layout, what = self._layout("IIWWWWIIWW"), "its section headers"
        first = self.source.unpack(layout, start, what)
        rows = list(self.source.table(layout, start, count or first[5], what))
        names_at = first[6] if names_at == _SHN_XINDEX else names_at
        if not 0 < names_at < len(rows):
            raise damaged("its sections have no names")
        names = self.source.read(rows[names_at][4], rows[names_at][5], "its section names")
        if names[:1] != b"\0" or any(row[0] >= len(names) for row in rows):
            raise damaged("its section names are not where its header says")
        return [ElfSection(_name(names, r[0]), r[4], r[5], r[1] != _SHT_NOBITS) for r in rows]

    def contents(self, *names: str) -> Iterator[ByteSource]:
        """Yield the content of each section with one of these names."""
        for section in self.sections:
            if section.name in names and section.stored:
                yield self.source.part(section.offset, section.size, f"its {section.name} section")

    @cached_property
    def dynamic(self) -> Dynamic:
        """Read the dynamic section through the program headers, as the loader does."""

        def text(tag: int) -> str | None:
            return self._string(self._tags[tag][-1]) if tag in self._tags else None

        named = self._segment(_PT_INTERP)
        flags = self._tag(_FLAGS_1)
        now = _BIND_NOW in self._tags or self._tag(_FLAGS) & _DF_BIND_NOW or flags & _DF_1_NOW
        return Dynamic(
            needs=tuple(map(self._string, self._tags.get(_NEEDED, ()))),
            soname=text(_SONAME) or "",
            rpath=text(_RPATH),
            runpath=text(_RUNPATH),
            interpreter=self.source.string(named.offset, "its loader's name") if named else "",
            binds_now=bool(now),
            default_folders=not flags & _DF_1_NODEFLIB,
        )

    def versions_needed(self) -> dict[str, list[str]]:
        """Return each library's needed versions, such as GLIBCXX_3.4.30, except weak ones."""
        needed = {}
        left = _MAX_ENTRIES
        for offset, (_, _, library, first, _) in self._chain("HHIII", self._place(_VERNEED)):
            rows = [row for _, row in self._chain("IHHII", offset + first)]
            if (left := left - len(rows)) < 0:
                raise damaged("its symbol versions have no end")
            names = [self._string(row[3]) for row in rows if not row[1] & _VER_FLG_WEAK]
            needed[self._string(library)] = names
        return needed

    def versions_defined(self) -> set[str]:
        rows = self._chain("HHHHIII", self._place(_VERDEF))
        return {self._string(self._word(offset + row[5])) for offset, row in rows}

    def imports(self, prefixes: tuple[bytes, ...]) -> list[str]:
        """Return the symbols that the file must import, and that start with one of `prefixes`."""
        if (start := self._place(_SYMTAB)) is None:
            return []
        # A GNU hash table counts the symbols that it leaves out, and imports are among those.
        hashed = self._place(_GNU_HASH) or self._place(_HASH)
        count = self._word(hashed + 4) if hashed else 0
        rows = self.source.table(self._symbol, start, count, "symbols")
        wanted = [name for name, info, section in rows if info >> 4 == _STB_GLOBAL and not section]
        names = self.strings.read(0, self.strings.size, "its symbol names")
        return [
            _name(names, at, _MAX_SYMBOL_LENGTH) for at in wanted if names.startswith(prefixes, at)
        ]

    def exports(self) -> set[str]:
        """Return the defined symbols, except long ones. Without section headers none is found."""
        names = self.strings.read(0, self.strings.size, "its symbol names")
        size = struct.calcsize(self._symbol)
        tables = self.contents(".dynsym")
        rows = (row for t in tables for row in t.table(self._symbol, 0, t.size // size, "symbols"))
        defined = (_name(names, at) for at, info, section in rows if info >> 4 and section)
        return {name for name in defined if len(name) < _MAX_NAME_LENGTH and name.isascii()}

    def export_hashes(self) -> set[int] | None:
        """Return the words of the GNU hash table, or None without one.

        Each defined symbol's hash is among them, but for its last bit. They take a twentieth of
        the bytes that the names do.
        """
        for table in self.contents(".gnu.hash"):
            return set(table.unpack(f"{self._order}{table.size // 4}I", 0, "its hash table"))
        return None

    @property
    def _symbol(self) -> str:
        """Return the layout of a symbol's name, binding and section."""
        return self._order + ("IBxH16x" if self.wide else "I8xBxH")

    @cached_property
    def strings(self) -> ByteSource:
        """Return the table that names the dynamic symbols, libraries and versions."""
        return self.source.part(self._place(_STRTAB) or 0, self._tag(_STRSZ), "its symbol names")

    @cached_property
    def _segments(self) -> list[_Segment]:
        start, count = self._segment_table
        layout = self._order + ("I4xQQ8xQ16x" if self.wide else "III4xI12x")
        rows = self.source.table(layout, start, count, "its program headers")
        segments = [segment for segment in map(_Segment._make, rows) if segment.size]
        for segment in segments:
            if segment.kind == _PT_LOAD:
                self.source.require(segment.offset, segment.size, "its code")
        return segments

    @cached_property
    def _tags(self) -> dict[int, list[int]]:
        tags: dict[int, list[int]] = {}
        if found := self._segment(_PT_DYNAMIC):
            count = min(found.size // (16 if self.wide else 8), _MAX_ENTRIES)
            rows = self.source.table(self._layout("WW"), found.offset, count, "its dynamic section")
            for tag, value in rows:
                if not tag:
                    break
                tags.setdefault(tag, []).append(value)
        return tags

    def _segment(self, kind: int) -> _Segment | None:
        return next((segment for segment in self._segments if segment.kind == kind), None)

    def _tag(self, tag: int) -> int:
        return self._tags.get(tag, [0])[-1]

    def _place(self, tag: int) -> int | None:
        """Return the file offset of the table that a tag points to."""
        if tag not in self._tags:
            return None
        address = self._tag(tag)
        for segment in self._segments:
            if segment.kind == _PT_LOAD and 0 <= address - segment.address < segment.size:
                return address - segment.address + segment.offset
        raise damaged("its dynamic section points outside the file")

    def _chain(self, fields: str, offset: int | None) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Yield linked records whose last field is the distance to the next."""
        for _ in range(_MAX_ENTRIES):
            if offset is None:
                return
            row = self.source.unpack(self._order + fields, offset, "its symbol versions")
            yield offset, row
            offset = offset + row[-1] if row[-1] else None
        raise damaged("its symbol versions have no end")

    def _word(self, offset: int) -> int:
        return int(self.source.unpack(self._order + "I", offset, "its dynamic tables")[0])

    def _string(self, offset: int) -> str:
        return self.strings.string(offset, "a name in its dynamic section")

    def _layout(self, fields: str) -> str:
        """Return a `struct` layout, in which `W` becomes a word of the file's own size."""
        return self._order + fields.replace("W", "Q" if self.wide else "I")


def gnu_hash(symbol: str) -> int:
    code = 5381
    for byte in symbol.encode():
        code = (code * 33 + byte) & 0xFFFFFFFF
    return code


def _name(names: bytes, offset: int, limit: int = _MAX_NAME_LENGTH) -> str:
    return names[offset : offset + limit].partition(b"\0")[0].decode(errors="replace")
