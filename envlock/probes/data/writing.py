"""The write test does in a scratch folder what the run will do where it writes."""

import errno
import mmap
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from envlock.model.data import DataProblem
from envlock.probes.channel import WorkerStep, receive
from envlock.probes.data import fs_features, paths
from envlock.probes.data.messages import SCRATCH_PREFIX, DataError, Messages, Scratch

_CONTENT = bytes(range(256)) * 64
_STORES = ("lmdb", "leveldb")


def write(path: Path, place: Path, kind: str, seen: str) -> Messages:
    """Test an output. `place` is its nearest existing path, and `seen` its kind if it exists."""
    if seen:
        _require_writable(path, seen)
    if seen == "leveldb":
        fs_features.require_unheld(path / "LOCK")
    if seen in ("", "directory"):
        yield from test_write(place, kind)
    elif seen == "special":
        yield {"steps": ("permission",)}
    elif _has_writable_parent(real := path.resolve()):
        yield from test_write(real.parent, kind)
    else:
        # A scratch folder inside a store would change the store's own timestamps.
        for part in (path, path / "data.mdb", path / "CURRENT") if kind in _STORES else ():
            if part.is_file():
                fs_features.require_mapping(part)
        if (usage := shutil.disk_usage(path)).total and not usage.free:
            yield DataProblem("no-space", "0 bytes are free, so it cannot grow", certain=False)
        yield {"steps": ("permission",)}


def test_write(place: Path, kind: str) -> Messages:
    scratch = place / f"{SCRATCH_PREFIX}{os.urandom(8).hex()}"
    # The parent answers once it is ready to remove the folder, should this process be killed.
    yield Scratch(str(scratch))
    receive()
    steps = _COMMON + _BY_KIND.get(kind, ())
    try:
        for name, step in steps:
            yield WorkerStep(f"trying the step `{name}`")
            try:
                step(scratch)
            except OSError as error:
                raise _failure(error, name, place) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if not os.path.lexists(scratch):
            yield Scratch(None)
    yield {"steps": tuple(name for name, _ in steps)}


def _require_writable(path: Path, seen: str) -> None:
    names = {"lmdb": ("data.mdb", "lock.mdb"), "leveldb": ("LOCK",)}.get(seen, ())
    parts = [path / name for name in names if os.path.lexists(path / name)]
    # A whole LMDB is written in place, so its folder may be closed.
    for part in parts if len(parts) == 2 else [path, *parts]:
        if seen != "directory" and not os.access(part, os.W_OK):
            if sys.platform != "win32" and os.statvfs(part).f_flag & os.ST_RDONLY:
                raise DataError("read-only", f"{part} cannot be written")
            raise paths.denied(part)


def _has_writable_parent(path: Path) -> bool:
    same_mount = path.parent.stat().st_dev == path.stat().st_dev
    return same_mount and path.name != "data.mdb" and os.access(path.parent, os.W_OK | os.X_OK)


def _failure(error: OSError, step: str, place: Path) -> DataError:
    if isinstance(error, PermissionError) and step == "create":
        return paths.denied(place)
    doing = f"the step `{step}`"
    fault = DataError.of(error, doing, place, "refused")
    if fault.problem.cause in ("no-permission", "missing"):
        return DataError("refused", fault.problem.detail)
    if sys.platform != "win32" and error.errno == errno.ENOSPC:
        usage = os.statvfs(place)
        # The scratch folder still holds the few that were left.
        if usage.f_files and not usage.f_favail:
            return DataError("no-inodes", fault.problem.detail)
    return fault


def _create(scratch: Path) -> None:
    scratch.mkdir()
    (scratch / "new").touch()


def _write(scratch: Path) -> None:
    (scratch / "new").write_bytes(_CONTENT)


def _sync(scratch: Path) -> None:
    with (scratch / "synced").open("wb") as file:
        file.write(_CONTENT)
        file.flush()
        os.fsync(file.fileno())


def _rename(scratch: Path) -> None:
    (scratch / "new").replace(scratch / "file")


def _read_back(scratch: Path) -> None:
    if (scratch / "file").read_bytes() != _CONTENT:
        raise OSError("other bytes came back than were written")


def _lock(scratch: Path) -> None:
    with (scratch / "file").open("r+b") as file:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _map_to_read(scratch: Path) -> None:
    with (scratch / "file").open("rb") as file:
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).close()


def _map_to_write(scratch: Path) -> None:
    with (scratch / "file").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = _CONTENT
        mapped.flush()


def _make_lmdb(scratch: Path) -> None:
    import lmdb

    # LMDB dies of SIGBUS where its lock file finds no room, so these make way for it.
    for name in ("file", "synced"):
        (scratch / name).unlink()
    try:
        with lmdb.open(str(scratch), map_size=2**20) as store:
            with store.begin(write=True) as transaction:
                transaction.put(b"key", _CONTENT)
            with store.begin() as transaction:
                if transaction.get(b"key") != _CONTENT:
                    raise OSError("another record came back than was written")
    except lmdb.Error as error:
        reason = str(error).rpartition(": ")[2]
        code = next((code for code in errno.errorcode if os.strerror(code) == reason), None)
        raise OSError(code, reason) if code else OSError(reason) from None


_Steps = tuple[tuple[str, Callable[[Path], None]], ...]
_COMMON: _Steps = (
    ("create", _create),
    ("write", _write),
    ("sync", _sync),
    ("rename", _rename),
    ("read back", _read_back),
)
_BY_KIND: dict[str, _Steps] = {
    "lmdb": (("lock", _lock), ("shared mapping", _map_to_write), ("real LMDB", _make_lmdb)),
    "leveldb": (("lock", _lock), ("shared mapping", _map_to_read)),
}
