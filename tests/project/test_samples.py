"""What users have stored opens whole. The samples never change; a new version adds its own."""

import json

import pytest

from envlock.model import result, snapshot
from envlock.project import lock, matrix
from envlock.project.lock_edits import read_stored
from envlock.project.syntax import parse_toml
from envlock.sources import parse_source
from tests.support.needs import ROOT

SAMPLES = ROOT / "tests/samples"


def holds(now, stored):
    """Whether all that was stored is still there; a later release may add keys."""
    if isinstance(stored, dict):
        return all(key in now and holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(holds, now, stored))
    return now == stored


def test_each_format_version_has_a_sample():
    formats = {
        "lock": lock,
        "matrix": matrix,
        "snapshot": snapshot,
        "result": result,
        "report": result,
    }
    stems = {path.stem for path in SAMPLES.iterdir()}
    for name, module in formats.items():
        assert {f"{name}-{version}" for version in range(1, module.VERSION + 1)} <= stems


@pytest.mark.parametrize(
    "name", ["snapshot-1.json", "result-1.json", "report-1.md", "report-1-packed.md"]
)
def test_version_1_of_a_snapshot(name):
    stored = json.loads((SAMPLES / "snapshot-1.json").read_text())
    read = parse_source((SAMPLES / name).read_text(encoding="utf-8"), name)
    assert holds(read.to_dict(), stored) and read.remarks == []


def test_version_1_of_a_lock():
    text = (SAMPLES / "lock-1.toml").read_text()
    rewritten = lock.format_lock(lock.parse_machines(text, "sample")[0])
    assert holds(parse_toml(rewritten, "rewritten"), parse_toml(text, "sample"))


def test_version_2_of_a_lock():
    text = (SAMPLES / "lock-2.toml").read_text()
    cluster, laptop = lock.parse_machines(text, "sample")
    assert (cluster.machine, len(cluster.snapshot.kernels), laptop.snapshot.gpus) == (
        "cluster",
        2,
        [],
    )
    rewritten = read_stored(text, "sample").with_machine(cluster).with_machine(laptop).text()
    assert holds(parse_toml(rewritten, "rewritten"), parse_toml(text, "sample"))
