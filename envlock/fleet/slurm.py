"""Nodes through Slurm: those of this allocation, or idle ones for as long as they take."""

from __future__ import annotations

import argparse
import math
import os
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from envlock.fleet.slurm_state import Listed, gpus_of_job, listed_nodes
from envlock.fleet.srun import Step
from envlock.fleet.wire import Deliver
from envlock.model.errors import InputError, nearest
from envlock.model.findings import Undetermined
from envlock.model.nodesets import MAX_NODES, expand, fold_for_slurm

_SECONDS_IN_QUEUE = 30
_DEAD = re.compile(r"down|fail|future|inval|unknown|.*\*")
_FREE = re.compile(r"(idle|planned|completing|reserved|maint)[-$]?")
_BUSY = re.compile(r"allocated|mixed")
_GPUS_NOT_BY_NODE = ("SLURM_GPUS", "SLURM_GPUS_PER_TASK", "SLURM_GPUS_PER_SOCKET")
# A job's shape for its own tasks, which would give the one task only a share of each node.
_TASK_SHAPE = re.compile(
    r"(SLURM|SRUN)_(NTASKS.*|NPROCS|GPUS|GPUS_PER_SOCKET|.*_PER_TASK|.*_BIND.*|DISTRIBUTION|EXACT|EXCLUSIVE)"
    # These act as --output and --error, and would divert every answer.
    r"|SLURM_STD(OUT|ERR)MODE|SRUN_(OUTPUT|ERROR)"
)


@dataclass(frozen=True)
class _Batch:
    """Nodes that one srun can serve."""

    nodes: list[str]
    options: list[str]
    neighbours: frozenset[str] | None = None
    """All the nodes of their partition, where an allocation has to be asked for."""
    most_nodes: int = MAX_NODES

    def selecting(self, nodes: Sequence[str]) -> list[str]:
        count = min(len(nodes), self.most_nodes)
        if self.neighbours is None:
            return [f"--nodes={count}", f"--ntasks={count}", f"--nodelist={fold_for_slurm(nodes)}"]
        # A list would wait for all of them. A range takes those that are free, with a task
        # on each; --ntasks-per-node would hold it to the range's least.
        others = fold_for_slurm(self.neighbours - set(nodes))
        return [f"--nodes=1-{count}", *([f"--exclude={others}"] if others else [])]


class Slurm:
    def __init__(self, nodes: Sequence[str] | None, options: Sequence[str]) -> None:
        """`options` are the user's own, for srun. Raises InputError if Slurm does not answer."""
        self._options = options
        self._listed = listed_nodes()
        self._partitions, self._gpus_chosen = _read_options(options)
        known = {place.partition for places in self._listed.values() for place in places}
        for name in sorted(set(self._partitions) - known):
            fix = nearest(name, known)
            raise InputError(f"Slurm has no partition {name}", where="--slurm", fix=fix)
        held = os.environ.get("SLURM_JOB_NODELIST") if os.environ.get("SLURM_JOB_ID") else None
        self._held = frozenset(expand(held, "SLURM_JOB_NODELIST")) if held else None
        self.nodes = list(nodes or self._held or self._whole_partition())

    def ask(self, command: str, timeout: float, deliver: Deliver) -> None:
        """Run a shell command on each node, and deliver one answer for each."""
        usable = []
        for node in self.nodes:
            if gap := self._obstacle(node):
                deliver(node, gap)
            else:
                usable.append(node)
        if not usable:
            return
        batches = list(self._steps(usable) if self._held else self._jobs(usable, timeout))
        stop, turn = threading.Event(), threading.Lock()

        def serve(batch: _Batch) -> None:
            for node, answer in self._answers(batch, command, timeout, stop):
                with turn:
                    deliver(node, answer)

        with ThreadPoolExecutor(len(batches)) as pool:
            try:
                list(pool.map(serve, batches))
            finally:
                stop.set()

    def _answers(
        self, batch: _Batch, command: str, timeout: float, stop: threading.Event
    ) -> Iterator[tuple[str, str | Undetermined]]:
        """A node that cannot launch ends the whole step, so go on while steps settle any node."""
        environ = {k: v for k, v in os.environ.items() if not _TASK_SHAPE.fullmatch(k)}
        left = batch.nodes
        while left and not stop.is_set():
            step = Step(left, timeout)
            options = [*batch.options, *batch.selecting(left), *self._options]
            settled = set()
            for node, answer in step.run(
                options, command, environ, seconds_to_start=_SECONDS_IN_QUEUE, stop=stop
            ):
                settled.add(node)
                yield node, answer
            left = [node for node in left if node not in settled]
            if not settled:
                fix = "give what Slurm asks for with --srun-options, or run inside an allocation"
                gap = Undetermined("srun brought no answer from it", step.complaint, fix)
                yield from ((n, gap) for n in left)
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

    def _place(self, node: str) -> Listed | None:
        """The node in the partition that the user chose, else in the default one, else in any."""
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
        if _DEAD.match(place.state) or (self._held is None and not _FREE.fullmatch(place.state)):
            fix = "run inside an allocation to wait for it, or use --ssh"
            busy = _BUSY.match(place.state)
            return Undetermined(
                f"Slurm lists it as {place.state}", place.reason, fix if busy else ""
            )
        return None

    def _steps(self, nodes: list[str]) -> Iterator[_Batch]:
        """A step inherits the job's GPUs for each node, but not those for each task or in all."""
        by_node = not any(os.environ.get(name) for name in _GPUS_NOT_BY_NODE)
        held = {} if by_node else gpus_of_job(os.environ["SLURM_JOB_ID"])
        alike = defaultdict(list)
        for node in nodes:
            alike[held.get(node, 0)].append(node)
        for gpus, members in alike.items():
            options = ["--overlap", "--whole", "--cpu-bind=none", "--gpu-bind=none"]
            yield _Batch(members, options + self._asking_for(gpus))

    def _jobs(self, nodes: list[str], timeout: float) -> Iterator[_Batch]:
        alike = defaultdict(list)
        for node in nodes:
            if place := self._place(node):
                alike[place.partition, place.most_nodes, place.gpus].append(node)
        for (partition, most_nodes, gpus), members in alike.items():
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
            yield _Batch(members, options, self._members(partition), most_nodes)

    def _asking_for(self, gpus: int) -> list[str]:
        return [f"--gres=gpu:{gpus}"] if gpus and not self._gpus_chosen else []

    def _members(self, partition: str) -> frozenset[str]:
        listed = self._listed.items()
        return frozenset(n for n, places in listed if any(p.partition == partition for p in places))


def _read_options(options: Sequence[str]) -> tuple[list[str], bool]:
    """The partitions that they name, and whether they ask for GPUs."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-p", "--partition", nargs="?", default=os.environ.get("SLURM_PARTITION"))
    partitions = parser.parse_known_args(options)[0].partition
    gpus = any(
        option.startswith(("--gres=", "--gpus", "-G")) or option == "--gres" for option in options
    )
    return partitions.split(",") if partitions else [], gpus
