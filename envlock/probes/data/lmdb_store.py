"""An LMDB is read without its lock file, so that nothing in it changes.

LMDB has no checksums, so a changed byte inside a value shows only in a fingerprint that covers it.
A store from a 32-bit or big-endian machine is reported as damaged, as the library cannot open it.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import lmdb

from envlock.model.data import DataCause
from envlock.model.matrix import DataNeed
from envlock.probes.channel import WorkerStep
from envlock.probes.context import Progress
from envlock.probes.data import digests, fs_features, lmdb_pages, noatime, paths
from envlock.probes.data.digests import SMALL_BYTES, SMALL_RECORDS, Digest, Record, Throttle
from envlock.probes.data.messages import DataError, Messages, Revision

_UNSUPPORTED = ("VersionMismatchError", "CryptoFailError", "EnvEncryptionError")
_OF_THIS_PROCESS = ("Error", "MemoryError", "DbsFullError", "MapResizedError")
_MAX_NAMED = 1000
_NAMED_SIZE = 48
"""The main database points to a named one with a value of this size."""


def read(path: Path, need: DataNeed, full: bool) -> Messages:
    file = path / "data.mdb" if path.is_dir() else path
    if not os.path.lexists(file):
        raise paths.not_a_store(path, "lmdb")
    header = yield from _check_file(file)
    fs_features.require_mapping(file)
    yield WorkerStep(f"reading the records of {need.path}")
    options = {"readonly": True, "lock": False, "create": False, "readahead": full}
    with noatime.name_for_libraries(file) as name:
        try:
            with lmdb.open(name, subdir=False, max_dbs=_MAX_NAMED, **options) as store:
                databases = _databases(store)
                yield _sample(databases)
                if full:
                    yield from _read_all(databases, need.path)
                elif header.size <= SMALL_BYTES and _total(databases) <= SMALL_RECORDS:
                    with _unless_rewritten(file, header):
                        yield from _read_all(databases, need.path)
        except lmdb.Error as error:
            detail = f"py-lmdb {lmdb.__version__} says: {str(error).replace(name, file.name)}"
            raise DataError(_cause(error, header), detail) from None
    if need.sha256:
        yield {"sha256": (yield from digests.sha256_of(file, f"hashing {need.path}"))}


def _check_file(path: Path) -> Generator[Revision, None, lmdb_pages.LmdbHeader]:
    paths.reject_placeholder(path)
    with noatime.open_file(path) as file:
        if not (size := path.stat().st_size):
            raise DataError("empty", f"{path.name} has 0 bytes")
        try:
            header = lmdb_pages.read_header(file)
        except EOFError:
            detail = f"{path.name} ends inside its header, at {size:,} bytes"
            raise DataError("cut", detail) from None
        except ValueError as error:
            raise DataError("damaged", f"{path.name} {error}") from None
        yield Revision(header.revision)
        if not lmdb_pages.is_whole(file, header):
            raise DataError("cut", f"{path.name} has {size:,} of its {header.size:,} bytes")
    return header


def _cause(error: Exception, header: lmdb_pages.LmdbHeader) -> DataCause:
    name = type(error).__name__
    # Releases that do not know LMDB 1.0 call its files invalid.
    if name in _UNSUPPORTED or (name == "InvalidError" and header.is_new_format):
        return "unsupported"
    return "unknown" if name in _OF_THIS_PROCESS else "damaged"


class _Database:
    def __init__(self, store: Any, transaction: Any, name: bytes = b"") -> None:
        self.name = name
        self._store = store
        self._transaction = transaction
        self._handle = store.open_db(name, txn=transaction, create=False) if name else None
        self.entries: int = (transaction.stat(self._handle) if name else store.stat())["entries"]

    def forward(self, first: bytes = b"") -> Iterator[Record]:
        cursor = self._transaction.cursor(self._handle)
        if cursor.set_range(first) if first else cursor.first():
            yield from self._portable(cursor.iternext())

    def backward(self, before: bytes | None = None) -> Iterator[Record]:
        cursor = self._transaction.cursor(self._handle)
        if cursor.prev() if before and cursor.set_range(before) else cursor.last():
            yield from self._portable(cursor.iterprev())

    def named(self, key: bytes) -> _Database | None:
        if self.name or b"\0" in key:
            return None
        try:
            return _Database(self._store, self._transaction, key)
        except (lmdb.IncompatibleError, lmdb.NotFoundError):
            return None

    def _portable(self, records: Iterator[Record]) -> Iterator[Record]:
        """Blank the pointers to named databases, whose page numbers change in a compaction."""
        for key, value in records:
            yield key, b"" if len(value) == _NAMED_SIZE and self.named(key) else value


def _databases(store: Any) -> list[_Database]:
    """Return the main database, and then those that it names."""
    transaction = store.begin()
    main = _Database(store, transaction)
    cursor = transaction.cursor()
    keys = cursor.iternext(values=False) if main.entries <= _MAX_NAMED else ()
    return [main, *filter(None, map(main.named, keys))]


def _total(databases: list[_Database]) -> int:
    return sum(database.entries for database in databases)


@contextlib.contextmanager
def _unless_rewritten(path: Path, header: lmdb_pages.LmdbHeader) -> Iterator[None]:
    """Give up a scan that nobody asked for, if a writer has spoilt it."""
    try:
        yield
    except (lmdb.Error, DataError):
        with noatime.open_file(path) as file:
            if lmdb_pages.read_header(file) == header:
                raise


def _sample(databases: list[_Database]) -> dict[str, object]:
    digest = Digest()
    for database in databases:
        digest.add(database.name, b"%d" % database.entries)
        if not digests.add_records(database, digest) and database.entries:
            raise DataError("damaged", f"none of its {database.entries:,} records can be read")
    entries = _total(databases) - (len(databases) - 1)
    return {"entries": entries, "counted_all": True, "fingerprint": digest.short}


def _read_all(databases: list[_Database], label: str) -> Messages:
    digest, throttle, done, total = Digest(), Throttle(), 0, _total(databases)
    for record in (record for database in databases for record in database.forward()):
        digest.add(*record)
        if (done := done + 1) > total:
            break
        if throttle.is_due():
            yield Progress(f"reading {label}", done, total)
    if done != total:
        found = "more" if done > total else f"{done:,}"
        detail = f"its header counts {total:,} records, and reading finds {found}"
        raise DataError("damaged", detail)
    yield {"full_fingerprint": digest.short}
