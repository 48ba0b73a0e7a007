"""A file beside the script can hide a standard module from the code that needs it."""

import ast
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from envlock.formats.python_source import Import, outline, read_code, statements
from envlock.formats.source import FormatError
from envlock.knowledge.modules import LOADED_AT_START, LOADED_BY_HOOKS
from envlock.model.packages import Installed, PackageFault
from envlock.model.script import Entry, Use
from envlock.probes.packages.modules import Module
from envlock.probes.packages.reach import MAX_FILES, sure_imports
from envlock.probes.packages.script import Followed, not_defined
from envlock.probes.packages.usage import Usage

_MAY_SKIP = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.comprehension)


def hidden_modules(
    usage: Usage, entry: Entry | None, environ: Mapping[str, str]
) -> list[PackageFault]:
    """Return a fault for each such file that lacks a name which code that the run loads uses.

    Sound projects have a `code.py` or a `profile.py`, so the file's name alone shows nothing.
    """
    code, library = usage.code, usage.inventory.target.library
    if not (code and entry and library) or entry.has_safe_path or environ.get("PYTHONSAFEPATH"):
        return []
    home = Path(code.first[0])
    # A kernel has the standard library first, and `python -m` leaves a package's folder out.
    is_in_package = entry.is_named and home != entry.folder and (home / "__init__.py").exists()
    if is_in_package or entry.path.lower().endswith(".ipynb"):
        return []
    search = _Search(usage, code, str(library))
    is_first = not entry.is_named or home == entry.folder
    may_change = code.changes_path or code.mentions(("sys.path.", "sys.modules."))
    return search.faults(is_certain=is_first and not may_change) if search.hidden else []


class _Search:
    def __init__(self, usage: Usage, code: Followed, library: str) -> None:
        self._usage, self._code, self._library = usage, code, library
        self._imports = cache(sure_imports)
        self.hidden: dict[str, tuple[str, str]] = {}
        """Each module has the project's file, and Python's own."""
        for name in sorted(usage.finder.standard_in(code.first[0]) - LOADED_AT_START):
            own, real = (self._file(name, folder) for folder in (code.first[0], library))
            # A compiled module may be built into this Python, where nothing hides it.
            if own.endswith(".py") and real.endswith(".py") and own != real:
                self.hidden[name] = own, real

    def faults(self, *, is_certain: bool) -> list[PackageFault]:
        found: dict[str, PackageFault] = {}
        is_certain &= not self._usage.inventory.target.startup_code
        for asker, where, module, names, is_sure in self._uses():
            own, real = self.hidden[module]
            absent = set(not_defined(own, names)) - self._code.patches
            # The code may have bound the module's name to something else.
            lacks = sorted(f"{module}.{name}" for name in absent if name.encode() in _text(real))
            is_proven = is_sure and is_certain and module not in LOADED_BY_HOOKS
            if lacks and (is_proven or module not in found):
                file = Installed(self._shown(own))
                use: Use = "used" if is_proven else "maybe"
                found[module] = PackageFault(
                    "hides", file, (own,), lacks=tuple(lacks), other=asker, use=use, where=where
                )
                if is_proven:
                    break
        return list(found.values())

    def _uses(self) -> Iterator[tuple[Installed | None, str, str, list[str], bool]]:
        """Yield who uses which names of a hidden module, through which import, and how surely."""
        for call, is_sure in self._code.calls.items():
            top, *names = call.split(".")
            if top in self.hidden:
                yield None, "", top, names[:1], is_sure
        for module, where in self._loaded():
            owner = self._usage.inventory.owner(module.file)
            asker = owner.installed if owner else Installed(f"Python's {module.name}")
            for statement in self._imports(module.file):
                if statement.level or (name := statement.module) not in self.hidden:
                    continue
                if statement.names:
                    yield asker, where, name, list(statement.names), True
                else:
                    text = _text(module.file)
                    yield asker, where, name, _read_at_import(text, name), True
                    named = re.findall(rf"(?<![\w.]){name}\.(\w+)", text.decode(errors="replace"))
                    yield asker, where, name, named, False

    def _loaded(self) -> Iterator[tuple[Module, str]]:
        """Yield the installed and the standard modules that the run is sure to load."""
        starts = (found for found in self._usage.imports if found.is_sure and not found.is_own)
        waiting = deque((found.statement, "", found.where) for found in starts)
        seen: set[str] = set()
        while waiting and len(seen) < MAX_FILES:
            statement, importer, where = waiting.popleft()
            top = "" if statement.level else statement.module.partition(".")[0]
            if top in LOADED_AT_START or (top and self._file(top, self._code.first[0])):
                continue
            for module in self._usage.finder.resolve(statement, importer, [self._library]).modules:
                if module.file.endswith(".py") and module.file not in seen:
                    seen.add(module.file)
                    yield module, where
                    waiting += [(each, module.file, where) for each in self._imports(module.file)]

    def _file(self, name: str, folder: str) -> str:
        files = (m.file for m in self._usage.finder.resolve(Import(name), "", [folder]).modules)
        return next((f for f in files if folder in map(str, Path(f).parents[:2])), "")

    def _shown(self, path: str) -> str:
        return Path(path).relative_to(self._code.first[0]).as_posix()


def _text(path: str) -> bytes:
    with suppress(OSError, FormatError):
        return read_code(path)
    return b""


def _read_at_import(text: bytes, module: str) -> list[str]:
    """List the names of a module that a file's top level cannot help reading."""
    names: list[str] = []
    is_bound = False
    for node, guard in statements(outline(text)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in (a for a in node.names if (a.asname or a.name) == module):
                is_bound = isinstance(node, ast.Import) and alias.name == module
        elif isinstance(node, ast.Assign | ast.Expr):
            parts = list(ast.walk(node.value))
            if is_bound and not (guard or any(isinstance(part, _MAY_SKIP) for part in parts)):
                attributes = (part for part in parts if isinstance(part, ast.Attribute))
                names += [a.attr for a in attributes if getattr(a.value, "id", "") == module]
            is_bound &= all(getattr(t, "id", "") != module for t in getattr(node, "targets", ()))
    return names
