"""These rules judge the machine by `[require]`, `[[broken]]` and `[[tested]]`."""

import shlex
from collections.abc import Iterator

from envlock.model.constraints import Requirement
from envlock.model.device_tests import MEASURED
from envlock.model.facts import Scope
from envlock.model.facts.driver import DRIVER_LOGGED_XIDS
from envlock.model.facts.frameworks import FRAMEWORKS
from envlock.model.facts.gpu import GPU_COUNT, GPU_HIDDEN_BY
from envlock.model.facts.registry import COUNT, RATE, SIZE
from envlock.model.finding_kinds import KNOWN_BROKEN, REQUIREMENT_UNMET, UNTESTED
from envlock.model.findings import Finding, Judgement, Severity, StatusLine, Undetermined, error_if
from envlock.model.matrix import Row
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import count_of
from envlock.rules import topics
from envlock.rules.analysis import fixes, installer
from envlock.rules.analysis.asking import ask_for_report
from envlock.rules.evaluate import Assessment, applicable, assess, device_meets, other_device_fix

_FIXES = {
    "gpu": "use a machine whose GPUs have {}",
    "opencl": "install an OpenCL driver whose device has {}",
    "driver": "install an NVIDIA driver with {}",
    "toolkit": "put the bin folder of a CUDA toolkit with {} first on PATH",
    "matlab": "put the bin folder of a MATLAB with {} first on PATH",
    "python": "use an environment with {}; `--python` names one",
    "os": "use a machine or a container with {}",
    "glibc": "use a machine or a container with {}",
    "cpu": "use a machine, or ask the scheduler for a job, with {}",
    "memory": "use a machine, or ask the scheduler for a job, with {}",
    "shm": "enlarge /dev/shm to meet {}; a container takes `--shm-size`",
    "limit": "raise it with `ulimit` to meet {}",
    **dict.fromkeys(
        ("infiniband", "roce", "efa"), "use a machine with {}; a container needs /dev/infiniband"
    ),
    DRIVER_LOGGED_XIDS.name: "use a machine with {}; a reboot starts a new log",
}
"""A fix is for one fact, or else for a subject's."""
_PRODUCTS = {"toolkit.version": "cuda", "matlab.release": "matlab", "rocm.version": "rocm"}


