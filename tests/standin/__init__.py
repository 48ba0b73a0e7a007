"""A stand-in for NVIDIA's driver, which the real cuda-bindings and pynvml load.

    env = standin.machine(tmp_path, gpus=["H100", standin.card("H100", gflops=100)])
    check(env=env)

`cards.py` has the named cards and all that can be wrong with one.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.standin import build
from tests.standin.cards import CARDS, card
from tests.support.command import environment
from tests.support.needs import CACHE

__all__ = ["CARDS", "calls", "card", "holding", "installed_in", "machine"]

# fmt: off
_CUDA_OF_BRANCH = {
    340: 6050, 390: 9010, 418: 10010, 440: 10020, 450: 11000, 460: 11020, 470: 11040, 510: 11060,
    515: 11070, 520: 11080, 525: 12000, 530: 12010, 535: 12020, 545: 12030, 550: 12040, 555: 12050,
    560: 12060, 570: 12080, 575: 12090, 580: 13000, 590: 13010, 595: 13020,
}
# fmt: on
_MODES = {"default": 0, "prohibited": 2, "exclusive": 3}
_HOLD = """
import ctypes, sys
cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.byref(ctypes.c_void_p())
print(cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(context, int(sys.argv[1])), flush=True)
sys.stdin.read()
"""


class Call(NamedTuple):
    pid: int
    gpu: int
    """In PCI order; -1 for a call about no GPU."""
    name: str


def machine(
    parent,
    gpus=("H100",),
    driver="580.65.06",
    *,
    library=None,
    faults=None,
    without=(),
    pid_offset=0,
):
    """Make a machine in a new folder under `parent`, and return its changes to the environment.

    `gpus` are cards or their names, in PCI order. `library` is libcuda's version where it is not
    the driver's. `faults` is as for a card. `without` leaves out `libcuda`, `libnvidia-ml`
    or exported functions.
    `pid_offset` is added to the process ids that NVML gives, as if from inside a container.
    """
    if sys.platform != "linux":
        pytest.skip("the stand-in driver needs Linux")
    library = library or driver
    cuda = _cuda_of(library)
    Path(parent).mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="driver-", dir=parent))
    folder.chmod(0o755)
    for name in {"libcuda", "libnvidia-ml"} - set(without):
        code = (build.libraries(cuda) / f"{name}.so").read_bytes()
        for function in without:
            code = code.replace(f"\0{function}\0".encode(), f"\0_{function[1:]}\0".encode())
        (folder / f"{name}.so.{library}").write_bytes(code)
        (folder / f"{name}.so.{library}").chmod(0o755)
        (folder / f"{name}.so.1").symlink_to(f"{name}.so.{library}")
    assembled = CACHE / "standin" / "assembled"
    assembled.mkdir(parents=True, exist_ok=True)
    host = {"driver": driver, "cuda": cuda, "assembled": assembled, "pid_offset": pid_offset}
    _describe(folder, host | (faults or {}), [*map(_settings, gpus)])
    return {"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": None, "CUDA_DEVICE_ORDER": None}


@contextlib.contextmanager
def installed_in(windows, gpus=("H100",), driver="580.65.06", *, faults=None):
    """The same driver as DLLs in the System32 of a `tests.support.wine.Windows`."""
    folder, cuda = windows.system32, _cuda_of(driver)
    before = set(folder.iterdir())
    for dll in build.dlls(cuda).glob("*.dll"):
        shutil.copy(dll, folder)
    host = {"driver": driver, "cuda": cuda, "assembled": r"C:\windows\temp"}
    cards = [_settings(gpu) | {"ptxas": windows.ptxas} for gpu in gpus]
    _describe(folder, host | (faults or {}), cards)
    try:
        yield
    finally:
        for path in set(folder.iterdir()) - before:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def calls(env):
    """Every call that the machine's libraries have had."""
    lines = (Path(env["LD_LIBRARY_PATH"].split(os.pathsep)[0]) / "calls").read_text().splitlines()
    return [Call(int(pid), int(gpu), name) for pid, gpu, name in map(str.split, lines)]


@contextlib.contextmanager
def holding(env, ordinal=0):
    """Another process, with a context on one GPU."""
    command = [sys.executable, "-I", "-c", _HOLD, str(ordinal)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(env), text=True, **pipes) as process:
        assert process.stdout.readline() == "0\n"
        yield process


def _cuda_of(driver):
    return max(v for branch, v in _CUDA_OF_BRANCH.items() if branch <= int(driver.split(".")[0]))


def _describe(folder, host, cards):
    """Write the files that the libraries look for beside themselves."""
    (folder / "contexts").mkdir()
    (folder / "dev").mkdir()
    (folder / "dev/nvidia-uvm").touch()
    (folder / "calls").touch()
    lines = [
        f"{gpu}.{key}={int(value) if isinstance(value, bool) else value}\n"
        for gpu, settings in enumerate([{"gpus": len(cards)} | host, *cards], -1)
        for key, value in settings.items()
        if value is not None
    ]
    (folder / "machine").write_text("".join(lines))


def _settings(gpu):
    settings = asdict(CARDS[gpu] if isinstance(gpu, str) else gpu)
    major, minor = settings["capability"].split(".")
    ptxas, arch = build.assembler(settings["capability"])
    derived = {"major": major, "minor": minor, "ptxas": ptxas, "arch": arch}
    faults = settings.pop("faults")
    settings |= {f"loaded.{key}": value for key, value in settings.pop("under_load").items()}
    return settings | derived | {"mode": _MODES[settings["mode"]]} | faults
