import pytest

from envlock.model.installs import Install
from envlock.model.matrix import BinaryNeed
from tests.support.builds import TORCH_130, TORCH_CPU, checked, fix, said
from tests.support.snapshots import needing

COMPILES = ["toolkit.version>=8"]
ARCH, GCC = "arch-unknown-to-toolkit", "host-compiler-unsupported"

CASES = {
    "a GPU that it knows": ("11.1", {}, ["8.6"], [], ""),
    "a newer GPU": ("11.0.221", {}, ["8.6"], [], f"warning[{ARCH}]"),
    "PTX may still serve it": ("11.0", {}, ["8.6"], COMPILES, f"warning[{ARCH}]"),
    "a dropped GPU": ("13.0", {}, ["6.1"], [], f"warning[{ARCH}]"),
    "a dropped GPU, and the project compiles": ("13.0", {}, ["6.1"], COMPILES, f"error[{ARCH}]"),
    "the last toolkit's update": ("12.9.86", {}, ["6.1"], [], ""),
    "a version cut short": ("11", {}, ["8.6"], [], ""),
    "a GPU newer than the tables": ("13.0", {}, ["14.0"], COMPILES, ""),
    "one of a name's cards": ("7.5", {}, ["5.2 6.1"], [], ""),
    "a newer gcc": ("9.0", {"gcc.version": "7.4"}, [], COMPILES, f"warning[{GCC}]"),
    "the last gcc's update": ("9.0", {"gcc.version": "6.5.0"}, [], [], ""),
    "before gcc 5, the minor counts": ("6.5", {"gcc.version": "4.9.2"}, [], [], f"warning[{GCC}]"),
    "Windows uses MSVC": ("9.0", {"gcc.version": "13", "os.system": "windows"}, [], [], ""),
    "a toolkit newer than the tables": ("14.0", {"gcc.version": "99"}, [], [], ""),
    "a leftover": ("12.0", TORCH_CPU | {"gcc.version": "13.3"}, [], [], f"note[{GCC}]"),
    "newer than the driver": (
        "13.0",
        {"driver.cuda": "12.2"},
        ["9.0"],
        [],
        "warning[driver-too-old]",
    ),
    "and the project compiles": (
        "13.0",
        {"driver.cuda": "12.2"},
        ["9.0"],
        COMPILES,
        "error[driver-too-old]",
    ),
    "only a minor newer": ("12.8", {"driver.cuda": "12.2"}, ["9.0"], COMPILES, ""),
    "torch does not use it": ("12.8", TORCH_130, [], [], "note[toolkit-mismatch]"),
    "DeepSpeed does": (
        "12.8",
        TORCH_130 | {"package.deepspeed": "0.16"},
        [],
        [],
        "warning[toolkit-mismatch]",
    ),
    "so does the project": (
        "12.8",
        TORCH_130,
        [],
        [*COMPILES, "torch.version>=2"],
        "error[toolkit-mismatch]",
    ),
    "another minor than torch": ("13.2", TORCH_130, [], COMPILES, ""),
}


@pytest.mark.parametrize("case", CASES)
def test_toolkit(case):
    toolkit, facts, gpus, require, expected = CASES[case]
    assert said(facts | {"toolkit.version": toolkit}, gpus, needing(*require)) == expected


def test_a_distributions_nvcc_picks_its_own_gcc():
    installs = [Install("cuda", "12.0", "/usr", active=True)]
    assert said({"toolkit.version": "12.0", "gcc.version": "13.3"}, installs=installs) == ""


def test_a_toolkit_that_nothing_compiles_with_is_a_note():
    facts = {"toolkit.version": "12.0", "gcc.version": "13.3", "torch.version": "2.8.0+cu126"}
    installs = [Install("cuda", "12.0", "/usr/local/cuda-12.0", active=True)]
    assert said(facts, installs=installs) == f"note[{GCC}]"
    assert said(facts, None, needing(*COMPILES), installs=installs) == f"warning[{GCC}]"
    assert said(facts, origin="tool") == f"warning[{GCC}]"
    compiled = needing(binaries=[BinaryNeed("*.so")])
    assert said(facts, None, compiled, installs=installs) == f"warning[{GCC}]"
    del facts["torch.version"]
    assert said(facts, installs=installs) == f"note[{GCC}]"


def test_fixes():
    assert fix({"toolkit.version": "11.0"}, ["8.6"]) == "compile with CUDA 11.1 or later"
    assert fix({"toolkit.version": "9.0", "gcc.version": "7.4"}) == (
        "install g++-6 and pass `-ccbin g++-6` to nvcc, or use CUDA 9.2 or later"
    )


def test_a_fitting_gcc_is_said():
    facts = {"toolkit.version": "13.0.88", "gcc.version": "12.2.0"}
    assert checked(facts) == {"nvcc": "13.0 takes gcc 12.2.0"}
