"""The finder resolves a module's name to a file as the target Python would, and runs nothing."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from envlock.formats.python_source import Import
from envlock.knowledge.modules import standard_modules
from envlock.model.values import Version
from envlock.probes.listing import MODULE_FILE, importable_in
from envlock.probes.packages.inventory import Inventory

_TAG = re.compile(r"(?:cpython-|cp)(\d)(\d+)[a-z]*-?(.*)")

Listing = dict[str, list[str]]
"""A listing has the names in a folder, under the module that each could be."""


class Module(NamedTuple):
    name: str
    file: str = ""
    """A namespace package has no file."""
    folders: tuple[str, ...] = ()
    """A package's submodules lie in these folders."""

    @property
    def is_compiled(self) -> bool:
        return self.file.endswith((".so", ".pyd"))


class Resolved(NamedTuple):
    modules: list[Module]
    """An import loads these modules, in this order. The standard library's are left out."""
    missing: str = ""
    """This module, which the last of them would hold, is not there."""


def foreign_tag(file: str, python: Version, system: str) -> str:
    """Return what a compiled module's name says that it was built for, if this Python skips it."""
    found = MODULE_FILE.fullmatch(os.path.basename(file))  # noqa: PTH119
    tag = _TAG.fullmatch(found[2] or "") if found else None
    if tag and (int(tag[1]), int(tag[2])) != (python.major, python.minor):
        return f"Python {tag[1]}.{tag[2]}"
    if not found or not found[3]:
        return ""
    platform = tag[3] if tag else ""
    built_for = "windows" if found[3] == "pyd" else {"darwin": "macos"}.get(platform, "")
    built_for = built_for or ("linux" if "linux" in platform or system == "windows" else system)
    return "" if built_for == system else built_for


class Finder:
    def __init__(self, inventory: Inventory, system: str) -> None:
        target = inventory.target
        assert target.version
        self._inventory, self._python, self._system = inventory, target.version, system
        self._mapped = target.mapped
        self._standard = standard_modules(target.version)
        self.path = tuple(map(str, target.path))
        self._listing = cache(_list)
        self._recorded = cache(self._list_recorded)

    def resolve(self, statement: Import, importer: str, first: Sequence[str] = ()) -> Resolved:
        """Resolve an import in the file `importer`. The `first` folders come before all others."""
        modules: list[Module] = []
        parts = statement.module.split(".") if statement.module else []
        if statement.level:
            folder = importer
            for _ in range(statement.level):
                folder = os.path.dirname(folder)  # noqa: PTH120
            parent = Module("", "", (folder,))
        elif parts[0] in self._standard and not self._find(parts[0], first, "", self._listing).file:
            return Resolved([])
        else:
            parent = Module("", "", (*first, *self.path))
        for part in parts:
            module = self._child(parent, part)
            if not (module.file or module.folders):
                return Resolved(modules, module.name)
            modules.append(parent := module)
        named = (self._child(parent, name) for name in statement.names)
        return Resolved([*modules, *(module for module in named if module.file or module.folders)])

    def standard_in(self, folder: str) -> frozenset[str]:
        """Name the standard modules whose names a folder's files or subfolders have."""
        return self._standard.intersection(self._listing(folder))

    def holds_code(self, module: Module) -> bool:
        """Tell a namespace package from a folder that only has a module's name."""
        return bool(self._files_in(module))

    def compiled_in(self, top: str) -> list[str]:
        """List a top-level module if it is compiled, or the compiled modules right inside it."""
        modules = self.resolve(Import(top), "").modules
        paths = (path for module in modules for path in (module.file, *self._files_in(module)))
        return [path for path in paths if path.endswith((".so", ".pyd"))]

    def _files_in(self, module: Module) -> list[str]:
        listed = ((f, n) for f in module.folders for ns in self._listing(f).values() for n in ns)
        return [f"{folder}{os.sep}{name}" for folder, name in listed if "." in name]

    def _child(self, parent: Module, part: str) -> Module:
        name = f"{parent.name}.{part}" if parent.name else part
        module = self._find(part, parent.folders, name, self._listing)
        if not module.file and (place := self._mapped.get(name)):
            mapped = self._find(place.name, [str(place.parent)], name, self._listing)
            module = (
                mapped if mapped.file else module._replace(folders=module.folders + mapped.folders)
            )
        if not module.file:
            # A module whose file is gone is still found, so that its package gets the blame.
            recorded = self._recorded(self._top_of(parent, part))
            lost = self._find(part, parent.folders, name, lambda f: _by_module(recorded.get(f, ())))
            module = lost if lost.file or not module.folders else module
        return module

    def _top_of(self, parent: Module, part: str) -> str:
        """Name the top-level module that a module is in, which a relative import does not say."""
        is_top = not parent.folders or parent.folders[-1] in self.path
        return part if is_top else self._inventory.locate(parent.folders[0])[1].partition("/")[0]

    def _list_recorded(self, top: str) -> dict[str, set[str]]:
        """List each folder of a top-level module as its packages' RECORD files have it."""
        names: dict[str, set[str]] = {}
        for package in self._inventory.providers.get(top, ()):
            for path in map(package.path_of, package.files):
                while path != package.root:
                    path, _, name = path.rpartition(os.sep)
                    if name in names.setdefault(path, set()):
                        break
                    names[path].add(name)
        return names

    def _find(
        self, part: str, folders: Sequence[str], name: str, listing: Callable[[str], Listing]
    ) -> Module:
        """Search as Python does, and failing that, take a module that is built for another."""
        portions, skipped = [], ""
        for folder in folders:
            if not (names := listing(folder).get(part)):
                continue
            inside = f"{folder}{os.sep}{part}"
            if part in names:
                for start in self._usable(listing(inside).get("__init__", ())):
                    return Module(name, f"{inside}{os.sep}{start}", (inside,))
                portions += [inside] if listing(inside) or os.path.isdir(inside) else []  # noqa: PTH112
            for file in self._usable(names):
                return Module(name, f"{folder}{os.sep}{file}")
            skipped = skipped or next((f"{folder}{os.sep}{n}" for n in names if n != part), "")
        return Module(name, "" if portions else skipped, tuple(portions))

    def _usable(self, names: Iterable[str]) -> Iterator[str]:
        """Yield the files that this Python would take, compiled modules first."""
        for name in sorted(names, key=lambda name: (name.endswith(".pyc"), name.endswith(".py"))):
            if "." in name and not foreign_tag(name, self._python, self._system):
                yield name


def _list(folder: str) -> Listing:
    return _by_module(importable_in(folder))


def _by_module(names: Iterable[str]) -> Listing:
    listing: Listing = {}
    for name in names:
        if "." not in name or MODULE_FILE.fullmatch(name):
            listing.setdefault(name.partition(".")[0], []).append(name)
    return listing
