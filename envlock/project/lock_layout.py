"""A lock of several machines stores the format-1 document of each, and what they share once.

Every line is one whole value, under its full name. It means the same wherever git's merge puts it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import field
from typing import Any

from envlock.model import codec
from envlock.model.frozen import frozen
from envlock.model.lock import check_machine_name
from envlock.project.syntax import format_toml

Document = dict[str, Any]
Entries = dict[tuple[str, ...], Any]
"""An entry is named by its table and its key there. A top-level value has only its own name."""

MAX_MACHINES = 256
MAX_SHARED = 500_000
"""A shared value counts once for each machine, since each gets its own copy."""
HEAD_KEYS = ("format", "version", "match", "machine", "end")
_ROW_KEYS = {"data": "path", "origins": "package", "more-origins": "package"}
"""The rows of these arrays go by a field. Those of any other array go by their position."""
_ABSENT, _LACKS = "absent", "lacks"
_SHAREABLE_FACT = re.compile(r"python\.version$|env\.|package\.")
_DEVICE_PACKAGE = re.compile(r"(package\.)?(nvidia-|cuda|rocm|(pytorch-)?triton|jax-(cuda|rocm))")


@frozen
class Layout:
    shared: Entries = field(default_factory=dict)
    own: dict[str, Entries] = field(default_factory=dict)
    """Each machine's entries override the shared ones, and `lacks` lists those that it has not."""

    @staticmethod
    def read(document: Document) -> Layout:
        """Raise ValueError if the document is not a lock of several machines."""
        if stray := sorted(document.keys() - {*HEAD_KEYS, "shared", "machines"}):
            raise ValueError(f"`{stray[0]}` belongs to no machine")
        machines = codec.decode(dict[str, dict], document.get("machines"), "machines")  # type: ignore[type-arg]
        if not machines:
            raise ValueError("it holds no machine")
        if len(machines) > MAX_MACHINES:
            raise ValueError(f"it is over the limit of {MAX_MACHINES} machines")
        for name, tables in machines.items():
            check_machine_name(name)
            codec.decode(dict[str, list[str]], tables.get(_LACKS, {}), f"{name}.{_LACKS}")
            for table in ("facts", _ABSENT, *_ROW_KEYS):
                codec.decode(dict, tables.get(table, {}), f"{name}.{table}")
        shared = _flat(codec.decode(dict, document.get("shared", {}), "shared"))
        if len(shared) * len(machines) > MAX_SHARED:
            raise ValueError(f"its machines are over the limit of {MAX_SHARED:,} shared values")
        return Layout(shared, {name: _flat(machines[name]) for name in sorted(machines)})

    def document(self, machine: str) -> Document:
        """Return one machine as a format-1 lock has it, without that lock's head."""
        return _document(self._resolved(machine))

    def with_machine(self, machine: str, document: Document) -> Layout:
        """Add or replace a machine. The others keep their lines, and what those lines mean.

        The first machine alone decides what is shared, so two branches that each add a second
        agree on it. After that, a shared entry changes only once no machine has its value.
        """
        entries = _entries(document)
        others = [self._resolved(name) for name in self.own if name != machine]
        shared = {
            key: value
            for key, value in self.shared.items()
            if any(each.get(key) == value for each in (entries, *others))
        } | {
            key: value
            for key, value in entries.items()
            if _is_shareable(key, value) and all(other.get(key) == value for other in others)
        }
        own = {key: value for key, value in entries.items() if shared.get(key) != value}
        for table, *key in sorted(shared.keys() - entries.keys()):
            own.setdefault((_LACKS, table), []).extend(key)
        return Layout(shared, dict(sorted((self.own | {machine: own}).items())))

    def text(self) -> str:
        """Return the tables `[shared]` and `[machines]`."""
        # A machine ends on a line that seldom changes, since git will not merge adjacent changes.
        blocks = [
            "".join(
                line
                for key in sorted(own, key=lambda key: len(key) == 1)
                for line in _lines((name, *key), own[key], inline=key[0] in _ROW_KEYS)
            )
            for name, own in self.own.items()
        ]
        shared = (line for item in sorted(self.shared.items()) for line in _lines(*item, True))
        return "\n".join(["[shared]\n" + "".join(shared), "[machines]\n", *blocks])

    def _resolved(self, machine: str) -> Entries:
        own = self.own[machine]
        lacks = {(key[-1], name) for key in own if key[0] == _LACKS for name in own[key]}
        kept = {key: value for key, value in self.shared.items() if (key[0], key[-1]) not in lacks}
        return kept | {key: value for key, value in own.items() if key[0] != _LACKS}


def _is_shareable(key: tuple[str, ...], value: Any) -> bool:
    """Python, packages, variables and data can be shared. Hardware, builds and digests cannot."""
    table, name = key[0], key[-1]
    if table in ("facts", _ABSENT):
        is_build = name.startswith("package.") and "+" in str(value)
        return bool(_SHAREABLE_FACT.match(name)) and not (is_build or _DEVICE_PACKAGE.match(name))
    return table == "data" or (table in _ROW_KEYS and not _DEVICE_PACKAGE.match(name))


def _flat(tables: Document) -> Entries:
    entries: Entries = {}
    for table, value in tables.items():
        if isinstance(value, dict) and value:
            entries |= {(table, key): item for key, item in value.items()}
        else:
            entries[table,] = value
    return entries


def _entries(document: Document) -> Entries:
    tables = {}
    for name, value in document.items():
        if name in HEAD_KEYS:
            continue
        if name == "facts":
            tables[name] = {key: item for key, item in value.items() if key != _ABSENT}
            tables[_ABSENT] = dict.fromkeys(value.get(_ABSENT, ()), True)
        elif label := _ROW_KEYS.get(name):
            tables[name] = {row[label]: {k: row[k] for k in row if k != label} for row in value}
        elif isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
            tables[name] = {str(position): row for position, row in enumerate(value)}
        else:
            tables[name] = value
    # `facts` and `absent` may have shared entries, which an empty table would clash with.
    return _flat({k: v for k, v in tables.items() if v or k not in ("facts", _ABSENT)})


def _document(entries: Entries) -> Document:
    document = {key[0]: value for key, value in entries.items() if len(key) == 1}
    tables: dict[str, Document] = {}
    for key, value in entries.items():
        if len(key) == 2:
            tables.setdefault(key[0], {})[key[1]] = value
    absent = sorted(tables.pop(_ABSENT, ()))
    document["facts"] = dict(sorted(tables.pop("facts", {}).items())) | {_ABSENT: absent}
    for name, table in tables.items():
        if label := _ROW_KEYS.get(name):
            rows = codec.decode(dict[str, dict], table, name)  # type: ignore[type-arg]
            document[name] = [{label: key} | rows[key] for key in sorted(rows)]
        elif table.keys() == set(map(str, range(len(table)))):
            document[name] = [table[str(position)] for position in range(len(table))]
        else:
            document[name] = table
    return document


def _lines(key: tuple[str, ...], value: Any, inline: bool) -> Iterator[str]:
    if isinstance(value, dict) and value and not inline:
        for name, item in value.items():
            yield from _lines((*key, name), item, inline)
    else:
        yield f"{'.'.join(map(_key, key))} = {_value(value)}\n"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _value(name)


def _value(value: Any) -> str:
    """Write a value on one line, which `tomli_w` does only for a plain one."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_key(k)} = {_value(item)}" for k, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return format_toml({"v": value}).removeprefix("v = ").removesuffix("\n")
