from dataclasses import replace

import pytest

from envlock.model.data import DataStore
from envlock.model.facts import Level
from envlock.model.findings import Finding, StatusLine, Undetermined
from envlock.model.needs import Needs
from envlock.model.runs import KernelRun
from envlock.model.script import Script
from envlock.model.values import UNKNOWN
from envlock.rules.drift import lock_drift
from tests.support.machines import TRAINER, lock_of, machine
from tests.support.snapshots import GTX_1080, H100

H200 = H100 | {"gpu.name": "NVIDIA H200"}
CHANGES = {
    "platform": (machine({"cpu.arch": "aarch64"}), Level.RUNS),
    "GPU architecture": (machine(gpus=[H100, GTX_1080]), Level.RUNS),
    "a framework's major version": (machine({"package.numpy": "1.26.4"}), Level.RUNS),
    "Python's feature release": (machine({"python.version": "3.13.0"}), Level.RUNS),
    "a framework is gone": (machine({"package.numpy": None}), Level.RUNS),
    "GPU model": (machine(gpus=[H200, H200]), Level.RESULTS),
    "GPU count": (machine(gpus=[H100]), Level.RESULTS),
    "a framework's patch": (machine({"package.numpy": "2.1.4"}), Level.RESULTS),
    "a local tag": (machine({"package.torch": "2.7.0+cu128"}), Level.RESULTS),
    "a variable is set": (machine({"env.NVIDIA_TF32_OVERRIDE": "0"}), Level.RESULTS),
    "a variable is unset": (machine({"env.CUBLAS_WORKSPACE_CONFIG": None}), Level.RESULTS),
    "kernel digest": (machine(digest="1:bbbb"), Level.RESULTS),
    "data": (machine(data="f2"), Level.RESULTS),
    "kernel release": (machine({"os.kernel": "6.8.0-52"}), Level.EXACT),
    "another package": (machine({"package.tqdm": "5.0"}), Level.EXACT),
    "a new package": (machine({"package.rich": "1"}), Level.EXACT),
    "another commit": (machine(package_sources=[replace(TRAINER, revision="b" * 40)]), Level.EXACT),
    "MATLAB arrives": (machine({"matlab.release": "R2024a"}), Level.EXACT),
}
SAME = {
    "nothing": machine(),
    "another suite's digests": machine(digest="2:bbbb"),
    "envlock's own version": machine({"package.envlock-gpu": "9"}),
    "a mirror of the repository": machine(
        package_sources=[replace(TRAINER, location="https://m.example")]
    ),
    "what is not locked": machine({"env.LD_LIBRARY_PATH": "/x", "memory.total": 1}),
}


def said(snapshot, match, kind=Finding, **options):
    needs = Needs(lock=lock_of(machine(), match), **options)
    return [each for each in lock_drift(snapshot, needs) if isinstance(each, kind)]


@pytest.mark.parametrize("case", CHANGES)
def test_each_level_rejects_its_own_changes_and_graver_ones(case):
    snapshot, level = CHANGES[case]
    gravest = {match: min(f.severity.order for f in said(snapshot, match)) for match in Level}
    error, warning, note = range(3)
    expected = {match: error if level <= match else note for match in Level}
    assert gravest == expected | {Level.WARN: warning if level <= Level.RESULTS else note}


@pytest.mark.parametrize("case", SAME)
def test_no_drift(case):
    assert said(SAME[case], Level.EXACT, Finding | Undetermined) == []


IMPORTED = {
    "changed": ({"package.tqdm": "5.0"}, "tqdm", Level.RESULTS, ["warning"]),
    "removed": ({"package.tqdm": None}, "tqdm", Level.RESULTS, ["warning"]),
    "under a lock that only warns": ({"package.tqdm": "5.0"}, "tqdm", Level.WARN, ["warning"]),
    "beside one that is not": (
        {"package.tqdm": "5.0", "package.rich": "1"}, "tqdm", Level.RESULTS, ["warning", "note"]
    ),
    "added": ({"package.rich": "1"}, "rich", Level.RESULTS, ["note"]),
    "another is imported": ({"package.tqdm": "5.0"}, "rich", Level.RESULTS, ["note"]),
    "results do not count": ({"package.tqdm": "5.0"}, "tqdm", Level.RUNS, ["note"]),
    "everything counts": ({"package.tqdm": "5.0"}, "tqdm", Level.EXACT, ["error"]),
    "unchanged": ({}, "tqdm", Level.RESULTS, []),
}  # fmt: skip


