"""Cards that only files show: PCI, AMD's topology, and a Mac's sysctl."""

import pytest

from envlock.model.facts import driver
from envlock.model.facts.gpu import GPU_COUNT, PCI_GPUS
from envlock.model.facts.host import OS_CONTAINER
from envlock.probes.context import ProbeContext
from envlock.probes.gpus import pci
from envlock.probes.gpus.driver import kernel_module, may_have_driver
from envlock.probes.machine import Machine
from tests import standin
from tests.standin import card
from tests.standin.probing import column, judged, probed
from tests.support.files import write
from tests.support.snapshots import raised

UNSET = dict.fromkeys(["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"])
CLEAN = UNSET | {"LD_LIBRARY_PATH": None, "LD_PRELOAD": None}
GIB = 2**30


def on_bus(bus, vendor="0x10de", module=None, kind="0x030200", function=0):
    folder = f"/sys/bus/pci/devices/0000:{bus:02x}:00.{function}"
    bound = f"DRIVER={module}\n" if module else ""
    return {
        f"{folder}/vendor": f"{vendor}\n",
        f"{folder}/class": f"{kind}\n",
        f"{folder}/uevent": f"{bound}PCI_CLASS={kind[3:]}\n",
    }


def amd_card(node, target, memory, *, render_file=True):
    folder = f"/sys/class/kfd/kfd/topology/nodes/{node}"
    properties = (
        f"cpu_cores_count 0\nsimd_count 416\nsimd_per_cu 4\ngfx_target_version {target}\n"
        f"location_id {(0x40 + node) << 8}\ndomain 0\ndrm_render_minor {127 + node}\n"
        f"unique_id {0xABC0000000000000 + node}\n"
    )
    files = {
        "/dev/kfd": "",
        "/sys/class/kfd/kfd/topology/nodes/0/properties": "cpu_cores_count 64\nsimd_count 0\n",
        f"{folder}/properties": properties,
        f"{folder}/mem_banks/0/properties": f"heap_type 1\nsize_in_bytes {memory}\n",
    }
    render = {f"/dev/dri/renderD{127 + node}": ""} if render_file else {}
    return files | render | on_bus(0x40 + node, "0x1002", "amdgpu", "0x038000")


def no_driver(tmp_path):
    """Workers load the real machine's libraries, so stand-ins that find nothing go before them."""
    faults = {"nvmlInitWithFlags": 9, "cuInit": 100}
    return UNSET | standin.machine(tmp_path, [], faults=faults)


def test_no_worker_starts_on_a_machine_with_nothing_of_nvidias(tmp_path, monkeypatch):
    monkeypatch.setattr(
        ProbeContext, "start", lambda *_, **__: pytest.fail("a process was started")
    )
    bridge = on_bus(0, "0x8086", kind="0x060000") | on_bus(1, kind="0x068000")
    snapshot = probed(CLEAN, root=write(tmp_path, bridge))
    assert snapshot[GPU_COUNT] == snapshot[PCI_GPUS] == 0
    assert snapshot[driver.DRIVER_VERSION] is snapshot[driver.DRIVER_CUDA] is None
    assert raised(judged(snapshot)) == []
    assert raised(judged(snapshot, "gpu.count>=1")) == ["error[no-gpu]"]


@pytest.mark.parametrize(
    "files",
    [
        {"/proc/driver/nvidia/version": ""},
        {"/dev/dxg": ""},
        {"/etc/ld.so.cache": "glibc-ld.so.cache1.1\0libcuda.so.1\0"},
        {"/usr/lib/aarch64-linux-gnu/libcuda.so.1": ""},
        {"/opt/compat/libcuda.so.1": ""},
    ],
)
def test_any_sign_of_a_driver_starts_the_workers(tmp_path, files):
    machine = Machine(tmp_path, {"LD_LIBRARY_PATH": "/usr/local/lib:/opt/compat"}, "linux")
    assert not may_have_driver(machine)
    write(tmp_path, files)
    assert may_have_driver(machine)


@pytest.mark.parametrize(
    "line",
    [
        "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.14  Thu Feb 22 01:44:30 UTC 2024",
        "NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  550.54.14  Release Build",
    ],
)
def test_kernel_module_version(tmp_path, line):
    write(tmp_path, {"/proc/driver/nvidia/version": f"{line}\nGCC version:  gcc version 12.2.0\n"})
    (reading,) = kernel_module(Machine(tmp_path))
    assert str(reading.value) == "550.54.14"


