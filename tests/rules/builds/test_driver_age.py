import pytest

from envlock.model.runs import ProbeFailure
from tests.support.builds import TORCH_130, TORCH_RAN, binary, extension, findings, fix, gpu, said

ERROR, WARNING = "error[driver-too-old]", "warning[driver-too-old]"
A100, RTX = gpu("8.0", "A100"), gpu("8.6", "GeForce RTX 3090")

CASES = {
    "an older major": ({"driver.cuda": "11.4"}, "12.1", ERROR),
    "minor-version compatibility": ({"driver.cuda": "12.0"}, "12.8", ""),
    "none before CUDA 11": ({"driver.cuda": "10.1"}, "10.2", ERROR),
    "a newer driver": ({"driver.cuda": "13.0"}, "11.8", ""),
    "forward compatibility": ({"driver.version": "470.57", "driver.cuda": "12.2"}, "12.1", ""),
    "by the driver's number": ({"driver.version": "470.57"}, "12.1", ERROR),
    "a driver newer than the tables": ({"driver.version": "999.1"}, "14.0", ""),
    "no libcuda is another fault": ({"driver.version": "470.57", "driver.cuda": None}, "12.1", ""),
    "no word of the driver": ({}, "12.1", ""),
}


@pytest.mark.parametrize("case", CASES)
def test_driver_against_a_build(case):
    facts, toolkit, expected = CASES[case]
    assert said(facts, ["7.5"], binaries=[binary("sm_75", toolkit=toolkit)]) == expected


PASTES = {
    "cuda-compat cannot be seen": ({}, [A100], WARNING),
    "nor can the GPU": ({}, None, WARNING),
    "GeForce has no cuda-compat": ({}, [RTX], ERROR),
    "nor has Windows": ({"os.system": "windows"}, [A100], ERROR),
    "torch found no GPU": ({"torch.cuda_available": False}, [A100], f"{ERROR} warning[no-gpu]"),
    "torch found one": ({"torch.cuda_available": True, "toolkit.version": "13.0"}, [A100], ""),
}


@pytest.mark.parametrize("case", PASTES)
def test_a_paste(case):
    facts, gpus, expected = PASTES[case]
    assert said(TORCH_130 | {"driver.version": "535.54"} | facts, gpus, origin="tool") == expected


def test_what_ran_or_timed_out_is_not_rejected():
    facts = TORCH_130 | {"driver.version": "535.54"}
    assert said(facts, [A100], kernels=TORCH_RAN) == ""
    assert said(facts, [A100], failures=[ProbeFailure("cuda", "timeout")]) == WARNING
    assert said(facts, []) == ""


def test_a_guessed_cuda_only_warns():
    assert said({"tensorflow.version": "2.16.1", "driver.cuda": "11.4"}, [RTX]) == WARNING


def test_extensions_and_the_toolkit_do_not_repeat_it():
    facts = TORCH_130 | {"driver.cuda": "12.2", "toolkit.version": "13.0"}
    assert said(facts, [A100], binaries=[extension("sm_80", toolkit="13.0")]) == ERROR


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (TORCH_130, "'torch==2.14.*' --index-url https://download.pytorch.org/whl/cu126`"),
        ({"jax.version": "0.8.0", "jax.cuda": "13"}, "pip install 'jax[cuda12]==0.8.0'`"),
        (
            {"cupy.version": "14.0.0", "cupy.cuda": "13"},
            "cupy-cuda13x && pip install cupy-cuda12x`",
        ),
    ],
)
def test_the_fix_gives_the_lowest_driver_and_a_build_for_this_one(facts, expected):
    text = fix(facts | {"driver.cuda": "12.2"}, [A100])
    assert text.startswith("update the driver to 580 or later, or run") and text.endswith(expected)


def test_the_fix_for_tensorflow_is_its_last_release_for_this_driver():
    facts = {"tensorflow.version": "2.18.0", "tensorflow.cuda": "12.5", "driver.cuda": "11.4"}
    assert "'tensorflow[and-cuda]==2.14.*'" in fix(facts, [A100])


def test_the_fix_never_offers_a_driver_that_has_dropped_the_gpu():
    files = [binary(toolkit="12.1")]
    (kepler,) = findings({"driver.cuda": "11.4"}, ["3.7"], binaries=files)
    assert kepler.fix == "rebuild it with CUDA 11"
    assert "not past branch 580" in fix({"driver.cuda": "11.4"}, ["6.1"], binaries=files)
