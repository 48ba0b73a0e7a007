import ctypes
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from envlock.model.request import Request
from envlock.probes.channel import MARK, WorkerStep
from envlock.probes.context import ProbeContext


def work(fault):
    yield "before"
    yield WorkerStep(fault)
    if fault == "noise":
        os.write(1, b"\xff" * 200_000 + b"\n" + MARK + b"junk\nno end of line")
    elif fault == "crash":
        ctypes.string_at(0)
    elif fault == "exit":
        os._exit(0)
    elif fault.startswith("SIG"):
        os.kill(os.getpid(), getattr(signal, fault))
    elif fault == "error":
        raise RuntimeError("bad luck")
    elif fault == "hang":
        yield subprocess.Popen(["sleep", "600"]).pid
        time.sleep(600)
    yield "after"


def run(fault, timeout=60):
    context = ProbeContext(Request(timeout=timeout))
    worker = context.worker("demo", "tests.probes.test_context:work", fault)
    try:
        return list(worker), worker.failure
    finally:
        context.close()


def test_what_a_driver_prints_does_not_reach_the_channel():
    assert run("noise") == (["before", "after"], None)


@pytest.mark.parametrize(
    ("fault", "kind", "detail"),
    [("crash", "crash", "SIGSEGV"), ("exit", "crash", "status 0"), ("error", "error", "bad luck")],
)
def test_a_fault_keeps_what_came_before_and_names_the_step(fault, kind, detail):
    records, failure = run(fault)
    assert (records, failure.kind, failure.step) == (["before"], kind, fault)
    assert detail in failure.detail


@pytest.mark.parametrize(
    ("fault", "proves"),
    [("SIGSEGV", True), ("SIGABRT", True), ("exit", True), ("SIGKILL", False), ("SIGTERM", False)],
)
def test_a_signal_from_outside_proves_no_fault(fault, proves):
    assert run(fault)[1].proves_fault is proves


def test_a_hung_worker_is_ended_with_all_that_it_started():
    (_, grandchild), failure = run("hang", timeout=6)
    assert (failure.kind, failure.step) == ("timeout", "hang")
    _, alive = psutil.wait_procs([psutil.Process(p) for p in psutil.pids() if p == grandchild], 2)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def test_workers_import_nothing_from_the_project(tmp_path, monkeypatch):
    for name in ("pickle", "psutil", "sitecustomize"):
        (tmp_path / f"{name}.py").write_text("open('ran', 'w').close(); raise SystemExit")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])
    assert run("none") == (["before", "after"], None)
    assert not (tmp_path / "ran").exists()