# The module bound to the card, the findings when no GPU is needed, and words of the summary.
BINDINGS = {
    "none": (None, ["warning[driver-missing]"], "kernel module is not loaded"),
    "nouveau": ("nouveau", ["warning[driver-missing]"], "nouveau"),
    "vfio-pci": ("vfio-pci", [], "virtual machines"),
}


@pytest.mark.parametrize("case", BINDINGS)
def test_a_card_without_its_driver(tmp_path, case):
    module, without_need, words = BINDINGS[case]
    audio = on_bus(1, module="snd_hda_intel", kind="0x040300", function=1)
    root = write(tmp_path / "root", on_bus(1, module=module) | audio)
    snapshot = probed(no_driver(tmp_path), root=root)
    assert column(snapshot.hidden_gpus, "gpu.pci_address") == ["0000:01:00.0"]
    assert raised(judged(snapshot)) == without_need
    needed = judged(snapshot, "gpu.count>=1")
    assert raised(needed) == ["error[driver-missing]"]
    assert words in needed.findings[0].summary


def test_an_update_without_a_reboot(tmp_path):
    files = on_bus(0x1A, module="nvidia") | {"/sys/module/nvidia/version": "550.54.14\n"}
    faults = {"nvmlInitWithFlags": 18, "cuInit": 803}
    env = standin.machine(tmp_path, library="570.86.15", faults=faults)
    (finding,) = judged(probed(env, root=write(tmp_path / "root", files))).findings
    assert (finding.id, finding.severity) == ("driver-mismatch", "error")
    assert finding.fix == "reboot to load the kernel module of driver 570.86.15"


def test_a_container_with_nvml_but_no_libcuda(tmp_path):
    root = write(tmp_path / "root", on_bus(0x1A, module="nvidia"))
    snapshot = probed(standin.machine(tmp_path, without=["libcuda"]), root=root)
    if snapshot[driver.DRIVER_CUDA_STATUS] is not None:
        pytest.skip("this machine has a libcuda of its own")
    snapshot.facts[OS_CONTAINER] = "docker"
    (finding,) = judged(snapshot, "gpu.count>=1").findings
    assert (finding.id, finding.fault) == ("driver-missing", "setup")
    assert "--gpus all" in finding.fix


def test_each_card_is_counted_once(tmp_path):
    """One works, one is lost, one is kept back by a cgroup, and one is for virtual machines."""
    files = on_bus(0x60, module="vfio-pci")
    for bus in (0x1A, 0x1E, 0x22):
        files |= on_bus(bus, module="nvidia")
    env = standin.machine(tmp_path, ["T4", card("T4", lost=15)])
    snapshot = probed(env, depth="facts", root=write(tmp_path / "root", files))
    assert column(snapshot.gpus, "gpu.lost") == [False, True]
    assert column(snapshot.hidden_gpus, "gpu.hidden_by") == ["permissions", "driver"]


@pytest.mark.parametrize(("lanes", "findings"), [(8, []), (16, ["warning[gpu-unhealthy]"])])
def test_a_link_is_narrow_only_for_its_slot(tmp_path, lanes, findings):
    port = "sys/devices/pci0000:00/0000:00:01.0"
    files = {f"{port}/max_link_width": f"{lanes}\n", f"{port}/0000:1a:00.0/class": "0x030200"}
    root = write(tmp_path / "root", files | {"/proc/driver/nvidia/version": ""})
    (root / "sys/bus/pci/devices").mkdir(parents=True)
    (root / "sys/bus/pci/devices/0000:1a:00.0").symlink_to(root / port / "0000:1a:00.0")
    env = standin.machine(tmp_path, [card("T4", link_width=8)])
    assert raised(judged(probed(env, depth="facts", root=root))) == findings


@pytest.mark.parametrize("domain", ["0000", "0001", "A3F0", "10000"])
def test_nvmls_address_becomes_the_kernels(domain):
    assert pci.address(f"{domain:0>8}:1A:00.0") == f"{domain.lower()}:1a:00.0"


