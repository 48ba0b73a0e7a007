"""The CUDA path, through the real bindings and the stand-in driver."""

import re
import subprocess
import sys
import time
import zipfile
from collections import Counter
from importlib.metadata import version

import psutil
import pytest

from envlock.kernels import PTX
from envlock.model.device_tests import KERNEL_NAMES
from envlock.probes import runner
from tests import standin
from tests.standin import card
from tests.standin.probing import column, judged, probed, statuses
from tests.support import downloads
from tests.support.command import environment
from tests.support.snapshots import raised

ALL_OK = dict.fromkeys(KERNEL_NAMES, "ok")
ALL_SKIPPED = dict.fromkeys(KERNEL_NAMES, "skipped")


def contexts(env):
    return sorted(c.gpu for c in standin.calls(env) if c.name == "cuDevicePrimaryCtxRetain")


def test_each_gpu_runs_its_own_kernels_and_gets_all_back(tmp_path):
    env = standin.machine(tmp_path, ["T4", card("H100", wrong="matmul"), "GTX 1080"])
    snapshot = probed(env)
    assert statuses(snapshot) == [ALL_OK | {"matmul": "wrong"}, ALL_OK, ALL_OK]
    assert contexts(env) == [0, 1, 2]
    for gpu in range(3):
        made = Counter(call.name for call in standin.calls(env) if call.gpu == gpu)
        assert made["cuMemAlloc_v2"] == made["cuMemFree_v2"] > 0
        assert made["cuDevicePrimaryCtxRelease_v2"] == 1


def test_idle_state_is_read_before_any_context(tmp_path):
    env = standin.machine(tmp_path, ["T4", "T4"])
    probed(env)
    names = [call.name for call in standin.calls(env)]
    after = names[names.index("cuDevicePrimaryCtxRetain") :]
    assert not any("Processes" in name or "MemoryInfo" in name for name in after)


def test_a_kernel_that_allows_small_groups_gives_the_same_digests(tmp_path):
    snapshot = probed(standin.machine(tmp_path, ["T4", card("T4", kernel_threads=96)]))
    assert statuses(snapshot) == [ALL_OK, ALL_OK]
    assert len({(run.name, run.digest) for run in snapshot.kernels}) == len(snapshot.kernels) / 2


def test_without_fork_each_gpu_has_a_worker(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "CAN_FORK", False)
    env = standin.machine(tmp_path, ["H100", card("T4", faults={"cuLaunchKernel": "crash"})])
    first, second = statuses(probed(env))
    assert first == ALL_OK
    assert second == ALL_SKIPPED | {"copy": "ok", "arithmetic": "failed"}


def test_the_users_jit_switches_do_not_reach_our_kernels(tmp_path):
    switches = {"CUDA_DISABLE_PTX_JIT": "1", "CUDA_FORCE_PTX_JIT": "1"}
    assert statuses(probed(standin.machine(tmp_path) | switches)) == [ALL_OK]


# The card, its kernels' statuses, and the findings.
FAULTS = {
    "flaky": (card("T4", flaky="reduce"), ALL_OK | {"reduce": "flaky"}, ["error[kernel-flaky]"]),
    "an illegal access": (
        card("T4", faults_in="convolution"),
        ALL_OK | {"convolution": "failed", "train": "failed"},
        ["error[kernel-failed]"],
    ),
    "a crash in a launch": (
        card("T4", faults={"cuLaunchKernel": "crash"}),
        ALL_SKIPPED | {"copy": "ok", "arithmetic": "failed"},
        ["error[kernel-failed]"],
    ),
    "a crash in its context": (
        card("T4", faults={"cuDevicePrimaryCtxRetain": "crash"}),
        ALL_SKIPPED | {"copy": "failed"},
        ["error[kernel-failed]"],
    ),
    "no context": (
        card("T4", faults={"cuDevicePrimaryCtxRetain": 46}),
        dict.fromkeys(KERNEL_NAMES, "failed"),
        ["error[kernel-failed]"],
    ),
    "an error newer than the bindings": (
        card("T4", faults={"cuModuleLoadData": 987}),
        dict.fromkeys(KERNEL_NAMES, "failed"),
        ["error[kernel-failed]"],
    ),
    "an ECC error, seen twice": (
        card("T4", ecc_errors=2, faults={"cuDevicePrimaryCtxRetain": 214}),
        dict.fromkeys(KERNEL_NAMES, "failed"),
        ["error[gpu-unhealthy]"],
    ),
    "no room for a context": (
        card("T4", faults={"cuDevicePrimaryCtxRetain": 2}),
        ALL_SKIPPED,
        ["warning[probe-failed]"],
    ),
    "no PTX compiler": (card("T4", faults={"cuModuleLoadData": 221}), ALL_SKIPPED, []),
}


@pytest.mark.parametrize("case", FAULTS)
def test_one_gpus_fault_costs_no_other_its_results(tmp_path, case):
    gpu, expected, findings = FAULTS[case]
    snapshot = probed(standin.machine(tmp_path, ["H100", gpu]))
    assert statuses(snapshot) == [ALL_OK, expected]
    assert raised(judged(snapshot)) == findings


