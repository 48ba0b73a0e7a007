"""`judge` runs every rule, folds symptoms into their causes, and gives the verdict."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import TypeVar

from envlock import rules
from envlock.model.facts.host import OS_SYSTEM
from envlock.model.finding_kinds import KINDS
from envlock.model.findings import (
    ANYTHING,
    EVERYTHING,
    Finding,
    Judgement,
    Severity,
    StatusLine,
    Undetermined,
)
from envlock.model.needs import Needs
from envlock.model.result import Result, Verdict
from envlock.model.snapshot import Snapshot
from envlock.rules.analysis.builds import unused_topics
from envlock.rules.nearest import choice, with_nearest

Rule = Callable[[Snapshot, Needs], Iterable[Judgement]]
_Fixable = TypeVar("_Fixable", bound=Finding | Undetermined)

_FIRST = (
    *("text", "folder", "system", "GPUs", "driver", "OpenCL"),
    *("project", "python", "packages", "script", "imports"),
)
_LAST = ("kernels", "numerics", "data", "matrix", "lock", "run")


def judge(snapshot: Snapshot, needs: Needs, more: Iterable[Judgement] = ()) -> Result:
    """Judge a snapshot. `more` is what the caller has concluded from the project's own files."""
    if snapshot.run:
        ignore = {**dict.fromkeys(snapshot.run.ignored, ""), **needs.matrix.ignore}
        needs = replace(needs, matrix=replace(needs.matrix, ignore=ignore))
    asked, needs = needs, with_nearest(snapshot, needs)
    more = [*more, *choice(asked, needs)]
    results = [*more, *(result for rule in all_rules() for result in rule(snapshot, needs))]
    results = [r if isinstance(r, StatusLine) else for_the_system(snapshot, r) for r in results]
    unused = unused_topics(snapshot, needs)
    raised = [_noting(result, unused) for result in results if isinstance(result, Finding)]
    gaps = tuple(dict.fromkeys(result for result in results if isinstance(result, Undetermined)))
    lines = [result for result in results if isinstance(result, StatusLine)]
    findings = _fold(_ignoring(finding, needs) for finding in dict.fromkeys(raised))
    faulted = {finding.id for finding in raised if finding.severity is not Severity.NOTE}
    checked = [line for line in lines if not any(kind.id in faulted for kind in line.unless)]
    rejecting = {Severity.ERROR, Severity.WARNING} if needs.strict else {Severity.ERROR}
    rejected = any(finding.severity in rejecting for finding in findings)
    verdict: Verdict = "rejected" if rejected else "undetermined" if gaps else "pass"
    named = needs.matrix.fact_names()
    shown = tuple(sorted(checked, key=_place))
    machine = (needs.lock.machine or None) if needs.lock else None
    result = Result(verdict, findings, snapshot, shown, gaps, named, machine=machine)
    if snapshot.run is None:
        return result
    from envlock.rules.analysis.blame import with_answer

    return with_answer(snapshot.run, result)


@cache
def all_rules() -> list[Rule]:
    """List what the modules of this package name in their `RULES`."""
    names = sorted(module.name for module in pkgutil.iter_modules(rules.__path__))
    modules = [importlib.import_module(f"{rules.__name__}.{name}") for name in names]
    return [rule for module in modules for rule in getattr(module, "RULES", ())]


def for_the_system(snapshot: Snapshot, result: _Fixable) -> _Fixable:
    """Respell a fix for the system and the shell of the machine that was judged."""
    if snapshot.get(OS_SYSTEM) not in ("windows", "macos"):
        return result
    from envlock.rules.analysis.shells import respelt

    return replace(result, fix="\n".join(filter(None, respelt(result.fix, snapshot))))


def _noting(finding: Finding, unused: set[str]) -> Finding:
    """A fault in what the script is known not to use is a note."""
    return replace(finding, severity=Severity.NOTE) if finding.about in unused else finding


def _ignoring(finding: Finding, needs: Needs) -> Finding:
    why = needs.matrix.ignore.get(finding.id, needs.matrix.ignore.get(finding.formerly))
    if why is None:
        return finding
    reason = ": ".join(filter(None, ["ignored", why]))
    return replace(finding, severity=Severity.NOTE, evidence=(*finding.evidence, reason))


def _fold(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    kept: list[Finding] = []
    for finding in sorted(findings, key=lambda f: (KINDS[f.id].rank, f.about == ANYTHING)):
        cause = next((n for n, earlier in enumerate(kept) if _explains(earlier, finding)), None)
        if cause is None:
            kept.append(finding)
        else:
            kept[cause] = _absorb(kept[cause], finding)
    return tuple(sorted(kept, key=lambda finding: finding.severity.order))


def _explains(cause: Finding, symptom: Finding) -> bool:
    if cause.id == symptom.id:
        return symptom.about == ANYTHING
    if Severity.NOTE in (cause.severity, symptom.severity):
        return False
    shorter, longer = sorted((cause.about, symptom.about), key=len)
    related = shorter in (ANYTHING, longer) or longer.startswith(f"{shorter}:")
    related = related or cause.about == EVERYTHING
    return related and symptom.id in KINDS[cause.id].explains


def _absorb(cause: Finding, symptom: Finding) -> Finding:
    """The cause is as grave as the worst thing that it leads to."""
    severity = min(cause.severity, symptom.severity, key=lambda level: level.order)
    same = cause.id == symptom.id
    added = symptom.evidence if same else (f"as a result, {symptom.summary}",)
    return replace(
        cause,
        severity=severity,
        evidence=tuple(dict.fromkeys(cause.evidence + added)),
        where=cause.where or symptom.where,
        explains=cause.explains if same else tuple(dict.fromkeys((*cause.explains, symptom.id))),
    )


def _place(checked: StatusLine) -> tuple[bool, int]:
    order = (*_FIRST, None, *_LAST)
    return not checked.ran, order.index(checked.subject if checked.subject in order else None)
