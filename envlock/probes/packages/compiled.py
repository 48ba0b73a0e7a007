"""A package's compiled files are checked against this Python, NumPy, frameworks and libraries."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache

from envlock.formats.elf import gnu_hash
from envlock.knowledge.frameworks import spec_of
from envlock.model.binaries import is_from_driver, is_runtime_version
from envlock.model.facts.frameworks import FRAMEWORKS
from envlock.model.packages import FaultKind, Installed, PackageFault
from envlock.probes.listing import read_bytes, read_head
from envlock.probes.loader.files import File
from envlock.probes.loader.host import Host, is_framework_library
from envlock.probes.loader.process import Link, Process
from envlock.probes.loader.system import system_of
from envlock.probes.machine import Machine
from envlock.probes.packages.inventory import Inventory, Package
from envlock.probes.packages.modules import Finder, foreign_tag

_MAX_MODULES = 3
"""A wheel's modules are built alike, so its largest few stand for all."""
_MAX_OTHERS = 8
_MODULE = re.compile(r"\w+\.[\w-]+\.(so|pyd)|(?!lib)\w+\.(so|pyd)")
_NUMPY_2, _NUMPY_1 = b"numpy._core", b"numpy.core._multiarray_umath"
_OTHER_FORMATS = {
    b"\xcf\xfa\xed\xfe": "macos",
    b"\xca\xfe\xba\xbe": "macos",
    b"MZ\x90\0": "windows",
}
_NEW_ABI = "cxx11"
"""Under GCC's newer C++ ABI, a symbol with a string in it has this in its name."""


def is_module(path: str) -> bool:
    return _MODULE.fullmatch(_base(path)) is not None


def cores(package: Package, paths: Sequence[str]) -> dict[str, str]:
    """Pick a package's main compiled parts, which are often loaded by path, each with its module.

    Two files of one name stand in for each other, and a library with a version is for linking.
    """
    found, names = {}, Counter(map(_base, paths))
    for path in paths:
        base = _base(path)
        stem, folder = base.partition(".")[0], _base(path[: -len(base) - 1])
        name = folder if stem == "_C" else re.sub(r"^lib_?|_(\d_)?cuda$", "", stem)
        is_part = stem != name or folder == name
        if name in package.tops and is_part and names[base] == 1 and base.endswith((".so", ".pyd")):
            found[path] = name
    return found


