"""Where the project's matrix and lock are."""

from __future__ import annotations

import os
import re
from pathlib import Path

from envlock.model.errors import InputError, nearest
from envlock.model.matrix import Matrix
from envlock.project.files import LOCK_FILE, MATRIX_FILE, PYPROJECT_FILE, read_text, shown
from envlock.project.matrix import embedded_table, matrix_from, parse_matrix
from envlock.project.syntax import parse_toml

MATRIX_MEGABYTES = 1
_HAS_TABLE = re.compile(r"""^[ \t[]*(["']?tool["']?\s*\.\s*["']?envlock\b|envlock\s*[.=])""", re.M)


def load_matrix(choice: str | os.PathLike[str] | None) -> Matrix:
    """The named file or ready matrix; else the project's own; else an empty one."""
    if choice is None:
        found = find_matrix_file()
        return _load(found) if found else Matrix(root=_folder_of_lock())
    path, ready = Path(choice), ready_matrices()
    if str(choice).lower() in ready and not os.path.isfile(path):  # noqa: PTH113
        name = str(choice).lower()
        text = read_text(ready[name], megabytes=MATRIX_MEGABYTES)
        return parse_matrix(text, f"the {name} matrix", _here())
    if not os.path.lexists(path):
        fix = nearest(str(choice), ready, "check the path; `envlock init --list` has the names")
        raise InputError(f"no file or ready matrix is named `{choice}`", where="--matrix", fix=fix)
    return _load(path)


def find_matrix_file() -> Path | None:
    for folder in (_here(), *_here().parents):
        if os.path.lexists(folder / MATRIX_FILE):
            return folder / MATRIX_FILE
        if _holds_matrix(folder / PYPROJECT_FILE):
            return folder / PYPROJECT_FILE
    return None


def ready_matrices() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel holds them inside the package, and a checkout beside it.
    folder = (
        package / "matrices" if (package / "matrices").is_dir() else package.parent / "matrices"
    )
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def _load(path: Path) -> Matrix:
    name, root = shown(path), path.absolute().parent
    text = read_text(path, megabytes=MATRIX_MEGABYTES)
    if path.name != PYPROJECT_FILE:
        return parse_matrix(text, name, root)
    if (table := embedded_table(parse_toml(text, name))) is None:
        raise InputError("it has no [tool.envlock] table", where=name, fix="run `envlock init`")
    return matrix_from(table, name, root)


def _holds_matrix(pyproject: Path) -> bool:
    """A pyproject.toml that says nothing of envlock is none of its business, sound or not."""
    try:
        text = read_text(pyproject, megabytes=MATRIX_MEGABYTES)
    except InputError:
        return False
    if not _HAS_TABLE.search(text):
        return False
    return embedded_table(parse_toml(text, shown(pyproject))) is not None


def _folder_of_lock() -> Path:
    folders = (_here(), *_here().parents)
    return next((folder for folder in folders if os.path.lexists(folder / LOCK_FILE)), _here())


def _here() -> Path:
    try:
        return Path.cwd()
    except OSError:
        fix = "change to a folder that exists"
        raise InputError("the current folder has been removed", fix=fix) from None
