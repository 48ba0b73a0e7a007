"""Nodes with the same findings fold into one group."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

from envlock.model.findings import Finding, Severity
from envlock.model.fleet import STATES, Group, Node, State
from envlock.rules.fleet.measures import INEXACT

_FIGURE = re.compile(r"\d[\d.,]*( [KMGT]iB| bytes)?")


def grouped(nodes: Sequence[Node], answered: Collection[str]) -> tuple[Group, ...]:
    alike = defaultdict(list)
    for node in nodes:
        alike[_group_key(node)].append(node)
    ordinary = [
        members
        for members in alike.values()
        if members[0].name in answered and not (members[0].shortfalls or members[0].differences)
    ]
    typical = max(ordinary, key=_sort_key, default=None)
    common = {_identity(finding) for finding in typical[0].findings} if typical else set()
    groups = [_group(members, common, members is typical) for members in alike.values()]
    groups.sort(key=lambda group: (group.typical, STATES.index(group.state), -len(group.nodes)))
    return tuple(groups)


def _sort_key(members: list[Node]) -> tuple[int, bool, int]:
    return len(members), members[0].verdict == "pass", -len(members[0].findings)


def _group(members: list[Node], common: set[Hashable], typical: bool) -> Group:
    first = members[0]
    own = tuple(
        finding
        for finding in first.findings
        if typical or finding.severity is Severity.ERROR or _identity(finding) not in common
    )
    warned = not typical and any(finding.severity is Severity.WARNING for finding in own)
    state: State = first.verdict
    if state == "pass" and (first.shortfalls or first.differences or warned):
        state = "degraded" if first.shortfalls else "odd"
    return Group(tuple(members), state, own, typical)


def _group_key(node: Node) -> Hashable:
    """Return what a node's group shares, without the figures that vary from node to node."""
    # A reason may quote ssh or srun. It only sorts nodes that are all undetermined anyway.
    reasons = (f"{gap.summary} {gap.reason}".replace(node.name, "") for gap in node.gaps)
    return (
        node.verdict,
        tuple(map(_identity, node.findings)),
        tuple(_FIGURE.sub("", reason) for reason in reasons),
        tuple(
            shortfall.subject if shortfall.name in INEXACT else shortfall
            for shortfall in node.shortfalls
        ),
        node.differences,
    )


def _identity(finding: Finding) -> Hashable:
    return (
        finding.id,
        finding.severity,
        finding.fault,
        finding.about,
        finding.where,
        finding.variant,
    )
