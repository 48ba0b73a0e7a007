"""A Windows machine under Wine, with the real Python, PowerShell, nvcc and OpenCL for Windows.

Every program runs without a network. The downloads and a bare Wine prefix are kept in the cache.
"""

import contextlib
import os
import pty
import shutil
import subprocess
import sys
import threading
from pathlib import PureWindowsPath

from tests.support.command import Ran
from tests.support.downloads import once
from tests.support.installs import UV
from tests.support.needs import ROOT, need, need_program

PYTHON = "3.11"
"""`shutil.which` changed in 3.12, so this is the last release with the harder case."""
OPENCL = r"C:\intel\Library\bin"
NVCC = r"C:\nvcc\nvidia\cu13\bin"
# Wine 8's own C runtime lacks functions that NumPy calls, and its AMSI stops PowerShell.
# Its desktop would start on demand, and hold some program's pipes open.
_OVERRIDES = "mshtml,amsi,explorer.exe,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b"


class Windows:
    """envlock is installed from its wheel in the venv `C:\\envlock`, which is first on PATH."""

    ptxas = rf"{NVCC}\ptxas.exe"

    def __init__(self, prefix):
        self.prefix, self.drive = prefix, prefix / "drive_c"
        self.system32 = self.drive / "windows/system32"
        self.folder = self.drive
        """Programs start here."""
        self.path = [r"C:\envlock\Scripts", r"C:\python", r"C:\python\Library\bin"]

    def named(self, path):
        """What Windows calls a path on its drive."""
        return str(PureWindowsPath("C:/", path.relative_to(self.drive)))

    def start(self, *argv, env=None, path=(), **options):
        environ = _environment(self.prefix) | {"WINEPATH": ";".join([*path, *self.path])}
        command = ["unshare", "--net", "wine", *map(str, argv)]
        return subprocess.Popen(command, env=environ | (env or {}), cwd=self.folder, **options)

    def run(self, *argv, stdin=b"", **options):
        """Run a program, whose output must be UTF-8. `path` has more folders for PATH."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with self.start(*argv, **pipes, **options) as process:
            try:
                out, err = process.communicate(stdin, timeout=900)
            finally:
                process.kill()
        return Ran(process.returncode, out.decode(), err.decode(errors="replace"))

    def envlock(self, *arguments, **options):
        ran = self.run("envlock.exe", *arguments, **options)
        assert "envlock itself failed" not in ran.err, ran.err
        return ran

    def check(self, *arguments, **options):
        return self.envlock("check", "--format", "json", "--timeout", "600", *arguments, **options)

    def paste(self, shell, *lines, **options):
        """Give lines to `cmd` or to `powershell`, and return what the screen shows."""
        text = "\r\n".join([*lines, "exit", ""])
        if shell == "cmd":
            # A batch file would read `%` by other rules than the prompt does.
            (self.drive / "pasted.txt").write_bytes(text.encode())
            return self.in_console("cmd.exe", "/c", r"cmd.exe<C:\pasted.txt", **options)
        (self.drive / "pasted.ps1").write_text(text, encoding="utf-8-sig")
        return self.in_console("pwsh.exe", "-NoProfile", "-File", r"C:\pasted.ps1", **options)

    def in_console(self, *argv, path=(), **options):
        """Run a program on a terminal, which Wine makes a console, and return what that shows."""
        ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        shown = []

        def watch():
            with contextlib.suppress(OSError):
                shown.extend(iter(lambda: os.read(ours, 65536), b""))

        watcher = threading.Thread(target=watch, daemon=True)
        path = [*path, r"C:\powershell"]
        with self.start(*argv, path=path, start_new_session=True, **streams, **options) as process:
            os.close(theirs)
            watcher.start()
            try:
                process.wait(900)
            finally:
                process.kill()
        watcher.join(5)
        os.close(ours)
        return b"".join(shown).decode(errors="replace")

    def venv(self, folder, *options):
        made = self.run(r"C:\python\python.exe", "-m", "venv", "--without-pip", *options, folder)
        assert made.code == 0, made.err

    @contextlib.contextmanager
    def with_opencl(self):
        """Register Intel's runtime for CPUs, as its installer would."""
        value = [r"HKLM\Software\Khronos\OpenCL\Vendors", "/v", rf"{OPENCL}\intelocl64.dll", "/f"]
        self.run("reg.exe", "add", *value, "/t", "REG_DWORD", "/d", "0")
        self.path.append(OPENCL)
        try:
            yield
        finally:
            self.path.remove(OPENCL)
            self.run("reg.exe", "delete", *value)


