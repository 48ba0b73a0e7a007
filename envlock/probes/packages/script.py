"""The script's imports are followed through the project's own modules, which are never run."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from envlock.formats import python_source
from envlock.formats.python_source import Code, Guard, Import
from envlock.formats.source import FormatError, describe, open_source
from envlock.knowledge.packages import BUNDLES, PATH_CHANGERS
from envlock.model.errors import InputError
from envlock.model.script import Entry
from envlock.probes.packages.effects import Effects, Setting, Step, effects_of
from envlock.probes.packages.inventory import Inventory
from envlock.probes.packages.modules import Finder, Module, Resolved

MAX_FILES = 2000
_SITES = {"site-packages", "dist-packages"}


class Reached(NamedTuple):
    """The project's code reaches an import of something that is not its own source."""

    statement: Import
    resolved: Resolved
    where: str
    is_sure: bool
    is_own: bool = False
    """The import leads into one of the project's own packages."""


@dataclass
class Followed:
    name: str
    first: list[str]
    """The run imports from these folders ahead of the target's path."""
    steps: list[Reached | Setting] = field(default_factory=list)
    """What is sure to run comes first, in the order that it runs."""
    files: dict[str, Effects] = field(default_factory=dict)
    calls: dict[str, bool] = field(default_factory=dict)
    """Each call is sure to be made, or not."""
    unread: list[str] = field(default_factory=list)
    changes_path: bool = False
    is_dynamic: bool = False

    @property
    def imports(self) -> list[Reached]:
        return [step for step in self.steps if isinstance(step, Reached)]

    def mentions(self, starts: tuple[str, ...]) -> bool:
        """Say whether the code imports or calls a name that starts like one of these."""
        statements = [found.statement for found in self.imports]
        names = [f"{s.module}.{name}" for s in statements for name in s.names or ("",)]
        return any(name.startswith(starts) for name in (*names, *self.calls))


def read_code(path: str) -> bytes:
    """Read a file of code, or raise OSError or FormatError."""
    with open_source(Path(path)) as source:
        if source.size > python_source.MAX_SIZE:
            raise FormatError(f"is over the limit of {python_source.MAX_SIZE // 10**6} MB")
        return source.peek(0, source.size)


def read_source(path: str) -> list[Code]:
    """Parse a module or a notebook, or raise OSError or FormatError."""
    data = read_code(path)
    if path.lower().endswith(".ipynb"):
        return python_source.parse_notebook(data)
    return [python_source.parse_module(data)]


def follow(entry: Entry, root: Path, inventory: Inventory, finder: Finder) -> Followed:
    """Follow an entry's imports. Raise InputError for a script that no Python would run."""
    return _Follower(entry, root, inventory, finder).run()


