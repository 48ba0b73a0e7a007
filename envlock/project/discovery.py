"""A project's matrix and lock are found from the current folder upward."""

import os
import re
from pathlib import Path

from envlock.model.errors import InputError, nearest
from envlock.model.matrix import Matrix
from envlock.project import files
from envlock.project.files import LOCK_FILE, MATRIX_FILE, PYPROJECT_FILE, TOML_ENCODINGS, shown
from envlock.project.matrix import embedded_table, matrix_from, parse_matrix
from envlock.project.syntax import parse_toml

MATRIX_MEGABYTES = 1
_HAS_TABLE = re.compile(r"""^[ \t[]*(["']?tool["']?\s*\.\s*["']?envlock\b|envlock\s*[.=])""", re.M)


def load_matrix(choice: str | os.PathLike[str] | None) -> Matrix:
    """Return the named file or ready matrix, else the project's own, else an empty one."""
    if choice is None:
        found = find_matrix_file()
        return _load(found) if found else Matrix(root=_folder_of_lock())
    if ready := ready_matrix(choice):
        return parse_matrix(read_matrix(ready), f"the {ready.stem} matrix", _current_folder())
    if not os.path.lexists(Path(choice)):
        otherwise = "check the path; `envlock init --list` has the names"
        fix = nearest(str(choice), ready_matrices(), otherwise)
        raise InputError(f"no file or ready matrix is named `{choice}`", where="--matrix", fix=fix)
    return _load(Path(choice))


def find_matrix_file() -> Path | None:
    for folder in (_current_folder(), *_current_folder().parents):
        if os.path.lexists(folder / MATRIX_FILE):
            return folder / MATRIX_FILE
        if _holds_matrix(folder / PYPROJECT_FILE):
            return folder / PYPROJECT_FILE
    return None


def ready_matrix(choice: str | os.PathLike[str]) -> Path | None:
    """Return the ready matrix that `--matrix` names. A file of that name comes first."""
    is_file = os.path.isfile(choice)  # noqa: PTH113
    return None if is_file else ready_matrices().get(str(choice).lower())


def ready_matrices() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel holds them inside the package, and a checkout beside it.
    folder = (
        package / "matrices" if (package / "matrices").is_dir() else package.parent / "matrices"
    )
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_matrix(path: Path) -> str:
    return files.read_text(path, megabytes=MATRIX_MEGABYTES, encodings=TOML_ENCODINGS)


def _load(path: Path) -> Matrix:
    name, root, text = shown(path), path.absolute().parent, read_matrix(path)
    if path.name != PYPROJECT_FILE:
        return parse_matrix(text, name, root)
    if (table := embedded_table(parse_toml(text, name))) is None:
        raise InputError("it has no [tool.envlock] table", where=name, fix="run `envlock init`")
    return matrix_from(table, name, root)


def _holds_matrix(pyproject: Path) -> bool:
    """Say whether a pyproject.toml has envlock's table. One without it need not be valid."""
    try:
        text = read_matrix(pyproject)
    except InputError:
        return False
    has_table = _HAS_TABLE.search(text) is not None
    return has_table and embedded_table(parse_toml(text, shown(pyproject))) is not None


def _folder_of_lock() -> Path:
    here = _current_folder()
    return next((up for up in (here, *here.parents) if os.path.lexists(up / LOCK_FILE)), here)


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except OSError:
        fix = "change to a folder that exists"
        raise InputError("the current folder has been removed", fix=fix) from None
