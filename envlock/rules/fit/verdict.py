"""`fit` chooses what to judge among a project's files, and gives one result for all machines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from envlock.model import finding_kinds as kinds
from envlock.model.declared import Declaration, Platform
from envlock.model.findings import Finding, Judgement, Severity, StatusLine, Undetermined
from envlock.model.needs import Needs
from envlock.model.result import Fit, Proposal, Result
from envlock.model.snapshot import Snapshot
from envlock.model.values import count_of, some_of
from envlock.rules.analysis.hardware import Host, amd_groups, host_of, platform_of
from envlock.rules.analysis.solver import is_proven, runs
from envlock.rules.fit.findings import deciding, plan_judgements
from envlock.rules.fit.planning import wheel_for, with_stack
from envlock.rules.fit.stack import PlannedFramework, Stack, stack_of
from envlock.rules.judge import judge
from envlock.rules.topics import package_topic

_WORST_FIRST = ("rejected", "undetermined", "pass")
_PYTHON = package_topic("python")
_INSTALLING = (kinds.WHEEL_MISSING.id, kinds.PACKAGE_CONFLICT.id, kinds.ABI_MISMATCH.id)


class ProjectReader(NamedTuple):
    """The command reads the files through these functions, since rules do no I/O."""

    name: str
    declarations: Callable[[Platform], Sequence[Declaration]]
    manifest: Callable[[Declaration, Platform], Declaration]
    """The function gives what the file that people edit declares, where a lock was judged."""


class _Judged(NamedTuple):
    name: str
    machine: Snapshot
    stack: Stack | None
    result: Result


def judge_fit(
    project: ProjectReader, machines: Mapping[str, Snapshot], needs: Needs, *, propose: bool = True
) -> Result:
    hosts = list(dict.fromkeys(map(host_of, machines.values())))
    judged = [_judge(project, name, machine, hosts, needs) for name, machine in machines.items()]
    worst = min(judged, key=lambda each: _WORST_FIRST.index(each.result.verdict))
    result = _joined(judged, worst.result) if judged[1:] else worst.result
    files = (file for each in judged if each.stack for file in each.stack.declaration.files)
    proposals = _proposals(project, worst, hosts, needs) if propose else None
    if proposals == []:
        text = "no published build in the tables fits every GPU and driver given"
        result = replace(result, checked=(*result.checked, StatusLine("proposal", text, ran=False)))
    verdicts = {each.name: each.result.verdict for each in judged}
    return replace(result, fit=Fit(tuple(dict.fromkeys(files)), verdicts, tuple(proposals or ())))


def _judge(
    project: ProjectReader, name: str, machine: Snapshot, hosts: list[Host], needs: Needs
) -> _Judged:
    platform = platform_of(machine)
    stacks = [stack_of(each, platform) for each in project.declarations(platform)]
    if not stacks:
        gap = Undetermined(
            f"{project.name} has no dependency file",
            "envlock reads requirements and conda files, pyproject.toml, locks and Dockerfiles",
            "name the project's folder, or one file, as in `envlock fit deps/train.txt`",
        )
        empty = with_stack(machine, stack_of(Declaration("pip", (), ""), platform))
        return _Judged(name, machine, None, judge(empty, needs, [gap]))
    stack, remarks = _choose(stacks, [host for host in hosts if host.platform == platform.name])
    snapshot = with_stack(machine, stack)
    more = [*plan_judgements(stack, snapshot, needs), *remarks]
    return _Judged(name, machine, stack, judge(snapshot, needs, more))


def _choose(stacks: list[Stack], hosts: list[Host]) -> tuple[Stack, list[Judgement]]:
    """Choose the files that say most exactly what was run, and then the extra that fits."""
    top = min(len(PurePath(stack.declaration.files[0]).parts) for stack in stacks)

    def exactness(stack: Stack) -> tuple[bool, ...]:
        declaration = stack.declaration
        pinned = [each for each in stack.frameworks if each.pick.is_pinned and each.offer.wheels]
        is_frozen = declaration.is_locked or any(each.pick.dependency.build for each in pinned)
        is_at_top = len(PurePath(declaration.files[0]).parts) == top
        names_one = bool(stack.frameworks) and declaration.manager != "docker"
        is_record = bool(pinned) and (is_at_top or is_frozen)
        return names_one, is_record, is_at_top and bool(stack.frameworks), bool(stack.frameworks)

    files = max(stacks, key=exactness).declaration.files
    variants = [stack for stack in stacks if stack.declaration.files == files]
    stack = max(variants, key=lambda each: _suitability(each, hosts))
    remarks: list[Judgement] = []
    others = [
        each.declaration.files[0] for each in stacks if each.frameworks or each.declaration.gaps
    ]
    if others := [file for file in others if file not in files]:
        text = f"{some_of(others)}; `envlock fit FILE` judges another way to install it"
        remarks.append(StatusLine("project", text, ran=False))
    if stack is not variants[0] and variants[0].frameworks:
        default, variant = some_of(map(str, variants[0].frameworks)), stack.declaration.variant
        remarks.append(
            kinds.PROJECT_UNFIT.finding(
                Severity.WARNING,
                f"without `{variant}`, the project gets a build of {default} that does not fit",
                about=package_topic("*"),
                fix=f"install it with `{variant}`",
                where=files[0],
            )
        )
    return stack, remarks


def _suitability(stack: Stack, hosts: list[Host]) -> tuple[bool, bool, bool]:
    for_gpu = [each for each in stack.frameworks if each.offer.wheels]
    all_fit = bool(for_gpu) and all(_suits(each, hosts) for each in for_gpu)
    return all_fit, bool(for_gpu), bool(stack.frameworks)


def _suits(planned: PlannedFramework, hosts: list[Host]) -> bool:
    wheels = ((wheel_for(planned, host), host) for host in hosts)
    name = planned.framework.name
    return all(wheel and is_proven(name, wheel) and runs(wheel, host) for wheel, host in wheels)


def _joined(judged: list[_Judged], worst: Result) -> Result:
    """Give each finding once, with the machines that have it."""
    having: dict[Finding | Undetermined, list[str]] = {}
    for each in judged:
        items: list[Finding | Undetermined] = [*each.result.findings, *each.result.gaps]
        for item in items:
            having.setdefault(item, []).append(each.name)
    findings, gaps = [], []
    for item, names in having.items():
        on = "on every machine" if len(names) == len(judged) else f"on {some_of(names)}"
        if isinstance(item, Finding):
            findings.append(replace(item, evidence=(on, *item.evidence)))
        else:
            gaps.append(replace(item, summary=f"{item.summary} [{on}]"))
    checked = [line for line in worst.checked if all(line in e.result.checked for e in judged)]
    if passing := [each.name for each in judged if each.result.ok]:
        counted = f"{len(passing):,} of {count_of(len(judged), 'machine')}"
        checked.insert(0, StatusLine("machines", f"it fits {counted}: {some_of(passing)}"))
    findings.sort(key=lambda finding: finding.severity.order)
    return replace(worst, findings=tuple(findings), gaps=tuple(gaps), checked=tuple(checked))


def _proposals(
    project: ProjectReader, worst: _Judged, hosts: list[Host], needs: Needs
) -> list[Proposal] | None:
    """Return the stacks that fit, or None where another build is not what is needed."""
    stack, result = worst.stack, worst.result
    if stack is None or amd_groups(worst.machine):
        return None
    faults = [each for each in result.findings if each.severity is not Severity.NOTE]
    # Poetry's search for another Python needs no change to the project.
    faults = [each for each in faults if stack.declaration.python or each.about != _PYTHON]
    cannot_install = any(finding.id in _INSTALLING for finding in faults)
    has_gpu = any(host.capabilities for host in hosts)
    moving = [
        planned
        for planned in deciding(stack, result.snapshot, needs)
        if cannot_install or (has_gpu and not _suits(planned, hosts))
    ]
    if not moving:
        return None
    from envlock.rules.fit.changes import proposal_for
    from envlock.rules.fit.proposals import solutions

    manifest = project.manifest(stack.declaration, stack.platform)
    found = solutions(stack, moving, hosts)
    proposals = (proposal_for(each, stack, manifest, worst.machine, hosts) for each in found)
    return [_for_the_system(worst.machine, each) for each in proposals]


def _for_the_system(machine: Snapshot, proposal: Proposal) -> Proposal:
    from envlock.rules.analysis.shells import respelt

    command, aside = respelt(proposal.command, machine)
    return proposal._replace(command=command, notes=(*filter(None, [aside]), *proposal.notes))
