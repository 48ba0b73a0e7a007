import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from envlock.model.result import Result
from envlock.model.runs import DevicePlan, KernelRun, ProbeFailure
from envlock.render import labels
from envlock.rules.fitness import fit_opencl_device, unfit_gpus
from tests.support.results import HOSTILE, finding
from tests.support.snapshots import GTX_1080, H100, snapshot_of

KUBERNETES_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
MI250 = {"gpu.name": "AMD Instinct MI250X", "gpu.vendor": "amd", "gpu.gfx": "gfx90a"}
OPENCL_GPU = {"opencl.device": "gfx90a", "opencl.type": "gpu"}


def labels_of(facts=None, findings=(), **parts):
    result = Result("pass", findings, snapshot_of(facts, **parts))
    earned = labels.earned(result.snapshot, unfit_gpus(result), fit_opencl_device(result))
    return set(labels.render(earned, "list").strip().split(","))


def starting(prefix, found):
    return {label.removeprefix(prefix) for label in found if label.startswith(prefix)}


def test_thresholds_stop_at_what_the_machine_has():
    found = labels_of({"driver.cuda": "11.2", "driver.version": "460.32"}, gpus=[GTX_1080] * 3)
    assert starting("gpus-", found) == {"3", "ge-1", "ge-2"}
    assert starting("cc-ge-", found) == {"3.0", "3.5", "5.0", "5.2", "6.0", "6.1"}
    assert starting("vram-ge-", found) == {"4gb", "8gb"}
    assert starting("cuda-ge-", found) == {"11.0", "11.1", "11.2"}
    assert {"gpu", "vendor-nvidia", "model-geforce-gtx-1080", "cc-6.1", "driver-460"} <= found
    assert "mixed-gpus" not in found


def test_a_prohibited_gpu_earns_nothing():
    assert "gpu" not in labels_of(gpus=[H100 | {"gpu.compute_mode": "prohibited"}])


def test_capabilities_compare_as_versions_and_memory_as_cards_are_sold():
    found = labels_of(gpus=[H100 | {"gpu.compute_capability": "12.0", "gpu.memory": "22731 MiB"}])
    assert {"cc-ge-9.0", "cc-ge-12.0", "vram-ge-24gb"} <= found
    assert "vram-ge-32gb" not in found


def test_a_mixed_machine_gets_its_weakest_gpus_labels_in_any_order():
    found = labels_of(gpus=[H100, GTX_1080])
    assert (
        found == labels_of(gpus=[GTX_1080, H100]) == labels_of(gpus=[GTX_1080] * 2) | {"mixed-gpus"}
    )


def test_each_quantity_takes_its_own_weakest_and_an_unknown_one_earns_nothing():
    small = H100 | {"gpu.memory": "4 GiB"}
    assert starting("vram-ge-", labels_of(gpus=[GTX_1080, small])) == {"4gb"}
    found = labels_of(gpus=[H100, MI250])
    assert not any(label.startswith(("cc-", "vram-", "vendor-", "gfx-")) for label in found)


def run(backend, device, status):
    return {"kernels": [KernelRun(backend, device, "matmul", status)]}


FAULTS = {
    "wrong numbers": (run("cuda", 0, "wrong"), "1"),
    "flaky": (run("cuda", 0, "flaky"), "1"),
    "cannot launch": (run("cuda", 0, "failed"), "1"),
    "hangs": ({"failures": [ProbeFailure("cuda", "timeout", device=0)]}, "1"),
    "a test has no result": ({"plan": [DevicePlan("cuda", 0, ("copy",))]}, "1"),
    "a framework has no result": ({"plan": [DevicePlan("torch", 0, ("import",))]}, "2"),
    "a later release's back end": (run("hip", 0, "wrong"), "1"),
    "memory errors": ({"findings": (finding("gpu-unhealthy", "error"),)}, "1"),
    "a narrow link": ({"findings": (finding("gpu-unhealthy", "warning"),)}, "2"),
    "busy": (run("cuda", 0, "skipped") | {"findings": (finding("gpu-busy", "error"),)}, "2"),
    "a framework's own fault": (run("torch", 0, "failed"), "2"),
    "OpenCL fails on the CPU": (
        run("opencl", 0, "wrong") | {"opencl": [{"opencl.type": "cpu"}]},
        "2",
    ),
}


@pytest.mark.parametrize("case", FAULTS)
def test_only_gpus_that_work_are_counted(case):
    parts, count = FAULTS[case]
    assert f"gpus-{count}" in labels_of(gpus=[H100, H100], **parts)


@pytest.mark.parametrize("status", ["ok", "wrong"])
def test_a_card_that_only_opencl_reaches(status):
    found = labels_of(
        {"os.system": "linux"}, gpus=[MI250], opencl=[OPENCL_GPU], **run("opencl", 0, status)
    )
    earned = {
        "gpu",
        "gpus-1",
        "gpus-ge-1",
        "vendor-amd",
        "model-instinct-mi250x",
        "gfx-90a",
        "opencl-gpu",
    }
    assert found == {"os-linux"} | (earned if status == "ok" else set())


def test_a_card_whose_opencl_tests_have_no_result_earns_nothing():
    plan = [DevicePlan("opencl", 0, ("copy",))]
    found = labels_of({"os.system": "linux"}, gpus=[MI250], opencl=[OPENCL_GPU], plan=plan)
    assert found == {"os-linux"}


def test_envlocks_own_device_is_not_the_machines():
    own = {"opencl.type": "cpu", "opencl.own": True}
    assert labels_of({"os.system": "linux"}, opencl=[own]) == {"os-linux"}


@given(st.text(max_size=100))
@example(HOSTILE)
@example("a" * 62 + " b")
@example("a,b&c|d*2[e]=f#g")
def test_any_name_gives_valid_labels(name):
    earned = labels.earned(snapshot_of(gpus=[H100 | {"gpu.name": name}]), (), None, project=name)
    listed = labels.render(earned, "list")
    assert re.fullmatch(r"[a-z][a-z0-9._-]*(,[a-z][a-z0-9._-]*)*\n", listed)
    assert labels.render(earned, "slurm") == f"Features={listed}"
    lines = labels.render(earned, "nfd").splitlines()
    assert len({line.partition("=")[0] for line in lines}) == len(earned)
    for line in lines:
        prefix = r"envlock\.feature\.node\.kubernetes\.io"
        assert re.fullmatch(f"{prefix}/{KUBERNETES_WORD}={KUBERNETES_WORD}", line)
