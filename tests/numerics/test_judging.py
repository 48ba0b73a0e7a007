"""Fingerprints are judged against a lock, and stored in one."""

from dataclasses import replace

import pytest

from envlock.model.errors import InputError
from envlock.model.facts import Level
from envlock.model.lock import Lock
from envlock.model.numerics import Fingerprint, Operation
from envlock.project.lock import format_lock, parse_machines
from envlock.rules.judge import judge
from tests.support.snapshots import needing, raised, snapshot_of


def taken(device=None, *, other="", **fields):
    """A fingerprint in which the operation `other` has other bits."""
    operations = tuple(
        Operation(name, "ok", ("b" if name == other else "a") * 16, (2.0, 1e-05, -3.5))
        for name in ("random numbers", "training")
    )
    return replace(Fingerprint("torch", device, repeated=True, operations=operations), **fields)


CPU, GPU = taken(), taken(0)
TIMING = {"settings": {"autotuning": "True"}}
CASES = {
    "the same": ([CPU, GPU], [CPU, GPU], "pass", []),
    "the CPU": ([CPU], [taken(other="training")], "rejected", ["error"]),
    "the GPU": ([GPU], [taken(0, other="training")], "rejected", ["error"]),
    "the CPU beside a GPU": ([CPU, GPU], [taken(other="training"), GPU], "pass", ["warning"]),
    "its random numbers": ([CPU, GPU], [taken(other="random numbers"), GPU], "rejected", ["error"]),
    "autotuning": ([taken(0, **TIMING)], [taken(0, other="training")], "pass", ["warning"]),
    "a GPU, once": ([GPU], [taken(0, other="training", repeated=False)], "pass", ["warning"]),
    "other operations": ([taken(version=0)], [taken(other="training")], "pass", []),
    "no result": ([CPU], [], "undetermined", []),
    "a busy GPU": ([GPU], [taken(0, operations=(), cause="busy")], "undetermined", []),
    "a sibling's": ([GPU], [taken(0, operations=(), cause="not-ours", detail="x")], "pass", []),
    "an unlocked GPU times out": ([CPU], [CPU, taken(0, cause="timeout")], "pass", ["warning"]),
    "an unlocked CPU times out": ([], [taken(cause="timeout")], "undetermined", []),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_against_a_lock(case):
    locked, found, verdict, severities = CASES[case]
    needs = needing(lock=Lock(snapshot_of(numerics=locked)), depth="full")
    result = judge(snapshot_of({"gpu.count": 0}, numerics=found), needs)
    assert (result.verdict, [f.severity.value for f in result.findings]) == (verdict, severities)


@pytest.mark.parametrize(("match", "severity"), [(Level.WARN, "warning"), (Level.RUNS, "note")])
def test_a_lower_match_does_not_reject(match, severity):
    needs = needing(lock=Lock(snapshot_of(numerics=[CPU]), match), depth="full")
    found = snapshot_of({"gpu.count": 0}, numerics=[taken(other="training")])
    assert raised(judge(found, needs)) == [f"{severity}[lock-drift]"]


def test_a_lock_keeps_them():
    text = format_lock(Lock(snapshot_of(numerics=[CPU, taken(0, **TIMING)])))
    assert parse_machines(text, "envlock.lock")[0].snapshot.numerics == [CPU, taken(0, **TIMING)]


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("aaaa ", "a "), ("-3.5", "1e+999"), ('"torch"', "3"), ("repeated = true", "training2 = 4")],
)
def test_a_damaged_table_is_named(right, wrong):
    text = format_lock(Lock(snapshot_of(numerics=[CPU]))).replace(right, wrong)
    with pytest.raises(InputError, match=r"damaged: `numerics\[0\]"):
        parse_machines(text, "envlock.lock")
