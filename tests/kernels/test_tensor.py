"""The tensor kernels' PTX, layouts and bound, against ptxas and results recorded on real GPUs."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from envlock.kernels import tensor
from envlock.kernels.mma import Mma, joined
from envlock.model.tensor_cores import INSTRUCTIONS, instructions_of
from tests import standin
from tests.kernels import flipped, recorded
from tests.standin.build import tensor_kernels
from tests.support.command import environment
from tests.support.downloads import wheel
from tests.support.needs import ROOT, need_program, need_shared
from tests.support.snapshots import readings_of


def assemble(ptxas, arch, *, newest_ptx="99"):
    """Assemble, as one module for each header, every kernel whose header claims `arch`."""
    modules = {}
    for instruction, kernel in tensor_kernels():
        if instruction.target <= arch and float(instruction.version) <= float(newest_ptx):
            modules.setdefault(instruction.target, []).append(kernel)
    assert modules
    for kernels in modules.values():
        Path("tensor.ptx").write_text(joined(kernels))
        command = [ptxas, f"-arch=sm_{arch}", "-v", "-o", "tensor.cubin", "tensor.ptx"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert all(f"entry function '{kernel.name}'" in done.stderr for kernel in kernels)


def architectures(ptxas):
    return [arch for arch in standin.build.targets(str(ptxas)) if arch >= 70]


def test_the_installed_ptxas_assembles_it_for_every_architecture():
    ptxas = need_program("ptxas")
    assert {75, 80, 89, 90} <= set(architectures(ptxas))
    for arch in architectures(ptxas):
        assemble(ptxas, arch)


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("package", "newest_ptx"),
    [
        ("nvidia-cuda-nvcc-cu11==11.7.99", "7.7"),
        ("nvidia-cuda-nvcc-cu12==12.9.86", "8.8"),
        ("nvidia-cuda-nvcc==13.5.37", "99"),
    ],
)
def test_old_and_new_ptxas_assemble_it(package, newest_ptx, tmp_path):
    with zipfile.ZipFile(wheel(["--no-deps", package])) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("bin/ptxas"))
        (tmp_path / "ptxas").write_bytes(archive.read(name))
    (tmp_path / "ptxas").chmod(0o755)
    for arch in architectures(tmp_path / "ptxas"):
        assemble(tmp_path / "ptxas", arch, newest_ptx=newest_ptx)


def test_the_flip_that_is_meant_for_a_real_gpu_assembles():
    kernel = flipped.FlippingMma(INSTRUCTIONS[0]).checked_kernel()
    assert flipped.FLIP in kernel.ptx
    Path("flipped.ptx").write_text(kernel.ptx)
    subprocess.run([need_program("ptxas"), "-arch=sm_90", "flipped.ptx"], check=True)


@pytest.mark.parametrize("card", ["V100", "A100", "L40S", "H100", "B200"])
def test_the_stand_in_gives_the_recorded_bits_through_the_shipped_ptx(tmp_path, card):
    files = sorted(need_shared("tensor-cores").glob(f"{card}-*.txt"))
    env = environment(standin.machine(tmp_path, [card]) | {"PYTHONPATH": ROOT})
    command = [sys.executable, "-m", "tests.kernels.recorded", *files]
    matched = json.loads(subprocess.check_output(command, env=env))
    assert matched == {file.name: 200 for file in files} != {}


def test_every_recorded_result_is_inside_the_bound():
    files = sorted(need_shared("tensor-cores").glob("*-*.txt"))
    assert len(files) == 15
    for file in files:
        format, a, b, c, d = recorded.read(file)
        values = tensor.Operands(a[:, None, :], b[:, :, None], c[:, None, None])
        assert tensor.outside_bound(format, values, d[:, None, None]) is None, file.name
        # The bound is no formality: it is broken by leaving out one product.
        assert tensor.outside_bound(format, values, (d - a[:, 0] * b[:, 0])[:, None, None])


@pytest.mark.parametrize("format", ["f16", "bf16", "tf32", "e4m3", "e5m2", "f64"])
def test_the_work_is_inexact(format):
    mma = Mma(next(each for each in INSTRUCTIONS if each.format == format))
    _, (a, b, c) = tensor.operands(mma, 4)
    narrow = np.float32 if format != "f64" else np.float64
    at_once = (a @ b + c).astype(narrow)
    in_turn = c.astype(narrow)
    for n in range(a.shape[-1]):
        in_turn = in_turn + (a[..., n, None] * b[..., n, None, :]).astype(narrow)
    assert np.mean(at_once != in_turn) > 0.2


CARDS = {
    ("GeForce GTX 1080", "6.1"): "",
    ("Tesla V100-SXM2-32GB", "7.0"): "f16",
    ("Tesla T4", "7.5"): "f16 int8",
    ("NVIDIA GeForce RTX 2080 Ti", "7.5"): "f16 int8",
    ("NVIDIA GeForce GTX 1660 SUPER", "7.5"): "",
    ("Quadro T2000", "7.5"): "",
    ("NVIDIA GeForce MX450", "7.5"): "",
    ("NVIDIA RTX A4000", "8.6"): "f16 bf16 tf32 f64 int8",
    ("NVIDIA L4", "8.9"): "f16 bf16 tf32 f64 int8 e4m3 e5m2",
    ("NVIDIA T9000", "15.0"): "f16 bf16 tf32 f64 int8 e4m3 e5m2",
}


@pytest.mark.parametrize(("name", "capability"), CARDS)
def test_the_formats_of_a_card(name, capability):
    gpu = readings_of({"gpu.name": name, "gpu.compute_capability": capability})
    assert " ".join(instructions_of(gpu)) == CARDS[name, capability]


# Each warp's multiprocessor and hash, and what is said of them.
VOTES = {
    "all agree": ([0, 1, 2], [5, 5, 5], None),
    "the first is wrong": ([0, 1, 2], [4, 5, 5], "multiprocessor 0 disagrees with the other 2"),
    "two are": (
        [0, 1, 2, 7, 9],
        [5, 5, 5, 1, 2],
        "multiprocessors 7 and 9 disagree with the other 3",
    ),
    "a tie": ([0, 1], [4, 5], "the same work gave 2 different results on 2 multiprocessors"),
    "only one": (
        [0, 0, 0],
        [4, 5, 5],
        "the same work gave 2 different results on 1 multiprocessor",
    ),
    "nothing ran": ([-1, -1], [0, 0], "2 of 2 warps left no result"),
}


@pytest.mark.parametrize("case", VOTES)
def test_the_vote(case):
    places, hashes, expected = VOTES[case]
    assert tensor.Records(np.array(places), np.array(hashes, np.uint64)).fault() == expected
