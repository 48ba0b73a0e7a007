"""The inventory knows each installed package's files and requirements, from its metadata."""

import os
import re
from collections.abc import Iterator
from functools import cached_property

from envlock.model.facts.python import package_name
from envlock.model.packages import Installed
from envlock.probes.distributions import Distribution
from envlock.probes.listing import read_head
from envlock.probes.target import Target

_MAX_RECORD_LENGTH = 32 * 2**20
_MAX_HEADER_LENGTH = 2**18
_NOT_READ = (
    *(".pyi", ".pyx", ".pxd", ".typed", ".md", ".rst", ".cmake", ".a"),
    *(".hpp", ".hxx", ".cuh", ".inl", ".inc", ".c", ".cc", ".cpp", ".cu"),
)
"""No import reads these, nor headers and tests, and people remove them to make an image smaller."""
_COMPILED = re.compile(r"\.(so(\.\d+)*|pyd|dll|dylib)$")


class Package:
    def __init__(self, distribution: Distribution) -> None:
        self.name = distribution.name
        self.installed = Installed(distribution.name, distribution.version)
        self.info = distribution.info
        self.root = str(distribution.info.parent)

    @cached_property
    def files(self) -> dict[str, tuple[str, str]]:
        """Give the digest and size of each file that a run may read, by its path from the root."""
        text = read_head(self.info / "RECORD", _MAX_RECORD_LENGTH)
        # A name with a comma is quoted, and is left out too.
        left_out = ("../", "/", '"', "bin/", f"{self.info.name}/")
        return {
            row[0]: (row[1], row[2])
            for line in text.split("\n")
            if "/tests/" not in line and ".pyc," not in line and ".h," not in line
            if len(row := line.split(",")) == 3
            if not (row[0].endswith(_NOT_READ) or row[0].startswith(left_out))
        }

    @cached_property
    def compiled(self) -> list[str]:
        """List the compiled files, by their paths from the root."""
        return [name for name in self.files if not name.endswith(".py") and _COMPILED.search(name)]

    @cached_property
    def tops(self) -> set[str]:
        """Name the top-level modules that it provides."""
        firsts = {name.partition("/")[0] for name in self.files}
        names = {
            first.partition(".")[0] for first in firsts if not first.endswith((".libs", ".pth"))
        }
        stated = [] if self.is_recorded else read_head(self.info / "top_level.txt").split()
        return {name for name in (*names, *stated) if name.isidentifier()} - {"__pycache__"}

    @cached_property
    def is_recorded(self) -> bool:
        """Say whether RECORD lists its code, as it does not for an editable install or an egg."""
        own = (name for name in self.files if not name.startswith(("__editable__", "_editable")))
        return any(name.endswith(".py") or _COMPILED.search(name) for name in own)

    def main_files(self) -> list[str]:
        """List the compiled files, and the start of each top-level module."""
        starts = (f"{top}{ending}" for top in self.tops for ending in (".py", "/__init__.py"))
        return [*(name for name in starts if name in self.files), *self.compiled]

    def lists(self, module: str) -> bool:
        """Say whether RECORD has a module, even among the files that `files` leaves out."""
        pattern = rf"(?m)^{re.escape(module.replace('.', '/'))}[/.]"
        return re.search(pattern, read_head(self.info / "RECORD", _MAX_RECORD_LENGTH)) is not None

    def path_of(self, name: str) -> str:
        return f"{self.root}{os.sep}{name.replace('/', os.sep)}"

    def stated(self, key: str) -> list[str]:
        """Return the values of a field of its metadata."""
        return re.findall(rf"\n{key}: *(.*\S)", self._header)

    @cached_property
    def requirements(self) -> list[str]:
        return self.stated("Requires-Dist") or list(self._egg_requirements())

    @cached_property
    def _header(self) -> str:
        name = "METADATA" if self.info.suffix == ".dist-info" else "PKG-INFO"
        return read_head(self.info / name, _MAX_HEADER_LENGTH).partition("\n\n")[0]

    def _egg_requirements(self) -> Iterator[str]:
        """Read `requires.txt`, whose sections are `[EXTRA:MARKER]`."""
        text = "" if self.info.suffix == ".dist-info" else read_head(self.info / "requires.txt")
        markers = ""
        for line in filter(None, map(str.strip, text.splitlines())):
            if line.startswith("["):
                extra, _, marker = line.strip("[]").partition(":")
                both = [marker and f"({marker})", extra and f"extra == '{extra}'"]
                markers = "; " + " and ".join(filter(None, both))
            else:
                yield line + markers


class Inventory:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.packages = {name: Package(found) for name, found in target.distributions.items()}
        self.stale = list(map(Package, target.stale))
        self._folders = sorted(map(str, target.path), key=len, reverse=True)

    @cached_property
    def providers(self) -> dict[str, list[Package]]:
        """Give the packages that provide each top-level module."""
        found: dict[str, list[Package]] = {}
        for package in self.packages.values():
            for top in package.tops:
                found.setdefault(top, []).append(package)
        return found

    @cached_property
    def library_names(self) -> set[str]:
        """Name the libraries that packages bring. Their Python code may load those by itself."""
        return {name.rpartition("/")[2] for p in self.packages.values() for name in p.compiled}

    def locate(self, path: str) -> tuple[str, str]:
        """Split a path into the folder of the import path that holds it, and the rest."""
        folder = next((f for f in self._folders if path.startswith(f + os.sep)), "")
        return folder, path[len(folder) + 1 :].replace(os.sep, "/") if folder else ""

    def owners(self, path: str) -> list[Package]:
        """Return the packages that installed a file or a folder."""
        for name, place in self.target.mapped.items():
            if path.startswith((f"{place}{os.sep}", f"{place}.")):
                return self._unrecorded(name.partition(".")[0])
        folder, relative = self.locate(path)
        top = re.split("[/.]", relative)[0]
        here = [p for p in self.providers.get(top, ()) if p.is_recorded and p.root == folder]
        listing = [package for package in here if relative in package.files]
        return listing or (here if len(here) == 1 else self._unrecorded(top))

    def owner(self, path: str) -> Package | None:
        return next(iter(self.owners(path)), None)

    def _unrecorded(self, top: str) -> list[Package]:
        named = [*self.providers.get(top, ()), self.packages.get(package_name(top))]
        return [package for package in named if package and not package.is_recorded][:1]
