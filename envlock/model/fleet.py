"""A fleet is the judgement of many machines."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from envlock.model.difference import Difference
from envlock.model.findings import Finding, StatusLine, Undetermined
from envlock.model.nodesets import fold, fold_for_slurm, natural
from envlock.model.result import Verdict

State = Literal["rejected", "undetermined", "degraded", "odd", "pass"]
"""A node that passes is `degraded` if it is worse than its peers, and `odd` if it only differs."""
STATES: tuple[State, ...] = get_args(State)
EXCLUDED: tuple[State, ...] = ("rejected", "undetermined", "degraded")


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


@dataclass(frozen=True)
class Group:
    """The nodes of a group have the same findings, though each with its own figures."""

    nodes: tuple[Node, ...]
    state: State
    findings: tuple[Finding, ...]
    """These are the first node's, without the warnings and notes that the typical group has too."""
    typical: bool = False
    """The typical group is the largest with the setup that the others are compared with."""

    @property
    def example(self) -> Node:
        return self.nodes[0]

    @property
    def varied(self) -> bool:
        """Say whether any node has other figures than the example."""
        return len({(node.findings, node.gaps, node.shortfalls) for node in self.nodes}) > 1

    @cached_property
    def nodeset(self) -> str:
        return fold(node.name for node in self.nodes)


@dataclass(frozen=True)
class Fleet:
    groups: tuple[Group, ...]
    """The gravest group comes first, and the typical one last."""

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
