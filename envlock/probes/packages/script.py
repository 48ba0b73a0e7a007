"""The script's imports are followed through the project's own modules, which are never run."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from envlock.formats import python_source
from envlock.formats.python_source import Code, Guard, Import, read_code
from envlock.formats.source import FormatError, describe
from envlock.knowledge.modules import BUNDLES, PATH_CHANGERS
from envlock.model.errors import InputError
from envlock.model.facts.python import in_stack
from envlock.model.packages import Installed, PackageFault
from envlock.model.script import Entry
from envlock.probes.packages.effects import Effects, Setting, Step, effects_of
from envlock.probes.packages.inventory import Inventory
from envlock.probes.packages.modules import Finder, Module, Resolved

MAX_FILES = 2000
_SITES = {"site-packages", "dist-packages"}
_MAKES_NAMES = re.compile(
    rb"import \*|__getattr__|__dict__|__path__|sys\.modules|\b(globals|locals|vars|exec|setattr)\("
)
"""A module with one of these may hold names that its text does not."""


class Reached(NamedTuple):
    """The project's code reaches an import of anything but its own source that is there."""

    statement: Import
    resolved: Resolved
    where: str
    is_sure: bool
    is_own: bool = False
    """The import leads into one of the project's own packages."""
    lies_in: str = ""
    """The module is in this folder of the project's, which is not on the run's path."""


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
    faults: list[PackageFault] = field(default_factory=list)
    """The target Python cannot parse these files."""
    unread: list[str] = field(default_factory=list)
    changes_path: bool = False
    is_dynamic: bool = False

    @property
    def imports(self) -> list[Reached]:
        return [step for step in self.steps if isinstance(step, Reached)]

    @property
    def patches(self) -> set[str]:
        return {name for effects in self.files.values() for name in effects.patches}

    def mentions(self, starts: tuple[str, ...]) -> bool:
        """Say whether the code imports or calls a name that starts like one of these."""
        statements = [found.statement for found in self.imports]
        names = [f"{s.module}.{name}" for s in statements for name in s.names or ("",)]
        return any(name.startswith(starts) for name in (*names, *self.calls))


def follow(entry: Entry, root: Path, inventory: Inventory, finder: Finder) -> Followed:
    """Follow an entry's imports. Raise InputError for a script that no Python would run."""
    return _Follower(entry, root, inventory, finder).run()


def not_defined(path: str, names: Iterable[str]) -> list[str]:
    """Return the names that a module's file cannot define. One that cannot be searched may."""
    plain = [name for name in names if name.isascii() and not name.startswith("__")]
    with suppress(OSError, FormatError):
        if plain and path.endswith(".py"):
            code = read_code(path)
            absent = [name for name in plain if name.encode() not in code]
            return [] if absent and _MAKES_NAMES.search(code) else absent
    return []


