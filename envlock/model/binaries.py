"""Compiled files that the run loads, and the libraries that they resolve to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from envlock.model.readings import Origin
from envlock.model.values import Version

Role = Literal["project", "framework", "extension"]

LIBRARY_PATH, PRELOAD = "LD_LIBRARY_PATH", "LD_PRELOAD"

SearchStep = Literal[
    "",
    "path",
    "env-preload",
    "file-preload",
    "framework",
    "rpath",
    "matlab",
    "library-path",
    "runpath",
    "cache",
    "system",
]
"""A step of the loader's search gives each copy of a library. It is empty where none is known."""

_STORED_TEXTS: dict[SearchStep, str] = {
    "path": "its path",
    "env-preload": PRELOAD,
    "file-preload": "/etc/ld.so.preload",
    "framework": "the framework's preloading",
    "rpath": "the RPATH of ",
    "matlab": "MATLAB's library path",
    "library-path": LIBRARY_PATH,
    "runpath": "the RUNPATH of ",
    "cache": "the system cache",
    "system": "a system folder",
}
"""The JSON's `found_by` is one of these and then the owner, so they must never be reworded."""


@dataclass(frozen=True)
class Binary:
    """What one compiled file holds. Architectures that only link stubs give are left out."""

    path: str
    """Absolute, or relative to the matrix's root."""
    role: Role = "project"
    package: str = ""
    """The normalised name of the package that installed it."""
    pattern: str = ""
    """The `[[binary]]` path that matched it."""
    alternatives: str = ""
    """Files that share this name stand in for each other: the run loads one of them."""
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    relocatable_ptx: tuple[str, ...] = ()
    gfx: tuple[str, ...] = ()
    units: tuple[tuple[str, ...], ...] = ()
    """The distinct sets of `sm_` and `compute_` names that its source files were built for."""
    ptx_version: Version | None = None
    """The oldest ISA among its PTX."""
    toolkit: Version | None = None
    """The toolkit that built it; only the major number where no more can be told."""
    needs: tuple[str, ...] = ()
    uses_gpu: bool | None = None
    """False proves a CPU-only build; None is unknown."""
    opaque: bool = False
    """It may hold GPU code that is not listed, so the lists cannot reject it."""
    local: bool = False
    """Read from this machine, while the rest of the snapshot describes another."""
    missing: bool = False
    """Nothing matched `pattern`."""
    error: str = ""
    """Why it could not be read."""
    unresolved: str = ""
    """Why the libraries that it needs were not looked for."""
    origin: Origin = "probed"


@dataclass(frozen=True)
class Library:
    """The copy of a library that the loader would choose."""

    name: str
    needed_by: str
    path: str | None = None
    """None when the loader would find none."""
    found_by: str = ""
    """The JSON spells out `step` and `owner` here, and older files hold nothing else of them."""
    version: Version | None = None
    binary: str = ""
    """The `Binary.path` whose loading brings it in."""
    stub: bool = False
    """It is for linking only, and its functions do nothing."""
    error: str = ""
    """Why the loader would stop at this copy."""
    lacks: tuple[str, ...] = ()
    """Symbol versions and symbols that `needed_by` takes from it, and that it does not have."""
    wanted: Version | None = None
    """The version of the rest of its product, where this copy is of another."""
    better: str = ""
    """A copy without these faults, which the loader passes over or never looks at."""
    other: str = ""
    """Where there is no copy at all, a release of the library that goes by another name."""
    certain: bool = True
    """False where the run may get another copy, or may never use what is wrong."""
    on_demand: bool = False
    """It is opened only once the run uses a GPU."""
    stale: str = ""
    """Where none is found, the file that the system cache names and that is gone."""
    step: SearchStep = ""
    owner: str = ""
    """The owner is the name of the file whose RPATH or RUNPATH gave the copy."""

    def __post_init__(self) -> None:
        for step, text in _STORED_TEXTS.items():
            if step == self.step:
                object.__setattr__(self, "found_by", text + self.owner)
            elif not self.step and self.found_by.startswith(text):
                object.__setattr__(self, "step", step)
                object.__setattr__(self, "owner", self.found_by.removeprefix(text))

    @property
    def is_usable(self) -> bool:
        return bool(self.path) and not (self.stub or self.error or self.lacks or self.wanted)

    @property
    def from_driver(self) -> bool:
        """NVIDIA's driver installs it, so a machine without a GPU is not expected to have it."""
        return self.name.startswith(("libcuda.so", "libnvidia-", "libnvcuvid.", "libnvoptix."))