@contextlib.contextmanager
def booted(folder):
    """Start a machine of its own in a folder, and end all of its processes afterwards."""
    need(sys.platform == "linux" and os.geteuid() == 0, "needs root, to keep Wine off the network")
    need_program("wine")
    windows = Windows(folder / "prefix")
    shutil.copytree(_prefix(), windows.prefix, symlinks=True, copy_function=_link_programs)
    parts = {
        "python": _python(),
        "powershell": _powershell(),
        "nvcc": wheels("nvcc", "--no-deps", "nvidia-cuda-nvcc==13.0.*"),
        "intel": wheels("intel", "intel-opencl-rt"),
    }
    for name, part in parts.items():
        (windows.drive / name).symlink_to(part)
    subprocess.run([UV, "build", "--quiet", "--wheel", "-o", windows.drive, ROOT], check=True)
    (wheel,) = windows.drive.glob("*.whl")
    # Wine's services would otherwise start with the first program, and hold its pipes open.
    _quietly(windows.prefix, "wineserver", "--persistent=900")
    try:
        _quietly(windows.prefix, "wine", "wineboot")
        windows.venv(r"C:\envlock", "--system-site-packages")
        pip = [r"C:\envlock\Scripts\python.exe", "-m", "pip", "install", "--no-index"]
        installed = windows.run(*pip, windows.named(wheel))
        assert installed.code == 0, installed.err
        yield windows
    finally:
        with contextlib.suppress(subprocess.CalledProcessError):  # An idle server ends itself.
            _quietly(windows.prefix, "wineserver", "--kill")


def wheels(name, *requirements):
    """A folder into which these packages' wheels for Windows are unpacked."""
    return once("windows", name, [PYTHON, *requirements], lambda to: _unpack(to, *requirements))


def _unpack(folder, *requirements):
    target = ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", PYTHON]
    options = ["--quiet", "--no-cache", "--only-binary", ":all:", *target, "--target", folder]
    subprocess.run([UV, "pip", "install", *options, *requirements], check=True)


def _conda(requirement, *recipe, finish):
    def create(folder):
        folder.rmdir()
        options = ["--quiet", "--yes", "--platform", "win-64", "--channel", "conda-forge"]
        command = [need_program("micromamba"), "create", *options, "--prefix", folder, requirement]
        subprocess.run(command, check=True)
        finish(folder)

    return once("windows", requirement.partition("=")[0], [requirement, *recipe], create)


def _powershell():
    """PowerShell 7, also under the name of the older one that comes with Windows."""

    def finish(folder):
        shutil.copy(folder / "powershell/pwsh.exe", folder / "powershell/powershell.exe")

    return _conda("powershell=7.5", "renamed", finish=finish) / "powershell"


def _python():
    """Python, with pip and with envlock's dependencies."""
    manifest = ROOT / "pyproject.toml"

    def finish(folder):
        # micromamba puts pure packages where Linux has them, and Wine cannot tell `lib` from `Lib`.
        site = folder / "Lib/site-packages"
        for path in folder.glob("lib/python*/site-packages/*"):
            path.rename(site / path.name)
        shutil.rmtree(folder / "lib")
        _unpack(site, "--requirements", manifest)

    dependencies = manifest.read_text().partition("\ndependencies = ")[2].partition("\n]")[0]
    return _conda(f"python={PYTHON}", dependencies, finish=finish)


def _prefix():
    def create(folder):
        # Without its loader of .NET, Wine does not offer to download Mono.
        _quietly(folder, "wine", "wineboot", "--init", WINEDLLOVERRIDES="mscoree,mshtml=")
        _quietly(folder, "wine", "winecfg", "-v", "win10")
        _quietly(folder, "wineserver", "--wait")
        (folder / ".update-timestamp").write_text("disable\n")

    version = subprocess.run(["wine", "--version"], capture_output=True, check=True).stdout
    return once("windows", "prefix", [version], create)


def _link_programs(source, target):
    is_program = source.endswith((".dll", ".exe"))
    (os.symlink if is_program else shutil.copy)(source, target)


def _quietly(prefix, *argv, **variables):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    environ = _environment(prefix) | variables
    subprocess.run(["unshare", "--net", *argv], env=environ, check=True, **streams)


def _environment(prefix):
    """Windows programs inherit Linux's variables, so only these are set."""
    wine = {"WINEPREFIX": str(prefix), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": _OVERRIDES}
    quiet = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    return {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", **wine, **quiet}
