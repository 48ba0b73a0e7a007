import pytest

from envlock.model.binaries import Library
from envlock.model.values import Version
from tests.support.builds import TORCH_130, TORCH_RAN, binary, fix, said

ERROR, WARNING = "error[cudnn-mismatch]", "warning[cudnn-mismatch]"
TORCH = TORCH_130 | {"torch.cudnn": "9.24.0"}
TENSORFLOW = {"tensorflow.version": "2.18.0", "tensorflow.cuda": "12.5", "tensorflow.cudnn": "9.3"}

CASES = {
    "the same": (TORCH, "9.24.0", ""),
    "a higher minor": (TORCH, "9.26.1", ""),
    "a lower patch": (TORCH | {"torch.cudnn": "9.24.2"}, "9.24.0", ""),
    "a lower minor": (TORCH, "9.1.0", ERROR),
    "another major": (TORCH, "10.0.0", ERROR),
    "a version cut short": (TORCH, "9", ""),
    "below what TensorFlow asks for": (TENSORFLOW, "9.1.0", WARNING),
    "TensorFlow with another major": (TENSORFLOW, "8.9.7", ERROR),
    "by TensorFlow's table": ({"tensorflow.version": "2.8.0"}, "8.0.5", WARNING),
    "by JAX's table": ({"jax.version": "0.6.1", "jax.cuda": "12"}, "9.1.0", WARNING),
}


@pytest.mark.parametrize("case", CASES)
def test_versions(case):
    facts, loaded, expected = CASES[case]
    assert said(facts | {"cudnn.version": loaded}, ["8.0"]) == expected


def test_it_matters_only_where_it_could_run():
    facts = TORCH | {"cudnn.version": "9.1.0"}
    assert said(facts, []) == ""
    assert said(facts, ["8.0"], kernels=TORCH_RAN) == ""
    assert fix(facts, ["8.0"]) == "run `pip install 'nvidia-cudnn-cu13>=9.24,<10'`"


def test_a_pasted_system_cudnn_is_not_the_wheels():
    facts = {"torch.version": "2.8.0+cu126", "cudnn.version": "8.2.0"}
    assert said(facts, ["8.6"], origin="tool") == ""
    assert (
        said(facts | {"package.nvidia-cudnn-cu12": "9.1.0.70"}, ["8.6"], origin="tool") == WARNING
    )


def test_each_framework_is_judged_by_the_copy_that_it_gets():
    files = [
        binary("sm_80", name, role="framework", package=name) for name in ("torch", "tensorflow")
    ]
    libraries = [
        Library(f"libcudnn.so.{version[0]}", name, version=Version.parse(version), binary=name)
        for name, version in (("torch", "9.24.0"), ("tensorflow", "8.9.7"))
    ]
    facts = TORCH | TENSORFLOW | {"tensorflow.cudnn": "8.9", "cudnn.version": "9.24.0"}
    assert said(facts, ["8.0"], binaries=files, libraries=libraries) == ""


@pytest.mark.parametrize(("certain", "expected"), [(True, ERROR), (False, WARNING)])
def test_a_copy_that_the_framework_may_replace_only_warns(certain, expected):
    files = [binary("sm_80", "lib", role="framework", package="torch")]
    old = Library(
        "libcudnn.so.9", "lib", version=Version.parse("9.1"), binary="lib", certain=certain
    )
    assert said(TORCH, ["8.0"], binaries=files, libraries=[old]) == expected


def test_a_cudnn_that_has_dropped_the_gpu():
    facts = TENSORFLOW | {"cudnn.version": "9.12.0"}
    assert said(facts, ["7.0"]) == WARNING
    assert fix(facts, ["7.0"]) == "run `pip install 'nvidia-cudnn-cu12<9.11'`"
    assert said(facts, ["7.5"]) == ""
