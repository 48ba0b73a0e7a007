"""A project's folder is searched for dependency files, which are ranked by name and depth.

The order is: locks at the top, which replace their manifests; manifests at the top; other files
there whose names suggest conda or pip, and `setup.py`; the same in subfolders; Dockerfiles.
"""

import os
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from envlock.model.errors import InputError
from envlock.project.declared.source import exists, load
from envlock.project.files import shown

MAX_DEPTH = 2
MAX_ENTRIES = 20_000
MAX_ENTRIES_IN_SUBFOLDER = 1000
MAX_FILES = 100
_USUAL = (
    r"uv\.lock",
    r"poetry\.lock",
    r"pixi\.lock",
    r"pylock\.toml",
    r"pylock\.[^.]+\.toml",
    r"pixi\.toml",
    r"pyproject\.toml",
    r"requirements\.txt",
    r"environment\.ya?ml",
)
_OTHER = (
    r"(?:env|conda)\.ya?ml",
    r"(?!\.|.*lock).*(?:env|conda|mamba|requirement).*\.ya?ml",
    r"setup\.(?:py|cfg)",
    r"(?!\.)(?:.*requirement.*|reqs|spec-file|conda.*)\.txt|requirements.*\.in",
    r"(?:docker|container)file(?:[._-](?!.*(?:ignore|md)$).*)?|.*\.dockerfile",
)
_NAMES = re.compile("|".join(f"({name})" for name in (*_USUAL, *_OTHER)), re.IGNORECASE)
_DOCKERFILE = len(_USUAL) + len(_OTHER)
_FOLDERS_OF_FILES = ("requirements", "env", "envs", "environment", "environments", "conda")
_SKIPPED = re.compile(
    r"""[._].* | node_modules | site-packages | (third|3rd)[-_]?party | submodules | vendor(ed)?
    | extern(als?)? | docs? | documentation | tests? | testing | examples? | demos? | build | dist
    | wandb | mlruns | .*\.egg-info""",
    re.VERBOSE | re.IGNORECASE,
)


class Candidate(NamedTuple):
    is_dockerfile: bool
    depth: int
    rank: int
    path: Path

    @property
    def is_usual(self) -> bool:
        """Say whether the file is at the top, under a name that an installer looks for."""
        return self.depth == 0 and self.rank <= len(_USUAL)


def candidates(root: Path, *, nested: bool = True) -> list[Candidate]:
    """Return the files that may declare dependencies, the likeliest first."""
    found, budget = [], MAX_ENTRIES
    submodules = _submodules(root)
    folders = [(root, 0)]
    for folder, depth in folders:
        entries = _entries(folder, min(budget, MAX_ENTRIES_IN_SUBFOLDER) if depth else None)
        budget = max(0, budget - len(entries))
        if depth and {"pyvenv.cfg", "conda-meta", ".git"} & {entry.name for entry in entries}:
            continue
        for entry in entries:
            name = entry.name
            if entry.is_dir(follow_symlinks=False):
                if (
                    depth < (MAX_DEPTH if nested else 0)
                    and not _SKIPPED.fullmatch(name)
                    and folder / name not in submodules
                ):
                    folders.append((folder / name, depth + 1))
                continue
            is_listed = depth and folder.name.lower() in _FOLDERS_OF_FILES
            match = _NAMES.fullmatch(name) or (
                is_listed and _NAMES.fullmatch(f"requirements-{name}")
            )
            if match and (rank := match.lastindex or 0) and exists(folder / name):
                found.append(Candidate(rank == _DOCKERFILE, depth, rank, folder / name))
    return sorted(found)[:MAX_FILES]


def _entries(folder: Path, limit: int | None) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(islice(entries, limit), key=lambda entry: entry.name)
    except OSError as cause:
        if limit is not None:
            return []
        fix = "check the folder's permissions"
        raise InputError(
            f"cannot list it: {cause.strerror}", where=shown(folder), fix=fix
        ) from None


def _submodules(root: Path) -> set[Path]:
    try:
        text = load(root / ".gitmodules").text
    except InputError:
        return set()
    return {root / path.strip() for path in re.findall(r"^[ \t]*path ?=(.+)", text, re.MULTILINE)}
