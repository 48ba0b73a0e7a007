"""What the released envlock wrote still opens and holds.

The release is installed from this repository's history. It and the project that it locks are made
once, kept in the test cache, and never changed by a test.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests import standin
from tests.support.command import Ran, check, environment, envlock
from tests.support.downloads import once
from tests.support.fleets import plant, plant_two_kinds
from tests.support.installs import uv_install, wheel
from tests.support.needs import ROOT, need, need_program
from tests.support.opencl import platforms
from tests.support.packages import commit, project, run, venv

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

RELEASE = "2a4172c"
FILES = 12_500
# Stating a need for /dev/shm keeps a container's small one from failing `--strict`.
MATRIX = '[require]\nshm.size = ">=1 MB"\n\n[[data]]\npath = "data"\n'
EXACT = ("--match", "exact", "--strict")
MACHINES = {
    "GPU": lambda folder: (platforms() | standin.machine(folder, gpus=["H100", "T4"]), ()),
    "OpenCL": lambda folder: (platforms("pocl"), ("--require", "opencl.count>=1")),
    "neither": lambda folder: (platforms(), ()),
}
"""Each gives its changes to the environment, and the options that make a job use its device."""


@pytest.fixture(scope="module")
def released():
    """Give the released command. It borrows the tests' dependencies, which lack only typer."""
    git = [need_program("git"), "-c", f"safe.directory={ROOT}", "-C", ROOT]
    found = subprocess.run([*git, "cat-file", "-e", f"{RELEASE}^{{commit}}"], capture_output=True)
    need(found.returncode == 0, f"needs commit {RELEASE}; run `git fetch --unshallow`")
    dependencies, typer = sysconfig.get_path("purelib"), "typer>=0.16,<0.29"

    def install(folder):
        run(*git, "archive", "--prefix=source/", "--output", folder / "source.tar.gz", RELEASE)
        python = venv(folder / "env", "--no-deps", folder / "source.tar.gz")
        (site_of(python) / "dependencies.pth").write_text(dependencies)
        run(python, "-m", "pip", "install", "--quiet", typer)

    folder = once("released", "envlock", [RELEASE, sys.version, dependencies, typer], install)
    where = run(folder / "env/bin/python", "-I", "-c", "import envlock; print(envlock.__file__)")
    assert Path(where.strip()).is_relative_to(folder)
    return folder / "env/bin/envlock"


@pytest.fixture(scope="module")
def trainer():
    """Give a project with a large data folder, and a .venv with each way to install a package."""
    setuptools = "setuptools==69.5.1"  # Later ones have dropped `setup.py install`.

    def make(folder):
        python = venv(folder / ".venv", setuptools)
        for name, command, zipped in (
            ("plain_egg", "install", False),
            ("zipped_egg", "install", True),
            ("developed", "develop", False),
        ):
            (source := folder / name).mkdir()
            (source / f"{name}.py").touch()
            options = f"name={name!r}, version='1.0', py_modules=[{name!r}], zip_safe={zipped}"
            (source / "setup.py").write_text(f"import setuptools; setuptools.setup({options})")
            run(python, "setup.py", command, cwd=source)
        commit(project(folder / "editable", "editable"))
        run(python, "-m", "pip", "install", "--quiet", "--editable", folder / "editable")
        (folder / "data").mkdir()
        for number in range(FILES):
            (folder / f"data/{number}.jpg").write_bytes(b"image %d" % number)

    folder = once("released", "trainer", [sys.version, setuptools, FILES], make)
    python = folder / ".venv/bin/python"
    run(python, "-I", "-B", "-c", "import plain_egg, zipped_egg, developed, editable")
    assert len(list(site_of(python).glob("*.egg"))) == 2
    return folder


def site_of(python):
    (site,) = python.parents[1].glob("lib/python*/site-packages")
    return site


class Setup:
    """One machine, and a project in the current folder that both envlocks judge on it."""

    def __init__(self, released, trainer, machine):
        env, self._uses = MACHINES[machine](Path.cwd())
        self.env = env | {"VIRTUAL_ENV": trainer / ".venv"}
        self._released = released
        Path("envlock.toml").write_text(MATRIX)
        Path("data").symlink_to(trainer / "data")

    def old(self, command, *arguments):
        argv = [self._released, command, *self._uses, *arguments]
        done = subprocess.run(argv, env=environment(self.env), capture_output=True, text=True)
        return Ran(done.returncode, done.stdout, done.stderr)

    def lock(self, *arguments):
        ran = self.old("lock", *arguments)
        assert ran.code == 0, ran.out + ran.err
        return Path("envlock.lock").read_text()

    def check(self, *arguments):
        return check(*self._uses, *arguments, env=self.env)


@pytest.mark.parametrize("depth", ["kernels", "full"])
@pytest.mark.parametrize("machine", MACHINES)
def test_a_released_lock_holds(released, trainer, machine, depth):
    setup = Setup(released, trainer, machine)
    lock = setup.lock("--depth", depth)
    assert "[[data]]" in lock and 'kind = "editable"' in lock
    # The release could not see these. They must not become drift once they can be seen.
    assert "-egg" not in lock and "wide_fingerprint" not in lock
    assert ("[[kernels]]" in lock) is (machine != "neither")
    for checked_at in ("kernels", "full"):
        ran = setup.check(*EXACT, "--depth", checked_at)
        assert (ran.code, ran.raised) == (0, []), ran.out
        assert "lock-drift" not in [finding["id"] for finding in ran.json["findings"]]


