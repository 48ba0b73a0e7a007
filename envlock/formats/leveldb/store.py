"""A whole store: its tables and logs, merged into the live records that the library would give."""

from __future__ import annotations

import heapq
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter

from envlock.formats.leveldb.coding import Entry, LevelDBError, Opener
from envlock.formats.leveldb.log import Log
from envlock.formats.leveldb.manifest import Listing, Manifest, read_manifest
from envlock.formats.leveldb.table import Table

_BYTEWISE = "leveldb.BytewiseComparator"


class Store:
    """Every method raises LevelDBError, and whatever `opener` raises."""

    def __init__(self, sizes: Mapping[str, int], opener: Opener) -> None:
        """`sizes` has each file in the store's folder, by name."""
        manifest = read_manifest(_current(sizes, opener), opener)
        numbers = {name: int(name[:-4]) for name in sizes if re.fullmatch(r"[0-9]+\.log", name)}
        # A repaired store has no log, and says so with number 0.
        log_is_lost = manifest.log != 0 and manifest.log not in numbers.values()
        if manifest.torn and log_is_lost:
            raise LevelDBError("cut", manifest.name, "ends in the middle of a record")
        listings = sorted(manifest.tables.values())
        self.tables = [
            Table(_table_name(listing, sizes, manifest), listing, opener) for listing in listings
        ]
        logs = [Log(name, opener) for name in sorted(numbers) if manifest.replays(numbers[name])]
        self._comparator = manifest.comparator or _BYTEWISE
        self._manifest = manifest.name
        self._sources: list[Log | _Run] = [*logs, *_runs(self.tables)]
        self.losses = [
            LevelDBError("cut", log.name, "ends in the middle of a record")
            for log in logs
            if log.torn
        ]
        """Signs of lost records that do not keep the library from opening the store."""
        if log_is_lost:
            name = f"{manifest.log:06}.log"
            self.losses.append(LevelDBError("incomplete", name, "is missing"))

    def forward(self, first: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """Live records from key `first` on."""
        self._check_order()
        last = None
        for key, tag, value in heapq.merge(*(source.forward(first) for source in self._sources)):
            if key != last and tag & 1:
                yield key, value
            last = key

    def backward(self, before: bytes | None = None) -> Iterator[tuple[bytes, bytes]]:
        """Live records below key `before`, or from the end, in falling order."""
        self._check_order()
        merged = heapq.merge(*(source.backward(before) for source in self._sources), reverse=True)
        for _, versions in groupby(merged, itemgetter(0)):
            key, tag, value = min(versions)
            if tag & 1:
                yield key, value

    def _check_order(self) -> None:
        if self._comparator != _BYTEWISE:
            detail = f"orders keys by a program's own function, `{self._comparator}`"
            raise LevelDBError("unsupported", self._manifest, detail)


class _Run:
    """Tables whose keys do not overlap, so that only one of them is open at a time."""

    def __init__(self) -> None:
        self.tables: list[Table] = []

    def forward(self, first: bytes) -> Iterator[Entry]:
        start = bisect_left(self.tables, first, key=lambda table: table.listing.largest)
        for table in self.tables[start:]:
            yield from table.forward(first)

    def backward(self, before: bytes | None) -> Iterator[Entry]:
        end = None
        if before is not None:
            end = bisect_left(self.tables, before, key=lambda table: table.listing.smallest)
        for table in reversed(self.tables[:end]):
            yield from table.backward(before)


def _runs(tables: list[Table]) -> list[_Run]:
    """Levels are ignored: sequence numbers alone say which entry is newest."""
    runs: list[_Run] = []
    for table in tables:
        ended = (run for run in runs if run.tables[-1].listing.largest < table.listing.smallest)
        if (run := next(ended, None)) is None:
            runs.append(run := _Run())
        run.tables.append(table)
    return runs


def _current(sizes: Mapping[str, int], opener: Opener) -> str:
    if "CURRENT" not in sizes:
        raise LevelDBError("incomplete", "CURRENT", "is missing")
    with opener("CURRENT") as file:
        text = file.read(256)
    if re.fullmatch(rb"MANIFEST-[0-9]+\r\n", text):
        raise LevelDBError("damaged", "CURRENT", "has a Windows line ending, from a copy as text")
    if not re.fullmatch(rb"MANIFEST-[0-9]+\n", text):
        raise LevelDBError("damaged", "CURRENT", "does not hold a manifest's name and a newline")
    name = text.decode().strip()
    if name not in sizes:
        raise LevelDBError("incomplete", name, "is missing, though CURRENT names it")
    return name


def _table_name(listing: Listing, sizes: Mapping[str, int], manifest: Manifest) -> str:
    names = [f"{listing.number:06}.{ending}" for ending in ("ldb", "sst")]
    name = next((name for name in names if name in sizes), None)
    if name is None:
        raise LevelDBError("incomplete", names[0], f"is missing, though {manifest.name} lists it")
    if sizes[name] < listing.size:
        raise LevelDBError("cut", name, f"has {sizes[name]:,} of its {listing.size:,} bytes")
    return name
