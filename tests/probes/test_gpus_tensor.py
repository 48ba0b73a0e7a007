"""Tensor cores and speed, through the real bindings and the stand-in driver."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from envlock.model.device_tests import KERNEL_NAMES, TENSOR_TESTS
from envlock.rules.fitness import unfit_gpus
from tests import standin
from tests.standin import card
from tests.standin.probing import column, judged, probed, statuses
from tests.support.command import check, envlock
from tests.support.opencl import platforms
from tests.support.snapshots import raised

ALL_OK = dict.fromkeys(TENSOR_TESTS, "ok")
SUITE_OK = dict.fromkeys(KERNEL_NAMES, "ok")
GB = 10**9


def at_full_depth(tmp_path, gpus, *driver):
    """The cards get little memory, so that its test is short."""
    small = [
        replace(standin.CARDS.get(gpu) if isinstance(gpu, str) else gpu, memory=72 * 2**20)
        for gpu in gpus
    ]
    env = standin.machine(tmp_path, small, *driver)
    return probed(env, depth="full"), standin.calls(env)


def lines(result, subject):
    return [line.text for line in result.checked if line.subject == subject]


def test_one_wrong_bit_on_one_of_132_multiprocessors_is_named(tmp_path):
    faulty = card("H100", faulty_multiprocessor=77, faulty_in="tf32")
    snapshot = probed(standin.machine(tmp_path, ["H100", faulty]))
    assert statuses(snapshot, untried=True) == [ALL_OK, ALL_OK | {"tensor-tf32": "wrong"}]
    result = judged(snapshot, "gpu.count=2")
    (finding,) = result.findings
    assert (finding.id, finding.severity, result.verdict) == ("kernel-wrong", "warning", "pass")
    assert finding.summary.startswith("GPU 1 (")
    assert finding.evidence[0] == "tensor-tf32: multiprocessor 77 disagrees with the other 131"
    assert finding.fix.endswith("`dcgmi diag -r 3`; until then, `export CUDA_VISIBLE_DEVICES=0`")
    assert unfit_gpus(result) == {}
    assert "e5m2 (132 of 132 multiprocessors) on GPU 0" in lines(result, "kernels")[1]


def test_every_instruction_shows_a_wrong_bit_wherever_it_is(tmp_path):
    places = {"H100": 131, "T4": 0, "V100": 40}
    gpus = [card(name, faulty_multiprocessor=place) for name, place in places.items()]
    runs = [run for run in probed(standin.machine(tmp_path, gpus)).kernels if run.is_untried]
    named = [(run.device, run.detail.split()[1]) for run in runs if run.status == "wrong"]
    assert sorted(named) == [(0, "131")] * 7 + [(1, "0")] * 2 + [(2, "40")]


def test_executing_every_block_gives_what_the_shortcut_does(tmp_path):
    small = {"multiprocessors": 5, "faulty_multiprocessor": 3, "faulty_in": "f64"}
    gpus = [card("H100", **small, runs_every_block=every) for every in (True, False)]
    runs = probed(standin.machine(tmp_path, gpus)).kernels
    every, some = ({(r.name, r.digest, r.detail) for r in runs if r.device == n} for n in (0, 1))
    assert every == some
    assert ("tensor-f64", None, "multiprocessor 3 disagrees with the other 4") in every


def test_a_card_whose_multiprocessors_are_all_wrong_alike_breaks_the_bound(tmp_path):
    snapshot = probed(standin.machine(tmp_path, [card("A100", kept_bits=16)]))
    wrong = [run for run in snapshot.kernels if run.status == "wrong"]
    assert [run.name for run in wrong] == ["tensor-f16", "tensor-bf16", "tensor-tf32"]
    assert wrong[0].detail.startswith("on every multiprocessor, output ")


# The card, the number of its formats, what was reached, and whether its speed is measured.
SOUND = {
    "a MIG slice": (card("MIG"), 5, "14 of 14", False),
    "under MPS": (card("H100", mps=True, held_by=1, reachable=66), 7, "66 of 132", False),
    "a vGPU": (card("A100", name="GRID A100-20C", virtual=2), 5, "108 of 108", False),
    "no tensor cores": (card("GTX 1080"), 0, "", True),
    "newer than the tables": (
        card("B200", name="NVIDIA X1", capability="15.0"),
        7,
        "148 of 148",
        True,
    ),
}


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_gpu_of_any_kind_passes(tmp_path, case):
    gpu, formats, reached, is_measured = SOUND[case]
    snapshot, calls = at_full_depth(tmp_path, [gpu])
    result = judged(snapshot, "gpu.count>=1")
    assert (result.verdict, raised(result)) == ("pass", [])
    runs = [(run.status, run.detail) for run in snapshot.kernels if run.is_untried]
    assert runs == [("ok", f"{reached} multiprocessors")] * formats
    assert any("Async" in call.name for call in calls) is is_measured
    assert bool(column(snapshot.gpus, "gpu.upload_bandwidth")[0]) is is_measured
    assert bool(column(snapshot.gpus, "gpu.tensor_tflops")[0]) is bool(formats and is_measured)


def test_a_driver_too_old_for_a_format_skips_only_that_and_still_times(tmp_path):
    snapshot, _ = at_full_depth(tmp_path, ["H100", "H100"], "535.183.01")
    expected = ALL_OK | {"tensor-e4m3": "skipped", "tensor-e5m2": "skipped"}
    assert statuses(snapshot, untried=True) == [expected] * 2
    assert column(snapshot.gpus, "gpu.peer_bandwidth") == [pytest.approx(360 * GB)] * 2
    assert raised(judged(snapshot, "gpu.tensor_tflops>=600")) == []


def test_the_default_depth_compiles_two_more_modules_and_launches_each_format_once(tmp_path):
    env = standin.machine(tmp_path, ["H100", "GTX 1080"])
    probed(env)
    for name, more in {"cuModuleLoadData": 2, "cuLaunchKernel": 7}.items():
        gpus = [call.gpu for call in standin.calls(env) if call.name == name]
        assert gpus.count(0) - gpus.count(1) == more


BF16 = "check_m16n8k16_bf16"
MISHAPS = {
    "an illegal access": ({"faults_in": BF16}, "kernel-failed"),
    "a crash": ({"crashes_in": BF16}, "kernel-failed"),
    "a crash in a measurement": ({"crashes_in": "time_m16n8k16_f16"}, "kernel-failed"),
    "a crash among all GPUs": ({"faults": {"cuMemAllocHost_v2": "crash"}}, "kernel-failed"),
    "a wrong bit under load": ({"faulty_multiprocessor": 9, "faulty_in": "time"}, "kernel-wrong"),
    "no pinned memory": ({"faults": {"cuMemAllocHost_v2": 2}}, None),
}


@pytest.mark.parametrize("case", MISHAPS)
def test_an_untried_test_only_warns_and_costs_no_other_its_result(tmp_path, case):
    changes, finding = MISHAPS[case]
    snapshot, _ = at_full_depth(tmp_path, ["H100", card("H100", **changes)])
    assert statuses(snapshot) == [SUITE_OK | {"memory": "ok", "peer-copy": "ok"}] * 2
    result = judged(snapshot, "gpu.count=2")
    assert (result.verdict, raised(result)) == ("pass", [f"warning[{finding}]"] if finding else [])
    assert all(each.about == "gpu:1" for each in result.findings)
    assert unfit_gpus(result) == {}


def test_an_untried_test_that_hangs_is_ended_before_the_checks_own_time(tmp_path):
    env = standin.machine(tmp_path, [card("T4", hangs_in="check_m8n8k16_int8")])
    ran = check("--require", "gpu.count>=1", "--timeout", "15", env=platforms() | env)
    assert (ran.code, ran.raised) == (0, ["warning[probe-failed]"])
    assert ran.json["findings"][0]["evidence"] == ["tensor-int8: time ran out"]


def test_a_crash_while_the_device_is_closed_is_not_laid_to_an_untried_test(tmp_path):
    env = standin.machine(tmp_path, [card("T4", faults={"cuDevicePrimaryCtxRelease_v2": "crash"})])
    assert raised(judged(probed(env))) == ["error[probe-failed]"]


def test_a_gpu_at_three_quarters_of_its_siblings_speed_is_named(tmp_path):
    gpus = ["H100", card("H100", gflops=300), card("H100", peer_gbs=90, memory_percent=80)]
    snapshot, _ = at_full_depth(tmp_path, gpus)
    expected = {
        "tensor_tflops": [642, 482, 642],
        "memory_bandwidth": [2849 * GB, 2849 * GB, 2682 * GB],
        "memory_bandwidth_percent": [85, 85, 80],
        "upload_bandwidth": [50 * GB] * 3,
        "download_bandwidth": [50 * GB] * 3,
        "peer_bandwidth": [90 * GB] * 3,
        "best_peer_bandwidth": [360 * GB, 360 * GB, 90 * GB],
    }
    for name, figures in expected.items():
        assert column(snapshot.gpus, f"gpu.{name}") == pytest.approx(figures, rel=1e-3), name
    result = judged(snapshot, "gpu.memory_bandwidth>=2.5 TB/s")
    assert (result.verdict, raised(result)) == ("pass", ["warning[gpu-unhealthy]"] * 2)
    assert [
        finding.summary.replace(" (NVIDIA H100 80GB HBM3)", "") for finding in result.findings
    ] == [
        "GPU 1 reaches 75% of its siblings' speed in tensor cores",
        "GPU 2 reaches 25% of its siblings' speed in copies from other GPUs",
    ]
    assert judged(snapshot, "gpu.tensor_tflops>=600").verdict == "rejected"


def test_other_tensor_bits_warn_against_a_lock_and_among_saved_siblings(tmp_path):
    sound = platforms() | standin.machine(tmp_path, ["A100"] * 3)
    assert envlock("lock", env=sound).code == 0
    assert "tensor-bf16 = " in Path("envlock.lock").read_text()
    changed = platforms() | standin.machine(tmp_path, ["A100", card("A100", kept_bits=25), "A100"])
    ran = check("--match", "exact", env=changed)
    assert (ran.code, ran.raised) == (0, ["warning[kernel-wrong]", "warning[lock-drift]"])
    Path("saved.json").write_text(json.dumps(ran.json))
    (finding,) = check("--from", "saved.json").json["findings"]
    assert finding["summary"].startswith("GPU 1 (NVIDIA A100-SXM4-80GB) computes other bits")
