"""A defect makes a node worse than its peers, unless it shows how all of them were built.

A narrow link, a port that is down or a site's variable is excused, and becomes a note, when every
node of the kind has it, or more than half and at least five. Damage, such as wrong bits or memory
errors, is never excused.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from envlock.knowledge.variables import SLOW_NCCL
from envlock.model.difference import Difference
from envlock.model.facts import Level
from envlock.model.facts import host as facts
from envlock.model.finding_kinds import GPU_UNHEALTHY, INTERCONNECT_BROKEN
from envlock.model.findings import Finding
from envlock.model.health import EFA, INFINIBAND, ROCE
from envlock.model.snapshot import Snapshot
from envlock.model.values import count_of
from envlock.rules.analysis.settings import nccl_settings
from envlock.rules.topics import GPU_HEALTH, GPU_SPEED, NVLINK, PORT, gpu_of

_PORTS = {
    INFINIBAND: (facts.INFINIBAND_PORTS, facts.INFINIBAND_PORTS_UP),
    ROCE: (facts.ROCE_PORTS, facts.ROCE_PORTS_UP),
    EFA: (facts.EFA_PORTS, facts.EFA_PORTS_UP),
}
_MAY_BE_BUILT_IN = {
    GPU_HEALTH: ("link",),
    NVLINK: ("down",),
    PORT: ("down", "slow", "unmanaged"),
}
"""By topic, a board's wiring or a site's setup can give these variants. Any other is damage."""
_TOO_MANY_FOR_CHANCE = 5
"""Fewer nodes than this can break alike, so one node without their defect shows it to be one."""


class Defect(NamedTuple):
    evidence: Finding | Difference
    gpus: tuple[int, ...] = ()
    key: Hashable = None
    """Defects with one key are the same on two nodes. One with no key is never excused."""
    is_of_test: bool = False
    """A test that fails on every node may itself be wrong. One that passes anywhere is not."""
    is_worse: bool = False
    """The node has more of it than the others, so their excuse is not enough."""

    @staticmethod
    def of(finding: Finding) -> Defect:
        topic = finding.about.partition(":")[0]
        is_of_test = finding.id not in (GPU_UNHEALTHY.id, INTERCONNECT_BROKEN.id)
        if is_of_test:
            is_excusable = "siblings" not in finding.variant
        else:
            variants = _MAY_BE_BUILT_IN.get(topic, ())
            is_excusable = topic == GPU_SPEED or finding.variant in variants
        key = (finding.id, finding.about, finding.variant) if is_excusable else None
        return Defect(finding, () if (gpu := gpu_of(finding)) is None else (gpu,), key, is_of_test)


class DownPorts(NamedTuple):
    text: str
    names: tuple[str, ...]


def excused(nodes: list[list[Defect]], witnesses: list[list[Defect]]) -> Counter[Hashable]:
    """Count the nodes of each defect that is so common that it shows how they were built.

    `witnesses` are those of the nodes that were seen whole, and so would show any defect.
    """
    counts, seen = _counts(nodes), _counts(witnesses)
    # One node is no evidence of how such nodes are built.
    for defect in nodes[0] if len(nodes) == 1 else ():
        if isinstance(defect.evidence, Finding):
            del counts[defect.key]
    of_tests = {defect.key for own in nodes for defect in own if defect.is_of_test}
    return Counter(
        {
            key: count
            for key, count in counts.items()
            if 2 * count > len(nodes)
            if seen[key] == len(witnesses)
            or (count >= _TOO_MANY_FOR_CHANCE and key not in of_tests)
        }
    )


def _counts(nodes: list[list[Defect]]) -> Counter[Hashable]:
    return Counter(key for own in nodes for key in {defect.key for defect in own} if key)


def slow_settings(snapshot: Snapshot) -> Iterator[Defect]:
    verbs = snapshot.get(facts.INFINIBAND_PORTS_UP) or snapshot.get(facts.ROCE_PORTS_UP)
    has = {
        "gpus": snapshot.gpus[1:],
        "verbs": snapshot.gpus and verbs,
        "rdma": snapshot.gpus and (verbs or snapshot.get(facts.EFA_PORTS_UP)),
        "any": snapshot.gpus,
    }
    settings = nccl_settings(snapshot)
    for row in SLOW_NCCL:
        if row.variable in settings and has[row.hurts]:
            name = f"env.{row.variable}"
            found = Difference(name, "absent", settings[row.variable], Level.EXACT, row.effect)
            yield Defect(found, key=name)


def down_ports(snapshot: Snapshot) -> Iterable[DownPorts]:
    for kind, (total, active) in _PORTS.items():
        ports = [port for port in snapshot.rdma_ports if port.kind == kind and not port.is_virtual]
        names = tuple(port.name for port in ports if port.state and not port.is_active)
        count, up = len(ports) or snapshot.get(total) or 0, snapshot.get(active)
        down = len(names) if ports or up is None else count - up
        if down > 0:
            verb = "is" if down == 1 else "are"
            yield DownPorts(f"{down} of {count_of(count, f'{kind} port')} {verb} down", names)