@pytest.mark.parametrize(
    ("options", "verdict"), [((), "pass"), (("--require", "os.name=Plan 9"), "rejected")]
)
@pytest.mark.parametrize("machine", MACHINES)
def test_released_results_open_to_the_same_verdict(released, trainer, machine, options, verdict):
    setup = Setup(released, trainer, machine)
    saved = setup.old("check", *options, "--format", "json")
    assert saved.json["verdict"] == verdict
    Path("result.json").write_text(saved.out)
    Path("report.md").write_text(setup.old("report", *options).out)
    assert f"envlock: {verdict}" in Path("report.md").read_text()
    for name in ("result.json", "report.md"):
        ran = setup.check(*options, "--from", name)
        assert (ran.code, ran.json["verdict"]) == (saved.code, verdict), ran.out
        assert ran.raised == saved.raised


def test_the_release_holds_a_new_lock(released, trainer):
    setup = Setup(released, trainer, "neither")
    assert envlock("lock", env=setup.env).code == 0
    lock = Path("envlock.lock").read_text()
    assert all(text in lock for text in ("package.zipped-egg", 'kind = "develop"', "commit = "))
    for ran in (setup.old("check", *EXACT, "--format", "json"), setup.check(*EXACT)):
        assert (ran.code, ran.json["findings"]) == (0, []), ran.out


def test_the_release_reads_one_named_machine_and_refuses_several(released, trainer):
    setup = Setup(released, trainer, "GPU")
    assert envlock("lock", "--machine", "one", env=setup.env).code == 0
    ran = setup.old("check", *EXACT, "--format", "json")
    assert (ran.code, ran.json["findings"]) == (0, []), ran.out
    assert envlock("lock", "--machine", "two", env=setup.env).code == 0
    for command in ("check", "lock"):
        ran = setup.old(command)
        assert ran.code == 2 and "upgrade envlock" in ran.err


def test_metadata_that_the_release_believes_is_no_drift_either_way(released, trainer):
    setup = Setup(released, trainer, "neither")
    uv_install(sys.executable, "--target", "more", wheel("w", "scipy", "2.1.0"))
    Path("more/scipy-1.26.4.dist-info").mkdir()
    Path("copy").mkdir()
    Path("copy/setuptools.py").touch()
    setup.env["PYTHONPATH"] = "copy:more"
    assert '"package.scipy" = "1.26.4"' in setup.lock()
    ran = setup.check(*EXACT)
    assert (ran.code, ran.raised) == (0, []), ran.json["findings"]
    assert any("an older envlock" in line["text"] for line in ran.json["checked"])
    Path("result.json").write_text(ran.out)
    saved = setup.check("--from", "result.json", "--lock", "envlock.lock")
    assert "lock-drift" not in [finding["id"] for finding in saved.json["findings"]]
    assert envlock("lock", env=setup.env).code == 0
    for ran in (setup.old("check", *EXACT, "--format", "json"), setup.check(*EXACT)):
        assert (ran.code, ran.raised) == (0, []), ran.json["findings"]


def test_an_egg_that_a_new_lock_lacks_is_drift(released, trainer):
    setup = Setup(released, trainer, "neither")
    assert envlock("lock", env=setup.env).code == 0
    Path("extra-1.0-py3.11.egg/EGG-INFO").mkdir(parents=True)
    setup.env["PYTHONPATH"] = "extra-1.0-py3.11.egg"
    assert setup.check(*EXACT).raised == ["error[lock-drift]"]


def without_additions(new, old):
    """Give a newer document with only the keys that an older one has, and without its prose."""
    if isinstance(old, dict):
        kept = [key for key in old if key not in ("why", "fix", "checked")]
        kept = [key for key in kept if old[key] or key != "findings"]
        return {key: without_additions(new[key], old[key]) for key in kept}
    if isinstance(old, list) and len(new) == len(old):
        return list(map(without_additions, new, old))
    return new


def test_a_fleets_json_keeps_its_meaning(released):
    def both(folder):
        arguments = ("fleet", "--from", folder, "--format", "json")
        done = subprocess.run([released, *arguments], capture_output=True, text=True)
        return Ran(done.returncode, done.stdout, done.stderr), envlock(*arguments)

    plant("one", 24)
    old, new = both("one")
    assert new.code == old.code
    assert without_additions(new.json, old.json) == without_additions(old.json, old.json)
    plant_two_kinds("two", 24, 8)
    before, groups = (ran.json["groups"] for ran in both("two"))
    for each in (before, groups):
        assert [group for group in each if group["typical"]] == each[-1:]
    assert set(groups[-1]["nodes"]) <= set(before[-1]["nodes"])
    assert [group["kind"] for group in groups if group["typical_of_kind"]] == [1, 0]


def add_a_package(setup):
    Path("more/extra-1.0.dist-info").mkdir(parents=True)
    setup.env["PYTHONPATH"] = Path("more").absolute()


def change_the_gpus(setup):
    setup.env |= standin.machine(Path.cwd(), gpus=["H100", "H100"])


def change_the_data(setup):
    Path("data").unlink()
    Path("data").mkdir()
    Path("data/0.jpg").write_bytes(b"another image")


@pytest.mark.parametrize(
    ("change", "named"),
    [(add_a_package, "package.extra"), (change_the_gpus, "gpu.name"), (change_the_data, "data")],
)
def test_a_released_lock_still_rejects_a_change(released, trainer, change, named):
    setup = Setup(released, trainer, "GPU")
    setup.lock()
    change(setup)
    ran = setup.check(*EXACT)
    assert (ran.code, set(ran.raised)) == (1, {"error[lock-drift]"})
    assert any(finding["summary"].startswith(named) for finding in ran.json["findings"])
