"""A planned snapshot is a machine with the stack that a project would install, for the rules."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from envlock.knowledge.frameworks import Wheel
from envlock.model.backends import backend_named
from envlock.model.declared import Declaration
from envlock.model.facts import Fact
from envlock.model.facts.frameworks import FRAMEWORK_NAMES
from envlock.model.facts.python import PYTHON_VERSION, package
from envlock.model.installs import build_tag
from envlock.model.readings import ALL_PACKAGES, VARIABLES, Provenance, Readings
from envlock.model.script import Script
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version
from envlock.rules.analysis.hardware import Host, host_of, platform_of
from envlock.rules.analysis.solver import runs
from envlock.rules.fit.stack import Pick, PlannedFramework, Stack, stack_of

_INSTALLED = ("package", "python", "cudnn", "nccl", *FRAMEWORK_NAMES)
_OUTSIDE_AN_IMAGE = ("toolkit", "gcc", "glibc", "rocm", "matlab")
_STACK_PROBES = ("packages", "python", "builds", "toolchains", "stack", "imports", "data")


def planned_snapshot(machine: Snapshot, declaration: Declaration) -> Snapshot:
    """Return a machine's snapshot with a declaration's stack in place of the installed one."""
    return with_stack(machine, stack_of(declaration, platform_of(machine)))


def with_stack(machine: Snapshot, stack: Stack) -> Snapshot:
    declaration = stack.declaration
    snapshot = _without_stack(machine, is_image=declaration.manager == "docker")
    facts = snapshot.facts
    if declaration.is_locked:
        facts.complete.add(ALL_PACKAGES)
    if declaration.python:
        is_whole = declaration.python.count(".") > 1
        _plan(
            facts, PYTHON_VERSION, declaration.python, str(declaration.python_line or ""), is_whole
        )
    for pick in stack.picks.values():
        tag = re.search(r"\+[\w.]+", pick.dependency.specifier)
        _plan_pick(facts, package(pick.name), pick, pick.version + (tag[0] if tag else ""))
    for planned in stack.frameworks:
        _plan_framework(facts, stack, planned, wheel_for(planned, host_of(machine)))
    return snapshot


def wheel_for(planned: PlannedFramework, host: Host) -> Wheel | None:
    """Return the wheel to judge: the one on offer, or the newest of several that fare alike."""
    wheels = planned.offer.wheels
    outcomes = {(runs(wheel, host), wheel.verified) for wheel in wheels}
    return max(wheels, key=lambda wheel: wheel.cuda) if len(outcomes) == 1 else None


def _without_stack(machine: Snapshot, *, is_image: bool) -> Snapshot:
    families = _INSTALLED + (_OUTSIDE_AN_IMAGE if is_image else ())
    old = machine.facts
    values = {k: value for k, value in old.values.items() if k.partition(".")[0] not in families}
    provenance = {name: record for name, record in old.provenance.items() if name in values}

    def is_own(backend: str) -> bool:
        return not backend_named(backend).is_framework

    return Snapshot(
        Readings(values, provenance, old.complete & {VARIABLES}),
        machine.gpus,
        machine.hidden_gpus,
        machine.opencl,
        machine.opencl_vendors,
        kernels=[run for run in machine.kernels if is_own(run.backend)],
        plan=[plan for plan in machine.plan if is_own(plan.backend)],
        failures=[each for each in machine.failures if each.probe not in _STACK_PROBES],
        installs=[] if is_image else machine.installs,
        scripts=[_without_installed(script, machine) for script in machine.scripts],
        data=machine.data,
        not_run={"kernels": "a plan is judged from tables, and nothing is run"} | machine.not_run,
        live=False,
    )


def _without_installed(script: Script, machine: Snapshot) -> Script:
    """Count a script's missing imports as used. What they import in turn cannot be read yet."""
    missing = [each for scan in machine.package_scans for each in scan.missing]
    imported = [each.module.partition(".")[0] for each in missing if each.use == "used"]
    return replace(script, uses=(*script.uses, *imported), is_dynamic=True)


def _plan_framework(
    facts: Readings, stack: Stack, planned: PlannedFramework, wheel: Wheel | None
) -> None:
    framework, pick, offer = planned
    # Without its version, no rule guesses at a build that cannot be told.
    if offer.doubt or (offer.wheels and wheel is None):
        for fact in (framework.version, package(framework.name)):
            facts[fact] = Unknown(offer.doubt or "its build cannot be told")
        return
    pick = stack.picks[framework.name] if pick.name == "jaxlib" and "jax" in stack.picks else pick
    version = pick.version + (f"+{offer.tag}" if offer.tag else "")
    _plan_pick(facts, framework.version, pick, version)
    if pick.name == framework.name:
        _plan_pick(facts, package(pick.name), pick, version)
    where = str(pick.dependency.line)
    hip = build_tag(Version.parse(f"0+{offer.tag}")).hip
    _plan(facts, framework.cuda, wheel and wheel.cuda, where)
    _plan(facts, framework.hip, hip, where)
    if wheel and wheel.proven_archs:
        _plan(facts, framework.archs, wheel.archs, where)


def _plan_pick(facts: Readings, fact: Fact[Version], pick: Pick, version: str) -> None:
    facts[fact] = Unknown("the project's files do not say which release")
    _plan(facts, fact, version, str(pick.dependency.line), pick.is_pinned)


def _plan(facts: Readings, fact: Fact[Any], value: Any, where: str, is_exact: bool = True) -> None:
    """Record a planned fact, with its place in the project's files. A bad version is left out."""
    with suppress(ValueError):
        facts[fact] = Version.parse(value) if isinstance(value, str) else value
        facts.provenance[fact.name] = Provenance(
            0, where, "planned", "exact" if is_exact else "prefix"
        )
