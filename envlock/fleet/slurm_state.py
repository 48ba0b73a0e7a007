"""What Slurm says of its nodes and of a job."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections import defaultdict
from typing import NamedTuple

from envlock.model.errors import InputError
from envlock.model.nodesets import MAX_NODES, expand

_SECONDS = 60


class Listed(NamedTuple):
    """A node in one of its partitions."""

    partition: str
    default: bool
    most_nodes: int
    """That one job can have in the partition."""
    state: str
    gpus: int
    reason: str


def listed_nodes() -> dict[str, list[Listed]]:
    listed = defaultdict(list)
    for line in _ask("sinfo", "--all", "--Node", "--noheader", "--format=%N|%P|%s|%T|%G|%E"):
        if len(parts := line.split("|", 5)) == 6:
            node, partition, sizes, state, gres, reason = parts
            name, default = partition.rstrip("*"), partition.endswith("*")
            most = int(limit) if (limit := sizes.rpartition("-")[2]).isdigit() else MAX_NODES
            reason = "" if reason == "none" else reason
            listed[node].append(Listed(name, default, most, state, gpus_in(gres), reason))
    return dict(listed)


def gpus_of_job(job: str) -> dict[str, int]:
    """How many it holds on each node."""
    lines = _ask("scontrol", "--details", "show", "job", job)
    shares = filter(None, (re.match(r"\s*Nodes=(\S+) .*GRES=(\S*)", line) for line in lines))
    return {node: gpus_in(share[2]) for share in shares for node in expand(share[1], "scontrol")}


def gpus_in(gres: str) -> int:
    """Of a list such as `gpu:a100:4(S:0,1),gpu:t4:2,shard:64`."""
    entries = [resource.split(":") for resource in re.sub(r"\([^)]*\)", "", gres).split(",")]
    return sum(
        int(entry[-1]) if entry[-1].isdigit() else 1 for entry in entries if entry[0] == "gpu"
    )


def _ask(*argv: str) -> list[str]:
    for program in ("srun", argv[0]):
        if not shutil.which(program):
            fix = "run it on a login node, or use --ssh"
            raise InputError(f"`{program}` is not on PATH", where="--slurm", fix=fix)
    environ = {name: value for name, value in os.environ.items() if not name.startswith("SINFO_")}
    try:
        done = subprocess.run(argv, capture_output=True, env=environ, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        trouble = f"it took more than {_SECONDS} s"
    else:
        if done.returncode == 0:
            return done.stdout.decode(errors="replace").splitlines()
        trouble = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    fix = f"check that `{argv[0]}` works here"
    raise InputError(f"Slurm does not answer: {trouble}", where="--slurm", fix=fix)
