"""These rules compare a build's CUDA with the driver's, and an extension's with its framework's."""

from collections.abc import Iterator
from dataclasses import replace

from envlock.knowledge import cuda
from envlock.model.facts.env import env
from envlock.model.facts.frameworks import TORCH
from envlock.model.facts.python import package
from envlock.model.finding_kinds import CPU_ONLY_BUILD, DRIVER_TOO_OLD, NO_GPU, TOOLKIT_MISMATCH
from envlock.model.findings import Finding, error_if
from envlock.model.installs import build_tag
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.analysis import fixes
from envlock.rules.analysis.builds import (
    Build,
    builds_of,
    framework_builds,
    has_started,
    is_required,
)
from envlock.rules.analysis.hardware import Driver, driver_of, has_nvidia_gpu
from envlock.rules.topics import GPUS


def driver_too_old(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    driver = driver_of(snapshot)
    if driver is None:
        return
    builds = builds_of(snapshot, needs)
    # An extension either shares its framework's CUDA, or is a `toolkit-mismatch`.
    has_framework = any(build.framework and build.cuda for build in builds)
    for build in builds:
        if build.cuda is None or (has_framework and not (build.required or build.is_planned)):
            continue
        if not cuda.runs_on(build.cuda, driver.cuda) and not has_started(snapshot, build.cuda):
            yield _too_old(snapshot, build, build.cuda, driver)


def framework_found_none(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """Report a symptom that folds into its cause. Where envlock ran kernels, those tell."""
    if not has_nvidia_gpu(snapshot):
        return
    for build in framework_builds(snapshot):
        found = build.framework.cuda_available if build.framework and build.cuda else None
        if found and snapshot[found] is False and snapshot.origin(found) != "probed":
            yield NO_GPU.finding(
                error_if(needs.gpus),
                f"{build.name} finds no GPU, although the machine has one",
                about=GPUS,
                fix="run `envlock check` there, which says whether it is the driver or a variable",
            )


def _too_old(snapshot: Snapshot, build: Build, wanted: Version, driver: Driver) -> Finding:
    proven = driver.proven or build.found_gpu is False
    update = fixes.driver_update(snapshot, wanted)
    evidence = [str(driver)]
    if not update:
        evidence.append(f"no driver for CUDA {wanted.first(2)} supports this GPU")
    elif not proven:
        evidence.append("it works if a forward-compatibility package (cuda-compat) is in use")
    if build.framework:
        other = fixes.other_framework_build(snapshot, build, same_driver=True)
    else:
        other = f"rebuild it with {fixes.older_cuda(driver)}"
    built = "is usually built" if build.cuda_guessed else "is built"
    return DRIVER_TOO_OLD.finding(
        error_if(build.required and proven and not build.cuda_guessed),
        f"the driver is too old for {build.name}, which {built} for CUDA {wanted.first(2)}",
        about=GPUS if build.framework else build.topic,
        evidence=[*evidence, *build.caveats],
        fix=fixes.either(update, other) or "use a newer GPU, or run on the CPU",
        where=build.where,
    )


def mismatched_extensions(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    builds = builds_of(snapshot, needs)
    hosts = {build.package: build for build in builds if build.framework}
    for build in [*builds, *_companions(snapshot, needs, builds)]:
        family = build.family
        # bitsandbytes links to no framework, and follows torch's CUDA unless it is told otherwise.
        if build.package == "bitsandbytes":
            family = "" if snapshot.get(env("BNB_CUDA_VERSION")) else TORCH.name
        if not build.framework and (host := hosts.get(family)) and not host.cuda_guessed:
            yield from _compare(snapshot, build, host)


def _companions(snapshot: Snapshot, needs: Needs, builds: list[Build]) -> Iterator[Build]:
    """Yield the frameworks' companions that are known by their version alone."""
    read = {build.package for build in builds if build.cuda}
    for name in (name for build in builds if build.framework for name in build.spec.companions):
        if name not in read and (version := snapshot.get(package(name))):
            tag, required = build_tag(version), is_required(snapshot, needs, name)
            build = Build(f"{name} {version}", "extension", name, cuda=tag.cuda, required=required)
            yield replace(build, cpu_only=tag.device == "cpu")


def _compare(snapshot: Snapshot, build: Build, host: Build) -> Iterator[Finding]:
    theirs = f"{host.name} " + (f"for CUDA {host.cuda.first(2)}" if host.cuda else "without CUDA")
    if build.cpu_only and host.cuda and snapshot.gpus:
        kind, claim = CPU_ONLY_BUILD, f"is a CPU-only build, beside {theirs}"
    elif build.cuda and _clashes(build, host):
        kind, claim = TOOLKIT_MISMATCH, f"is built for CUDA {build.cuda.first(2)}, and {theirs}"
    else:
        return
    yield kind.finding(
        error_if(build.required),
        f"{build.name} {claim}",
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
    variant = fixes.cuda_variant(host.cuda) if host.cuda else "cpu" if host.cpu_only else ""
    if build.package in host.spec.companions and host.version and variant:
        requirement = f"{host.package}=={host.version.first(3)}"
        return f"run `{fixes.index_command(snapshot, host, requirement, variant)}`"
    name = build.package or "it"
    if host.cuda is None:
        return f"install a CUDA build of {host.package}, or rebuild {name} against this one"
    return f"install or compile {name} for CUDA {host.cuda.first(2)}"
