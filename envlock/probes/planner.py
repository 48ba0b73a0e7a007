"""The planner decides which devices may be touched, and which tests each of them is owed."""

from collections.abc import Sequence

from envlock.model.backends import OPENCL, Backend, DeviceRef
from envlock.model.device_tests import DEVICE_TESTS, DeviceTest
from envlock.model.facts import gpu as facts
from envlock.model.gpu_use import is_part_of_card, may_be_in_use, why_broken, why_busy
from envlock.model.opencl import cards_of, identity
from envlock.model.readings import Readings
from envlock.model.runs import Cause, DevicePlan, KernelRun, Place, Skip
from envlock.model.snapshot import Snapshot
from envlock.probes.backends import Job
from envlock.probes.context import ProbeContext
from envlock.probes.gpus.processes import local_rank

_IN_USE = Skip(Cause.BUSY, "other processes may be using the GPU")
_SHARED = Skip(Cause.BUSY, "it is a part of a card that others may be using")
_MAX_UNTRIED_SECONDS = 60
_STILL_OFFERED = (facts.BY_DRIVER, facts.BY_OTHER_VENDOR)
"""These reasons keep a card from CUDA or ROCm, and not from OpenCL."""


def plan(
    context: ProbeContext, snapshot: Snapshot, place: Place, obstacle: Skip | None = None
) -> list[Job]:
    """Record a device's plan and skips, and return the job to run, if there is one.

    `obstacle` is what the caller knows to be in the way.
    """
    tests = [test for test in _tests(context, snapshot, place) if not test.runs_late]
    skip = off_limits(context, snapshot, place.ref) or obstacle
    if skip and skip.cause in Cause.BY_DESIGN:
        record_skips(snapshot, place, [test for test in tests if not test.needs_idle], skip)
        return []
    if any(map(may_be_in_use, _cards(snapshot, place.ref))):
        record_skips(snapshot, place, [test for test in tests if test.needs_idle], _IN_USE)
        tests = [test for test in tests if not test.needs_idle]
    job = _record_plan(context, snapshot, place, _without_shared(snapshot, place, tests))
    if skip:
        record_skips(snapshot, place, tests, skip)
        return []
    return [job]


def plan_gpus(context: ProbeContext, snapshot: Snapshot, backend: Backend) -> list[Job]:
    jobs = []
    for position, gpu in enumerate(snapshot.gpus):
        if gpu.get(facts.GPU_VENDOR) == backend.vendor:
            obstacle = _driver_obstacle(snapshot, backend, gpu)
            jobs += plan(context, snapshot, Place(backend.name, position), obstacle)
    return jobs


def plan_between_gpus(
    context: ProbeContext, snapshot: Snapshot, finished: Sequence[Job]
) -> list[Job]:
    """Plan the late tests, on GPUs that passed the rest. A faulty one would implicate its peers."""
    unproven = {run.place for run in snapshot.runs() if _casts_doubt(run)}
    whole_gpus = (job.place for job in finished if not job.facts.get(facts.GPU_MIG))
    places = [place for place in whole_gpus if place not in unproven]
    jobs = []
    for place in places:
        late = [test for test in _tests(context, snapshot, place) if test.runs_late]
        possible = [test for test in late if len(places) > 1 or not test.between_gpus]
        if tests := _without_shared(snapshot, place, possible):
            jobs.append(_record_plan(context, snapshot, place, tests))
    return jobs


