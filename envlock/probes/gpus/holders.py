"""Tell a stranger's process on a GPU from this job's own, and from another envlock's."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path

from envlock.probes import channel
from envlock.probes.gpus.ranks import are_siblings

_FIRST_PID_NAMESPACE = "pid:[4026531836]"
"""The kernel fixes this number."""


class Holder(Enum):
    JOB = auto()
    MPS_SERVER = auto()
    STRANGER = auto()
    UNSEEN = auto()
    """NVML gives the host's process ids, which mean nothing inside a container."""


def identify(pid: int) -> Holder:
    if pid in _ancestors():
        return Holder.JOB
    command = _read(pid, "cmdline")
    if channel.__name__ in command or are_siblings(os.environ, _environment(pid)):
        return Holder.JOB
    if "nvidia-cuda-mps" in command:
        return Holder.MPS_SERVER
    # A process that is ending has no command line, and will soon have let go.
    if command and (_shares_host_pids() or "libcuda" in _read(pid, "maps")):
        return Holder.STRANGER
    return Holder.UNSEEN


def caller_has_context() -> bool:
    """For where NVML cannot say so: in a container, and under WSL."""
    return any(map(_has_context, _ancestors()))


def _has_context(pid: int) -> bool:
    """A terminal that only draws on the GPU maps its other device files."""
    return re.search(r"/dev/(nvidia-uvm|dxg)", _read(pid, "maps")) is not None


def _ancestors() -> Iterator[int]:
    """The script or notebook that called envlock may have a context already."""
    pid = os.getppid()
    while pid > 0:
        # In a container, the first process is often the job itself.
        if pid > 1 or _has_context(pid):
            yield pid
        after_name = _read(pid, "stat").rpartition(")")[2].split()
        pid = int(after_name[1]) if after_name else 0


def _environment(pid: int) -> dict[str, str]:
    pairs = (variable.partition("=") for variable in _read(pid, "environ").split("\0"))
    return {name: value for name, _, value in pairs}


def _shares_host_pids() -> bool:
    try:
        return str(Path("/proc/self/ns/pid").readlink()) == _FIRST_PID_NAMESPACE
    except OSError:
        return False


def _read(pid: int, name: str) -> str:
    try:
        data = Path(f"/proc/{pid}/{name}").read_bytes() if sys.platform == "linux" else b""
    except OSError:
        return ""
    return os.fsdecode(data)