def test_a_gpu_that_hangs_costs_no_other_its_results(tmp_path):
    env = standin.machine(tmp_path, ["H100", card("T4", faults={"cuCtxSynchronize": "hang"})])
    snapshot = probed(env, timeout=12)
    assert statuses(snapshot) == [ALL_OK, ALL_SKIPPED | {"copy": "ok"}]
    (failure,) = snapshot.failures
    assert (failure.kind, failure.device, failure.step) == ("timeout", 1, "arithmetic")
    assert judged(snapshot).verdict == "undetermined"
    pids, timeout = {call.pid for call in standin.calls(env)}, time.monotonic() + 5
    while alive := [p for p in psutil.process_iter(["status"]) if p.pid in pids]:
        if all(process.info["status"] == "zombie" for process in alive):
            break
        assert time.monotonic() < timeout


def test_the_stand_in_refuses_ptx_that_ptxas_refuses(tmp_path):

    bad = tmp_path / "bad.ptx"
    bad.write_text(re.sub(r"\badd\.s32\b", "add.s33", PTX.read_text(), count=1))
    load = (
        "import ctypes as c, sys; d = c.CDLL('libcuda.so.1'); h = c.c_void_p(); d.cuInit(0);"
        "d.cuDevicePrimaryCtxRetain(c.byref(h), 0); d.cuCtxSetCurrent(h);"
        "print(*(d.cuModuleLoadData(c.byref(h), open(f, 'rb').read()) for f in sys.argv[1:]))"
    )
    env = environment(standin.machine(tmp_path))
    done = subprocess.run([sys.executable, "-c", load, PTX, bad], env=env, capture_output=True)
    assert done.stdout.split() == [b"0", b"218"]


@pytest.mark.parametrize(
    ("gpu", "driver"), [("Tesla K20m", "470.256.02"), ("Tesla C2075", "390.157")]
)
def test_a_driver_older_than_the_bindings_still_gives_facts(tmp_path, gpu, driver):
    snapshot = probed(standin.machine(tmp_path, [card(gpu, held_by=1)], driver))
    assert column(snapshot.gpus, "gpu.compute_capability") == [standin.CARDS[gpu].capability]
    assert column(snapshot.gpus, "gpu.processes") == [1 if driver > "460" else None]
    assert snapshot.failures == []
    assert raised(judged(snapshot, "gpu.count>=1")) == []
    if statuses(snapshot) != [ALL_OK]:
        assert version("cuda-bindings") != "12.9.4"
        assert statuses(snapshot) == [ALL_SKIPPED]
        assert "pip install cuda-bindings==12.9.4" in snapshot.kernels[0].detail


BUSY = {
    "nearly full": card("T4", memory_used=14 * 2**30),
    "prohibited": card("T4", mode="prohibited"),
    "held by a process outside the container": card("T4", mode="exclusive", held_by=2**22 + 1),
}


@pytest.mark.parametrize("case", BUSY)
def test_a_busy_gpu_gets_no_context(tmp_path, case):
    env = standin.machine(tmp_path, ["H100", BUSY[case]])
    snapshot = probed(env)
    assert statuses(snapshot) == [ALL_OK, ALL_SKIPPED]
    assert contexts(env) == [0]
    assert raised(judged(snapshot, "gpu.count>=2")) == ["error[gpu-busy]"]
    (finding,) = judged(snapshot, "gpu.count>=1").findings
    assert (finding.severity, finding.fix) == ("warning", "export CUDA_VISIBLE_DEVICES=0")


NOT_BUSY = {
    "a small card with a desktop on it": card("GT 1030", memory_used=400 * 2**20),
    "shared, with room": card("T4", held_by=1, memory_used=8 * 2**30),
    "exclusive and idle": card("T4", mode="exclusive"),
    "exclusive under MPS": card("T4", mode="exclusive", mps=True, held_by=1),
}


@pytest.mark.parametrize("case", NOT_BUSY)
def test_a_usable_gpu_is_not_busy(tmp_path, case):
    snapshot = probed(standin.machine(tmp_path, [NOT_BUSY[case]]))
    assert statuses(snapshot) == [ALL_OK]
    assert raised(judged(snapshot, "gpu.count>=1")) == []


def test_a_holder_that_only_the_refused_context_shows(tmp_path):
    env = standin.machine(tmp_path, [card("T4", mode="exclusive")], without=["libnvidia-ml"])
    with standin.holding(env):
        assert raised(judged(probed(env), "gpu.count>=1")) == ["error[gpu-busy]"]


