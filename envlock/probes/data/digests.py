"""A fingerprint depends on what the data holds, and never on how it is laid out."""

import hashlib
import os
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from envlock.probes.context import Progress
from envlock.probes.data import noatime

T = TypeVar("T")
Record = tuple[bytes, bytes]

CHUNK = 2**20
SMALL_BYTES, SMALL_RECORDS = 16 * 2**20, 20_000
"""An input within both limits costs so little that all of it is read at every depth."""
_SPLITS = 31
_SAMPLE_BYTES = 64 * 2**20
_PIECE = 2**16


class Ordered(Protocol):
    def forward(self, first: bytes = b"") -> Iterator[Record]: ...
    def backward(self, before: bytes | None = None) -> Iterator[Record]: ...


class Digest:
    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, *parts: bytes) -> None:
        for part in parts:
            self._hash.update(len(part).to_bytes(8, "little"))
            self._hash.update(part)

    def __str__(self) -> str:
        return self._hash.hexdigest()

    @property
    def short(self) -> str:
        return shorten(str(self))


class Throttle:
    """A throttle lets progress through ten times a second."""

    def __init__(self) -> None:
        self._next = 0.0

    def is_due(self) -> bool:
        if (now := time.monotonic()) < self._next:
            return False
        self._next = now + 0.1
        return True


def shorten(sha256: str) -> str:
    return sha256[:32]


def spread(items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` items, evenly spaced from the first to the last."""
    if len(items) <= count:
        return list(items)
    return [items[n * (len(items) - 1) // (count - 1)] for n in range(count)]


def add_records(store: Ordered, digest: Digest) -> int:
    """Add the first record, the last, and some between. Return the number of their keys.

    Positions cannot be sought, and tables and pages move in a compaction. So the range of keys is
    halved again and again, and the records on both sides of each cut are taken.
    """
    first, last = next(store.forward(), None), next(store.backward(), None)
    if first is None or last is None:
        return 0
    digest.add(*first, *last)
    keys, ranges, size = {first[0], last[0]}, deque([(first[0], last[0])]), 0
    for _ in range(_SPLITS):
        if not ranges or size > _SAMPLE_BYTES:
            break
        low, high = ranges.popleft()
        if not (cut := _between(low, high)):
            continue
        below, above = next(store.backward(cut), first), next(store.forward(cut), last)
        digest.add(*below, *above)
        keys |= {below[0], above[0]}
        size += len(below[1]) + len(above[1])
        ranges += [(a, b) for a, b in ((low, below[0]), (above[0], high)) if a != b]
    return len(keys)


def add_pieces(path: Path, digest: Digest, count: int) -> None:
    """Add the file's size and `count` evenly spaced pieces, which is all of a small file."""
    with noatime.open_file(path) as file:
        size = os.fstat(file.fileno()).st_size
        digest.add(b"%d" % size)
        for start in spread(range(0, size, _PIECE), count):
            file.seek(start)
            digest.add(file.read(_PIECE))


def sha256_of(path: Path, label: str) -> Generator[Progress, None, str]:
    digest, throttle = hashlib.sha256(), Throttle()
    with noatime.open_file(path) as file:
        size = os.fstat(file.fileno()).st_size
        while chunk := file.read(CHUNK):
            digest.update(chunk)
            if size > CHUNK and throttle.is_due():
                yield Progress(label, file.tell() // CHUNK, size // CHUNK)
    return digest.hexdigest()


def _between(low: bytes, high: bytes) -> bytes:
    """Return the key midway, and no longer one: LMDB's integer keys must keep their size."""
    width = max(len(low), len(high))
    total = sum(int.from_bytes(key.ljust(width, b"\0"), "big") for key in (low, high))
    return ((total + 1) // 2).to_bytes(width, "big")