THREE_AMD = amd_card(1, 90010, 64 * GIB) | amd_card(2, 110000, 24 * GIB) | amd_card(10, 90402, GIB)
AMD_SELECTIONS = {
    "all": ({}, ["gfx90a", "gfx1100", "gfx942"]),
    "HIP": ({"HIP_VISIBLE_DEVICES": "2,0"}, ["gfx942", "gfx90a"]),
    "CUDA's variable": ({"CUDA_VISIBLE_DEVICES": "1"}, ["gfx1100"]),
    "HIP before CUDA": ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "1"}, ["gfx90a"]),
    "ROCr, then HIP": ({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, ["gfx942"]),
    "a UUID": ({"ROCR_VISIBLE_DEVICES": "GPU-abc0000000000002"}, ["gfx1100"]),
    "none": ({"HIP_VISIBLE_DEVICES": "-1"}, []),
    "empty": ({"HIP_VISIBLE_DEVICES": ""}, []),
    "empty, before CUDA's": ({"HIP_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": "1"}, []),
    "a repeat": ({"HIP_VISIBLE_DEVICES": "0,0,1"}, ["gfx90a", "gfx1100"]),
    "a space": ({"HIP_VISIBLE_DEVICES": "0, 1"}, ["gfx90a"]),
    "a leading zero": ({"CUDA_VISIBLE_DEVICES": "2,01"}, ["gfx942"]),
    "a UUID that fits several": ({"HIP_VISIBLE_DEVICES": "GPU-abc"}, ["gfx90a"]),
}


@pytest.mark.parametrize("case", AMD_SELECTIONS)
def test_amd_gpus(tmp_path, case):
    changes, targets = AMD_SELECTIONS[case]
    snapshot = probed(CLEAN | changes, root=write(tmp_path, THREE_AMD))
    assert column(snapshot.gpus, "gpu.gfx") == targets
    assert len(snapshot.hidden_gpus) == 3 - len(targets)
    assert raised(judged(snapshot)) == ([] if targets else ["warning[device-hidden]"])


def test_amd_facts(tmp_path):
    name = {"/sys/bus/pci/devices/0000:41:00.0/product_name": "AMD Instinct MI210\n"}
    snapshot = probed(CLEAN, root=write(tmp_path, amd_card(1, 90010, 64 * GIB) | name))
    needs = "gpu.name=MI210", "gpu.vendor=amd", "gpu.memory=64 GiB", "gpu.multiprocessors=104"
    assert judged(snapshot, *needs).verdict == "pass"


def test_an_amd_gpu_that_the_user_may_not_open(tmp_path):
    snapshot = probed(CLEAN, root=write(tmp_path, amd_card(1, 110000, GIB, render_file=False)))
    assert raised(judged(snapshot)) == []
    (finding,) = judged(snapshot, "gpu.count>=1").findings
    assert finding.id == "device-hidden"
    assert "usermod -aG render" in finding.fix


def test_a_processors_graphics_do_not_count_beside_a_card(tmp_path):
    root = write(tmp_path / "root", amd_card(1, 100306, GIB // 2) | on_bus(0x1A, module="nvidia"))
    working = probed(UNSET | standin.machine(tmp_path, ["RTX 4090"]), root=root, depth="facts")
    assert judged(working, "gpu.count=1", "gpu.compute_capability>=8").verdict == "pass"
    write(root, on_bus(0x1A, module="nouveau"))
    broken = probed(no_driver(tmp_path), root=root)
    assert raised(judged(broken, "gpu.count>=1")) == ["error[driver-missing]"]


@pytest.mark.parametrize(("chip", "count"), [("Apple M2 Max", 1), ("Intel(R) Core(TM) i9", 0)])
def test_a_mac(tmp_path, chip, count):
    write(tmp_path, {"/usr/sbin/sysctl": f"#!/bin/sh\necho '{chip}'; echo {32 * GIB}\n"})
    (tmp_path / "usr/sbin/sysctl").chmod(0o755)
    snapshot = probed(root=tmp_path, system="macos")
    assert snapshot[GPU_COUNT] == count
    assert column(snapshot.gpus, "gpu.name") == [chip] * count
    assert column(snapshot.gpus, "gpu.memory") == [32 * GIB] * count