class Checker:
    def __init__(self, inventory: Inventory, finder: Finder, machine: Machine) -> None:
        assert inventory.target.version
        self._inventory, self._finder = inventory, finder
        self._python, self._os_name = inventory.target.version, machine.system
        self._system = system_of(machine)
        self._program = self._file(str(inventory.target.python))
        self._framework_files = cache(self._find_framework_files)

    def files_of(self, package: Package) -> list[str]:
        """List a package's compiled files. An editable install's are looked for in its folders."""
        if package.is_recorded:
            return list(map(package.path_of, package.compiled))
        return [path for top in package.tops for path in self._finder.compiled_in(top)]

    def sample(self, package: Package) -> list[str]:
        """Choose the files that stand for a package."""
        paths = self.files_of(package)
        modules = sorted(filter(is_module, paths), key=self._rank)
        others = [*cores(package, paths), *(path for path in paths if "_python.so" in path)]
        return list(dict.fromkeys(modules[:_MAX_MODULES] + others[:_MAX_OTHERS]))

    def faults(self, package: Package | None, paths: Sequence[str]) -> list[PackageFault]:
        """Return one fault of each kind that some of these files have."""
        owner = package.installed if package else Installed(paths[0])
        found: dict[str, PackageFault] = {}
        for path in paths:
            for fault in self._check(PackageFault("library", owner, (path,)), package):
                if earlier := found.get(fault.kind):
                    fault = replace(earlier, files=tuple(dict.fromkeys((*earlier.files, path))))
                found[fault.kind] = fault
        return list(found.values())

    def libraries_of(self, paths: Collection[str]) -> dict[str, str]:
        """Name each library that some compiled files load, with the first of those files."""
        files = [(path, file) for path in paths if (file := self._file(path))]
        return {link.name: path for path, file in reversed(files) for link in self._links(file)}

    def _check(self, blank: PackageFault, package: Package | None) -> Iterator[PackageFault]:
        path = blank.files[0]
        file = self._file(path)
        if tag := self._foreign(path, file, package):
            kind: FaultKind = "python" if tag.startswith("Python") else "platform"
            yield replace(blank, kind=kind, lacks=(tag,))
        elif self._is_broken(path):
            yield replace(blank, kind="cut-short")
        elif file:
            links = self._links(file)
            if numpy := self._other_numpy(file, package):
                yield replace(blank, kind="numpy", other=numpy.installed)
            for framework in FRAMEWORKS:
                yield from self._other_framework(blank, file, links, framework.name)
            yield from self._libraries(blank, links)

    def _foreign(self, path: str, file: File | None, package: Package | None) -> str:
        """Name the Python or the platform that a file is built for, if it is not this one."""
        if tag := foreign_tag(path, self._python, self._os_name):
            return tag
        if file and self._system and not self._system.can_run(file.cpu):
            return file.cpu
        # A module for the stable ABI works from one Python on, which only its wheel's tag says.
        text = read_head(package.info / "WHEEL") if package and ".abi3." in path else ""
        first = min(map(int, re.findall(r"(?m)^Tag: cp3(\d{1,3})-abi3", text)), default=0)
        if first > self._python.minor:
            return f"Python 3.{first} or later"
        return _OTHER_FORMATS.get(read_bytes(path, 4), "") if self._system and not file else ""

    def _is_broken(self, path: str) -> bool:
        """Find a file that has its size and not its contents, as after a crash or a full disk."""
        file = self._system.file(path) if self._system else None
        return file is not None and bool(
            file.error or not (file.dynamic.needs or file.mentions(b"\0"))
        )

    def _other_numpy(self, file: File, package: Package | None) -> Package | None:
        """Return NumPy, if it is release 2 or later and the file is built for release 1."""
        numpy = self._inventory.packages.get("numpy")
        if not numpy or package is numpy or numpy.installed.version.startswith(("0.", "1.")):
            return None
        # Searching every package's constants would take longer than all else.
        needs = " ".join(package.requirements if package else ()).lower()
        if needs and "numpy" not in needs and not is_framework_library(file.path.name):
            return None
        if not file.mentions(b"PyImport_ImportModule"):
            return None
        is_old = file.first_constant(_NUMPY_2, _NUMPY_1) == _NUMPY_1
        return numpy if is_old and not file.first_constant(_NUMPY_2) else None

    def _other_framework(
        self, blank: PackageFault, file: File, links: list[Link], name: str
    ) -> Iterator[PackageFault]:
        """Find the libraries and symbols that a file takes from a framework that lacks them."""
        spec = spec_of(name)
        needed = [need for need in file.dynamic.needs if need.startswith(spec.own_libraries)]
        owner = next(iter(self._inventory.providers.get(name, ())), None) if needed else None
        files = self._framework_files(owner, name) if owner else {}
        if not (owner and files) or owner.installed == blank.package:
            return
        wanted = [symbol for symbol in file.imports if re.match(spec.symbols, symbol)]
        loaded = [link.provider.file for link in links if link.provider]
        symbols = _undefined(wanted, [*files.values(), *loaded])
        if lacks := [*symbols, *(need for need in needed if need not in files)]:
            base = files.get(spec.base_library)
            is_new = any(_NEW_ABI in symbol for symbol in file.imports)
            is_abi = base and symbols and is_new != base.mentions(_NEW_ABI.encode())
            # What only a CUDA build has comes last, since it says nothing of the release.
            lacks.sort(key=lambda lack: ("cuda" in lack.lower(), len(lack)))
            kind: FaultKind = "c++-abi" if is_abi else "framework"
            yield replace(blank, kind=kind, lacks=tuple(lacks), other=owner.installed)

    def _find_framework_files(self, owner: Package, name: str) -> dict[str, File]:
        starts, prefix = spec_of(name).own_libraries, self._inventory.target.prefix
        # conda keeps the libraries in the environment's own folder.
        beside = [str(path) for start in starts for path in prefix.glob(f"lib/{start}*so*")]
        paths = (*map(owner.path_of, owner.compiled), *beside)
        files = {_base(p): self._file(p) for p in paths if _base(p).startswith(starts)}
        usable = {key: file for key, file in files.items() if file}
        # Beside a damaged framework, nothing is learned of an extension.
        return usable if len(usable) == len(files) else {}

    def _libraries(self, blank: PackageFault, links: list[Link]) -> Iterator[PackageFault]:
        missing = [link.name for link in links if not (link.provider or self._is_given(link.name))]
        if missing:
            yield replace(blank, lacks=tuple(dict.fromkeys(missing)))
        for link in filter(_may_lack_versions, links):
            copy = link.provider.file if link.provider and not is_from_driver(link.name) else None
            if copy and (lacks := link.requester.file.versions_lacking(link.name, copy)):
                kind: FaultKind = "runtime" if is_runtime_version(lacks[0]) else "library"
                yield replace(blank, kind=kind, lacks=tuple(lacks), library=copy.shown)

    def _is_given(self, library: str) -> bool:
        """Say whether a library may be loaded already, or has a finding of its own if it is not."""
        if self._program is None and library.startswith("libpython"):
            return True
        is_known = is_framework_library(library) or is_from_driver(library)
        return is_known or library in self._inventory.library_names

    def _links(self, file: File) -> list[Link]:
        assert self._system
        process = Process(self._system, Host(), self._program)
        if process.program:
            process.start(process.program)
        return process.reach([process.load(file)])

    def _file(self, path: str) -> File | None:
        return self._system.elf(path) if self._system else None

    def _rank(self, path: str) -> tuple[bool, int]:
        """Put the modules that this Python would take first, and the largest first among them."""
        try:
            return bool(foreign_tag(path, self._python, self._os_name)), -os.stat(path).st_size  # noqa: PTH116
        except (OSError, ValueError):
            return True, 0


def _may_lack_versions(link: Link) -> bool:
    """The system's libraries suit each other, and a wheel's own are built as its modules are."""
    if link.requester.route.step in ("cache", "system"):
        return link.provider is not None and link.provider.route.step not in ("cache", "system")
    return not link.requester.origin.endswith(".libs")


def _undefined(symbols: list[str], files: list[File]) -> list[str]:
    """Return the symbols that none of the files defines. One that lists none proves nothing."""
    left = {symbol: gnu_hash(symbol) | 1 for symbol in symbols}
    for file in files:
        if not left or (words := file.export_hashes) is None:
            return []
        left = {name: code for name, code in left.items() if words.isdisjoint((code, code - 1))}
    return list(left)


def _base(path: str) -> str:
    return path.rpartition(os.sep)[2]
