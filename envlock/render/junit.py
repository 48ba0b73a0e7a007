"""JUnit XML has a suite for each machine, and a case for each finding and check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from envlock.model.findings import Finding, Severity, StatusLine
from envlock.model.privacy import mask_for
from envlock.model.result import Result
from envlock.model.snapshot import Snapshot
from envlock.render.terminal import (
    finding_lines,
    is_rejected_by_warnings,
    proposal_lines,
    unknown_lines,
)
from envlock.render.text import difference_text, plain, utc

if TYPE_CHECKING:
    from envlock.model.fleet import Fleet, Node

_TALLIES = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class _Case(NamedTuple):
    name: str
    """The name is an id or a subject, so that a CI server can follow the case between runs."""
    outcome: str
    """The outcome is `failure`, `error` or `skipped`, or `system-out` for a case that passes."""
    lines: list[str]
    message: str = ""


def render(result: Result) -> str:
    return render_many([("envlock", result)])


def render_fleet(fleet: Fleet) -> str:
    return render_many((node.name, _node_result(node)) for node, _ in fleet.nodes)


def render_many(results: Iterable[tuple[str, Result]]) -> str:
    """Write a suite for each result. The names are shown as they are, and the rest is masked."""
    totals = dict.fromkeys(("tests", "failures", "errors"), 0)
    suites = []
    for name, result in results:
        suite = _suite(plain(name), result)
        totals = {key: count + int(suite.attrib[key]) for key, count in totals.items()}
        indent(suite, level=1)
        suites.append(f"  {tostring(suite, encoding='us-ascii').decode()}\n")
    counts = " ".join(f'{key}="{count}"' for key, count in totals.items())
    head = f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="envlock" {counts}>\n'
    return "".join([head, *suites, "</testsuites>\n"])


def _node_result(node: Node) -> Result:
    findings = node.findings
    if texts := tuple(map(difference_text, node.shortfalls + node.differences)):
        findings += (Finding("odd-node", Severity.WARNING, "machine", texts[0], texts[1:]),)
    if node.is_stale:
        summary = f"its result was taken at {utc(node.taken or 0)}, over a day ago"
        findings += (Finding("stale", Severity.NOTE, "setup", summary),)
    # A node's many `ok` lines become one case, or a large fleet would swamp a CI server.
    passed = ", ".join(dict.fromkeys(line.subject for line in node.checked if line.ran))
    checked = (StatusLine("checked", passed),) if passed else ()
    return Result(node.verdict, findings, Snapshot(), checked, node.gaps)


def _suite(name: str, result: Result) -> Element:
    mask = mask_for(result.snapshot)
    # Servers take a report without cases for a broken one.
    cases = list(_cases(result)) or [_Case("verdict", "system-out", [result.verdict])]
    outcomes = Counter(case.outcome for case in cases)
    suite = Element("testsuite", name=name, tests=str(len(cases)))
    suite.attrib |= {key: str(outcomes[outcome]) for key, outcome in _TALLIES.items()}
    SubElement(SubElement(suite, "properties"), "property", name="verdict", value=result.verdict)
    seen: Counter[str] = Counter()
    for case in cases:
        # GitLab shows only one of the cases that share a name.
        seen[case.name] += 1
        number = f" ({seen[case.name]})" if seen[case.name] > 1 else ""
        element = SubElement(suite, "testcase", classname=name, name=plain(case.name) + number)
        body = SubElement(element, case.outcome)
        body.text = "\n".join(map(mask, case.lines))
        if case.message:
            body.set("message", plain(mask(case.message)))
    return suite


def _cases(result: Result) -> Iterator[_Case]:
    failing = Severity.WARNING if is_rejected_by_warnings(result) else Severity.ERROR
    for finding in result.findings:
        lines = list(finding_lines(finding))
        if finding.severity is failing:
            yield _Case(finding.id, "failure", lines, finding.summary)
        else:
            yield _Case(finding.id, "system-out", lines)
    for unknown in result.gaps:
        yield _Case("undetermined", "error", list(unknown_lines(unknown)), unknown.summary)
    for number, proposal in enumerate(result.fit.proposals if result.fit else (), 1):
        yield _Case("proposal", "system-out", list(proposal_lines(proposal, number)))
    for checked in result.checked:
        if checked.ran:
            yield _Case(checked.subject, "system-out", [plain(checked.text)])
        else:
            yield _Case(checked.subject, "skipped", [plain(checked.text)], checked.text)
