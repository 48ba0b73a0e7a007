"""The path and the packages of real installs are those that the real Python reports."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from envlock.model.facts.python import package
from envlock.model.values import Unknown
from tests.support.command import check, environment, envlock
from tests.support.downloads import once
from tests.support.installs import (
    assert_read_as_python_does,
    pip_install,
    probed,
    read,
    site_of,
    uv_install,
    uv_venv,
    wheel,
)
from tests.support.needs import CACHE, need, need_program
from tests.support.packages import run, venv

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

BASE = os.path.realpath(sys.executable)
DEBIAN = "/usr/bin/python3"
SETUPTOOLS = "setuptools==69.5.1"  # Later ones have dropped `setup.py install`.


def user_site(python):
    script = "import site; print(site.getusersitepackages())"
    folder = Path(run(python, "-c", script, env={"HOME": str(Path.cwd() / "home")}).strip())
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def system_python(python):
    need(Path(python).exists(), f"needs {python}")
    return python


@pytest.fixture(scope="module")
def by_setuptools():
    """Give a venv with each of setuptools' ways to install, and an `editables` finder."""

    def make(folder):
        python = venv(folder / "env", SETUPTOOLS, "wheel", "editables")
        for name, options in {
            "plain_egg": "zip_safe=False",
            "zipped_egg": "zip_safe=True",
            "developed": "package_dir={'': 'src'}",
            "found": "package_dir={'found': 'lib'}, py_modules=['lone']",
        }.items():
            inside = {"developed": "src/developed", "found": "lib"}.get(name, name)
            (folder / name / inside).mkdir(parents=True)
            (folder / name / inside / "__init__.py").touch()
            (folder / name / "lone.py").touch()
            arguments = f"name={name!r}, version='1.0', packages=[{name!r}], {options}"
            (folder / name / "setup.py").write_text(f"import setuptools as s; s.setup({arguments})")
        run(python, "setup.py", "install", cwd=folder / "plain_egg")
        run(python, "setup.py", "install", cwd=folder / "zipped_egg")
        run(python, "setup.py", "develop", cwd=folder / "developed")
        pip_install(python, "--no-build-isolation", "--use-pep517", "-e", folder / "found")
        (folder / "redirected").mkdir()
        (folder / "redirected/__init__.py").touch()
        script = f"""import editables, pathlib
project = editables.EditableProject("redirected", {str(folder)!r})
project.map("redirected", "redirected")
for name, text in project.files():
    pathlib.Path({str(site_of(python))!r}, name).write_text(text)"""
        run(python, "-c", script)

    return once("environments", "setuptools", [sys.version, SETUPTOOLS], make) / "env/bin/python"


def test_eggs_and_egg_links(by_setuptools):
    target = assert_read_as_python_does(by_setuptools)
    assert {"plain-egg", "zipped-egg", "developed", "found"} <= target.distributions.keys()
    assert sorted(egg.is_dir() for egg in target.path if egg.suffix == ".egg") == [False, True]
    snapshot = probed(by_setuptools)
    assert not any(isinstance(value, Unknown) for value in snapshot.facts.values.values())
    sources = {
        source.package: (source.kind, source.location) for source in snapshot.package_sources
    }
    assert sources["developed"] == ("develop", str(by_setuptools.parents[2] / "developed"))


def test_editable_finders_map_modules_to_where_python_imports_them_from(by_setuptools):
    target = read(by_setuptools)
    assert (sorted(target.mapped), target.startup_code) == (["found", "lone", "redirected"], ())
    for name, path in target.mapped.items():
        file = run(by_setuptools, "-B", "-c", f"import {name}; print({name}.__file__)").strip()
        assert file in (f"{path}.py", f"{path}/__init__.py")


def test_an_export_gives_an_egg_link_its_path(by_setuptools):
    assert envlock("lock", "--depth", "facts", "--python", by_setuptools).code == 0
    lines = envlock("export", "requirements").out.splitlines()
    assert "plain-egg==1.0" in lines
    assert any(line.startswith("-e ") and line.rstrip("'").endswith("/developed") for line in lines)


@pytest.mark.parametrize("base", [BASE, DEBIAN])
@pytest.mark.parametrize("is_open", [False, True])
def test_overlays_on_a_venv(base, is_open):
    options = ["--system-site-packages"] if is_open else []
    python = uv_venv("env", *options, base=system_python(base))
    uv_install(python, wheel("w", "everywhere", "1"), wheel("w", "own", "1"))
    uv_install(python, "--target", user_site(base), wheel("w", "own", "2"), wheel("w", "mine", "2"))
    pip_install(python, "--target", "vendor", wheel("w", "everywhere", "3"))
    entries = ["vendor", "missing", wheel("w", "zipped", "4"), "./vendor/"]
    target = assert_read_as_python_does(python, PYTHONPATH=os.pathsep.join(map(str, entries)))
    versions = {name: each.version for name, each in target.distributions.items()}
    assert (versions["everywhere"], versions["own"], versions["zipped"]) == ("3", "1", "4")
    assert ("mine" in versions) is is_open
    assert "mine" not in assert_read_as_python_does(python, PYTHONNOUSERSITE=1).distributions


@pytest.mark.parametrize("base", [BASE, DEBIAN])
def test_a_system_python_follows_the_users_pth_files(base):
    python = system_python(base)
    uv_install(python, "--target", "more", wheel("w", "more", "1"))
    (user_site(python) / "more.pth").write_text(f"{Path.cwd()}/more\n")
    assert "more" in assert_read_as_python_does(python).distributions


