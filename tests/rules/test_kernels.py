import pytest

from envlock.model.device_tests import KERNEL_NAMES
from envlock.model.findings import Finding, StatusLine, Undetermined
from envlock.model.request import DeviceChoice
from envlock.model.runs import Cause, DevicePlan, KernelRun, ProbeFailure
from envlock.rules import failures, kernels
from tests.support.snapshots import H100, needing, raised, snapshot_of

CPU = {"opencl.id": "0.0", "opencl.type": "cpu", "opencl.device": "Xeon"}
GPU = {"opencl.id": "1.0", "opencl.type": "gpu", "opencl.device": "Pitcairn"}
RULES = (*kernels.RULES, failures.left_unknown)
OWN = CPU | {"opencl.own": True}
OPENCL = needing("opencl.count>=1")


def suite(backend, device, **statuses):
    named = dict.fromkeys(KERNEL_NAMES, "ok") | statuses
    return [
        KernelRun(backend, device, name, status, detail="" if status == "ok" else "why")
        for name, status in named.items()
    ]


def said(kind, runs, needs=None, **parts):
    snapshot = snapshot_of(kernels=runs, **{"gpus": [H100] * 2, "opencl": [CPU, GPU]} | parts)
    judgements = [each for rule in RULES for each in rule(snapshot, needs or needing())]
    return [judgement for judgement in judgements if isinstance(judgement, kind)]


def lines(runs, needs=None, **parts):
    return [(each.ran, each.text) for each in said(StatusLine, runs, needs, **parts)]


SEVERITIES = {
    "a GPU that the job gets": ("cuda", 1, needing(), "error", "gpu:1", "machine"),
    "OpenCL, not named": ("opencl", 1, needing(), "warning", "opencl:1", "machine"),
    "the default OpenCL device": ("opencl", 1, OPENCL, "error", "opencl:1", "machine"),
    "another OpenCL device": ("opencl", 0, OPENCL, "warning", "opencl:0", "machine"),
    "the chosen one": (
        *("opencl", 0, needing(device=DeviceChoice(opencl="0.0"))),
        *("error", "opencl:0", "machine"),
    ),
    "a framework on a GPU": ("torch", 0, needing(), "error", "gpu:0", "setup"),
    "a framework on the CPU": ("jax", None, needing(), "error", "host", "setup"),
    "a back end of a later release": ("hip", 0, needing(), "error", "gpu:0", "machine"),
    "the host": ("host", None, needing(), "warning", "host", "machine"),
    "a GPU that the source does not list": ("cuda", 9, needing(), "error", "gpu:9", "machine"),
    "an unlisted OpenCL device": ("opencl", -3, OPENCL, "warning", "opencl:-3", "machine"),
}


@pytest.mark.parametrize("status", ["wrong", "flaky", "failed"])
@pytest.mark.parametrize("case", SEVERITIES)
def test_severity_follows_need(case, status):
    backend, device, needs, *expected = SEVERITIES[case]
    (finding,) = said(Finding, suite(backend, device, matmul=status, train=status), needs)
    assert finding.id == f"kernel-{status}"
    assert [finding.severity.value, finding.about, finding.fault] == expected
    assert finding.summary.endswith("matmul and train")


def test_envlocks_own_device_gives_only_notes():
    found = said(Finding, suite("opencl", 0, train="wrong"), OPENCL, opencl=[OWN])
    assert raised(found) == ["note[kernel-wrong]"]


def test_one_finding_for_each_device_and_kind():
    runs = suite("cuda", 0, memory="wrong", copy="flaky") + suite("cuda", 1, train="wrong")
    assert [(each.id, each.about) for each in said(Finding, runs)] == [
        ("kernel-flaky", "gpu:0"),
        ("kernel-wrong", "gpu:0"),
        ("kernel-wrong", "gpu:1"),
    ]


def test_the_fix_names_a_device_that_passed():
    (finding,) = said(Finding, suite("cuda", 0, train="wrong") + suite("cuda", 1))
    assert "`export CUDA_VISIBLE_DEVICES=1`" in finding.fix
    (finding,) = said(Finding, suite("opencl", 0) + suite("opencl", 1, train="wrong"))
    assert "opencl:0.0 (Xeon)" in finding.fix
    unproven = suite("opencl", 0, train="skipped") + suite("opencl", 1, train="wrong")
    assert "Xeon" not in said(Finding, unproven)[0].fix


