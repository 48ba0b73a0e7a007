"""These rules find missing compiled files, and libraries that the loader misses or gets wrong."""

import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

from envlock.knowledge.frameworks import spec_of
from envlock.model.binaries import (
    LIBRARY_PATH,
    PRELOAD,
    Binary,
    Library,
    SearchStep,
    is_runtime_version,
)
from envlock.model.facts.driver import CUDA_STUB_LIBRARY, DRIVER_CUDA_STATUS
from envlock.model.finding_kinds import GLIBC_TOO_OLD, LIBRARY_MISSING, LIBRARY_SHADOWED
from envlock.model.findings import Finding, Judgement, Severity, StatusLine, Undetermined, error_if
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import count_of, some_of
from envlock.rules.analysis.packages import scan_of
from envlock.rules.topics import file_topic

_SUBJECT = "libraries"
_HEADLINES = {"libcudart": "CUDA runtime", "libcudnn": "cuDNN", "libnccl": "NCCL"}
_STEP_NAMES: dict[SearchStep, str] = {
    "path": "its path",
    "env-preload": PRELOAD,
    "file-preload": "/etc/ld.so.preload",
    "framework": "the framework's preloading",
    "rpath": "the RPATH of {owner}",
    "matlab": "MATLAB's library path",
    "library-path": LIBRARY_PATH,
    "runpath": "the RUNPATH of {owner}",
    "cache": "the system cache",
    "system": "a system folder",
}


