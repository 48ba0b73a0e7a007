"""What a framework's reader finds, and the ways to read an installed package's files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from envlock.model.binaries import Binary
from envlock.model.values import Unknown, Version
from envlock.probes.binaries import read_binary
from envlock.probes.loader.host import Host
from envlock.probes.target import Distribution, Target, read_head

NOT_STATED = Unknown("its files do not state it")
_MAX_TEXT_LENGTH = 8 * 2**20

Stated = Version | Unknown | None


@dataclass(frozen=True)
class Installed:
    """The defaults are those of a CPU build."""

    version: Stated
    cuda: Stated = None
    hip: Stated = None
    archs: tuple[str, ...] | Unknown | None = None
    cudnn: Stated = None
    nccl: Stated = None
    binary: Binary | None = None
    """The one file whose GPU code decides whether the framework runs."""
    host: Host = field(default_factory=Host)

    @classmethod
    def unreadable(cls, version: Stated, path: Path) -> Installed:
        unknown = Unknown(f"cannot read {path.name}")
        return cls(version, unknown, unknown, unknown, unknown, unknown)


def find_package(target: Target, name: str) -> Path | None:
    """The folder that `import NAME` would load. What an uninstall left behind is not one."""
    folders = (folder / name for folder in target.path)
    if found := next(
        (folder for folder in folders if os.access(folder / "__init__.py", os.F_OK)), None
    ):
        return found
    distribution = target.distributions.get(name)
    source = editable_source(distribution) if distribution else None
    return source / name if source and (source / name).is_dir() else None


def editable_source(distribution: Distribution) -> Path | None:
    """The checkout that `pip install -e` points at."""
    origin = text_of(distribution.info / "direct_url.json")
    found = re.search(r'"url":\s*"file://([^"]+)"', origin)
    if not (found and re.search(r'"editable":\s*true', origin)):
        return None
    from urllib.request import url2pathname

    return Path(url2pathname(found[1]))


def text_of(path: Path) -> str:
    return read_head(path, _MAX_TEXT_LENGTH)


def version_after(pattern: str, text: str) -> Version | Unknown:
    """The version that follows a pattern, which may be quoted."""
    found = re.search(rf"""(?:{pattern})\s*['"]?(\d{{1,9}}(?!\d)[\w.+-]*)""", text, re.M | re.A)
    try:
        return Version.parse(found[1]) if found else NOT_STATED
    except ValueError:
        return NOT_STATED


def first_known(*values: Version | Unknown) -> Version | Unknown:
    return next((value for value in values if isinstance(value, Version)), NOT_STATED)


def distribution_like(target: Target, pattern: str) -> Distribution | None:
    """Of several, the last by name, which has the newest CUDA."""
    names = [name for name in target.distributions if re.fullmatch(pattern, name)]
    return target.distributions[max(names)] if names else None


def version_of(distribution: Distribution | None) -> Version | Unknown:
    return version_after("^", distribution.version if distribution else "")


def required_version(distribution: Distribution | None, library: str) -> Version | Unknown:
    """The version, or the lowest, of one of NVIDIA's wheels that a package asks for."""
    metadata = text_of(distribution.info / "METADATA") if distribution else ""
    found = version_after(rf"^Requires-Dist: nvidia[-_]{library}[-_]cu\d+[^;\n]*?[=>~]=", metadata)
    return found.first(3) if isinstance(found, Version) else found


def first_binary(package: str, paths: Iterable[Path]) -> Binary | None:
    path = next((path for path in paths if os.access(path, os.F_OK)), None)
    return read_binary(path, role="framework", package=package) if path else None


def archs_in(binary: Binary | None) -> tuple[str, ...] | Unknown:
    listed = (*binary.sass, *binary.ptx, *binary.gfx) if binary and not binary.opaque else ()
    return listed or Unknown(binary.error if binary and binary.error else "its code is not listed")


def nvidia_folders(target: Target) -> tuple[Path, ...]:
    """Where NVIDIA's wheels put their libraries, in the order of the import path."""
    return tuple(lib for folder in target.path for lib in sorted(folder.glob("nvidia/*/lib")))


def cudnn_and_nccl(cudnn: Stated) -> tuple[str, ...]:
    """The names by which a framework opens those two as it runs."""
    named = [f"libcudnn.so.{cudnn.major}"] if isinstance(cudnn, Version) else []
    return (*named, "libnccl.so.2")
