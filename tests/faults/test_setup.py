"""Setups that must not pass unseen, and clones whose code must not run."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.support.command import check, environment, envlock
from tests.support.mounts import private_mounts
from tests.support.needs import need
from tests.support.packages import list_packages, run, venv
from tests.support.stores import write_matrix

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

QUICK = ("--depth", "facts", "--skip", "gpu")
INACTIVE = {"VIRTUAL_ENV": None}
DAMAGED = "error[package-damaged]"
RELEASE = "{}.{}".format(*sys.version_info)
BASE = Path(sys.executable).resolve()


def script(path, body):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def first_on_path(*folders):
    return {"PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]])}


def relink(link, target):
    link.unlink()
    link.symlink_to(target)


def sees_its_packages(python):
    """Ask the Python itself, which is the truth that envlock is held to."""
    ask = "import importlib.metadata as m; m.version('trainer')"
    argv = ["sh", "-c", '"$0" -c "$1"', python, ask]
    return subprocess.run(argv, capture_output=True).returncode == 0


def base_installation(prefix):
    """Make a Python that a test may move or remove. It stands on the tests' own library."""
    python = prefix / f"bin/python{RELEASE}"
    python.parent.mkdir(parents=True)
    shutil.copy(BASE, python)
    (prefix / "lib").symlink_to(Path(os.__file__).parents[1])
    return python


@cache
def other_release():
    root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = [*Path("/usr/bin").glob("python3.*"), *root.glob("versions/*/bin/python3.*")]
    names = (path for path in sorted(found) if re.fullmatch(r"python3\.\d+", path.name))
    return next((path for path in names if path.name != f"python{RELEASE}"), None)


def point_at_another_release(python):
    # Where the machine has one Python only, its name is all that envlock may look at.
    relink(python, other_release() or script("other/bin/python3.99", "exit 1"))


def lose_the_executable_bit(python):
    relink(python, shutil.copyfile(BASE, Path("plain").absolute()))


BREAKS = {
    "a dangling link": lambda python: relink(python, "/uninstalled/bin/python3"),
    "a loop of links": lambda python: relink(python, "python"),
    "no executable": lambda python: [path.unlink() for path in python.parent.glob("python*")],
    "not executable": lose_the_executable_bit,
    "another feature release": point_at_another_release,
}


@pytest.fixture
def python(tmp_path):
    python = venv(tmp_path / ".venv", pip=False)
    list_packages(python, trainer="1.0")
    assert sees_its_packages(python)
    return python


@pytest.mark.parametrize("case", BREAKS)
def test_a_broken_venv_is_rejected_and_its_fix_repairs_it(python, case):
    assert envlock("lock", *QUICK, env=INACTIVE).code == 0
    BREAKS[case](python)
    assert not sees_its_packages(python)

    ran = envlock("check", *QUICK, env=INACTIVE)
    assert ran.code == 1 and ran.out.startswith(DAMAGED)
    assert "has changed" not in ran.out and not re.search(r"^ok +python", ran.out, re.M)
    assert envlock("lock", *QUICK, env=INACTIVE).code == 1

    fix = re.search(r"fix: .*`(.*)`", ran.out)[1]
    run("sh", "-c", fix, env=environment(first_on_path(BASE.parent)))
    assert sees_its_packages(python)
    assert check(*QUICK, "--match", "exact", env=INACTIVE).code == 0


def test_an_empty_executable_is_no_python(python):
    Path("empty").touch(0o755)
    relink(python, Path("empty").absolute())
    assert check(*QUICK, env=INACTIVE).raised == [DAMAGED]


def test_a_venv_that_is_a_dangling_link_is_not_locked_as_the_systems_python():
    Path(".venv").symlink_to("/uninstalled/venv")
    ran = envlock("lock", *QUICK, env=INACTIVE)
    assert ran.code != 0 and ".venv/bin/python is broken" in ran.err
    assert not Path("envlock.lock").exists()


def test_run_says_that_its_command_is_a_dangling_link(python):
    BREAKS["a dangling link"](python)
    ran = envlock("run", "--", python, "-V")
    assert ran.code == 126 and "a link to a file that is gone" in ran.err


@pytest.mark.parametrize("case", ["a dangling link", "another feature release"])
def test_a_broken_venv_is_rejected_however_it_is_chosen(python, case):
    BREAKS[case](python)
    prefix = python.parents[1]
    assert check(*QUICK, env={"VIRTUAL_ENV": prefix}).raised == [DAMAGED]
    assert check(*QUICK, "--python", prefix).raised == [DAMAGED]
    assert check(*QUICK, "--python", python).raised == [DAMAGED]
    assert check("--depth", "full", "--skip", "gpu", env=INACTIVE).raised == [DAMAGED]
    envlock("report", *QUICK, "-o", "report.md", env=INACTIVE)
    assert check("--from", "report.md").raised == [DAMAGED]


