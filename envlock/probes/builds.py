"""The frameworks' and the project's compiled files, and the libraries that each would load."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from envlock.model.binaries import Binary, Library
from envlock.model.facts import Reading
from envlock.model.facts.frameworks import CUDNN_VERSION, NCCL_VERSION
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version
from envlock.probes import binaries, frameworks
from envlock.probes.context import ProbeContext
from envlock.probes.loader import names
from envlock.probes.loader.resolver import NO_GLIBC, Loader, Resolution
from envlock.probes.loader.run import Run

_VERSIONS = {"libcudnn": CUDNN_VERSION, "libnccl": NCCL_VERSION}


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    framework_hosts = frameworks.probe(context, snapshot)
    snapshot.binaries += binaries.read_named(context.request)
    present = [binary for binary in snapshot.binaries if not (binary.missing or binary.error)]
    if not present:
        snapshot.facts.update(_system_versions(Loader(context.machine)))
        return
    resolved = Run(context, framework_hosts).resolve(present)
    snapshot.libraries += _worth_recording(resolved)
    snapshot.facts.update(_loaded_versions(resolved))
    snapshot.binaries[:] = [
        _completed(binary, resolved[binary], context.request.root) if binary in resolved else binary
        for binary in snapshot.binaries
    ]


def _worth_recording(resolved: Mapping[Binary, Resolution]) -> list[Library]:
    """The runtime libraries, and any other that is missing or unfit."""
    kept: dict[tuple[str | None, ...], Library] = {}
    for binary in _loaded_ones(resolved):
        for library in resolved[binary].libraries:
            if not library.sound:
                kept.setdefault((library.name, library.path, library.needed_by), library)
            elif names.is_watched(library.name):
                # Each framework is judged against the cuDNN that it gets.
                owner = binary.package if binary.role == "framework" else ""
                shared = any(key[:2] == (library.name, library.path) for key in kept)
                if owner or not shared:
                    kept.setdefault((library.name, library.path, owner), library)
    return list(kept.values())


def _loaded_ones(resolved: Mapping[Binary, Resolution]) -> list[Binary]:
    """Of files that stand in for each other, the one with the fewest faults."""

    def faults(binary: Binary) -> int:
        return sum(
            not (library.sound or library.from_driver) for library in resolved[binary].libraries
        )

    groups: dict[object, list[Binary]] = {}
    for binary in resolved:
        groups.setdefault(binary.alternatives or binary, []).append(binary)
    return [min(group, key=faults) for group in groups.values()]


def _completed(binary: Binary, resolution: Resolution, root: Path) -> Binary:
    """With what its libraries tell: a build is CPU-only if none of them leads to a GPU either."""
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
