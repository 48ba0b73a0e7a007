"""A data worker checks `[[data]]` paths, one after another."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from envlock.model.matrix import DataNeed
from envlock.probes.channel import WorkerStep, receive
from envlock.probes.data import paths, writing
from envlock.probes.data.messages import DataError, JobDone, Messages
from envlock.probes.machine import Machine
from envlock.probes.mounts import mount_of, mounts

_KINDS = ("lmdb", "leveldb", "file", "directory")
_MAY_BE = {"file": ("lmdb",), "directory": ("lmdb", "leveldb")}
_NAMES = {
    "lmdb": "an LMDB",
    "leveldb": "a LevelDB",
    "rocksdb": "a RocksDB",
    "file": "a plain file",
    "directory": "a folder",
    "special": "a pipe or a device",
}


def serve() -> Iterator[object]:
    jobs: dict[str, Callable[..., Messages]] = {"check_path": check_path, "try_folder": try_folder}
    while True:
        name, arguments = receive()
        yield from jobs[name](*arguments)
        yield JobDone()


def check_path(need: DataNeed, location: str, full: bool) -> Messages:
    path = Path(location)
    try:
        # This is sent before the path is touched, so that a mount which hangs has a name.
        yield _mount(os.path.normpath(path))
        yield WorkerStep(f"looking up {need.path}")
        yield _mount(os.path.realpath(path))
        yield from _write(path, need) if need.access == "write" else _read(path, need, full)
    except (OSError, DataError) as error:
        yield paths.failure(error, path).problem


def try_folder(folder: str, kind: str) -> Messages:
    """Test whether a folder that exists would serve in the place of one that failed."""
    yield _free_space(Path(folder))
    try:
        yield from writing.test_write(Path(folder), kind)
    except DataError as error:
        yield error.problem


def _read(path: Path, need: DataNeed, full: bool) -> Messages:
    paths.require(path)
    seen = paths.kind_of(path)
    kind = need.kind or ("directory" if seen == "rocksdb" else seen)
    yield {"kind": kind} | _free_space(path)
    _require_kind(path, kind, seen)
    if kind == "special":
        raise DataError("wrong-kind", f"it is {_NAMES[seen]}")
    if seen == "directory" and kind == "leveldb" and not os.path.lexists(path / "CURRENT"):
        raise paths.not_a_store(path, kind)
    yield WorkerStep(f"opening {need.path}")
    # Each kind's library is loaded only for that kind.
    if kind == "lmdb":
        from envlock.probes.data.lmdb_store import read
    elif kind == "leveldb":
        from envlock.probes.data.leveldb_store import read
    elif kind == "file":
        from envlock.probes.data.plain_file import read
    else:
        from envlock.probes.data.folder import read
    yield from read(path, need, full)


def _write(path: Path, need: DataNeed) -> Messages:
    if need.kind == "file":  # Writing through a link makes the file that it names.
        path = Path(os.path.realpath(path))
    place = paths.nearest_existing(path)
    seen = paths.kind_of(path) if place == path else ""
    kind = need.kind or {"": "directory", "rocksdb": "directory", "special": "file"}.get(seen, seen)
    yield {"kind": kind} | _free_space(place)
    if seen and (seen, kind) != ("special", "file"):
        _require_kind(path, kind, seen)
    yield from writing.write(path, place, kind, seen)


def _require_kind(path: Path, kind: str, seen: str) -> None:
    """Require the kind. A store may pass as a file or folder, and a damaged one looks so."""
    shape = "directory" if path.is_dir() else "file" if path.is_file() else "special"
    if kind in (seen, shape) or kind in _MAY_BE.get(seen, ()):
        return
    # A folder can hold the files of both kinds.
    if (kind, seen) == ("leveldb", "lmdb") and os.path.lexists(path / "CURRENT"):
        return
    if seen == "file":
        paths.reject_placeholder(path)
    fitting = seen if seen in _KINDS else shape if shape in _KINDS else ""
    raise DataError("wrong-kind", f"it is {_NAMES[seen]}, not {_NAMES[kind]}", fitting)


def _mount(path: str) -> dict[str, object]:
    mount = mount_of(path, mounts(Machine()))
    return {"filesystem": mount.type, "mount": mount.point} if mount else {}


def _free_space(place: Path) -> dict[str, object]:
    """Read the free bytes and inodes. File systems with no fixed limit report a total of 0."""
    try:
        usage = shutil.disk_usage(place)
        room: dict[str, object] = {"free": usage.free if usage.total else None}
        if sys.platform != "win32" and (counts := os.statvfs(place)).f_files:
            room["free_inodes"] = counts.f_favail
    except OSError:
        return {}
    return room
