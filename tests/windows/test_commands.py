"""envlock's commands, from `envlock.exe` on the real Python for Windows."""

import json

import pytest

from tests.support import wine
from tests.support.stores import make_lmdb

pytestmark = pytest.mark.downloads

PYTHON = r"C:\envlock\Scripts\python.exe"


def statuses(ran, backend):
    return [run["status"] for run in ran.json["snapshot"]["kernels"] if run["backend"] == backend]


def test_check_runs_the_kernels_through_opencl_and_opens_data(windows):
    make_lmdb(windows.folder / "données", [(b"key", b"value")])
    rows = '[[data]]\npath = "données"\n[[data]]\npath = "out"\nkind = "lmdb"\naccess = "write"\n'
    (windows.folder / "envlock.toml").write_text(rows)
    with windows.with_opencl():
        ran = windows.check()
    assert (ran.code, ran.raised) == (0, [])
    assert ran.json["snapshot"]["facts"]["os.system"] == "windows"
    assert statuses(ran, "opencl") == ["ok"] * 6
    assert "données opens and holds 1 record" in str(ran.json["checked"])


def test_a_lock_holds_until_a_variable_changes(windows):
    assert windows.envlock("lock", "--timeout", "600").code == 0
    assert b"\r" not in (windows.folder / "envlock.lock").read_bytes()
    held = windows.check("--match", "exact")
    assert (held.code, statuses(held, "host")) == (0, ["ok"] * 6)
    changed = windows.check(env={"NVIDIA_TF32_OVERRIDE": "0"})
    assert (changed.code, changed.raised) == (1, ["error[lock-drift]"])


def test_a_redirected_report_is_utf8_and_is_read_back(windows):
    (windows.folder / "envlock.toml").write_text('[[data]]\npath = "数据"\n')
    report = windows.envlock("report", "--timeout", "600").out
    assert "数据 does not exist" in report and "\r" not in report
    # This is what `>` writes in the PowerShell that comes with Windows.
    (windows.folder / "report.md").write_text(report, "utf-16", newline="\r\n")
    assert windows.check("--from", "report.md").raised == ["error[data-unreadable]"]


def test_a_closed_pipe_is_no_error(windows):
    # Wine gives a pipe of Linux's other errors than one of Windows's own.
    code = """import os, subprocess, sys
reader, writer = os.pipe()
os.close(reader)
sys.exit(sum(subprocess.call(["envlock", word], stdout=writer) for word in ("explain", "--help")))
"""
    ran = windows.run(PYTHON, "-c", code)
    assert (ran.code, ran.err) == (0, "")


def test_programs_are_found_by_their_endings_and_never_in_the_project(windows):
    windows.venv("env")
    for planted in ("gcc.bat", "octave.bat", "git.bat"):
        (windows.folder / planted).write_text("echo > started\r\n")
    path = [f'"{wine.NVCC}"', windows.named(windows.folder / "env/Scripts")]
    ran = windows.check("--python", "python", "--require", "toolkit.version=13.0", path=path)
    assert (ran.code, ran.raised) == (0, [])
    assert ran.json["snapshot"]["facts"]["python.prefix"] == windows.named(windows.folder / "env")
    assert not (windows.folder / "started").exists()


def test_run_gives_the_command_its_arguments_and_takes_its_status(windows):
    windows.venv("env")
    (windows.folder / "train.py").write_text("import sys\nprint(sys.argv[1:])\nsys.exit(7)")
    words = ["*.py", "%PATH%", "~", 'a "b"']
    ran = windows.envlock("run", "--", r"env\Scripts\python", "train.py", *words)
    assert (ran.code, ran.out.strip()) == (7, str(words))
    assert r"env\Scripts\python.exe" in ran.err
    alone = windows.envlock("run", "--", "train.py")
    assert alone.code == 126 and "put its interpreter before it" in alone.err


def test_run_holds_back_a_script_that_lacks_a_package(windows):
    (windows.folder / "train.py").write_text("open('started', 'w')\nimport einops")
    ran = windows.envlock("run", "--", "python", "train.py")
    assert ran.code == 125 and "error[package-missing]" in ran.err
    assert not (windows.folder / "started").exists()


@pytest.mark.parametrize("options", [[], ["--record", "run.json"]], ids=["plain", "recorded"])
def test_run_passes_on_a_status_of_32_bits(windows, options):
    crash = "import ctypes; ctypes.windll.kernel32.ExitProcess(0xC0000005)"
    argv = ["envlock", "run", "--depth", "facts", *options, "--", "python", "-c", crash]
    ran = windows.run(PYTHON, "-c", f"import subprocess; print(hex(subprocess.call({argv})))")
    assert ran.out.strip() == "0xc0000005"


def test_a_record_holds_errors_that_were_written_in_the_code_page(windows):
    (windows.folder / "train.py").write_text("raise ValueError('größe')")
    ran = windows.envlock("run", "--record", "run.json", "--", "python", "train.py")
    record = json.loads((windows.folder / "run.json").read_bytes())
    assert ran.code == 1
    assert "ValueError: größe" in record["snapshot"]["run"]["ending"]["errors"]


def test_the_reporter_runs_on_a_bare_python(windows):
    assert windows.envlock("export", "reporter", "-o", "report.pyz").code == 0
    windows.venv("bare")
    python = windows.named(windows.folder / "bare/Scripts/python.exe")
    ran = windows.run(python, "report.pyz", "--timeout", "600")
    assert ran.code == 0 and "Windows 10 · " in ran.out
    (windows.folder / "report.md").write_text(ran.out)
    facts = windows.check("--from", "report.md").json["snapshot"]["facts"]
    assert facts["python.path"].endswith(r"bare\Scripts\python.exe")


def test_pytorch_runs_its_kernels(windows):
    windows.venv("env")
    site = windows.folder / "env/Lib/site-packages"
    site.rmdir()
    site.symlink_to(wine.wheels("torch", "torch==2.13.0", "numpy"))
    # Intel's OpenMP would bind its threads through a call that Wine 8 lacks.
    ran = windows.check("--python", "env", "--depth", "full", env={"KMP_AFFINITY": "disabled"})
    assert (ran.code, ran.raised) == (0, [])
    runs = {
        r["name"]: r["status"] for r in ran.json["snapshot"]["kernels"] if r["backend"] == "torch"
    }
    assert runs.pop("all-reduce") == "skipped" and set(runs.values()) == {"ok"}
