"""Windows has no /proc, so a process's ancestors come from a snapshot of all processes."""

import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

_ALL_PROCESSES = 2
_SHELLS = {"cmd": "cmd", "powershell": "powershell", "pwsh": "powershell", "bash": "bash"}


class Ancestor(NamedTuple):
    pid: int
    program: str
    """The name is in lower case, without `.exe`."""


def windows_ancestors() -> Iterator[Ancestor]:
    """Yield this process's parent, then that one's, and so on. Other systems give none."""
    processes, pid = _processes(), os.getppid()
    # An ended parent's number can go to a descendant, which would make a ring.
    processes.pop(os.getpid(), None)
    while pid in processes:
        parent, file = processes.pop(pid)
        yield Ancestor(pid, file.lower().removesuffix(".exe"))
        pid = parent


def windows_shell() -> str | None:
    """Name the user's shell. Of several it may be any, since a batch file starts a cmd."""
    shells = {_SHELLS[each.program] for each in windows_ancestors() if each.program in _SHELLS}
    return shells.pop() if len(shells) == 1 else None


if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    class _Entry(ctypes.Structure):
        """This is PROCESSENTRY32W."""

        _fields_ = (
            *((name, wintypes.DWORD) for name in ("size", "usage", "pid")),
            ("heap", ctypes.c_size_t),
            *((name, wintypes.DWORD) for name in ("module", "threads", "parent", "base", "flags")),
            ("file", wintypes.WCHAR * wintypes.MAX_PATH),
        )

    def _processes() -> dict[int, tuple[int, str]]:
        """Map each process to its parent and its program's file."""
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateToolhelp32Snapshot.restype = wintypes.HANDLE
        snapshot = wintypes.HANDLE(kernel.CreateToolhelp32Snapshot(_ALL_PROCESSES, 0))
        entry, found = _Entry(size=ctypes.sizeof(_Entry)), {}
        has_more = kernel.Process32FirstW(snapshot, ctypes.byref(entry))
        while has_more:
            found[entry.pid] = entry.parent, entry.file
            has_more = kernel.Process32NextW(snapshot, ctypes.byref(entry))
        kernel.CloseHandle(snapshot)
        return found

else:

    def _processes() -> dict[int, tuple[int, str]]:
        return {}
