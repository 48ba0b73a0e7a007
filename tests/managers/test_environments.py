"""envlock finds the environment that a real manager has made, and its fixes outlast a sync."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from envlock.fleet import wire
from envlock.project.options import Options
from tests.support.command import check
from tests.support.installs import uv_install, wheel
from tests.support.managers import MANAGERS, PYTHON, Managed
from tests.support.packages import run

with_a_systems_python = pytest.mark.skipif(
    Path(sys.base_prefix, "conda-meta").exists(), reason="needs a base Python that is not conda's"
)


def prefix_of(project):
    return project.shell(f"{project.manager} run python -c 'import sys; print(sys.prefix)'").strip()


@pytest.mark.parametrize("manager", MANAGERS)
@with_a_systems_python
def test_a_project_from_its_clone_to_a_mended_environment(manager, address):
    project = Managed(manager, address, "numpy==1.0")
    project.shell(f"{manager} lock")
    if manager == "poetry":
        shutil.rmtree("tools/poetry-cache/virtualenvs")
    shutil.rmtree(".pixi", ignore_errors=True)
    fresh = project.envlock("check", "--strict")
    assert fresh.code == 0 and "the system's is judged" in fresh.out
    refused = project.envlock("lock")
    assert refused.code == 3 and not Path("envlock.lock").exists()
    project.mend(refused)

    prefix = prefix_of(project)
    assert f"at {prefix}/bin/python" in project.envlock("lock").out
    Path("inner").mkdir()
    assert "the environment agrees with" in project.envlock("check", "--strict", cwd="inner").out

    uv_install(f"{prefix}/bin/python", wheel("wheels", "numpy", "2.0"))
    assert project.check("--no-lock").raised == ["warning[environment-stale]"]
    project.mend(project.envlock("check"))
    assert project.check().raised == []

    project.shell(f"{manager} add {'--pypi' * (manager == 'pixi')} numpy==2.0")
    project.mend(project.envlock("check"))
    assert project.versions()["numpy"] == "1.0"

    next(Path(prefix).glob("lib/*/site-packages/numpy/__init__.py")).unlink()
    project.mend(project.envlock("check"))
    assert project.check().raised == []


@with_a_systems_python
def test_a_fresh_clone_with_a_lock_is_told_to_sync(address):
    project = Managed("uv", address, "numpy").install()
    project.envlock("lock")
    shutil.rmtree(".venv")
    ran = project.envlock("check")
    assert ran.code == 1 and "pip" not in "".join(re.findall("fix: .*", ran.out))
    project.mend(ran)
    assert project.check().raised == []


def test_a_package_that_nothing_pins_goes_back_without_a_change_to_the_manifest(address):
    project = Managed("uv", address, "plots").install()
    project.envlock("lock")
    project.shell("uv sync --upgrade-package numpy==1.0")
    manifest = Path("pyproject.toml").read_text()
    project.mend(project.envlock("check"))
    assert project.versions()["numpy"] == "2.0"
    assert Path("pyproject.toml").read_text() == manifest


def test_a_missing_import_is_added_to_the_project_from_any_folder(address, monkeypatch):
    project = Managed("uv", address, "numpy").install()
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    Path("train.py").write_text("import helper")
    project.mend(project.envlock("check", "--script", "train.py"))
    project.shell("uv sync")
    assert "helper" in project.versions()


def test_extras_and_groups_are_neither_missed_nor_lost(address):
    project = Managed("uv", address, "numpy==2.0", torch_from="cu113")
    project.settings["project"]["optional-dependencies"] = {"cpu": ["torch"], "gpu": ["torch"]}
    project.settings["dependency-groups"] = {"dev": ["helper"], "docs": ["plots"]}
    uv = project.settings["tool"]["uv"]
    uv["index"].append({"name": "cpu", "url": f"{address}/cpu", "explicit": True})
    uv["sources"]["torch"] = [{"index": "old", "extra": "gpu"}, {"index": "cpu", "extra": "cpu"}]
    uv["conflicts"] = [[{"extra": "cpu"}, {"extra": "gpu"}]]
    project.save()
    for options in ("--no-dev", "--extra cpu", "--extra gpu --group docs"):
        project.shell(f"uv sync {options}")
        assert project.check().raised == []
    uv_install(".venv/bin/python", wheel("wheels", "numpy", "1.0"), wheel("wheels", "mine", "1"))
    project.mend(project.envlock("check"))
    after = project.versions()
    assert (after["numpy"], after["torch"], after["mine"]) == ("2.0", "1.11.0+cu113", "1")
    assert "plots" in after


def test_a_lock_that_cannot_be_read_does_not_break_the_check(address):
    project = Managed("uv", address, "numpy").install()
    Path("uv.lock").write_text("version = 1\n<<<<<<< HEAD\n")
    ran = project.envlock("check", "--strict")
    assert ran.code == 0 and "uv.lock, line 2" in ran.out and "agrees" not in ran.out


def test_what_is_named_or_active_comes_first(address):
    project = Managed("uv", address, "numpy")
    project.env["UV_PROJECT_ENVIRONMENT"] = "elsewhere"
    project.install()
    assert "elsewhere/bin/python" in project.envlock("check").out
    project.shell("uv venv other")
    named = project.envlock("check", "--strict", "--python", "other")
    project.env["VIRTUAL_ENV"] = Path("other").absolute()
    for ran in (named, project.envlock("check", "--strict")):
        assert ran.code == 0 and "other/bin/python" in ran.out and "its own environment" in ran.out


def test_a_member_has_its_workspaces_environment(address):
    project = Managed("uv", address, "numpy")
    project.settings["tool"]["uv"]["workspace"] = {"members": ["parts/*"]}
    project.save()
    Path("parts/one").mkdir(parents=True)
    member = '[project]\nname = "one"\nversion = "1"\ndependencies = ["helper"]\n'
    Path("parts/one/pyproject.toml").write_text(member)
    project.shell("cd parts/one && uv sync")
    ran = project.envlock("check", "--strict", cwd="parts/one")
    assert ran.code == 0 and f"{project.root}/.venv/bin/python" in ran.out


def test_a_venv_that_pip_fills_is_left_to_pip(address):
    project = Managed("uv", address, "numpy")
    project.shell(f"uv lock && python{PYTHON} -m venv --without-pip .venv")
    assert project.check("--strict").code == 0


@with_a_systems_python
def test_a_conda_environment_is_found_by_its_name(address):
    project = Managed("uv", address)
    Path("pyproject.toml").unlink()
    Path("environment.yml").write_text("name: paper\nprefix: /gone/paper\ndependencies: [python]\n")
    project.env["HOME"] = Path("home").absolute()
    assert "conda env create" in project.envlock("check").out
    prefix = Path("any/where/paper").absolute()
    for folder in (prefix / "conda-meta", prefix / "bin", Path("home/.conda")):
        folder.mkdir(parents=True)
    (prefix / f"conda-meta/python-{PYTHON}.0-h0.json").write_text("{}")
    (prefix / "bin/python").symlink_to(shutil.which("python3", path=project.env["PATH"]))
    Path("home/.conda/environments.txt").write_text(f"{prefix}\n")
    assert f"{prefix}/bin/python" in project.envlock("check").out


@with_a_systems_python
def test_the_systems_python_is_not_changed(address):
    project = Managed("uv", address)
    Path("pyproject.toml").unlink()
    Path("tools/uv").unlink()
    Path("train.py").write_text("import helper")
    project.env |= {"PIP_INDEX_URL": f"{address}/pypi", "PIP_FIND_LINKS": None}
    project.mend(project.envlock("check", "--script", "train.py"))
    assert project.check("--script", "train.py").raised == []
    system = os.path.realpath(".venv/bin/python")
    assert (
        run(system, "-Ic", "import importlib.util as u; print(u.find_spec('helper'))") == "None\n"
    )


@pytest.mark.parametrize("manager", ["uv", "pip"])
def test_the_first_matrix_holds_once_the_project_is_installed(manager, address):
    declared = ["torch==2.7.0+cpu", "numpy>1.0,!=1.5,<3", "helper"]
    project = Managed("uv", address, *declared, torch_from="cpu")
    if manager == "pip":
        Path("pyproject.toml").rename("later.toml")
        Path("requirements.txt").write_text("\n".join(declared))
    assert project.envlock("init").code == 0
    text = Path("envlock.toml").read_text()
    assert 'torch.version = "2.7.0"\n' in text and "helper" not in text
    assert 'package.numpy = ">=1.0, <3"\n' in text
    assert (f'python.version = ">={PYTHON}"' in text) == (manager == "uv")
    assert "error[requirement-unmet]" in project.check().raised
    project.save()
    assert project.install().check().raised == []


def test_a_fleets_node_judges_the_projects_environment(address):
    project = Managed("uv", address, "numpy==1.0").install()
    project.shell("uv add --no-sync numpy==2.0")
    options = Options(depth="facts", skip="gpu")
    request = wire.encode(options.request(options.needs()), {})
    lines = project.envlock("fleet", "--answer", request).out.splitlines()
    answer = next(filter(None, map(wire.ReplyParser().feed, lines)))
    assert check("--from", "-", stdin=answer).raised == ["warning[environment-stale]"]
