"""One of the project's files is summed up here: what it imports, calls and changes."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from envlock.formats.python_source import Code, Guard, Import, imports_in, statements

_CHANGES_PATH = re.compile(
    r"""(?x) sys\.(path|meta_path|path_hooks)\.(append|insert|extend)
    | site\.addsitedir | os\.chdir | pip(\._internal)?\.main"""
)
_INSTALLS = re.compile(r"\b(pip3?|conda|mamba|uv)\b.*\b(install|add)\b")
_RUNS_COMMANDS = ("get_ipython", "os.system", "subprocess.")
_IMPORTS_BY_NAME = ("importlib.import_module", "__import__")
_LOADS_CODE = ("exec", "runpy.", "importlib.util.spec_from", "hydra.", "torch.hub.load")
_CHOICES = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.ListComp, ast.DictComp, ast.GeneratorExp)


class Setting(NamedTuple):
    """A setting changes an environment variable. A name or value that is not known is None."""

    name: str | None
    value: str | None = None
    overrides: bool = True


class Step(NamedTuple):
    action: Import | Setting
    guard: Guard
    place: str
    """The place is a line or a cell, in words."""


@dataclass
class Effects:
    steps: list[Step] = field(default_factory=list)
    calls: dict[str, Guard] = field(default_factory=dict)
    """Each imported name that is called or decorates has its least guard."""
    patches: set[str] = field(default_factory=set)
    """The code puts these names into other modules, as `np.float = float` does."""
    changes_path: bool = False
    """The code changes where modules are found, or installs some."""
    folders: list[str] = field(default_factory=list)
    """The statements that change the path hold these texts, which may be folders."""
    is_dynamic: bool = False


def effects_of(parts: list[Code], *, is_main: bool) -> Effects:
    reader = _Reader()
    found = [
        (code.cell, *pair) for code in parts for pair in statements(code.body, is_main=is_main)
    ]
    for _, node, _ in found:
        reader.learn_names(node)
    for cell, node, guard in found:
        reader.read(node, guard, f"cell {cell}" if cell else f"line {node.lineno}")
    return reader.effects


class _Reader:
    def __init__(self) -> None:
        self.effects = Effects()
        self._has_installed = False
        self._names = {name: name for name in ("get_ipython", "exec", "setattr", "__import__")}

    def learn_names(self, node: ast.stmt) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                full = alias.name if alias.asname else alias.name.partition(".")[0]
                self._names[alias.asname or full] = full
        elif isinstance(node, ast.ImportFrom) and not node.level:
            self._names |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}

    def read(self, node: ast.stmt, guard: Guard, place: str) -> None:
        # After `pip install`, the packages on disk are not those that the code will meet.
        guard = max(guard, Guard.CONDITION) if self._has_installed else guard
        for decorator in getattr(node, "decorator_list", ()):
            self._note_call(self._full_name(decorator), guard)
        steps = [Step(statement, guard, place) for statement in imports_in(node)]
        for call, own in _calls(node, guard):
            if name := self._full_name(call.func):
                self._note_call(name, own, call)
                steps += [Step(action, own, place) for action in self._call(name, call)]
        if isinstance(node, ast.Assign | ast.AugAssign | ast.Delete):
            for target in [node.target] if isinstance(node, ast.AugAssign) else node.targets:
                steps += [Step(setting, guard, place) for setting in self._store(target, node)]
        for step in steps:
            if isinstance(step.action, Import) or step.guard is not Guard.FUNCTION:
                self.effects.steps.append(step)
            elif step.action.name:
                self.effects.steps.append(step._replace(action=Setting(step.action.name)))

    def _full_name(self, node: ast.expr) -> str:
        """Return the name that an expression has in its own module, if it was imported."""
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        root = self._names.get(node.id) if isinstance(node, ast.Name) else None
        return ".".join([root, *attributes]) if root else ""

    def _note_call(self, name: str, guard: Guard, call: ast.Call | None = None) -> None:
        if name == "torch.compile" and call:
            # Only its default back end needs a compiler.
            given = {keyword.arg: keyword.value for keyword in call.keywords}
            if _text(given.get("backend")) not in (None, "inductor"):
                return
            if given.keys() & {"disable", None} or (
                "backend" in given and not _text(given["backend"])
            ):
                guard = max(guard, Guard.CONDITION)
        if name:
            self.effects.calls[name] = min(guard, self.effects.calls.get(name, guard))

    def _call(self, name: str, call: ast.Call) -> Iterator[Import | Setting]:
        first, second, *_ = [*map(_text, call.args), None, None]
        if _CHANGES_PATH.fullmatch(name):
            self._change_path(call)
        elif name.startswith(_RUNS_COMMANDS) and _INSTALLS.search(" ".join(_texts(call))):
            self._has_installed = self.effects.changes_path = True
        elif name == "get_ipython" and (first or "").startswith(
            ("%cd", "cd ", "%run", "%%writefile", "%%file")
        ):
            self.effects.changes_path = True
        elif name in _IMPORTS_BY_NAME and first and all(map(str.isidentifier, first.split("."))):
            yield Import(first)
        elif name.startswith((*_IMPORTS_BY_NAME, *_LOADS_CODE)):
            self.effects.is_dynamic = True
        elif name == "setattr" and call.args and (owner := self._full_name(call.args[0])):
            self.effects.patches.add(second or owner.partition(".")[0])
        elif name.startswith("sys.modules.") and name.endswith(("setdefault", "update")):
            self._add_module(first)
        elif name == "os.environ.setdefault":
            yield Setting(first, second, overrides=False)
        elif name == "os.environ.pop":
            yield Setting(first)
        elif name == "os.environ.update":
            yield from _updates(call)
        elif name.endswith("load_dotenv"):
            yield Setting(None)

    def _store(self, target: ast.expr, node: ast.stmt) -> Iterator[Setting]:
        key = _text(target.slice) if isinstance(target, ast.Subscript) else None
        name = self._full_name(target.value if isinstance(target, ast.Subscript) else target)
        if name == "os.environ":
            yield Setting(key, _text(node.value) if isinstance(node, ast.Assign) else None)
        elif name == "sys.path" or getattr(target, "id", "") == "__path__":
            self._change_path(node)
        elif name == "sys.modules":
            self._add_module(key)
        elif name and isinstance(target, ast.Attribute):
            self.effects.patches.add(target.attr)

    def _change_path(self, node: ast.AST) -> None:
        self.effects.changes_path = True
        texts = _texts(node)
        self.effects.folders += [*texts, "/".join(texts)] if texts else []

    def _add_module(self, name: str | None) -> None:
        self.effects.changes_path = True
        self.effects.patches.update([name] if name else ())


def _calls(statement: ast.stmt, guard: Guard) -> Iterator[tuple[ast.Call, Guard]]:
    """Yield a statement's own calls, without those of the statements inside it."""
    heads = ast.iter_child_nodes(statement)
    waiting = [(node, guard) for node in heads if isinstance(node, ast.expr | ast.withitem)]
    while waiting:
        node, guard = waiting.pop()
        if isinstance(node, ast.Call):
            yield node, guard
        inner = max(guard, Guard.CONDITION) if isinstance(node, _CHOICES) else guard
        waiting += [(child, inner) for child in ast.iter_child_nodes(node)]  # type: ignore[misc]


def _updates(call: ast.Call) -> Iterator[Setting]:
    yield from (Setting(keyword.arg, _text(keyword.value)) for keyword in call.keywords)
    for given in call.args:
        if isinstance(given, ast.Dict):
            yield from map(Setting, map(_text, given.keys), map(_text, given.values))
        else:
            yield Setting(None)


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _texts(node: ast.AST) -> list[str]:
    return [text for part in ast.walk(node) if (text := _text(part))]
