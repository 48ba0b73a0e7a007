"""Hold each row of knowledge/dropped.csv against the real releases on both sides of its bound.

Usage: python -m scripts.check_dropped_names
"""

import subprocess
import sys
import tempfile
from itertools import groupby
from pathlib import Path

from envlock.knowledge.tables import read_table
from tests.support.installs import site_of, uv_install, uv_venv

_TOO_LARGE_TO_IMPORT = ("torchvision", "triton")


def has(package, requirement, names):
    """Say which of the names the newest release that meets a requirement has."""
    with tempfile.TemporaryDirectory() as folder:
        python = uv_venv(Path(folder, "env"))
        if package in _TOO_LARGE_TO_IMPORT:
            uv_install(python, "--no-deps", requirement)
            paths = (site_of(python).joinpath(*name.split(".")) for name in names)
            return [path.exists() or path.with_suffix(".py").exists() for path in paths]
        uv_install(python, requirement)
        asks = (
            "from {0} import {2}".format(*n.rpartition(".")) if "." in n else f"import {n}"
            for n in names
        )
        done = [subprocess.run([python, "-c", ask], capture_output=True) for ask in asks]
        return [run.returncode == 0 for run in done]


def main():
    def bound(row):
        return row["package"], row["release"]

    wrong = []
    for (package, release), rows in groupby(sorted(read_table("dropped"), key=bound), bound):
        names = [row["name"] for row in rows]
        first = release if "." in release else f"{release}.0"
        before = has(package, f"{package}<{release}", names)
        after = has(package, f"{package}=={first}.*", names)
        wrong += [n for n, was, stays in zip(names, before, after, strict=True) if stays or not was]
    print(f"wrong: {', '.join(wrong)}" if wrong else "every row holds")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
