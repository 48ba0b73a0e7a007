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
@pytest.mark.slow
def test_imports(module):
    command = [sys.executable, "-c", f"import {module}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "target", ["declared", "saved", "fleet", "tracked", "code", "commands", "settings"]
)
@pytest.mark.slow
def test_a_fuzzer_gets_inputs_past_the_syntax(target):
    refused = f"[attempt('{target}', seed) for seed in range(12)]"
    code = f"from scripts.fuzz import attempt; assert not all({refused})"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
