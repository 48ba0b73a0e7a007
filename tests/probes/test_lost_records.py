"""Real workers run, and their records are dropped, delayed and cut on the way to the parent."""

import os
import random
import time
from collections import Counter

import pytest

from envlock.model.device_tests import KERNEL_NAMES
from envlock.probes.channel import MARK
from envlock.probes.context import ProbeContext
from envlock.rules.fitness import unfit_gpus
from tests import standin
from tests.support.opencl import platforms

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("ENVLOCK_TEST_SEEDS", 24)))
FAULTS = ("drop", "delay", "time out", "cut and kill", "cut")
NEEDS = ["gpu.count>=1", "opencl.count>=1"]


class Saboteur:
    """It counts each worker's records, and applies `faults[worker, number]` to them."""

    def __init__(self, patch, faults):
        self.counts, self.applied, self._faults = Counter(), [], faults
        start = ProbeContext.worker

        def worker(context, probe, target, *arguments, **options):
            started = start(context, probe, target, *arguments, **options)
            child, lines = started.child, started.child.lines
            child.lines = lambda: self._spoil(f"{probe} {target}", child, lines)
            return started

        patch.setattr(ProbeContext, "worker", worker)

    def _spoil(self, worker, child, lines):
        for line in lines():
            if not line.startswith(MARK):
                continue
            self.counts[worker] += 1
            if fault := self._faults.get((worker, self.counts[worker])):
                self.applied.append(fault)
            if fault == "delay":
                time.sleep(0.3)
            if fault == "drop":
                # The parent may now wait for that record, and need not wait long.
                child.deadline = min(child.deadline, time.monotonic() + 2)
            elif fault == "time out":
                child.timed_out = True
                return
            elif fault == "cut and kill":
                child.kill()
                yield line[: len(line) // 2]
                return
            else:
                yield line[: len(line) * 3 // 4] + b"\n" if fault == "cut" else line


def proven(snapshot, backend, position, depth):
    """Say whether a device has every result, without asking the plan."""
    owed = {*KERNEL_NAMES, "memory"} if depth == "full" else set(KERNEL_NAMES)
    if (backend, depth) == ("cuda", "full") and len(snapshot.gpus) > 1:
        owed.add("peer-copy")
    runs = [run for run in snapshot.kernels if run.place == (backend, position)]
    runs = [run for run in runs if not run.is_untried]
    device = (snapshot.gpus if backend == "cuda" else snapshot.opencl)[position]
    measured = depth != "full" or any(name.endswith(".gflops") for name in device.values)
    return measured and {run.name for run in runs if run.status == "ok"} == owed


_counts = {}


@pytest.fixture
def check(check_with, monkeypatch, tmp_path):
    env = platforms("pocl") | standin.machine(tmp_path, ["H100", "H100"])

    def check(depth, faults):
        with monkeypatch.context() as patch:
            saboteur = Saboteur(patch, faults)
            return check_with(env, require=NEEDS, depth=depth), saboteur

    return check


@pytest.mark.parametrize("seed", SEEDS)
def test_no_pass_without_every_result_and_no_blame_without_proof(check, seed):
    chance, depth = random.Random(seed), "full" if seed % 4 == 3 else "kernels"
    if depth not in _counts:
        result, saboteur = check(depth, {})
        assert result.verdict == "pass"
        _counts[depth] = saboteur.counts
    records = sorted(
        (worker, n + 1) for worker, count in _counts[depth].items() for n in range(count)
    )
    faults = {
        record: chance.choice(FAULTS) for record in chance.sample(records, chance.randint(1, 3))
    }

    result, saboteur = check(depth, faults)
    snapshot = result.snapshot
    assert saboteur.applied
    gpus = [proven(snapshot, "cuda", n, depth) for n in range(len(snapshot.gpus))]
    if result.verdict == "pass":
        assert gpus and all(gpus) and proven(snapshot, "opencl", 0, depth), faults
    if set(saboteur.applied) == {"delay"}:
        assert result.verdict == "pass", faults
    assert result.verdict != "rejected", (faults, result.findings)
    assert [finding for finding in result.findings if finding.fault == "machine"] == [], faults
    if depth == "kernels":
        assert len(result.snapshot.gpus) - len(unfit_gpus(result)) <= sum(gpus), faults
