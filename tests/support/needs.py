"""What tests need from the machine, and what happens when it is missing."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
CACHE = Path(os.environ.get("ENVLOCK_TEST_CACHE") or Path.home() / ".cache" / "envlock-tests")
IN_CI = os.environ.get("ENVLOCK_TEST_COMPLETE") == "1"


def need(condition, reason):
    """Skip without a part; where .ci/run has installed every part, fail instead."""
    if condition:
        return
    if IN_CI:
        pytest.fail(f"CI lacks a part: {reason}", pytrace=False)
    pytest.skip(reason)


def need_program(name):
    """The path of a program, looked for in the test cache's tools and then on PATH."""
    cached = [str(CACHE / name / "bin") for name in ("tools", "kubernetes", "prometheus/usr")]
    folders = [*cached, os.environ.get("PATH", ""), "/usr/sbin", "/sbin"]
    path = shutil.which(name, path=os.pathsep.join(folders))
    need(path, f"needs {name}")
    return path


def need_python(release):
    """Another release of Python, such as "3.10", from the test cache or from pyenv."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = [
        *CACHE.glob(f"python{release}/bin/python"),
        *pyenv.glob(f"versions/{release}.*/bin/python"),
    ]
    need(found, f"needs Python {release}")
    return found[0]


def need_shared(relative):
    """Other people's files are not in the repository, so even CI can be without them."""
    if not SHARED.exists():
        pytest.skip("needs ../shared")
    path = SHARED / relative
    need(path.exists(), f"needs ../shared/{relative}")
    return path
