"""Compiled extensions against the CUDA of the framework that loads them."""

from __future__ import annotations

from collections.abc import Iterator

from envlock.model.facts.env import env
from envlock.model.facts.frameworks import TENSORFLOW, TORCH
from envlock.model.facts.python import package
from envlock.model.finding_kinds import CPU_ONLY_BUILD, TOOLKIT_MISMATCH
from envlock.model.findings import Finding, error_if
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.rules.builds import fixes
from envlock.rules.builds.build import Build, builds_of, is_named, is_tagged_cpu, tagged_cuda

_COMPANIONS = ("torchvision", "torchaudio")
"""They are published beside each build of PyTorch, with its local tag."""


def mismatched_extensions(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    builds = builds_of(snapshot, needs)
    hosts = {build.framework: build for build in builds if build.framework}
    for build in [*builds, *_companions(snapshot, needs, builds)]:
        if build.framework is None and _follows_torch(snapshot, build):
            yield from _compare(snapshot, build, hosts.get(TORCH))
        elif any("libtensorflow" in name for file in build.files for name in file.needs):
            yield from _compare(snapshot, build, None if build.framework else hosts.get(TENSORFLOW))


def _follows_torch(snapshot: Snapshot, build: Build) -> bool:
    if build.package == "bitsandbytes":
        return not snapshot.get(env("BNB_CUDA_VERSION"))
    return build.uses_torch


def _companions(snapshot: Snapshot, needs: Needs, builds: list[Build]) -> Iterator[Build]:
    """Those that are known by their version alone."""
    read = {build.package for build in builds if build.cuda}
    for name in _COMPANIONS:
        if name not in read and (version := snapshot.get(package(name))):
            yield Build(
                f"{name} {version}",
                "extension",
                name,
                cuda=tagged_cuda(version),
                cpu_only=is_tagged_cpu(version),
                required=is_named(needs, package(name).name),
            )


def _compare(snapshot: Snapshot, build: Build, host: Build | None) -> Iterator[Finding]:
    if host is None or host.cuda_guessed:
        return
    if build.cpu_only and host.cuda and snapshot.gpus:
        yield CPU_ONLY_BUILD.finding(
            error_if(build.required),
            f"{build.name} is a CPU-only build, beside {host.name} for CUDA {host.cuda.first(2)}",
            about=build.topic,
            evidence=build.caveats,
            fix=_matching(snapshot, build, host),
        )
    elif build.cuda and _clashes(build, host):
        theirs = f"for CUDA {host.cuda.first(2)}" if host.cuda else "without CUDA"
        yield TOOLKIT_MISMATCH.finding(
            error_if(build.required),
            f"{build.name} is built for CUDA {build.cuda.first(2)}, and {host.name} {theirs}",
            about=build.topic,
            evidence=build.caveats,
            fix=_matching(snapshot, build, host),
        )


def _clashes(build: Build, host: Build) -> bool:
    if host.cuda is None:
        return host.cpu_only or host.hip is not None
    toolkits = [build.cuda, *(file.toolkit for file in build.files)]
    return all(toolkit.major != host.cuda.major for toolkit in toolkits if toolkit)


def _matching(snapshot: Snapshot, build: Build, host: Build) -> str:
    if build.package in _COMPANIONS and host.version and (variant := _variant(host)):
        requirement = f"'torch=={host.version.first(3)}'"
        return f"run `{fixes.torch_command(snapshot, requirement, variant)}`"
    name = build.package or "it"
    if host.cuda is None:
        return f"install a CUDA build of {host.package}, or rebuild {name} against this one"
    return f"install or compile {name} for CUDA {host.cuda.first(2)}"


def _variant(torch: Build) -> str:
    return fixes.torch_variant(torch.cuda) if torch.cuda else "cpu" if torch.cpu_only else ""
