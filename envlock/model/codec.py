"""The codec turns records into plain data and back, by their annotations."""

import dataclasses
import types
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from envlock.model.readings import Provenance, Readings
from envlock.model.values import Release, Version

T = TypeVar("T")

_MAX_NUMBER = 2**64
_TYPE_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table of names and values",
}


def encode(value: Any) -> Any:
    if isinstance(value, Version | Release | Path):
        return str(value)
    if isinstance(value, Readings):
        plain, unknown = value.encode()
        extras = {"unknown": unknown, "sources": encode(value.provenance)}
        return plain | {key: extra for key, extra in extras.items() if extra}
    if dataclasses.is_dataclass(value):
        return {
            field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)
        }
    if hasattr(value, "_asdict"):
        return encode(value._asdict())
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    return sorted(value) if isinstance(value, frozenset) else value


def decode(kind: type[T], raw: Any, where: str) -> T:
    """Build a `kind`, or raise ValueError with the place. Keys from a newer release are ignored."""
    return cast(T, _decode(kind, raw, where))


def _decode(kind: Any, raw: Any, where: str) -> Any:
    if type(raw) is kind or (kind is float and isinstance(raw, int | float)):
        if kind in (int, float) and abs(raw) > _MAX_NUMBER:
            raise ValueError(f"`{where}` is too large a number")
        return raw
    if kind in _TYPE_NAMES:
        raise ValueError(f"`{where}` must be {_TYPE_NAMES[kind]}")
    origin, arguments = _parts(kind)
    if origin in (Union, types.UnionType):
        return None if raw is None else _decode(arguments[0], raw, where)
    if origin is Literal:
        if raw not in arguments:
            raise ValueError(f"`{where}` must be one of {', '.join(map(str, arguments))}")
        return raw
    if origin in (list, tuple, frozenset):
        items = enumerate(_decode(list, raw, where))
        return origin(_decode(arguments[0], item, f"{where}[{n}]") for n, item in items)
    if kind in (Version, Release):
        return kind.parse(_decode(str, raw, where))
    if kind is Path:
        return Path(_decode(str, raw, where))
    table = _decode(dict, raw, where)
    if origin is dict:
        return {key: _decode(arguments[1], item, f"{where}.{key}") for key, item in table.items()}
    return _readings(table, where) if kind is Readings else _record(kind, table, where)


def _readings(table: dict[str, Any], where: str) -> Readings:
    plain = dict(table)
    unknown = _decode(dict[str, str], plain.pop("unknown", {}), f"{where}.unknown")
    sources = _decode(dict[str, Provenance], plain.pop("sources", {}), f"{where}.sources")
    readings = Readings.decode(plain, unknown)
    readings.provenance = sources
    return readings


def _record(kind: Any, table: dict[str, Any], where: str) -> Any:
    hints, required = _layout(kind)
    for name in required:
        if name not in table:
            raise ValueError(f"`{where}` lacks `{name}`")
    given = (name for name in hints if name in table)
    return kind(**{name: _decode(hints[name], table[name], f"{where}.{name}") for name in given})


@cache
def _parts(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return get_origin(kind), get_args(kind)


@cache
def _layout(kind: Any) -> tuple[dict[str, Any], list[str]]:
    if hasattr(kind, "_fields"):
        return get_type_hints(kind), [n for n in kind._fields if n not in kind._field_defaults]
    missing = dataclasses.MISSING
    fields = dataclasses.fields(kind)
    required = [f.name for f in fields if f.default is missing and f.default_factory is missing]
    return get_type_hints(kind), required
