"""A host is the process that loads a compiled file: Python, MATLAB or a project's program."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envlock.model.binaries import Binary
from envlock.probes import installs
from envlock.probes.loader.files import File
from envlock.probes.machine import Machine

_FRAMEWORK_LIBRARIES = {
    "torch": ("libtorch.", "libtorch_", "libc10"),
    "tensorflow": ("libtensorflow_framework", "libtensorflow_cc"),
}
_MATLAB_FOLDERS = ("sys/os", "bin", "extern/lib", "runtime")


@dataclass(frozen=True)
class Host:
    """What has happened in a process by the time it loads a file. A program needs none of it."""

    program: Path | None = None
    """The interpreter. Its own libraries are loaded, and its RPATH applies."""
    loaded: tuple[Path, ...] = ()
    """Files that are loaded first, in this order, with all that they need."""
    preloaded: tuple[Path, ...] = ()
    """Folders that a framework supplies libraries from, so that those count as available."""
    opens: tuple[str, ...] = ()
    """Libraries that the file asks for by name as it runs. It may do without them."""
    provides: tuple[str, ...] = ()
    """How the names start of libraries that it has loaded already, from places unknown."""
    binds_now: bool = False
    """It looks every symbol up as it loads a file, as Python does."""
    library_path: tuple[Path, ...] = ()
    """Folders that MATLAB's launcher puts ahead of LD_LIBRARY_PATH."""


def in_python(binary: Binary, python: Path | None, frameworks: Mapping[str, Host]) -> Host:
    """A framework's own file, or a module that is imported after the frameworks."""
    if binary.role == "framework":
        return replace(frameworks.get(binary.package, Host()), program=python, binds_now=True)
    linked = [frameworks[name] for name in _linked_frameworks(binary) if name in frameworks]
    folders = (folder for host in (*linked, *frameworks.values()) for folder in host.preloaded)
    loaded = tuple(path for host in linked for path in host.loaded)
    # TensorFlow's own libraries lie among its Python files, and are loaded with them.
    provides = _FRAMEWORK_LIBRARIES["tensorflow"] if "tensorflow" in frameworks else ()
    return Host(python, loaded, tuple(dict.fromkeys(folders)), provides=provides, binds_now=True)


def is_framework_library(library: str) -> bool:
    return any(library.startswith(starts) for starts in _FRAMEWORK_LIBRARIES.values())


def is_for_python(binary: Binary, file: File) -> bool:
    """A module, or a library of operators, which a framework's Python API loads."""
    if file.dynamic.is_program:
        return False
    return bool(_linked_frameworks(binary)) or file.mentions(b"PyInit_")


def in_matlab(machine: Machine) -> Host | None:
    """MATLAB puts its own folders first, and has its own C++ runtime loaded before any MEX file."""
    roots = [machine.path(matlab.path) for matlab in installs.matlab(machine) if matlab.active]
    if not roots or not os.access(roots[0] / "bin/glnxa64", os.F_OK):
        return None
    folders = tuple(roots[0] / name / "glnxa64" for name in _MATLAB_FOLDERS)
    runtime = (folders[0] / "libstdc++.so.6", folders[0] / "libgcc_s.so.1")
    return Host(roots[0] / "bin/glnxa64/MATLAB", runtime, library_path=folders)


def in_program(file: File, programs: Mapping[Path, Sequence[str]]) -> Host:
    """`programs` gives the files that each of the project's programs loads."""
    for program, loaded in programs.items():
        if any(Path(os.path.realpath(path)) == file.real for path in loaded):
            return Host(program)
    return Host()


def _linked_frameworks(binary: Binary) -> list[str]:
    known = _FRAMEWORK_LIBRARIES.items()
    return [name for name, starts in known if any(need.startswith(starts) for need in binary.needs)]
