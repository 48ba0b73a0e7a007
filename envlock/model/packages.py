"""These records say what is wrong with the installed packages, as their files show it."""

from typing import Literal

from envlock.model.frozen import frozen
from envlock.model.script import Use

FaultKind = Literal[
    "gone",
    "cut-short",
    "overlap",
    "python",
    "platform",
    "numpy",
    "framework",
    "c++-abi",
    "runtime",
    "library",
    "syntax",
    "hides",
]
"""Files are gone, cut short, or another package's too; or they are built for another Python,
platform, NumPy, release of a framework or C++ ABI; or they need a newer C or C++ runtime, or a
library. One of the project's own may have a syntax error, or hide a standard module."""
Doubt = Literal["", "path", "startup", "folder", "part"]
"""An import that is not found may still work: the code changes its path, or start-up code may. Or
it finds only a folder without code, or it is a part that its package may make up."""


@frozen
class Installed:
    name: str
    version: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}" if self.version else self.name


@frozen
class PackageFault:
    kind: FaultKind
    package: Installed
    """A compiled file of the project's own goes by its path, and has no version."""
    files: tuple[str, ...]
    """The first few files are listed, with one that the run loads first."""
    count: int = 1
    lacks: tuple[str, ...] = ()
    """The files need these symbols, symbol versions or libraries, or are built for these tags."""
    other: Installed | None = None
    """The other is the package that the files do not go with."""
    wants: str = ""
    """The package states this requirement on the other."""
    held_by: tuple[str, ...] = ()
    """These packages would not take the release of the other that the files are built for."""
    library: str = ""
    """The loader takes this copy of the library that lacks something."""
    use: Use = "maybe"
    """The use is `used` only where the run is sure to load one of these very files."""
    where: str = ""
    """This import in the project's code leads to them."""


@frozen
class UnmetRequirement:
    package: Installed
    needs: Installed
    """The version of what is needed is the installed one, and is empty if there is none."""
    specifier: str = ""
    use: Use = "maybe"
    """The use is `used` where the script imports the package, or one that requires it."""
    where: str = ""
    """This import in the project's code is sure to load the package, which is sure to refuse."""


@frozen
class MissingImport:
    module: str
    where: str
    use: Use = "used"
    importer: Installed | None = None
    """An installed package imports the module. With none, the project's own code does."""
    requirement: str = ""
    """The importer asks for the module's package in these words."""
    doubt: Doubt = ""
    is_own: bool = False
    """The module or the name would lie inside one of the project's own modules."""
    lies_in: str = ""
    """This folder of the project's has the module, and is not on the run's path."""
    package: Installed | None = None
    """This installed package should provide the module, or the project's own module hides it."""
    declared: str = ""
    """The project's dependency files ask for the module's package in these words."""
    listed_in: str = ""
    """They do so in this file, which `pip install -r` takes."""


@frozen
class PackageScan:
    count: int
    """This many packages were read."""
    faults: tuple[PackageFault, ...] = ()
    unmet: tuple[UnmetRequirement, ...] = ()
    missing: tuple[MissingImport, ...] = ()
    unread: int = 0
    """The files of this many packages were not looked at, since time ran short."""
