"""These records describe the compiled files that the run loads, and their libraries."""

from typing import Literal

from envlock.model.frozen import frozen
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


@frozen
class Binary:
    """A binary is one compiled file. Architectures that only link stubs give are left out."""

    path: str
    """The path is absolute, or relative to the matrix's root."""
    role: Role = "project"
    package: str = ""
    """The package that installed the file goes by its normalised name."""
    pattern: str = ""
    """The pattern is the `[[binary]]` path that matched the file."""
    alternatives: str = ""
    """Files that share this name stand in for each other: the run loads one of them."""
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    relocatable_ptx: tuple[str, ...] = ()
    gfx: tuple[str, ...] = ()
    units: tuple[tuple[str, ...], ...] = ()
    """The units are the distinct sets of architectures that its sources were built for."""
    ptx_version: Version | None = None
    """The version is the oldest ISA among the file's PTX."""
    toolkit: Version | None = None
    """The toolkit that built the file has only a major number where no more can be told."""
    needs: tuple[str, ...] = ()
    uses_gpu: bool | None = None
    """False proves a CPU-only build, and None means unknown."""
    opaque: bool = False
    """The file may hold GPU code that is not listed, so the lists cannot reject it."""
    local: bool = False
    """The file was read on this machine, while the rest of the snapshot describes another."""
    missing: bool = False
    """Nothing matched `pattern`."""
    error: str = ""
    """The error says why the file could not be read."""
    unresolved: str = ""
    """The text says why the file's libraries were not looked for."""
    origin: Origin = "probed"
    unopened: bool = False
    """The file is opaque because a decompressor was missing, as in the reporter."""


@frozen
class Library:
    """A library record describes the copy that the loader would choose."""

    name: str
    needed_by: str
    path: str | None = None
    """The path is None when the loader would find no copy."""
    found_by: str = ""
    """The JSON spells out `step` and `owner` here, and older files hold nothing else of them."""
    version: Version | None = None
    binary: str = ""
    """Loading the binary at this `Binary.path` brings the library in."""
    stub: bool = False
    """The copy is for linking only, and its functions do nothing."""
    error: str = ""
    """The error says why the loader would stop at this copy."""
    lacks: tuple[str, ...] = ()
    """The copy lacks these symbol versions and symbols, which `needed_by` takes from it."""
    wanted: Version | None = None
    """The rest of the library's product has this version, and this copy has another."""
    better: str = ""
    """A copy without these faults lies here, but the loader does not take it."""
    other: str = ""
    """Where there is no copy at all, a release that goes by another name lies here."""
    certain: bool = True
    """A fault is not certain where the run may get another copy, or never use what is wrong."""
    on_demand: bool = False
    """The library is opened only once the run uses a GPU."""
    stale: str = ""
    """Where no copy is found, the system cache names this file, which is gone."""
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
        return is_from_driver(self.name)


def is_from_driver(library: str) -> bool:
    """Say whether NVIDIA's driver installs a library, so that a machine with no GPU lacks it."""
    return library.startswith(("libcuda.so", "libnvidia-", "libnvcuvid.", "libnvoptix."))


def is_runtime_version(version: str) -> bool:
    """Say whether a symbol version is glibc's or libstdc++'s."""
    return version.startswith(("GLIBC_", "GLIBCXX_", "CXXABI_"))
