import pytest

from envlock.model.runs import KernelRun
from tests.support.builds import (
    TORCH_130,
    TORCH_RAN,
    binary,
    checked,
    extension,
    findings,
    fix,
    gpu,
    said,
)
from tests.support.snapshots import needing

ERROR, WARNING = "error[arch-not-built]", "warning[arch-not-built]"

FILES = {
    "its own code": (binary("sm_86"), "8.6", ""),
    "an older minor": (binary("sm_120"), "12.1", ""),
    "older PTX": (binary("sm_50 compute_50"), "9.0", ""),
    "PTX that the driver can relink": (binary("sm_75", relocatable_ptx=("compute_75",)), "9.0", ""),
    "a list that may be incomplete": (binary("sm_75", opaque=True), "9.0", ""),
    "no GPU code of its own": (binary(uses_gpu=True), "9.0", ""),
    "a name that fits a card with code": (binary("sm_61"), "5.2 6.1", ""),
    "a name that fits no card with code": (binary("sm_75"), "5.2 6.1", ERROR),
    "an older major": (binary("sm_75"), "8.6", ERROR),
    "Kepler code on Fermi": (binary("sm_30 sm_35 compute_35"), "2.0", ERROR),
    "code for one GPU alone": (binary("sm_90a compute_90a"), "10.0", ERROR),
    "desktop code on a Jetson": (binary("sm_80"), "8.7", WARNING),
    "the same from CUDA 13.2": (binary("sm_80", toolkit="13.2"), "8.7", ""),
    "Jetson's own code": (binary("sm_80 sm_87"), "8.7", ""),
    "a stale object": (binary("sm_75 sm_90", units=(("sm_75",), ("sm_90",))), "9.0", WARNING),
    "a tuned variant": (binary("sm_80 sm_90a", units=(("sm_80",), ("sm_90a",))), "8.0", ""),
}


@pytest.mark.parametrize("case", FILES)
def test_a_projects_file(case):
    file, capability, expected = FILES[case]
    assert said({}, [capability], binaries=[file]) == expected


TORCHES = {
    "its own list": (TORCH_130, "6.1", ERROR),
    "its own list fits": (TORCH_130, "8.9", ""),
    "its own list outranks the table": (TORCH_130 | {"torch.archs": "sm_110"}, "11.0", ""),
    "a published wheel": ({"torch.version": "2.5.1+cu124"}, "12.0", ERROR),
    "a line of pip freeze": ({"package.torch": "2.5.1+cu124"}, "12.0", ERROR),
    "conda may build otherwise": (
        {"torch.version": "2.5.1", "torch.cuda": "12.4"},
        "12.0",
        WARNING,
    ),
    "so may Windows": ({"torch.version": "1.9.0+cu102", "os.system": "windows"}, "8.6", WARNING),
    "a nightly": ({"torch.version": "2.8.0.dev20250516+cu126"}, "12.0", WARNING),
    "an unverified row": ({"torch.version": "2.12.0+cu132"}, "7.0", WARNING),
    "a GPU newer than the tables": ({"torch.version": "2.14.1+cu130"}, "14.0", WARNING),
    "a release newer than the tables": ({"torch.version": "2.99.0+cu130"}, "14.0", ""),
    "a build from source": ({"torch.version": "2.5.0a0+e000cf0", "torch.cuda": "12.4"}, "12.0", ""),
    "another processor": ({"torch.version": "2.9.0+cu130", "cpu.arch": "aarch64"}, "11.0", ""),
    "a CUDA that dropped the GPU": ({"torch.version": "2.99", "torch.cuda": "13.0"}, "7.0", ERROR),
    "only the version is known": ({"torch.version": "2.5.1"}, "12.0", WARNING),
    "one wheel of a version fits": ({"torch.version": "2.7.1"}, "12.0", ""),
    "TensorFlow's usual CUDA": ({"tensorflow.version": "2.16.1"}, "3.5", WARNING),
    "JAX's plug-in": (
        {"jax.version": "0.8.0", "package.jax-cuda13-plugin": "0.8.0"},
        "7.0",
        WARNING,
    ),
}


@pytest.mark.parametrize("case", TORCHES)
def test_a_framework(case):
    facts, capability, expected = TORCHES[case]
    assert said(facts, [capability]) == expected


def test_a_kernel_that_ran_outranks_the_table():
    facts = {"torch.version": "2.5.1+cu124"}
    assert said(facts, ["12.0"], kernels=TORCH_RAN) == ""
    assert said(facts, ["12.0"], kernels=[KernelRun("torch", None, "matmul", "ok")]) == ERROR
    assert said(facts, ["12.0"], kernels=[KernelRun("cuda", 0, "matmul", "ok")]) == ERROR


def test_an_extension_warns_unless_the_matrix_names_it():
    files = [extension("sm_80 sm_90")]
    assert said(TORCH_130, ["7.5"], binaries=files) == WARNING
    assert said(TORCH_130, ["7.5"], needing("package.flash-attn>=2"), binaries=files) == ERROR
    assert "TORCH_CUDA_ARCH_LIST='7.5'" in fix(TORCH_130, ["7.5"], binaries=files)


