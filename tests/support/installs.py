"""Tiny wheels, the real installers that take them, and what a real Python then sees."""

import base64
import hashlib
import json
import os
import sys
import zipfile
from pathlib import Path

from envlock.model.facts.python import package_name
from envlock.model.request import Request
from envlock.model.snapshot import Snapshot
from envlock.probes import python as python_probe
from envlock.probes.context import ProbeContext
from envlock.probes.machine import Machine
from envlock.probes.target_search import find_target
from tests.support.command import envlock
from tests.support.packages import run

UV = Path(sys.executable).with_name("uv")
_REPORT = """import importlib.metadata as m, json, os, sys
found = [[each.metadata["Name"], each.version] for each in m.distributions()]
library = os.path.dirname(os.__file__)
own = (library, os.path.join(library, "lib-dynload"))
path = [p for p in sys.path[1:] if p not in own and os.path.exists(p)]
print(json.dumps([path, found, library]))"""


def wheel(folder, name, version, files=None, *, requires=(), scripts=""):
    """Write a wheel whose package states its version, unless `files` gives other contents."""
    files = files or {f"{name}/__init__.py": f"VERSION = {version!r}\n"}
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}\n",
    }
    rows = [f"{path},sha256={_hash(text)},{len(text)}\n" for path, text in files.items()]
    files[f"{info}/RECORD"] = "".join(rows) + f"{info}/RECORD,,\n"
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder, f"{name}-{version}-py3-none-any.whl").absolute()
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(member, text)
    return path


def _hash(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


def uv_venv(folder, *options, base=sys.executable):
    run(UV, "venv", "--quiet", "--python", base, *options, folder)
    return Path(folder).absolute() / "bin/python"


def uv_install(python, *arguments):
    run(UV, "pip", "install", "--quiet", "--link-mode=copy", "--python", python, *arguments)


def pip_install(python, *arguments, **options):
    """Install with pip, which the environment need not have."""
    run(sys.executable, "-m", "pip", "--python", python, "install", "-q", *arguments, **options)


def site_of(python):
    return next(Path(python).parents[1].glob("lib/python3.[0-9][0-9]*/site-packages"))


def printed_fix(*options, env=None):
    """Give the command in the first fix that `check` prints. Its JSON has masked paths."""
    line = envlock("check", *options, env=env).out.partition("fix: ")[2].splitlines()[0]
    return line.removeprefix("run `").removesuffix("`")


def _context(python, environ):
    environ = {name: str(value) for name, value in environ.items()}
    return ProbeContext(Request(python=str(python), root=Path.cwd()), Machine(environ=environ))


def read(python, **environ):
    return find_target(_context(python, environ))


def probed(python, **environ):
    """Give the Python probe's part of a snapshot. PATH is this process's unless it is given."""
    context, snapshot = _context(python, {"PATH": os.environ["PATH"]} | environ), Snapshot()
    try:
        python_probe.probe(context, snapshot)
    finally:
        context.close()
    return snapshot


def assert_read_as_python_does(python, **environ):
    """Compare the path and the winning packages with the real Python's, and give the target."""
    environ = {"HOME": Path.cwd() / "home"} | environ
    target = read(python, **environ)
    # From an empty folder, the first entry of the path adds no package.
    Path("empty").mkdir(exist_ok=True)
    Path("empty/report.py").write_text(_REPORT)
    env = {name: str(value) for name, value in environ.items()}
    path, found, library = json.loads(run(python, "-B", "empty/report.py", env=env))
    own = (library, f"{library}/lib-dynload")
    assert [p for p in map(str, target.path) if p not in own and Path(p).exists()] == [
        entry for entry in dict.fromkeys(path) if not entry.endswith(".__path_hook__")
    ]
    versions = {name: each.version for name, each in target.distributions.items()}
    assert versions == {package_name(name): version for name, version in reversed(found)}
    return target
