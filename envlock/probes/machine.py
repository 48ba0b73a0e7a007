"""Probes see the system through a `Machine`, which tests point at a recorded directory."""

import os
import platform
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field
from pathlib import Path

from envlock.model import programs
from envlock.model.facts.host import OS_SYSTEM
from envlock.model.frozen import frozen
from envlock.model.values import Version


def _this_system() -> str:
    return OS_SYSTEM.usual_name(platform.system().lower())


@frozen
class Machine:
    root: Path | None = None
    """The root is a directory that stands for `/`."""
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    system: str = field(default_factory=_this_system)

    def path(self, path: str | Path) -> Path:
        return Path(path) if self.root is None else self.root / str(path).lstrip("/")

    def text_or_none(self, path: str | Path) -> str | None:
        try:
            return self.path(path).read_text(encoding="utf-8-sig", errors="replace").strip()
        except OSError:
            return None

    def glob(self, folder: str | Path, pattern: str) -> list[Path]:
        """Return the sorted matches, named as the machine itself would name them."""
        base = self.path(folder)
        try:
            return sorted(Path(folder) / match.relative_to(base) for match in base.glob(pattern))
        except OSError:
            return []

    def absolute_entries(self, variable: str) -> list[str]:
        """List a variable's absolute entries. Empty and relative ones lead into the project."""
        entries = self.environ.get(variable, "").replace(";", os.pathsep).split(os.pathsep)
        if self.system == "windows":
            entries = [entry.strip('"') for entry in entries]
        return [entry for entry in entries if Path(entry).is_absolute()]

    def which(self, program: str) -> Path | None:
        """Find a program on PATH."""
        for folder in self.absolute_entries("PATH"):
            if found := programs.which(str(self.path(folder) / program)):
                return Path(folder) / Path(found).name
        return None


def glibc_version() -> Version | None:
    if sys.platform == "linux":
        with suppress(OSError, ValueError):
            return Version.parse((os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc "))
    return None
