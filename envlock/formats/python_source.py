"""Python source and notebooks are read for what they import, and are never run."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from envlock.formats.source import FormatError, open_source

MAX_SIZE = 64 * 10**6
_MAX_PARSED_LENGTH = 2 * 10**6
"""Longer code is only searched for its import lines, since parsing takes a second a megabyte."""
_NAME = "<envlock-source>"
_LONG_STRING = re.compile(r"(?s)\"\"\".*?\"\"\"|'''.*?'''")
_DEFINITION = re.compile(r"(?m)^(?:def |async def |class |@).*(?:\n(?:[ \t\r#)\]].*)?$)*")
_IMPORT_LINE = re.compile(
    r"""(?mx) ^ (?P<indent>[ \t]*) (?P<statement>
      from [ ] [\w.]+ [ ] import [ ]* \( [^()]* \)   # from a import (b, c)
    | (from [ ] [\w.]+ [ ])? import [ ] .+           # import a; from a import b
    )"""
)
_MAGIC = re.compile(
    r"(?m)^([ \t]*)(?:\w[\w, ]*=[ \t]*)?"
    r"([!%](?![ =]).*|! .*|(?:pip|conda|cd) [\w./-].*|[\w.]+\?\??)$"
)
_RUNS_AS_PYTHON = re.compile(r"\s*%%(time|timeit|capture|prun)\b")
_IMPORT_ERRORS = r"\b(?:ImportError|ModuleNotFoundError)\b"
_EXITS = r"(?<![a-z])(?:exit|quit|abort|fatal|die)$"

Release = tuple[int, int] | None
"""A release of Python is no newer than the one that parses, which None stands for."""


class Guard(IntEnum):
    """A guard is what may keep a statement from running, or from stopping the run if it fails."""

    NONE = 0
    CONDITION = 1
    """The statement lies under `if`, `try`, `with` or a loop."""
    FUNCTION = 2


class Code(NamedTuple):
    """Code is one file, or one cell of a notebook."""

    body: list[ast.stmt]
    cell: int = 0
    error: str = ""
    """The error says why the code was not parsed. Its body then holds only its import lines."""
    line: int = 0
    """A syntax error lies on this line."""


class Import(NamedTuple):
    module: str
    names: tuple[str, ...] = ()
    """These follow `from MODULE import`."""
    level: int = 0
    """The level counts the dots of a relative import."""


def read_code(path: str) -> bytes:
    """Read a file of code, or raise OSError or FormatError."""
    with open_source(Path(path)) as source:
        if source.size > MAX_SIZE:
            raise FormatError(f"is over the limit of {MAX_SIZE // 10**6} MB")
        return source.peek(0, source.size)


def parse_module(data: bytes, release: Release = None) -> Code:
    """Parse a module. Raise FormatError for bytes that no Python takes."""
    if b"\0" in data:
        is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in data[:2]
        raise FormatError("is UTF-16, which Python does not read" if is_wide else "is not text")
    return parse(data, release)


def parse(source: str | bytes, release: Release = None, cell: int = 0) -> Code:
    """Parse code with the grammar of a release. Python itself decodes the bytes."""
    warnings.filterwarnings("ignore", module=_NAME)
    error, line = "it is too long to parse", 0
    try:
        if len(source) <= _MAX_PARSED_LENGTH:
            return Code(ast.parse(source, _NAME, feature_version=release).body, cell)
    except SyntaxError as problem:
        error, line = problem.msg, max(problem.lineno or 1, 1)
    except (ValueError, RecursionError, MemoryError):
        error = "it cannot be parsed"
    text = source if isinstance(source, str) else source.decode("utf-8-sig", errors="replace")
    return Code(list(_import_lines(text)), cell, error, line)


def outline(data: bytes) -> list[ast.stmt]:
    """Parse a module without its top-level functions and classes, which is much quicker."""
    text = _LONG_STRING.sub("''", data.decode("utf-8-sig", errors="replace"))
    code = parse(_DEFINITION.sub("", text))
    return parse_module(data).body if code.error else code.body


def outlives_import_error(code: Code, line: int) -> bool:
    """Say whether a line lies in a `try` that names ImportError, and then goes on."""
    for node in (node for statement in code.body for node in ast.walk(statement)):
        if isinstance(node, ast.Try) and node.lineno <= line <= (node.body[-1].end_lineno or 0):
            for handler in node.handlers:
                if handler.type and re.search(_IMPORT_ERRORS, ast.unparse(handler.type)):
                    return not any(map(_leaves, ast.walk(handler)))
    return False


def _leaves(node: ast.AST) -> bool:
    is_exit = isinstance(node, ast.Call) and re.search(_EXITS, ast.unparse(node.func))
    return bool(is_exit) or isinstance(node, ast.Raise)


def parse_notebook(data: bytes) -> list[Code]:
    """Parse the code cells. A magic or a shell line becomes a call, as IPython makes it."""
    try:
        document = json.loads(data)
        cells = [cell for cell in document["cells"] if cell["cell_type"] == "code"]
        language = document.get("metadata", {}).get("kernelspec", {}).get("language") or "python"
        texts = ["".join(cell["source"]) for cell in cells]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise FormatError("is not a Jupyter notebook of format 4") from None
    if "python" not in str(language).lower():
        raise FormatError(f"is a notebook for {language}")
    # A notebook may be large for its pictures, but all of its code is held at once.
    if sum(map(len, texts)) > _MAX_PARSED_LENGTH:
        raise FormatError(f"has code over the limit of {_MAX_PARSED_LENGTH // 10**6} MB")
    return [parse(_without_magics(text), cell=number) for number, text in enumerate(texts, 1)]


def statements(body: list[ast.stmt], *, is_main: bool = False) -> Iterator[tuple[ast.stmt, Guard]]:
    """Yield each statement that can run, in the order of the text."""
    waiting = [(node, Guard.NONE) for node in reversed(body)]
    while waiting:
        node, guard = waiting.pop()
        yield node, guard
        for block, own in reversed(_blocks(node, is_main)):
            waiting += [(inner, max(guard, own)) for inner in reversed(block)]


def imports_in(node: ast.stmt) -> list[Import]:
    if isinstance(node, ast.Import):
        return [Import(alias.name) for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        names = tuple(alias.name for alias in node.names if alias.name != "*")
        return [Import(node.module or "", names, node.level)]
    return []


def _blocks(node: ast.stmt, is_main: bool) -> list[tuple[list[ast.stmt], Guard]]:
    if not hasattr(node, "body") and not isinstance(node, ast.Match):
        return []
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return [(node.body, Guard.FUNCTION)]
    if isinstance(node, ast.ClassDef):
        return [(node.body, Guard.NONE)]
    if isinstance(node, ast.If):
        flag = getattr(node.test, "id", None) or getattr(node.test, "attr", "")
        # NumPy and its like import nothing while `__NUMPY_SETUP__` says that they are being built.
        is_never = flag == "TYPE_CHECKING" or flag.endswith("_SETUP__")
        if is_never or (not is_main and _asks_for_main(node.test)):
            return [(node.orelse, Guard.NONE)]
    branches = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    reraises = isinstance(node, ast.Try) and all(map(_only_raises, node.handlers))
    guard = Guard.NONE if reraises else Guard.CONDITION
    return [
        (getattr(node, "body", []), guard),
        *((branch.body, Guard.CONDITION) for branch in branches),
        *((getattr(node, name, []), guard) for name in ("orelse", "finalbody")),
    ]


def _asks_for_main(test: ast.expr) -> bool:
    return isinstance(test, ast.Compare) and ast.unparse(test) == "__name__ == '__main__'"


def _only_raises(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.body[-1], ast.Raise)


def _import_lines(text: str) -> Iterator[ast.stmt]:
    """Find the imports of code that cannot be parsed, such as a newer Python's."""
    text = _LONG_STRING.sub(lambda found: "\n" * found[0].count("\n"), text)
    line, counted = 0, 0
    for found in _IMPORT_LINE.finditer(text):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        guard = "def _(): " if found["indent"] else ""
        with suppress(SyntaxError, ValueError):
            yield from ast.increment_lineno(ast.parse(guard + found["statement"], _NAME), line).body


def _without_magics(text: str) -> str:
    if text.lstrip().startswith("%%") and not _RUNS_AS_PYTHON.match(text):
        return f"get_ipython({text!r})"
    return _MAGIC.sub(lambda found: f"{found[1]}get_ipython({found[2]!r})", text.replace("\r", ""))
