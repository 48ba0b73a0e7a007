"""The Slurm transport reaches this allocation's nodes, or else idle ones."""

import argparse
import math
import os
import re
import subprocess
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from envlock.fleet import split_options
from envlock.fleet.srun import SrunStep
from envlock.fleet.wire import Deliver
from envlock.model.errors import InputError, nearest
from envlock.model.findings import Undetermined
from envlock.model.frozen import frozen
from envlock.model.nodesets import MAX_NODES, expand, fold_for_slurm
from envlock.model.programs import which

_SECONDS_IN_QUEUE = 30
_QUERY_TIMEOUT = 60
_DEAD = re.compile(r"down|fail|future|inval|unknown|.*\*")
_FREE = re.compile(r"(idle|planned|completing|reserved|maint)[-$]?")
_BUSY = re.compile(r"allocated|mixed")
_GPUS_NOT_BY_NODE = ("SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET")
# A job's shape for its own tasks, which would give the one task only a share of each node.
_TASK_SHAPE = re.compile(
    r"""(?x) (SLURM|SRUN)_(
        NTASKS.* | NPROCS                   # SLURM_NTASKS_PER_NODE
      | GPUS | GPUS_PER_SOCKET              # SLURM_GPUS
      | .*_PER_TASK | .*_BIND.*             # SRUN_CPUS_PER_TASK, SLURM_CPU_BIND_TYPE
      | DISTRIBUTION | EXACT | EXCLUSIVE )  # SLURM_EXACT
    # These act as --output and --error, and would divert every answer.
    | SLURM_STD(OUT|ERR)MODE | SRUN_(OUTPUT|ERROR)"""
)


class ListedNode(NamedTuple):
    """A node is listed once for each of its partitions."""

    partition: str
    default: bool
    max_nodes: int
    """One job can have this many of the partition's nodes."""
    state: str
    gpus: int
    reason: str


@frozen
class _Batch:
    """A batch is the nodes that one srun can serve."""

    nodes: list[str]
    options: list[str]
    partition_nodes: frozenset[str] | None = None
    """The whole partition is listed only where any of the nodes that are free will do."""
    max_nodes: int = MAX_NODES

    def selecting(self, nodes: Sequence[str]) -> list[str]:
        count = min(len(nodes), self.max_nodes)
        if self.partition_nodes is None:
            listed = fold_for_slurm(nodes[:count])
            return [f"--nodes={count}", f"--ntasks={count}", f"--nodelist={listed}"]
        # A list would wait for all of them. A range takes those that are free, with a task
        # on each; --ntasks-per-node would hold it to the range's least.
        others = fold_for_slurm(self.partition_nodes - set(nodes))
        return [f"--nodes=1-{count}", *([f"--exclude={others}"] if others else [])]


