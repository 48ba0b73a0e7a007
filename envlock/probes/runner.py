"""The runner hands planned jobs to a worker, and records what comes of each test."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from envlock.model.backends import Backend
from envlock.model.device_tests import DEVICE_TESTS, UNTRIED, DeviceTest
from envlock.model.facts import Reading
from envlock.model.runs import NOT_REPORTED, TIMED_OUT, KernelRun, ProbeFailure, Skip
from envlock.model.snapshot import Snapshot
from envlock.probes.backends import OPENING, DeviceRecord, Finished, Job
from envlock.probes.channel import STARTING, WorkerStep
from envlock.probes.context import ProbeContext, Progress, Worker
from envlock.probes.planner import plan_between_gpus, plan_gpus, record_run, record_skips

CAN_FORK = sys.platform == "linux"
_BETWEEN_GPUS_SECONDS = 60
"""A copy that hangs must leave the frameworks their time."""


def start_worker(context: ProbeContext, backend: Backend, limit: float | None = None) -> Worker:
    """Start a worker, which imports the back end at once and then waits for one list of jobs."""
    target, env = "envlock.probes.backends.worker:serve", dict.fromkeys(backend.unset)
    return context.worker(backend.name, target, backend.module, env=env, limit=limit)


def run_on_gpus(
    context: ProbeContext, snapshot: Snapshot, backend: Backend, waiting: Worker | None = None
) -> None:
    """Test all GPUs at once, each in its own process. `waiting` is a worker started early."""
    if not (jobs := plan_gpus(context, snapshot, backend)):
        if waiting:
            waiting.child.end()
        return
    batches = [jobs] if CAN_FORK else [[job] for job in jobs]
    workers = [waiting or start_worker(context, backend)]
    workers += [start_worker(context, backend) for _ in batches[1:]]
    for worker, batch in zip(workers, batches, strict=True):
        worker.send(batch)
    for worker, batch in zip(workers, batches, strict=True):
        _record(context, snapshot, worker, batch)
        worker.wait()
    if together := plan_between_gpus(context, snapshot, jobs):
        worker = start_worker(context, backend, _BETWEEN_GPUS_SECONDS)
        run(context, snapshot, worker, together)
        worker.wait()


def run(
    context: ProbeContext,
    snapshot: Snapshot,
    worker: Worker,
    jobs: Sequence[Job],
    diagnose: Callable[[], Skip | None] = lambda: None,
) -> None:
    """Run the jobs. `diagnose` can tell that a worker died for lack of something, not a fault."""
    worker.send(jobs)
    _record(context, snapshot, worker, jobs, diagnose)


def _record(
    context: ProbeContext,
    snapshot: Snapshot,
    worker: Worker,
    jobs: Sequence[Job],
    diagnose: Callable[[], Skip | None] = lambda: None,
) -> None:
    running = {job.place: job for job in jobs}
    steps = dict.fromkeys(running, STARTING)

    def finish(job: Job, failure: ProbeFailure | None) -> None:
        left = [DEVICE_TESTS[name] for _, name in snapshot.unreported([job.plan])]
        if failure is None:
            record_skips(snapshot, job.place, left, NOT_REPORTED)
        elif skip := diagnose():
            record_skips(snapshot, job.place, left, skip)
        else:
            failure = replace(failure, step=steps[job.place], device=job.place.device)
            # Where one process serves several GPUs, its last step may be another's.
            culprits = steps.values() if job.tests[0].runs_late else [failure.step]
            if UNTRIED.intersection(culprits) or (left and all(t.is_untried for t in left)):
                _record_untried_failure(snapshot, left, failure)
            else:
                _record_failure(snapshot, left, failure)

    for message in worker:
        if not isinstance(message, DeviceRecord) or (job := running.get(message.place)) is None:
            continue
        if isinstance(message.record, WorkerStep):
            steps[job.place] = message.record.name
            context.progress(Progress(f"{_label(job)}: {message.record.name}"))
        elif isinstance(message.record, KernelRun):
            record_run(snapshot, message.record)
        elif isinstance(message.record, Reading):
            snapshot.device(job.place.ref).update([message.record])
        elif isinstance(message.record, Finished):
            finish(running.pop(job.place), message.record.failure)
            if not running:
                return
    for job in running.values():
        finish(job, worker.failure)


def _record_failure(snapshot: Snapshot, left: list[DeviceTest], failure: ProbeFailure) -> None:
    """Fail the test that was running in a crash, and skip the others that are left."""
    place, opening = failure.place, failure.step == OPENING
    # A driver that crashes while the device is opened would crash the job there too.
    running = next((test for test in left if opening or test.name == failure.step), None)
    if running and failure.proves_fault and not running.measures:
        detail = f"{failure.detail} while {OPENING}" if opening else failure.detail
        snapshot.kernels.append(KernelRun(*place, running.name, "failed", detail=detail))
        left.remove(running)
    elif not snapshot.is_fallback(place):
        # What stops envlock's own devices says nothing about the machine.
        snapshot.failures.append(failure)
    record_skips(snapshot, place, left, failure.skip)


def _record_untried_failure(
    snapshot: Snapshot, left: list[DeviceTest], failure: ProbeFailure
) -> None:
    """Record only runs, since the failure of a probe could reject."""
    for test in left:
        if test.name == failure.step and failure.proves_fault:
            record_run(
                snapshot, KernelRun(*failure.place, test.name, "failed", None, failure.detail)
            )
        else:
            skip = TIMED_OUT if failure.signal == "SIGALRM" else failure.skip
            record_skips(snapshot, failure.place, [test], skip)


def _label(job: Job) -> str:
    backend, device = job.place
    return backend if device is None else f"{backend} device {device}"
