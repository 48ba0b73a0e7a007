"""`envlock check` on whole machines: the stand-in's, and NVIDIA's real libraries with no card."""

import subprocess
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests import standin
from tests.standin import card, real
from tests.support import downloads
from tests.support.command import check, environment
from tests.support.needs import ROOT

GPU = ("--require", "gpu.count>=1")
# A toolkit on this machine may have dropped the old cards, which is beside the point here.
IGNORING = ("--ignore", "arch-unknown-to-toolkit")
SOUND = {
    "eight mixed GPUs": ["T4", "H100", "GTX 1080", "A100", "RTX 4090", "Titan X", "H100", "T4"],
    "a MIG slice": ["MIG"],
    "unified memory": ["GB10"],
}
TENSOR_RUNS = {"eight mixed GPUs": 30, "a MIG slice": 5, "unified memory": 7}
FAULTY = {
    "driver-mismatch": {"faults": {"cuInit": 803, "nvmlInitWithFlags": 18}},
    "no-gpu": {"gpus": []},
    "gpu-unhealthy": {"gpus": ["H100", card("H100", lost=15)]},
    "gpu-unhealthy, which stops CUDA": {"gpus": [card("T4", lost=999)], "faults": {"cuInit": 999}},
    "gpu-unhealthy, which stops NVML": {"faults": {"nvmlInitWithFlags": 15, "cuInit": 100}},
    "gpu-busy": {"gpus": [card("H100", mode="exclusive", held_by=1)]},
    "fabric-not-ready": {"gpus": ["H100"] * 8, "faults": {"cuInit": 802}},
    "kernel-wrong": {"gpus": [card("H100", wrong="matmul")]},
    "driver-missing, as after a suspend": {"faults": {"cuInit": 999}},
}
no_card = pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="a driver is loaded")


@pytest.mark.parametrize("case", SOUND)
def test_sound_machines_pass(tmp_path, case):
    gpus = SOUND[case]
    env = standin.machine(tmp_path, gpus)
    ran = check("--require", f"gpu.count={len(gpus)}", *IGNORING, env=env)
    assert (ran.code, ran.raised) == (0, [])
    runs = [run for run in ran.json["snapshot"]["kernels"] if run["backend"] == "cuda"]
    assert [run["status"] for run in runs] == ["ok"] * (6 * len(gpus) + TENSOR_RUNS[case])
    assert "c0de" not in ran.out


@pytest.mark.parametrize("case", FAULTY)
def test_each_fault_gives_one_right_finding(tmp_path, case):
    ran = check(*GPU, env=standin.machine(tmp_path, **FAULTY[case]))
    assert (ran.code, ran.raised) == (1, [f"error[{case.partition(',')[0]}]"])


def test_a_slurm_job_without_gpus(tmp_path):
    env = standin.machine(tmp_path, [card("H100", denied=True)] * 2) | {"SLURM_JOB_ID": "7"}
    ran = check("--depth", "facts", "--require", "gpu.count>=2", env=env)
    assert ran.raised == ["error[device-hidden]"]
    assert "--gres=gpu:2" in ran.json["findings"][0]["fix"]


@no_card
@pytest.mark.downloads
@pytest.mark.parametrize(
    ("libraries", "branch", "cuda", "nvml"),
    [
        (lambda: real.driver(470), "470", "11.4", 9),
        (lambda: real.driver(535), "535", "12.2", 9),
        (real.compat, "575", "12.9", None),
    ],
    ids=["470", "535", "compat"],
)
def test_real_libraries_without_a_card(libraries, branch, cuda, nvml):
    env = {"LD_LIBRARY_PATH": libraries()}
    ran = check(env=env, prefix=real.confined())
    assert (ran.code, ran.raised) == (0, [])
    facts = ran.json["snapshot"]["facts"]
    assert facts["driver.library"].startswith(f"{branch}.")
    assert (facts["driver.cuda"], facts["driver.nvml_status"]) == (cuda, nvml)
    assert (facts["gpu.count"], facts["driver.version"]) == (0, None)
    assert facts["driver.error"] == "cuInit returns CUDA_ERROR_NO_DEVICE (100)"
    needed = check(*GPU, "--depth", "facts", env=env, prefix=real.confined())
    # Where the PCI bus cannot be seen, a card may be waiting for its module.
    unloaded = nvml == 9 and "pci.gpus" not in facts
    assert needed.raised == ["error[driver-missing]" if unloaded else "error[no-gpu]"]


