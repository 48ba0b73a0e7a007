"""A device passes only on evidence, and what stops its tests is not blamed on it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests import standin
from tests.standin import card
from tests.support.command import ENVLOCK, Ran, check, environment, envlock
from tests.support.needs import need_program
from tests.support.opencl import platforms

GPU = ("--require", "gpu.count>=1")
NO_CONTEXT = card("H100", faults={"cuDevicePrimaryCtxRetain": 2})


def machine(folder, *gpus, **options):
    return platforms() | standin.machine(folder, gpus, **options)


def machine_faults(ran):
    return [finding["id"] for finding in ran.json["findings"] if finding["fault"] == "machine"]


def labels(*arguments, **options):
    return envlock("labels", *arguments, **options).out.strip().split(",")


def wait_for(condition, what):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)


@pytest.mark.parametrize("needs", [GPU, ()], ids=["needed", "not asked for"])
def test_a_hung_gpu_does_not_pass_though_envlock_is_stopped_across_its_deadline(tmp_path, needs):
    env, timeout = machine(tmp_path, card("H100", faults={"cuLaunchKernel": "hang"})), 12
    argv = [ENVLOCK, "check", *needs, "--timeout", str(timeout), "--format", "json"]
    with subprocess.Popen(argv, env=environment(env), stdout=subprocess.PIPE, text=True) as process:
        wait_for(lambda: any(c.name == "cuLaunchKernel" for c in standin.calls(env)), "the launch")
        process.send_signal(signal.SIGSTOP)
        time.sleep(timeout + 1)
        process.send_signal(signal.SIGCONT)
        out, _ = process.communicate()
    ran = Ran(process.returncode, out, "")
    assert (ran.code, machine_faults(ran)) == (3, [])
    assert "1 of 1" not in out
    assert "gpu" not in labels("--from", "-", stdin=out)


def run_marked_test(env, *options):
    source = (
        "import pytest\n@pytest.mark.envlock('gpu.count>=1')\ndef test_it(): open('ran', 'w')\n"
    )
    Path("test_marked.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
    return subprocess.run(command, env=environment(env), capture_output=True, text=True)


def test_a_gpu_that_gives_no_context_holds_back_the_run_and_earns_no_label(tmp_path):
    env = machine(tmp_path, NO_CONTEXT)
    ran = envlock("run", "--strict", *GPU, "--", "touch", "started", env=env)
    assert ran.code == 125 and not Path("started").exists()
    assert "no result for GPU 0" in ran.err and "CUDA_ERROR_OUT_OF_MEMORY" in ran.err
    assert "gpu" not in labels(env=env)
    done = run_marked_test(env, "--envlock-strict")
    assert done.returncode == 1 and "no result" in done.stdout and not Path("ran").exists()


def test_only_the_gpu_that_gives_no_context_is_in_doubt(tmp_path):
    env = machine(tmp_path, "H100", NO_CONTEXT)
    saved = check(*GPU, env=env)
    assert (saved.code, saved.raised) == (3, [])
    assert "gpus-1" in labels("--from", "-", stdin=saved.out)
    for choice, code in {"cuda:0": 0, "cuda:1": 3}.items():
        assert check("--device", choice, "--from", "-", stdin=saved.out).code == code
    assert check("--skip", "gpu", "--from", "-", stdin=saved.out).code == 0
    unasked = check("--from", "-", stdin=saved.out)
    assert (unasked.code, unasked.raised) == (0, ["warning[probe-failed]"])


def test_a_check_that_had_no_time_to_compute_says_so():
    ran = check("--timeout", 0.01, env=platforms())
    assert "warning[probe-failed]" in ran.raised and machine_faults(ran) == []
    assert {run["cause"] for run in ran.json["snapshot"]["kernels"]} == {"timeout"}
    assert ran.code == 3 and "`--timeout`" in ran.json["undetermined"][-1]["fix"]


@pytest.mark.parametrize(
    ("second", "code", "words"),
    [
        (card("H100", wrong="matmul"), 1, "different bits"),
        (NO_CONTEXT, 0, "only one side has a result: 13 kernel runs"),
    ],
    ids=["wrong", "untested"],
)
def test_diff_claims_the_same_bits_only_of_what_it_compared(tmp_path, second, code, words):
    for name, gpu in {"a.json": "H100", "b.json": second}.items():
        Path(name).write_text(check(env=machine(tmp_path, "H100", gpu)).out)
    ran = envlock("diff", "a.json", "b.json")
    assert ran.code == code and words in ran.out and "No differences." not in ran.out


SKIPS_BY_DESIGN = {
    "busy": (["H100", card("T4", memory_used=14 * 2**30)], {}),
    "another rank's": (["H100", "H100"], {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}),
    "no PTX compiler": (["H100", card("T4", faults={"cuModuleLoadData": 221})], {}),
}


@pytest.mark.parametrize("depth", ["kernels", "full"])
@pytest.mark.parametrize("case", SKIPS_BY_DESIGN)
def test_a_documented_skip_passes_and_keeps_its_label(tmp_path, case, depth):
    gpus, variables = SKIPS_BY_DESIGN[case]
    ran = check(*GPU, "--depth", depth, env=machine(tmp_path, *gpus) | variables)
    second = [run["status"] for run in ran.json["snapshot"]["kernels"] if run["device"] == 1]
    assert (ran.code, set(second)) == (0, {"skipped"})
    assert "gpus-2" in labels("--from", "-", stdin=ran.out)


def test_a_saved_result_that_lost_a_run_is_undetermined_unless_it_has_no_plan(tmp_path):
    document = check(*GPU, env=machine(tmp_path, "H100")).json
    runs = document["snapshot"]["kernels"]
    runs.remove(next(run for run in runs if run["name"] == "train"))
    assert check(*GPU, "--from", "-", stdin=json.dumps(document)).code == 3
    del document["snapshot"]["plan"]
    assert check(*GPU, "--from", "-", stdin=json.dumps(document)).code == 0


def test_an_unlicensed_vgpu_is_told_to_get_its_license(tmp_path):
    unlicensed = card("T4", virtual=2, faults={"cuDevicePrimaryCtxRetain": 102})
    ran = check(*GPU, env=machine(tmp_path, unlicensed))
    assert ran.code == 1 and "licens" in ran.json["findings"][0]["fix"]


def under(limit):
    return ["bash", "-c", f'ulimit {limit} && exec "$@"', "bash"]


@pytest.mark.parametrize("limit", ["-v 90000", "-v 150000", "-v 400000", "-v 1000000", "-d 80000"])
def test_a_limit_on_memory_is_named_as_the_setups_fault(tmp_path, limit):
    ran = check(*GPU, env=standin.machine(tmp_path), prefix=under(limit))
    first = ran.json["findings"][0]
    assert (first["id"], first["fault"], machine_faults(ran)) == ("limit-too-low", "setup", [])
    assert f"ulimit {limit[:2]} unlimited" in first["fix"]


@pytest.mark.parametrize("limit", ["-f 8", "-s 100"])
def test_a_limit_that_stops_a_compiler_is_named_too(tmp_path, limit):
    env = platforms("pocl") | {"POCL_CACHE_DIR": tmp_path, "PYTHONDONTWRITEBYTECODE": "1"}
    ran = check("--require", "opencl.count>=1", env=env, prefix=under(limit))
    assert (ran.json["findings"][0]["id"], machine_faults(ran)) == ("limit-too-low", [])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (0, [])),
        ({"faults": {"cuInit": 2}}, (1, ["error[limit-too-low]"])),
        ({"faults": {"cuDevicePrimaryCtxRetain": 2}}, (3, ["warning[limit-too-low]"])),
        ({"faults": {"cuLaunchKernel": 700}}, (1, ["error[kernel-failed]"])),
    ],
    ids=["sound", "CUDA does not start", "no context", "a fault of its own"],
)
def test_a_generous_limit_is_named_only_where_cuda_lacks_memory(tmp_path, options, expected):
    ran = check(*GPU, env=machine(tmp_path, "H100", **options), prefix=under("-v 16000000"))
    assert (ran.code, ran.raised) == expected


def test_a_tight_limit_excuses_no_wrong_numbers(tmp_path):
    env = machine(tmp_path, card("H100", wrong="matmul"))
    assert machine_faults(check(*GPU, env=env, prefix=under("-v 1500000"))) == ["kernel-wrong"]


@pytest.mark.parametrize("entry", ["", ".", "./"])
@pytest.mark.parametrize("depth", ["facts", "kernels"])
def test_a_clones_own_libraries_are_not_loaded(entry, depth):
    source = '#include <stdio.h>\n__attribute__((constructor)) void f(void) { fopen("ran", "w"); }'
    Path("planted.c").write_text(source)
    for name in ("libOpenCL.so.1", "libcuda.so.1", "libnvidia-ml.so.1"):
        subprocess.run([need_program("gcc"), "-shared", "-o", name, "planted.c"], check=True)
    env = platforms() | {"LD_LIBRARY_PATH": f"/usr/local/cuda/lib64:{entry}"}
    ran = check("--depth", depth, env=env)
    assert ran.code == 0 and not Path("ran").exists()
    assert any("LD_LIBRARY_PATH has" in finding["summary"] for finding in ran.json["findings"])
    load = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libOpenCL.so.1')"]
    subprocess.run(load, env=environment(env), check=True)
    assert Path("ran").exists(), "any other program does load it"


def test_what_envlock_started_goes_when_it_is_killed(tmp_path):
    (tools := tmp_path / "tools").mkdir()
    # envlock closes a program's input once it has finished starting it.
    (tools / "gcc").write_text(
        f"#!/bin/sh\nread _\nsleep 600 &\necho $$ $! >{tmp_path}/pids\nwait\n"
    )
    (tools / "gcc").chmod(0o755)
    env = environment({"PATH": f"{tools}:{os.environ['PATH']}"})
    pids = tmp_path / "pids"
    with subprocess.Popen([ENVLOCK, "check", "--skip", "gpu"], env=env) as process:
        wait_for(lambda: pids.exists() and pids.read_text().endswith("\n"), "gcc")
        started = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
        process.kill()

    def have_gone():
        try:
            return all(not each.is_running() or each.status() == "zombie" for each in started)
        except psutil.NoSuchProcess:
            return False

    wait_for(have_gone, "gcc and its child to go")


@pytest.mark.parametrize("files", [8, 16, 31])
def test_too_few_open_files_are_named_and_nothing_passes(files):
    ran = check(prefix=under(f"-n {files}"))
    assert (ran.code, ran.raised) == (3, ["warning[limit-too-low]"])
    assert "nofile" in ran.json["findings"][0]["fix"]
    assert "ulimit -n" in envlock("check", prefix=under(f"-Sn {files}")).out


@pytest.mark.parametrize("call", ["nvmlInitWithFlags", "nvmlDeviceGetMemoryInfo"])
def test_a_gpu_whose_health_crashes_nvml_does_not_pass_where_it_is_needed(tmp_path, call):
    saved = check(*GPU, env=machine(tmp_path, "H100", faults={call: "crash"}))
    assert (saved.code, saved.raised) == (3, ["warning[probe-failed]"])
    assert check("--from", "-", stdin=saved.out).code == 0


def test_a_chosen_gpu_keeps_the_number_that_it_was_chosen_by(tmp_path):
    env = machine(tmp_path, "H100", card("H100", ecc_errors=3))
    asked = ("--device", "cuda:1", "--require", "gpu.memory>=900GB")
    whole, narrowed = check(env=env).out, check(*asked, env=env).out
    for text in (
        envlock("check", *asked, env=env).out,
        envlock("check", *asked, "--from", "-", stdin=whole).out,
        envlock("check", *asked, "--from", "-", stdin=narrowed).out,
        envlock("facts", "--from", "-", stdin=narrowed).out,
    ):
        assert "GPU 1" in text and "GPU 0" not in text
