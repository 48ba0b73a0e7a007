import pytest

from tests.support.builds import TORCH_130, TORCH_CPU, binary, extension, fix, said
from tests.support.snapshots import needing

ERROR, WARNING = "error[toolkit-mismatch]", "warning[toolkit-mismatch]"
TENSORFLOW = {"tensorflow.version": "2.18.0", "tensorflow.cuda": "12.5"}
LINKED = ("libc10_cuda.so", "libtorch.so")

CASES = {
    "another major": (TORCH_130, extension(toolkit="12.8", needs=LINKED), WARNING),
    "another minor": (TORCH_130, extension(toolkit="13.2", needs=LINKED), ""),
    "described in a paste": (TORCH_130, extension(toolkit="8.0"), WARNING),
    "beside a CPU build": (TORCH_CPU, extension(toolkit="13.0", needs=LINKED), WARNING),
    "it does not link to torch": (TORCH_130, extension(toolkit="12.8", needs=("libc.so.6",)), ""),
    "the project's own": (TORCH_130, binary(toolkit="12.8", needs=LINKED), ERROR),
    "the project's own program": (TORCH_130, binary(toolkit="12.8"), ""),
    "TensorFlow's": (
        TENSORFLOW,
        extension(toolkit="11.2", needs=("libtensorflow_framework.so.2",)),
        WARNING,
    ),
    "a chosen bitsandbytes": (
        TORCH_130 | {"env.BNB_CUDA_VERSION": "128"},
        extension("", "bitsandbytes", toolkit="12.8"),
        "",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_cuda_majors(case):
    facts, file, expected = CASES[case]
    assert said(facts, [], binaries=[file]) == expected


def test_torchvision_is_judged_by_its_tag():
    other = TORCH_130 | {"package.torchvision": "0.29.1+cu126"}
    assert said(other, []) == WARNING
    assert said(other, [], needing("package.torchvision>=0.20")) == ERROR
    assert "torch==2.14.1 torchvision --index-url" in fix(other, [])
    assert said(other, [], binaries=[extension("", "torchvision", toolkit="12.6")]) == WARNING


def test_torchvision_for_the_cpu_matters_only_beside_a_gpu():
    facts = TORCH_130 | {"package.torchvision": "0.29.1+cpu"}
    assert said(facts, ["9.0"]) == "warning[cpu-only-build]"
    assert said(facts, []) == ""
