"""These reads leave access times alone, where the system allows it."""

import contextlib
import os
import stat
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from envlock.probes.data.messages import DataError

# Without O_NONBLOCK, opening a named pipe waits for a writer.
_READING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_OPEN_TREE, _MOUNT_SETATTR = 428, 442
_AT_FDCWD, _AT_EMPTY_PATH, _OPEN_TREE_CLONE, _MOUNT_ATTR_RDONLY = -100, 0x1000, 1, 1


def open_file(path: Path) -> BinaryIO:
    descriptor = _open(path)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise DataError("wrong-kind", f"{path} is not a regular file")
    return os.fdopen(descriptor, "rb")


def head(path: Path, size: int = 1024) -> bytes:
    with open_file(path) as file:
        return file.read(size)


def scan(folder: Path) -> Iterator[os.DirEntry[str]]:
    """Yield a folder's entries, whose methods work only until the scan ends."""
    with contextlib.ExitStack() as stack:
        if os.scandir in os.supports_fd:
            stack.callback(os.close, descriptor := _open(folder))
            yield from stack.enter_context(os.scandir(descriptor))
        else:
            yield from stack.enter_context(os.scandir(folder))


@contextlib.contextmanager
def name_for_libraries(path: Path) -> Iterator[str]:
    """Give a name for the file under which a library's `open` leaves its access time alone.

    That takes a read-only view of it, which Linux gives only to root. The view is attached to no
    folder, and goes when the context ends.
    """
    if sys.platform == "linux" and os.geteuid() == 0:
        import ctypes

        call, long = ctypes.CDLL(None).syscall, ctypes.c_long
        view = call(long(_OPEN_TREE), long(_AT_FDCWD), bytes(path), long(_OPEN_TREE_CLONE))
        wanted = struct.pack("4Q", _MOUNT_ATTR_RDONLY, 0, 0, 0)
        change = (long(view), b"", long(_AT_EMPTY_PATH), wanted, long(len(wanted)))
        name = f"/proc/self/fd/{view}"
        if view >= 0:
            try:
                is_ready = call(long(_MOUNT_SETATTR), *change) == 0 and os.access(name, os.R_OK)
                yield name if is_ready else str(path)
            finally:
                os.close(view)
            return
    yield str(path)


def _open(path: Path) -> int:
    try:
        return os.open(path, _READING | getattr(os, "O_NOATIME", 0))
    except PermissionError:  # Only a file's owner may ask for that.
        return os.open(path, _READING)
