"""A venv names the Python that made it. The files of that Python say which release it is now."""

import os
import re
from pathlib import Path

from envlock.model.values import Version
from envlock.probes.listing import read_bytes, read_head

_MAX_PROGRAM_SIZE = 64 * 2**20


def present_version(python: Path, base: Path, stated: Version) -> Version:
    """Return the release that a venv's Python runs, or the `stated` one where no file tells."""
    release = stated.first(2)
    pattern = rf"({re.escape(str(release))}\.\d{{1,3}})(?:(?:a|b|rc)\d)?\+?"
    # A copy of the program is not upgraded with the headers. On Windows it only starts the base's.
    if python.is_symlink() or python.suffix == ".exe":
        for folder in (f"include/python{release}", f"include/python{release}t", "include"):
            header = read_head(base / folder / "patchlevel.h")
            if found := re.search(rf'#define PY_VERSION\s+"{pattern}"', header):
                return Version.parse(found[1])
    # Distributions put the headers in another package. The version is in the program's constants.
    libraries = sorted(base.glob(f"lib*/libpython{release}.so.1*"))
    for program in (Path(os.path.realpath(python)), *libraries[:1]):
        held = set(re.findall(f"{pattern}\0".encode(), read_bytes(program, _MAX_PROGRAM_SIZE)))
        if held:
            return Version.parse(held.pop().decode()) if len(held) == 1 else stated
    return stated
