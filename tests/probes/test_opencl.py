"""Sound OpenCL, on real platforms."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from envlock.model.device_tests import KERNEL_NAMES
from envlock.model.request import DeviceChoice, Request
from envlock.model.runs import KernelRun
from envlock.probes.context import ProbeContext
from envlock.probes.machine import Machine
from envlock.probes.opencl import devices as opencl
from tests import standin
from tests.support.command import check, environment, envlock
from tests.support.needs import need_program
from tests.support.opencl import (
    OTHER_ROUNDING,
    TWO_DEVICES,
    khronos_loader,
    own_device,
    platforms,
)
from tests.support.snapshots import snapshot_of

USING_OPENCL = ("--require", "opencl.count>=1")
ALL_OK = [(name, "ok") for name in KERNEL_NAMES]

SOUND = {
    "PoCL": lambda: platforms("pocl"),
    "Rusticl": lambda: platforms("rusticl"),
    "Oclgrind": lambda: platforms("oclgrind"),
    "small groups": lambda: (
        platforms("pocl", "oclgrind")
        | {"POCL_MAX_WORK_GROUP_SIZE": "16", "OCLGRIND_MAX_WGSIZE": "64"}
    ),
    "two devices": lambda: platforms("pocl") | TWO_DEVICES,
    "Clover among others": lambda: platforms("clover", "pocl", "rusticl", "oclgrind"),
    "pyopencl's own options": lambda: (
        platforms("oclgrind") | {"PYOPENCL_BUILD_OPTIONS": "-Dtanh=sin"}
    ),
    "a driver that prints": lambda: platforms("prints", "pocl"),
    "a driver that is slow": lambda: platforms("is_slow", "pocl"),
}
SOUND_DOWNLOADS = {
    "Intel": lambda: platforms("intel"),
    "Khronos's loader": lambda: platforms("intel", "clover", "pocl") | khronos_loader(),
}


def clinfo_devices(env):
    printed = subprocess.check_output([need_program("clinfo"), "--json"], env=environment(env))
    told = json.loads(printed[printed.index(b'{ "platforms"') :])
    for p, (platform, devices) in enumerate(zip(told["platforms"], told["devices"], strict=True)):
        for d, device in enumerate(devices.get("online", [])):
            types = " ".join(device["CL_DEVICE_TYPE"]["type"])
            yield {
                "opencl.id": f"{p}.{d}",
                "opencl.platform": platform["CL_PLATFORM_NAME"],
                "opencl.device": device["CL_DEVICE_NAME"].strip(),
                "opencl.type": "gpu" if "GPU" in types else "cpu" if "CPU" in types else types,
                "opencl.version": device["CL_DEVICE_VERSION"].split()[1],
                "opencl.driver": device["CL_DRIVER_VERSION"],
                "opencl.extensions": device["CL_DEVICE_EXTENSIONS"].split(),
                "opencl.max_work_group_size": device["CL_DEVICE_MAX_WORK_GROUP_SIZE"],
                "opencl.memory": device["CL_DEVICE_GLOBAL_MEM_SIZE"],
                "opencl.compute_units": device["CL_DEVICE_MAX_COMPUTE_UNITS"],
            }


def outcomes(ran):
    return [(run["name"], run["status"]) for run in ran.json["snapshot"]["kernels"]]


def probe(env, snapshot=None, gpus_probed=lambda: True, **request):
    """The snapshot, and the steps that workers announced."""
    snapshot, steps = snapshot or snapshot_of(), []
    machine = Machine(environ=environment(env))
    context = ProbeContext(
        Request(**request), machine, lambda progress: steps.append(progress.text)
    )
    try:
        opencl.probe(context, snapshot, gpus_probed)
    finally:
        context.close()
    return snapshot, steps


@pytest.mark.parametrize(
    "case",
    [
        *SOUND,
        *(pytest.param(download, marks=pytest.mark.downloads) for download in SOUND_DOWNLOADS),
    ],
)
def test_facts_equal_clinfos_and_every_kernel_is_correct(case):
    # PoCL otherwise sizes its memory from what is free at the moment.
    env = (SOUND | SOUND_DOWNLOADS)[case]() | {"POCL_MEMORY_LIMIT": "1"}
    ran, expected = check(*USING_OPENCL, env=env), list(clinfo_devices(env))
    assert ran.json["snapshot"]["opencl"] == expected
    assert ran.json["snapshot"]["facts"]["opencl.count"] == len(expected)
    assert outcomes(ran) == ALL_OK * len(expected)
    assert (ran.code, ran.raised) == (0, [])


def test_the_sound_case_costs_one_worker():
    _, steps = probe(platforms("clover", "pocl") | TWO_DEVICES)
    assert steps.count("opencl: listing the platforms") == 1
    assert steps.count("opencl: loading pyopencl") == 1
    assert [step for step in steps if step.endswith("train")] == [
        "opencl device 0: train",
        "opencl device 1: train",
    ]


@pytest.mark.parametrize(("options", "races"), [("", False), ("-Dbarrier(x)=", True)])
def test_oclgrind_finds_no_race_or_stray_access(tmp_path, options, races):
    log = tmp_path / "log"
    watching = {"OCLGRIND_DATA_RACES": "1", "OCLGRIND_LOG": log, "OCLGRIND_BUILD_OPTIONS": options}
    snapshot, _ = probe(platforms("oclgrind") | watching, depth="full")
    assert len(snapshot.kernels) == 7
    assert "data race" in log.read_text() if races else log.read_text() == ""


def test_other_rounding_changes_digests_and_stays_correct():
    usual, again, other = (
        probe(platforms("pocl") | change)[0].kernels for change in ({}, {}, OTHER_ROUNDING)
    )
    assert usual == again
    assert [run.status for run in other] == ["ok"] * 6
    assert other[-1].digest != usual[-1].digest


def test_full_depth_adds_the_memory_test_and_the_speed():
    snapshot, _ = probe(platforms("pocl"), depth="full")
    assert snapshot.kernels[6:] == [KernelRun("opencl", 0, "memory", "ok", detail="64 MiB tested")]
    assert snapshot.opencl[0].values["opencl.gflops"] >= 0


def test_facts_depth_runs_nothing():
    ran = envlock("check", "--depth", "facts", env=platforms("pocl"))
    assert "kernels: `--depth facts` leaves them out" in ran.out
    assert "Portable Computing Language" in ran.out


def test_skip_gpu_loads_no_driver():
    ran = check("--skip", "gpu", *USING_OPENCL, env=platforms("crashes"))
    snapshot = ran.json["snapshot"]
    assert (ran.code, ran.raised, snapshot["kernels"]) == (0, [], [])
    assert "gpu" in snapshot["not_run"] and "opencl_vendors" not in snapshot


def test_only_the_chosen_device_runs():
    snapshot, _ = probe(platforms("pocl") | TWO_DEVICES, device=DeviceChoice(opencl="0.1"))
    assert [run.device for run in snapshot.kernels] == [1] * 6


def test_a_choice_that_names_nothing_is_rejected():
    ran = check("--device", "opencl:0.7", env=platforms("pocl"))
    assert (ran.code, ran.raised) == (1, ["error[opencl-no-platform]"])
    assert "there is opencl:0.0" in ran.json["findings"][0]["evidence"][0]


@pytest.mark.parametrize("names", [(), ("clover",)])
def test_envlocks_own_device_runs_the_kernels_and_meets_no_requirement(names):
    env = own_device() | platforms(*names) | {"POCL_DEVICES": "none"}
    ran = check(env=env)
    assert (ran.code, ran.raised, outcomes(ran)) == (0, [], ALL_OK)
    assert [device["opencl.own"] for device in ran.json["snapshot"]["opencl"]] == [True]
    assert ran.json["snapshot"]["facts"]["opencl.count"] == 0
    ran = check("--require", "opencl.type=cpu", env=env)
    assert (ran.code, ran.raised) == (1, ["error[opencl-no-platform]"])


def test_with_no_platform_pyopencl_is_loaded_only_for_envlocks_own_device():
    assert probe(own_device())[1].count("opencl: loading pyopencl") == 1
    snapshot, steps = probe(own_device(), snapshot_of(gpus=[{"gpu.name": "a GPU"}]))
    assert (snapshot.opencl, steps) == ([], ["opencl: listing the platforms"])


def test_without_a_system_loader_pyopencl_programs_still_get_the_drivers(tmp_path):
    (tmp_path / "libOpenCL.so.1").write_bytes(b"")
    snapshot, _ = probe(platforms("oclgrind") | {"LD_LIBRARY_PATH": tmp_path}, depth="facts")
    assert [device.values["opencl.platform"] for device in snapshot.opencl] == ["Oclgrind"]
    assert "no OpenCL loader" in snapshot.remarks[0]


@pytest.mark.parametrize("form", ["icd", "library", "OPENCL_VENDOR_PATH"])
def test_each_way_to_register_a_driver(form):
    env = platforms("oclgrind")
    icd = Path(env["OCL_ICD_VENDORS"], "oclgrind.icd")
    env |= {
        "icd": {"OCL_ICD_VENDORS": icd},
        "library": {"OCL_ICD_VENDORS": icd.read_text().strip()},
        "OPENCL_VENDOR_PATH": {"OCL_ICD_VENDORS": None, "OPENCL_VENDOR_PATH": icd.parent},
    }[form]
    snapshot, _ = probe(env, depth="facts")
    assert [(vendor.platform, vendor.state) for vendor in snapshot.opencl_vendors] == [
        ("Oclgrind", "ok")
    ]


UNWRITABLE_HOME = {"HOME": os.devnull, "XDG_CACHE_HOME": None, "POCL_CACHE_DIR": None}


def test_an_unwritable_home_rejects_nothing_and_is_named_to_those_it_affects(tmp_path):
    env = platforms("pocl", "rusticl") | UNWRITABLE_HOME | {"TMPDIR": tmp_path}
    ran = check(env=env)
    assert (ran.code, ran.raised, outcomes(ran)) == (0, [], ALL_OK * 2)
    assert not list(tmp_path.iterdir())
    ran = check(*USING_OPENCL, "--depth", "facts", env=env | platforms("pocl"))
    assert (ran.code, ran.raised) == (0, ["warning[opencl-broken-platform]"])
    assert "POCL_CACHE_DIR" in ran.json["findings"][0]["fix"]


@pytest.mark.parametrize(
    ("needs", "expected"), [((), (0, [])), (USING_OPENCL, (3, ["warning[opencl-broken-platform]"]))]
)
def test_no_linker_rejects_nothing_and_clears_nothing(tmp_path, needs, expected):
    ran = check(*needs, env=platforms("pocl") | {"POCL_CACHE_DIR": tmp_path, "PATH": tmp_path})
    assert (ran.code, ran.raised) == expected
    assert [status for _, status in outcomes(ran)] == ["ok"] * 7 + ["skipped"] * 5, (
        "the host, then PoCL"
    )
    assert "linker" in ran.json["snapshot"]["kernels"][-1]["detail"]


# Oclgrind's device is of type GPU, so it can be one of the cards that the GPU probe found.
CARD = {"gpu.name": "Oclgrind Simulator", "gpu.memory": 2**33, "gpu.memory_free": 2**33}
IN_USE = CARD | {"gpu.processes": 1}


def cuda_runs(status):
    return [KernelRun("cuda", 0, name, status) for name in KERNEL_NAMES]


CARDS = {
    "CUDA has run them": ({"gpus": [CARD], "kernels": cuda_runs("ok")}, None),
    "the bindings cannot serve it": ({"gpus": [CARD], "kernels": cuda_runs("skipped")}, "ok"),
    "another card ran them": ({"gpus": [{"gpu.name": "X"}], "kernels": cuda_runs("ok")}, "ok"),
    "shared, with room": ({"gpus": [IN_USE]}, "ok"),
    "nearly full": ({"gpus": [IN_USE | {"gpu.memory_free": 2**30}]}, "skipped"),
    "held exclusively": ({"gpus": [IN_USE | {"gpu.compute_mode": "exclusive"}]}, "skipped"),
    "hidden": ({"gpus": [], "hidden_gpus": [CARD]}, "skipped"),
    "ROCm does not serve it": ({"hidden_gpus": [CARD | {"gpu.hidden_by": "driver"}]}, "ok"),
    "its twin is hidden from OpenCL too": ({"gpus": [CARD], "hidden_gpus": [CARD]}, "ok"),
}


@pytest.mark.parametrize("case", CARDS)
def test_a_card_is_touched_only_if_free_and_only_after_the_gpu_probe(case):
    found, expected = CARDS[case]
    snapshot, later = snapshot_of(), [snapshot_of(**found)]

    def gpus_probed():
        while later:
            assert snapshot.kernels == []
            snapshot.merge(later.pop())
        return True

    _, steps = probe(platforms("oclgrind"), snapshot, gpus_probed)
    statuses = [run.status for run in snapshot.kernels if run.backend == "opencl"]
    assert statuses == ([expected] * 6 if expected else [])
    assert ("opencl device 0: copy" in steps) == (expected == "ok")


def test_a_project_that_names_opencl_gets_the_kernels_on_a_cuda_card_too():
    snapshot = snapshot_of(gpus=[CARD], kernels=cuda_runs("ok"))
    probe(platforms("oclgrind"), snapshot, uses_opencl=True)
    assert [run.backend for run in snapshot.kernels] == ["cuda"] * 6 + ["opencl"] * 6


def test_a_lock_that_holds_an_opencl_device_gets_its_kernels_on_a_cuda_card_too(tmp_path):
    card = standin.card("T4", name=CARD["gpu.name"])
    env = standin.machine(tmp_path, [card]) | platforms("oclgrind")
    assert envlock("lock", *USING_OPENCL, env=env).code == 0
    ran = check(env=env | {"OCLGRIND_BUILD_OPTIONS": "-Dtanh=sin"})
    assert (ran.code, ran.raised) == (1, ["error[kernel-wrong]"])


def test_a_card_that_others_use_gets_no_memory_test():
    snapshot, _ = probe(platforms("oclgrind"), snapshot_of(gpus=[IN_USE]), depth="full")
    statuses = {run.name: run.status for run in snapshot.kernels}
    assert statuses == dict(ALL_OK) | {"memory": "skipped"}


def test_a_card_is_left_to_the_rank_that_uses_it():
    snapshot = snapshot_of(gpus=[CARD, {"gpu.name": "another"}])
    probe(platforms("oclgrind") | {"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}, snapshot)
    assert [run.status for run in snapshot.kernels] == ["skipped"] * 6


@pytest.mark.parametrize(
    ("faults", "expected"), [({}, ["cuda"] * 8), ({"cuModuleLoadData": 221}, ["opencl"] * 6)]
)
def test_a_card_runs_the_suite_once_through_whichever_back_end_can(tmp_path, faults, expected):
    """CUDA adds the two formats of its tensor cores."""
    card = standin.card("T4", name=CARD["gpu.name"], faults=faults)
    ran = check(env=standin.machine(tmp_path, [card]) | platforms("oclgrind"))
    correct = [run["backend"] for run in ran.json["snapshot"]["kernels"] if run["status"] == "ok"]
    assert (ran.code, correct) == (0, expected)


@pytest.mark.parametrize("name", ["vendors.icd", "vendors.so.d"])
def test_a_folder_of_vendors_is_a_folder_whatever_its_name(tmp_path, name):
    env = platforms("oclgrind")
    (tmp_path / name).symlink_to(env["OCL_ICD_VENDORS"])
    snapshot, _ = probe(env | {"OCL_ICD_VENDORS": tmp_path / name}, depth="facts")
    assert [(vendor.platform, vendor.state) for vendor in snapshot.opencl_vendors] == [
        ("Oclgrind", "ok")
    ]
