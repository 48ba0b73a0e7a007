"""`setup.cfg` and the literal parts of `setup.py` are read here. Neither is run."""

import ast
import configparser
import re
import warnings
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from envlock.model.declared import Declaration, Line, Platform, Selection
from envlock.model.facts.python import package_name
from envlock.project.declared.draft import Draft
from envlock.project.declared.pip import Pip
from envlock.project.declared.source import Source, check_size, error, exists, load

# An extra's name, which is empty for `install_requires`, leads to its lines if they are literal.
_Lists = dict[str, list[tuple[str, Line]] | None]


def read(source: Source, platform: Platform, selection: Selection) -> Declaration:
    draft = Draft("pip", source, platform)
    draft.choose_python()
    _add(draft, source, selection.extras)
    return draft.finish()


def choices(source: Source) -> tuple[list[str], list[str]]:
    return [name for name in source.derive(_parse) if name], []


def add_setup(draft: Draft, folder: Path, extras: Collection[str]) -> bool:
    """Add what a folder's `setup.py` and `setup.cfg` require, and say whether either is there."""
    paths = [folder / name for name in ("setup.py", "setup.cfg") if exists(folder / name)]
    for path in paths:
        _add(draft, load(path), extras)
    return bool(paths)


def _add(draft: Draft, source: Source, extras: Collection[str]) -> None:
    pip = Pip(draft, source.path.parent)
    for name, lines in source.derive(_parse).items():
        if (name and name not in extras) or not draft.first_visit(source.name, "extra", name):
            continue
        draft.files.append(source.name)
        if lines is None:
            draft.gaps.append(f"{source.name} computes its requirements, and is never run")
        for text, line in lines or ():
            pip.add_line(text, line, source.path.parent)


def _parse(source: Source) -> _Lists:
    check_size(source.line(len(source.lines)), count=len(source.lines))
    return _parse_script(source) if source.path.suffix.lower() == ".py" else _parse_settings(source)


def _parse_script(source: Source) -> _Lists:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(source.text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {"": None}
    # A name stands for its literal only if nothing else assigns to it or calls its methods.
    changes = Counter(
        name.id
        for node in nodes
        if isinstance(name := node.value if isinstance(node, ast.Attribute) else node, ast.Name)
        and (name is not node or isinstance(name.ctx, ast.Store))
    )
    values = {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        and isinstance(target := node.targets[0], ast.Name)
        and changes[target.id] == 1
    }

    def resolved(node: ast.expr) -> ast.expr:
        return values.get(node.id, node) if isinstance(node, ast.Name) else node

    def lines(node: ast.expr) -> list[tuple[str, Line]] | None:
        if not isinstance(literal := resolved(node), ast.List | ast.Tuple):
            return None
        found = [
            (each.value, source.line(each.lineno))
            for each in literal.elts
            if isinstance(each, ast.Constant) and isinstance(each.value, str)
        ]
        return found if len(found) == len(literal.elts) else None

    given = {node.arg: node.value for node in nodes if isinstance(node, ast.keyword)}
    lists: _Lists = {"": None} if "install_requires" in source.text else {}
    if "install_requires" in given:
        lists[""] = lines(given["install_requires"])
    if "extras_require" in given and isinstance(
        table := resolved(given["extras_require"]), ast.Dict
    ):
        for key, value in zip(table.keys, table.values, strict=True):
            if isinstance(key, ast.Constant) and key.value:
                lists[package_name(str(key.value))] = lines(value)
    return lists


def _parse_settings(source: Source) -> _Lists:
    settings = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        settings.read_string(source.text)
    except configparser.Error as cause:
        number = getattr(cause, "lineno", 0) or getattr(cause, "errors", [(1,)])[0][0]
        fix = "write `key = value` under a `[section]`, and indent a value's further lines"
        raise error(source.line(number), "it is not a valid setup.cfg", fix) from None
    texts = {"": settings.get("options", "install_requires", fallback="")}
    if settings.has_section("options.extras_require"):
        texts |= settings["options.extras_require"]
    # configparser gives no lines. A value is a whole line, or follows its key.
    numbers = {
        value.strip(): number
        for number, text in enumerate(source.lines, 1)
        for value in (text, re.split("[=:]", text, maxsplit=1)[-1])
    }
    return {
        package_name(name): [
            (re.sub("^file:", "-r ", each), source.line(numbers.get(each, 1)))
            for each in text.split("\n")
        ]
        for name, text in texts.items()
        if text
    }
