"""LevelDB stores are read from their files, since the library rewrites any store that it opens.

A `Store` merges the tables and logs into the live records that the library would give.
"""

import heapq
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter

from envlock.formats.leveldb.coding import LevelDBError, Opener, TaggedEntry
from envlock.formats.leveldb.log import Log
from envlock.formats.leveldb.manifest import Manifest, TableInfo, read_manifest
from envlock.formats.leveldb.table import Table

__all__ = ["LevelDBError", "Store"]

_BYTEWISE = "leveldb.BytewiseComparator"


class Store:
    """A store's methods raise LevelDBError, and whatever `opener` raises."""

    def __init__(self, sizes: Mapping[str, int], opener: Opener) -> None:
        """Open the store whose folder holds the files in `sizes`, which gives each one's size."""
        manifest = read_manifest(_current(sizes, opener), opener)
        numbers = {name: int(name[:-4]) for name in sizes if re.fullmatch(r"[0-9]+\.log", name)}
        # A repaired store has no log, and says so with number 0.
        log_is_lost = manifest.log != 0 and manifest.log not in numbers.values()
        if manifest.torn and log_is_lost:
            raise LevelDBError("cut", manifest.name, "ends in the middle of a record")
        infos = sorted(manifest.tables.values())
        self.tables = [Table(_table_name(info, sizes, manifest), info, opener) for info in infos]
        logs = [Log(name, opener) for name in sorted(numbers) if manifest.replays(numbers[name])]
        self._comparator = manifest.comparator or _BYTEWISE
        self._manifest = manifest.name
        self._sources: list[Log | _TableChain] = [*logs, *_chains(self.tables)]
        self.losses = [
            LevelDBError("cut", log.name, "ends in the middle of a record")
            for log in logs
            if log.torn
        ]
        """A loss is a sign of lost records that does not keep the library from opening."""
        if log_is_lost:
            name = f"{manifest.log:06}.log"
            self.losses.append(LevelDBError("incomplete", name, "is missing"))

    def forward(self, first: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """Yield the live records from key `first` on."""
        self._check_order()
        last = None
        for key, tag, value in heapq.merge(*(source.forward(first) for source in self._sources)):
            if key != last and tag & 1:
                yield key, value
            last = key

    def backward(self, before: bytes | None = None) -> Iterator[tuple[bytes, bytes]]:
        """Yield the live records below key `before`, or from the end, in falling order."""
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


class _TableChain:
    """A chain holds tables whose keys do not overlap, so only one is open at a time."""

    def __init__(self) -> None:
        self.tables: list[Table] = []

    def forward(self, first: bytes) -> Iterator[TaggedEntry]:
        start = bisect_left(self.tables, first, key=lambda table: table.info.largest)
        for table in self.tables[start:]:
            yield from table.forward(first)

    def backward(self, before: bytes | None) -> Iterator[TaggedEntry]:
        end = None
        if before is not None:
            end = bisect_left(self.tables, before, key=lambda table: table.info.smallest)
        for table in reversed(self.tables[:end]):
            yield from table.backward(before)


def _chains(tables: list[Table]) -> list[_TableChain]:
    """Chain the tables, ignoring levels: sequence numbers alone say which entry is newest."""
    chains: list[_TableChain] = []
    for table in tables:
        ended = (chain for chain in chains if chain.tables[-1].info.largest < table.info.smallest)
        if (chain := next(ended, None)) is None:
            chains.append(chain := _TableChain())
        chain.tables.append(table)
    return chains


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


def _table_name(info: TableInfo, sizes: Mapping[str, int], manifest: Manifest) -> str:
    names = [f"{info.number:06}.{ending}" for ending in ("ldb", "sst")]
    name = next((name for name in names if name in sizes), None)
    if name is None:
        raise LevelDBError("incomplete", names[0], f"is missing, though {manifest.name} lists it")
    if sizes[name] < info.size:
        raise LevelDBError("cut", name, f"has {sizes[name]:,} of its {info.size:,} bytes")
    return name
