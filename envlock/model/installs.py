"""Software that is installed on the machine."""

from __future__ import annotations

import re
from dataclasses import dataclass

from envlock.model.values import Version

_PYTORCH_INDEX = ("torch", "torchvision", "torchaudio", "torchtext", "torchao", "xformers")


@dataclass(frozen=True)
class Install:
    """One of possibly several installations of a toolkit or of MATLAB."""

    product: str
    """`cuda`, `rocm` or `matlab`."""
    version: str
    path: str
    active: bool = False


@dataclass(frozen=True)
class PackageSource:
    """Where a package came from, without credentials. One from an index has none."""

    package: str
    kind: str
    """`conda`, `git`, `url`, `path` or `editable`."""
    location: str = ""
    """The channel, repository, address or path."""
    revision: str = ""
    """A git commit, or a conda build string."""
    name: str = ""
    """What conda calls it, where that differs: its `pytorch` provides `torch`."""
    subdirectory: str = ""


def pip_pin(package: str, version: Version, origin: PackageSource | None) -> list[str]:
    """pip's arguments for exactly this package."""
    if origin is None or origin.kind == "conda":
        return [f"{package}=={version}"]
    if origin.kind in ("path", "editable"):
        local = (
            origin.location if re.match(r"[./~$]|\w:", origin.location) else f"./{origin.location}"
        )
        return ["-e", local] if origin.kind == "editable" else [local]
    address = (
        f"git+{origin.location}@{origin.revision}" if origin.kind == "git" else origin.location
    )
    inside = [f"subdirectory={origin.subdirectory}"] * bool(origin.subdirectory)
    if address.startswith("git+file:"):
        # After `NAME @`, pip before 24.1 refuses an address that has no host.
        return [f"{address}#{'&'.join([f'egg={package}', *inside])}"]
    return ["#".join([f"{package} @ {address}", *inside])]


def conda_pin(version: Version, origin: PackageSource) -> str:
    channel = f"{origin.location}::" if origin.location else ""
    build = f"={origin.revision}" if origin.revision else ""
    return f"{channel}{origin.name or origin.package}={version}{build}"


def own_index(package: str, version: Version) -> str | None:
    """PyPI takes no version with a local tag; PyTorch's builds that have one are on its index."""
    tag = re.search(r"\+(cpu|cu\d+|rocm[\d.]+|xpu)$", version.suffix)
    if not (tag and package in _PYTORCH_INDEX):
        return None
    nightly = "nightly/" if ".dev" in version.suffix else ""
    return f"https://download.pytorch.org/whl/{nightly}{tag[1]}"
