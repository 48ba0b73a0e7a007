"""Judge nodes one by one, keep little of each, and then hold them against each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from envlock.model.difference import Difference
from envlock.model.facts.gpu import GPU_COUNT, GPU_NAME
from envlock.model.findings import Finding, StatusLine, Undetermined
from envlock.model.fleet import Fleet, Node
from envlock.model.needs import Needs
from envlock.model.nodesets import natural
from envlock.model.privacy import Mask, mask_for
from envlock.model.snapshot import Snapshot
from envlock.rules.fleet.groups import grouped
from envlock.rules.fleet.measures import Measure, hidden_gpus, measures_of, medians_of, shortfalls
from envlock.rules.fleet.setups import Setup, Setups
from envlock.rules.judge import judge

Said = TypeVar("Said", Finding, Undetermined, StatusLine, Difference)
Unlike = tuple[tuple[Difference, ...], tuple[Difference, ...]]
"""Shortfalls, and mere differences."""
_TOO_LITTLE = Undetermined("unlike the others, it does not say which GPUs it has")


@dataclass(frozen=True, slots=True)
class NodeRecord:
    """What is kept of a snapshot. Nodes that gave the same one share it."""

    judged: Node
    setup: bytes | None = None
    measures: tuple[Measure, ...] = ()
    shows_gpus: bool = False
    """Whether it says which GPUs the node has, if only that it has none."""


class FleetComparison:
    def __init__(self, needs: Needs) -> None:
        self._needs = needs
        self._setups = Setups()
        self._said: dict[Any, Any] = {}
        self._mask = mask_for(Snapshot())

    def judge(self, snapshot: Snapshot) -> NodeRecord:
        result, mask = judge(snapshot, self._needs), mask_for(snapshot)
        judged = Node(
            "",
            result.verdict,
            self._kept(result.findings, mask),
            self._kept(result.gaps, mask),
            self._kept(result.checked, mask),
        )
        opencl = self._needs.opencl_used(snapshot, among=[snapshot])
        setup = self._setups.add(Setup.of(snapshot, opencl))
        shows_gpus = bool(snapshot.gpus) or snapshot.get(GPU_COUNT) is not None
        return NodeRecord(judged, setup, tuple(measures_of(snapshot, opencl)), shows_gpus)

    def silent(self, gap: Undetermined) -> NodeRecord:
        """For a node that gave no snapshot."""
        return NodeRecord(Node("", "undetermined", gaps=self._kept([gap], self._mask)))

    def fleet(self, entries: Mapping[str, NodeRecord]) -> Fleet:
        ordered = sorted(entries.items(), key=lambda item: natural(item[0]))
        unlike = self._compare([entry for _, entry in ordered])
        medians = medians_of(measure for _, entry in ordered for measure in entry.measures)
        most_show_gpus = 2 * sum(entry.shows_gpus for _, entry in ordered) >= len(ordered)
        nodes = []
        for name, entry in ordered:
            worse, different = unlike[entry.setup] if entry.setup else ((), ())
            worse += tuple(shortfalls(entry.measures, medians))
            different += tuple(hidden_gpus(entry.measures, medians))
            node = replace(entry.judged, name=name, shortfalls=worse, differences=different)
            if most_show_gpus and not entry.shows_gpus and node.verdict == "pass":
                node = replace(node, verdict="undetermined", gaps=(_TOO_LITTLE,))
            if self._needs.strict and (worse or different):
                node = replace(node, verdict="rejected")
            nodes.append(node)
        return Fleet(grouped(nodes, {name for name, entry in ordered if entry.setup}))

    def _compare(self, entries: list[NodeRecord]) -> dict[bytes, Unlike]:
        counts = Counter(entry.setup for entry in entries if entry.setup)
        if not counts:
            return {}
        passing = Counter(entry.setup for entry in entries if entry.judged.verdict == "pass")
        typical = self._setups.most_typical(counts, passing.__getitem__)
        usual, unlike = self._setups[typical], {}
        for key, count in counts.items():
            differences = self._kept(self._setups[key].differences_from(usual), self._mask)
            unlike[key] = _parted(differences, outnumbered=count < counts[typical])
        return unlike

    def _kept(self, said: Iterable[Said], mask: Mask) -> tuple[Said, ...]:
        """Fit to share, and held once however many nodes say it."""
        kept = []
        for judgement in said:
            if judgement not in self._said:
                self._said[judgement] = _masked(judgement, mask)
            kept.append(self._said[judgement])
        return tuple(kept)


def _masked(said: Said, mask: Mask) -> Said:
    values = {field.name: getattr(said, field.name) for field in fields(said)}
    changes: dict[str, Any] = {k: mask(v) for k, v in values.items() if type(v) is str}
    if isinstance(said, Finding):
        changes["evidence"] = tuple(map(mask, said.evidence))
    return replace(said, **changes)


def _parted(differences: tuple[Difference, ...], *, outnumbered: bool) -> Unlike:
    names = {difference.name for difference in differences}
    # Between equal numbers of nodes, nothing says whose bits are the right ones.
    if outnumbered and all(name.startswith("kernels.") for name in names):
        why = "nothing else differs, so suspect the device itself"
        return tuple(replace(difference, why=why) for difference in differences), ()
    fewer = [
        difference
        for difference in differences
        if _has_fewer_gpus(difference) and GPU_NAME.name not in names
    ]
    worse = tuple(
        replace(difference, why="a GPU has failed, or is kept from the job") for difference in fewer
    )
    return worse, tuple(difference for difference in differences if difference not in fewer)


def _has_fewer_gpus(difference: Difference) -> bool:
    usual, here = difference.values
    return difference.name == GPU_COUNT.name and (here or 0) < (usual or 0)