def requirements(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    asked = needs.matrix.require
    outcomes = [assess(requirement, snapshot, needs) for requirement in applicable(asked, needs)]
    unknown = [outcome for outcome in outcomes if outcome.holds is None]
    for outcome in outcomes:
        requirement = outcome.requirement
        if outcome.holds is False:
            yield REQUIREMENT_UNMET.finding(
                Severity.ERROR,
                f"{outcome.actual}; the project needs {requirement}",
                about=outcome.about,
                evidence=_evidence(requirement, snapshot),
                fix=_fix(requirement, snapshot, needs),
                where=requirement.where,
                variant=requirement,
            )
        elif outcome.holds is None:
            asked_for = (
                f"{requirement.fact.name} is present" if requirement.text == "true" else requirement
            )
            fix = ""
            # One report answers them all, so only the last asks for it.
            if not snapshot.live and outcome is unknown[-1]:
                fix = ask_for_report(needs, snapshot)
            if snapshot.live and needs.depth != "full" and requirement.fact in MEASURED:
                fix = "add `--depth full`, which measures it"
            yield Undetermined(f"cannot tell whether {asked_for}", outcome.actual, fix)
    if held := [str(outcome.requirement) for outcome in outcomes if outcome.holds]:
        counted = count_of(len(held), "requirement holds", "requirements hold")
        named = f": {', '.join(held)}" if len(held) < min(len(outcomes), 5) else ""
        yield StatusLine("matrix", counted + named)
    if left_out := len(asked) - len(outcomes):
        yield StatusLine("matrix", f"{count_of(left_out, 'requirement')} on GPUs", ran=False)


def broken_rows(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """One GPU that matches a row is enough, since the job would get it."""
    for row in needs.matrix.broken:
        asked = row.requirements
        outcomes = [
            assess(requirement, snapshot, needs)
            for requirement in asked
            if requirement.fact.scope is not Scope.GPU
        ]
        gpus = [n for n, gpu in enumerate(snapshot.gpus) if device_meets(asked, Scope.GPU, gpu)]
        names_gpu = len(outcomes) < len(asked)
        if not all(outcome.holds for outcome in outcomes) or (names_gpu and not gpus):
            continue
        evidence = [outcome.actual for outcome in outcomes]
        if names_gpu:
            wanted = " and ".join(
                str(requirement) for requirement in asked if requirement.fact.scope is Scope.GPU
            )
            evidence += [f"{topics.gpu_label(snapshot, n)} has {wanted}" for n in gpus]
        scopes = dict.fromkeys(requirement.fact.scope for requirement in asked)
        choices = (other_device_fix(snapshot, needs, scope) for scope in scopes)
        yield KNOWN_BROKEN.finding(
            Severity.ERROR,
            row.reason or "the project lists this setup as broken",
            about=topics.HOST,
            evidence=evidence,
            fix="\n".join(filter(None, [*choices, row.fix])),
            where=row.where,
        )


def tested_rows(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    matrix = needs.matrix
    if not matrix.tested:
        return
    assessed = [
        (
            row,
            [
                assess(requirement, snapshot, needs)
                for requirement in applicable(row.requirements, needs)
            ],
        )
        for row in matrix.tested
    ]
    row, outcomes = min(assessed, key=lambda pair: _distance(pair[1]))
    unknown = ", ".join(
        outcome.requirement.fact.name for outcome in outcomes if outcome.holds is None
    )
    if any(outcome.holds is False for outcome in outcomes):
        if matrix.untested != "allow":
            yield _untested(row, outcomes, unknown, needs)
    elif not outcomes:
        yield StatusLine("matrix", f"tested row {row.number}, which names only GPUs", ran=False)
    elif not unknown:
        yield StatusLine("matrix", f"tested row {row.number} matches")
    elif matrix.untested == "reject":
        yield Undetermined(
            f"cannot tell whether tested row {row.number} matches", f"unknown: {unknown}"
        )
    else:
        yield StatusLine(
            "matrix", f"tested row {row.number} may match; unknown: {unknown}", ran=False
        )


def _distance(outcomes: list[Assessment]) -> tuple[int, int, int]:
    answers = [outcome.holds for outcome in outcomes]
    wrong = answers.count(False)
    return wrong, 0 if wrong else answers.count(None), -answers.count(True)


def _untested(row: Row, outcomes: list[Assessment], unknown: str, needs: Needs) -> Finding:
    wrong = [outcome for outcome in outcomes if outcome.holds is False]
    evidence = [f"{outcome.actual}; the row has {outcome.requirement.text}" for outcome in wrong]
    subjects = {outcome.about.partition(":")[0] for outcome in wrong}
    rows = len(needs.matrix.tested)
    return UNTESTED.finding(
        error_if(needs.matrix.untested == "reject"),
        f"this machine matches none of the {rows} tested rows"
        if rows > 1
        else "this machine does not match the tested row",
        about=wrong[0].about if len(subjects) == 1 else topics.HOST,
        evidence=[*evidence, f"unknown, so not compared: {unknown}"] if unknown else evidence,
        where=row.where + (" is the nearest" if rows > 1 else ""),
    )


def _evidence(requirement: Requirement, snapshot: Snapshot) -> Iterator[str]:
    if requirement.fact is GPU_COUNT:
        reasons = [gpu.get(GPU_HIDDEN_BY) or "unknown" for gpu in snapshot.hidden_gpus]
        for reason in dict.fromkeys(reasons):
            yield f"{count_of(reasons.count(reason), 'more GPU')} kept from the job: {reason}"
    if requirement.fact.kind in (SIZE, RATE, COUNT) and requirement.text[0].isdigit():
        yield f"a bare value asks for just that much; `>={requirement.text}` asks for at least"
    for readings in (snapshot.facts, *snapshot.gpus[:1]):
        if (source := readings.provenance.get(requirement.fact.name)) and source.line:
            yield f"line {source.line}: {source.text}"


def _fix(requirement: Requirement, snapshot: Snapshot, needs: Needs) -> str:
    fact = requirement.fact
    subject, _, member = fact.name.partition(".")
    scope = Scope.GPU if fact is GPU_COUNT else fact.scope
    if choice := other_device_fix(snapshot, needs, scope):
        return choice
    for install in snapshot.installs:
        if install.product == _PRODUCTS.get(fact.name) and _fits(requirement, install.version):
            return f'export PATH={shlex.quote(install.path + "/bin")}:"$PATH"'
    if fact is GPU_COUNT:
        if any("VISIBLE_DEVICES" in (gpu.get(GPU_HIDDEN_BY) or "") for gpu in snapshot.hidden_gpus):
            return "name more GPUs in CUDA_VISIBLE_DEVICES, or ask the scheduler for more"
        return _FIXES["cpu"].format(requirement)
    if requirement.holds(None) and requirement.text == "false":
        return f"unset {shlex.quote(member)}" if subject == "env" else f"remove {fact.name}"
    if subject == "env":
        return _set_variable(member, requirement)
    if fact.name == "package.pytorch":
        return "require `torch.version`; only conda calls the package `pytorch`"
    if subject == "package":
        wanted = member + requirement.pip_specifier()
        changes = snapshot.project.changes if snapshot.project else ()
        if any(change.is_added and change.name == member for change in changes):
            return f"ask for {wanted} in `--with` or the script's own metadata"
        command, rest = installer.install(snapshot, wanted), installer.left_behind(snapshot, wanted)
        return f"run `{command}`{rest}" if rest else command
    for framework in FRAMEWORKS:
        if fact is framework.version and snapshot[fact] is None:
            other = f"install {framework.title} {requirement.pip_specifier()}".strip()
            return fixes.framework_install(snapshot, framework, requirement) or other
    fix = _FIXES.get(fact.name) or _FIXES.get(subject, "install a build with {}")
    return fix.format(requirement)


def _fits(requirement: Requirement, version: str) -> bool:
    try:
        return requirement.holds(requirement.fact.kind.read(version)) is True
    except ValueError:
        return False


def _set_variable(name: str, requirement: Requirement) -> str:
    clause = requirement.options[0][0]
    if clause.op == "=" and "*" not in clause.operand:
        return f"export {name}={shlex.quote(clause.operand)}"
    return f"set {name}" + ("" if clause.op == "present" else f" to meet {requirement}")


RULES = (requirements, broken_rows, tested_rows)
