"""Whether a build holds code that each NVIDIA GPU can run."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from envlock.knowledge import archs, cuda
from envlock.model.facts.env import env
from envlock.model.finding_kinds import ARCH_NOT_BUILT, PTX_TOO_NEW
from envlock.model.findings import Finding, Severity, error_if
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.builds import fixes
from envlock.rules.builds.build import Build, builds_of
from envlock.rules.builds.hardware import (
    NvidiaGroup,
    all_capabilities,
    driver_of,
    driver_update,
    has_run,
    nvidia_groups,
    topic_of,
)
from envlock.rules.topics import selecting

_ONE_BUILD_FOR_JETSON = Version.parse("13.2")
"""From this CUDA on, code for desktop GPUs runs on Jetson too."""


def missing_architectures(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    builds = builds_of(snapshot, needs)
    for cards in nvidia_groups(snapshot):
        framework_fails = False
        for build in builds:
            # Replacing a framework replaces its extensions.
            if has_run(snapshot, build.package, cards.positions) or (
                framework_fails and not build.required
            ):
                continue
            if _has_no_code(build, cards):
                framework_fails |= build.framework is not None
                yield _no_code(snapshot, needs, build, cards)
            elif build.sass or build.ptx:
                checks = (_ptx_too_new, _jit_variable, _jetson, _stale_objects)
                found = (check(snapshot, build, cards) for check in checks)
                yield from [finding for finding in found if finding][:1]


def missing_machine_code(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """A tool lists all of an extension's machine code, and says nothing of its PTX."""
    listed = [f for f in snapshot.binaries if f.origin == "tool" and f.opaque and f.sass]
    for file, cards in product(listed, nvidia_groups(snapshot)):
        if _fits(list(file.sass), cards):
            continue
        evidence = [f"it holds {', '.join(file.sass)}"]
        if may_compile := _fits([name.replace("sm_", "compute_") for name in file.sass], cards):
            evidence.append("it runs only if it holds PTX too")
        build = Build(file.path, file.role, file.package, (file,), cuda=file.toolkit)
        yield ARCH_NOT_BUILT.finding(
            error_if(not may_compile),
            f"{file.path} has no machine code for {cards}",
            about=build.topic,
            evidence=evidence,
            fix=fixes.rebuild(build, cards.capabilities),
        )


def _has_no_code(build: Build, cards: NvidiaGroup) -> bool:
    if build.sass or build.ptx:
        return not _fits(build.sass + build.ptx, cards)
    toolkit = build.cuda if build.framework else None
    return toolkit is not None and all(cuda.has_dropped(toolkit, c) for c in cards.capabilities)


def _fits(names: list[str], cards: NvidiaGroup) -> bool:
    return any(archs.fitting(names, capability) for capability in cards.capabilities)


def _topic(build: Build, cards: NvidiaGroup) -> str:
    """Only a framework's kernels are run, so only its faults can explain a failed one."""
    return topic_of(cards.positions) if build.framework else build.topic


def _no_code(snapshot: Snapshot, needs: Needs, build: Build, cards: NvidiaGroup) -> Finding:
    listed = bool(build.sass or build.ptx)
    from_table = listed and not build.files and not _states_archs(snapshot, build)
    beyond_tables = from_table and not all(map(cuda.is_listed, cards.capabilities))
    guessed = build.archs_guessed or build.cuda_guessed or beyond_tables
    if from_table:
        holds = f"the published build for CUDA {build.cuda} holds {build.holds}"
    else:
        holds = f"it holds {build.holds}"
    dropped = f"it is built for CUDA {build.cuda}, which has dropped this GPU"
    return ARCH_NOT_BUILT.finding(
        error_if(build.required and not guessed),
        f"{build.name} has no code for {cards}",
        about=_topic(build, cards),
        evidence=[holds if listed else dropped, *build.caveats],
        fix=fixes.either(_replacement(snapshot, build, cards), _others(snapshot, needs, build)),
    )


def _states_archs(snapshot: Snapshot, build: Build) -> bool:
    return build.framework is not None and bool(snapshot.get(build.framework.archs))


