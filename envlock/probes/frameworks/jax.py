"""JAX, whose GPU support is a plug-in or, before 0.4.31, could be a build of jaxlib."""

from __future__ import annotations

import re
from pathlib import Path

from envlock.model.values import Version
from envlock.probes.frameworks import installed as files
from envlock.probes.frameworks.installed import NOT_STATED, Installed
from envlock.probes.loader.host import Host
from envlock.probes.target import Target


def read(target: Target, folder: Path) -> Installed:
    stated = files.version_after(r"^_version\s*=", files.text_of(folder / "version.py"))
    version = files.first_known(files.version_of(target.distributions.get("jax")), stated)
    plugins = sorted(
        plugin for site in target.path for plugin in site.glob("jax_plugins/xla_*/*.so")
    )
    for plugin in reversed(plugins):
        if found := re.fullmatch(r"xla_(cuda|rocm)(\d{1,2})", plugin.parent.name):
            return _with_plugin(target, version, plugin, found[1], found[2])
    return _with_jaxlib(target, version)


def _with_plugin(
    target: Target, version: files.Stated, plugin: Path, platform: str, number: str
) -> Installed:
    binary = files.first_binary("jax", [plugin])
    archs = files.archs_in(binary)
    if platform == "rocm":
        return Installed(version, hip=Version.parse(".".join(number)), archs=archs, binary=binary)
    distribution = target.distributions.get(f"jax-cuda{number}-plugin")
    cudnn = files.required_version(distribution, "cudnn")
    return Installed(
        version,
        cuda=Version.parse(number),
        archs=archs,
        cudnn=cudnn,
        nccl=files.required_version(distribution, "nccl"),
        binary=binary,
        host=Host(preloaded=files.nvidia_folders(target), opens=files.cudnn_and_nccl(cudnn)),
    )


def _with_jaxlib(target: Target, version: files.Stated) -> Installed:
    jaxlib = target.distributions.get("jaxlib")
    tag = re.search(r"\+cuda(1\d)\d?(?:\.cudnn(\d)(\d))?", jaxlib.version if jaxlib else "")
    if tag:
        cudnn = Version.parse(f"{tag[2]}.{tag[3]}") if tag[2] else NOT_STATED
        return Installed(version, Version.parse(tag[1]), None, NOT_STATED, cudnn, NOT_STATED)
    # conda's builds have no tag, and only a GPU build has modules in these folders.
    folder = files.find_package(target, "jaxlib")
    if folder and any(
        library for name in ("cuda", "rocm") for library in folder.glob(f"{name}/*.so")
    ):
        return Installed(version, NOT_STATED, NOT_STATED, NOT_STATED, NOT_STATED, NOT_STATED)
    return Installed(version)
