"""A lock does not pass where the metadata is as it was and the code behind it is not."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from envlock.model.facts.python import package
from envlock.model.values import Unknown
from tests.support.command import check, envlock
from tests.support.installs import printed_fix, probed, read, site_of, uv_install, uv_venv, wheel
from tests.support.packages import commit, project, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

QUICK = ("--depth", "facts", "--skip", "gpu", "--python", "env")


@pytest.fixture
def python():
    return uv_venv("env")


def lock():
    assert envlock("lock", *QUICK).code == 0
    assert exact().json["verdict"] == "pass"
    return Path("envlock.lock").read_text()


def exact(**env):
    return check(*QUICK, "--match", "exact", env=env)


def run_fix():
    run("sh", "-c", printed_fix(*QUICK, "--match", "exact"))


def overwrite(python, name, version):
    """Install over another version as `--ignore-installed` does, which leaves its metadata."""
    uv_install(python, "--target", "unpacked", wheel("w", name, version))
    shutil.copytree("unpacked", site_of(python), dirs_exist_ok=True)
    shutil.rmtree("unpacked")


@pytest.mark.parametrize(("old", "new"), [("1.26.4", "2.1.0"), ("2.1.0", "1.26.4")])
def test_stale_metadata_loses_to_that_of_the_files(python, old, new):
    uv_install(python, wheel("w", "numpy", old))
    lock()
    overwrite(python, "numpy", new)
    assert [each.version for each in read(python).stale] == [old]
    drift, note = exact().json["findings"]
    assert drift["summary"] == f"package.numpy is {new}; envlock.lock has {old}"
    assert (note["id"], note["severity"]) == ("package-conflict", "note")
    lock()
    run_fix()
    assert exact().json["findings"] == []
    script = "import importlib.metadata as m; print(m.version('numpy'))"
    assert run(python, "-c", script).strip() == new


def test_two_kinds_of_metadata_for_one_version_are_no_conflict(python):
    uv_install(python, wheel("w", "both", "1.0"))
    (site_of(python) / "both.egg-info").write_text("Name: both\nVersion: 1.0\n")
    assert read(python).distributions["both"].info.suffix == ".dist-info"
    assert check(*QUICK).json["findings"] == []


DELETED = {
    "its own name": ("numpy", ["numpy/__init__.py"], "numpy"),
    "another name": ("pyyaml", ["yaml/__init__.py", "yaml/a.py", "_yaml/__init__.py"], "yaml"),
    "a lone module": ("attrs", ["attr.py"], "attr.py"),
    "in a shared folder": ("nvidia_cublas", ["nvidia/cublas/libcublas.so.12"], "nvidia/cublas"),
}


@pytest.mark.parametrize("case", DELETED)
def test_a_package_whose_files_are_gone(python, case):
    name, files, deleted = DELETED[case]
    uv_install(python, wheel("w", name, "1.0", dict.fromkeys(files, "")))
    lock()
    run("rm", "-r", site_of(python) / deleted)
    result = exact().json
    assert result["verdict"] != "pass"
    assert "its files are gone" in result["undetermined"][0]["reason"]
    assert len(read(python).distributions) == 1


def test_a_package_with_no_code_is_whole(python):
    uv_install(python, wheel("w", "types_six", "1.0", {"six-stubs/__init__.pyi": ""}))
    assert str(probed(python).get(package("types-six"))) == "1.0"


COPIES = {
    "a package": ("yaml/__init__.py", True),
    "a module": ("yaml.py", True),
    "a folder of data": ("yaml/config.yml", False),
    "a backup": ("yaml.old.py", False),
    "another name": ("pyyaml/__init__.py", False),
}


@pytest.mark.parametrize("case", COPIES)
def test_a_copy_on_pythonpath_with_no_metadata(python, case):
    file, shadows = COPIES[case]
    uv_install(python, wheel("w", "pyyaml", "6.0", {"yaml/__init__.py": ""}))
    Path("copy", file).parent.mkdir(parents=True)
    Path("copy", file).touch()
    imported = run(python, "-c", "import yaml; print(yaml.__file__)", env={"PYTHONPATH": "copy"})
    assert ("/copy/" in imported) is shadows
    assert isinstance(probed(python, PYTHONPATH="copy")[package("pyyaml")], Unknown) is shadows
    if case == "a package":
        lock()
        assert exact(PYTHONPATH="copy").json["verdict"] == "undetermined"


@pytest.fixture
def checkout(python):
    folder = project(Path("tools").absolute(), "tools")
    commit(folder)
    uv_install(python, "-e", folder)
    return folder


def state(python, **environ):
    (source,) = probed(python, **environ).package_sources
    return source.commit, source.changes


def edit(checkout, text="VALUE = 2\n"):
    (checkout / "tools.py").write_text(text)


@pytest.mark.parametrize("commits", [True, False])
def test_an_editable_at_another_commit_or_modified_is_drift(checkout, commits):
    assert run("git", "-C", checkout, "rev-parse", "HEAD").strip() in lock()
    edit(checkout)
    if commits:
        commit(checkout)
    ran = exact()
    assert ran.raised == ["error[lock-drift]"]
    assert ("modified" in ran.json["findings"][0]["summary"]) is not commits
    run_fix()
    assert (exact().json["findings"], (checkout / "tools.py").read_text()) == ([], "VALUE = 1\n")


def test_only_the_contents_of_tracked_files_modify_a_checkout(python, checkout):
    os.utime(checkout / "tools.py", (1, 1))
    (checkout / "output.log").touch()
    assert state(python)[1] == ""
    edit(checkout)
    first = state(python)[1]
    edit(checkout, "VALUE = 3\n")
    assert len({"", "unknown", first, state(python)[1]}) == 4


def test_without_git_the_commit_is_known_and_the_changes_are_not(python, checkout):
    lock()
    assert state(python, PATH="/none") == (state(python)[0], "unknown")
    Path("git").symlink_to(shutil.which("false"))
    assert exact(PATH=f"{Path.cwd()}:{os.environ['PATH']}").json["verdict"] == "undetermined"


def test_packed_branches_and_worktrees(python, checkout):
    first = state(python)[0]
    run("git", "-C", checkout, "worktree", "add", "--quiet", Path("second").absolute())
    edit(checkout)
    second = commit(checkout)
    run("git", "-C", checkout, "pack-refs", "--all")
    assert state(python) == (second, "")
    uv_install(python, "-e", "./second")
    assert state(python) == (first, "")


def test_the_projects_own_commit_is_not_locked(python):
    uv_install(python, "-e", project(Path("own/package").absolute(), "tools"))
    os.chdir("own")
    Path("env").symlink_to(python.parents[1])
    assert commit(Path.cwd()) not in lock()
    commit(Path.cwd())
    assert exact().json["verdict"] == "pass"


def test_nothing_that_a_checkout_configures_runs(python, checkout):
    inner = project(checkout / "inner", "inner")
    for repository in (inner, checkout):
        (repository / ".gitattributes").write_text("*.py filter=planted diff=planted\n")
        commit(repository)
    planted = Path("planted").absolute()
    planted.write_text(f"#!/bin/sh\ntouch {Path.cwd()}/ran\nexit 1\n")
    planted.chmod(0o755)
    for repository in (inner, checkout):
        for key in ("core.fsmonitor", "filter.planted.clean", "diff.planted.textconv"):
            run("git", "-C", repository, "config", key, planted)
        (repository / ".git/hooks").mkdir(exist_ok=True)
        shutil.copy(planted, repository / ".git/hooks/post-index-change")
    os.utime(inner / "inner.py", (1, 1))
    edit(checkout)
    index = (checkout / ".git/index").read_bytes()
    assert state(python, GIT_CONFIG_GLOBAL=checkout / ".git/config")[1] not in ("", "unknown")
    assert not Path("ran").exists() and (checkout / ".git/index").read_bytes() == index
    run("git", "-C", checkout, "status")
    assert Path("ran").exists()


@pytest.mark.parametrize("name", ["HEAD", "index"])
def test_a_damaged_repository_is_unknown(python, checkout, name):
    (checkout / ".git" / name).unlink()
    os.mkfifo(checkout / ".git" / name)
    assert state(python) == ("", "") if name == "HEAD" else state(python)[1] == "unknown"
