"""A fleet as JUnit XML, with a suite for each node."""

from __future__ import annotations

from envlock.model.findings import Finding, Severity, StatusLine
from envlock.model.fleet import Fleet, Node
from envlock.model.result import Result
from envlock.model.snapshot import Snapshot
from envlock.render import junit
from envlock.render.fleet_words import sentence

_ODD = "odd-node"


def render(fleet: Fleet) -> str:
    return junit.render_many((node.name, _result(node)) for node, _ in fleet.nodes)


def _result(node: Node) -> Result:
    """Its many `ok` lines become one case, or a large fleet would swamp a CI server."""
    findings = node.findings
    if unlike := tuple(map(sentence, node.shortfalls + node.differences)):
        findings += (Finding(_ODD, Severity.WARNING, "machine", unlike[0], unlike[1:]),)
    fine = ", ".join(dict.fromkeys(line.subject for line in node.checked if line.ran))
    checked = (StatusLine("checked", fine),) if fine else ()
    return Result(node.verdict, findings, Snapshot(), checked, node.gaps)