def off_limits(context: ProbeContext, snapshot: Snapshot, ref: DeviceRef) -> Skip | None:
    """Say why neither envlock nor a framework may make a context on this device, if that is so.

    Among cards that look alike to OpenCL, one that is off limits is enough.
    """
    choice = context.request.device
    is_chosen = choice.opencl if ref.scope is OPENCL.scope else choice.cuda
    # A context on a sibling's GPU could be the reason that the sibling cannot make its own.
    rank = None if is_chosen else local_rank(context.machine.environ)
    if ref.scope is OPENCL.scope and _is_hidden(snapshot, ref):
        return Skip(Cause.NOT_OURS, "the job does not get that GPU")
    for position in snapshot.cards(ref):
        gpu = snapshot.gpus[position]
        if reason := why_broken(gpu):
            return Skip(Cause.BROKEN, reason)
        if rank and not rank.owns(position, len(snapshot.gpus)):
            return Skip(Cause.NOT_OURS, "it is left to the rank that uses it")
        if reason := why_busy(gpu):
            return Skip(Cause.BUSY, reason)
    return None


def record_run(snapshot: Snapshot, run: KernelRun) -> None:
    """Record a run. A measurement with a result but no figure makes its facts unknown instead.

    An untried one keeps its run too where that is a fault or no result, to give its warning.
    """
    measured = DEVICE_TESTS[run.name].facts(run.place.ref.scope)
    if not measured or (run.is_untried and (run.is_fault or not run.is_result)):
        snapshot.kernels.append(run)
    if run.is_result or run.is_untried:
        snapshot.device(run.place.ref).update(fact.unknown(run.detail) for fact in measured)


def record_skips(snapshot: Snapshot, place: Place, tests: Sequence[DeviceTest], skip: Skip) -> None:
    for test in tests:
        record_run(snapshot, place.skipped(test.name, skip))


def _tests(context: ProbeContext, snapshot: Snapshot, place: Place) -> list[DeviceTest]:
    return [
        test
        for test in DEVICE_TESTS.values()
        if test.depth in ("kernels", context.request.depth)
        and place.ref.scope in test.scopes
        and test.applies(snapshot.device(place.ref))
    ]


def _without_shared(snapshot: Snapshot, place: Place, tests: list[DeviceTest]) -> list[DeviceTest]:
    """Skip the tests that need a whole card, on a part of one, and return the others."""
    if not any(map(is_part_of_card, _cards(snapshot, place.ref))):
        return tests
    record_skips(snapshot, place, [test for test in tests if test.needs_whole], _SHARED)
    return [test for test in tests if not test.needs_whole]


def _casts_doubt(run: KernelRun) -> bool:
    """An untried test takes a GPU from the others only by hanging, which could hold them up."""
    return run.cause == Cause.TIMEOUT if run.is_untried else run.status != "ok"


def _record_plan(
    context: ProbeContext, snapshot: Snapshot, place: Place, tests: Sequence[DeviceTest]
) -> Job:
    planned = DevicePlan(*place, tuple(test.name for test in tests))
    snapshot.plan.append(planned)
    timeout = min(context.request.timeout / 3, _MAX_UNTRIED_SECONDS)
    return Job(planned, snapshot.device(place.ref), _cards(snapshot, place.ref), timeout)


def _cards(snapshot: Snapshot, ref: DeviceRef) -> tuple[Readings, ...]:
    return tuple(snapshot.gpus[position] for position in snapshot.cards(ref))


def _driver_obstacle(snapshot: Snapshot, backend: Backend, gpu: Readings) -> Skip | None:
    if backend.status is None:
        return None
    status, driver = snapshot.get(backend.status), backend.name.upper()
    if status:
        return Skip(Cause.BROKEN, f"{driver} did not start")
    if status is None or gpu.get(facts.GPU_SELECTOR) is None:
        return Skip(Cause.INTERRUPTED, f"{driver} did not list it")
    return None


def _is_hidden(snapshot: Snapshot, ref: DeviceRef) -> bool:
    """Say whether OpenCL offers a hidden card, which shows as more devices than cards."""
    device = snapshot.device(ref)
    hidden = [
        gpu for gpu in snapshot.hidden_gpus if gpu.get(facts.GPU_HIDDEN_BY) not in _STILL_OFFERED
    ]
    alike = [other for other in snapshot.opencl if identity(other) == identity(device)]
    return bool(cards_of(device, hidden)) and len(alike) > len(snapshot.cards(ref))
