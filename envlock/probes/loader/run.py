"""All of a run's compiled files, each resolved in the process that would load it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envlock.model.binaries import Binary, Library
from envlock.probes.context import ProbeContext
from envlock.probes.loader import hosts, names
from envlock.probes.loader.files import File
from envlock.probes.loader.host import Host
from envlock.probes.loader.resolver import Loader, Resolution
from envlock.probes.target import find_target

_ROLES = ("framework", "project", "extension")
"""A fault that several files share is put down to the first of them, in this order."""


class Run:
    def __init__(self, context: ProbeContext, frameworks: Mapping[str, Host]) -> None:
        target = find_target(context)
        sites = target.path if target else ()
        # A framework on AMD's own wheels has their helper package load them.
        rocm = [lib for site in sites for lib in sorted(site.glob("_rocm_sdk_*/lib"))]
        self._context = context
        self._python = target.python if target else None
        self._frameworks = {
            name: replace(host, preloaded=(*host.preloaded, *rocm))
            for name, host in frameworks.items()
        }
        self._preloaded = [lib for host in self._frameworks.values() for lib in host.preloaded]
        wheels = [lib for site in sites for lib in sorted(site.glob("nvidia/*/lib"))]
        self._loader = Loader(context.machine, [*self._preloaded, *wheels])
        self._programs: dict[Path, list[str]] = {}

    def resolve(self, binaries: Sequence[Binary]) -> dict[Binary, Resolution]:
        """Programs go first, since a library that one loads gets its search path."""
        programs = {
            binary: self._resolve(binary) for binary in binaries if self._is_program(binary)
        }
        for program, resolution in programs.items():
            paths = [library.path for library in resolution.libraries if library.path]
            self._programs[self._path(program)] = paths
        by_role = sorted(
            binaries, key=lambda binary: (_ROLES.index(binary.role), binary not in programs)
        )
        return {binary: programs.get(binary) or self._resolve(binary) for binary in by_role}

    def _resolve(self, binary: Binary) -> Resolution:
        if not binary.needs:
            return Resolution()
        path = self._path(binary)
        file = self._loader.file(path)
        if not (host := self._host(binary, file) if file else Host()):
            return Resolution(unresolved="MATLAB was not found")
        resolution = self._loader.resolve(path, host)
        libraries = [replace(library, binary=binary.path) for library in resolution.libraries]
        if binary.role == "extension":
            libraries = [
                library for library in libraries if library.path or _must_be_found(library)
            ]
        elif host == Host() and not self._is_program(binary):
            libraries = [self._perhaps_preloaded(library) for library in libraries]
        return replace(resolution, libraries=libraries)

    def _host(self, binary: Binary, file: File) -> Host | None:
        if hosts.is_mex(file.path):
            return hosts.in_matlab(self._context.machine)
        if hosts.is_for_octave(file.path):
            return Host(provides=("liboct",))
        if binary.role != "project" or hosts.is_for_python(binary, file):
            return hosts.in_python(binary, self._python, self._frameworks)
        return Host() if file.is_program else hosts.in_program(file, self._programs)

    def _perhaps_preloaded(self, library: Library) -> Library:
        """Nothing says what loads a plain library. Python might, after a framework."""
        supplied = library.path is None and Path(library.better).parent in self._preloaded
        return replace(library, certain=False) if supplied else library

    def _is_program(self, binary: Binary) -> bool:
        file = self._loader.file(self._path(binary)) if binary.role == "project" else None
        return bool(file and file.is_program)

    def _path(self, binary: Binary) -> Path:
        return (self._context.request.root / binary.path).absolute()


def _must_be_found(library: Library) -> bool:
    """A package's Python code may load any other library first, from a place of its own."""
    beside = Path(library.better).parent == Path(library.needed_by).parent
    return not beside and (names.is_watched(library.name) or hosts.is_a_frameworks(library.name))
