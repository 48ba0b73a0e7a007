"""Each framework has a file here, named as it is imported, whose `SPEC` says how it differs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, Protocol

from envlock.model.binaries import Binary
from envlock.model.facts.frameworks import FRAMEWORK_NAMES
from envlock.model.values import Unknown, Version

NOT_STATED = Unknown("its files do not state it")
NVIDIA_WHEELS = "nvidia/*/lib"
LINUX = "linux-x86_64"

Stated = Version | Unknown | None


class Wheel(NamedTuple):
    """A wheel is one published CUDA build of a framework."""

    version: Version
    cuda: Version
    cudnn: Version | None = None
    archs: tuple[str, ...] = ()
    verified: bool = False
    """A source gives `archs`, and says whether there is any PTX."""
    platform: str = LINUX
    sources: tuple[str, ...] = ("index",)
    """It is on `pypi` without a tag, on the makers' `index` with one, in the makers' `conda`
    channel, or in `conda-forge`."""

    @property
    def proven_archs(self) -> tuple[str, ...]:
        """Return the architectures, or none where no source gives them."""
        return self.archs if self.verified else ()


class Installed(NamedTuple):
    """A framework's files state these facts. The defaults are those of a CPU build."""

    version: Stated
    cuda: Stated = None
    hip: Stated = None
    archs: tuple[str, ...] | Unknown | None = None
    cudnn: Stated = None
    nccl: Stated = None
    binary: Binary | None = None
    """The GPU code in this one file decides whether the framework runs."""
    loaded: tuple[Path, ...] = ()
    """The framework loads these files before `binary`."""
    preloaded: tuple[Path, ...] = ()
    """The framework supplies libraries from these folders."""

    @classmethod
    def unknown(cls, version: Stated, unknown: Unknown) -> Installed:
        return cls(version, unknown, unknown, unknown, unknown, unknown)


class Metadata(NamedTuple):
    """An installed distribution has this name, version and METADATA text."""

    name: str = ""
    version: Version | Unknown = NOT_STATED
    text: str = ""

    def requires(self, library: str) -> Version | Unknown:
        """Return the version, or the lowest, that it requires of one of NVIDIA's wheels."""
        requirement = rf"^Requires-Dist: nvidia[-_]{library}[-_]cu\d+[^;\n]*?[=>~]="
        found = version_after(requirement, self.text)
        return found.first(3) if isinstance(found, Version) else found


class Files(Protocol):
    """The probe reads the target environment for a framework. What is missing reads as empty."""

    prefix: Path

    def text(self, path: Path) -> str: ...

    def glob(self, pattern: str, *folders: Path) -> tuple[Path, ...]:
        """Return the matches in these folders, or else in those of the import path."""

    def package(self, name: str) -> Path | None:
        """Return the folder that `import NAME` would load."""

    def metadata(self, pattern: str) -> Metadata:
        """Return the matching distribution; of several, the last, which has the newest CUDA."""

    def binary(self, paths: Iterable[Path]) -> Binary | None:
        """Return what the first of these files that exists holds."""

    def string(self, path: Path, start: str) -> str:
        """Return the constant in a compiled file that starts with this text."""


class FrameworkSpec(NamedTuple):
    """A spec holds all that is particular to one framework, apart from its name."""

    read: Callable[[Files, Path], Installed] = lambda files, folder: Installed(NOT_STATED)
    """The probe calls this function with the package's folder."""
    wheels: Callable[[Version, str], Sequence[Wheel]] = lambda release, platform: ()
    """The function lists pip's builds of one release for a platform."""
    requirement: Callable[[Wheel], str] = lambda wheel: ""
    """The function names a wheel to pip."""
    provided_by: tuple[str, ...] = ()
    """Of the packages that match these patterns, the first that is installed holds its code."""
    gpu_package: Callable[[Version], str] = lambda release: ""
    """The function names the package that holds a release's GPU code."""
    compiles_as_it_runs: bool = False
    """It needs no machine code for a GPU, only a CUDA that knows the GPU."""
    index_url: str = ""
    """The wheels lie under this address instead of PyPI, in a folder for each local tag."""
    companions: tuple[str, ...] = ()
    """These packages are published on the index beside each build, with its local tag."""
    uninstall: str = ""
    """These packages must go when CUDA's major version changes; `{0}` is the old one."""
    cpu_arch: str | None = None
    """The table of wheels covers only this kind of CPU."""
    last_for_windows: Version | None = None
    """Later releases have no GPU build for Windows."""
    one_build_per_release: bool = False
    """The release alone tells which wheel is installed."""
    listed_as: str = ""
    """Names in a pasted list of packages that match this pattern give its version."""
    cuda_packages: str = ""
    """Packages that match this pattern give its CUDA: as the group, or else as their version."""
    other_accelerators: tuple[str, ...] = ()
    """These plug-ins give a CPU build another kind of device."""
    has_extensions: bool = True
    """A compiled package that requires the framework is read as its extension."""
    libraries: tuple[str, ...] = ()
    """A file that needs a library whose name starts like this is built against the framework."""
    own_libraries: tuple[str, ...] = ()
    """Its Python package brings the libraries whose names start like this."""
    symbols: str = "$"
    """Only those libraries define the symbols that match this pattern."""
    base_library: str = ""
    """This library's symbols show the framework's C++ ABI."""
    loads_own_libraries: bool = False
    """Importing it loads all of those, so an extension finds them wherever they lie."""
    arch_variable: str = ""
    gfx_variable: str = ""
    """A build from source takes its NVIDIA and its AMD targets from these two variables."""
    pins_cudnn: bool = False
    """The wheels bring one exact cuDNN. Others record only the oldest that they ask pip for."""
    falls_back_to_cpu: bool = False
    """The framework opens cuDNN and NCCL by name as it runs, and can go on without a GPU."""
    has_gpu_plugin: bool = False
    """The GPU code is in a plug-in, which a run on the CPU does without."""

    def wheel_of(self, version: Version, cuda: Version | None) -> Wheel | None:
        """Return pip's build for Linux on x86-64 that has this release and this CUDA."""
        for wheel in self.wheels(version, LINUX):
            same_release = wheel.version.first(2) == version.first(2)
            same_cuda = cuda and cuda.first(len(wheel.cuda.parts)) == wheel.cuda
            if same_release and (same_cuda or self.one_build_per_release):
                return wheel
        return None

    def covers(self, cpu_arch: str | None) -> bool:
        return cpu_arch is None or self.cpu_arch in (None, cpu_arch)

    def has_left_windows(self, version: Version) -> bool:
        return self.last_for_windows is not None and version.first(2) > self.last_for_windows


@cache
def spec_of(name: str) -> FrameworkSpec:
    """Return the spec of the framework with this name, or the defaults for any other package."""
    return import_module(f"{__name__}.{name}").SPEC if name in FRAMEWORK_NAMES else FrameworkSpec()


def version_after(pattern: str, text: str) -> Version | Unknown:
    """Return the version, quoted or not, that follows a pattern."""
    found = re.search(rf"""(?:{pattern})\s*['"]?(\d{{1,9}}(?!\d)[\w.+-]*)""", text, re.M | re.A)
    return Version.parse(found[1]) if found else NOT_STATED


def first_known(*values: Stated) -> Version | Unknown:
    return next((value for value in values if isinstance(value, Version)), NOT_STATED)


def archs_in(binary: Binary | None) -> tuple[str, ...] | Unknown:
    listed = (*binary.sass, *binary.ptx, *binary.gfx) if binary and not binary.opaque else ()
    return listed or Unknown(binary.error if binary and binary.error else "its code is not listed")
