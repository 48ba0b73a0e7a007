"""The system as probes see it. Tests point it at a recorded directory."""

from __future__ import annotations

import os
import platform
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


def _this_system() -> str:
    name = platform.system().lower()
    return "macos" if name == "darwin" else name


@dataclass(frozen=True)
class Machine:
    root: Path | None = None
    """A directory that stands for `/`."""
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    system: str = field(default_factory=_this_system)

    def path(self, path: str | Path) -> Path:
        return Path(path) if self.root is None else self.root / str(path).lstrip("/")

    def read_text(self, path: str | Path) -> str:
        """Raises OSError."""
        return self.path(path).read_text(encoding="utf-8", errors="replace")

    def text_or_none(self, path: str | Path) -> str | None:
        try:
            return self.read_text(path).strip()
        except OSError:
            return None

    def glob(self, folder: str | Path, pattern: str) -> list[Path]:
        """Sorted matches, named as the machine itself would name them."""
        base = self.path(folder)
        try:
            return sorted(Path(folder) / match.relative_to(base) for match in base.glob(pattern))
        except OSError:
            return []

    def absolute_entries(self, variable: str) -> list[str]:
        """Empty and relative entries lead into the project, so they are left out."""
        entries = self.environ.get(variable, "").replace(";", os.pathsep).split(os.pathsep)
        return [entry for entry in entries if Path(entry).is_absolute()]

    def which(self, program: str) -> Path | None:
        """Find a program on PATH."""
        for folder in self.absolute_entries("PATH"):
            if found := shutil.which(str(self.path(folder) / program)):
                return Path(folder) / Path(found).name
        return None
