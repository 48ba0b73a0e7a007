"""A matrix's text is checked and parsed into a `Matrix`."""

import contextlib
import datetime
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from envlock.model.constraints import Requirement, parse_requirement
from envlock.model.errors import InputError, nearest
from envlock.model.finding_kinds import find_kind
from envlock.model.matrix import REPORTER_FILE, BinaryNeed, DataNeed, Matrix, Row
from envlock.model.values import parse_size
from envlock.project.syntax import check_version, parse_toml

T = TypeVar("T")
Table = dict[str, Any]

VERSION = 1
UNTESTED = ("warn", "reject", "allow")
DATA_KINDS = ("lmdb", "leveldb", "file", "directory")
ACCESS = ("read", "write")
_SETTINGS = ("version", "description", "source", "untested", "script", "reporter")
_NOTES = ("reason", "fix", "date", "link")
_TABLES = ("ignore", "require", "tested", "broken", "binary", "data")
_DATA_KEYS = ("path", "kind", "access", "min_entries", "sha256", "min_free")
_TYPES = {str: "text in quotes", bool: "true or false", int: "a whole number", dict: "a table"}


def parse_matrix(text: str, name: str, root: Path) -> Matrix:
    table = parse_toml(text, name)
    return matrix_from(embedded_table(table) or table, name, root)


def embedded_table(document: Table) -> Table | None:
    """Return the `[tool.envlock]` table of a pyproject.toml, if there is one."""
    tools = document.get("tool")
    table = tools.get("envlock") if isinstance(tools, dict) else None
    return table if isinstance(table, dict) else None


def matrix_from(document: Table, name: str, root: Path) -> Matrix:
    check_version(document, VERSION, name)
    table = _normalise_keys(document, _SETTINGS + _TABLES, name)
    require = _value(table, "require", dict, name) or {}
    return Matrix(
        name=name,
        root=root,
        description=_value(table, "description", str, name) or "",
        source=_value(table, "source", str, name) or "",
        untested=_choice(table, "untested", UNTESTED, name) or "warn",
        script=_script(table, name),
        reporter=_reporter(table, name),
        ignore=_ignored(table.get("ignore", {}), f"{name}, [ignore]"),
        require=_requirements(require, f"{name}, [require]"),
        tested=tuple(_row(*row) for row in _rows(table, "tested", name)),
        broken=tuple(_row(*row) for row in _rows(table, "broken", name)),
        binaries=tuple(_binary(row, where) for row, _, where in _rows(table, "binary", name)),
        data=tuple(_data(row, where) for row, _, where in _rows(table, "data", name)),
    )


def _script(table: Table, name: str) -> str:
    path = _value(table, "script", str, name)
    if path is not None and (not path.strip() or "\0" in path):
        fix = 'write script = "train.py", or remove the line'
        raise InputError("`script` names no file", where=name, fix=fix)
    return path or ""


def _reporter(table: Table, name: str) -> str:
    address = _value(table, "reporter", str, name)
    # Its last part becomes a word of a command that strangers paste.
    pattern = r"https://[\w.:-]+(/[\w.~%+@-]+)*/\w[\w.-]*\.(pyz|zip)"
    if address is not None and not re.fullmatch(pattern, address, re.ASCII):
        fix = f"give an https address that ends in .pyz or .zip, or keep {REPORTER_FILE} beside it"
        raise InputError("`reporter` is not the address of a reporter", where=name, fix=fix)
    return address or ""


def _ignored(raw: Any, where: str) -> dict[str, str]:
    if not (isinstance(raw, dict) and all(isinstance(reason, str) for reason in raw.values())):
        fix = 'under [ignore], write shm-too-small = "the reason"'
        raise InputError("each ignored finding needs a reason, as text", where=where, fix=fix)
    return {find_kind(id, where=where).id: reason for id, reason in raw.items()}


def _requirements(table: Table, where: str) -> tuple[Requirement, ...]:
    for key in table:
        if key.lower() in _SETTINGS:
            fix = "move it to the top of the file, above the first table"
            raise InputError(f"`{key}` is a setting, not a fact", where=where, fix=fix)
    return tuple(parse_requirement(name, raw, where=where) for name, raw in _flattened(table))