@pytest.mark.parametrize("case", IMPORTED)
def test_a_package_that_the_script_imports(case):
    facts, imported, match, expected = IMPORTED[case]
    snapshot = replace(machine(facts), scripts=[Script("train.py", imported=(imported,))])
    assert [finding.severity for finding in said(snapshot, match)] == expected


@pytest.mark.parametrize(("fact", "is_cleared"), [("package.tqdm", False), ("os.kernel", True)])
def test_results_are_not_cleared_beside_a_changed_package(fact, is_cleared):
    text = "\n".join(line.text for line in said(machine({fact: "7.0"}), Level.RESULTS, StatusLine))
    assert ("affects results" in text) is is_cleared
    assert ("the change in tqdm" in text) is not is_cleared


def test_an_unknown_fact_is_undetermined_only_at_a_rejecting_level():
    snapshot = machine({"torch.cuda": UNKNOWN, "os.kernel": UNKNOWN})
    assert said(snapshot, Level.RESULTS) == []
    assert [gap.reason for gap in said(snapshot, Level.RESULTS, Undetermined)] == ["torch.cuda"]
    assert said(snapshot, Level.WARN, Undetermined) == []


def test_digests_of_skipped_kernels_show_as_not_run():
    snapshot = replace(machine(), kernels=[KernelRun("cuda", 0, "matmul", "skipped")])
    assert said(snapshot, Level.RESULTS, Finding | Undetermined) == []
    lines = [each.text for each in said(snapshot, Level.RESULTS, StatusLine) if not each.ran]
    assert "2 kernel digests had nothing to match" in lines


def with_data(**fingerprints):
    return replace(machine(), data=[DataStore("data/train", fingerprint="f1", **fingerprints)])


QUICK, WIDE = with_data(), with_data(wide_fingerprint="w1")
WHOLE = with_data(wide_fingerprint="w1", full_fingerprint="a1")
NO_PYTHON = replace(machine({"python.version": UNKNOWN}), data=[])
SEEN = {
    "all of it on both sides": (WHOLE, WHOLE, "nothing has changed"),
    "a sample in the lock": (WIDE, WHOLE, "only a part of data/train was compared"),
    "a sample here": (WHOLE, WIDE, "only a part of data/train was compared"),
    "an older release's lock": (QUICK, WIDE, "only a part of data/train was compared"),
    "the data was skipped": (WHOLE, replace(WHOLE, data=[]), "data/train was not compared"),
    "a lock with no Python": (NO_PYTHON, WHOLE, "envlock.lock pins no Python"),
}


@pytest.mark.parametrize("case", SEEN)
def test_no_change_is_claimed_only_of_what_was_compared(case):
    locked, snapshot, words = SEEN[case]
    lines = list(lock_drift(snapshot, Needs(lock=lock_of(locked, Level.EXACT))))
    assert all(isinstance(line, StatusLine) for line in lines)
    text = "\n".join(line.text for line in lines)
    assert words in text
    assert ("nothing has changed" in text) is (words == "nothing has changed")


def test_a_locked_wide_fingerprint_that_is_missing_here_is_undetermined():
    (gap,) = lock_drift(QUICK, Needs(lock=lock_of(WIDE)))
    assert isinstance(gap, Undetermined) and gap.reason == "data.data/train"


@pytest.mark.parametrize(
    ("snapshot", "fix"),
    [
        (machine({"env.NVIDIA_TF32_OVERRIDE": "0"}), "unset NVIDIA_TF32_OVERRIDE"),
        (machine({"env.CUBLAS_WORKSPACE_CONFIG": None}), "export CUBLAS_WORKSPACE_CONFIG=:4096:8"),
        (machine(gpus=[H100] * 4), "export CUDA_VISIBLE_DEVICES=0,1"),
        (machine({"package.rich": "1"}), "pip uninstall --yes rich"),
        (
            machine({"package.torch": "2.8.0", "torch.version": "2.8.0+cu128"}),
            "pip install --no-deps --force-reinstall "
            "--extra-index-url https://download.pytorch.org/whl/cu126 torch==2.7.0+cu126",
        ),
    ],
)
def test_the_fix_undoes_the_drift(snapshot, fix):
    assert {finding.fix for finding in said(snapshot, Level.EXACT)} == {fix}
