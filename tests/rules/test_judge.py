import importlib
import inspect
import pkgutil
from dataclasses import replace
from typing import get_type_hints

import pytest

from envlock import rules
from envlock.model.device_tests import KERNEL_NAMES
from envlock.model.finding_kinds import KINDS
from envlock.model.needs import Needs
from envlock.model.packages import PackageScan
from envlock.model.request import DeviceChoice
from envlock.model.runs import KernelRun, ProbeFailure
from envlock.model.snapshot import Snapshot
from envlock.rules.judge import all_rules, judge
from envlock.rules.narrowing import narrowed
from tests.support.snapshots import GTX_1080, H100, needing, raised, snapshot_of

WRONG = KernelRun("cuda", 1, "matmul", "wrong")


def test_each_kind_explains_only_later_kinds():
    for kind in KINDS.values():
        assert all(KINDS[symptom].rank > kind.rank for symptom in kind.explains), kind.id


def test_no_rule_is_left_off_its_list():
    found = pkgutil.walk_packages(rules.__path__, "envlock.rules.")
    modules = [importlib.import_module(module.name) for module in found]
    written = {
        function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isgeneratorfunction)
        if not name.startswith("_")
        and list(get_type_hints(function).values())[:-1] == [Snapshot, Needs]
    }
    assert written == set(all_rules())


def test_a_cause_absorbs_its_symptoms():
    (finding,) = judge(snapshot_of(gpus=[]), needing("gpu.count>=1", "gpu.memory>=8 GB")).findings
    assert (finding.id, finding.explains) == ("no-gpu", ("requirement-unmet",))


@pytest.mark.parametrize(
    ("faulty", "expected"),
    [(1, ["error[gpu-unhealthy]"]), (0, ["error[gpu-unhealthy]", "error[kernel-wrong]"])],
)
def test_a_cause_absorbs_nothing_of_another_device(faulty, expected):
    gpus = [H100 | {"gpu.ecc_errors": int(n == faulty)} for n in range(2)]
    assert raised(judge(snapshot_of(gpus=gpus, kernels=[WRONG]), needing())) == expected


def test_an_ignored_cause_stays_as_a_note_and_hides_no_symptom():
    needs = needing("gpu.count>=1")
    needs = replace(needs, matrix=replace(needs.matrix, ignore={"no-gpu": "a login node"}))
    result = judge(snapshot_of(gpus=[]), needs)
    assert raised(result) == ["error[requirement-unmet]", "note[no-gpu]"]
    assert result.findings[1].evidence[-1] == "ignored: a login node"


@pytest.mark.parametrize(
    ("failure", "verdict", "strictly"),
    [
        (ProbeFailure("cuda", "timeout", "cuInit"), "undetermined", "rejected"),
        (ProbeFailure("cuda", "crash", "launch", device=0), "rejected", "rejected"),
        (ProbeFailure("tools", "timeout"), "pass", "rejected"),
    ],
)
def test_a_failed_probe(failure, verdict, strictly):
    snapshot = snapshot_of(gpus=[H100], failures=[failure])
    assert [judge(snapshot, needing(strict=s)).verdict for s in (False, True)] == [
        verdict,
        strictly,
    ]


COMPUTED = [KernelRun("host", None, name, "ok") for name in KERNEL_NAMES]
TIMEOUTS = {
    "the Python": ("python", {}, {}, "undetermined"),
    "the packages": ("packages", {"kernels": COMPUTED}, {}, "undetermined"),
    "the list of GPUs": ("nvml", {}, {}, "undetermined"),
    "everything before a command": ("python", {}, {"has_command": True}, "undetermined"),
    "a Python that no script needs": (
        "python",
        {"kernels": COMPUTED},
        {"has_command": True},
        "pass",
    ),
    "the worker, after its scan": ("packages", {"package_scans": [PackageScan(9)]}, {}, "pass"),
    "an OpenCL that nothing needs": ("opencl", {}, {}, "pass"),
}


@pytest.mark.parametrize("case", TIMEOUTS)
def test_a_timeout_is_no_pass_where_it_leaves_out_basic_evidence(case):
    probe, records, options, verdict = TIMEOUTS[case]
    snapshot = snapshot_of(gpus=[], failures=[ProbeFailure(probe, "timeout")], **records)
    assert judge(snapshot, needing(**options)).verdict == verdict


def test_a_needed_gpu_that_envlock_could_not_try_is_no_pass():
    snapshot = snapshot_of(gpus=[H100], failures=[ProbeFailure("cuda", "error", device=0)])
    assert judge(snapshot, needing()).verdict == "pass"
    assert judge(snapshot, needing("gpu.count>=1")).verdict == "undetermined"


def test_a_saved_snapshot_is_narrowed_to_the_chosen_devices():
    snapshot = snapshot_of(gpus=[H100, GTX_1080], kernels=[WRONG])

    def verdict(**options):
        needs = needing(**options)
        return judge(narrowed(snapshot, needs), needs).verdict

    assert verdict(device=DeviceChoice(cuda=(0,))) == "pass"
    assert verdict(device=DeviceChoice(cuda=(1,))) == "rejected"
    assert verdict(device=DeviceChoice(cuda=(0, 5))) == "rejected"
