"""The stand-in driver as nvcuda.dll and nvml.dll, below the real cuda-bindings and pynvml."""

import subprocess

import pytest

from tests import standin
from tests.standin import card
from tests.support.command import check

pytestmark = pytest.mark.downloads

GIB = 2**30
FULL = card("RTX 4090", wddm=True, memory_used=23 * GIB, process_memory=-1)
HOLD = """
import ctypes, sys
cuda = ctypes.WinDLL("nvcuda.dll")
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0))
"""
NEEDS_A_GPU = ("--require", "gpu.count>=1")


def digests(ran):
    runs = ran.json["snapshot"]["kernels"]
    # The stand-in takes tanh and its like from the C library, and each system's rounds its own way.
    inexact = ("arithmetic", "train")
    return {r["name"]: (r["status"], r["name"] in inexact or r.get("digest")) for r in runs}


def test_the_kernels_give_the_same_bits_as_on_linux(windows, tmp_path):
    gpus = [card("RTX 4090", wddm=True)]
    with standin.installed_in(windows, gpus):
        ran = windows.check(*NEEDS_A_GPU)
    assert (ran.code, ran.raised) == (0, [])
    assert ran.json["snapshot"]["facts"]["driver.version"] == "580.65.06"
    on_linux = check(*NEEDS_A_GPU, "--device", "cuda:0", env=standin.machine(tmp_path, gpus))
    assert digests(ran) == digests(on_linux)
    assert digests(ran)["matmul"][0] == "ok"


FAULTS = {
    "a wrong result": (card("RTX 4090", wrong="matmul"), {}, "error[kernel-wrong]", "matmul"),
    "a crash": ("RTX 4090", {"cuInit": "crash"}, "error[probe-failed]", "0xC0000005"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_rejected(windows, fault):
    gpu, faults, finding, evidence = FAULTS[fault]
    with standin.installed_in(windows, [gpu], faults=faults):
        ran = windows.check(*NEEDS_A_GPU)
    assert (ran.code, ran.raised) == (1, [finding])
    assert evidence in str(ran.json["findings"])


def test_the_callers_own_use_of_the_gpu_is_no_fault_in_a_venv(windows):
    call = "import envlock\nresult = envlock.check(require=['gpu.count>=1'], timeout=600)\n"
    code = f"{HOLD}{call}print(result.verdict, [each.id for each in result.findings])"
    with standin.installed_in(windows, [FULL]):
        ran = windows.run(r"C:\envlock\Scripts\python.exe", "-c", code)
    assert ran.out.startswith("pass"), ran


def test_another_programs_use_of_the_gpu_is(windows):
    code = f"{HOLD}print(flush=True)\nsys.stdin.read()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        standin.installed_in(windows, [FULL]),
        windows.start(r"C:\python\python.exe", "-c", code, **pipes) as other,
    ):
        assert other.stdout.readline()
        assert windows.check(*NEEDS_A_GPU).raised == ["error[gpu-busy]"]


def test_fit_judges_a_project_against_the_card(windows):
    pins = "--extra-index-url https://download.pytorch.org/whl/cu124\ntorch==2.5.1+cu124\n"
    (windows.folder / "requirements.txt").write_text(pins, newline="\r\n")
    with standin.installed_in(windows, ["RTX 5090"]):
        ran = windows.envlock("fit", "--format", "json", "--timeout", "600")
    assert ran.code == 1 and "error[arch-not-built]" in ran.raised
    command = ran.json["proposals"][0]["command"]
    assert r"C:\envlock\Scripts\python.exe -m pip install" in command and "'" not in command
