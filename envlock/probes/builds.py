"""The builds probe reads the run's compiled files, and finds the libraries that each would load."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from envlock.model.binaries import Binary, Library
from envlock.model.facts import Reading
from envlock.model.facts.frameworks import CUDNN_VERSION, NCCL_VERSION
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version
from envlock.probes import binaries, frameworks, math_libraries
from envlock.probes.context import ProbeContext
from envlock.probes.loader import host as hosts
from envlock.probes.loader import names
from envlock.probes.loader.files import File
from envlock.probes.loader.host import Host
from envlock.probes.loader.resolver import NO_GLIBC, Loader, Resolution
from envlock.probes.target_search import find_target

_VERSIONS = {"libcudnn": CUDNN_VERSION, "libnccl": NCCL_VERSION}
_ROLES = ("framework", "project", "extension")
"""A fault that several files share is put down to the first of them, in this order."""


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    framework_hosts = frameworks.probe(context, snapshot)
    snapshot.facts.update(math_libraries.read(context.machine, find_target(context)))
    snapshot.binaries += binaries.read_named(context.request)
    present = [binary for binary in snapshot.binaries if not (binary.missing or binary.error)]
    if not present:
        snapshot.facts.update(_system_versions(Loader(context.machine)))
        return
    resolved = _RunResolver(context, framework_hosts).resolve(present)
    snapshot.libraries += _worth_recording(resolved)
    snapshot.facts.update(_loaded_versions(resolved))
    snapshot.binaries[:] = [
        _completed(binary, resolved[binary], context.request.root) if binary in resolved else binary
        for binary in snapshot.binaries
    ]


def _worth_recording(resolved: Mapping[Binary, Resolution]) -> list[Library]:
    """Return the runtime libraries, and any other that is missing or unusable."""
    kept: dict[tuple[str | None, ...], Library] = {}
    for binary in _loaded_binaries(resolved):
        for library in resolved[binary].libraries:
            if not library.is_usable:
                kept.setdefault((library.name, library.path, library.needed_by), library)
            elif names.is_watched(library.name):
                # Each framework is judged against the cuDNN that it gets.
                owner = binary.package if binary.role == "framework" else ""
                shared = any(key[:2] == (library.name, library.path) for key in kept)
                if owner or not shared:
                    kept.setdefault((library.name, library.path, owner), library)
    return list(kept.values())


def _loaded_binaries(resolved: Mapping[Binary, Resolution]) -> list[Binary]:
    """Return the binaries, with only the least faulty of those that stand in for each other."""

    def faults(binary: Binary) -> int:
        libraries = resolved[binary].libraries
        return sum(not (library.is_usable or library.from_driver) for library in libraries)

    groups: dict[object, list[Binary]] = {}
    for binary in resolved:
        groups.setdefault(binary.alternatives or binary, []).append(binary)
    return [min(group, key=faults) for group in groups.values()]


def _completed(binary: Binary, resolution: Resolution, root: Path) -> Binary:
    """Add what the libraries show: a build is CPU-only if none of them leads to a GPU."""
    binary = replace(binary, unresolved=resolution.unresolved)
    if binary.role != "project" or binary.uses_gpu is not None:
        return binary
    libraries = resolution.libraries
    if any(names.is_for_gpu(library.name) for library in libraries):
        return replace(binary, uses_gpu=True)
    paths = [library.path for library in libraries if not names.is_basic(library.name)]
    if not libraries or None in paths:
        return binary
    files = [root / binary.path, *(Path(path) for path in paths if path)]
    return binary if any(map(binaries.may_reach_gpu, files)) else replace(binary, uses_gpu=False)


def _loaded_versions(resolved: Mapping[Binary, Resolution]) -> Iterator[Reading]:
    loaded = [library for resolution in resolved.values() for library in resolution.libraries]
    unresolved = next(filter(None, (binary.unresolved for binary in resolved.values())), "")
    for stem, fact in _VERSIONS.items():
        uses = [library for library in loaded if names.stem(library.name) == stem]
        if copy := next((library for library in uses if library.path), None):
            yield Reading(fact.name, _version(copy))
        elif not uses and unresolved:
            yield fact.unknown(unresolved)
        elif not uses and any(binary.role == "framework" and binary.sass for binary in resolved):
            yield fact.unknown("the framework links to none, and may have one built in")
        else:
            yield fact.absent()


def _system_versions(loader: Loader) -> Iterator[Reading]:
    for stem, fact in _VERSIONS.items():
        if not loader.system:
            yield fact.unknown(NO_GLIBC)
        else:
            copy = loader.installed(stem)
            yield Reading(fact.name, _version(copy) if copy else None)


def _version(copy: Library) -> Version | Unknown:
    return copy.version or Unknown(f"{copy.path} does not state its version")


class _RunResolver:
    """A run resolver resolves each compiled file in the process that would load it."""

    def __init__(self, context: ProbeContext, framework_hosts: Mapping[str, Host]) -> None:
        target = find_target(context)
        sites = target.path if target else ()
        # A framework on AMD's own wheels has their helper package load them.
        rocm = [lib for site in sites for lib in sorted(site.glob("_rocm_sdk_*/lib"))]
        self._context = context
        self._python = target.python if target else None
        self._frameworks = {
            name: replace(host, preloaded=(*host.preloaded, *rocm))
            for name, host in framework_hosts.items()
        }
        self._preloaded = [lib for host in self._frameworks.values() for lib in host.preloaded]
        wheels = [lib for site in sites for lib in sorted(site.glob("nvidia/*/lib"))]
        self._loader = Loader(context.machine, [*self._preloaded, *wheels])
        self._programs: dict[Path, list[str]] = {}

    def resolve(self, files: Sequence[Binary]) -> dict[Binary, Resolution]:
        """Resolve programs first, since a library that one loads gets its search path."""
        programs = {binary: self._resolve(binary) for binary in filter(self._is_program, files)}
        for program, resolution in programs.items():
            paths = [library.path for library in resolution.libraries if library.path]
            self._programs[self._path(program)] = paths
        by_role = sorted(files, key=lambda file: (_ROLES.index(file.role), file not in programs))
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
            libraries = list(filter(_is_reported, libraries))
        elif host == Host() and not self._is_program(binary):
            libraries = [self._perhaps_preloaded(library) for library in libraries]
        return replace(resolution, libraries=libraries)

    def _host(self, binary: Binary, file: File) -> Host | None:
        if file.path.suffix.lower() in (".mexa64", ".mexglx"):
            return hosts.in_matlab(self._context.machine)
        if file.path.suffix.lower() in (".mex", ".oct"):
            return Host(provides=("liboct",))
        if binary.role != "project" or hosts.is_for_python(binary, file):
            return hosts.in_python(binary, self._python, self._frameworks)
        return Host() if file.dynamic.is_program else hosts.in_program(file, self._programs)

    def _perhaps_preloaded(self, library: Library) -> Library:
        """Doubt a missing copy that a framework has: Python may load a plain library after it."""
        supplied = library.path is None and Path(library.better).parent in self._preloaded
        return replace(library, certain=False) if supplied else library

    def _is_program(self, binary: Binary) -> bool:
        file = self._loader.file(self._path(binary)) if binary.role == "project" else None
        return bool(file and file.dynamic.is_program)

    def _path(self, binary: Binary) -> Path:
        return (self._context.request.root / binary.path).absolute()


def _is_reported(library: Library) -> bool:
    """Say whether an extension's library counts. Its Python code may load others by itself."""
    if library.path:
        return True
    beside = Path(library.better).parent == Path(library.needed_by).parent
    is_expected = names.is_watched(library.name) or hosts.is_framework_library(library.name)
    return is_expected and not beside