class _Follower:
    def __init__(self, entry: Entry, root: Path, inventory: Inventory, finder: Finder) -> None:
        self._entry, self._inventory, self._finder = entry, inventory, finder
        self._folder = str(entry.folder)
        self._script = os.path.realpath(entry.path) if entry.path else ""
        if os.path.isdir(self._script):  # noqa: PTH112
            self._script = str(Path(self._script, "__main__.py"))
        home = str(Path(self._script).parent) if self._script else self._folder
        self._homes = list(dict.fromkeys([home, self._folder, str(root.absolute())]))
        name = self._shown(entry.path) if entry.path else f"-m {entry.module}"
        self.found = Followed("-c" if entry.code else name, [home])
        self._entered: set[str] = set()
        self._later: list[tuple[str, Step]] = []

    def run(self) -> Followed:
        self._visit(self._start(), is_sure=True)
        while self._later:
            waiting, self._later = self._later, []
            self._visit(iter(waiting), is_sure=False)
        return self.found

    def _start(self) -> Iterator[tuple[str, Step]]:
        entry = self._entry
        if entry.launcher:
            yield "", Step(Import(entry.launcher.partition(".")[0]), Guard.NONE, "")
        if entry.module:
            yield "", Step(Import(entry.module, ("__main__",)), Guard.NONE, "")
            return
        path = self._script or str(Path(self._folder, "-c"))
        self.found.files[path] = self._read_entry(path)
        # A console script's arguments choose what it loads.
        self.found.is_dynamic |= Path(path).parent == self._inventory.target.python.parent
        yield from self._enter(path, is_sure=True)

    def _read_entry(self, path: str) -> Effects:
        code, name = self._entry.code, self.found.name
        try:
            parts = [python_source.parse_text(code)] if code else read_source(path)
        except (OSError, FormatError) as error:
            # A command may run a zip file or bytecode.
            if not self._entry.is_named:
                return self._read(path)
            fix = "name a Python script that is saved as UTF-8, or a notebook"
            raise InputError(describe(error), where=name, fix=fix) from None
        version = self._inventory.target.version
        knows_syntax = version and (3, 7) <= version.parts[:2] <= sys.version_info[:2]
        if parts and parts[0].line and not parts[0].cell and knows_syntax:
            where, fix = f"{name}, line {parts[0].line}", "correct it, or name another script"
            raise InputError(f"it is not valid Python: {parts[0].error}", where=where, fix=fix)
        return self._effects(path, parts)

    def _visit(self, start: Iterator[tuple[str, Step]], *, is_sure: bool) -> None:
        """Take steps in the order that they run. A chain of modules can be too deep to recurse."""
        stack = [start]
        while stack:
            if (following := next(stack[-1], None)) is None:
                stack.pop()
                continue
            file, step = following
            if isinstance(step.action, Setting):
                self.found.steps.append(step.action)
            elif is_sure and step.guard:
                self._later.append(following)
            else:
                own = self._import(step.action, file, step.place, is_sure)
                stack += [self._enter(path, is_sure=is_sure) for path in reversed(own)]

    def _import(self, statement: Import, file: str, place: str, is_sure: bool) -> list[str]:
        """Record what an import needs from outside, and return the project's sources in it."""
        found = self.found
        resolved = self._finder.resolve(statement, file, found.first)
        # The command that runs a named script may well start it from the project's root.
        if (
            resolved.missing
            and not resolved.modules
            and (self._entry.is_named or found.changes_path)
        ):
            resolved = self._finder.resolve(statement, file, self._homes)
        found.changes_path |= statement.module.partition(".")[0] in PATH_CHANGERS
        for module in resolved.modules[:1]:
            bundles = [f"{folder}{os.sep}{BUNDLES.get(module.name)}" for folder in module.folders]
            found.first += {*bundles} - {*found.first} if module.name in BUNDLES else ()
        own = [module for module in resolved.modules if self._is_own(module)]
        is_own = bool(statement.level) or len(own) == len(resolved.modules) > 0
        is_bare = is_own and not any(module.file for module in own)
        if (
            resolved.missing
            or is_bare
            or not all(m in own and not m.is_compiled for m in resolved.modules)
        ):
            where = f"{self._shown(file)}, {place}" if place else "the command"
            found.steps.append(Reached(statement, resolved, where, is_sure, is_own))
            found.is_dynamic |= "__main__" in statement.names and not is_own
        return [module.file for module in own if module.file.endswith(".py")]

    def _enter(self, path: str, *, is_sure: bool) -> Iterator[tuple[str, Step]]:
        found = self.found
        if path in self._entered:
            return
        self._entered.add(path)
        effects = found.files[path] = found.files.get(path) or self._read(path)
        found.changes_path |= effects.changes_path
        found.is_dynamic |= effects.is_dynamic
        for name, guard in effects.calls.items():
            found.calls[name] = found.calls.get(name) or (is_sure and not guard)
        for text in effects.folders:
            places = (
                os.path.normpath(Path(base, text)) for base in (Path(path).parent, self._folder)
            )
            added = [place for place in places if os.path.isdir(place)]  # noqa: PTH112
            found.first += [place for place in added if place not in found.first]
        yield from ((path, step) for step in effects.steps)

    def _read(self, path: str) -> Effects:
        try:
            if len(self.found.files) >= MAX_FILES:
                raise FormatError(f"is past the limit of {MAX_FILES:,} files")
            return self._effects(path, read_source(path))
        except (OSError, FormatError) as error:
            self.found.unread.append(f"{self._shown(path)}: {describe(error)}")
            return Effects(is_dynamic=True)

    def _effects(self, path: str, parts: list[Code]) -> Effects:
        for code in parts:
            if code.error:
                place = f"cell {code.cell}" if code.cell else f"line {code.line or 1}"
                self.found.unread.append(
                    f"all but the imports of {self._shown(path)}, {place}: {code.error}"
                )
        return effects_of(parts)

    def _is_own(self, module: Module) -> bool:
        """The project's code lies beside the script or below its root, and in no environment."""
        for place in [module.file] if module.file else module.folders:
            inside = any(
                Path(place).is_relative_to(home) for home in (*self._homes, *self.found.first)
            )
            if not inside or _SITES & set(Path(place).parts):
                return False
            if any(package.is_recorded for package in self._inventory.owners(place)):
                return False
        return True

    def _shown(self, path: str) -> str:
        is_inside = Path(path).is_relative_to(self._folder)
        return str(Path(path).relative_to(self._folder)) if is_inside else path
