"""A LevelDB is checked by reading its files."""

import os
from bisect import bisect_left
from pathlib import Path

from envlock.formats.leveldb import LevelDBError, Store
from envlock.model.data import DataProblem
from envlock.model.matrix import DataNeed
from envlock.probes.channel import WorkerStep
from envlock.probes.context import Progress
from envlock.probes.data import digests, fs_features, noatime, paths
from envlock.probes.data.digests import SMALL_BYTES, SMALL_RECORDS, Digest, Throttle
from envlock.probes.data.messages import DataError, Messages

_MAX_FOOTERS = 512


def read(path: Path, need: DataNeed, full: bool) -> Messages:
    fs_features.require_unheld(path / "LOCK")
    yield WorkerStep(f"reading the records of {need.path}")
    try:
        store = Store(_sizes(path), lambda name: noatime.open_file(path / name))
        for loss in store.losses:
            detail = f"{loss}, so the newest records may be lost"
            yield DataProblem(loss.cause, detail, certain=False)
        for table in digests.spread(store.tables, _MAX_FOOTERS):
            table.check_footer()
        if store.tables:
            fs_features.require_mapping(path / store.tables[0].name)
        yield from _records(store, need, full)
    except LevelDBError as error:
        if os.path.lexists(path / error.file):
            paths.reject_placeholder(path / error.file)
        raise DataError(error.cause, str(error)) from None
    if not os.access(path, os.W_OK):
        detail = "LevelDB writes to a store whenever it opens one, so the run needs a copy"
        yield DataProblem("read-only-leveldb", detail, certain=False)


def _sizes(folder: Path) -> dict[str, int]:
    sizes = {}
    for entry in noatime.scan(folder):
        try:
            sizes[entry.name] = entry.stat().st_size
        except FileNotFoundError:  # A link to nothing, which matters only if the store needs it.
            sizes[entry.name] = 0
    return sizes


def _records(store: Store, need: DataNeed, full: bool) -> Messages:
    digest = Digest()
    seen = digests.add_records(store, digest)
    yield {"entries": seen, "counted_all": not seen, "fingerprint": digest.short}
    whole = full or need.sha256 is not None
    small = sum(table.info.size for table in store.tables) <= SMALL_BYTES
    wanted = need.min_entries or 0
    if not (whole or small) and seen >= wanted:
        return
    # A store does not know how many records it has, so a whole one's progress is in tables.
    starts = [table.info.smallest for table in store.tables]
    digest, throttle, count, size = Digest(), Throttle(), 0, 0
    for count, (key, value) in enumerate(store.forward(), 1):
        size += len(value)
        small = small and count <= SMALL_RECORDS and size <= SMALL_BYTES
        if whole or small:
            digest.add(key, value)
        elif count >= wanted:
            yield {"entries": max(count, seen)}
            return
        if throttle.is_due():
            done, total = (bisect_left(starts, key), len(starts)) if whole else (count, wanted)
            yield Progress(f"reading {need.path}", done, max(done, total))
    yield {"entries": count, "counted_all": True}
    if whole or small:
        yield {"full_fingerprint": digest.short, "sha256": str(digest) if need.sha256 else ""}
