"""Describe this machine and this Python for a bug report: run this file with the failing Python.

It installs nothing and uses no network. It unpacks `envlock.zip` into a temporary folder, which it
removes, and imports nothing from the environment. `envlock export reporter` writes it, with this
script as `__main__.py`. Any Python from 2.7 on must be able to parse the script.
"""

import sys

sys.dont_write_bytecode = True

import os

OLDEST = (3, 10)
ISOLATION_FLAGS = ["-I", "-S", "-B"]
"""These flags keep out the environment's packages and start-up hooks, and write no bytecode."""
_NEWEST_MINOR = 30


def main():
    # type: () -> int
    archive = os.path.dirname(os.path.abspath(__file__))
    if (
        sys.version_info >= OLDEST
        and sys.flags.isolated
        and sys.flags.no_site
        and can_run_envlock()
    ):
        return report(archive)
    # A module on PYTHONPATH must not stand in for one of Python's own.
    added = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    added = [os.path.abspath(entry) for entry in added]
    sys.path.sort(key=lambda entry: os.path.abspath(entry) in added)
    python = sys.executable if can_run_envlock() else other_python()
    if not python:
        return refuse(
            "this file finds no Python of %d.%d or later, with ctypes and zlib, to run on" % OLDEST,
            "paste the output of these instead, where they work:\n    nvidia-smi\n"
            "    python -m pip list\n    python -m torch.utils.collect_env",
        )
    argv = [python] + ISOLATION_FLAGS + [archive, "--python", sys.executable] + sys.argv[1:]
    if os.name != "nt":
        os.execv(python, argv)
    import subprocess

    return subprocess.call(argv)


def can_run_envlock():
    # type: () -> bool
    try:
        # A Python that is built from source can lack these.
        import ctypes  # noqa: F401
        import zlib  # noqa: F401
    except ImportError:
        return False
    return sys.version_info >= OLDEST


def other_python():
    # type: () -> str
    """Find a Python that can describe this one, or return ""."""
    import subprocess

    folders = os.environ.get("PATH", "").split(os.pathsep)
    folders.append(os.path.dirname(os.environ.get("CONDA_PYTHON_EXE", "")))
    names = ["python3.%d" % minor for minor in range(OLDEST[1], _NEWEST_MINOR)]
    names = ["python.exe"] if os.name == "nt" else ["python3", "python"] + names
    code = "import ctypes, sys, zlib; sys.exit(sys.version_info < %r)" % (OLDEST,)
    question = ISOLATION_FLAGS + ["-c", code]
    with open(os.devnull, "r+") as null:
        for folder in filter(os.path.isabs, folders):
            for python in (os.path.join(folder, name) for name in names):
                try:
                    if os.path.isfile(python) and not subprocess.call(
                        [python] + question, stdin=null, stdout=null, stderr=null
                    ):
                        return python
                except OSError:
                    continue
    return ""


def report(archive):
    # type: (str) -> int
    import shutil
    import signal
    import tempfile

    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is signal.SIG_DFL:
            signal.signal(getattr(signal, name), lambda number, _: sys.exit(128 + number))
    folder = ""
    try:
        try:
            folder = tempfile.mkdtemp(prefix="envlock-")
            unpack(archive, folder)
        except OSError as error:
            fix = "set TMPDIR, or on Windows TEMP, to a folder with 10 MB free"
            return refuse("it cannot unpack itself: %s" % (error.strerror or error), fix)
        except Exception as error:
            return refuse("this file is damaged: %s" % error, "download it again")
        sys.path[0] = folder
        from envlock.cli.reporter import main as run

        run()
    finally:
        if folder:
            shutil.rmtree(folder, ignore_errors=True)


def unpack(archive, folder):
    # type: (str, str) -> None
    import io
    import zipfile

    with zipfile.ZipFile(archive) as outer:
        zipfile.ZipFile(io.BytesIO(outer.read("envlock.zip"))).extractall(folder)


def refuse(message, fix):
    # type: (str, str) -> int
    sys.stderr.write("error: %s\n  fix: %s\n" % (message, fix))
    return 2


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
