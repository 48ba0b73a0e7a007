"""For a machine with idle NVIDIA GPUs: `pytest -m gpu`. nvidia-smi is the witness."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from envlock.model.device_tests import KERNEL_NAMES, TENSOR_TESTS
from tests.support import downloads
from tests.support.command import check, environment, envlock
from tests.support.needs import ROOT, need_shared

EVERY_GPU = {"CUDA_VISIBLE_DEVICES": None, "CUDA_DEVICE_ORDER": None}
pytestmark = pytest.mark.gpu


def nvidia_smi(*arguments):
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", *arguments, "--format=csv,noheader,nounits"]
    done = subprocess.run(command, capture_output=True, text=True)
    return [] if done.returncode else [line.split(", ") for line in done.stdout.splitlines()]


@pytest.fixture
def cards():
    names = ["uuid", "index", "name", "memory.total", "driver_version", "mig.mode.current"]
    rows = nvidia_smi(f"--query-gpu={','.join(names)}")
    found = [dict(zip(names, row, strict=True)) for row in rows]
    if not found or any(card["mig.mode.current"] == "Enabled" for card in found):
        pytest.skip("needs whole NVIDIA GPUs")
    return found


def snapshot(*arguments, env=None):
    ran = check(*arguments, env=EVERY_GPU | (env or {}))
    assert ran.code == 0, ran.json["findings"]
    return ran.json["snapshot"]


def cuda_runs(seen):
    return [run for run in seen["kernels"] if run["backend"] == "cuda"]


def statuses(seen):
    """An older driver may lack the 8-bit floats."""
    return {run["status"] for run in cuda_runs(seen) if run["cause"] != "unsupported"}


def test_facts_agree_with_nvidia_smi(cards):
    seen = snapshot("--depth", "facts")
    assert seen["facts"]["driver.version"] == cards[0]["driver_version"]
    for gpu, card in zip(sorted(seen["gpus"], key=lambda g: g["gpu.index"]), cards, strict=True):
        assert gpu["gpu.name"] == card["name"]
        if card["memory.total"].isdecimal():
            assert abs(gpu["gpu.memory"] / 2**20 - int(card["memory.total"])) <= 1


def test_every_gpu_gives_the_same_right_numbers_twice(cards):
    first, second = (cuda_runs(snapshot()) for _ in range(2))
    suite = [run["status"] for run in first if run["name"] in KERNEL_NAMES]
    assert suite == ["ok"] * 6 * len(cards)
    assert first == second


def test_nothing_stays_on_the_gpus(cards):
    before = nvidia_smi("--query-compute-apps=pid")
    snapshot()
    assert nvidia_smi("--query-compute-apps=pid") == before


def test_a_gpu_chosen_by_the_start_of_its_uuid(cards):
    seen = snapshot(env={"CUDA_VISIBLE_DEVICES": cards[-1]["uuid"][:12]})
    assert [gpu["gpu.index"] for gpu in seen["gpus"]] == [int(cards[-1]["index"])]
    assert statuses(seen) == {"ok"}


@pytest.mark.parametrize("value", ["", "-1", "99", "0,0"])
def test_hidden_gpus(cards, value):
    ran = check("--require", "gpu.count>=1", env={"CUDA_VISIBLE_DEVICES": value})
    assert "error[device-hidden]" in ran.raised


def test_the_jit_switch_does_not_reach_our_kernels(cards):
    assert statuses(snapshot(env={"CUDA_DISABLE_PTX_JIT": "1"})) == {"ok"}


def test_every_multiprocessors_tensor_cores_agree_within_the_bound(cards):
    ran = check(env=EVERY_GPU)
    seen = ran.json["snapshot"]
    runs = [run for run in cuda_runs(seen) if run["name"] in TENSOR_TESTS]
    if not runs:
        pytest.skip("needs tensor cores")
    assert not [found for found in ran.raised if "kernel-" in found or "probe-" in found]
    for run in runs:
        count = seen["gpus"][run["device"]]["gpu.multiprocessors"]
        if not (run["name"] in ("tensor-e4m3", "tensor-e5m2") and run["cause"] == "unsupported"):
            assert (run["status"], run["detail"]) == ("ok", f"{count} of {count} multiprocessors")


def test_one_wrong_bit_on_one_multiprocessor_is_named(cards):
    seen = snapshot()
    if not any((run["device"], run["name"]) == (0, "tensor-f16") for run in cuda_runs(seen)):
        pytest.skip("needs tensor cores")
    command = [sys.executable, "-m", "tests.kernels.flipped"]
    env = environment(EVERY_GPU | {"PYTHONPATH": ROOT})
    others = seen["gpus"][0]["gpu.multiprocessors"] - 1
    expected = f"wrong: multiprocessor 1 disagrees with the other {others}\n"
    assert subprocess.check_output(command, env=env, text=True) == expected


def passes_with_no_warning_of_a_gpu(env):
    ran = check("--depth", "full", "--require", "gpu.count>=1", env=env)
    assert ran.code == 0
    assert not [found for found in ran.raised if "kernel-" in found or "gpu-unhealthy" in found]
    seen = ran.json["snapshot"]
    assert {run["status"] for run in cuda_runs(seen) if run["name"] == "tensor-f16"} <= {"ok"}
    return seen


def test_a_gpu_that_is_shared_through_mps_passes(cards, tmp_path):
    if not (control := shutil.which("nvidia-cuda-mps-control")):
        pytest.skip("needs nvidia-cuda-mps-control")
    # With a folder of its own, this daemon serves only this test.
    env = EVERY_GPU | {f"CUDA_MPS_{name}_DIRECTORY": tmp_path for name in ("PIPE", "LOG")}
    subprocess.run([control, "-d"], env=environment(env), check=True)
    try:
        passes_with_no_warning_of_a_gpu(env | {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "50"})
    finally:
        subprocess.run([control], input=b"quit\n", env=environment(env), check=True)


def test_a_mig_slice_passes_and_is_not_timed():
    if ["Enabled"] not in map(list, nvidia_smi("--query-gpu=mig.mode.current")):
        pytest.skip("needs a GPU in MIG mode")
    slices = [gpu for gpu in passes_with_no_warning_of_a_gpu({})["gpus"] if gpu.get("gpu.mig")]
    assert slices
    assert not any("gpu.tensor_tflops" in gpu for gpu in slices)


# The card whose records each architecture should repeat.
RECORDED = {
    "7.0": "V100",
    "8.0": "A100",
    "8.6": "A100",
    "8.9": "L40S",
    "9.0": "H100",
    "10.0": "B200",
}


def test_the_first_gpu_gives_the_bits_that_were_recorded_on_its_generation(cards):
    capability = snapshot("--depth", "facts")["gpus"][0]["gpu.compute_capability"]
    if capability not in RECORDED:
        pytest.skip(f"needs records of compute capability {capability}")
    files = need_shared("tensor-cores").glob(f"{RECORDED[capability]}-*.txt")
    # Hopper's 8-bit floats were recorded through another instruction.
    files = [file for file in files if file.stem != "H100-E4M3"]
    command = [sys.executable, "-m", "tests.kernels.recorded", *files]
    printed = subprocess.check_output(command, env=environment(EVERY_GPU | {"PYTHONPATH": ROOT}))
    assert json.loads(printed) == {file.name: 200 for file in files}


def test_full_depth(cards):
    seen = snapshot("--depth", "full")
    extra = [(run["name"], run["status"]) for run in cuda_runs(seen)]
    assert extra.count(("memory", "ok")) == len(cards)
    assert extra.count(("peer-copy", "ok")) == (len(cards) if len(cards) > 1 else 0)
    assert all(gpu["gpu.gflops"] > 0 for gpu in seen["gpus"])


def test_speeds_are_plausible_and_raise_no_warning(cards):
    ran = check("--depth", "full", env=EVERY_GPU)
    assert not [found for found in ran.raised if "kernel-" in found or "gpu-" in found]
    seen = ran.json["snapshot"]
    with_tensor_cores = {run["device"] for run in cuda_runs(seen) if run["name"] == "tensor-f16"}
    for position, gpu in enumerate(seen["gpus"]):
        if position in with_tensor_cores:
            per_clock = gpu["gpu.tensor_tflops"] * 1e6 / gpu["gpu.max_clock"]
            assert 128 < per_clock / gpu["gpu.multiprocessors"] <= 16384
        if not gpu["gpu.unified_memory"]:
            assert 60 <= gpu["gpu.memory_bandwidth_percent"] <= 100
        for way in ["upload", "download"] + (["peer"] if len(cards) > 1 else []):
            assert 1e9 < gpu[f"gpu.{way}_bandwidth"] < gpu["gpu.memory_bandwidth"]


@pytest.mark.downloads
def test_pytorchs_fingerprint_repeats_and_shows_tf32(cards):
    options = ["--depth", "full", "--python", downloads.torch_cuda()]
    assert envlock("lock", *options, env=EVERY_GPU).code == 0
    on_gpus = [each for each in snapshot(*options)["numerics"] if each.get("device") is not None]
    assert len(on_gpus) == len(cards) and all(each["operations"] for each in on_gpus)
    Path("sitecustomize.py").write_text("import torch; torch.set_float32_matmul_precision('high')")
    ran = check(*options, env=EVERY_GPU | {"PYTHONPATH": Path.cwd()})
    has_tf32 = float(nvidia_smi("--query-gpu=compute_cap")[0][0]) >= 8
    assert ("torch on GPU 0 computes other bits" in ran.out) == has_tf32
