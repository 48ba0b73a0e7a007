"""The run's BLAS and OpenMP libraries are named from the files on disk, and none is loaded."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from envlock.model.facts import Fact, Reading
from envlock.model.facts.host import BLAS_LIBRARIES, OPENMP_LIBRARIES
from envlock.probes.listing import exists, names_in
from envlock.probes.loader.system import System, system_of
from envlock.probes.machine import Machine
from envlock.probes.target import Target


class _Kind(NamedTuple):
    fact: Fact[tuple[str, ...]]
    pattern: str
    """The names of its files match this."""
    in_conda: tuple[str, ...]
    """conda points these files at the variant that is installed."""
    user: str
    soname: str
    """A build of the package `user` that brings no copy gets the system's under this name."""


_KINDS = (
    _Kind(
        BLAS_LIBRARIES,
        r"(lib)?((scipy_)?openblas|c?blas\b|blis|mkl_rt|flexiblas|[st]?atlas|armpl|nvpl_blas)",
        ("lib/libblas.so.3", "lib/libblas.3.dylib", "Library/bin/libblas.dll", "lib/libmkl_rt.so"),
        "numpy",
        "libblas.so.3",
    ),
    _Kind(
        OPENMP_LIBRARIES,
        r"(lib)?(gomp|iomp5(md)?|omp|vcomp\d+)\b",
        ("lib/libgomp.so.1", "lib/libiomp5.so", "lib/libomp.dylib", "Library/bin/libiomp5md.dll"),
        "torch",
        "libgomp.so.1",
    ),
)
_WHEELS = {"numpy": "numpy", "scipy": "scipy", "torch": "torch", "scikit-learn": "sklearn"}
"""Each of these packages, with the name that it is imported by, may bring its own copies."""


def read(machine: Machine, target: Target | None) -> Iterator[Reading]:
    if target and not target.version:
        return
    system = system_of(machine)
    files = list(_bundled(target)) if target else []
    files += [("preload", _found(system, name)) for name, _ in system.preloads] if system else []
    for kind in _KINDS:
        matches = re.compile(kind.pattern).match
        own = [(owner, path) for owner, path in files if matches(os.path.basename(path))]  # noqa: PTH119
        owners = {owner for owner, _ in own}
        if target and kind.user not in owners:
            own += _outside_wheels(kind, target, system)
        entries = sorted({_entry(owner, path) for owner, path in own if exists(path)})
        yield Reading(kind.fact.name, tuple(entries) or None)


def _bundled(target: Target) -> Iterator[tuple[str, str]]:
    """Yield the files in the folders where auditwheel, delocate and PyTorch put libraries."""
    for package, module in _WHEELS.items():
        if folder := target.folder_of(module):
            beside = folder.with_name(f"{package.replace('-', '_')}.libs")
            inside = ("lib",) if package == "torch" else (".libs", ".dylibs")
            for place in (beside, *(folder / name for name in inside)):
                yield from ((package, f"{place}{os.sep}{name}") for name in names_in(place))


def _outside_wheels(kind: _Kind, target: Target, system: System | None) -> list[tuple[str, str]]:
    links = (str(target.prefix / name) for name in kind.in_conda if target.kind == "conda")
    if found := [("conda", link) for link in links if exists(link)]:
        return found
    if system and target.folder_of(kind.user):
        return [("system", _found(system, kind.soname))]
    return []


def _found(system: System, name: str) -> str:
    """Return the file that the loader would take for a name, or "" if there is none."""
    if "/" in name:
        return name
    on_path = (f"{folder}/{name}" for folder in system.library_path if folder)
    return next(filter(exists, on_path), "") or next(iter(system.cached(name, system.cpu)), "")


def _entry(owner: str, path: str) -> str:
    """Name a file without its folder, which is private. Its size tells one build from another."""
    real = Path(os.path.realpath(path))
    # Debian's alternatives share one file name, and differ in their folders.
    is_alternative = real.is_relative_to("/usr/lib") and real.name.startswith("libblas")
    name = f"{real.parent.name}/{real.name}" if is_alternative else real.name
    return f"{owner}:{name}:{real.stat().st_size}"
