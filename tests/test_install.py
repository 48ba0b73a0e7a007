"""The main job, from an installation outside the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import environment
from tests.support.needs import ROOT
from tests.support.packages import commit, run, venv

pytestmark = pytest.mark.downloads


@pytest.mark.parametrize("installer", ["pip", "uvx"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_envlock(tmp_path, source, installer):
    copy = tmp_path / "source"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", copy)
        (wheel,) = (tmp_path / "dist").glob("*.whl")
        requirement = f"{wheel}[cpu]"
    else:
        commit(copy)
        requirement = f"envlock-gpu[cpu] @ git+file://localhost{copy}"
    if installer == "pip":
        python = venv(tmp_path / "env", requirement)
        command = [python.with_name("envlock")]
        shutil.rmtree(copy)
    else:
        python = venv(tmp_path / "env", pip=False)
        uvx = Path(sys.executable).with_name("uvx")
        command = [uvx, "--quiet", "--python", sys.executable, "--from", requirement, "envlock"]
    (tmp_path / "no-vendors").mkdir()
    bare = {"OCL_ICD_VENDORS": tmp_path / "no-vendors", "CUDA_VISIBLE_DEVICES": ""}

    def envlock(*arguments, **variables):
        env = environment(bare | variables | {"VIRTUAL_ENV": python.parents[1]})
        return subprocess.run([*command, *arguments], env=env, capture_output=True)

    checked = envlock("check", "--format", "json")
    snapshot = json.loads(checked.stdout)["snapshot"]
    assert checked.returncode == 0
    assert Path(snapshot["facts"]["python.prefix"]).name == "env"
    assert [each["status"] for each in snapshot["kernels"]] == ["ok"] * 6
    assert [device["opencl.own"] for device in snapshot["opencl"]] == [True]

    lock = tmp_path / "envlock.lock"
    written = [(envlock("lock").returncode, lock.read_bytes()) for _ in range(2)]
    assert written[0] == written[1] and written[0][0] == 0
    assert b"envlock-gpu" not in lock.read_bytes()
    assert envlock("check", "--match", "exact").returncode == 0
    assert envlock("check", NVIDIA_TF32_OVERRIDE="0").returncode == 1
    assert envlock("check", "--require", "gpu.count>=1").returncode == 1
    assert b"rpn-bf" in envlock("init", "--list").stdout
    assert envlock("explain", "cudaErrorNoKernelImageForDevice").returncode == 0