@no_card
@pytest.mark.downloads
def test_the_toolkits_stubs():
    env = {"LD_LIBRARY_PATH": real.stubs()}
    assert check(env=env).raised == ["warning[library-shadowed]"]
    ran = check(*GPU, "--depth", "facts", env=env)
    assert ran.raised == ["error[library-shadowed]"]
    assert "lib/stubs out of LD_LIBRARY_PATH" in ran.json["findings"][0]["fix"]


def exports(library):
    with library.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        return {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}


@pytest.mark.downloads
@pytest.mark.parametrize("version", ["470.256.02", "535.261.03"])
@pytest.mark.parametrize("library", ["libcuda.so.1", "libnvidia-ml.so.1"])
def test_the_stand_in_exports_nothing_that_the_real_driver_lacks(tmp_path, version, library):
    folder = Path(standin.machine(tmp_path, driver=version)["LD_LIBRARY_PATH"])
    ours = {name for name in exports(folder / library) if name.startswith(("cu", "nvml"))}
    assert len(ours) > 15
    assert ours - exports(real.driver(int(version[:3])) / library) == set()


@no_card
@pytest.mark.downloads
def test_the_bindings_find_our_calls_in_a_real_older_driver():
    """Unstarted, the driver refuses each call. A call that it lacks raises RuntimeError instead."""
    script = """
from envlock.probes.backends.cuda import CudaError, call, driver
device, context = driver.CUdevice(0), driver.CUcontext(0)
for name, *arguments in [
    ("cuDevicePrimaryCtxRetain", device), ("cuDevicePrimaryCtxRelease", device),
    ("cuCtxSetCurrent", context), ("cuCtxSynchronize",), ("cuModuleLoadData", b"0"),
    ("cuModuleGetFunction", 0, b"f"), ("cuFuncGetAttribute", driver.CUfunction_attribute(0), 0),
    ("cuMemGetInfo",), ("cuMemAlloc", 4), ("cuMemFree", 4), ("cuMemcpyHtoD", 4, 4, 4),
    ("cuMemcpyDtoH", 4, 4, 4), ("cuLaunchKernel", 0, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0),
    ("cuDeviceCanAccessPeer", device, device), ("cuCtxEnablePeerAccess", context, 0),
    ("cuMemcpyPeer", 4, context, 4, context, 4),
]:
    try:
        call(name, *arguments)
    except CudaError as error:
        print(error.status)
"""
    env = environment({"LD_LIBRARY_PATH": real.driver(535)})
    command = [*real.confined(), sys.executable, "-c", script]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["3"] * 16, done.stderr


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("gpu", "driver", "runs"),
    [("Tesla K20m", "470.256.02", 6), ("A100", "470.256.02", 11), ("H100", "580.65.06", 13)],
)
def test_the_bindings_that_the_fix_names_run_the_kernels(tmp_path, gpu, driver, runs):
    python = downloads.environment("old-bindings", "cuda-bindings==12.9.4", "numpy", "nvidia-ml-py")
    script = f"""
import sys; sys.path.append({str(ROOT)!r})
from envlock.model.request import Request
from envlock.model.snapshot import Snapshot
from envlock.probes import devices, context
devices.probe_gpus(context.ProbeContext(Request()), snapshot := Snapshot())
print(*(run.status for run in snapshot.kernels), snapshot.failures)
"""
    env = environment(standin.machine(tmp_path, [gpu], driver))
    done = subprocess.run([python, "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout == "ok " * runs + "[]\n", done.stderr
