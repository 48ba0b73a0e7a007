"""Nodes with the same findings, from the same tests, fold into one group."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from envlock.model.findings import Finding, Severity
from envlock.model.fleet import STATES, Group, Node, State
from envlock.rules.fleet.ages import AGE
from envlock.rules.fleet.measures import INEXACT

_FIGURE = re.compile(r"\d[\d.,]*( [KMGT]iB| bytes)?")


def grouped(nodes: Sequence[Node]) -> tuple[Group, ...]:
    alike = defaultdict(list)
    for node in nodes:
        alike[_group_key(node)].append(node)
    ordinary = defaultdict(list)
    for members in alike.values():
        first = members[0]
        if first.kind is not None and not (first.is_degraded or first.differences):
            ordinary[first.kind].append(members)
    typical = {kind: max(candidates, key=_sort_key) for kind, candidates in ordinary.items()}
    groups = [
        # A node that is alone of its kind is held to the largest.
        _group(members, typical.get(members[0].kind or 0) or typical.get(0, []))
        for members in alike.values()
    ]
    groups.sort(key=_place)
    return tuple(groups)


def _place(group: Group) -> tuple[bool, int, int]:
    if group.typical:
        return True, -(group.example.kind or 0), 0
    return False, STATES.index(group.state), -len(group.nodes)


def _sort_key(members: list[Node]) -> tuple[int, bool, int]:
    return len(members), members[0].verdict == "pass", -len(members[0].findings)


def _group(members: list[Node], standard: list[Node]) -> Group:
    first, typical = members[0], members is standard
    common = {_identity(finding) for node in standard[:1] for finding in node.findings}
    common -= {_identity(finding) for finding in first.faults}
    own = tuple(
        finding
        for finding in first.findings
        if typical or finding.severity is Severity.ERROR or _identity(finding) not in common
    )
    warned = not typical and any(finding.severity is Severity.WARNING for finding in own)
    state: State = first.verdict
    if state == "pass" and (first.is_degraded or first.differences or warned):
        state = "degraded" if first.is_degraded else "odd"
    group = Group(tuple(members), state, own, typical, first.checked if typical else ())
    if first.verdict != "pass" or not standard or first.evidence == standard[0].evidence:
        return group
    lines = tuple(line for line in first.checked if line not in standard[0].checked)
    is_deeper = first.evidence > standard[0].evidence
    return replace(group, checked=lines, depth="more" if is_deeper else "less")


def _group_key(node: Node) -> Hashable:
    """Return what a node's group shares, without the figures that vary from node to node."""
    # A reason may quote ssh or srun. It only sorts nodes that are all undetermined anyway.
    reasons = (f"{gap.summary} {gap.reason}".replace(node.name, "") for gap in node.gaps)
    return (
        node.kind,
        node.verdict,
        node.evidence,
        tuple(map(_identity, node.findings)),
        tuple(_FIGURE.sub("", reason) for reason in reasons),
        tuple(
            shortfall.subject if shortfall.name in INEXACT else shortfall
            for shortfall in node.shortfalls
        ),
        tuple(AGE if each.name == AGE else each for each in node.differences),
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
