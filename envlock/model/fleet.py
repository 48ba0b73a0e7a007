"""The judgement of many machines."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from envlock.model.difference import Difference
from envlock.model.findings import Finding, StatusLine, Undetermined
from envlock.model.nodesets import fold, fold_for_slurm, natural
from envlock.model.result import Verdict

State = Literal["rejected", "undetermined", "degraded", "odd", "pass"]
"""A node that passes is `degraded` if it falls short of its twins, and `odd` if it only differs."""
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
    """Where it is worse than nodes of its kind. `old` is their value."""
    differences: tuple[Difference, ...] = ()
    """Where it is only unlike the majority."""


@dataclass(frozen=True)
class Group:
    """Nodes of which the same is said, though with figures of their own."""

    nodes: tuple[Node, ...]
    state: State
    findings: tuple[Finding, ...]
    """Those of its first node, without the warnings and notes that the typical group has too."""
    typical: bool = False
    """The largest group that has the setup which the others are compared with."""

    @property
    def example(self) -> Node:
        return self.nodes[0]

    @property
    def varied(self) -> bool:
        """Whether any node has other figures than the example."""
        return len({(node.findings, node.gaps, node.shortfalls) for node in self.nodes}) > 1

    @cached_property
    def nodeset(self) -> str:
        return fold(node.name for node in self.nodes)


@dataclass(frozen=True)
class Fleet:
    groups: tuple[Group, ...]
    """The gravest first, and the typical one last."""

    @cached_property
    def nodes(self) -> list[tuple[Node, int]]:
        """In the order of their names, each with the position of its group."""
        placed = [(node, n) for n, group in enumerate(self.groups) for node in group.nodes]
        return sorted(placed, key=lambda pair: natural(pair[0].name))

    @cached_property
    def counts(self) -> dict[State, int]:
        counted = Counter(self.groups[position].state for _, position in self.nodes)
        return {state: counted[state] for state in STATES}

    @property
    def verdict(self) -> Verdict:
        counts = self.counts
        return (
            "rejected"
            if counts["rejected"]
            else "undetermined"
            if counts["undetermined"]
            else "pass"
        )

    @cached_property
    def exclude(self) -> str:
        unfit = (group for group in self.groups if group.state in EXCLUDED)
        return fold_for_slurm(node.name for group in unfit for node in group.nodes)
