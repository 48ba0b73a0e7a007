"""A device worker runs each job's tests, on whatever back end opens its device.

It forks one process for each GPU, so that all of them share the cost of one import.
"""

import contextlib
import importlib
import os
import selectors
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NoReturn

import numpy as np

from envlock.kernels.device import CannotRun, Device, DeviceError, Outcome, OutOfMemory
from envlock.model.device_tests import DEVICE_TESTS, DeviceTest
from envlock.model.facts.gpu import GPU_USED_BY_JOB
from envlock.model.runs import Cause, KernelRun, Place, ProbeFailure
from envlock.probes import channel
from envlock.probes.backends import CLOSING, OPENING, DeviceRecord, Finished, Job
from envlock.probes.channel import WorkerStep
from envlock.probes.children import crash

OpenDevices = Callable[[Sequence[Job]], AbstractContextManager[Sequence[Device]]]
Work = Callable[[], Iterable[DeviceRecord]]

_REAPING_SECONDS = 1


def serve(module: str) -> Iterator[DeviceRecord]:
    """Import everything while the parent lists the devices, and then run its jobs."""
    open_devices = importlib.import_module(module).open_devices
    for test in DEVICE_TESTS.values():
        importlib.import_module(test.module)
    yield from run_jobs(open_devices, channel.receive())


def run_jobs(open_devices: OpenDevices, jobs: Sequence[Job]) -> Iterator[DeviceRecord]:
    if len(jobs) == 1 or jobs[0].tests[0].runs_late:
        return _run_together(open_devices, jobs)
    return _run_forked({job.place: partial(_run_together, open_devices, [job]) for job in jobs})


def _run_together(open_devices: OpenDevices, jobs: Sequence[Job]) -> Iterator[DeviceRecord]:
    failure = None
    yield DeviceRecord(jobs[0].place, WorkerStep(OPENING))
    try:
        with open_devices(jobs) as devices:
            opened = {job.place.device: device for job, device in zip(jobs, devices, strict=True)}
            work = [(job, test) for job in jobs for test in job.tests]
            for job, test in sorted(work, key=lambda pair: pair[1].is_untried):
                yield DeviceRecord(job.place, WorkerStep(test.name))
                yield from _report(job, test, _run_test(test, job, opened))
            yield from (DeviceRecord(job.place, WorkerStep(CLOSING)) for job in jobs)
    except DeviceError as error:
        for job in jobs:
            yield from (DeviceRecord(job.place, reading) for reading in error.readings)
            for test in job.tests:
                yield from _report(job, test, _outcome_of(error, job))
    except Exception as error:
        failure = ProbeFailure(jobs[0].place.backend, "error", detail=channel.describe_error(error))
    yield from (DeviceRecord(job.place, Finished(failure)) for job in jobs)


def _run_test(test: DeviceTest, job: Job, opened: dict[int | None, Device]) -> Outcome:
    peers = dict(opened)
    device = peers.pop(job.place.device)
    run: Callable[..., Outcome] = importlib.import_module(test.module).run
    try:
        with np.errstate(all="ignore"), _alarm(job.timeout if test.is_untried else 0):
            return run(device, peers) if test.between_gpus else run(device, *test.arguments)
    except DeviceError as error:
        return _outcome_of(error, job)


@contextlib.contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """End the process after a time, since nothing else interrupts a driver's call."""
    if sys.platform == "win32" or not seconds:
        yield
        return
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _outcome_of(error: DeviceError, job: Job) -> Outcome:
    if isinstance(error, OutOfMemory):
        # A job that has filled the GPU itself has shown that it gets a context there.
        own_use = any(card.get(GPU_USED_BY_JOB) for card in job.cards)
        cause = Cause.BUSY if own_use else Cause.NO_MEMORY
        return Outcome("skipped", f"the driver has no memory to give ({error})", cause=cause)
    if isinstance(error, CannotRun):
        return Outcome("skipped", str(error), cause=error.cause)
    return Outcome("failed", str(error), cause=error.cause)


def _report(job: Job, test: DeviceTest, outcome: Outcome) -> list[DeviceRecord]:
    if outcome.value is not None and (fact := test.fact(job.place.ref.scope)):
        return [DeviceRecord(job.place, fact.known(outcome.value))]
    if outcome.readings:
        return [DeviceRecord(job.place, reading) for reading in outcome.readings]
    digest = outcome.digest and f"{test.version}:{outcome.digest}"
    run = KernelRun(*job.place, test.name, outcome.status, digest, outcome.detail, outcome.cause)
    return [DeviceRecord(job.place, run)]


def _run_forked(works: Mapping[Place, Work]) -> Iterator[DeviceRecord]:
    """Run each work in a fork. Each starts CUDA itself, since a started one does not fork."""
    if sys.platform == "win32":
        raise NotImplementedError
    pipes = selectors.DefaultSelector()
    for place, work in works.items():
        reader, writer = os.pipe()
        if not (pid := os.fork()):
            _serve_fork(work, writer)
        os.close(writer)
        pipes.register(reader, selectors.EVENT_READ, (place, pid))
    unread = dict.fromkeys(works, b"")
    while pipes.get_map():
        for pipe, _ in pipes.select():
            place, pid = pipe.data
            if chunk := os.read(pipe.fd, 65536):
                *lines, unread[place] = (unread[place] + chunk).split(b"\n")
                yield from (channel.unpack(line) for line in lines if line)
                continue
            pipes.unregister(pipe.fd)
            # After a job's own `Finished`, this one is not heeded.
            yield DeviceRecord(place, Finished(crash(place.backend, _reap(pid))))


def _serve_fork(work: Work, writer: int) -> NoReturn:
    try:
        channel.die_with_parent()
        with os.fdopen(writer, "wb") as pipe:
            for record in work():
                pipe.write(channel.pack(record))
                pipe.flush()
    finally:
        os._exit(channel.OWN_EXIT)


def _reap(pid: int) -> int | None:
    """Return a child's exit status, or None if a wedged driver keeps it from ending."""
    if sys.platform == "win32":
        raise NotImplementedError
    deadline = time.monotonic() + _REAPING_SECONDS
    while time.monotonic() < deadline:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        time.sleep(0.001)
    return None
