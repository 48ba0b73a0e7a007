"""A forked worker is as a new one would be, and none is forked where it could not be."""

import json
import subprocess
import sys

import pytest

from tests.support.command import environment
from tests.support.needs import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")

WORK = """
import os, signal, sys, time

def describe():
    print("a driver's noise")
    yield {
        "is_fork": "only_in_the_parent" in sys.modules,
        "variables": [os.environ.get(name) for name in ("ADDED", "DROPPED", "LD_LIBRARY_PATH")],
        "path": sys.path,
        "leads_a_session": os.getsid(0) == os.getpid(),
        "signals": [str(signal.getsignal(15)), list(signal.pthread_sigmask(signal.SIG_BLOCK, []))],
        "files": len(os.listdir("/proc/self/fd")),
    }

def seen_by_another_envlock():
    from envlock.probes.gpus.processes import identify
    yield identify(os.getpid()).name

def crash():
    yield "before"
    os.kill(os.getpid(), signal.SIGSEGV)

def hang():
    yield "before"
    time.sleep(600)
"""
PARENT = """
import json, os, signal, sys, threading, time
sys.path[:0] = [os.path.abspath("lib"), {root!r}]
sys.modules["only_in_the_parent"] = sys
signal.signal(signal.SIGTERM, lambda *_: None)
os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
from envlock.model.request import Request
from envlock.probes.context import ProbeContext
from envlock.probes.forks import waiting_forks
{before}
with waiting_forks({count}) as forks:
    context = ProbeContext(Request(timeout=100), forks=forks)
    worker = context.worker("demo", "work:{job}", env=dict(ADDED="1", DROPPED=None))
    records = [next(iter(worker))]
    if "{job}" == "hang":
        worker.child.deadline = time.monotonic()
    worker.wait()
    context.close()
try:
    os.wait()
except ChildProcessError:
    print(json.dumps([*records, worker.failure and [worker.failure.kind, worker.failure.signal]]))
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/work.py").write_text(WORK)

    def run(job="describe", count=3, env=None, before=""):
        """Return the worker's record and failure, once the parent has no child left."""
        code = PARENT.format(root=str(ROOT), job=job, count=count, before=before)
        plain = {name: None for name in environment() if name.startswith(("PYTHON", "LD_"))}
        env = environment(plain | {"DROPPED": "1"} | (env or {}))
        argv = [sys.executable, "-c", code]
        return json.loads(
            subprocess.check_output(argv, env=env, stdin=subprocess.DEVNULL, timeout=200)
        )

    return run


def test_a_fork_differs_from_a_new_python_only_in_its_imports(run):
    (forked, failure), (new, _) = run(), run(count=0)
    assert (forked.pop("is_fork"), new.pop("is_fork"), failure) == (True, False, None)
    assert forked == new and forked["variables"] == ["1", None, None]


@pytest.mark.parametrize("count", [1, 0])
def test_a_worker_on_a_gpu_is_not_taken_for_another_job(run, count):
    assert run("seen_by_another_envlock", count) == ["JOB", None]


@pytest.mark.parametrize(
    ("job", "failure"), [("crash", ["crash", "SIGSEGV"]), ("hang", ["timeout", ""])]
)
def test_a_fork_that_fails_keeps_its_records_and_leaves_no_process(run, job, failure):
    assert run(job) == ["before", failure]


NO_FORK = {
    "the loader has read a relative folder": {"env": {"LD_LIBRARY_PATH": "/usr/lib:lib"}},
    "a hook may have run": {"env": {"PYTHONPATH": "/nowhere"}},
    "warnings are errors": {"env": {"PYTHONWARNINGS": "error::UserWarning"}},
    "a thread runs": {"before": "threading.Thread(target=signal.pause, daemon=True).start()"},
}


@pytest.mark.parametrize("case", NO_FORK)
def test_a_new_python_starts_where_a_fork_would_differ(run, case):
    record, failure = run(**NO_FORK[case])
    assert (record["is_fork"], failure) == (False, None)
    assert record["variables"][2] in (None, "/usr/lib")
