"""A fleet is the judgement of many machines."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from envlock.model.difference import Difference
from envlock.model.facts import FACTS
from envlock.model.facts.registry import COUNT
from envlock.model.findings import Finding, StatusLine, Undetermined
from envlock.model.frozen import frozen
from envlock.model.nodesets import fold, fold_for_slurm, natural
from envlock.model.result import Verdict
from envlock.model.values import count_of

State = Literal["rejected", "undetermined", "degraded", "odd", "pass"]
"""A node that passes is `degraded` if it is worse than its peers, and `odd` if it only differs."""
STATES: tuple[State, ...] = get_args(State)
EXCLUDED: tuple[State, ...] = ("rejected", "undetermined", "degraded")
Scheduler = Literal["slurm", "kubernetes"]
STALE_SECONDS = 24 * 3600
"""A saved result that is older than this is stale."""


class Measure(NamedTuple):
    name: str
    """The name is a fact's, and the value is in that fact's unit."""
    value: int
    model: str = ""
    """A device's figure is compared only with those of its model."""
    gpu: int | None = None


class Yardstick(NamedTuple):
    name: str
    model: str
    median: int
    floor: float
    """A figure below the floor falls short."""


class FaultyGpu(NamedTuple):
    position: int | None
    """The job's number for it is None where the GPU is gone, or kept from the job."""
    pci_address: str | None


class Shared(NamedTuple):
    """Most nodes of a kind have this trouble, so none is excluded for it."""

    text: str
    nodes: int


class Kind(NamedTuple):
    """Nodes are compared with the others of their kind."""

    name: str
    yardsticks: tuple[Yardstick, ...] = ()
    shared: tuple[Shared, ...] = ()


def show_figure(name: str, value: int) -> str:
    return f"{value:,}" if FACTS[name].kind is COUNT else FACTS[name].show(value)


def show_age(seconds: float) -> str:
    for unit, size in (("day", 86400), ("hour", 3600)):
        if seconds >= 2 * size:
            return count_of(int(seconds // size), unit)
    return count_of(int(seconds // 60), "minute")


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    gaps: tuple[Undetermined, ...] = ()
    checked: tuple[StatusLine, ...] = ()
    shortfalls: tuple[Difference, ...] = ()
    """The node is worse than its peers in these ways. `old` is their value."""
    differences: tuple[Difference, ...] = ()
    """The node is only unlike the majority in these ways."""
    kind: int | None = None
    """Its kind has this position in the fleet. A node that gave no snapshot has none."""
    faults: tuple[Finding, ...] = ()
    """These of its warnings make it worse than its peers."""
    faulty_gpus: tuple[FaultyGpu, ...] = ()
    measures: tuple[Measure, ...] = ()
    taken: int | None = None
    """A saved result was taken at this time, in seconds since 1970."""
    is_stale: bool = False
    evidence: frozenset[str] = frozenset()
    """These tests and scans gave a result. Only nodes with the same ones share a group."""

    @property
    def is_degraded(self) -> bool:
        return bool(self.faults or self.shortfalls)


@frozen
class Group:
    """The nodes of a group have the same findings, though each with its own figures."""

    nodes: tuple[Node, ...]
    state: State
    findings: tuple[Finding, ...]
    """These are the first node's, without the warnings and notes that the typical group has too."""
    typical: bool = False
    """A kind's typical group is its largest with the setup that the others are compared with."""
    checked: tuple[StatusLine, ...] = ()
    """The typical group shows all of its lines. Another shows those of its own depth."""
    depth: Literal["less", "more", ""] = ""
    """The group passes, and was checked less or more deeply than the typical one."""

    @property
    def example(self) -> Node:
        return self.nodes[0]

    @property
    def varied(self) -> bool:
        """Say whether any node has other figures than the example."""
        figures = {
            (n.findings, n.gaps, n.shortfalls, n.differences, n.faulty_gpus) for n in self.nodes
        }
        return len(figures) > 1

    @cached_property
    def nodeset(self) -> str:
        return fold(node.name for node in self.nodes)


@frozen
class Fleet:
    groups: tuple[Group, ...]
    """The gravest group comes first, and the typical ones last."""
    kinds: tuple[Kind, ...] = ()
    """The largest kind comes first."""
    scheduler: Scheduler = "slurm"
    """The advice on keeping jobs off the unfit nodes is for this."""

    @cached_property
    def members(self) -> list[list[tuple[Node, int]]]:
        """List each kind's part of `nodes`."""
        members: list[list[tuple[Node, int]]] = [[] for _ in self.kinds]
        for node, position in self.nodes:
            if node.kind is not None:
                members[node.kind].append((node, position))
        return members

    @cached_property
    def stale(self) -> list[Node]:
        return [node for node, _ in self.nodes if node.is_stale]

    @cached_property
    def nodes(self) -> list[tuple[Node, int]]:
        """List the nodes by name, each with the position of its group."""
        placed = [(node, n) for n, group in enumerate(self.groups) for node in group.nodes]
        return sorted(placed, key=lambda pair: natural(pair[0].name))

    @cached_property
    def counts(self) -> dict[State, int]:
        counted = Counter(self.groups[position].state for _, position in self.nodes)
        return {state: counted[state] for state in STATES}

    @property
    def verdict(self) -> Verdict:
        if self.counts["rejected"]:
            return "rejected"
        return "undetermined" if self.counts["undetermined"] else "pass"

    @cached_property
    def exclude(self) -> str:
        unfit = (group for group in self.groups if group.state in EXCLUDED)
        return fold_for_slurm(node.name for group in unfit for node in group.nodes)
