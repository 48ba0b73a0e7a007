"""Each rank of a launcher writes a record of its own.

The names read `run.rank0.json`, or `run.rank9-1.json` under one launcher inside another. Around a
launcher that is started on each node, its node's rank or the host gives `run.node7.json`.
"""

import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

_RANKS = (
    ("RANK", "WORLD_SIZE"),  # torchrun, DeepSpeed, Accelerate
    ("HOROVOD_RANK", "HOROVOD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),  # MPICH, Intel MPI
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),  # LSF's jsrun
)
_UNCOUNTED = ("PMIX_RANK", "PALS_RANKID", "NODE_RANK", "PET_NODE_RANK", "JOB_COMPLETION_INDEX")
"""These launchers do not say how many ranks there are."""
_NODE_RANK = re.compile(r" --(?:node|machine)[-_]rank[ =](\d+) ")
_STARTS_NODES = re.compile(r"\b(?:srun|jsrun|mpirun|mpiexec|pdsh) ")
_NODE_COUNT = re.compile(r" --(?:nnodes|num[-_]machines|num[-_]nodes)[ =](?:\d+:)?(\d{1,9}) ")


def path_for_rank(path: Path, environ: Mapping[str, str], argv: Sequence[str] = ()) -> Path:
    """Turn `run.json` into `run.rank3.json`, if the process is one of several."""
    ranks = [environ.get(rank, "") for rank, size in _RANKS if environ.get(size, "1") != "1"]
    if not any(environ.get(size) for _, size in _RANKS[1:]):
        ranks += [environ.get(name, "") for name in _UNCOUNTED]
    if not any(ranks) and environ.get("WORLD_SIZE") != "1":
        ranks = [environ.get("RANK", ""), environ.get("LOCAL_RANK", "")]
    numbers = [rank for rank in ranks if rank.isdecimal()]
    if not numbers:
        return path.with_name(f"{path.stem}{_node(argv)}{path.suffix}")
    # Under one launcher inside another, neither number need be unique by itself.
    name = numbers[0] if len(set(numbers)) == 1 else "-".join(numbers)
    return path.with_name(f"{path.stem}.rank{name}{path.suffix}")


def _node(argv: Sequence[str]) -> str:
    """A launcher that is started on each node, as by ssh, has the node's rank only as an option."""
    line = f"{' '.join(argv)} "
    count = _NODE_COUNT.search(line)
    if (count and int(count[1]) <= 1) or _STARTS_NODES.search(line):
        return ""
    if rank := _NODE_RANK.search(line):
        return f".rank{rank[1]}"
    # With a rendezvous, the nodes get their ranks only after they have met.
    return f".{platform.node()}" if count and re.search(" --rdzv[-_]", line) else ""
