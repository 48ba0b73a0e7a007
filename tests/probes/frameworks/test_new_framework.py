"""A framework takes one file and one registration."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import standin
from tests.support.command import environment
from tests.support.needs import ROOT
from tests.support.sites import Site
from tests.test_extending import GUIDE

FILE = GUIDE["envlock/knowledge/frameworks/ember.py"]
REGISTRATION = '_framework("ember", "Ember")'


@pytest.fixture
def check(tmp_path):
    """Return a function that runs a copy of envlock which knows Ember, where Ember is installed."""
    package = Path(shutil.copytree(ROOT / "envlock", tmp_path / "source/envlock"))
    (package / "knowledge/frameworks/ember.py").write_text(FILE)
    registry = package / "model/facts/frameworks.py"
    start = "FRAMEWORKS = ("
    registry.write_text(registry.read_text().replace(start, f"{start}{REGISTRATION}, "))
    site = Site(tmp_path / "env")
    site.install("ember", "3.1.2", {"ember/__init__.py": "", "ember/build.py": "CUDA = '13.0'\n"})

    def run(env, *arguments):
        command = [sys.executable, "-m", "envlock", "check", "--format", "json", *arguments]
        env = environment(env | {"PYTHONPATH": package.parent})
        done = subprocess.run([*command, "--python", site.prefix], env=env, capture_output=True)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    return run


def test_it_is_read_from_disk_judged_and_given_a_fix(check, tmp_path):
    result = check(standin.machine(tmp_path, ["GTX 1080"]), "--require", "ember.version>=3")
    (finding,) = [found for found in result["findings"] if found["severity"] == "error"]
    assert (result["verdict"], finding["id"]) == ("rejected", "arch-not-built")
    assert finding["summary"].startswith("ember 3.1.2 has no code for")
    assert finding["fix"].endswith(" 'ember-cuda12==3.1.*'`")


def test_full_depth_skips_it_until_it_has_an_adapter(check):
    result = check({}, "--depth", "full", "--skip", "gpu")
    runs = [run for run in result["snapshot"]["kernels"] if run["backend"] == "ember"]
    outcomes = {(run["status"], run["detail"]) for run in runs}
    assert outcomes == {("skipped", "envlock has no kernels for Ember")}
    assert result["verdict"] == "pass"
