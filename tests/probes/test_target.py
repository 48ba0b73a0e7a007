import json
import os
import platform
import sys

import pytest

from envlock.model.errors import InputError
from envlock.model.facts.python import package_name
from envlock.model.privacy import without_credentials
from envlock.model.request import Request
from envlock.probes.context import ProbeContext
from envlock.probes.machine import Machine
from envlock.probes.target_search import find_target
from tests.support.packages import list_packages, run, venv


def target(root, python=None, **environ):
    environ = {name: str(value) for name, value in environ.items()}
    return find_target(ProbeContext(Request(python=python, root=root), Machine(environ=environ)))


def test_the_order_of_choice(tmp_path):
    named, active, own, tool, on_path = (
        venv(tmp_path / name, pip=False)
        for name in ("named", "active", ".venv", "uv/tools/envlock", "other")
    )
    path = os.pathsep.join(map(str, [".", tool.parent, on_path.parent]))
    activated = {"VIRTUAL_ENV": active.parents[1], "PATH": path}
    assert target(tmp_path, str(named), **activated).python == named
    assert target(tmp_path, str(named.parents[1]), **activated).python == named
    assert target(tmp_path, **activated).python == active
    assert target(tmp_path, VIRTUAL_ENV=tool.parents[1], PATH=path).python == own
    assert target(tmp_path / "elsewhere", PATH=path).python == on_path
    assert target(tmp_path / "elsewhere", PATH="") is None


@pytest.mark.parametrize("has_settings", [True, False])
def test_a_projects_venv_is_read_and_never_run(tmp_path, has_settings):
    python = venv(tmp_path / ".venv", pip=False)
    site = list_packages(python, Some_Name="1.2+cu126")
    (site / "hook.pth").write_text(f"import os; os.mkdir('{tmp_path}/ran')\n")
    python.unlink()
    python.write_text(f"#!/bin/sh\nmkdir {tmp_path}/ran\n")
    python.chmod(0o755)
    if not has_settings:
        (tmp_path / ".venv/pyvenv.cfg").unlink()
    found = target(tmp_path)
    versions = {name: each.version for name, each in found.distributions.items()}
    assert versions == ({"some-name": "1.2+cu126"} if has_settings else {})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("python", [sys.executable, os.path.realpath(sys.executable)])
def test_packages_equal_those_that_python_itself_sees(tmp_path, python):
    script = "import json, importlib.metadata as m; print(json.dumps([[d.name, d.version] for d in m.distributions()]))"  # noqa: E501
    seen = json.loads(run(python, "-I", "-c", script))
    found = target(tmp_path, python, PYTHONNOUSERSITE=1)
    assert str(found.version) == platform.python_version()
    assert {n: d.version for n, d in found.distributions.items()} == {
        package_name(name): version for name, version in reversed(seen)
    }


@pytest.mark.parametrize("name", ["no-such-python", "/bin/true", "/tmp"])
def test_a_wrong_python_is_bad_input(tmp_path, name):
    with pytest.raises(InputError, match="--python"):
        target(tmp_path, name)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("https://me:p@ss@x.example/a.git", "https://x.example/a.git"),
        ("https://x.example/a.whl?X-Amz-Signature=1", "https://x.example/a.whl"),
        ("https://x.example/t/tk-0123/channel", "https://x.example/channel"),
        ("ssh://git@x.example/a.git", "ssh://git@x.example/a.git"),
        ("file:///tmp/t/a/b", "file:///tmp/t/a/b"),
    ],
)
def test_origins_lose_their_credentials(address, expected):
    assert without_credentials(address) == expected


def test_the_offer_to_install_python_on_windows_is_no_python(tmp_path):
    stub = tmp_path / "WindowsApps/python.exe"
    stub.parent.mkdir()
    stub.write_text("#!/bin/sh\nexit 49\n")
    stub.chmod(0o755)
    machine = Machine(environ={"PATH": str(stub.parent)}, system="windows")
    assert find_target(ProbeContext(Request(), machine)) is None
