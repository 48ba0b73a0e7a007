"""Each CSV file of this package is read when it is first asked for.

A table's last cell lists the row's sources, by their keys in `sources.csv`. `unverified:COLUMN`
there marks a cell that no source gives, and `unverified` a whole row. A source whose `copy` is
`third party` was read wholly or partly in someone else's copy.
"""

import csv
from functools import cache
from pathlib import Path

from envlock.model.values import Version

Row = dict[str, str]


@cache
def read_table(name: str) -> tuple[Row, ...]:
    """Return the rows of `NAME.csv`. An empty cell is unknown, and spaces separate a list."""
    return tuple(csv.DictReader(_lines(name)))


@cache
def rows_starting(name: str, key: str) -> tuple[Row, ...]:
    """Return the rows of a long table whose first cell is `key`, without parsing the others."""
    lines = _lines_by_key(name).get(key)
    return tuple(csv.DictReader([_lines(name)[0], *lines])) if lines else ()


def is_verified(row: Row, column: str) -> bool:
    """Tell whether a source gives this cell. One that none gives may warn, but never reject."""
    return not {"unverified", f"unverified:{column}"} & set(row["source"].split())


def version_in(row: Row | None, column: str) -> Version | None:
    """Return a cell's version, or None without a row and for an empty cell."""
    return Version.parse(row[column]) if row and row[column] else None


@cache
def _lines_by_key(name: str) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for line in _lines(name)[1:]:
        grouped.setdefault(line.partition(",")[0], []).append(line)
    return grouped


@cache
def _lines(name: str) -> list[str]:
    return Path(__file__).with_name(f"{name}.csv").read_text(encoding="utf-8").splitlines()