def test_a_shim_that_starts_a_venvs_python():
    python = uv_venv("env")
    uv_install(python, wheel("w", "own", "1"))
    Path("shim").write_text(f'#!/bin/sh\nexec {python} "$@"\n')
    Path("shim").chmod(0o755)
    target = assert_read_as_python_does(Path("shim").absolute())
    assert (target.kind, list(target.distributions)) == ("venv", ["own"])


@pytest.mark.downloads
def test_a_venv_over_conda():
    env = environment({"MAMBA_ROOT_PREFIX": CACHE / "mamba"})
    create = [need_program("micromamba"), "create", "--yes", "-c", "conda-forge", "--prefix"]
    run(*create, Path("base").absolute(), "python=3.12", "six=1.16", env=env)
    assert "six" in assert_read_as_python_does(Path("base/bin/python").absolute()).distributions
    run("base/bin/python", "-m", "venv", "--without-pip", "--system-site-packages", "env")
    assert "six" in assert_read_as_python_does(Path("env/bin/python").absolute()).distributions


def test_the_lines_of_pth_files():
    python, here = uv_venv("env"), Path.cwd()
    for name in ("relative", "joined", "beyond", "first", "last"):
        uv_install(python, "--target", name, wheel("w", name, "1"))
    lines = [
        "# a comment",
        "",
        "../../../../relative  ",
        "/no/such/folder",
        ".",
        f"{here}/relative",
    ]
    (site_of(python) / "a.pth").write_text("\r\n".join(lines))
    (site_of(python) / "b.pth").write_text(
        f"import site; site.addsitedir('{here}/joined')\n"
        f"import sys; sys.path.append('{here}/last'); sys.path.insert(0, '{here}/first')\n"
    )
    Path("joined/on.pth").write_text("../beyond\n")
    target = assert_read_as_python_does(python)
    assert (len(target.distributions), target.startup_code) == (5, ())


def test_an_empty_entry_of_pythonpath_is_the_current_folder():
    python = uv_venv("env")
    assert Path.cwd() in assert_read_as_python_does(python, PYTHONPATH=":/none").path


@pytest.mark.parametrize("kind", ["venv", "system", "shim"])
def test_no_start_up_code_runs(kind):
    """The user's site stands for the system's own, through a Python that is copied beside it."""
    if kind == "system":
        library = Path(os.__file__).parent
        site = Path("base/lib", library.name, "site-packages").absolute()
        site.mkdir(parents=True)
        for entry in set(library.iterdir()) - {library / "site-packages"}:
            if entry.stem != "sitecustomize":
                (site.parent / entry.name).symlink_to(entry)
        Path("base/bin").mkdir()
        python = Path(shutil.copy(BASE, "base/bin/python")).absolute()
        where = "import site; print(site.getsitepackages()[0])"
        site = Path(run(python, "-c", where).strip())
        assert site.is_relative_to(Path.cwd())
        site.mkdir(parents=True, exist_ok=True)
    else:
        python = uv_venv("env")
        site = site_of(python)
    if kind == "shim":
        Path("shim").write_text(f'#!/bin/sh\nexec {python} "$@"\n')
        (python := Path("shim").absolute()).chmod(0o755)
    planted = [site / "hook.pth", site / "sitecustomize.py"]
    for file in planted:
        file.write_text(f"import os; open('{Path.cwd()}/ran-{file.stem}', 'w').close()\n")
    assert check("--skip", "gpu", "--python", python).json["verdict"] == "pass"
    assert list(read(python).startup_code) == planted
    assert list(Path().glob("ran-*")) == []
    run(python, "-c", "pass")
    assert Path("ran-hook").exists()


def test_well_known_start_up_code_is_left_out():
    python = uv_venv("env", base=system_python(DEBIAN))
    for name in ("distutils-precedence", "protobuf-3.20-py3.11-nspkg", "a1_coverage"):
        (site_of(python) / f"{name}.pth").write_text("import os; os.getcwd()\n")
    assert read(python).startup_code == ()
    (finder := site_of(python) / "__editable__.x-1.pth").write_text("import __editable___x_finder")
    assert read(python).startup_code == (finder,)


def test_odd_files_give_no_error_and_no_hang():
    python = uv_venv("env")
    site = site_of(python)
    for name in ("fifo.pth", "fifo.egg", "fifo.egg-info", "sitecustomize.py"):
        os.mkfifo(site / name)
    (site / "loop.pth").symlink_to("loop.pth")
    (site / "broken.egg").write_bytes(b"PK\x03\x04 cut short")
    (site / "odd.pth").write_bytes(b"\xff\0\nfifo.egg\nbroken.egg\nloop.pth\n" + b"x" * 2**21)
    (site / "again.pth").write_text(
        f"import site; site.addsitedir('{site}')\nimport site; site.addsitedir('\\x00')\n"
        "import sys; sys.path.append('\\ud800')\nimport " + "a" * 5000
    )
    for version in ("1", "2"):
        (site / f"twice-{version}.dist-info").mkdir()
    os.mkfifo(site / "twice-1.dist-info/RECORD")
    (site / "twice-2.dist-info/RECORD").write_bytes(b"a\0b,sha256=x,1\n\xff.py,,\n")
    (site / "twice-2.dist-info/direct_url.json").write_text("[" * 50_000)
    assert str(probed(python).get(package("twice"))) == "1"
