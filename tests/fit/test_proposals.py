"""A proposal is the nearest stack, passes `fit` once applied, and can be installed."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from envlock.knowledge.releases import releases
from tests.fit.projects import (
    CARDS,
    INDEX,
    conda,
    fit,
    machine,
    outcome,
    pyproject,
    without_gpu,
    write,
)
from tests.support.command import environment, envlock
from tests.support.managers import PYTHON

NEAREST = {
    "torch 1.11 on an RTX 5090": ("torch==1.11.0;;torchvision==0.12.0", ["RTX 5090"], "torch==2.7.0+cu128 torchvision==0.22.0+cu128"),
    "torch 1.7 on an H100": ("torch==1.7.0", ["H100"], "torch==2.0.0+cu118 numpy==1.24.4"),
    "another build of the release": ("torch==1.11.0;;numpy==1.22.3", ["RTX 3090"], "torch==1.11.0+cu115"),
    "an older CUDA for the driver": ("torch==2.5.1", ["RTX 4090"], "torch==2.5.1+cu118"),
    "one build for all machines": ("torch==2.5.1", ["RTX 5090", "V100"], "torch==2.8.0"),
    "Triton moves too": ("torch==2.5.1;;triton==3.1.0", ["RTX 5090"], "torch==2.7.0+cu128 triton==3.3.0"),
    "so does xformers": ("torch==2.5.1;;xformers", ["RTX 5090"], "torch==2.7.0+cu128 xformers==0.0.30"),
    "and vLLM": ("vllm==0.7.0", ["RTX 5090"], "torch==2.7.0+cu128 vllm==0.9.0 torchvision==0.22.0+cu128"),
    "a conflict keeps the framework": ("torch==2.5.1;;torchvision==0.15.2", ["H100"], "torch==2.5.1 torchvision==0.20.1"),
    "JAX gets its extra": ("jax[cuda13]==0.8.0", ["RTX 3090"], "jax==0.8.0"),
}  # fmt: skip


@pytest.mark.parametrize("case", NEAREST)
def test_the_nearest_stack_comes_first(case):
    files, cards, expected = NEAREST[case]
    write(files)
    packages = fit(*cards).fit.proposals[0].packages
    assert packages == dict(pin.split("==") for pin in expected.split())


def test_a_project_that_fits_gets_none_and_neither_does_one_that_nothing_fits():
    write("torch==2.5.1")
    assert fit("H100").fit.proposals == ()
    result = fit("GTX 1080", "RTX 5090")
    assert result.fit.proposals == () and "no published build" in result.checked[-1].text


def test_another_python_or_another_release():
    write("torch==1.13.1")
    first, second = fit(machine("V100", "3.12.3")).fit.proposals
    assert first.packages["torch"] == "1.13.1" and "python3.11 -m venv" in first.command
    assert second.packages["torch"] == "2.2.0" and "3.12" in SpecifierSet(second.python)
    assert "'numpy<2'" in second.command


def test_what_no_version_fixes_is_said():
    write("torch==2.1.0;;torchtext==0.16.0;;flash-attn==2.5.8;;./ops")
    notes = "\n".join(fit("RTX 5090").fit.proposals[0].notes)
    assert "torchtext must go" in notes and "flash-attn must be built again" in notes
    assert "CUDA code in ops" in notes and "TORCH_CUDA_ARCH_LIST='12.0'" in notes


FORMATS = {
    "requirements": (f"-i {INDEX}/cu117;;tqdm;;torch==2.0.0;;nvidia-cudnn-cu11==8.5.0.96",
                     [f"-i {INDEX}/cu117", "torch==2.0.0", "nvidia-cudnn-cu11==8.5.0.96"], "torch==2.7.0+cu128", "pip install"),
    "pyproject": (pyproject("tqdm", "torch==2.0.0"), ["'torch==2.0.0',"], '"torch==2.7.0+cu128",', "pip install"),
    "uv": (pyproject("torch==2.0.0", python=">=3.10", rest="[tool.uv]\npackage = false"),
           ["'torch==2.0.0',"], '"torch==2.7.0+cu128",', "uv add"),
    "conda": (conda("python=3.10", "pytorch=2.1", "pytorch-cuda=12.1"),
              ["- pytorch=2.1", "- pytorch-cuda=12.1"], "    - torch==2.7.0+cu128", "conda env update"),
    "Dockerfile": ({"Dockerfile": "FROM python:3.10\nRUN pip install tqdm torch==2.0.0"}, ["torch==2.0.0"],
                   f"RUN pip install torch==2.7.0+cu128 --extra-index-url {INDEX}/cu128", "docker build"),
}  # fmt: skip


@pytest.mark.parametrize("case", FORMATS)
def test_the_change_is_in_the_projects_own_format(case):
    files, removed, added, command = FORMATS[case]
    write(files)
    (proposal,) = fit("RTX 5090").fit.proposals
    (change,) = proposal.changes
    assert list(change.remove) == removed and added in change.add
    assert proposal.command.startswith(command)


def test_a_change_spares_what_stands_beside_the_pin():
    setup = "import setuptools\nsetuptools.setup(install_requires=['torch<2', 'tqdm'])"
    write(
        conda("python=3.10", "pytorch=1.11", "cudatoolkit=11.3", "pip: [-e ., rich]")
        | {"setup.py": setup}
    )
    (proposal,) = fit("H100", path="environment.yml").fit.proposals
    changes = {change.file: change for change in proposal.changes}
    assert "- pip:" not in changes["environment.yml"].add and "`pip:` section" in proposal.notes[-1]
    assert changes["setup.py"].remove == ("'torch<2',",)


def test_tensorflow_brings_no_cuda_wheels_beside_torchs():
    write("torch==2.2.0;;tensorflow==2.10.0")
    (proposal,) = fit("H100").fit.proposals
    assert "tensorflow==2.17.0" in proposal.command and "and-cuda" not in proposal.command


def apply(proposal):
    for change in proposal.changes:
        lines = Path(change.file).read_text().splitlines()
        assert set(change.remove) <= set(lines)
        kept = [line for line in lines if line not in change.remove]
        Path(change.file).write_text("\n".join([*kept, *change.add]) + "\n")


ON_CPU = {
    "jaxlib follows jax": ("jax==0.4.30;;jaxlib==0.4.20", without_gpu(), ["jaxlib==0.4.30"]),
    "an old JAX gets its bounds": ("jax==0.4.20;;jaxlib==0.4.20", without_gpu(), ["numpy>=1.22,<2", "scipy<1.13"]),
    "an extra stays": ("jax[tpu]==0.4.30;;jaxlib==0.4.20", without_gpu(), ["jaxlib==0.4.30"]),
    "torch's tag stays": ("torch==2.5.1+cpu", without_gpu(), [f"--extra-index-url {INDEX}/cpu"]),
    "Windows keeps PyPI's": ("torch==2.5.1;;torchvision==0.15.2", without_gpu(system="windows"), ["torchvision==0.20.1"]),
    "so does macOS": ("torch==2.5.1;;torchvision==0.15.2", without_gpu(system="macos", cpu="aarch64"), ["torchvision==0.20.1"]),
    "TensorFlow's name stays": ("tensorflow-cpu==2.14.0", without_gpu(), ["numpy>=1.23.5,<2"]),
}  # fmt: skip


@pytest.mark.parametrize("case", ON_CPU)
def test_a_project_for_the_cpu_stays_there_where_no_gpu_is_judged(case):
    files, judged, added = ON_CPU[case]
    write(files)
    (proposal,) = fit(judged).fit.proposals
    assert [line for change in proposal.changes for line in change.add] == added
    apply(proposal)
    assert outcome(fit(judged)) == "pass"


def test_beside_a_gpu_an_old_jax_gets_cuda_and_its_bounds():
    write("jax==0.4.20;;jaxlib==0.4.20")
    command = fit("H100").fit.proposals[0].command
    assert command.endswith("'jax[cuda12]==0.4.23' 'numpy>=1.22,<2' 'scipy<1.13'")


@pytest.mark.downloads
@pytest.mark.skipif(sys.version_info >= (3, 13), reason="that jaxlib has no wheel for this Python")
def test_the_proposal_for_an_old_jax_imports():
    write("jax==0.4.20;;jaxlib==0.4.20")
    apply(fit(without_gpu(PYTHON)).fit.proposals[0])
    uv = Path(sys.executable).with_name("uv")
    subprocess.run([uv, "venv", "--python", sys.executable, "env"], check=True)
    subprocess.run([uv, "pip", "install", "--python", "env", "-r", "requirements.txt"], check=True)
    subprocess.run(["env/bin/python", "-c", "import jax.scipy.linalg"], check=True)


def pythons_of(proposal):
    return list(SpecifierSet(proposal.python).filter(f"3.{minor}" for minor in range(3, 20)))


def pins(name, extra=""):
    versions = st.sampled_from([release.version for release in releases(name)])
    forms = st.sampled_from(["=={}", "=={}", "<={}", ""])
    return st.builds(lambda form, version: name + extra + form.format(version), forms, versions)


COMPANIONS = ("torchvision", "torchaudio", "torchtext", "xformers", "vllm", "triton", "numpy")
FRAMEWORKS = [pins("torch"), pins("torch"), pins("tensorflow"), pins("jax", "[cuda12]")]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    framework=st.one_of(FRAMEWORKS),
    others=st.lists(st.one_of(*map(pins, COMPANIONS)), max_size=3),
    cards=st.lists(st.sampled_from(list(CARDS)), min_size=1, max_size=2),
    python=st.sampled_from([None, None, "3.7.9", "3.10.4", "3.12.3"]),
    system=st.sampled_from(["linux", "linux", "linux", "windows"]),
)
@pytest.mark.slow
def test_every_proposal_passes_fit(framework, others, cards, python, system):
    def project(lines):
        write(";;".join(lines), folder := tempfile.mkdtemp(dir="."))
        return folder

    def judged(folder, python):
        return fit(*(machine(card, python, system) for card in cards), path=folder)

    for number in range(2):
        folder = project([framework, *others])
        for proposal in judged(folder, python).fit.proposals[number : number + 1]:
            apply(proposal)
            edited = Path(folder, "requirements.txt").read_text().splitlines()
            alone = [f"{name}=={version}" for name, version in proposal.packages.items()]
            for lines in (edited, *([alone] if "torch" in framework else [])):
                for each in pythons_of(proposal)[:: max(1, len(pythons_of(proposal)) - 1)]:
                    result = judged(project(lines), each)
                    assert result.ok, (lines, each, result.findings, result.gaps)


ON_PYPI = {
    "torch": ("torch==1.13.1;;torchvision==0.14.1;;torchaudio", machine("H100", "3.12.3")),
    "for two GPUs": ("torch==2.5.1;;torchvision;;xformers;;triton", "RTX 5090", "V100"),
    "vLLM": ("vllm==0.7.0", "RTX 5090", "V100"),
    "an old release": ("torch==1.7.1;;torchvision==0.9.0", "V100"),
    "TensorFlow": ("tensorflow-gpu==1.15.0", "RTX 3090"),
    "JAX": ("jax[cuda13]==0.8.0", "RTX 3090"),
}


@pytest.mark.downloads
@pytest.mark.parametrize("case", ON_PYPI)
def test_the_real_uv_resolves_what_pypi_holds(case):
    files, *machines = ON_PYPI[case]
    write(files)
    proposals = fit(*machines).fit.proposals
    proposal = next(each for each in proposals if "+" not in "".join(each.packages.values()))
    apply(proposal)
    python = max(pythons_of(proposal)[0], "3.8", key=lambda each: int(each[2:]))
    uv = [Path(sys.executable).with_name("uv"), "pip", "compile", "requirements.txt", "--no-config"]
    target = ["--python-version", python, "--python-platform", "x86_64-manylinux_2_35"]
    done = subprocess.run([*uv, *target, "--no-python-downloads"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name, version in proposal.packages.items():
        assert name == "numpy" or f"\n{name}=={version}\n" in done.stdout


@pytest.mark.downloads
def test_the_command_for_a_uv_project_runs_and_its_new_lock_fits():
    linux = "environments = [\"sys_platform == 'linux' and platform_machine == 'x86_64'\"]"
    write(
        pyproject("torch==2.5.1", "torchvision==0.20.1", python=">=3.9", rest=f"[tool.uv]\n{linux}")
    )
    Path(".python-version").write_text(PYTHON)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = environment({"PATH": path, "UV_NO_SYNC": 1, "UV_PYTHON_DOWNLOADS": "never"})
    subprocess.run("uv lock", shell=True, env=env, check=True)
    result = fit("RTX 5090", "V100")
    assert result.fit.files[0] == "uv.lock" and not result.ok
    subprocess.run(result.fit.proposals[0].command, shell=True, env=env, check=True)
    for card in ("RTX 5090", "V100"):
        assert "would install torch 2.8.0" in (ran := envlock("fit", "--gpu", card)).out
        assert ran.code == 0