def _flattened(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _rows(table: Table, key: str, name: str) -> Iterator[tuple[Table, int, str]]:
    rows = table.get(key, [])
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        fix = f"start each row with double brackets: [[{key}]]"
        raise InputError(f"`{key}` must be a list of rows", where=name, fix=fix)
    for number, row in enumerate(rows, 1):
        yield row, number, f"{name}, [[{key}]] row {number}"


def _row(row: Table, number: int, where: str) -> Row:
    notes = {key.lower(): value for key, value in row.items() if key.lower() in _NOTES}
    facts = {key: value for key, value in row.items() if key.lower() not in notes}
    if not facts:
        fix = 'add a fact, such as gpu.name = "A100", or remove the row'
        raise InputError("the row names no fact, so it would match anything", where=where, fix=fix)
    reason, fix = (_value(notes, key, str, where) or "" for key in ("reason", "fix"))
    date = parse_date(notes["date"], where) if "date" in notes else ""
    link = parse_link(notes["link"], where) if "link" in notes else ""
    return Row(_requirements(facts, where), number, where, reason, fix, date, link)


def parse_date(raw: object, where: str) -> str:
    """Read a day, with or without TOML's quotes."""
    if found := re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)", str(raw).strip(), re.ASCII):
        with contextlib.suppress(ValueError):
            return datetime.date(*map(int, found.groups())).isoformat()
    fix = "write the year, month and day, as in 2026-03-02"
    raise InputError(f"the date `{raw}` is not a day", where=where, fix=fix)


def parse_link(raw: object, where: str) -> str:
    link = raw.strip() if isinstance(raw, str) else ""
    if not (re.fullmatch(r"(?i)https?://[^\s/@]+(/\S*)?", link) and link.isprintable()):
        fix = "give one address that starts with https://, and holds no password"
        raise InputError("the link is not a web address", where=where, fix=fix)
    return link


def _binary(raw: Table, where: str) -> BinaryNeed:
    row = _normalise_keys(raw, ("path", "gpu"), where)
    return BinaryNeed(_path(row, where), bool(_value(row, "gpu", bool, where)), where)


def _data(raw: Table, where: str) -> DataNeed:
    row = _normalise_keys(raw, _DATA_KEYS, where)
    entries = _value(row, "min_entries", int, where)
    if entries is not None and entries < 0:
        raise InputError("`min_entries` is negative", where=where, fix="write 0 or more")
    digest = _value(row, "sha256", str, where)
    if digest is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", digest.strip()):
        fix = "paste what `sha256sum FILE` prints before the name"
        raise InputError("`sha256` must be 64 hexadecimal digits", where=where, fix=fix)
    try:
        free = parse_size(str(row["min_free"])) if "min_free" in row else None
    except ValueError as error:
        raise InputError(f"`min_free`: {error}", where=where, fix='write it like "50 GB"') from None
    kind = _choice(row, "kind", DATA_KINDS, where)
    access = _choice(row, "access", ACCESS, where) or "read"
    if digest and access == "write":
        fix = 'remove `sha256`, or add a second row with access = "read"'
        raise InputError("`sha256` is for what the run reads", where=where, fix=fix)
    checksum = digest and digest.strip().lower()
    return DataNeed(_path(row, where), kind, access, entries, checksum, free, where)


def _path(row: Table, where: str) -> str:
    path = _value(row, "path", str, where)
    if not path or "\0" in path:
        raise InputError("the row has no usable `path`", where=where, fix='add path = "..."')
    return path


def _normalise_keys(table: Table, known: Iterable[str], where: str) -> Table:
    keyed: Table = {}
    for key, value in table.items():
        plain = key.lower().replace("-", "_")
        if plain not in known:
            is_fact = "require" in known and (isinstance(value, dict) or "." in key)
            otherwise = "facts go under [require] or in a [[tested]] row" if is_fact else ""
            raise InputError(
                f"unknown key `{key}`", where=where, fix=nearest(key, known, otherwise)
            )
        if plain in keyed:
            raise InputError(f"`{plain}` is given twice", where=where, fix="spell it one way")
        keyed[plain] = value
    return keyed


def _value(table: Table, key: str, kind: type[T], where: str) -> T | None:
    value = table.get(key)
    if value is None or type(value) is kind:
        return value
    fix = f"write it as {_TYPES[kind]}"
    raise InputError(f"`{key}` has the wrong type of value", where=where, fix=fix)


def _choice(table: Table, key: str, choices: tuple[str, ...], where: str) -> str | None:
    value = _value(table, key, str, where)
    if value is not None and value.lower() not in choices:
        raise InputError(f"`{key}` cannot be `{value}`", where=where, fix=nearest(value, choices))
    return value and value.lower()