class _Follower:
    def __init__(self, entry: Entry, root: Path, inventory: Inventory, finder: Finder) -> None:
        self._entry, self._inventory, self._finder = entry, inventory, finder
        self._folder = str(entry.folder)
        self._script = os.path.realpath(entry.path) if entry.path else ""
        if os.path.isdir(self._script):  # noqa: PTH112
            self._script = str(Path(self._script, "__main__.py"))
        elif entry.code:
            self._script = str(entry.folder / "-c")
        home = Path(self._script).parent if self._script else entry.folder
        roots = [entry.folder, root.absolute()]
        between = [up for up in home.parents if any(map(up.is_relative_to, roots))]
        self._homes = list(dict.fromkeys(map(str, [home, *between, *roots])))
        name = self._shown(entry.path) if entry.path else f"-m {entry.module}"
        self.found = Followed("-c" if entry.code else name, [str(home)])
        assert inventory.target.version
        release = inventory.target.version.major, inventory.target.version.minor
        self._grammar = release if (3, 7) <= release <= sys.version_info[:2] else None
        """envlock's own Python knows the target's grammar, unless that is newer."""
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
        path = self._script
        self.found.files[path] = self._read_entry(path)
        # A console script's arguments choose what it loads.
        self.found.is_dynamic |= Path(path).parent == self._inventory.target.python.parent
        yield from self._enter(path, is_sure=True)

    def _read_entry(self, path: str) -> Effects:
        code, name = self._entry.code, self.found.name
        try:
            parts = [python_source.parse(code, self._grammar)] if code else self._parse(path)
        except (OSError, FormatError) as error:
            # A command may run a zip file or bytecode.
            if not self._entry.is_named:
                return self._read(path, is_sure=True)
            fix = "name a Python script that is saved as UTF-8, or a notebook"
            message = f"the script {FormatError.of(error)}"
            raise InputError(message, where=self._shown(path), fix=fix) from None
        if parts and self._is_invalid(parts[0]):
            message = f"Python {self._inventory.target.version} cannot parse the script"
            where, fix = (
                f"{name}, line {parts[0].line}",
                "correct it, or name another script or Python",
            )
            raise InputError(f"{message}: {parts[0].error}", where=where, fix=fix)
        return self._effects(path, parts, is_sure=True)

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
        """Record what an import needs from outside, and return the sources to follow in it."""
        found = self.found
        resolved, lies_in = self._resolve(statement, file)
        self._learn_path(statement, resolved)
        own = [module for module in resolved.modules if self._is_own(module)]
        is_own = bool(statement.level) or len(own) == len(resolved.modules) > 0
        if is_own and not resolved.missing:
            resolved = resolved._replace(missing=_undefined(statement, resolved))
        is_source = is_own and any(m.file for m in own) and not any(m.is_compiled for m in own)
        if resolved.missing or not is_source:
            where = f"{self._shown(file)}, {place}" if place else "the command"
            found.steps.append(Reached(statement, resolved, where, is_sure, is_own, lies_in))
            found.is_dynamic |= "__main__" in statement.names and not is_own
        followed = [m for m in resolved.modules if m in own or self._is_checkout(m)]
        return [module.file for module in followed if module.file.endswith(".py")]

    def _resolve(self, statement: Import, file: str) -> tuple[Resolved, str]:
        """Resolve an import, and name the project's folder that has it if the path does not."""
        # The command that runs a named script may well be `python -m`, from the project's root.
        is_lenient = self._entry.is_named or self.found.changes_path
        if statement.level and file == self._script:
            is_package = Path(file).with_name("__init__.py").exists()
            if not (is_lenient and is_package):
                return Resolved([], statement.module), str(Path(file).parent)
        resolved = self._finder.resolve(statement, file, self.found.first)
        if resolved.missing and not resolved.modules and not statement.level:
            for home in self._homes:
                if (other := self._finder.resolve(statement, file, [home])).modules:
                    return (other, "") if is_lenient else (resolved, home)
        return resolved, ""

    def _learn_path(self, statement: Import, resolved: Resolved) -> None:
        top = "" if statement.level else statement.module.partition(".")[0]
        self.found.changes_path |= top in PATH_CHANGERS
        if top in BUNDLES and resolved.modules:
            self._add_folders([Path(place, BUNDLES[top]) for place in resolved.modules[0].folders])

    def _add_folders(self, places: list[Path]) -> None:
        for place in map(os.path.normpath, places):
            if os.path.isdir(place) and place not in self.found.first:  # noqa: PTH112
                self.found.first.append(place)

    def _enter(self, path: str, *, is_sure: bool) -> Iterator[tuple[str, Step]]:
        found = self.found
        if path in self._entered:
            return
        self._entered.add(path)
        effects = found.files[path] = found.files.get(path) or self._read(path, is_sure=is_sure)
        found.changes_path |= effects.changes_path
        bases = (Path(path).parent, self._folder)
        self._add_folders([Path(base, text) for text in effects.folders for base in bases])
        if path != self._script and not self._is_own(Module("", path)):
            # What another checkout may do is its own affair, as it is for any installed package.
            yield from ((path, step) for step in effects.steps if not step.guard)
            return
        found.is_dynamic |= effects.is_dynamic
        for name, guard in effects.calls.items():
            found.calls[name] = found.calls.get(name) or (is_sure and not guard)
        yield from ((path, step) for step in effects.steps)

    def _read(self, path: str, *, is_sure: bool) -> Effects:
        try:
            if len(self.found.files) >= MAX_FILES:
                raise FormatError(f"is past the limit of {MAX_FILES:,} files")
            return self._effects(path, self._parse(path), is_sure=is_sure)
        except (OSError, FormatError) as error:
            self.found.unread.append(f"{self._shown(path)}: {describe(error)}")
            return Effects(is_dynamic=True)

    def _parse(self, path: str) -> list[Code]:
        if path.lower().endswith(".ipynb"):
            return python_source.parse_notebook(read_code(path))
        return [python_source.parse_module(read_code(path), self._grammar)]

    def _effects(self, path: str, parts: list[Code], *, is_sure: bool) -> Effects:
        name = self._shown(path)
        for code in parts:
            where = f"{name}, " + (f"cell {code.cell}" if code.cell else f"line {code.line or 1}")
            if self._is_invalid(code):
                fault = PackageFault(
                    "syntax", Installed(name), (path,), lacks=(code.error,), where=where
                )
                self.found.faults.append(replace(fault, use="used") if is_sure else fault)
            elif code.error:
                self.found.unread.append(f"{where}: {code.error}, so only its imports were read")
        return effects_of(parts, is_main=self._is_main(path))

    def _is_main(self, path: str) -> bool:
        if module := self._entry.module.replace(".", os.sep):
            return path.endswith((f"{os.sep}{module}.py", f"{module}{os.sep}__main__.py"))
        return path == self._script

    def _is_invalid(self, code: Code) -> bool:
        """IPython takes more than Python does, so a cell that cannot be parsed proves nothing."""
        return bool(self._grammar and code.line and not code.cell)

    def _is_own(self, module: Module) -> bool:
        """The project's code lies beside the script or below its root, and in no environment."""
        homes = (*self._homes, *self.found.first)
        for place in [module.file] if module.file else module.folders:
            if _SITES & set(Path(place).parts) or not any(map(Path(place).is_relative_to, homes)):
                return False
            if any(package.is_recorded for package in self._inventory.owners(place)):
                return False
        return True

    def _is_checkout(self, module: Module) -> bool:
        """Say whether a module is an editable install's. The ML stack's are too large to follow."""
        owner = self._inventory.owner(module.file)
        is_outside = not _SITES & set(Path(module.file).parts)
        return bool(owner and is_outside and not owner.is_recorded and not in_stack(owner.name))

    def _shown(self, path: str) -> str:
        is_inside = Path(path).is_relative_to(self._folder)
        return str(Path(path).relative_to(self._folder)) if is_inside else path


def _undefined(statement: Import, resolved: Resolved) -> str:
    """Return the first name after `from MODULE import` that the module cannot have."""
    depth = len(statement.module.split("."))
    if not statement.module or len(resolved.modules) < depth:
        return ""
    parent, parts = resolved.modules[depth - 1], {m.name for m in resolved.modules[depth:]}
    names = (name for name in statement.names if f"{parent.name}.{name}" not in parts)
    return next((f"{parent.name}.{name}" for name in not_defined(parent.file, names)), "")
