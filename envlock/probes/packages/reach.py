"""A fault is proven where the imports that cannot be skipped lead to the faulty file."""

from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from envlock.formats.python_source import Import, imports_in, outline, read_code, statements
from envlock.formats.source import FormatError
from envlock.probes.packages.inventory import Inventory, Package
from envlock.probes.packages.modules import Finder, Module

MAX_FILES = 1000
"""One walk parses this many files at most."""


class Reach(NamedTuple):
    files: dict[str, str]
    """Each file that is sure to be loaded has the place in the project that leads to it."""
    missing: list[tuple[str, Package, str]]
    """Each top-level module that is not found has its importer, and that place."""


class Walker:
    def __init__(self, inventory: Inventory, finder: Finder) -> None:
        self._inventory, self._finder = inventory, finder
        self._imports = cache(sure_imports)

    def reach(self, starts: Iterable[tuple[Module, str]], through: Collection[str]) -> Reach:
        """Walk from some modules, and read only the source of the packages named in `through`."""
        found = Reach({}, [])
        waiting, left = deque(starts), MAX_FILES
        while waiting:
            module, where = waiting.popleft()
            if not module.file or module.file in found.files:
                continue
            found.files[module.file] = where
            owners = [p for p in self._inventory.owners(module.file) if p.name in through]
            if not (owners and left and module.file.endswith(".py")):
                continue
            left -= 1
            for statement in self._imports(module.file):
                modules, missing = self._finder.resolve(statement, module.file)
                waiting += [(following, where) for following in modules]
                if missing and not statement.level and not any(m.file for m in modules):
                    found.missing.append((missing, owners[0], where))
        return found

    def alone(self, package: Package) -> Reach:
        """Walk a package from its top-level modules."""
        resolved = (self._finder.resolve(Import(top), "") for top in sorted(package.tops))
        return self.reach([(m, "") for found in resolved for m in found.modules], [package.name])


def sure_imports(path: str) -> list[Import]:
    with suppress(OSError, FormatError):
        nodes = (node for node, guard in statements(outline(read_code(path))) if not guard)
        return [statement for node in nodes for statement in imports_in(node)]
    return []
