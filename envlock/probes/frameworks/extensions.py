"""Packages that bring GPU code of their own to a framework."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from envlock.model.binaries import Binary
from envlock.model.facts.frameworks import TORCH
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.probes.binaries import read_binary
from envlock.probes.frameworks.installed import editable_source, text_of
from envlock.probes.target import Distribution, Target

# These are built against a framework without declaring that they need it.
_UNDECLARED = r".*torch.*|apex|detectron2|mmcv.*|flash-attn.*|pyg-lib|nvdiffrast|.*-cuda(-.*)?"
_NOT_EXTENSIONS = r"torch|.*triton.*|(nvidia|cuda|cupy|jax|rocm)(-.*)?|tensorflow(-(gpu|cpu|rocm))?"
_NEEDS_FRAMEWORK = r"(?m)^Requires-Dist: (torch|tensorflow|jax)(?![\w-])(?!.*\bextra\b)"
_MAX_FILES = 16
"""Of one package, from the largest. GPU code makes files large."""


def read(target: Target, snapshot: Snapshot, environ: Mapping[str, str]) -> Iterator[Binary]:
    for name, distribution in target.distributions.items():
        if name == "bitsandbytes":
            paths = _bitsandbytes(distribution.info.parent / name, snapshot, environ)
            yield from (read_binary(p, role="extension", package=name) for p in paths)
        elif _may_extend(distribution):
            paths = sorted(_compiled_files(distribution), key=_size, reverse=True)[:_MAX_FILES]
            read = (read_binary(path, role="extension", package=name) for path in paths)
            yield from (b for b in read if (b.sass or b.ptx or b.gfx) and not b.opaque)


def _may_extend(distribution: Distribution) -> bool:
    """Reading every compiled file in an environment would take seconds."""
    info = distribution.info
    if re.fullmatch(_NOT_EXTENSIONS, distribution.name):
        return False
    if "Root-Is-Purelib: true" in text_of(info / "WHEEL"):
        return False
    built_here = info.suffix == ".egg-info" or (
        os.access(info / "direct_url.json", os.F_OK) and "conda" not in text_of(info / "INSTALLER")
    )
    named = re.fullmatch(_UNDECLARED, distribution.name)
    return bool(built_here or named or re.search(_NEEDS_FRAMEWORK, text_of(info / "METADATA")))


def _compiled_files(distribution: Distribution) -> list[Path]:
    """Without the libraries that auditwheel copied in beside them."""
    info = distribution.info
    recorded = re.findall(r"(?m)^([^,\n]+\.(?:so|pyd|dll)),", text_of(info / "RECORD"))
    if recorded:
        return [info.parent / name for name in recorded if ".libs/" not in name]
    root = editable_source(distribution) or info.parent
    tops = [top for top in text_of(info / "top_level.txt").split() if top.isidentifier()]
    patterns = [pattern for top in tops for pattern in (f"{top}/*", f"{top}.*")]
    found = (path for pattern in patterns for path in root.glob(pattern))
    return [path for path in found if path.suffix in (".so", ".pyd")]


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except (OSError, ValueError):
        return 0


def _bitsandbytes(folder: Path, snapshot: Snapshot, environ: Mapping[str, str]) -> list[Path]:
    """Of its libraries, the one that it would load: the nearest to torch's CUDA or ROCm."""
    hip = snapshot.get(TORCH.hip)
    platform, wanted = ("rocm", hip) if hip else ("cuda", snapshot.get(TORCH.cuda))
    if wanted is None:
        return []
    digits = r"(\d)(\d+)" if hip else r"(\d\d)(\d)"
    chosen = environ.get(f"BNB_{platform.upper()}_VERSION")
    offered = {}
    for path in folder.glob(f"libbitsandbytes_{platform}*"):
        found = re.fullmatch(rf"libbitsandbytes_{platform}{digits}\.(?:so|dll)", path.name)
        if found and chosen in (None, "", found[1] + found[2]):
            offered[Version.parse(f"{found[1]}.{found[2]}")] = path
    same = [version for version in offered if version.major == wanted.major]
    older = [version for version in same if version <= wanted.first(2)]
    # With none of the right major version, the newest stands for them in `toolkit-mismatch`.
    best = max(older, default=None) or min(same, default=None) or max(offered, default=None)
    return [offered[best]] if best else []