class Slurm:
    def __init__(
        self, nodes: Sequence[str] | None, srun_options: str, *, together: bool = False
    ) -> None:
        """With `together`, the nodes come in pairs, and one job waits for all of them."""
        self._together = together
        self._options = split_options(srun_options, "--srun-options")
        self._listed = listed_nodes()
        self._partitions, self._gpus_chosen = _read_options(self._options)
        known = {place.partition for places in self._listed.values() for place in places}
        for name in sorted(set(self._partitions) - known):
            fix = nearest(name, known)
            raise InputError(f"Slurm has no partition {name}", where="--slurm", fix=fix)
        held = os.environ.get("SLURM_JOB_NODELIST") if os.environ.get("SLURM_JOB_ID") else None
        self._held = frozenset(expand(held, "SLURM_JOB_NODELIST")) if held else None
        self.nodes = list(nodes or self._held or self._whole_partition())

    def ask(self, command: str, timeout: float, deliver: Deliver) -> None:
        usable = []
        for node in self.nodes:
            if reason := self._obstacle(node):
                deliver(node, reason)
            else:
                usable.append(node)
        if not usable:
            return
        batches = list(self._steps(usable) if self._held else self._jobs(usable, timeout))
        stop, delivering = threading.Event(), threading.Lock()

        def serve(batch: _Batch) -> None:
            for node, answer in self._answers(batch, command, timeout, stop):
                with delivering:
                    deliver(node, answer)

        with ThreadPoolExecutor(len(batches)) as pool:
            try:
                list(pool.map(serve, batches))
            finally:
                stop.set()

    def _answers(
        self, batch: _Batch, command: str, timeout: float, stop: threading.Event
    ) -> Iterator[tuple[str, str | Undetermined]]:
        # A node that cannot launch ends the whole step, so go on while any node answers.
        environ = {k: v for k, v in os.environ.items() if not _TASK_SHAPE.fullmatch(k)}
        left = batch.nodes
        while left and not stop.is_set():
            step = SrunStep(left, timeout)
            options = [*batch.options, *batch.selecting(left), *self._options]
            answered = set()
            for node, answer in step.run(
                options, command, environ, seconds_to_start=_SECONDS_IN_QUEUE, stop=stop
            ):
                answered.add(node)
                yield node, answer
            left = [node for node in left if node not in answered]
            if not answered:
                fix = "give what Slurm asks for with --srun-options, or run inside an allocation"
                reason = Undetermined("srun brought no answer from it", step.error, fix)
                yield from ((n, reason) for n in left)
                return

    def _whole_partition(self) -> list[str]:
        nodes = [
            node
            for node in self._listed
            if (place := self._place(node)) and (self._partitions or place.default)
        ]
        if not nodes:
            fix = "name the nodes with --nodes; `sinfo` lists them"
            raise InputError("Slurm has no default partition", where="--slurm", fix=fix)
        return nodes

    def _place(self, node: str) -> ListedNode | None:
        """Return the node's entry in the chosen partition, else the default one, else any."""
        places = self._listed.get(node, [])
        allowed = [p for p in places if p.partition in (self._partitions or [p.partition])]
        return max(allowed, key=lambda place: place.default, default=None)

    def _obstacle(self, node: str) -> Undetermined | None:
        if self._held is not None and node not in self._held:
            return Undetermined("it is not in this allocation")
        if (place := self._place(node)) is None:
            missing = Undetermined(
                "Slurm lists no such node", fix="check its name and its partition"
            )
            return missing if self._held is None else None
        # The job of the round before may still hold it.
        must_be_free = self._held is None and not (self._together and _BUSY.match(place.state))
        if _DEAD.match(place.state) or (must_be_free and not _FREE.fullmatch(place.state)):
            fix = "run inside an allocation to wait for it, or use --ssh"
            busy = _BUSY.match(place.state)
            return Undetermined(
                f"Slurm lists it as {place.state}", place.reason, fix if busy else ""
            )
        return None

    def _steps(self, nodes: list[str]) -> Iterator[_Batch]:
        # A step inherits the job's GPUs for each node, but not those for each task or in all.
        by_node = not any(os.environ.get(name) for name in _GPUS_NOT_BY_NODE)
        held = {} if by_node else gpus_of_job(os.environ["SLURM_JOB_ID"])
        groups = defaultdict(list)
        for node in nodes:
            groups[held.get(node, 0)].append(node)
        for gpus, members in groups.items():
            options = ["--overlap", "--whole", "--cpu-bind=none", "--gpu-bind=none"]
            yield _Batch(members, options + self._asking_for(gpus))

    def _jobs(self, nodes: list[str], timeout: float) -> Iterator[_Batch]:
        groups = defaultdict(list)
        for node in nodes:
            if place := self._place(node):
                groups[place.partition, place.max_nodes, place.gpus].append(node)
        for (partition, max_nodes, gpus), members in groups.items():
            options = [
                "--job-name=envlock",
                f"--partition={partition}",
                f"--immediate={_SECONDS_IN_QUEUE}",
                f"--time={math.ceil(timeout / 60) + 1}",
                "--exclusive",
                "--mem=0",
                # A step does not get the GPUs that come with --exclusive.
                *self._asking_for(gpus),
            ]
            if self._together:
                yield _Batch(members, options, None, max(1, max_nodes - max_nodes % 2))
            else:
                yield _Batch(members, options, self._members(partition), max_nodes)

    def _asking_for(self, gpus: int) -> list[str]:
        return [f"--gres=gpu:{gpus}"] if gpus and not self._gpus_chosen else []

    def _members(self, partition: str) -> frozenset[str]:
        listed = self._listed.items()
        return frozenset(n for n, places in listed if any(p.partition == partition for p in places))


def _read_options(options: Sequence[str]) -> tuple[list[str], bool]:
    """Return the partitions that srun's options name, and whether they ask for GPUs."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-p", "--partition", nargs="?", default=os.environ.get("SLURM_PARTITION"))
    partitions = parser.parse_known_args(options)[0].partition
    gpus = any(
        option.startswith(("--gres=", "--gpus", "-G")) or option == "--gres" for option in options
    )
    return partitions.split(",") if partitions else [], gpus


def listed_nodes() -> dict[str, list[ListedNode]]:
    listed = defaultdict(list)
    for line in _query("sinfo", "--all", "--Node", "--noheader", "--format=%N|%P|%s|%T|%G|%E"):
        if len(parts := line.split("|", 5)) == 6:
            node, partition, sizes, state, gres, reason = parts
            name, default = partition.rstrip("*"), partition.endswith("*")
            most = int(limit) if (limit := sizes.rpartition("-")[2]).isdigit() else MAX_NODES
            reason = "" if reason == "none" else reason
            listed[node].append(ListedNode(name, default, most, state, gpus_in(gres), reason))
    return dict(listed)


def gpus_of_job(job: str) -> dict[str, int]:
    """Return how many GPUs a job holds on each node."""
    lines = _query("scontrol", "--details", "show", "job", job)
    shares = filter(None, (re.match(r"\s*Nodes=(\S+) .*GRES=(\S*)", line) for line in lines))
    return {node: gpus_in(share[2]) for share in shares for node in expand(share[1], "scontrol")}


def gpus_in(gres: str) -> int:
    """Count the GPUs in a list such as `gpu:a100:4(S:0,1),gpu:t4:2,shard:64`."""
    entries = [resource.split(":") for resource in re.sub(r"\([^)]*\)", "", gres).split(",")]
    return sum(
        int(entry[-1]) if entry[-1].isdigit() else 1 for entry in entries if entry[0] == "gpu"
    )


def _query(*argv: str) -> list[str]:
    for program in ("srun", argv[0]):
        if not which(program):
            fix = "run it on a login node, or use --ssh"
            raise InputError(f"`{program}` is not on PATH", where="--slurm", fix=fix)
    environ = {name: value for name, value in os.environ.items() if not name.startswith("SINFO_")}
    try:
        done = subprocess.run(argv, capture_output=True, env=environ, timeout=_QUERY_TIMEOUT)
    except subprocess.TimeoutExpired:
        reason = f"it took more than {_QUERY_TIMEOUT} s"
    else:
        if done.returncode == 0:
            return done.stdout.decode(errors="replace").splitlines()
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    fix = f"check that `{argv[0]}` works here"
    raise InputError(f"Slurm does not answer: {reason}", where="--slurm", fix=fix)
