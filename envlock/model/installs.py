"""These records say what software is installed, which build it is and where it came from."""

import re
from typing import NamedTuple

from envlock.model.frozen import frozen
from envlock.model.values import Version

PYTORCH_INDEX = "https://download.pytorch.org/whl"
UNKNOWN_CHANGES = "unknown"
_ON_PYTORCH_INDEX = ("torch", "torchvision", "torchaudio", "torchtext", "torchao", "xformers")
_TAG = r"""(?x)
      [+.]cu (?P<cu>\d{2,3})(?!\d)                              # +cu92, +pt20.cu121
    | \+cuda (?P<cuda>1\d)\d?(?!\d) (\.cudnn(?P<cudnn>\d\d))?  # +cuda111, +cuda11.cudnn86
    | \+rocm (?P<hip>\d{1,3}(\.\d{1,3})?) (\.\d+)*              # +rocm6.2, +rocm5.4.2
    | \+ (?P<device>cpu|xpu)                                    # +cpu"""


class BuildTag(NamedTuple):
    """A version's local tag says what the package was built for."""

    cuda: Version | None = None
    cudnn: Version | None = None
    hip: Version | None = None
    device: str = ""
    """The device of a build without CUDA or ROCm is `cpu` or `xpu`."""
    variant: str = ""
    """A tag that holds nothing else, such as `cu121`, names a folder of the makers' index."""


@frozen
class Install:
    """A machine may have several installations of a toolkit or of MATLAB."""

    product: str
    """The product is `cuda`, `rocm` or `matlab`."""
    version: str
    path: str
    active: bool = False


@frozen
class PackageSource:
    """A source says where a package came from, without credentials. One from an index has none."""

    package: str
    kind: str
    """The kind is `conda`, `git`, `url`, `path`, `editable`, or `develop` for an egg-link."""
    location: str = ""
    """The location is a channel, a repository, an address or a path. Where conda's export names
    only the environment's channels, it is all of them, with commas between."""
    revision: str = ""
    """The revision is a git commit or a conda build string."""
    name: str = ""
    """conda may call the package by another name: its `pytorch` provides `torch`."""
    subdirectory: str = ""
    commit: str = ""
    """An editable package's checkout is at this commit. The project's own repository has none."""
    changes: str = ""
    """The changes to that checkout's tracked files have this digest, or are `unknown`."""

    @property
    def is_editable(self) -> bool:
        return self.kind in ("editable", "develop")

    @property
    def channel_prefix(self) -> str:
        """Give what ties a conda requirement to the package's channel, if that is known."""
        return f"{self.location}::" if self.location and "," not in self.location else ""

    @property
    def is_local(self) -> bool:
        return self.is_editable or self.kind == "path"

    @property
    def is_modified(self) -> bool:
        """The checkout is known to differ from its commit."""
        return self.changes not in ("", UNKNOWN_CHANGES)


def pip_pin(package: str, version: Version, source: PackageSource | None) -> list[str]:
    """Return pip's arguments for exactly this package."""
    if source is None or source.kind == "conda":
        return [f"{package}=={version}"]
    location = source.location
    if source.is_local:
        local = location if re.match(r"[./~$]|\w:", location) else f"./{location}"
        return ["-e", local] if source.is_editable else [local]
    address = f"git+{location}@{source.revision}" if source.kind == "git" else location
    inside = [f"subdirectory={source.subdirectory}"] if source.subdirectory else []
    if address.startswith("git+file:"):
        # After `NAME @`, pip before 24.1 refuses an address that has no host.
        return [f"{address}#{'&'.join([f'egg={package}', *inside])}"]
    return ["#".join([f"{package} @ {address}", *inside])]


def conda_pin(version: Version, source: PackageSource) -> str:
    build = f"={source.revision}" if source.revision else ""
    return f"{source.channel_prefix}{source.name or source.package}={version}{build}"


def build_tag(version: Version) -> BuildTag:
    found = re.search(_TAG, version.suffix)
    if found is None:
        return BuildTag()
    # The last digit is the minor version: `121` is 12.1.
    cu, cudnn = (digits and f"{digits[:-1]}.{digits[-1]}" for digits in found.group("cu", "cudnn"))
    texts = (cu or found["cuda"], cudnn, found["hip"])
    cuda, cudnn, hip = (Version.parse(text) if text else None for text in texts)
    is_whole = found[0].startswith("+") and found.end() == len(version.suffix) and not found["cuda"]
    return BuildTag(cuda, cudnn, hip, found["device"] or "", found[0][1:] if is_whole else "")


def release_stage(version: Version) -> str:
    """Return `dev` for a nightly, the marker of a pre-release such as `a0`, or nothing."""
    from packaging.version import InvalidVersion, parse

    try:
        parsed = parse(version.text)
    except InvalidVersion:
        return ""
    return "dev" if parsed.is_devrelease else "".join(map(str, parsed.pre or ()))


def own_index(package: str, version: Version) -> str | None:
    """Return the index of a PyTorch build with a local tag, since PyPI takes no such version."""
    variant = build_tag(version).variant
    if not (variant and package in _ON_PYTORCH_INDEX):
        return None
    return f"{PYTORCH_INDEX}/{'nightly/' if release_stage(version) == 'dev' else ''}{variant}"
