"""These records describe a project of uv, Poetry, pixi or conda, and its environment."""

from dataclasses import field
from pathlib import Path
from typing import Literal, NamedTuple

from envlock.model.declared import Manager, Selection
from envlock.model.frozen import frozen

UNTOLD = "unknown"
"""This stands for a version that cannot be told."""


class Sync(NamedTuple):
    """`uv run` and `pixi run` bring the environment up to date before they start the command."""

    selection: Selection = Selection()
    relocks: bool = True
    """A manifest that has been edited past the lock counts."""
    is_exact: bool = False
    """What the lock does not hold is removed."""
    upgrades: tuple[str, ...] = ()
    """These requirements are solved afresh, and `*` stands for every package."""
    python: str = ""
    """The command asks for this release of Python, such as `3.10`."""


class Project(NamedTuple):
    manager: Manager
    manifest: Path | None
    """People change the dependencies in this file. A command may run outside any project."""
    prefix: Path | None
    """The environment lies here, or will. It is None where it has no known place."""
    lock: Path | None = None
    """The manager's own lock is None until it has been written."""
    runner: str = ""
    """The command starts with these words, such as `uv run`, and so ignores what is active."""
    sync: Sync | None = None
    added: tuple[str, ...] = ()
    """The command or its script lays these requirements over the environment, for this run."""
    gaps: tuple[str, ...] = ()
    """Each sentence names something that changes the run, and that is not followed."""


@frozen
class Change:
    """The manager would change a package. A version is empty where there is none."""

    name: str
    installed: str
    version: str
    is_added: bool = False
    """The command or its script asks for it, and the project's files do not."""


@frozen
class ProjectState:
    manager: str
    manifest: str = ""
    """Files are named from the current folder."""
    environment: Literal["target", "unused", "missing"] = "target"
    """The project's environment is the one that is judged, another one is, or it is not made."""
    prefix: str = ""
    lock: str = ""
    """The environment was compared with this lock."""
    options: tuple[str, ...] = ()
    """These options of the manager select what is installed, such as `--extra gpu`."""
    declared: dict[str, str] = field(default_factory=dict)
    """The manifest asks for these packages itself, each with its specifier."""
    extras: dict[str, str] = field(default_factory=dict)
    """Each of these packages is asked for by this installed extra, and not by the project."""
    unlocked: tuple[str, ...] = ()
    """These packages are installed, and the lock does not have them for those options."""
    changes: tuple[Change, ...] = ()
    runner: str = ""
    is_planned: bool = False
    """The command makes the changes first, and the snapshot shows the environment after them."""
    is_new: bool = False
    """The command makes the whole environment."""
    python_from: Literal["", "command", "project"] = ""
    """This chooses the Python of that environment. With neither, the machine's is a guess."""
    gaps: tuple[str, ...] = ()