@pytest.mark.parametrize("case", BREAKS)
def test_a_broken_conda_environment_is_rejected(tmp_path, case):
    python = base_installation(tmp_path / "env").with_name("python")
    python.symlink_to(f"python{RELEASE}")
    Path("env/conda-meta").mkdir()
    Path(f"env/conda-meta/python-{RELEASE}.1-h0_0.json").write_text("{}")
    active = INACTIVE | {"CONDA_PREFIX": tmp_path / "env"}
    assert check(*QUICK, env=active).raised == []
    BREAKS[case](python)
    ran = check(*QUICK, env=active)
    assert ran.raised == [DAMAGED]
    assert f"env again with Python {RELEASE}" in ran.json["findings"][0]["fix"]


def test_a_venv_of_copies_needs_its_base(tmp_path):
    base = Path("/usr/bin/python3").resolve()
    base = base if base.exists() and base != BASE else other_release()
    need(base, "needs a second Python, whose library the test can hide")
    run(base, "-m", "venv", "--copies", "--without-pip", ".venv")
    python = tmp_path / ".venv/bin/python"
    library = Path(run(python, "-c", "import os; print(os.__file__)").strip()).parent
    assert check(*QUICK, env=INACTIVE).raised == []
    with private_mounts() as mounts:
        mounts.tmpfs(library)
        mounts.run("! {} -c pass", python)
        ran = check(*QUICK, env=INACTIVE, prefix=mounts.prefix)
    assert ran.raised == [DAMAGED]
    assert "base installation is gone" in ran.json["findings"][0]["evidence"][0]


def test_a_venv_whose_base_had_a_patch_upgrade_passes(tmp_path):
    """The new release lies in a folder of its own, and pyvenv.cfg still describes the old."""
    run(base_installation(tmp_path / "old"), "-m", "venv", "--without-pip", ".venv")
    python, settings = tmp_path / ".venv/bin/python", Path(".venv/pyvenv.cfg")
    list_packages(python, trainer="1.0")
    settings.write_text(re.sub(r"(?m)^version.*", f"version = {RELEASE}.99", settings.read_text()))
    assert envlock("lock", *QUICK, env=INACTIVE).code == 0
    shutil.rmtree("old")
    relink(python, BASE)
    assert sees_its_packages(python)
    assert check(*QUICK, "--strict", env=INACTIVE).code == 0


def real_pyenv():
    if not (program := shutil.which("pyenv")):
        pytest.skip("needs pyenv")
    shims = Path(run(program, "root").strip(), "shims")
    need((shims / "python").exists(), "needs a Python from pyenv")
    return shims


def recorded_pyenv():
    said = "pyenv: version \\`$(cat .python-version)' is not installed (set by .python-version)"
    return script("shims/python", f'echo "{said}" >&2; exit 1').parent


@pytest.mark.parametrize("shims", [recorded_pyenv, real_pyenv])
def test_a_pyenv_version_that_is_not_installed(shims):
    env = INACTIVE | first_on_path(shims()) | {"PYENV_VERSION": None}
    Path(".python-version").write_text("3.9.99\n")
    for arguments in ((), ("--python", "python")):
        ran = check(*QUICK, *arguments, env=env)
        assert (ran.code, ran.raised) == (1, [DAMAGED])
        assert ran.json["findings"][0]["fix"] == "pyenv install 3.9.99"
    assert envlock("lock", *QUICK, env=env).code == 1
    assert envlock("lock", *QUICK, "--ignore", "package-damaged", env=env).code == 3
    assert not Path("envlock.lock").exists()


def test_a_failing_python_on_path_is_an_error_only_where_it_is_needed():
    folder = script("tools/python", "echo no such release >&2; exit 127").parent
    env = INACTIVE | {"PATH": folder}
    assert check(*QUICK, env=env).raised == ["warning[package-damaged]"]
    assert check(*QUICK, "--require", "package.torch>=2", env=env).raised == [DAMAGED]
    assert envlock("lock", *QUICK, env=env).code == 3
    (folder / "python3").symlink_to(BASE)
    assert check(*QUICK, "--strict", env=env).code == 0


def test_a_python_that_was_not_read_is_not_locked():
    script(".venv/bin/python", "touch ran")
    assert "no package was read" in envlock("check", *QUICK, env=INACTIVE).out
    ran = envlock("lock", *QUICK, env=INACTIVE)
    assert ran.code == 3 and "would hold no Python" in ran.err
    envlock("report", *QUICK, "-o", "report.md", env=INACTIVE)
    assert envlock("lock", "--from", "report.md").code == 3
    assert not Path("envlock.lock").exists() and not Path("ran").exists()


def test_a_python_that_hangs_is_not_blamed_and_not_locked():
    env = INACTIVE | first_on_path(script("tools/python", "exec sleep 60").parent)
    ran = check(*QUICK, "--timeout", 2, env=env)
    assert ran.code == 3 and DAMAGED not in ran.raised
    assert envlock("lock", *QUICK, "--timeout", 2, env=env).code == 3


