"""Frameworks and their extensions are read from disk, and never imported."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from envlock.knowledge.frameworks import Installed, Metadata, archs_in, spec_of, version_after
from envlock.model.binaries import Binary
from envlock.model.facts.frameworks import FRAMEWORKS, TORCH
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version
from envlock.probes.binaries import find_string, read_binary
from envlock.probes.context import ProbeContext
from envlock.probes.distributions import Distribution
from envlock.probes.listing import read_head
from envlock.probes.loader.host import Host
from envlock.probes.python import read_direct_url
from envlock.probes.target import Target
from envlock.probes.target_search import find_target

_UNDECLARED = r"""(?x)  # These are built against a framework without declaring that they need it.
    .*torch.* | .*-cuda(-.*)?  # pytorch3d, tiny-cuda-nn
    | apex | detectron2 | mmcv.* | flash-attn.* | pyg-lib | nvdiffrast"""
_NAMES = "|".join(f.name for f in FRAMEWORKS if spec_of(f.name).has_extensions)
_NOT_EXTENSIONS = rf"""(?x) {_NAMES} | tensorflow-(gpu|cpu|rocm)  # torch, tensorflow-gpu
    | .*triton.* | (nvidia|cuda|cupy|jax|rocm)(-.*)?  # pytorch-triton, nvidia-cublas-cu12"""
_NEEDS_FRAMEWORK = rf"(?m)^Requires-Dist: ({_NAMES})(?![\w-])(?!.*\bextra\b)"
_MAX_TEXT_LENGTH = 8 * 2**20
_MAX_FILES = 16
"""A package's largest files are read, since GPU code makes files large."""


def probe(context: ProbeContext, snapshot: Snapshot) -> dict[str, Host]:
    """Record the frameworks, and return what each has loaded by the time that its GPU code is."""
    target = find_target(context)
    hosts = {}
    for framework in FRAMEWORKS:
        files = _TargetFiles(target, framework.name) if target else None
        if target and not target.path:
            reason = "the Python's packages cannot be listed"
            snapshot.facts.update(fact.unknown(reason) for fact in framework.facts)
        elif files and (folder := files.package(framework.name)):
            installed = spec_of(framework.name).read(files, folder)
            for fact in framework.facts:
                snapshot.facts[fact] = getattr(installed, fact.name.partition(".")[2])
            if installed.binary:
                snapshot.binaries.append(installed.binary)
            hosts[framework.name] = _host(framework.name, installed)
        else:
            snapshot.facts.update(fact.absent() for fact in framework.facts)
    if target and hosts:
        snapshot.binaries += _extensions(target, snapshot, context.machine.environ)
    return hosts


def _host(name: str, installed: Installed) -> Host:
    opens: tuple[str, ...] = ()
    if spec_of(name).falls_back_to_cpu and installed.cuda is not None:
        opens = ("libnccl.so.2",)
        if isinstance(installed.cudnn, Version):
            opens = (f"libcudnn.so.{installed.cudnn.major}", *opens)
    return Host(loaded=installed.loaded, preloaded=installed.preloaded, opens=opens)


def _text(path: Path) -> str:
    return read_head(path, _MAX_TEXT_LENGTH)


class _TargetFiles:
    """A framework's `read` gets this implementation of `Files`."""

    text = staticmethod(_text)

    def __init__(self, target: Target, framework: str) -> None:
        self.prefix, self._target, self._framework = target.prefix, target, framework

    def glob(self, pattern: str, *folders: Path) -> tuple[Path, ...]:
        roots = folders or self._target.path
        return tuple(path for root in roots for path in sorted(root.glob(pattern)))

    def package(self, name: str) -> Path | None:
        if folder := self._target.folder_of(name):
            return folder
        distribution = self._target.distributions.get(name)
        source = _editable_source(distribution) if distribution else None
        return source / name if source and (source / name).is_dir() else None

    def metadata(self, pattern: str) -> Metadata:
        names = [name for name in self._target.distributions if re.fullmatch(pattern, name)]
        if not names:
            return Metadata()
        last = self._target.distributions[max(names)]
        return Metadata(last.name, version_after("^", last.version), _text(last.info / "METADATA"))

    def binary(self, paths: Iterable[Path]) -> Binary | None:
        path = next((path for path in paths if os.access(path, os.F_OK)), None)
        return read_binary(path, role="framework", package=self._framework) if path else None

    def string(self, path: Path, start: str) -> str:
        return find_string(path, ".rodata", start.encode()) or ""


def _editable_source(distribution: Distribution) -> Path | None:
    """Return the checkout that `pip install -e` points at."""
    site = distribution.info.parent
    source = read_direct_url(distribution, site)
    return site / source.location if source and source.is_editable else None


def _extensions(target: Target, snapshot: Snapshot, environ: Mapping[str, str]) -> Iterator[Binary]:
    for name, distribution in target.distributions.items():
        if name == "bitsandbytes":
            paths = _bitsandbytes(distribution.info.parent / name, snapshot, environ)
            yield from (read_binary(path, role="extension", package=name) for path in paths)
        elif _may_extend(distribution):
            paths = sorted(_compiled_files(distribution), key=_size, reverse=True)[:_MAX_FILES]
            read = (read_binary(path, role="extension", package=name) for path in paths)
            yield from (file for file in read if not isinstance(archs_in(file), Unknown))


def _may_extend(distribution: Distribution) -> bool:
    """Tell which packages are worth reading, since reading all would take seconds."""
    info = distribution.info
    if re.fullmatch(_NOT_EXTENSIONS, distribution.name):
        return False
    if "Root-Is-Purelib: true" in _text(info / "WHEEL"):
        return False
    built_here = info.suffix != ".dist-info" or (
        os.access(info / "direct_url.json", os.F_OK) and "conda" not in _text(info / "INSTALLER")
    )
    named = re.fullmatch(_UNDECLARED, distribution.name)
    return bool(built_here or named or re.search(_NEEDS_FRAMEWORK, _text(info / "METADATA")))


def _compiled_files(distribution: Distribution) -> list[Path]:
    """Return a package's compiled files, without the libraries that auditwheel copied in."""
    info = distribution.info
    recorded = re.findall(r"(?m)^([^,\n]+\.(?:so|pyd|dll)),", _text(info / "RECORD"))
    if recorded:
        return [info.parent / name for name in recorded if ".libs/" not in name]
    root = _editable_source(distribution) or info.parent
    tops = [top for top in _text(info / "top_level.txt").split() if top.isidentifier()]
    patterns = [pattern for top in tops for pattern in (f"{top}/*", f"{top}.*")]
    found = (path for pattern in patterns for path in root.glob(pattern))
    return [path for path in found if path.suffix in (".so", ".pyd")]


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except (OSError, ValueError):
        return 0


def _bitsandbytes(folder: Path, snapshot: Snapshot, environ: Mapping[str, str]) -> list[Path]:
    """Return the library that bitsandbytes would load: the nearest to torch's CUDA or ROCm."""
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