ALL_SKIPPED = dict.fromkeys(KERNEL_NAMES, "skipped")
LINES = {
    "every GPU": (suite("cuda", 0) + suite("cuda", 1), [(True, "6 of 6 correct on each GPU")]),
    "one is wrong": (
        suite("cuda", 0, train="wrong") + suite("cuda", 1),
        [(True, "6 of 6 correct on GPU 1")],
    ),
    "one is busy": (
        suite("cuda", 0) + suite("cuda", 1, **ALL_SKIPPED),
        [(True, "6 of 6 correct on GPU 0"), (False, "all on GPU 1: why")],
    ),
    "cut short": (
        suite("opencl", 0, **ALL_SKIPPED | {"copy": "ok", "reduce": "ok", "train": "ok"}),
        [
            (True, "copy, reduce and train correct on opencl:0.0"),
            (False, "arithmetic, matmul and convolution on opencl:0.0: why"),
            (False, "neither CUDA nor OpenCL reaches the GPU; its maker's OpenCL driver would"),
        ],
    ),
    "full depth": (
        [
            *suite("cuda", 0),
            KernelRun("cuda", 0, "memory", "ok", detail="70 GiB tested"),
            *(KernelRun("torch", on, name, "ok") for on in (None, 0) for name in ("a", "b")),
        ],
        [
            (True, "6 of 6 correct on GPU 0"),
            (True, "memory correct (70 GiB tested) on GPU 0"),
            (True, "2 of 2 correct in torch on the CPU and GPU 0"),
        ],
    ),
}


@pytest.mark.parametrize("case", LINES)
def test_what_was_checked(case):
    runs, expected = LINES[case]
    assert lines(runs) == expected


@pytest.mark.parametrize(
    ("needs", "parts", "words"),
    [
        (needing(depth="facts"), {}, "--depth facts"),
        (needing(), {"live": False}, "the source records none"),
        (needing(), {}, "no device was reached"),
        (needing(), {"not_run": {"kernels": "the probe's reason"}}, "the probe's reason"),
    ],
)
def test_why_no_kernel_ran(needs, parts, words):
    ((ran, text),) = lines([], needs, **parts)
    assert not ran and words in text


@pytest.mark.parametrize(
    ("device", "needs", "gaps"),
    [
        (1, OPENCL, 1),
        (None, OPENCL, 1),
        (0, OPENCL, 0),
        (1, needing(), 0),
    ],
)
def test_a_timeout_is_undetermined_only_on_the_device_in_use(device, needs, gaps):
    failed = [ProbeFailure("opencl", "timeout", "train", device=device)]
    assert len(said(Undetermined, [], needs, failures=failed)) == gaps
    assert said(Undetermined, [], needs, failures=failed, live=False) == []


GPUS = needing("gpu.count>=1")
MI210 = {"gpu.name": "Pitcairn", "gpu.vendor": "amd"}
# The place whose last planned test has no result, the needs, other parts, and whether it is a gap.
UNREACHED = {
    "a needed GPU": (("cuda", 1), GPUS, {}, True),
    "a GPU that nothing asks for": (("cuda", 1), needing(), {}, False),
    "a saved snapshot": (("cuda", 1), GPUS, {"live": False}, True),
    "the OpenCL device in use": (("opencl", 1), OPENCL, {}, True),
    "another OpenCL device": (("opencl", 0), OPENCL, {}, False),
    "OpenCL beside CUDA": (("opencl", 1), GPUS, {}, False),
    "a card that only OpenCL reaches": (("opencl", 1), GPUS, {"gpus": [MI210]}, True),
    "envlock's own device": (("opencl", 0), OPENCL, {"opencl": [OWN]}, False),
    "the host": (("host", None), GPUS, {}, False),
    "a framework, which only full depth runs": (("torch", None), needing(), {}, True),
}


@pytest.mark.parametrize("last", ["missing", "skipped"])
@pytest.mark.parametrize("case", UNREACHED)
def test_a_planned_test_with_no_result_is_a_gap_where_its_device_is_needed(case, last):
    place, needs, parts, is_gap = UNREACHED[case]
    runs = suite(*place, train="skipped")[: -1 if last == "missing" else None]
    plan = [DevicePlan(*place, KERNEL_NAMES)]
    assert len(said(Undetermined, runs, needs, plan=plan, **parts)) == is_gap
    assert not any("5 of 5" in text for _, text in lines(runs, needs, plan=plan, **parts))
    assert said(Undetermined, runs, needs, **parts) == [], "a snapshot with no plan owes nothing"


@pytest.mark.parametrize("cause", [*Cause.BY_DESIGN, Cause.NO_MEMORY, "a later release's"])
def test_only_a_skip_by_design_is_a_result(cause):
    runs = [KernelRun("cuda", 0, "copy", "skipped", cause=cause)]
    gaps = said(Undetermined, runs, GPUS, plan=[DevicePlan("cuda", 0, ("copy",))])
    assert bool(gaps) is (cause not in Cause.BY_DESIGN)


@pytest.mark.parametrize(("gpu", "gaps"), [(H100, 1), (H100 | {"gpu.gflops": 400}, 0)])
def test_a_measurement_is_owed_its_fact(gpu, gaps):
    assert (
        len(said(Undetermined, [], GPUS, gpus=[gpu], plan=[DevicePlan("cuda", 0, ("speed",))]))
        == gaps
    )


def test_what_an_error_left_undone_is_no_second_cause():
    runs, plan = suite("cuda", 0, copy="failed")[:1], [DevicePlan("cuda", 0, KERNEL_NAMES)]
    assert said(Undetermined, runs, GPUS, plan=plan) == []
