"""Which build an installer would get, and what the rules say of it."""

import pytest

from envlock.model.facts.frameworks import TORCH
from envlock.model.needs import Needs
from envlock.model.script import Script
from tests.fit.projects import INDEX, conda, fit, machine, outcome, pyproject, without_gpu, write
from tests.support.snapshots import needing, snapshot_of

NO_CODE, OLD_DRIVER = "rejected arch-not-built", "rejected driver-too-old"
ON_CPU, UNKNOWN = "pass cpu-only-build", "undetermined"
LINKS = "https://storage.googleapis.com/jax-releases/jax_cuda_releases.html"
NO_INDEX = "pass wheel-missing"
WINDOWS = machine("RTX 3090", system="windows")
CPU = without_gpu()
OLD_JAX = "jax==0.4.20;;jaxlib==0.4.20"
CASES = {
    "PyPI's wheel fits": ("torch==1.11.0", "V100", "pass"),
    "PyPI's wheel is for CUDA 10.2": ("torch==1.11.0", "RTX 3090", NO_CODE),
    "a tag names another build": ("torch==1.11.0+cu113", "RTX 3090", NO_INDEX),
    "a tag outranks PyPI's": (f"--extra-index-url {INDEX}/cu113;;torch==1.11.0", "RTX 3090", "pass"),
    "an index without the release": (f"--extra-index-url {INDEX}/cu128;;torch==1.11", "H100", NO_CODE),
    "a mirror of the index": ("-i https://mirror.example/whl/cu118;;torch==2.0.1", "H100", "pass"),
    "a mirror of PyPI": ("-i https://mirror.example/simple;;torch==2.0.1", "H100", NO_CODE),
    "the index for the CPU": (f"-i {INDEX}/cpu;;torch==2.5.1", "H100", ON_CPU),
    "a page of all builds": (f"-f {INDEX}/torch_stable.html;;torch==1.9.0", "V100", UNKNOWN),
    "a wheel's address": (f"{INDEX}/cu113/torch-1.10.0%2Bcu113-cp39-cp39-linux_x86_64.whl", "H100", NO_CODE),
    "a wheel from elsewhere": ("torch @ https://lab.example/torch-2.1.0-cp310-cp310-linux_x86_64.whl", "H100", UNKNOWN),
    "a checkout": ("git+https://github.com/pytorch/pytorch#egg=torch", "H100", UNKNOWN),
    "a nightly": (f"-i {INDEX}/nightly/cu121;;torch==2.6.0.dev20241112+cu121", "H100", UNKNOWN),
    "newer than the tables": ("torch==9.0.0", "H100", UNKNOWN),
    "newer, and bounded by its CUDA": (f"-i {INDEX}/cu130;;torch==9.0.0+cu130", "RTX 3090", OLD_DRIVER),
    "older than the tables": (f"-i {INDEX}/cu80;;torch==0.3.1", "V100", UNKNOWN),
    "the driver is too old": ("torch==2.13.0", "RTX 3090", OLD_DRIVER),
    "the newest of a range": ("torch>=1.5,<2", "H100", NO_CODE),
    "the newest on an index": (f"-i {INDEX}/cu118;;torch", "RTX 4090", "pass"),
    "the newest for the Python": ("torch", machine("H100", "3.7.9"), NO_CODE),
    "pinned by torchvision": ("torch;;torchvision==0.12.0", "H100", NO_CODE),
    "what a companion brings": ("torchvision==0.2.2", machine("V100", "3.8.1"), "pass"),
    "pinned only by vLLM": ("vllm==0.7.0", "RTX 5090", NO_CODE),
    "a marker for another system": ("torch==1.7.1; os_name=='nt';;torch==2.5.1; os_name!='nt'", "H100", "pass"),
    "PyPI's wheel for Windows": ("torch==2.5.1", WINDOWS, ON_CPU),
    "the index's for Windows": (f"-i {INDEX}/cu124;;torch==2.5.1", WINDOWS, "pass"),
    "PyPI's wheel for Arm": ("torch==2.5.1", machine("H100", cpu="aarch64"), ON_CPU),
    "no wheel for Arm": ("torch==1.7.1", machine("H100", cpu="aarch64"), "rejected wheel-missing cpu-only-build"),
    "no wheel for the Python": ("torch==1.11.0", machine("V100", "3.12.3"), "rejected wheel-missing"),
    "a NumPy to build from source": ("torch==2.5.1;;numpy==1.19.5", machine("V100", "3.12.3"), "pass wheel-missing"),
    "a Python that the project refuses": (pyproject("torch==2.4.1", python=">=3.10"), machine("V100", "3.8.1"), "rejected wheel-missing"),
    "pins that exclude each other": ("torch==2.1.0;;torchvision==0.15.2", "V100", "rejected package-conflict"),
    "NumPy 2 beside an old torch": ("torch==2.1.0;;numpy==2.0.2", "V100", "pass abi-mismatch"),
    "an old JAX, and nothing held back": (OLD_JAX, CPU, "pass abi-mismatch package-conflict"),
    "with NumPy named but open": (f"{OLD_JAX};;numpy>=1.20;;scipy", CPU, "pass abi-mismatch package-conflict"),
    "with only NumPy held back": (f"{OLD_JAX};;numpy<2", CPU, "pass package-conflict"),
    "with a new SciPy pinned": (f"{OLD_JAX};;numpy<2;;scipy==1.13.0", CPU, "pass package-conflict"),
    "an old SciPy holds NumPy back too": (f"{OLD_JAX};;scipy<1.13", CPU, "pass"),
    "an old NumPy holds SciPy back too": (f"{OLD_JAX};;numpy==1.22.0", without_gpu("3.10.1"), "pass"),
    "an old Python holds both back": ("jax==0.4.13;;jaxlib==0.4.13", without_gpu("3.8.1"), "pass"),
    "a JAX that takes any SciPy": ("jax==0.4.24;;jaxlib==0.4.24", CPU, "pass abi-mismatch"),
    "a JAX that takes any NumPy": ("jax==0.4.26;;jaxlib==0.4.26", CPU, "pass"),
    "conda bounds them itself": (conda("jax=0.4.20", "jaxlib=0.4.20=cpu*"), CPU, "pass"),
    "a TensorFlow that lets NumPy 2 in": ("tensorflow-cpu==2.14.0", CPU, "pass abi-mismatch"),
    "one that keeps it out": ("tensorflow-cpu==2.14.1", CPU, "pass"),
    "and needs no toolkit": ("tensorflow-cpu==2.13.0", without_gpu(**{"toolkit.version": "13.0"}), "pass"),
    "a release that PyPI has deleted": ("jax==0.3.14;;jaxlib==0.3.14;;scipy<1.13", CPU, NO_INDEX),
    "and a page that may have it": (f"-f {LINKS};;jax==0.3.14;;jaxlib==0.3.14;;scipy<1.13", CPU, "pass"),
    "conda's name in pip's file": ("pytorch==2.5.1", "H100", "rejected wheel-missing"),
    "conda's build fits": (conda("pytorch=1.12.1", "cudatoolkit=11.3"), "RTX 3090", "pass"),
    "conda's build has only PTX": (conda("pytorch=1.12.1", "cudatoolkit=11.3"), "H100", UNKNOWN),
    "conda's CUDA 12 has none": (conda("pytorch=2.1", "pytorch-cuda=12.1"), "RTX 5090", NO_CODE),
    "conda's newest for a toolkit": (conda("pytorch", "pytorch-cuda=11.7"), "RTX 3090", "pass"),
    "conda picks the build itself": (conda("pytorch=1.12.1"), "RTX 3090", UNKNOWN),
    "conda's cpuonly": (conda("pytorch=2.1", "cpuonly"), "H100", ON_CPU),
    "pip replaces conda's": (conda("pytorch=2.1", "pytorch-cuda=12.1", "pip: [torch==1.11.0]"), "H100", NO_CODE),
    "an image": ({"Dockerfile": "FROM pytorch/pytorch:2.1.0-cuda12.1-cudnn8-devel"}, "RTX 5090", NO_CODE),
    "an image of NVIDIA's": ({"Dockerfile": "FROM nvcr.io/nvidia/pytorch:23.10-py3"}, "H100", UNKNOWN),
    "TensorFlow 1 on its own GPU": ("tensorflow-gpu==1.15.0", "V100", "pass"),
    "TensorFlow 1 through PTX": ("tensorflow-gpu==1.15.0", "RTX 3090", UNKNOWN),
    "PTX from a CUDA that knows the GPU": ("tensorflow==2.15.0", "H100", "pass"),
    "but newer than the driver": ("tensorflow==2.15.0", machine("H100", **{"driver.cuda": "12.0"}), "undetermined ptx-too-new"),
    "TensorFlow 1 for the CPU": ("tensorflow==1.14.0", "V100", ON_CPU),
    "TensorFlow has left Windows": ("tensorflow==2.15.0", WINDOWS, ON_CPU),
    "TensorFlow without CUDA": ("tensorflow==2.15.0", machine("V100", **{"toolkit.version": None}), "pass library-missing"),
    "JAX with no extra": ("jax==0.4.30", "H100", ON_CPU),
    "JAX for CUDA 12": ("jax[cuda12]==0.6.2", "H100", "pass"),
    "JAX for CUDA 13": ("jax[cuda13]==0.8.0", "RTX 3090", OLD_DRIVER),
    "an extra that JAX has dropped": ("jax[cuda12_pip]==0.6.2", "H100", ON_CPU),
    "an extra that needs a page of links": ("jax[cuda12_pip]==0.4.26", "H100", NO_INDEX),
    "and has it": (f"-f {LINKS};;jax[cuda12_pip]==0.4.25;;numpy<2", "H100", "pass"),
    "JAX's newest with a plug-in": ("jax[cuda12]", "H100", "pass"),
    "JAX on Windows": ("jax[cuda12]==0.6.2", WINDOWS, ON_CPU),
    "TensorFlow only loads JAX's data": ("jax==0.4.30;;flax;;tensorflow==2.13.0", "V100", ON_CPU),
    "JAX only comes with TensorFlow": ("jax==0.4.13;;tensorflow==2.12.0", "V100", "pass"),
    "two frameworks pin cuDNN apart": ("torch==2.2.0;;jax[cuda12]==0.4.35", "H100", "rejected package-conflict"),
    "the stub that ended tensorflow-gpu": ("tensorflow-gpu", machine("V100", "3.10.1"), "rejected wheel-missing"),
    "a release that never was": ("torch==2.2.7", "H100", UNKNOWN),
    "a file in env/": ({"env/gpu.yml": conda("pytorch=2.1", "pytorch-cuda=12.1")["environment.yml"]}, "H100", "pass"),
    "CuPy": ("cupy-cuda12x", "H100", "pass"),
    "CuPy's CUDA predates the GPU": ("cupy-cuda11x", "RTX 5090", UNKNOWN),
    "a second framework only warns": ("tensorflow==2.15.0;;torch<2.14", "RTX 3090", "pass driver-too-old"),
    "no framework": ("lightning==2.1.0", "H100", UNKNOWN),
    "no file": ({}, "H100", UNKNOWN),
    "no GPU": ("torch==2.5.1", snapshot_of(gpus=[]), "pass no-gpu"),
    "an unknown GPU": ("torch==2.5.1", snapshot_of({"os.system": "linux"}), UNKNOWN),
    "an unknown driver": ("torch==2.5.1", snapshot_of(gpus=[{"gpu.compute_capability": "8.0"}]), UNKNOWN),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_verdict(case):
    files, judged, expected = CASES[case]
    write(files)
    assert outcome(fit(judged)) == expected


def test_the_installed_stack_plays_no_part():
    write(f"-i {INDEX}/cu128;;torch==2.7.0")
    installed = {"torch.version": "1.7.0", "torch.cuda": "10.2", "torch.archs": ["sm_70"]}
    result = fit(machine("RTX 5090", **installed))
    assert outcome(result) == "pass" and result.snapshot.origin(TORCH.version) == "planned"


def test_the_wrong_python_is_named_once():
    write("torch==1.11.0;;torchvision==0.12.0;;numpy==1.21.5")
    assert [each.id for each in fit(machine("V100", "3.12.3")).findings] == ["wheel-missing"]


def test_poetry_may_find_a_python_that_the_project_allows():
    write({"pyproject.toml": '[tool.poetry.dependencies]\npython = "~3.9"\ntorch = "1.11.0"'})
    result = fit(machine("V100", "3.12.3"))
    assert outcome(result) == "pass wheel-missing" and result.fit.proposals == ()


def test_the_newest_release_is_named_as_such():
    write("torch>=2,<2.3")
    (line,) = (each.text for each in fit("H100").checked if "would install" in each.text)
    assert "torch 2.2.2" in line and "not pinned" in line and "newest" in line


def test_the_matrix_judges_the_plan():
    write("torch==2.1.0")
    assert outcome(fit("H100", needs=needing("torch.cuda>=12"))) == "pass"
    assert outcome(fit("H100", needs=needing("torch.version>=2.2"))) == "rejected requirement-unmet"


def test_the_script_says_which_framework_counts():
    write("tensorflow==2.15.0;;torch<2.14")
    judged = machine("RTX 3090")
    judged.scripts = [Script("train.py", uses=("torch",))]
    assert outcome(fit(judged)) == OLD_DRIVER


def test_skipping_the_gpu_leaves_the_wheels_to_judge():
    write("torch==1.11.0")
    needs = Needs(skip=frozenset({"gpu"}))
    assert outcome(fit(snapshot_of({"python.version": "3.9.1"}), needs=needs)) == "pass"
    assert not fit(snapshot_of({"python.version": "3.12.1"}), needs=needs).ok


FROZEN = conda("pytorch=2.1.1=py3.8_cuda12.1_cudnn8.9.2_0")["environment.yml"]
IMAGE = "FROM pytorch/pytorch:1.5-cuda10.1-cudnn7-runtime"
CHOICES = {
    "a pin outranks a range": (pyproject("torch") | {"requirements.txt": "torch==2.1.0"}, "requirements.txt"),
    "but not from a subfolder": (pyproject("torch") | {"old/requirements.txt": "torch==1.7"}, "pyproject.toml"),
    "unless it is an export": ({"requirements.txt": "torch", "run/env.yml": FROZEN}, "run/env.yml"),
    "an image comes last": ({"requirements.txt": "torch", "Dockerfile": IMAGE}, "requirements.txt"),
    "unless it alone has one": ({"requirements.txt": "tqdm", "Dockerfile": IMAGE}, "Dockerfile"),
}  # fmt: skip


@pytest.mark.parametrize("case", CHOICES)
def test_which_file_is_judged(case):
    files, chosen = CHOICES[case]
    write(files)
    assert fit("H100").fit.files == (chosen,)


def test_an_extra_that_fits_is_named():
    extras = '[project.optional-dependencies]\nold = ["torch==2.1.0"]\nnew = ["torch==2.8.0"]'
    write(pyproject("torch<2.9", "torchvision", rest=extras))
    assert outcome(fit("RTX 5090")) == "pass"
    result = fit("RTX 4090")
    assert not result.ok
    write(pyproject("torch<2.9", rest=extras))
    result = fit("GTX 1080")
    assert outcome(result) == "pass project-unfit" and "--extra old" in result.findings[0].fix
