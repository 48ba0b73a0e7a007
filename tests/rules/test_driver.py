import pytest

from envlock.model.findings import StatusLine
from envlock.model.values import UNKNOWN
from envlock.rules import driver
from envlock.rules.narrowing import narrowed
from tests.support.snapshots import H100, needing, raised, snapshot_of

COMPAT = "/usr/local/cuda-12.9/compat/libcuda.so.575.57.08"
STUB = "/usr/local/cuda/lib64/stubs/libcuda.so"


def said(snapshot, *requirements, **options):
    needs = needing(*requirements, **options)
    return [each for rule in driver.RULES for each in rule(snapshot, needs)]


def facts(module=UNKNOWN, library=UNKNOWN, cuda=UNKNOWN, nvml=UNKNOWN, **others):
    return {
        "driver.version": module,
        "driver.library": library,
        "driver.cuda_status": cuda,
        "driver.nvml_status": nvml,
        **others,
    }


MISMATCHES = {
    "updated without a reboot": (facts("550.54", "570.86", 803, 18), "error"),
    "the same on a GeForce": (facts("550.54", "570.86", 804, 18), "error"),
    "an old driver says no device": (facts("384.81", "390.30", 100, 18), "error"),
    "a stale libcuda": (facts("570.86", "550.54", 999, 0), "error"),
    "pasted text proves nothing": (facts("550.54", "570.86"), "warning"),
    "only NVML is stale": (facts("570.86", "570.86", 0, 18), "warning"),
    "the job wants no GPU": (facts(cuda=803, **{"env.CUDA_VISIBLE_DEVICES": ""}), "warning"),
    "forward compatibility": (facts("535.104.05", "575.57.08", 0, 0), None),
    "the same, with the GPUs hidden": (facts("535.104.05", "575.57.08", 100, 0), None),
    "the same, pasted": (facts("535.104", "575.57", **{"driver.library_path": COMPAT}), None),
    "a version cut short": (facts("535.104", "535.104.05"), None),
    "TensorFlow's three places": (facts("384.81.0", "384.81"), None),
    "WSL": (facts("551.86", "550.65", **{"os.wsl": 2}), None),
    "no module": (facts(None, "570.86", 100, 9), None),
    "nothing known": ({}, None),
}


@pytest.mark.parametrize("case", MISMATCHES)
def test_driver_mismatch(case):
    given, severity = MISMATCHES[case]
    assert raised(said(snapshot_of(given))) == (
        [f"{severity}[driver-mismatch]"] if severity else []
    )


def test_a_stale_library_is_named_in_a_fix_that_can_be_pasted():
    path = {"driver.library_path": "/opt/old libs/libcuda.so.550.54"}
    (finding,) = said(snapshot_of(facts("570.86", "550.54", 803, **path)))
    assert finding.fix.startswith("remove '/opt/old libs/libcuda.so.550.54',")


def test_a_compat_package_that_does_not_fit_is_the_setups_fault():
    (finding,) = said(snapshot_of(facts(cuda=804, **{"driver.library_path": COMPAT})))
    assert finding.fault == "setup"
    assert finding.fix.startswith("take /usr/local/cuda-12.9/compat out of")


def test_the_fabric_manager_has_the_drivers_version():
    (finding,) = said(snapshot_of(facts("535.104.05", cuda=802), gpus=[H100]))
    assert "nvidia-fabricmanager of version 535.104.05" in finding.fix


@pytest.mark.parametrize("status", [34, 2**32 - 1])
def test_a_stub_rejects_only_where_a_gpu_is_needed(status):
    snapshot = snapshot_of(facts(cuda=status, **{"driver.library_path": STUB}), gpus=[])
    assert raised(said(snapshot)) == ["warning[library-shadowed]"]
    assert raised(said(snapshot, "gpu.count>=1")) == ["error[library-shadowed]"]


@pytest.mark.parametrize(("status", "words"), [(999, "nvidia_uvm"), (805, "mps-control")])
def test_cuda_does_not_start(status, words):
    (finding,) = said(snapshot_of(facts("570.86", "570.86", status, 0), gpus=[H100]))
    assert (finding.id, finding.severity) == ("driver-missing", "error")
    assert words in finding.fix


def test_a_module_that_is_not_loaded_is_missing_only_if_there_may_be_a_card():
    unloaded = facts(None, "570.86", 100, 9)
    assert raised(said(snapshot_of(unloaded, gpus=[]))) == []
    assert raised(said(snapshot_of(unloaded, gpus=[]), "gpu.count>=1")) == ["error[driver-missing]"]
    assert raised(said(snapshot_of(unloaded | {"pci.gpus": 0}, gpus=[]), "gpu.count>=1")) == []


def test_the_line_for_a_sound_driver():
    snapshot = snapshot_of(facts("570.133.07", cuda=0, **{"driver.cuda": "12.8"}), gpus=[H100])
    assert [each.text for each in said(snapshot)] == ["570.133.07, for CUDA up to 12.8"]


def test_a_driver_that_does_not_start_is_never_called_fine():
    snapshot = snapshot_of(facts("570.133.07", cuda=802), gpus=[H100])
    assert not any(isinstance(each, StatusLine) for each in said(snapshot))


@pytest.mark.parametrize("status", [34, 802, 803, 999])
def test_skipping_gpus_skips_their_driver(status):
    snapshot = snapshot_of(facts("570.86", cuda=status), gpus=[H100])
    assert said(narrowed(snapshot, needing(skip=frozenset({"gpu"})))) == []


@pytest.mark.parametrize(
    ("cuda", "start"),
    [
        ("12.8", "libcuda is installed, for CUDA up to 12.8; its"),
        (UNKNOWN, "libcuda is installed; its"),
    ],
)
def test_the_line_for_a_module_that_is_not_loaded(cuda, start):
    (line,) = said(snapshot_of(facts("570.86", nvml=9, **{"driver.cuda": cuda}), gpus=[]))
    assert line.text.startswith(start)
