"""These functions tell which GPU code runs on which GPU."""

import re
from collections.abc import Iterable

from envlock.knowledge.tables import read_table
from envlock.model.values import Version

_RENAMED = {(10, 1): (11, 0), (11, 0): (10, 1)}
"""CUDA 13 calls Thor 11.0, where CUDA 12 called it 10.1."""


def fitting(names: Iterable[str], capability: Version) -> list[str]:
    """Return the `sm_` and `compute_` names that run on a GPU, with the closest last."""
    found = [(arch, name) for name in names if (arch := _parse(name))]
    gpu = (capability.major, capability.minor)
    known_as = {gpu, _RENAMED.get(gpu, gpu)}
    return [name for arch, name in sorted(found) if any(_fits(*arch, alias) for alias in known_as)]


def is_exact(name: str, capability: Version) -> bool:
    arch = _parse(name)
    gpu = (capability.major, capability.minor)
    return arch is not None and arch[0] in (gpu, _RENAMED.get(gpu))


def gfx_fitting(names: Iterable[str], gfx: str) -> list[str]:
    """Return the AMD targets that run on a GPU, ignoring features such as `:xnack-`."""
    gpu = gfx.lower().partition(":")[0]
    return [name for name in names if _covers(name.lower().partition(":")[0], gpu)]


def gfx_of_override(text: str) -> str | None:
    """Return the target that a value of HSA_OVERRIDE_GFX_VERSION names: 9.0.10 is gfx90a."""
    found = re.fullmatch(r"(\d{1,2})\.(\d)\.(\d{1,2})", text.strip(), re.ASCII)
    return f"gfx{int(found[1])}{found[2]}{int(found[3]):x}" if found else None


def override_for(gfx: str) -> str:
    return f"{gfx[3:-2]}.{gfx[-2]}.{int(gfx[-1], 16)}"


def rocm_targets(rocm: Version) -> list[str] | None:
    """Return the targets that AMD lists for a ROCm release. Others may work too."""
    rows = (row for row in read_table("rocm") if Version.parse(row["rocm"]) == rocm.first(2))
    return next((row["gfx"].split() for row in rows), None)


def rocm_releases_for(gfx: str) -> list[str]:
    return [row["rocm"] for row in read_table("rocm") if gfx in row["gfx"].split()]


def _parse(name: str) -> tuple[tuple[int, int], str, str] | None:
    found = re.fullmatch(r"(sm|compute)_(\d{1,3})(\d)([af]?)", name, re.ASCII)
    return ((int(found[2]), int(found[3])), found[1], found[4]) if found else None


def _fits(code: tuple[int, int], kind: str, suffix: str, gpu: tuple[int, int]) -> bool:
    if suffix == "a":
        return code == gpu
    portable = kind == "compute" and not suffix
    return code <= gpu and (portable or code[0] == gpu[0])


def _covers(target: str, gpu: str) -> bool:
    if target == "amdgcnspirv":
        return True
    # gfx11-generic serves all of gfx11xx, and gfx10-3-generic all of gfx103x.
    generic = re.fullmatch(r"(gfx\d+)(?:-(\d))?-generic", target)
    if generic:
        return gpu[:-2] == generic[1] and generic[2] in (None, gpu[-2:-1])
    return target == gpu