def test_a_package_needs_only_one_file_that_fits():
    files = [extension("sm_90a", "vllm"), extension("sm_80", "vllm")]
    assert said(TORCH_130, ["8.0"], binaries=files) == ""


def test_alternatives_reject_only_when_none_fits():
    files = [binary(archs, archs, alternatives="bnb") for archs in ("sm_60", "sm_90")]
    assert said({}, ["9.0"], binaries=files) == ""
    assert said({}, ["7.5"], binaries=files) == ERROR


def test_the_cause_is_named_once():
    assert said(TORCH_130, ["6.1"] * 8, binaries=[extension("sm_75")]) == ERROR
    files = [binary("sm_75", f"{n}.so", pattern="*.so") for n in range(30)]
    (finding,) = findings({}, ["9.0"], binaries=files)
    assert finding.summary.startswith("0.so (with 29 more files) has no code for GPU 0")


@pytest.mark.parametrize(
    ("capability", "toolkit", "expected"),
    [
        ("8.6", "12.4", "rebuild with `-gencode arch=compute_86,code=sm_86`"),
        ("2.1", "7.5", "rebuild with `-gencode arch=compute_20,code=sm_21`"),
        (
            "6.1",
            "13.0",
            "rebuild with `-gencode arch=compute_61,code=sm_61`, using CUDA 8.0 to 12.9",
        ),
        (
            "12.0",
            "12.4",
            "rebuild with `-gencode arch=compute_120,code=sm_120`, using CUDA 12.8 or later",
        ),
    ],
)
def test_the_fix_gives_the_flag_and_a_toolkit_that_takes_it(capability, toolkit, expected):
    assert fix({}, [capability], binaries=[binary("sm_75", toolkit=toolkit)]) == expected


def test_the_fix_names_a_torch_for_the_python_in_use():
    old = {"torch.version": "1.13.1+cu117"}
    assert "`pip install --force-reinstall 'torch==2.0.*'" in fix(old, ["9.0"])
    assert "'torch==2.2.*'" in fix(old | {"python.version": "3.12.3"}, ["9.0"])
    assert "move to Python 3.8 to 3.11" in fix(old | {"python.version": "3.7.9"}, ["9.0"])


def test_the_fix_names_a_torch_for_both_the_gpu_and_the_driver():
    old = {"torch.version": "2.5.1+cu124", "package.torchvision": "0.20.1"}
    assert "'torch==2.14.*' --index-url" in fix(TORCH_130, ["6.1"])
    assert fix(TORCH_130, ["6.1"]).endswith("/cu126`")
    blackwell = fix(old | {"driver.cuda": "12.8"}, ["12.0"])
    assert "'torch==2.7.*' torchvision " in blackwell and blackwell.endswith("/cu128`")
    assert fix(old | {"driver.cuda": "11.4"}, ["3.7"]).endswith("/cu118`")
    assert "from source with `TORCH_CUDA_ARCH_LIST='3.0'`" in fix(old, ["3.0"])


def test_the_fix_selects_the_other_gpus_when_they_are_enough():
    gpus = [gpu("6.1"), gpu("9.0")]
    assert "CUDA_VISIBLE_DEVICES=1`" in fix(TORCH_130, gpus)
    assert "CUDA_VISIBLE_DEVICES" not in fix(TORCH_130, gpus, needing("gpu.count>=2"))


PTX = {
    "newer than the driver": ("compute_75", "8.7", {}, "error[ptx-too-new]"),
    "machine code makes it harmless": ("sm_80 compute_75", "8.7", {}, ""),
    "as new as the driver": ("compute_75", "8.4", {}, ""),
    "known only by its toolkit": ("compute_75", None, {}, "warning[ptx-too-new]"),
    "newer than the tables": ("compute_75", "12.0", {}, ""),
    "compiling is off": ("compute_75", "8.4", {"env.CUDA_DISABLE_PTX_JIT": "1"}, WARNING),
    "compiling is forced": ("sm_80", None, {"env.CUDA_FORCE_PTX_JIT": "1"}, WARNING),
    "the variable is 0": ("sm_80", None, {"env.CUDA_FORCE_PTX_JIT": "0"}, ""),
}


@pytest.mark.parametrize("case", PTX)
def test_ptx(case):
    archs, isa, facts, expected = PTX[case]
    file = binary(archs, toolkit="12.8", isa=isa)
    assert said(facts | {"driver.cuda": "12.4"}, ["8.0"], binaries=[file]) == expected


def test_too_new_ptx_names_the_driver_and_the_flag():
    text = fix({"driver.cuda": "12.4"}, ["8.0"], binaries=[binary("compute_75", isa="8.7")])
    assert "570.26 or later" in text and "code=sm_80" in text


def test_what_is_fine_is_said():
    lines = checked(TORCH_130, ["8.9"], binaries=[binary("compute_75"), extension("sm_80")])
    assert lines["torch"] == "2.14.1+cu130, for CUDA 13.0, holds sm_86"
    assert lines["binaries"].startswith("libnet.so holds PTX compute_75")
    assert lines["extensions"] == "flash-attn holds sm_80"
