"""A process on a GPU may be this job, one of its other ranks, another envlock, or another job."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from envlock.probes import channel
from envlock.probes.lineage import windows_ancestors

_LAUNCHERS = (
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),  # torchrun
    ("LOCAL_RANK", "LOCAL_SIZE"),  # DeepSpeed
    ("LOCAL_RANK", "WORLD_SIZE"),  # Lightning
    ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
)
_SAME_IN_ALL_RANKS = (
    "TORCHELASTIC_RUN_ID",
    "MASTER_ADDR",
    "MASTER_PORT",
    "PMIX_NAMESPACE",
    "PMI_KVSNAME",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
)
_FIRST_PID_NAMESPACE = "pid:[4026531836]"
"""The kernel fixes this number."""


class LocalRank(NamedTuple):
    number: int
    among: int

    def owns(self, position: int, gpus: int) -> bool:
        """Say whether this rank tests a GPU. The ranks take them in turn, so each has one."""
        turn = min(self.among, gpus)
        return position % turn == self.number % turn


def local_rank(environ: Mapping[str, str]) -> LocalRank | None:
    """Return this process's rank on its machine, or None if it is alone."""
    for number_name, count_name in _LAUNCHERS:
        # Slurm's count looks like `8(x2)`.
        pair = f"{environ.get(number_name)} {environ.get(count_name)}"
        if found := re.match(r"(\d{1,6}) (\d{1,6})", pair):
            return LocalRank(int(found[1]), int(found[2])) if int(found[2]) > 1 else None
    return None


def _are_siblings(mine: Mapping[str, str], theirs: Mapping[str, str]) -> bool:
    if not (local_rank(mine) and local_rank(theirs)):
        return False
    return all(mine.get(name) == theirs.get(name) for name in _SAME_IN_ALL_RANKS)


class Holder(Enum):
    JOB = auto()
    MPS_SERVER = auto()
    OTHER_JOB = auto()
    UNSEEN = auto()
    """NVML gives the host's process ids, which mean nothing inside a container."""


def identify(pid: int) -> Holder:
    if pid in _ancestors():
        return Holder.JOB
    command = _read(pid, "cmdline")
    # The first release's workers have no name, and are never forks of the command.
    is_worker = _read(pid, "comm").strip() == channel.PROCESS_NAME or channel.__name__ in command
    if is_worker or _are_siblings(os.environ, _environment(pid)):
        return Holder.JOB
    if "nvidia-cuda-mps" in command:
        return Holder.MPS_SERVER
    # A process that is ending has no command line, and will soon have let go.
    if command and (_shares_host_pids() or "libcuda" in _read(pid, "maps")):
        return Holder.OTHER_JOB
    return Holder.UNSEEN


def caller_has_context() -> bool:
    """Say whether envlock's caller has a context, which NVML misses in containers and WSL."""
    return any(map(_has_context, _ancestors()))


def _has_context(pid: int) -> bool:
    """Look for CUDA's device files. A terminal that only draws on the GPU maps others."""
    return re.search(r"/dev/(nvidia-uvm|dxg)", _read(pid, "maps")) is not None


def _ancestors() -> Iterator[int]:
    """Yield envlock's ancestors, since a script or notebook may have a context already."""
    # A venv's launcher stands between the caller and each Python that it starts. Windows also
    # lists the desktop and the terminal as users of the GPU, and those are not the job.
    yield from (each.pid for each in windows_ancestors() if "python" in each.program)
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
