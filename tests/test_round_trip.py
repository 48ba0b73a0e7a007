"""Lock an environment, rebuild it from the export, change it, and fix it with the drift's fix."""

import os

import pytest

from tests.support.command import check, environment, envlock
from tests.support.needs import CACHE, need_program
from tests.support.packages import commit, project, run, venv

pytestmark = pytest.mark.downloads


def rebuilt_then_fixed(python, change, named, env=None):
    def exact():
        return check("--match", "exact", "--python", python)

    assert exact().json["findings"] == [] and exact().code == 0
    run(*change, env=environment(env))
    drifted = exact()
    (finding,) = drifted.json["findings"]
    assert (drifted.code, finding["id"]) == (1, "lock-drift")
    assert named in finding["summary"]
    shown = envlock("check", "--match", "exact", "--python", python).out
    run("sh", "-c", shown.partition("fix: ")[2].splitlines()[0], env=environment(env))
    assert exact().json["findings"] == []


def test_a_virtual_environment(tmp_path):
    repository = project(tmp_path / "repositories" / "trainer", "trainer")
    pinned = commit(repository)
    project(tmp_path / "my tools", "tools")
    first = venv(
        tmp_path / "first", "six==1.16.0", "idna", f"git+{repository.as_uri()}", "-e", "./my tools"
    )
    assert envlock("lock", "--python", first).code == 0
    assert pinned in (tmp_path / "envlock.lock").read_text()
    commit(repository)

    assert envlock("export", "requirements", "-o", "requirements.txt").code == 0
    second = venv(tmp_path / "second", "--no-deps", "-r", "requirements.txt")
    install = [second, "-m", "pip", "install", "--force-reinstall"]
    rebuilt_then_fixed(second, [*install, "six==1.17.0"], "package.six is 1.17.0")
    rebuilt_then_fixed(second, [*install, f"git+{repository.as_uri()}"], "package.trainer")


def test_a_conda_environment(tmp_path):
    micromamba = need_program("micromamba")
    path = os.pathsep.join([os.path.dirname(micromamba), os.environ["PATH"]])  # noqa: PTH120
    env = {"MAMBA_ROOT_PREFIX": CACHE / "mamba", "CONDA_CHANNELS": "conda-forge", "PATH": path}
    first, second = tmp_path / "first", tmp_path / "second"
    create = [micromamba, "create", "--yes", "--prefix"]
    run(*create, first, "-c", "conda-forge", "python=3.12", "pip", "six=1.16", env=environment(env))
    run(first / "bin/python", "-m", "pip", "install", "idna")
    assert envlock("lock", "--python", first).code == 0

    assert envlock("export", "conda", "-o", "environment.yml").code == 0
    run(*create, second, "--file", "environment.yml", env=environment(env))
    change = [micromamba, "install", "--yes", "--prefix", second, "-c", "conda-forge", "six=1.17"]
    rebuilt_then_fixed(second, change, "package.six is 1.17", env)
