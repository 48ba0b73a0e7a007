"""These functions say whether a machine, or one of its devices, meets constraints."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from envlock.model.constraints import Requirement, all_hold
from envlock.model.facts import Fact, Scope
from envlock.model.facts.gpu import GPU_COMPUTE_CAPABILITY, GPU_COUNT
from envlock.model.facts.opencl import OPENCL_BUNDLED, OPENCL_COUNT, OPENCL_ID
from envlock.model.gpu_use import possible_capabilities
from envlock.model.needs import Needs
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.rules import topics

_COUNTS_TRIED = 256


class Assessment(NamedTuple):
    requirement: Requirement
    holds: bool | None
    actual: str
    """This clause says what the machine has, or why that is unknown."""
    about: str = topics.HOST


def applicable(requirements: Iterable[Requirement], needs: Needs) -> list[Requirement]:
    return [asked for asked in requirements if needs.covers(asked.fact.name)]


def is_constrained(needs: Needs, *facts: Fact[Any]) -> bool:
    """Say whether `[require]` names one of these facts, and so judges in place of a default."""
    return any(requirement.fact in facts for requirement in needs.matrix.require)


def assess(requirement: Requirement, snapshot: Snapshot, needs: Needs) -> Assessment:
    """Every GPU must meet a `gpu.*` constraint, and the OpenCL device in use an `opencl.*` one."""
    fact = requirement.fact
    if fact.scope is Scope.GPU:
        return _on_gpus(requirement, snapshot)
    if fact.scope is Scope.OPENCL:
        return _on_opencl(requirement, snapshot, needs)
    subject = fact.name.partition(".")[0]
    about = {"gpu": topics.GPUS, "driver": topics.GPUS, "opencl": topics.OPENCL}.get(subject)
    holds = meets(requirement, snapshot.facts)
    if holds is None and fact is GPU_COUNT and snapshot.gpus:
        # A text that shows two GPUs shows that there are at least two.
        counts = range(len(snapshot.gpus), len(snapshot.gpus) + _COUNTS_TRIED)
        if (holds := _agreed(requirement.holds(count) for count in counts)) is not None:
            return Assessment(requirement, holds, f"gpu.count is {counts[0]} or more", topics.GPUS)
    return Assessment(
        requirement, holds, _actual(requirement, snapshot.facts), about or topics.HOST
    )


def meets(requirement: Requirement, readings: Readings) -> bool | None:
    value = readings[requirement.fact]
    if requirement.fact is GPU_COMPUTE_CAPABILITY and isinstance(value, Unknown):
        return _agreed(
            requirement.holds(capability) for capability in possible_capabilities(readings)
        )
    return requirement.holds(value, cut_short=readings.precision(requirement.fact) == "prefix")


def device_meets(
    requirements: Iterable[Requirement], scope: Scope, device: Readings
) -> bool | None:
    own = [requirement for requirement in requirements if requirement.fact.scope is scope]
    return all_hold([meets(requirement, device) for requirement in own])


def _fit_devices(snapshot: Snapshot, needs: Needs, scope: Scope) -> list[int]:
    """List the positions of the devices that meet `[require]` and are in no `[[broken]]` row."""

    def is_broken(device: Readings, row: tuple[Requirement, ...]) -> bool:
        others = [
            assess(requirement, snapshot, needs).holds
            for requirement in row
            if requirement.fact.scope is not scope
        ]
        named = len(others) < len(row)
        return named and all(others) and device_meets(row, scope, device) is True

    return [
        position
        for position, device in enumerate(snapshot.devices(scope))
        if not device.get(OPENCL_BUNDLED)
        and device_meets(needs.matrix.require, scope, device)
        and not any(is_broken(device, row.requirements) for row in needs.matrix.broken)
    ]


def other_device_fix(snapshot: Snapshot, needs: Needs, scope: Scope) -> str:
    """Say how to choose devices that would pass, or return "" if there are too few."""
    fit = _fit_devices(snapshot, needs, scope)
    if not fit:
        return ""
    if scope is Scope.OPENCL:
        device = snapshot.opencl[fit[0]]
        number = device.get(OPENCL_ID)
        option = f", and check it with `--device opencl:{number}`" if number else ""
        return f"have the program use {topics.opencl_label(device)}{option}"
    counts = [requirement for requirement in needs.matrix.require if requirement.fact is GPU_COUNT]
    sizes = (n for n in range(len(fit), 0, -1) if all(asked.holds(n) for asked in counts))
    size = next(sizes, 0)
    return topics.selecting(snapshot, fit[:size]) if 0 < size < len(snapshot.gpus) else ""


def _on_gpus(requirement: Requirement, snapshot: Snapshot) -> Assessment:
    if not snapshot.gpus:
        if snapshot.get(GPU_COUNT) == 0:
            return Assessment(requirement, False, "the job has no GPU", topics.GPUS)
        return Assessment(requirement, None, _why_unknown(snapshot, "GPU"), topics.GPUS)
    answers = [meets(requirement, gpu) for gpu in snapshot.gpus]
    holds = all_hold(answers)
    culprits = [position for position, answer in enumerate(answers) if answer is holds]
    first = _actual(requirement, snapshot.gpus[culprits[0]])
    alike = [n for n in culprits if _actual(requirement, snapshot.gpus[n]) == first]
    is_brief = alike[1:] or requirement.fact.name == "gpu.name"
    place = (
        topics.gpu_numbers(snapshot, alike) if is_brief else topics.gpu_label(snapshot, alike[0])
    )
    return Assessment(requirement, holds, f"{first} on {place}", topics.gpu_topic(culprits[0]))


def _on_opencl(requirement: Requirement, snapshot: Snapshot, needs: Needs) -> Assessment:
    if snapshot.opencl_cut_short:
        return Assessment(requirement, None, "an OpenCL driver did not answer", topics.OPENCL)
    position = snapshot.opencl_in_use(needs.device.opencl)
    if position is None:
        if snapshot.get(OPENCL_COUNT) is not None and (
            snapshot.opencl or not snapshot.get(OPENCL_COUNT)
        ):
            return Assessment(requirement, False, "the job has no OpenCL device", topics.OPENCL)
        return Assessment(requirement, None, _why_unknown(snapshot, "OpenCL device"), topics.OPENCL)
    device = snapshot.opencl[position]
    actual = f"{_actual(requirement, device)} on {topics.opencl_label(device)}"
    holds = meets(requirement, device)
    return Assessment(requirement, holds, actual, topics.opencl_topic(position))


def _why_unknown(snapshot: Snapshot, device: str) -> str:
    count = snapshot[GPU_COUNT if device == "GPU" else OPENCL_COUNT]
    reason = count.reason if isinstance(count, Unknown) else ""
    return f"no {device} is described" + (f": {reason}" if reason else "")


def _actual(requirement: Requirement, readings: Readings) -> str:
    fact = requirement.fact
    value = readings[fact]
    if not isinstance(value, Unknown):
        return f"{fact.name} is {fact.show(value)[:200]}"
    if fact is GPU_COMPUTE_CAPABILITY and (possible := possible_capabilities(readings)):
        return f"{fact.name} is {' or '.join(map(str, possible))}"
    return f"{fact.name} is unknown" + (f" ({value.reason})" if value.reason else "")


def _agreed(answers: Iterable[bool | None]) -> bool | None:
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else None
