"""A `File` is a program or a library as the loader sees it, with its symbols and its version."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from envlock.formats.elf import ET_DYN, Dynamic, Elf
from envlock.formats.source import FormatError, describe, open_source
from envlock.model.values import Version
from envlock.probes.binaries import find_string
from envlock.probes.listing import read_head
from envlock.probes.loader.names import SYMBOL_PREFIXES, product

T = TypeVar("T")

_PREFIXES = tuple(prefix.encode() for prefixes in SYMBOL_PREFIXES.values() for prefix in prefixes)
_MAX_STUB_SIZE = 2 * 2**20
_MAX_CONSTANTS_SIZE = 16 * 2**20
_STUB_MESSAGES = (b"running using the stub version of", b"stub library in GDK package")
_CUDNN = ("CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL")
_HEADERS: dict[str, list[tuple[str, tuple[str, ...]]]] = {
    "libcudnn": [("cudnn_version.h", _CUDNN), ("cudnn.h", _CUDNN)],
    "libnccl": [("nccl.h", ("NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"))],
    "libcublas": [("cublas_api.h", ("CUBLAS_VER_MAJOR", "CUBLAS_VER_MINOR", "CUBLAS_VER_PATCH"))],
    "libcudart": [("cuda_runtime_api.h", ("CUDART_VERSION",))],
}
_HEADER_SIZE = 2**15


@dataclass(eq=False)
class File:
    path: Path
    cpu: str = ""
    loadable: bool = False
    dynamic: Dynamic = field(default_factory=Dynamic)
    error: str = ""
    identity: tuple[int, int] = (0, 0)
    """The identity is the same for every path to one file."""

    @classmethod
    def read(cls, path: Path) -> File:
        """Read a file, or raise OSError for one that the loader would pass over."""
        file = cls(path, identity=_identity(path))
        try:
            with open_source(path) as source:
                elf = Elf(source)
                file.cpu, file.loadable = elf.cpu, elf.kind == ET_DYN
                file.dynamic = elf.dynamic
        except FormatError as error:
            file.error = describe(error)
        return file

    def suits(self, other: File) -> bool:
        """Say whether the loader would stop at this file, as it does unless the CPUs differ."""
        return not (self.cpu and other.cpu) or self.cpu == other.cpu

    @cached_property
    def real(self) -> Path:
        return Path(os.path.realpath(self.path))

    @cached_property
    def shown(self) -> str:
        """Return the path without the `..` that $ORIGIN brings, unless a link needs them."""
        plain = os.path.normpath(self.path)
        with suppress(OSError):
            if _identity(Path(plain)) == self.identity:
                return plain
        return str(self.real)

    @cached_property
    def version(self) -> Version | None:
        """Return the version, or None if only the soname gives it: `9` would compare as 9.0."""
        named = re.search(r"\.so\.(\d{1,9}(\.\d{1,9})+)$", self.real.name)
        version = Version.parse(named[1]) if named else None
        if version and len(version.parts) > 2:
            return version
        soname = self.dynamic.soname or self.path.name
        stated = _from_header(self.real, product(soname)) or _from_text(self.real, soname)
        major = re.search(r"\.so\.(\d{1,9})", soname)
        return stated if stated and (not major or stated.major == int(major[1])) else version

    @cached_property
    def versions_needed(self) -> dict[str, list[str]]:
        return self._read(Elf.versions_needed, {})

    @cached_property
    def versions_defined(self) -> set[str]:
        return self._read(Elf.versions_defined, set())

    @cached_property
    def gpu_imports(self) -> list[str]:
        """Return the symbols that the file takes from CUDA's and ROCm's libraries."""
        return self._read(lambda elf: elf.imports(_PREFIXES), [])

    @cached_property
    def imports(self) -> list[str]:
        return self._read(lambda elf: elf.imports((b"",)), [])

    @cached_property
    def exports(self) -> set[str]:
        return self._read(Elf.exports, set())

    @cached_property
    def export_hashes(self) -> set[int] | None:
        return self._read(Elf.export_hashes, None)

    def versions_lacking(self, name: str, provider: File) -> list[str]:
        """Return the symbol versions that the file needs of a library, and that a copy lacks."""
        needed = self.versions_needed.get(name, [])
        # Of a library with no versions at all, the loader only warns.
        defined = provider.versions_defined if needed and not provider.error else set()
        return [version for version in needed if defined and version not in defined]

    def first_constant(self, *texts: bytes) -> bytes | None:
        """Return one of the texts that the file's constants hold, the first if they lie close."""

        def search(elf: Elf) -> bytes | None:
            for section in elf.contents(".rodata"):
                head = section.part(0, min(section.size, _MAX_CONSTANTS_SIZE), "its constants")
                if (offset := head.find(*texts)) is not None:
                    return next(text for text in texts if head.peek(offset, len(text)) == text)
            return None

        return self._read(search, None)

    def mentions(self, text: bytes) -> bool:
        """Say whether any symbol's name holds the text, or the names cannot be read."""
        return self._read(lambda elf: elf.strings.find(text) is not None, True)

    def without(self, symbols: list[str]) -> list[str]:
        """Return the symbols that the file cannot define, since it does not even name them."""
        names = self._read(lambda elf: elf.strings.read(0, elf.strings.size, "its symbols"), None)
        return [symbol for symbol in symbols if names and f"{symbol}\0".encode() not in names]

    @cached_property
    def is_stub(self) -> bool:
        """Recognise a toolkit's stub by its folder, or by the message that most of them hold."""

        def has_message(elf: Elf) -> bool:
            small = elf.source.size <= _MAX_STUB_SIZE
            texts = elf.contents(".rodata") if small else ()
            return any(text.find(*_STUB_MESSAGES) is not None for text in texts)

        folder = (self.real if self.path.is_symlink() else self.path).parent
        return folder.name == "stubs" or self._read(has_message, False)

    def _read(self, read: Callable[[Elf], T], otherwise: T) -> T:
        try:
            with open_source(self.path) as source:
                return read(Elf(source))
        except (OSError, FormatError):
            return otherwise


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _from_header(library: Path, name: str) -> Version | None:
    for header, macros in _HEADERS.get(name, ()):
        text = read_head(library.parent.parent / "include" / header, _HEADER_SIZE)
        found = [re.search(rf"#\s*define\s+{macro}\s+(\d{{1,9}})\b", text) for macro in macros]
        numbers = [int(match[1]) for match in found if match]
        if len(numbers) == len(macros):
            if name == "libcudart":
                return Version.of_cuda(numbers[0])
            return Version.parse(".".join(map(str, numbers)))
    return None


def _from_text(library: Path, soname: str) -> Version | None:
    if soname.startswith("libnccl."):
        text = find_string(library, ".rodata", b"NCCL version 2")
    elif soname.startswith(("libcudnn.", "libcudnn_graph.")):
        graph = library.with_name(library.name.replace("libcudnn.", "libcudnn_graph."))
        text = find_string(graph, ".rodata", b"cudnn_version_")
    else:
        return None
    found = re.search(r"version[ _](\d{1,9})[._](\d{1,9})[._](\d{1,9})", text or "")
    return Version.parse(".".join(found.groups())) if found else None
