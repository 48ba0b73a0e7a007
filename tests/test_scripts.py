"""The scripts and benchmarks, which CI does not run, keep up with the package."""

import subprocess
import sys

import pytest

from tests.support.needs import ROOT

MODULES = [
    f"{folder}.{path.stem}"
    for folder in ("scripts", "benchmarks")
    for path in sorted((ROOT / folder).glob("*.py"))
]


@pytest.mark.parametrize("module", MODULES)
def test_imports(module):
    command = [sys.executable, "-c", f"import {module}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
