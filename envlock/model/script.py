"""These records say how the run starts, and what its code uses."""

from pathlib import Path
from typing import Literal

from envlock.model.frozen import frozen

Use = Literal["used", "maybe", "unused"]
"""The run is sure to use a thing, may use it, or is known not to."""


@frozen
class Entry:
    """An entry is where the run's own code starts: a file, `-m MODULE` or `-c CODE`."""

    path: str = ""
    """The path is absolute."""
    module: str = ""
    code: str = ""
    folder: Path = Path()
    """The command starts in this folder, which `-m` and `-c` import from."""
    launcher: str = ""
    """This module starts the script on each rank, as `torch.distributed.run` does."""
    is_named: bool = False
    """`--script` or the matrix names the file, so the command that will start it is not known."""
    has_safe_path: bool = False
    """Python starts with `-I` or `-P`, which keep the script's folder off the path."""


@frozen
class Script:
    """A script record says what the entry imports, itself or through the project's modules."""

    name: str
    files: int = 0
    """This many of the project's files were read."""
    imports: int = 0
    """They import this many installed packages themselves."""
    uses: tuple[str, ...] = ()
    may_use: tuple[str, ...] = ()
    """The two lists name packages. A report keeps only the ML stack's."""
    calls: tuple[str, ...] = ()
    may_call: tuple[str, ...] = ()
    """The two lists hold the full names of what the code calls or decorates with in the ML stack,
    such as `torch.compile`. A call under a condition, `try` or function may be made."""
    sets: tuple[str, ...] = ()
    """The code sets or removes these environment variables itself."""
    launcher: str = ""
    is_dynamic: bool = False
    """The code also imports by computed names, or some of it could not be read."""
    unread: tuple[str, ...] = ()
    """Each of these says which file could not be read, and why."""
    imported: tuple[str, ...] = ()
    """The project's own code imports these packages, surely or not, and installed or not. A report
    keeps only the ML stack's."""

    def use_of(self, package: str) -> Use:
        """Say how the run uses one of the ML stack's packages."""
        if package in self.uses:
            return "used"
        return "maybe" if package in self.may_use or self.is_dynamic else "unused"

    def call_of(self, *starts: str) -> Use:
        """Say whether the project's own code calls a name that starts like one of these."""
        if any(name.startswith(starts) for name in self.calls):
            return "used"
        return "maybe" if any(name.startswith(starts) for name in self.may_call) else "unused"
