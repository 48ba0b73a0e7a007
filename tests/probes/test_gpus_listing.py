"""Which GPUs the job gets, through the stand-in driver."""

import pytest

from envlock.model.facts import driver
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.values import Unknown
from envlock.probes.gpus.libcuda import ATTRIBUTES
from tests import standin
from tests.standin import card
from tests.standin.probing import column, judged, probed
from tests.support.snapshots import raised

MIXED = ["T4", "H100", "GTX 1080", "A100"]
T4, H100 = "GPU-a000c0de", "GPU-a100c0de"


def listed(tmp_path, gpus, changes=None, *, device=None, timeout=90, **options):
    env = standin.machine(tmp_path, gpus, **options) | (changes or {})
    return probed(env, depth="facts", device=device, timeout=timeout)


def test_facts_of_a_gpu_and_its_driver(tmp_path):
    snapshot = listed(tmp_path, [card("H100", memory_used=2**30)], driver="535.104.05")
    plain = snapshot.to_dict()
    assert plain["gpus"][0] == plain["gpus"][0] | {
        "gpu.name": "NVIDIA H100 80GB HBM3",
        "gpu.vendor": "nvidia",
        "gpu.compute_capability": "9.0",
        "gpu.memory": 81559 * 2**20,
        "gpu.memory_free": 80535 * 2**20,
        "gpu.max_threads_per_block": 1024,
        "gpu.max_blocks": 2**31 - 1,
        "gpu.shared_memory": 49152,
        "gpu.multiprocessors": 132,
        "gpu.pci_address": "0000:1a:00.0",
        "gpu.uuid": f"{T4}-5ee5-4a11-b0a7-0123456789ab",
        "gpu.mig": None,
        "gpu.ecc_errors": 0,
        "gpu.processes": 0,
    }
    assert plain["facts"] == plain["facts"] | {
        "gpu.count": 1,
        "driver.version": "535.104.05",
        "driver.library": "535.104.05",
        "driver.cuda": "12.2",
    }


def test_attribute_numbers_are_those_of_nvidias_bindings():
    numbers = pytest.importorskip("cuda.bindings.driver").CUdevice_attribute
    for name, number in ATTRIBUTES.items():
        # Old bindings lack the newest attribute.
        assert getattr(numbers, f"CU_DEVICE_ATTRIBUTE_{name}", 133) == number


def test_listing_makes_no_context(tmp_path):
    env = standin.machine(tmp_path, MIXED)
    assert probed(env, depth="facts").kernels == []
    names = {call.name for call in standin.calls(env)}
    assert "cuDeviceGetName" in names
    assert "cuDevicePrimaryCtxRetain" not in names


# The variables, then nvidia-smi's numbers for the job's GPUs, their selectors, and the findings.
SELECTIONS = {
    "the fastest comes first": ({}, [1, 3, 0, 2], ["0", "1", "2", "3"], []),
    "in PCI order": ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [0, 1, 2, 3], ["0", "1", "2", "3"], []),
    "by number": ("2,0", [0, 1], ["2", "0"], []),
    "with spaces and a last comma": ("2, 0,", [0, 1], ["2", "0"], []),
    "by the start of a UUID": (f"{T4},{H100}", [0, 1], [T4, H100], []),
    "up to -1": ("1,-1,0", [3], ["1"], []),
    "up to a number with no GPU": ("1,7,0", [3], ["1"], ["warning[device-hidden]"]),
    "empty": ("", [], [], ["warning[device-hidden]"]),
    "-1": ("-1", [], [], ["warning[device-hidden]"]),
    "a list in brackets": ("[0,1]", [], [], ["warning[device-hidden]"]),
    "an ambiguous UUID": ("GPU-a", [], [], ["warning[device-hidden]"]),
    "one GPU twice": ("0,0", [], [], ["warning[device-hidden]"]),
}


@pytest.mark.parametrize("case", SELECTIONS)
def test_visible_devices(tmp_path, case):
    changes, indexes, selectors, findings = SELECTIONS[case]
    changes = changes if isinstance(changes, dict) else {"CUDA_VISIBLE_DEVICES": changes}
    snapshot = listed(tmp_path, MIXED, changes)
    assert column(snapshot.gpus, "gpu.index") == indexes
    assert column(snapshot.gpus, "gpu.name") == [standin.CARDS[MIXED[n]].name for n in indexes]
    assert column(snapshot.gpus, "gpu.selector") == selectors
    hidden_by = column(snapshot.hidden_gpus, "gpu.hidden_by")
    assert hidden_by == ["CUDA_VISIBLE_DEVICES"] * (4 - len(indexes))
    assert snapshot[GPU_COUNT] == len(indexes)
    assert raised(judged(snapshot)) == findings


