"""A worker's end is judged by the signal that caused it, whatever the worker printed last."""

import os
import signal

import pytest

from envlock.model.readings import Readings
from envlock.model.request import Request
from envlock.model.runs import Place
from envlock.model.snapshot import Snapshot
from envlock.probes import planner, runner
from envlock.probes.backends import DeviceRecord
from envlock.probes.channel import WorkerStep
from envlock.probes.context import ProbeContext
from tests.support.stores import make_lmdb, visit

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")

DYING_WORKER = "tests.probes.test_crashes:die"


def die(record, sent, printed):
    yield record
    os.write(2, f"the driver installs no handler for {printed}\n".encode())
    os.kill(os.getpid(), getattr(signal, sent))


@pytest.mark.parametrize(
    ("sent", "printed", "status"),
    [("SIGSEGV", "SIGKILL", "failed"), ("SIGKILL", "SIGSEGV", "skipped")],
)
def test_a_device_worker_is_judged_by_its_signal(sent, printed, status):
    context, snapshot = ProbeContext(Request()), Snapshot(opencl=[Readings()])
    place = Place("opencl", 0)
    try:
        jobs = planner.plan(context, snapshot, place)
        step = DeviceRecord(place, WorkerStep("copy"))
        worker = context.worker("opencl", DYING_WORKER, step, sent, printed)
        runner.run(context, snapshot, worker, jobs)
    finally:
        context.close()
    run = snapshot.kernels[0]
    assert (run.name, run.status) == ("copy", status)
    assert run.detail.endswith(printed)


@pytest.mark.parametrize(
    ("sent", "printed", "cause"),
    [("SIGSEGV", "SIGKILL", "damaged"), ("SIGKILL", "SIGSEGV", "unknown")],
)
def test_a_data_worker_is_judged_by_its_signal(sent, printed, cause, monkeypatch):
    start = ProbeContext.worker

    def worker(context, probe, *_, **options):
        return start(context, probe, DYING_WORKER, {"kind": "lmdb"}, sent, printed, **options)

    monkeypatch.setattr(ProbeContext, "worker", worker)
    (problem,) = visit(make_lmdb("store"))[0].problems
    assert problem.cause == cause
    assert problem.detail.endswith(printed)
