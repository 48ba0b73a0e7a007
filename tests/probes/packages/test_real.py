"""Real environments: the scoring script's, this project's own, and those of runs that trained."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import envlock
from tests.support import downloads
from tests.support.command import ENVLOCK, check
from tests.support.needs import CACHE, need_shared
from tests.support.packages import list_packages, venv
from tests.support.snapshots import raised

OWN = Path(__file__).with_name("environments.toml")


@pytest.mark.downloads
@pytest.mark.parametrize(("listing", "rejected"), [("shared", 1), ("own", 7 / 8)])
def test_scores(listing, rejected):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the recipes are for Python 3.11")
    score = runpy.run_path(str(need_shared("score_environments.py")))["score"]
    path = OWN if listing == "own" else need_shared("environments.toml")
    folder = downloads.once("scored", listing, [CACHE, path.read_text()], lambda _: None)
    assert score(path, ENVLOCK, folder) == {
        "broken, named from disk": 1,
        "broken, rejected at full depth": rejected,
        "sound, not rejected": 1,
    }


def test_the_development_environment_has_no_error():
    script = Path(envlock.__file__).with_name("__main__.py")
    for result in (envlock.check(skip="gpu"), envlock.check(skip="gpu", script=script)):
        assert result.ok and result.snapshot.package_scans[0].count > 50


@pytest.mark.downloads
@pytest.mark.parametrize(
    "environment", [downloads.torch_cpu, downloads.torch_cuda, downloads.tensorflow]
)
def test_a_fresh_framework_has_no_finding(environment):
    assert check("--skip=gpu", "--strict", "--python", environment()).raised == []


@pytest.mark.slow
def test_the_package_lists_of_runs_that_trained_have_no_error():
    lists = sorted(need_shared("runs").glob("*/requirements.txt"))
    assert len(lists) > 30
    for listed in lists:
        pins = re.findall(r"(?m)^([\w.-]+)==(\d[\w.+]*)\s*$", listed.read_text())
        versions = {re.sub(r"[-.]", "_", name.lower()): version for name, version in pins}
        python = venv(Path(listed.parent.name).absolute(), pip=False)
        list_packages(python, **versions)
        for result in (envlock.check(python=python, skip="gpu"), envlock.check(source=listed)):
            assert [found for found in raised(result) if "error" in found] == [], listed
