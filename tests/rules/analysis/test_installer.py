"""Fixes are spelt in the target's own installer, and work when they are run."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from envlock.model.binaries import Binary
from envlock.model.facts.python import package
from envlock.model.installs import PYTORCH_INDEX, PackageSource
from envlock.rules.analysis import installer
from envlock.rules.judge import judge
from tests.support.command import environment
from tests.support.installs import (
    UV,
    pip_install,
    printed_fix,
    probed,
    site_of,
    uv_install,
    uv_venv,
    wheel,
)
from tests.support.needs import CACHE, need_program
from tests.support.packages import commit, project, run, venv
from tests.support.snapshots import GTX_1080, needing, snapshot_of

PIP = {"python.path": "/e/bin/python", "python.installer": "pip"}
BY_UV = PIP | {"python.installer": "uv"}
CONDA = PIP | {"python.installer": "mamba", "python.prefix": "/e", "package.torch": "2.5.1"}
JAX = {"package.jax": "0.4.20", "package.jaxlib": "0.4.20"}
CU121 = {"package.torch": "2.5.1+cu121", "package.torchvision": "0.20.1+cu121"}
INDEX = f"--extra-index-url {PYTORCH_INDEX}/cu121"
SOURCES = [
    PackageSource("torch", "conda", "conda-forge", "cuda_1", "pytorch"),
    PackageSource("apex", "git", "https://git.example/apex", "abc"),
]
APEX = Binary("apex/_C.so", "extension", "apex", needs=("libc10.so",))
SPELT = {
    "a paste": ({}, "install", "numpy<2", "pip install 'numpy<2'"),
    "a report's masked path": (
        {"python.path": "~/my env/bin/python"},
        "uninstall",
        "six",
        "~/'my env/bin/python' -m pip uninstall --yes six",
    ),
    "options": (BY_UV, "install", "--pre six", "uv pip install --python /e/bin/python --pre six"),
    "the installed torch's index": (
        CU121,
        "install",
        "torchaudio==2.5.1",
        f"pip install {INDEX} torchaudio==2.5.1",
    ),
    "PyPI's torch": (
        {"package.torch": "2.5.1", "torch.version": "2.5.1+cu124"},
        "install",
        "torchaudio",
        "pip install torchaudio",
    ),
    "no index for others": (CU121, "install", "six", "pip install six"),
    "companions move too": (
        CU121,
        "install",
        "torch==2.4.1",
        f"pip install {INDEX} torch==2.4.1 torchvision",
    ),
    "jax follows jaxlib": (
        JAX,
        "install",
        "jaxlib>=0.4.26",
        "pip install 'jaxlib>=0.4.26' 'jax>0.4.20'",
    ),
    "and keeps its GPU": (
        JAX | {"jax.cuda": "11.8"},
        "install",
        "jaxlib>=0.4.26",
        "pip install 'jaxlib>=0.4.26' 'jax[cuda12]>0.4.20'",
    ),
    "jaxlib goes back alone": (JAX, "install", "jaxlib<0.4.19", "pip install 'jaxlib<0.4.19'"),
    "a companion takes the others along": (
        {"package.torchvision": "0.16.0", "package.torchaudio": "2.1.0"},
        "install",
        "torchvision>0.16.0",
        "pip install 'torchvision>0.16.0' torchaudio",
    ),
    "the same build again": (
        BY_UV | CU121,
        "reinstall",
        "torch==2.5.1",
        f"uv pip install --python /e/bin/python --no-deps --reinstall {INDEX} "
        "--index-strategy=unsafe-best-match torch==2.5.1+cu121",
    ),
    "conda's own name": (
        CONDA,
        "install",
        "torch>=2.6 six",
        "mamba install --yes --prefix /e 'conda-forge::pytorch>=2.6' "
        "&& /e/bin/python -m pip install six",
    ),
    "another version of conda's": (
        CONDA,
        "reinstall",
        "torch==2.4.1+cu121",
        "mamba install --yes --prefix /e --force-reinstall conda-forge::pytorch==2.4.1",
    ),
    "options for a package from git": (
        CONDA | {"package.apex": "0.1"},
        "reinstall",
        "--no-binary apex apex==0.1",
        "/e/bin/python -m pip install --no-deps --force-reinstall --no-binary apex "
        "'apex @ git+https://git.example/apex@abc'",
    ),
    "an extension from git": (
        CONDA | {"package.apex": "0.1"},
        "reinstall",
        "apex",
        "/e/bin/python -m pip install --no-deps --force-reinstall --no-build-isolation "
        "--no-cache-dir 'apex @ git+https://git.example/apex@abc'",
    ),
}


@pytest.mark.parametrize("case", SPELT)
def test_the_command(case):
    facts, verb, arguments, expected = SPELT[case]
    sources = SOURCES if "python.prefix" in facts else []
    snapshot = snapshot_of(facts, package_sources=sources, binaries=[APEX])
    assert getattr(installer, verb)(snapshot, *arguments.split()) == expected


BESIDE = {"package.xformers": "0.0.30", "package.vllm": "0.9.0", "package.bitsandbytes": "0.45"}


@pytest.mark.parametrize(
    ("wanted", "named"),
    [("torch>=2.6", True), ("torch==2.5.*", False), ("torch==2.5.1+cpu", False), ("six", False)],
)
def test_what_is_built_against_torch_is_named_only_if_its_release_changes(wanted, named):
    words = installer.left_behind(snapshot_of(CU121 | BESIDE, binaries=[APEX]), wanted)
    assert "; apex, vllm and xformers are built against torch 2.5.1+cu121" in words or not named
    assert bool(words) is named


@pytest.mark.parametrize("required", [(), ("package.torch<2",)])
def test_a_finding_whose_fix_moves_torch_names_them(required):
    facts = {"torch.version": "9.0.0", "package.torch": "9.0.0"} | BY_UV | BESIDE
    build = {"torch.cuda": "13.0", "torch.archs": ["sm_90"], "driver.cuda": "12.8"}
    snapshot = snapshot_of(facts) if required else snapshot_of(facts | build, gpus=[GTX_1080])
    fix = judge(snapshot, needing(*required)).findings[0].fix
    assert "run `uv pip install --python /e/bin/python " in fix
    assert "`; vllm and xformers are built against torch 9.0.0" in fix


def with_pip(python):
    pip_install(python, "pip")
    return python


MACHINES = {
    "pip's venv": (lambda: with_pip(venv(Path("env").absolute(), pip=False)), True, " -m pip "),
    "uv's venv": (lambda: uv_venv("env"), True, "uv pip "),
    "uv's venv that holds pip": (lambda: with_pip(uv_venv("env")), True, "uv pip "),
    "no pip and no uv": (
        lambda: venv(Path("env").absolute(), pip=False),
        False,
        " -m ensurepip && ",
    ),
}


class Machine:
    """A venv, and a shell whose installers know only the wheels in one folder."""

    def __init__(self, make, has_uv):
        self.python = make()
        Path("bin").mkdir()
        for program in [need_program("git"), *([UV] if has_uv else [])]:
            Path("bin", Path(program).name).symlink_to(program)
        wheels = Path("wheels").absolute()
        self.env = {"PATH": Path("bin").absolute(), "PIP_FIND_LINKS": wheels}
        self.env |= {"UV_FIND_LINKS": wheels, "UV_LINK_MODE": "copy"}

    def snapshot(self):
        return probed(self.python, PATH=self.env["PATH"])

    def run(self, command):
        run("/bin/sh", "-c", command, env=environment(self.env))

    def imports(self, name):
        return run(self.python, "-B", "-c", f"import {name}; print({name}.VERSION)").strip()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("case", MACHINES)
@pytest.mark.slow
def test_the_fixes_work(case):
    make, has_uv, words = MACHINES[case]
    machine, name = Machine(make, has_uv), "envlock_sample"
    machine.env |= {"PIP_NO_INDEX": 1, "UV_OFFLINE": 1}
    for version in ("1.0", "2.0"):
        wheel("wheels", name, version)
    options = ("--depth", "facts", "--skip", "gpu", "--python", machine.python)
    fix = printed_fix(*options, "--require", f"package.{name}<2", env=machine.env)
    assert words in fix
    machine.run(fix)
    assert machine.imports(name) == "1.0"
    shutil.rmtree(site_of(machine.python) / name)
    machine.run(installer.reinstall(machine.snapshot(), name))
    assert machine.imports(name) == "1.0"
    machine.run(installer.uninstall(machine.snapshot(), name))
    assert machine.snapshot()[package(name)] is None


@pytest.mark.parametrize("case", ["pip's venv", "uv's venv"])
def test_another_build_of_the_same_release_replaces_the_installed_one(case):
    machine = Machine(*MACHINES[case][:2])
    uv_install(machine.python, wheel("wheels", "envlock_sample", "1.0+cpu"))
    built = wheel("index/envlock-sample", "envlock_sample", "1.0+cu121")
    built.with_name("index.html").write_text(f'<a href="{built.name}">{built.name}</a>')
    machine.env |= {"PIP_FIND_LINKS": None, "UV_FIND_LINKS": None, "PIP_CONFIG_FILE": os.devnull}
    index = Path("index").absolute().as_uri()
    machine.run(installer.install_from(machine.snapshot(), index, "envlock-sample==1.0.*"))
    assert machine.imports("envlock_sample") == "1.0+cu121"


def test_a_package_from_git_comes_again_from_its_commit():
    machine, folder = Machine(*MACHINES["uv's venv"][:2]), project(Path("r").absolute(), "tools")
    Path("wheels").mkdir()
    commit(folder)
    uv_install(machine.python, f"git+{folder.as_uri()}")
    (folder / "tools.py").write_text("VALUE = 2\n")
    commit(folder)
    (site_of(machine.python) / "tools.py").unlink()
    machine.run(installer.reinstall(machine.snapshot(), "tools"))
    assert (site_of(machine.python) / "tools.py").read_text() == "VALUE = 1\n"


@pytest.mark.downloads
def test_condas_packages_are_changed_by_conda():
    prefix = Path("env").absolute()
    env = environment({"MAMBA_ROOT_PREFIX": CACHE / "mamba"})
    create = [need_program("micromamba"), "create", "--yes", "-c", "conda-forge", "--prefix"]
    run(*create, prefix, "python=3.12", "python-dateutil", "six=1.16", env=env)

    def after(spell, wanted):
        command = spell(probed(prefix), wanted)
        assert command.startswith("micromamba ")
        run("sh", "-c", command, env=env)
        return probed(prefix)

    assert after(installer.install, "six==1.17.*").get(package("six")).minor == 17
    (site_of(prefix / "bin/python") / "six.py").unlink()
    assert after(installer.reinstall, "six").get(package("six")).minor == 17
    left = after(installer.uninstall, "six")
    assert left[package("six")] is None and left.get(package("python-dateutil"))