def test_device_option_counts_as_the_job_does(tmp_path):
    snapshot = listed(tmp_path, MIXED, {"CUDA_VISIBLE_DEVICES": "3,2"}, device="cuda:1")
    assert column(snapshot.gpus, "gpu.name") == ["Tesla T4"]
    assert column(snapshot.gpus, "gpu.selector") == ["2"]
    assert raised(judged(snapshot, device="cuda:1")) == []


@pytest.mark.parametrize("device", ["cuda:2", "cuda:0,2"])
def test_device_option_past_the_last_gpu(tmp_path, device):
    result = judged(listed(tmp_path, ["T4", "T4"], device=device), device=device)
    assert raised(result) == ["error[no-gpu]"]
    assert result.findings[0].summary == "--device names cuda:2, and the job has 2 GPUs"


def test_a_mig_slice_is_what_the_job_gets(tmp_path):
    snapshot = listed(tmp_path, ["MIG"], {"CUDA_VISIBLE_DEVICES": "MIG-a003"})
    assert column(snapshot.gpus, "gpu.mig") == ["1g.10gb"]
    assert column(snapshot.gpus, "gpu.memory") == [9728 * 2**20]
    assert column(snapshot.gpus, "gpu.selector") == ["MIG-a003c0de-5ee5-4a11-b0a7-0123456789ab"]
    assert len(snapshot.hidden_gpus) == 6


def test_mig_mode_with_no_slice(tmp_path):
    result = judged(listed(tmp_path, [card("MIG", slices=0)]), "gpu.count>=1")
    assert raised(result) == ["error[device-hidden]"]
    assert "MIG mode" in result.findings[0].summary


def test_unified_memory_takes_its_size_from_cuda(tmp_path):
    snapshot = listed(tmp_path, ["GB10"])
    assert column(snapshot.gpus, "gpu.memory") == [(122570 - 64) * 2**20]
    assert column(snapshot.gpus, "gpu.unified_memory") == [True]
    assert raised(judged(snapshot, "gpu.memory>=128 GB")) == []


WITHOUT_NVML = {
    "as on a Jetson": {"without": ["libnvidia-ml"]},
    "it refuses to start": {"faults": {"nvmlInitWithFlags": 999}},
    "it gives no identity": {"faults": {"nvmlDeviceGetUUID": 3, "nvmlDeviceGetPciInfo_v3": 3}},
}


@pytest.mark.parametrize("case", WITHOUT_NVML)
def test_cudas_list_stands_without_nvml(tmp_path, case):
    snapshot = listed(tmp_path, ["T4", "H100"], **WITHOUT_NVML[case])
    assert column(snapshot.gpus, "gpu.compute_capability") == ["9.0", "7.5"]
    assert snapshot.hidden_gpus == []
    assert snapshot[driver.DRIVER_VERSION] is not None
    assert raised(judged(snapshot, "gpu.count=2")) == []


def test_the_lists_join_by_address_without_uuids(tmp_path):
    snapshot = listed(tmp_path, MIXED, faults={"nvmlDeviceGetUUID": 3})
    assert column(snapshot.gpus, "gpu.index") == [1, 3, 0, 2]


def test_a_gpu_that_hangs_nvml_keeps_back_no_other(tmp_path):
    stuck = card("T4", faults={"nvmlDeviceGetMemoryInfo": "hang"})
    snapshot = listed(tmp_path, [stuck, "H100"], timeout=10)
    assert column(snapshot.gpus, "gpu.name") == ["NVIDIA H100 80GB HBM3", "Tesla T4"]
    assert column(snapshot.gpus, "gpu.ecc_errors") == [0, None]
    assert judged(snapshot).verdict == "undetermined"


def test_the_count_is_unknown_when_nothing_answers(tmp_path):
    snapshot = listed(
        tmp_path, ["T4"], faults={"cuInit": "hang"}, without=["libnvidia-ml"], timeout=3
    )
    assert isinstance(snapshot[GPU_COUNT], Unknown)
    assert judged(snapshot, "gpu.count>=1").verdict == "undetermined"


