"""A wrong CUDA path made ccv's build CPU-only; once fixed, its code met a Fermi card."""

import shutil
import zipfile
from pathlib import Path

import pytest

from tests import standin
from tests.support import compilers, downloads
from tests.support.command import check

OLD_CUPY = [
    *("--no-deps", "--only-binary=:all:", "--platform", "manylinux1_x86_64"),
    *("--python-version", "3.6", "--abi", "cp36m", "cupy-cuda80==4.0.0"),
]


def build(*objects):
    Path("lib").mkdir(exist_ok=True)
    plain = compilers.gcc("ccv_basic.o", "int ccv_add(int a) { return a + 1; }", "-c")
    compilers.run("ar", "rcs", "lib/libccv.a", plain, *objects)


def kernels(*archs):
    return compilers.nvcc("cwc.o", compilers.KERNEL, "-c", *compilers.gencode(*archs))


def judged(folder, gpu, driver="580.65.06"):
    env = standin.machine(folder, [gpu], driver)
    return check("--matrix", "ccv", "--depth", "facts", env=env)


def finding(ran, id):
    (found,) = [each for each in ran.json["findings"] if each["id"] == id]
    return found


def test_a_build_that_missed_cuda(tmp_path):
    build()
    ran = judged(tmp_path, "T4")
    assert (ran.code, ran.raised) == (1, ["error[cpu-only-build]"])
    assert "lib/libccv.a" in finding(ran, "cpu-only-build")["summary"]


def test_a_build_without_code_for_the_card(tmp_path):
    build(kernels("sm_75", "compute_75"))
    ran = judged(tmp_path, "Tesla C2075")
    assert (ran.code, ran.raised[0]) == (1, "error[arch-not-built]")
    assert "-gencode arch=compute_20,code=sm_20" in finding(ran, "arch-not-built")["fix"]


def test_the_same_build_passes_on_a_card_that_it_has_code_for(tmp_path):
    build(kernels("sm_75", "compute_75"))
    ran = judged(tmp_path, "T4")
    assert (ran.code, ran.raised) == (0, [])


@pytest.mark.downloads
def test_real_kepler_code_on_fermi_and_its_last_driver(tmp_path):
    """Today's nvcc cannot write Kepler code, so it comes from a wheel that CUDA 8 built."""
    Path("lib").mkdir()
    member = "cupy/cuda/thrust.cpython-36m-x86_64-linux-gnu.so"
    with zipfile.ZipFile(downloads.wheel(OLD_CUPY)) as wheel:
        shutil.move(wheel.extract(member), "kepler.o")
    build("kepler.o")
    ran = judged(tmp_path, "Tesla C2075", "390.157")
    assert (ran.code, ran.raised[0]) == (1, "error[arch-not-built]")
    assert "compute_30" in finding(ran, "arch-not-built")["evidence"][0]
    assert (
        finding(ran, "arch-not-built")["fix"]
        == "rebuild with `-gencode arch=compute_20,code=sm_20`"
    )
