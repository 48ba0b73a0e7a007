"""A host is the process that loads a compiled file: Python, MATLAB or a project's program."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envlock.knowledge.frameworks import spec_of
from envlock.model.binaries import Binary
from envlock.model.facts.frameworks import FRAMEWORKS
from envlock.model.frozen import frozen
from envlock.probes import installs
from envlock.probes.loader.files import File
from envlock.probes.machine import Machine

_MATLAB_FOLDERS = ("sys/os", "bin", "extern/lib", "runtime")


@frozen
class Host:
    """A host has done these things by the time it loads a file. A program needs none."""

    program: Path | None = None
    """The program is the interpreter. Its own libraries are loaded, and its RPATH applies."""
    loaded: tuple[Path, ...] = ()
    """These files are loaded first, in this order, with all that they need."""
    preloaded: tuple[Path, ...] = ()
    """A framework supplies libraries from these folders, so those count as available."""
    opens: tuple[str, ...] = ()
    """The file asks for these libraries by name as it runs, and may do without them."""
    provides: tuple[str, ...] = ()
    """Libraries whose names start like these are loaded already, from places unknown."""
    binds_now: bool = False
    """The host looks every symbol up as it loads a file, as Python does."""
    library_path: tuple[Path, ...] = ()
    """MATLAB's launcher puts these folders ahead of LD_LIBRARY_PATH."""


def in_python(binary: Binary, python: Path | None, frameworks: Mapping[str, Host]) -> Host:
    """Return the host of a framework's own file, or of a module imported after the frameworks."""
    if binary.role == "framework":
        return replace(frameworks.get(binary.package, Host()), program=python, binds_now=True)
    linked = [frameworks[name] for name in _linked_frameworks(binary) if name in frameworks]
    folders = (folder for host in (*linked, *frameworks.values()) for folder in host.preloaded)
    loaded = tuple(path for host in linked for path in host.loaded)
    specs = (spec for spec in map(spec_of, frameworks) if spec.loads_own_libraries)
    provides = tuple(start for spec in specs for start in spec.own_libraries)
    return Host(python, loaded, tuple(dict.fromkeys(folders)), provides=provides, binds_now=True)


def is_framework_library(library: str) -> bool:
    return any(library.startswith(spec_of(known.name).own_libraries) for known in FRAMEWORKS)


def is_for_python(binary: Binary, file: File) -> bool:
    """Say whether a file is a Python module, or operators that a framework's Python API loads."""
    if file.dynamic.is_program:
        return False
    return bool(_linked_frameworks(binary)) or file.mentions(b"PyInit_")


def in_matlab(machine: Machine) -> Host | None:
    """Return MATLAB as a host, which puts its own folders and C++ runtime before all others."""
    roots = [machine.path(matlab.path) for matlab in installs.matlab(machine) if matlab.active]
    if not roots or not os.access(roots[0] / "bin/glnxa64", os.F_OK):
        return None
    folders = tuple(roots[0] / name / "glnxa64" for name in _MATLAB_FOLDERS)
    runtime = (folders[0] / "libstdc++.so.6", folders[0] / "libgcc_s.so.1")
    return Host(roots[0] / "bin/glnxa64/MATLAB", runtime, library_path=folders)


def in_program(file: File, programs: Mapping[Path, Sequence[str]]) -> Host:
    """Return the program that loads a file, given the files that each of `programs` loads."""
    for program, loaded in programs.items():
        if any(Path(os.path.realpath(path)) == file.real for path in loaded):
            return Host(program)
    return Host()


def _linked_frameworks(binary: Binary) -> list[str]:
    return [
        framework.name
        for framework in FRAMEWORKS
        if any(need.startswith(spec_of(framework.name).own_libraries) for need in binary.needs)
    ]
