"""Other programs are found, and their output is read, by the rules of this system."""

import os
import shutil
import sys
from pathlib import Path

WINDOWS_CRASHES = {0xC0000005: "SIGSEGV", 0xC000001D: "SIGILL", 0xC0000409: "SIGABRT"}
"""Windows has these exit statuses in the signals' place."""
_USUAL_ENDINGS = ".COM;.EXE;.BAT;.CMD"


def which(name: str, path: str | None = None) -> str | None:
    """Find a program as a shell would, or else only in the folders of `path`.

    On Windows `shutil.which` looks in the current folder whatever the `path`, and before
    Python 3.12 it adds no ending to a name that has a folder.
    """
    if sys.platform != "win32":
        found = shutil.which(name, path=path)
    else:
        folders = (f".;{os.environ.get('PATH', '')}" if path is None else path).split(";")
        folders = [folder.strip('"') for folder in folders if folder]
        places = [os.path.join(folder, name) for folder in folders]  # noqa: PTH118
        files = map(_with_ending, [name] if Path(name).name != name else places)
        found = next(filter(None, files), None)
    return found


def _with_ending(path: str) -> str | None:
    endings = tuple(filter(None, (os.environ.get("PATHEXT") or _USUAL_ENDINGS).lower().split(";")))
    names = [path] if path.lower().endswith(endings) else [path + ending for ending in endings]
    # The Store's aliases are there, but cannot be opened as files.
    return next((each for each in names if os.path.lexists(each) and not os.path.isdir(each)), None)  # noqa: PTH112


def decode_output(output: bytes) -> str:
    """On Windows, Python and most other programs write to a pipe in the system's code page."""
    if sys.platform == "win32":
        return "".join(map(_windows_line, output.splitlines(keepends=True)))
    return output.decode(errors="replace")


def _windows_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("mbcs", errors="replace")
