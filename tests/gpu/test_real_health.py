"""Health and links on real NVIDIA GPUs. nvidia-smi, dmesg and ibv_devinfo are the witnesses."""

import re
import shutil
import subprocess
import sys

import pytest

from envlock.model.facts.gpu import GPU_XIDS
from envlock.model.request import Request
from envlock.model.snapshot import Snapshot
from envlock.probes import gpus
from envlock.probes.context import ProbeContext
from tests.gpu.test_real_gpu import cards, nvidia_smi, snapshot  # noqa: F401

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cards")]

WRITE_TO_NULL = """
import ctypes
cuda, context, module, kernel = ctypes.CDLL("libcuda.so.1"), *(ctypes.c_void_p() for _ in "123")
ptx = b'''.version 6.0 .target sm_50 .address_size 64
.visible .entry bad() { .reg .b64 a; mov.b64 a, 0; st.global.u32 [a], 1; ret; }'''
assert not cuda.cuInit(0)
assert not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
assert not cuda.cuCtxSetCurrent(context)
assert not cuda.cuModuleLoadData(ctypes.byref(module), ptx)
assert not cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"bad")
cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
assert cuda.cuCtxSynchronize()
"""


def witness(*command):
    done = shutil.which(command[0]) and subprocess.run(command, capture_output=True, text=True)
    if not done or done.returncode:
        pytest.skip(f"needs `{' '.join(command)}` to work")
    return done.stdout


def test_sound_gpus_raise_no_xid():
    seen = snapshot()["gpus"]
    assert [gpu["gpu.xids"] for gpu in seen] == [[]] * len(seen)


def test_a_programs_illegal_access_is_seen_as_an_xid():
    """This leaves a harmless Xid in the machine's log, as any program with that bug does."""
    context, seen = ProbeContext(Request()), Snapshot()
    try:
        end_watch = gpus.probe(context, seen)
        subprocess.run([sys.executable, "-I", "-c", WRITE_TO_NULL], check=True)
        end_watch()
    finally:
        context.close()
    assert {"13", "31", "43"} & set(seen.gpus[0].get(GPU_XIDS))


def test_the_logged_xids_agree_with_dmesg():
    expected = set(re.findall(r"NVRM: Xid \(.*?\): (\d+),", witness("dmesg")))
    seen = snapshot("--depth", "facts")
    assert "driver.logged_xids" in seen["facts"]
    assert {str(xid["number"]) for xid in seen.get("logged_xids", [])} - {"79"} == expected - {"79"}


def test_nvlinks_agree_with_nvidia_smi():
    for gpu in snapshot("--depth", "facts")["gpus"]:
        status = witness("nvidia-smi", "nvlink", "--status", "-i", str(gpu["gpu.index"]))
        up = len(re.findall(r"(?i)Link \d+: (?:[\d.]+ GB/s|<?sleep)", status))
        assert gpu["gpu.nvlinks_up"] == up
        assert not up or {"gpu.nvlink_errors", "gpu.nvlink_crc_errors"} <= gpu.keys()


def test_rdma_ports_agree_with_ibv_devinfo():
    active = witness("ibv_devinfo").count("PORT_ACTIVE")
    facts = snapshot("--depth", "facts")["facts"]
    assert sum(facts[f"{kind}.ports_up"] for kind in ("infiniband", "roce", "efa")) == active


def test_sound_gpus_stay_sound_under_load():
    idle = dict(nvidia_smi("--query-gpu=index,temperature.gpu"))
    for gpu in snapshot("--depth", "full")["gpus"]:
        assert gpu["gpu.load_slowdown"] is None
        assert gpu["gpu.load_temperature"] >= int(idle[str(gpu["gpu.index"])]) - 10
        assert gpu.get("gpu.new_ecc_errors") == (0 if "gpu.ecc_errors" in gpu else None)
        assert not gpu.get("gpu.new_nvlink_errors")