def test_a_machine_with_no_python_is_locked():
    assert envlock("lock", *QUICK, env=INACTIVE | {"PATH": "/nowhere"}).code == 0


def data_set(count, name="{}.jpg", content=b"image"):
    """Replace the folder `data`. Its files are links to one, to spare the disk."""
    shutil.rmtree("data", ignore_errors=True)
    Path("data").mkdir()
    first = Path("data", name.format(0))
    first.write_bytes(content)
    for number in range(1, count):
        os.link(first, Path("data", name.format(number)))
    write_matrix({"path": "data"})


REPLACEMENTS = {
    "10,500 other files": lambda: data_set(10_500, "other-{}.jpg", b"other"),
    "other bytes under the same names": lambda: data_set(12_000, content=b"other"),
    "one file fewer": lambda: Path("data/7777.jpg").unlink(),
}


@pytest.mark.parametrize("case", REPLACEMENTS)
def test_a_large_data_set_that_is_replaced_is_drift(case):
    data_set(12_000)
    assert envlock("lock", *QUICK).code == 0
    REPLACEMENTS[case]()
    for depth in ("kernels", "full"):
        ran = check("--depth", depth, "--skip", "gpu")
        assert ran.code == 1 and "error[lock-drift]" in ran.raised
        assert ran.json["findings"][0]["summary"] == "data is not the data that envlock.lock pins"


def test_a_fingerprint_that_saw_only_a_part_says_so():
    full = ("--depth", "full", "--skip", "gpu")
    data_set(12_000)
    assert "pins only a part of data" in envlock("lock", *QUICK).out
    quick = envlock("check", *QUICK, "--match", "exact")
    for ran in (quick, envlock("check", *full, "--match", "exact"), envlock("lock", *QUICK)):
        assert ran.code == 0 and "has changed" not in ran.out
        assert "only a part of data was compared" in ran.out
    assert "Only a part was compared of data" in envlock("diff", "envlock.lock", *QUICK).out
    document = envlock("diff", "envlock.lock", *QUICK, "--format", "json").json
    assert document["partly_compared"] == ["data.data"]

    envlock("lock", *full)
    whole = envlock("check", *full, "--match", "exact")
    assert "nothing has changed" in whole.out and "only a part" not in whole.out


PROGRAMS = ("nvcc", "gcc", "hipcc", "matlab", "octave", "python", "python3", "helper")
ROOTS = ("CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "ROCM_HOME", "MATLAB_ROOT", "MATLAB_HOME")
ROOTS += ("PROGRAMFILES", "VIRTUAL_ENV", "CONDA_PREFIX")


@pytest.fixture
def clone(tmp_path):
    """Put programs wherever a relative path leads, and give the file that any of them makes."""
    toolkit = "NVIDIA GPU Computing Toolkit/CUDA/v12.4/bin"
    for folder in (".", "bin", toolkit, f"C:/Program Files/{toolkit}"):
        for name in PROGRAMS:
            script(Path(folder, name), f'echo "$0" >> {tmp_path}/ran')
    return tmp_path / "ran"


@pytest.mark.parametrize("depth", ["facts", "kernels"])
@pytest.mark.parametrize("value", [".", "", "bin/.."])
def test_relative_variables_run_nothing_in_a_clone(clone, value, depth):
    env = dict.fromkeys(ROOTS, value) | first_on_path("", ".", "bin")
    assert check("--depth", depth, "--skip", "gpu", env=env).code == 0
    assert not clone.exists(), clone.read_text()


def test_a_wrapper_script_finds_nothing_in_a_clone(clone, tmp_path_factory):
    outside = tmp_path_factory.mktemp("wrappers")
    for name in ("nvcc", "gcc", "octave-cli", "python"):
        body = f'echo {name} >> {outside}/asked; helper; "$CUDA_HOME/bin/helper"; exit 0'
        script(outside / "bin" / name, body)
    check(*QUICK, env=INACTIVE | {"CUDA_HOME": "."} | first_on_path(outside / "bin", "", "bin"))
    assert len((outside / "asked").read_text().split()) == 4
    assert not clone.exists(), clone.read_text()


def test_a_toolkit_in_the_project_is_still_read_from_its_files(clone):
    Path("version.json").write_text('{"cuda_nvcc": {"version": "12.4.131"}}')
    env = {"CUDA_HOME": ".", "PATH": "/nowhere"}
    assert check(*QUICK, env=env).json["snapshot"]["facts"]["toolkit.version"] == "12.4.131"
    assert not clone.exists()


def test_an_empty_entry_of_the_library_path_is_noted():
    ran = check(*QUICK, "--strict", env={"LD_LIBRARY_PATH": "/usr/local/cuda/lib64:"})
    (note,) = [finding for finding in ran.json["findings"] if finding["id"] == "library-shadowed"]
    assert (ran.code, note["severity"]) == (0, "note")
    assert note["summary"] == "LD_LIBRARY_PATH has an empty entry"
    assert note["fix"] == "export LD_LIBRARY_PATH=/usr/local/cuda/lib64"