def unusable_files(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    for binary in snapshot.binaries:
        where, about = _where(binary, needs), file_topic(binary.path)
        if binary.missing:
            summary = f"no file matches `{binary.path}`"
            fix = "build the project, or correct the path, which starts from the matrix's folder"
            yield LIBRARY_MISSING.finding(
                Severity.ERROR, summary, about=about, fix=fix, where=where
            )
        elif binary.error and binary.role == "framework":
            yield LIBRARY_MISSING.finding(
                Severity.WARNING,
                f"a library of {binary.package} cannot be read",
                about=about,
                evidence=[f"{binary.path}: {binary.error}"],
                fix=f"reinstall {binary.package}",
            )
        elif binary.error and binary.role == "project" and snapshot.live:
            fix = "build or copy it again, or let the `[[binary]]` path match only compiled files"
            yield Undetermined(f"{binary.path} cannot be judged", binary.error, fix)
        elif binary.error:
            yield StatusLine("binaries", f"{binary.path} is unreadable: {binary.error}", ran=False)


def wrong_libraries(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    binaries = {binary.path: binary for binary in reversed(snapshot.binaries)}
    binaries |= {binary.path: binary for binary in snapshot.binaries if binary.role == "project"}
    faults: dict[Binary, list[Library]] = {}
    for library in snapshot.libraries:
        binary = binaries.get(library.binary) or Binary(library.binary or library.needed_by)
        if not library.is_usable and _matters(library, binary, snapshot, needs):
            faults.setdefault(binary, []).append(library)
    for binary, libraries in faults.items():
        if absent := [library for library in libraries if library.path is None]:
            yield _not_found(binary, absent, snapshot, needs)
        copies: dict[str, list[Library]] = {}
        for fault in libraries:
            if fault.path is not None:
                copies.setdefault(fault.path, []).append(fault)
        yield from (_unusable(binary, path, uses, snapshot, needs) for path, uses in copies.items())


def libraries_found(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine]:
    unresolved = [binary for binary in snapshot.binaries if binary.unresolved]
    for reason in dict.fromkeys(binary.unresolved for binary in unresolved):
        names = [_label(binary) for binary in unresolved if binary.unresolved == reason]
        yield StatusLine(_SUBJECT, f"the libraries of {some_of(names)}, since {reason}", ran=False)
    loaded = [library for library in snapshot.libraries if library.binary and library.is_usable]
    if loaded:
        titled = [(_HEADLINES.get(copy.name.partition(".")[0]), copy.version) for copy in loaded]
        named = dict.fromkeys(
            f"{title} {version}" for title, version in titled if title and version
        )
        count = count_of(len(loaded), "runtime library", "runtime libraries")
        text = ": ".join(filter(None, [f"the loader finds {count}", ", ".join(named)]))
        yield StatusLine(_SUBJECT, text, unless=(GLIBC_TOO_OLD, LIBRARY_MISSING, LIBRARY_SHADOWED))


def _matters(library: Library, binary: Binary, snapshot: Snapshot, needs: Needs) -> bool:
    if library.from_driver:
        # The driver's own rules speak of an absent driver, and of a stub that every program gets.
        if library.path is None or snapshot.get(DRIVER_CUDA_STATUS) == CUDA_STUB_LIBRARY:
            return False
    elif library.path is None and library.on_demand and library.name.startswith("libnccl."):
        return needs.gpus > 1
    elif not _only_for_gpu(library, binary):
        return True
    return bool(needs.gpus or snapshot.gpus)


def _only_for_gpu(library: Library, binary: Binary) -> bool:
    """Say whether a run on the CPU does without the library."""
    return library.on_demand or (
        binary.role == "framework" and spec_of(binary.package).has_gpu_plugin
    )


def _is_fatal(library: Library, binary: Binary, snapshot: Snapshot, needs: Needs) -> bool:
    is_named = f"package.{binary.package}" in needs.matrix.fact_names()
    if binary.role == "extension" and not (is_named or _is_loaded(binary, snapshot)):
        return False
    if _only_for_gpu(library, binary):
        vital = spec_of(binary.package).falls_back_to_cpu and not library.name.startswith(
            "libnccl."
        )
        return library.certain and vital and needs.gpus > 0
    return library.certain


def _is_loaded(binary: Binary, snapshot: Snapshot) -> bool:
    """Say whether the script is sure to load a file. An extension may hold others that it skips."""
    faults = scan_of(snapshot).faults
    return any(fault.use == "used" and binary.path in fault.files for fault in faults)


def _not_found(
    binary: Binary, libraries: list[Library], snapshot: Snapshot, needs: Needs
) -> Finding:
    distinct = list({library.name: library for library in reversed(libraries)}.values())[::-1]
    evidence = []
    for library in distinct:
        evidence.append(f"{library.needed_by} needs {library.name}")
        if library.stale:
            evidence.append(f"the system cache names {library.stale}, which is gone")
        if library.better:
            evidence.append(f"{library.better} exists, but the loader does not look there")
        elif library.other:
            evidence.append(f"{library.other} is another release")
    return LIBRARY_MISSING.finding(
        error_if(any(_is_fatal(library, binary, snapshot, needs) for library in libraries)),
        f"{_label(binary)} needs {some_of([library.name for library in distinct])}, "
        "which the loader will not find",
        about=file_topic(binary.path),
        evidence=evidence,
        fix=_fix_not_found(binary, distinct),
        where=_where(binary, needs),
    )


def _fix_not_found(binary: Binary, libraries: list[Library]) -> str:
    absent = [library for library in libraries if not library.better]
    if not absent:
        command = _put_first([library.better for library in libraries])
        if all(library.stale for library in libraries):
            return f"run `sudo ldconfig`, or else `{command}`"
        return command
    names = some_of([library.name for library in absent])
    if binary.role == "framework":
        return f"reinstall {binary.package} with its GPU dependencies, or install {names}"
    if any(library.other for library in absent):
        return f"install {names}, or use a build of {_label(binary)} for the release that is here"
    return f"install {names}; if it is installed, add its folder to {LIBRARY_PATH}"


def _unusable(
    binary: Binary, path: str, uses: list[Library], snapshot: Snapshot, needs: Needs
) -> Finding:
    """Report one unusable copy. `uses` has a record for each file that the copy fails."""
    library = max(uses, key=lambda use: _is_fatal(use, binary, snapshot, needs))
    release = f" ({library.version})" if library.version else ""
    takes = "takes" if library.certain else "may take"
    evidence = [f"the loader {takes} {path}{release}, through {_route(library)}", _defect(library)]
    if library.better:
        evidence.append(f"{library.better} would do")
    shadows = library.better or library.stub
    what = "a stub" if library.stub else "a copy that it cannot use"
    is_old = not shadows and any(map(is_runtime_version, library.lacks))
    return (LIBRARY_SHADOWED if shadows else GLIBC_TOO_OLD if is_old else LIBRARY_MISSING).finding(
        error_if(_is_fatal(library, binary, snapshot, needs)),
        f"for {library.name}, {_label(binary)} {'gets' if library.certain else 'may get'} {what}",
        about=file_topic(binary.path),
        evidence=evidence,
        fix=_fix_unusable(binary, path, library),
        formerly=LIBRARY_MISSING.id if is_old else "",
        where=_where(binary, needs),
    )


def _route(library: Library) -> str:
    return _STEP_NAMES.get(library.step, "its search").format(owner=library.owner)


def _defect(library: Library) -> str:
    if library.stub:
        return "it is a stub, which serves only for linking"
    if library.error:
        return library.error
    if library.lacks:
        return f"it lacks {', '.join(library.lacks)}, which {library.needed_by} needs"
    return f"{library.needed_by} goes with release {library.wanted}"


def _fix_unusable(binary: Binary, path: str, library: Library) -> str:
    folder = str(PurePosixPath(path).parent)
    if library.step == "env-preload":
        return f"take {path} out of {PRELOAD}"
    if library.step == "library-path" and (library.better or library.stub):
        ahead = f", or {_put_first([library.better])}" if library.better else ""
        return f"take {folder} out of {LIBRARY_PATH}{ahead}"
    if library.stub and library.step in ("rpath", "runpath"):
        return f"link again without {folder} in {_route(library)}"
    if library.stub and not library.better:
        return f"remove {path}, and install the real {library.name}"
    if not library.better:
        newer = "a newer" if library.lacks else "a matching" if library.wanted else "a sound"
        return f"install {newer} {library.name}, or build {_label(binary)} on this system"
    if library.step in ("runpath", "cache", "system"):
        return _put_first([library.better])
    # Only a preload comes before an RPATH, or before MATLAB's own folders.
    return f"export {PRELOAD}={shlex.quote(library.better)}"


def _put_first(paths: list[str]) -> str:
    folders = ":".join(dict.fromkeys(str(PurePosixPath(path).parent) for path in paths))
    rest = f'"${{{LIBRARY_PATH}:+:${LIBRARY_PATH}}}"'
    return f"export {LIBRARY_PATH}={shlex.quote(folders)}{rest}"


def _label(binary: Binary) -> str:
    return binary.package or binary.path


def _where(binary: Binary, needs: Needs) -> str:
    return next((need.where for need in needs.matrix.binaries if need.path == binary.pattern), "")


RULES = (unusable_files, wrong_libraries, libraries_found)
