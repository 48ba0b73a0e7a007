"""The environment shows the job's scheduler, whether it was given GPUs, and its variables."""

import re
from collections.abc import Iterable, Iterator

from envlock.model.facts import Reading
from envlock.model.facts.env import RECORDED, SET, env
from envlock.model.facts.host import JOB_HAS_GPUS, JOB_SCHEDULER
from envlock.probes.machine import Machine

_SLURM_GPU_LISTS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
_SLURM_GPU_COUNTS = (
    "SLURM_GPUS_ON_NODE",
    "SLURM_SHARDS_ON_NODE",
    "SLURM_GPUS",
    "SLURM_GPUS_PER_NODE",
    "SLURM_GPUS_PER_SOCKET",
    "SLURM_GPUS_PER_TASK",
)
_VISIBLE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def read(machine: Machine) -> Iterator[Reading]:
    # Slurm goes first: its wrappers for other schedulers set their variables too.
    schedulers = (
        ("slurm", "SLURM_JOB_ID", _slurm_gave_gpus),
        ("slurm", "SLURM_JOBID", _slurm_gave_gpus),
        ("pbs", "PBS_JOBID", _pbs_gave_gpus),
        ("lsf", "LSB_JOBID", _lsf_gave_gpus),
    )
    for name, variable, gave_gpus in schedulers:
        if machine.environ.get(variable):
            yield JOB_SCHEDULER.known(name)
            given = gave_gpus(machine)
            reason = "the job's variables do not say"
            yield JOB_HAS_GPUS.unknown(reason) if given is None else JOB_HAS_GPUS.known(given)
            return
    yield JOB_SCHEDULER.absent()
    yield JOB_HAS_GPUS.absent()


def variables(machine: Machine, named: Iterable[str]) -> Iterator[Reading]:
    environ = machine.environ
    yield from (env(name).known(environ[name]) for name in sorted(RECORDED & environ.keys()))
    others = {name.removeprefix("env.") for name in named if name.startswith("env.")} - RECORDED
    for name in sorted(others):
        # Windows ignores letter case, and Python lists its variables in capitals.
        is_set = (name.upper() if machine.system == "windows" else name) in environ
        yield env(name).known(SET) if is_set else env(name).absent()


def _slurm_gave_gpus(machine: Machine) -> bool | None:
    environ = machine.environ
    # A count can follow a type, as in `a100:2`; a list of `0` names the first GPU.
    counts = [environ.get(name, "").rpartition(":")[2] for name in _SLURM_GPU_COUNTS]
    if any(map(environ.get, _SLURM_GPU_LISTS)) or any(count.strip("0") for count in counts):
        return True
    # The shell that `salloc` opens on a login node is not told of the job's GPUs.
    off_the_node = "SLURM_JOB_NODELIST" in environ and "SLURMD_NODENAME" not in environ
    # Old releases, and shares of a GPU, set only the vendor's variable.
    chosen = any(environ.get(name, "") not in ("", "NoDevFiles") for name in _VISIBLE)
    return None if off_the_node or chosen else False


def _pbs_gave_gpus(machine: Machine) -> bool | None:
    environ = machine.environ
    if (count := environ.get("PBS_NGPUS") or environ.get("NGPUS", "")).isdecimal():
        return int(count) > 0
    if (path := environ.get("PBS_GPUFILE")) and (listed := machine.text_or_none(path)) is not None:
        return bool(listed)
    # PBS Professional's cgroup hook empties this for a job with no GPU.
    return False if environ.get("CUDA_VISIBLE_DEVICES") == "" else None


def _lsf_gave_gpus(machine: Machine) -> bool | None:
    environ = machine.environ
    request = environ.get("LSB_EFFECTIVE_RSRCREQ", "")
    if environ.get("CUDA_VISIBLE_DEVICES_ORIG") or re.search(r"ngpus\w*=0*\.?0*[1-9]", request):
        return True
    return False if request and not any(map(environ.get, _VISIBLE)) else None
