import pytest

from envlock.model.findings import Undetermined
from envlock.model.matrix import BinaryNeed
from tests.support.builds import TORCH_130, TORCH_CPU, binary, checked, fix, judgements, said
from tests.support.snapshots import needing

ERROR, WARNING, NOTE = (f"{each}[cpu-only-build]" for each in ("error", "warning", "note"))
GPU = ["gpu.count>=1"]
JAX_CPU = {"jax.version": "0.8.0", "jax.cuda": None}
INTEL = {"gpu.vendor": "intel"}

CASES = {
    "the project needs a GPU": (TORCH_CPU, ["9.0"], GPU, ERROR),
    "and the machine has none either": (TORCH_CPU, [], GPU, ERROR),
    "perhaps on purpose": (TORCH_CPU, ["9.0"], [], WARNING),
    "no GPU and no need": (TORCH_CPU, [], [], ""),
    "only Intel's graphics": (TORCH_CPU, [INTEL], [], ""),
    "by its tag alone": ({"package.torch": "2.1.0+cpu"}, ["9.0"], [], WARNING),
    "an unknown build": ({"torch.version": "2.1.0"}, ["9.0"], GPU, ""),
    "a Mac": (TORCH_CPU | {"os.system": "macos"}, [{"gpu.vendor": "apple"}], GPU, ""),
    "Intel's build": (TORCH_CPU | {"torch.version": "2.9.0+xpu"}, [INTEL], GPU, ""),
    "JAX for TPUs": (JAX_CPU | {"package.libtpu": "0.0.20"}, ["9.0"], [], ""),
    "beside the framework that trains": (TORCH_130 | JAX_CPU, ["9.0"], GPU, NOTE),
    "unless the matrix names it": (TORCH_130 | JAX_CPU, ["9.0"], [*GPU, "jax.version>=0.4"], ERROR),
    "in a MATLAB project": (TORCH_CPU, ["9.0"], [*GPU, "matlab.release>=R2020a"], NOTE),
    "a CUDA build on AMD": (TORCH_130, ["gfx1100"], GPU, ERROR),
    "a CUDA build on both": (TORCH_130, ["9.0", "gfx1036"], GPU, ""),
    "a ROCm build on NVIDIA": ({"torch.version": "2.5.1+rocm6.2"}, ["9.0"], [], WARNING),
    "TensorFlow on Windows": (
        {"tensorflow.version": "2.11.0", "os.system": "windows"},
        ["8.6"],
        [],
        WARNING,
    ),
    "its last with GPUs": (
        {"tensorflow.version": "2.10.1", "os.system": "windows"},
        ["8.6"],
        [],
        "",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_framework(case):
    facts, gpus, require, expected = CASES[case]
    assert said(facts, gpus, needing(*require)) == expected


def test_gpu_less_ci_may_use_the_cpu_build():
    assert said(TORCH_CPU, [], needing(*GPU, skip=frozenset({"gpu"}))) == ""


def test_the_fix_fits_the_machine():
    assert fix(TORCH_CPU | {"driver.cuda": "12.6"}, ["9.0"]).endswith("/cu126`")
    assert fix(TORCH_CPU | {"driver.cuda": "13.0"}, ["9.0"]).endswith("/cu130`")
    assert fix(TORCH_CPU | {"rocm.version": "6.4.1"}, ["gfx1100"]).endswith("/rocm6.4`")
    assert "WSL 2" in fix(JAX_CPU | {"os.system": "windows"}, ["8.6"])


def _file(archs="", name="a.so", **fields):
    return binary(archs, name, pattern="*.so", **fields)


FILES = {
    "all are for the CPU": ([_file(uses_gpu=False), _file(name="b.so", uses_gpu=False)], ERROR),
    "one holds GPU code": ([_file(uses_gpu=False), _file("sm_90", "b.so")], ""),
    "it calls cuBLAS": ([_file(uses_gpu=True)], ""),
    "one cannot be read": ([_file(uses_gpu=False), _file(name="b.so", error="cut short")], ""),
    "nothing matched": ([_file(missing=True)], ""),
}


@pytest.mark.parametrize("case", FILES)
def test_files_that_must_hold_gpu_code(case):
    files, expected = FILES[case]
    assert (
        said({}, ["9.0"], needing(binaries=[BinaryNeed("*.so", gpu=True)]), binaries=files)
        == expected
    )
    assert said({}, ["9.0"], needing(binaries=[BinaryNeed("*.so")]), binaries=files) == ""


@pytest.mark.parametrize("live", [False, True])
def test_a_file_that_cannot_be_told_is_undetermined_only_here(live):
    needs = needing(binaries=[BinaryNeed("*.so", gpu=True)])
    found = judgements({}, [], needs, binaries=[_file()], live=live)
    assert [type(each) for each in found] == ([Undetermined] if live else [])


def test_files_that_a_report_lacks_show_as_not_run():
    needs = needing(binaries=[BinaryNeed("*.so", gpu=True)])
    (line,) = judgements({}, None, needs, live=False)
    assert not line.ran and "*.so" in line.text
    assert checked(TORCH_CPU, []) == {"torch": "2.13.0+cpu, a CPU build"}