def test_a_crash_in_cuinit_keeps_nvmls_facts(tmp_path):
    snapshot = listed(tmp_path, ["T4"], faults={"cuInit": "crash"})
    assert column(snapshot.gpus, "gpu.name") == ["Tesla T4"]
    assert [(failure.kind, failure.step) for failure in snapshot.failures] == [
        ("crash", "starting CUDA")
    ]


def test_a_damaged_libcuda_is_named(tmp_path):
    env = standin.machine(tmp_path, ["T4"], without=["libcuda"])
    (tmp_path / env["LD_LIBRARY_PATH"] / "libcuda.so.1").write_bytes(b"\x7fELF")
    result = judged(probed(env), "gpu.count>=1")
    assert raised(result) == ["error[driver-missing]"]
    assert "file too short" in " ".join(result.findings[0].evidence)


def test_no_library_is_loaded_from_the_project(tmp_path, monkeypatch):
    env = standin.machine(tmp_path, ["T4"])
    other = standin.machine(tmp_path, ["H100"])
    monkeypatch.chdir(env["LD_LIBRARY_PATH"])
    snapshot = probed(env | {"LD_LIBRARY_PATH": f".::{other['LD_LIBRARY_PATH']}"})
    assert column(snapshot.gpus, "gpu.compute_capability") == ["9.0"]
    assert standin.calls(env) == []


# The card, and the findings when the job gets it. When it does not, errors become warnings.
HEALTH = {
    "lost": (card("H100", lost=15), "error"),
    "an unknown error for its handle": (card("H100", lost=999), "error"),
    "lost after its handle": (card("H100", faults={"nvmlDeviceGetMemoryInfo": 15}), "error"),
    "an uncorrected error": (card("T4", ecc_errors=1), "error"),
    "a contained error": (card("H100", ecc_errors=1, remap_pending=True), "warning"),
    "an error that needs a reset": (card("H100", ecc_errors=1, recovery_action=1), "error"),
    "a reboot is due": (card("H100", recovery_action=2), "error"),
    "peer traffic must stop": (card("H100", recovery_action=3), "warning"),
    "a reset is due once its work ends": (card("H100", recovery_action=4), "error"),
    "its IMEX domain is down": (card("H100", recovery_action=5), "warning"),
    "its bus needs a reset": (card("H100", recovery_action=6), "error"),
    "a system reboot is due": (card("H100", recovery_action=7), "error"),
    "an action newer than envlock": (card("H100", recovery_action=40), "warning"),
    "left out by CUDA until a reset": (card("H100", needs_reset=True), "error"),
    "a failed remap": (card("H100", remap_failed=True), "error"),
    "a pending remap": (card("H100", remap_pending=True), "warning"),
    "a pending page retirement": (card("T4", remap_pending=True), "warning"),
    "too hot": (card("H100", throttle=0x48), "warning"),
    "a narrow link": (card("H100", link_width=4), "warning"),
    "a narrow link while asleep": (card("RTX 4090", link_width=4, throttle=0x9), None),
    "half a link in the cloud": (card("T4", link_width=8, virtual=1), None),
    "one of a desktop's two cards": (card("RTX 4090", link_width=8, pstate=0), None),
    "a desktop card in a chipset's slot": (card("RTX 4090", link_width=4, pstate=0), "warning"),
    "a laptop": (card("RTX 4090", name="RTX 4090 Laptop GPU", link_width=4, pstate=0), None),
    "no use for its link": (card("GB10", link_width=1, pstate=0), None),
    "a power cap": (card("H100", throttle=0x4), None),
    "slowed by the driver for heat": (card("H100", throttle=0x24), "warning"),
    "the driver's heat limit while asleep": (card("RTX 4090", throttle=0x24), None),
}


@pytest.mark.parametrize("case", HEALTH)
def test_health(tmp_path, case):
    gpu, severity = HEALTH[case]
    env = standin.machine(tmp_path, ["RTX 5090", gpu]) | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    used = judged(probed(env, depth="facts"), "gpu.count>=2")
    assert raised(used) == ([f"{severity}[gpu-unhealthy]"] if severity else [])
    unused = judged(probed(env | {"CUDA_VISIBLE_DEVICES": "0"}, depth="facts"), "gpu.count>=1")
    assert raised(unused) == (["warning[gpu-unhealthy]"] if severity else [])
