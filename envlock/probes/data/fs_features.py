"""LMDB and LevelDB need mappings and locks, which are tried on a store without changing it."""

import mmap
import os
import struct
import sys
from pathlib import Path

from envlock.probes.data import noatime
from envlock.probes.data.messages import DataError


def require_mapping(path: Path) -> None:
    with noatime.open_file(path) as file:
        try:
            if os.fstat(file.fileno()).st_size:
                mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_READ).close()
        except OSError as error:
            raise DataError.of(error, f"a shared mapping of {path.name}", path, "refused") from None


def require_unheld(lock: Path) -> None:
    """Ask who holds a LevelDB's lock. Taking it could make another program's start fail."""
    if not os.access(lock, os.R_OK):
        return
    holder = _holder(lock)
    # A script that checks its own setup may have the store open already.
    if holder is not None and holder != os.getppid():
        who = f"process {holder}" if holder > 0 else "a process on another host or in a container"
        detail = f"{who} has it open, and LevelDB lets in one process at a time"
        raise DataError("held", detail, holder if holder > 0 else "")


if sys.platform == "win32":

    def _holder(lock: Path) -> int | None:
        """Return 0 for a held lock: Windows refuses to open it, and does not say who has it."""
        try:
            noatime.open_file(lock).close()
        except PermissionError:
            return 0
        return None

else:
    import fcntl

    # `struct flock`, with only its type and process id left as fields, and their order.
    _FLOCK, _ORDER = ("h22xi4x", 1) if sys.platform == "linux" else ("16xih10x", -1)

    def _holder(lock: Path) -> int | None:
        """Return the holder's process id, which is not positive when it cannot be told."""
        query = struct.pack(_FLOCK, *(fcntl.F_WRLCK, 0)[::_ORDER])
        with noatime.open_file(lock) as file:
            try:
                answer = fcntl.fcntl(file, fcntl.F_GETLK, query)
            except OSError as error:
                raise DataError.of(error, f"a lock on {lock.name}", lock, "refused") from None
        state, holder = struct.unpack(_FLOCK, answer)[::_ORDER]
        return None if state == fcntl.F_UNLCK else int(holder)
