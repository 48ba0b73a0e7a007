"""CUDA toolkits, ROCm and MATLAB may each be installed several times, and one copy is active.

MATLAB is only ever read from its files, since starting it takes a licence and many seconds.
"""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from envlock.model.installs import Install
from envlock.probes.context import ProbeContext
from envlock.probes.machine import Machine

_NUMBER = r"(\d{1,4}(?:\.\d{1,6}){1,2})"
_RELEASE = r"(R20\d\d[ab])"
_MATLAB_PLACES = (
    ("/usr/local/MATLAB", "R20*"),
    ("/opt/MATLAB", "R20*"),
    ("/opt/matlab", "R20*"),
    ("/Applications", "MATLAB_R20*.app"),
)


def cuda(context: ProbeContext) -> list[Install]:
    """List the toolkits. The active one has the nvcc on PATH, or is CUDA_HOME or the default."""
    machine = context.machine
    on_path = _root_of(machine, "nvcc")
    chosen = [on_path, *_from_variables(machine, "CUDA_HOME", "CUDA_PATH"), Path("/usr/local/cuda")]
    programs = machine.environ.get("PROGRAMFILES", "C:/Program Files")
    others = [
        *machine.glob("/usr/local", "cuda-*"),
        *machine.glob("/opt", "cuda*"),
        *machine.glob(Path(programs, "NVIDIA GPU Computing Toolkit/CUDA"), "v*"),
    ]
    # A relative path leads into the project, whose files are read and never run.
    runnable = {resolved(machine, root) for root in chosen + others if root and root.is_absolute()}

    def version_at(root: Path) -> str | None:
        nvcc = machine.path(root) / "bin" / ("nvcc.exe" if machine.system == "windows" else "nvcc")
        if root == on_path and (found := machine.which("nvcc")):
            nvcc = machine.path(found)
        # A folder without a compiler holds only run-time libraries, as in NVIDIA's base images.
        if not os.access(nvcc, os.X_OK):
            return None
        listed = rf'"cuda_nvcc"\s*:\s*\{{[^}}]*"version"\s*:\s*"{_NUMBER}'
        if version := _stated(machine, root / "version.json", listed):
            return version
        if root in runnable:
            output = context.run([str(nvcc), "--version"])
            if printed := re.search(rf"release [\d.]+, V{_NUMBER}", output.text):
                return printed[1]
        return _stated(machine, root / "version.txt", _NUMBER) or ""

    found = _installs(machine, "cuda", chosen, others, version_at)
    # An nvcc on PATH with no toolkit around it is a script that starts another.
    same_version = [install for install in found[1:] if install.version == found[0].version]
    if same_version and not os.access(machine.path(found[0].path) / "nvvm", os.F_OK):
        rest = [install for install in found[1:] if install != same_version[0]]
        return [replace(same_version[0], active=True), *rest]
    return found


def rocm(machine: Machine) -> list[Install]:
    named = _from_variables(machine, "ROCM_PATH", "ROCM_HOME")
    chosen = [*named, _root_of(machine, "hipcc"), Path("/opt/rocm")]

    def version_at(root: Path) -> str | None:
        files = (root / ".info" / name for name in ("version", "version-dev"))
        return next(filter(None, (_stated(machine, file, _NUMBER) for file in files)), None)

    return _installs(machine, "rocm", chosen, machine.glob("/opt", "rocm-*"), version_at)


def matlab(machine: Machine) -> list[Install]:
    """List the MATLABs. The active one is on PATH, or else MATLAB_ROOT, or else the newest."""
    named = _from_variables(machine, "MATLAB_ROOT", "MATLABROOT", "MATLAB_HOME")
    chosen = [_root_of(machine, "matlab"), *named]
    programs = machine.environ.get("PROGRAMFILES", "C:/Program Files")
    places = [*_MATLAB_PLACES, (f"{programs}/MATLAB", "R20*")]
    places += [(f"{home}/MATLAB", "R20*") for home in _from_variables(machine, "HOME")]
    others = [root for folder, pattern in places for root in machine.glob(folder, pattern)]
    release_at = partial(_matlab_release, machine)
    found = _installs(machine, "matlab", chosen, others, release_at)
    # A script on PATH may start any of them, unless a variable says which.
    wrapper = machine.which("matlab")
    if wrapper and len(found) != 1 and not any(root and release_at(root) for root in chosen):
        inactive = [replace(install, active=False) for install in found]
        return [Install("matlab", "", str(wrapper), active=True), *inactive]
    return found


def _matlab_release(machine: Machine, root: Path) -> str | None:
    """Read the release from VersionInfo.xml, or before R2017a from a toolbox or the name."""
    files = {"VersionInfo.xml": r"<release>\s*", "toolbox/matlab/general/Contents.m": r"\("}
    for name, before in files.items():
        if release := _stated(machine, root / name, before + _RELEASE):
            return release
    launchers = (machine.path(root) / "bin" / name for name in ("matlab", "matlab.exe"))
    named = re.search(_RELEASE, root.name)
    return named[1] if named and any(os.access(path, os.F_OK) for path in launchers) else None


def _installs(
    machine: Machine,
    product: str,
    chosen: Iterable[Path | None],
    others: Iterable[Path],
    version_at: Callable[[Path], str | None],
) -> list[Install]:
    """List a product's copies. The first of `chosen` is active, or else the newest of `others`.

    `version_at` gives None where the product is not, and "" where it states no version.
    """

    def found_in(roots: Iterable[Path | None]) -> dict[Path, str]:
        distinct = dict.fromkeys(resolved(machine, root) for root in roots if root)
        return {root: v for root in distinct if (v := version_at(root)) is not None}

    preferred = found_in(chosen)
    rest = found_in(root for root in others if resolved(machine, root) not in preferred)
    newest_first = sorted(rest.items(), key=lambda item: _natural(item[1]), reverse=True)
    return [
        Install(product, version, str(root), active=position == 0)
        for position, (root, version) in enumerate([*preferred.items(), *newest_first])
    ]


def resolved(machine: Machine, path: Path) -> Path:
    real = Path(os.path.realpath(machine.path(path)))
    if machine.root is None:
        return real
    return "/" / real.relative_to(machine.root) if real.is_relative_to(machine.root) else path


def _root_of(machine: Machine, program: str) -> Path | None:
    """Return the folder above the `bin` that a program on PATH really lies in."""
    found = machine.which(program)
    return resolved(machine, found).parent.parent if found else None


def _from_variables(machine: Machine, *names: str) -> list[Path]:
    return [Path(value) for name in names if (value := machine.environ.get(name))]


def _stated(machine: Machine, path: Path, pattern: str) -> str | None:
    found = re.search(pattern, machine.text_or_none(path) or "")
    return found[1] if found else None


def _natural(version: str) -> list[tuple[int, str]]:
    return [(int(number), letter) for number, letter in re.findall(r"(\d+)([ab]?)", version)]