def _replacement(snapshot: Snapshot, build: Build, cards: NvidiaGroup) -> str:
    if build.role == "project":
        return fixes.rebuild(build, cards.capabilities)
    published = fixes.other_framework_build(snapshot, build) if build.framework else ""
    return published or fixes.rebuild(build, all_capabilities(snapshot))


def _others(snapshot: Snapshot, needs: Needs, build: Build) -> str:
    fine = [cards for cards in nvidia_groups(snapshot) if not _has_no_code(build, cards)]
    positions = sorted(position for cards in fine for position in cards.positions)
    if len(positions) < max(needs.gpus, 1):
        return ""
    return f"use only the other GPUs with `{selecting(snapshot, positions)}`"


def _ptx_too_new(snapshot: Snapshot, build: Build, cards: NvidiaGroup) -> Finding | None:
    driver = driver_of(snapshot)
    if driver is None or _fits(build.sass, cards):
        return None
    stated = min(filter(None, (file.ptx_version for file in build.files)), default=None)
    isa = stated or (build.cuda and cuda.ptx_of(build.cuda))
    wanted = isa and cuda.cuda_for_ptx(isa)
    if wanted is None or driver.cuda >= wanted:
        return None
    # A toolkit's own PTX version says nothing of what an older one put into the same file.
    proven = driver.proven and stated is not None
    return PTX_TOO_NEW.finding(
        error_if(build.required and proven),
        f"{build.name} has only PTX for {cards}, and the driver is too old to compile it",
        about=_topic(build, cards),
        evidence=[f"its PTX is version {isa}, from CUDA {wanted}", str(driver), *build.caveats],
        fix=fixes.either(
            driver_update(snapshot, wanted, for_ptx=True), _replacement(snapshot, build, cards)
        ),
    )


def _jit_variable(snapshot: Snapshot, build: Build, cards: NvidiaGroup) -> Finding | None:
    left = {"CUDA_DISABLE_PTX_JIT": build.sass, "CUDA_FORCE_PTX_JIT": build.ptx}
    for variable, usable in left.items():
        if snapshot.get(env(variable)) == "1" and not _fits(usable, cards):
            return ARCH_NOT_BUILT.finding(
                Severity.WARNING,
                f"{variable}=1 leaves {build.name} no code for {cards}",
                about=build.topic,
                evidence=[f"it holds {build.holds}"],
                fix=f"run `unset {variable}`",
            )
    return None


def _jetson(snapshot: Snapshot, build: Build, cards: NvidiaGroup) -> Finding | None:
    gpu = cards.capabilities[0]
    if not all(map(cuda.is_tegra, cards.capabilities)) or _fits(build.ptx, cards):
        return None
    unified = build.cuda is not None and build.cuda >= _ONE_BUILD_FOR_JETSON
    if unified or any(archs.is_exact(name, gpu) for name in build.sass):
        return None
    return ARCH_NOT_BUILT.finding(
        Severity.WARNING,
        f"{build.name} has only desktop GPUs' code, which may not run on {cards}",
        about=build.topic,
        evidence=[f"it holds {build.holds}", *build.caveats],
        fix=fixes.either("install a build for Jetson", fixes.rebuild(build, cards.capabilities)),
    )


def _stale_objects(snapshot: Snapshot, build: Build, cards: NvidiaGroup) -> Finding | None:
    file = build.files[0] if build.role == "project" else None
    if file is None or file.alternatives or _fits(list(file.relocatable_ptx), cards):
        return None
    stale = [unit for unit in file.units if unit and not _fits(list(unit), cards)]
    # Code with a suffix is meant for one GPU alone, and is chosen at run time.
    stale = [unit for unit in stale if not all(name.endswith(("a", "f")) for name in unit)]
    if not stale:
        return None
    return ARCH_NOT_BUILT.finding(
        Severity.WARNING,
        f"part of {build.name} has no code for {cards}",
        about=build.topic,
        evidence=[f"some source files were built only for {', '.join(stale[0])}", *build.caveats],
        fix=f"delete the old object files, and {fixes.rebuild(build, cards.capabilities)}",
    )
