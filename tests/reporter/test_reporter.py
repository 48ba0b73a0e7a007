"""The exported reporter, on real Pythons that have no packages."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from envlock import packing
from envlock.cli import reporter_script
from envlock.project.saved import parse_saved
from tests import standin
from tests.support import compilers, downloads
from tests.support.command import ENVLOCK, Ran, check, environment, envlock
from tests.support.needs import ROOT, need_python
from tests.support.packages import list_packages, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's folders and signals")


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a download ü")
    assert envlock("export", "reporter", cwd=folder).code == 0
    return folder / "envlock-report.pyz"


@pytest.fixture
def bare(tmp_path):
    """The oldest Python that is claimed, in an environment that has not even pip."""
    run(need_python(packing.OLDEST_PYTHON), "-m", "venv", "--without-pip", tmp_path / "bare")
    return tmp_path / "bare/bin/python"


def report(python, archive, *arguments, env=None):
    changes = {"VIRTUAL_ENV": None, "PYTHONDONTWRITEBYTECODE": None, **(env or {})}
    command = [python, archive, *arguments]
    done = subprocess.run(command, env=environment(changes), capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return Ran(done.returncode, done.stdout, done.stderr)


def data_of(ran):
    assert ran.code == 0, ran.err
    return json.loads(re.search(r"```json\n(.*)\n```", ran.out)[1])


def state_of(folder):
    stats = {path: path.lstat() for path in Path(folder).rglob("*")}
    return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}


def private_copy(folder, *left_out):
    """A whole installation of the oldest Python, in links, without its bytecode or packages."""
    python = need_python(packing.OLDEST_PYTHON).resolve()
    library = f"lib/python{packing.OLDEST_PYTHON}"
    ignore = shutil.ignore_patterns("__pycache__", "site-packages", "test", *left_out)
    shutil.copytree(
        python.parents[1] / library, folder / library, ignore=ignore, copy_function=os.symlink
    )
    for shared in python.parents[1].glob("lib/*.so*"):
        (folder / "lib" / shared.name).symlink_to(shared)
    (folder / "bin").mkdir()
    copy = shutil.copy(python, folder / "bin/python")
    assert run(copy, "-B", "-c", "import sys; print(sys.prefix)").strip() == str(folder)
    return copy


def test_the_oldest_python_reports_the_gpus_and_check_reads_that(tmp_path, bare, archive):
    listing = "from importlib import metadata; print(list(metadata.distributions()))"
    assert run(bare, "-I", "-c", listing) == "[]\n"
    ran = report(bare, archive, env=standin.machine(tmp_path, ["T4", "T4"], "570.133.07"))
    assert (ran.code, ran.err) == (0, "")
    assert re.search(r"2 x Tesla T4 · driver 570\.133\.07 · .*Python 3\.10\.", ran.out)
    assert re.findall(r"\| not run \| (\w+) \|.*reporter", ran.out) == ["OpenCL", "kernels"]

    def judged(requirement, words="This is my machine."):
        return check("--from", "-", "--require", requirement, stdin=f"{words}\n\n{ran.out}")

    assert judged("gpu.count>=2", "It fails.").code == 3
    assert [judged(f"gpu.count>={count}").code for count in (2, 3)] == [0, 1]
    assert judged("gpu.compute_capability>=8.0").raised == ["error[requirement-unmet]"]
    # What was not looked at is unknown, and not absent.
    assert judged("opencl.count>=1").code == judged("opencl.version>=1.2").code == 3
    left_out = [
        line["subject"] for line in judged("gpu.count>=1").json["checked"] if not line["ran"]
    ]
    assert left_out == ["OpenCL", "kernels"]


MACHINES = {
    "sound": ({"gpus": ["H100", "T4"]}, []),
    "updated without a reboot": (
        {"faults": {"cuInit": 803, "nvmlInitWithFlags": 18}},
        ["driver-mismatch"],
    ),
    "no libcuda": ({"without": ["libcuda"]}, ["driver-missing"]),
}


@pytest.mark.parametrize("case", MACHINES)
def test_it_finds_what_an_installed_envlock_finds(tmp_path, bare, archive, case):
    settings, expected = MACHINES[case]
    env = standin.machine(tmp_path, **settings) | {"VIRTUAL_ENV": None}
    list_packages(bare, numpy="2.1.3")
    Path("envlock.toml").write_text('[require]\ngpu.count = ">=1"\npackage.numpy = "~=2.1"\n')
    ours = data_of(report(bare, archive, env=env))
    whole = data_of(envlock("report", "--python", bare, env=env))
    assert [finding["id"] for finding in ours["findings"]] == expected
    assert (ours["verdict"], ours["findings"]) == (whole["verdict"], whole["findings"])

    def facts(data):
        changing = re.compile(r"opencl|_free|\.free|unknown|xids|load_|new_")
        parts = [data["snapshot"]["facts"], *data["snapshot"]["gpus"]]
        return [{k: v for k, v in part.items() if not changing.search(k)} for part in parts]

    assert facts(ours) == facts(whole)


def test_it_names_a_fault_of_the_packages_without_importing_any(bare, archive):
    site = list_packages(bare, numpy="1.0")
    for name in ("numpy", "packaging", "pynvml", "yaml", "tomli", "envlock", "charset_normalizer"):
        (site / f"{name}.py").write_text("open('imported', 'w').close()")
    Path("shadows").mkdir()
    for name in ("subprocess", "tempfile", "json", "ctypes", "argparse"):
        for folder in (".", "shadows"):
            Path(folder, f"{name}.py").write_text("open('imported', 'w').close()")
    (site / "hook.pth").write_text("import os; open('started', 'a').write('.')\n")
    run(bare, "-c", "pass")
    once = Path("started").read_text()
    Path("train.py").write_text("import einops\n")
    data = data_of(report(bare, archive, "--script", "train.py", env={"PYTHONPATH": "shadows"}))
    assert [finding["id"] for finding in data["findings"]] == ["package-missing"]
    assert not Path("imported").exists()
    assert Path("started").read_text() == 2 * once
    apart = run(bare, "-I", "-S", "-B", archive)
    assert parse_saved(apart, "report").facts.values["package.numpy"]
    assert Path("started").read_text() == 2 * once


def test_it_writes_nothing_not_even_bytecode(tmp_path, archive):
    env = standin.machine(tmp_path)
    watched = tmp_path / "watched"
    python = private_copy(watched / "python")
    for name in ("HOME", "TMPDIR", "project"):
        (watched / name).mkdir()
    env |= {name: watched / name for name in ("HOME", "TMPDIR")} | {"XDG_CACHE_HOME": None}
    os.chdir(watched / "project")
    Path("envlock.toml").write_text('[[data]]\npath = "runs"\naccess = "write"\n')
    # Python compiles the modules that it needs to start any archive, before that has a say.
    with zipfile.ZipFile("empty.pyz", "w") as empty:
        empty.writestr("__main__.py", "")
    report(python, "empty.pyz")
    assert list(watched.rglob("*.pyc"))
    before = state_of(watched), state_of(archive.parent)
    ran = report(python, archive, env=env)
    assert "H100" in ran.out and "| not run | data |" in ran.out
    after = state_of(watched)
    after[watched / "TMPDIR"] = before[0][watched / "TMPDIR"]
    assert (after, state_of(archive.parent)) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_folder_behind(tmp_path, bare, archive, number):
    Path("temp").mkdir()
    env = standin.machine(tmp_path, faults={"cuInit": "hang"}) | {"TMPDIR": tmp_path / "temp"}
    with subprocess.Popen([bare, archive], env=environment(env), stderr=subprocess.PIPE) as process:
        while process.poll() is None and not standin.calls(env):
            time.sleep(0.05)
        assert list(Path("temp").iterdir())
        process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == (b"", 128 + number)
    assert not list(Path("temp").iterdir())


@pytest.mark.parametrize("release", ["2.7", "3.8", "3.10 _ctypes*", "3.10 zlib*"])
def test_a_python_that_cannot_run_it_is_described_by_another(tmp_path, bare, archive, release):
    release, *lacking = release.split()
    python = private_copy(tmp_path / "copy", *lacking) if lacking else need_python(release)
    # Through a link it is asked about itself, where conda's own files would be read.
    Path("links/bin").mkdir(parents=True)
    Path("links/bin/python").symlink_to(python)
    python = tmp_path / "links/bin/python"
    Path("json.py").write_text("raise SystemExit(1)")
    env = standin.machine(tmp_path, ["T4"]) | {"CONDA_PYTHON_EXE": None}
    ran = report(python, archive, env=env | {"PATH": f"{python.parent}:{bare.parent}"})
    assert "Tesla T4 · driver" in ran.out and f"Python {release}." in ran.out
    assert not data_of(ran)["snapshot"].get("failures")
    alone = report(python, archive, env=env | {"PATH": python.parent})
    assert (alone.code, alone.out) == (2, "")
    assert "no Python of 3.10 or later" in alone.err and "nvidia-smi" in alone.err


@pytest.mark.parametrize("mode", ["none", "size", "speed"])
def test_compressed_gpu_code_never_gives_a_false_alarm(tmp_path, bare, archive, mode):
    """`size` is zstd and `speed` is LZ4, neither of which the oldest Python can open."""
    flags = [*compilers.SHARED, *compilers.gencode("sm_90"), f"--compress-mode={mode}"]
    flags += [] if mode == "none" else ["-Xfatbin", "-compress-all"]
    shutil.copy(compilers.nvcc("libops.so", compilers.KERNEL, *flags), ".")
    Path("envlock.toml").write_text('[[binary]]\npath = "libops.so"\n')
    fitting = report(bare, archive, env=standin.machine(tmp_path, ["H100"]))
    assert (data_of(fitting)["verdict"], data_of(fitting)["findings"]) == ("pass", [])
    other = report(bare, archive, env=standin.machine(tmp_path, ["T4"]))
    if mode == "none":
        assert "**Error `arch-not-built`" in other.out
    else:
        assert re.search(r"\| not run \| binaries \|.*libops\.so", other.out), other.out


def test_it_reads_a_projects_files_with_the_libraries_that_it_carries(tmp_path, bare, archive):
    Path("environment.yml").write_text("dependencies:\n- pip:\n  - torch==1.7.1\n", "utf-16")
    env = standin.machine(tmp_path, ["H100"])
    assert [each["id"] for each in data_of(report(bare, archive, env=env))["findings"]] == [
        "project-unfit"
    ]


@pytest.mark.downloads
def test_full_depth_runs_the_environments_own_framework(bare, archive):
    python = downloads.torch_alone()
    ran = report(bare, archive, "--python", python, "--depth", "full")
    runs = parse_saved(ran.out, "report").kernels
    assert runs and {(each.backend, each.status) for each in runs} == {("torch", "ok")}
    assert not data_of(ran)["snapshot"].get("failures")


def test_every_module_that_it_carries_imports_or_is_for_compiled_libraries(tmp_path, bare, archive):
    """A new import of something that the archive leaves out must fail here, and not for a user."""
    with zipfile.ZipFile(archive) as outer:
        zipfile.ZipFile(io.BytesIO(outer.read("envlock.zip"))).extractall("inner")
    unused = re.compile(r"probes/(backends/(?!__)|opencl/platforms|.*_script|numerics/suites)")
    paths = (str(path.with_suffix(""))[6:] for path in Path("inner/envlock").rglob("*.py"))
    names = [p.removesuffix("/__init__").replace("/", ".") for p in paths if not unused.search(p)]
    code = "import sys; sys.path.insert(0, 'inner'); list(map(__import__, sys.argv[1:]))"
    assert len(names) > 200
    run(bare, "-I", "-S", "-B", "-c", code, *names)


BAD_USES = {
    "an unknown option": (["--from", "x"], "unrecognized arguments"),
    "no such script": (["--script", "none.py"], "`none.py` does not exist"),
    "no such Python": (["--python", "none"], "`none` is not a Python that runs"),
    "a bad depth": (["--depth", "ful"], "--depth"),
}


@pytest.mark.parametrize("case", BAD_USES)
def test_bad_usage(bare, archive, case):
    arguments, message = BAD_USES[case]
    ran = report(bare, archive, *arguments)
    assert (ran.code, ran.out) == (2, "") and message in ran.err


def test_a_damaged_download_says_so_and_a_renamed_one_runs(bare, archive):
    whole = archive.read_bytes()
    Path("damaged.pyz").write_bytes(whole[:400_000] + bytes(100) + whole[400_100:])
    ran = report(bare, "damaged.pyz")
    assert ran.code == 2 and "download it again" in ran.err
    Path("attached.zip").write_bytes(whole)
    assert report(bare, "attached.zip", "-o", "report.md").out == ""
    assert check("--from", "report.md").code == 0


def test_it_is_small_and_the_same_each_time(tmp_path, archive):
    assert archive.stat().st_size < 10**6
    copy = tmp_path / "copy"
    shutil.copytree(ROOT / "envlock", copy / "envlock", copy_function=shutil.copyfile)
    changes = {"TZ": "Asia/Tokyo", "LC_ALL": "C", "PYTHONHASHSEED": 1, "PYTHONPATH": copy}
    command = [ENVLOCK, "export", "reporter", "-o", "-"]
    again = subprocess.run(command, env=environment(changes), capture_output=True, umask=0o77)
    assert again.stdout == archive.read_bytes()
    assert list(copy.rglob("packing.*.pyc")) or sys.dont_write_bytecode


def test_it_carries_the_licence_of_all_that_it_holds(archive):
    with zipfile.ZipFile(archive) as outer:
        notices = outer.read("LICENSES.txt").decode().split("=" * 79 + "\n\n")
        inner = zipfile.ZipFile(io.BytesIO(outer.read("envlock.zip")))
    tops = {re.split(r"[/.]", name)[0] for name in inner.namelist()}
    assert tops == {"envlock", *packing.LIBRARIES.values()}
    assert (ROOT / "LICENSE").read_text() in notices[0]
    for name, notice in zip(packing.LIBRARIES, notices[1:], strict=True):
        assert notice.startswith(f"{name} {metadata.version(name)}") and "Copyright" in notice
        assert re.search("Permission is hereby granted|Redistribution and use", notice)
    assert (
        inner.read("envlock/probes/gpus/nvml.py")
        == (ROOT / "envlock/probes/gpus/nvml.py").read_bytes()
    )


LIBRARIES = {
    "for a newer Python": ("Requires-Python: >=3.11\n", "does not run on Python 3.10"),
    "without its licence": ("", "without its licence"),
}


@pytest.mark.parametrize("case", LIBRARIES)
def test_a_library_that_cannot_be_carried_is_refused(tmp_path, case):
    header, message = LIBRARIES[case]
    Path("site/tomli-9.dist-info").mkdir(parents=True)
    Path("site/tomli-9.dist-info/METADATA").write_text(f"Name: tomli\nVersion: 9\n{header}")
    ran = envlock("export", "reporter", env={"PYTHONPATH": tmp_path / "site"})
    assert ran.code == 2 and message in ran.err
    assert not Path("envlock-report.pyz").exists()


def test_every_claim_names_the_same_oldest_python():
    assert ".".join(map(str, reporter_script.OLDEST)) == packing.OLDEST_PYTHON
    assert metadata.metadata("envlock-gpu")["Requires-Python"] == f">={packing.OLDEST_PYTHON}"