def test_full_depth_tests_memory_copies_and_speed(tmp_path):
    gpus = ["H100", card("H100", gflops=40), card("T4", held_by=1)]
    gpus.append(card("T4", memory_used=8 * 2**30))
    env = standin.machine(tmp_path, gpus)
    snapshot = probed(env, depth="full")
    whole = ALL_OK | {"memory": "ok", "peer-copy": "ok"}
    in_use = ALL_OK | {"memory": "skipped"}
    assert statuses(snapshot) == [whole, whole, in_use, in_use]
    fast, slow, *shared = column(snapshot.gpus, "gpu.gflops")
    assert slow <= 40 < fast <= 400
    assert shared == [None, None]
    made = Counter(call.name for call in standin.calls(env))
    assert made["cuMemAlloc_v2"] == made["cuMemFree_v2"]
    assert made["cuEventCreate"] == made["cuEventDestroy_v2"] > 0
    assert made["cuMemAllocHost_v2"] == made["cuMemFreeHost"] == 2
    peers = {call.gpu for call in standin.calls(env) if "Peer" in call.name}
    assert peers == {0, 1}


def test_full_depth_finds_bad_memory_and_dropped_copies(tmp_path):
    gpus = ["H100", card("H100", wrong="peer"), card("H100", wrong="pattern")]
    snapshot = probed(standin.machine(tmp_path, gpus), depth="full")
    bad = {(run.device, run.name) for run in snapshot.kernels if run.status != "ok"}
    assert bad == {(1, "peer-copy"), (2, "memory")}
    assert raised(judged(snapshot)) == ["error[kernel-wrong]"] * 2


# How a 32 GiB card with 6 GiB in use differs, and the GiB that the memory test asks for.
SPARED = {
    "a server": ({}, 24),
    "a display": ({"display": True}, 13),
    "Windows, where CUDA overlooks other programs": ({"wddm": True}, 13),
}
SIZE_TO_TEST = """
from envlock.model.facts.gpu import GPU_MEMORY_FREE, GPU_SELECTOR
from envlock.model.readings import Readings
from envlock.probes.backends import Job, cuda
gpu = Readings.of([GPU_SELECTOR.known("0"), GPU_MEMORY_FREE.known(26 * 2**30)])
with cuda.open_devices([Job(None, gpu, (gpu,))]) as (device,):
    print(round(device.memory_to_test() / 2**30))
"""


def printed(script, env):
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=environment(env), text=True).strip()


@pytest.mark.parametrize("case", SPARED)
def test_the_memory_test_leaves_a_desktop_half(tmp_path, case):
    changes, expected = SPARED[case]
    gpu = card("RTX 5090", memory=32 * 2**30, memory_used=6 * 2**30, **changes)
    assert printed(SIZE_TO_TEST, standin.machine(tmp_path, [gpu])) == str(expected)


def test_libcuda_is_not_loaded_before_the_fork(tmp_path):
    script = "import envlock.probes.backends.cuda; print(open('/proc/self/maps').read())"
    maps = printed(script, standin.machine(tmp_path))
    assert "cuda/bindings" in maps
    assert "libcuda.so" not in maps


NOTEBOOK = """
import ctypes, envlock
cuda = ctypes.CDLL("libcuda.so.1")
cuda.cuInit(0)
if {has_context}:
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
found = envlock.check(require=["gpu.count>=1"], depth="facts").findings
print(any(each.id == "gpu-busy" for each in found))
"""


@pytest.mark.parametrize("has_context", [True, False])
def test_a_notebook_in_a_container_that_has_filled_its_own_gpu(tmp_path, has_context):
    env = standin.machine(tmp_path, [BUSY["nearly full"]], pid_offset=2**22)
    assert printed(NOTEBOOK.format(has_context=has_context), env) == str(not has_context)


def test_the_tolerances_hold_for_the_worst_approximations_that_ptx_allows(tmp_path):
    snapshot = probed(standin.machine(tmp_path, [card("T4", lean=way) for way in range(-1, 4)]))
    assert [run for run in snapshot.kernels if run.status != "ok"] == []
    assert len({run.digest for run in snapshot.kernels if run.name == "arithmetic"}) == 5


FULL_DEPTH = """
import os
from cuda.bindings import driver
from tests.standin.probing import probed
from envlock.model.device_tests import MEASURED
snapshot = probed(dict(os.environ), depth="full")
print(driver.__file__, *(run.status for run in snapshot.kernels))
print(*(fact.name for fact in MEASURED if not snapshot.gpus[0].get(fact)))
"""


@pytest.mark.downloads
@pytest.mark.skipif(sys.version_info >= (3, 14), reason="the old bindings have no wheel for it")
@pytest.mark.parametrize("release", ["11.8.7", "12.9.4"])
def test_older_bindings_take_every_call(tmp_path, pytestconfig, release):
    with zipfile.ZipFile(downloads.wheel(["--no-deps", f"cuda-bindings=={release}"])) as wheel:
        wheel.extractall(tmp_path / "old")
    path = {"PYTHONPATH": f"{tmp_path / 'old'}:{pytestconfig.rootpath}"}
    file, *found = printed(FULL_DEPTH, standin.machine(tmp_path, ["T4", "T4"]) | path).split()
    assert file.startswith(str(tmp_path))
    assert found == ["ok"] * 20 + ["opencl.gflops"]
