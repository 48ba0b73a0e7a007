"""These rules ask whether a build holds code that each GPU can run, NVIDIA's or AMD's."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from envlock.knowledge import archs, cuda
from envlock.model.facts.env import env
from envlock.model.facts.host import ROCM_VERSION
from envlock.model.finding_kinds import ARCH_NOT_BUILT, PTX_TOO_NEW, ROCM_ARCH_NOT_BUILT
from envlock.model.findings import Finding, Severity, error_if
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.analysis import fixes, hardware
from envlock.rules.analysis.builds import Build, builds_of
from envlock.rules.analysis.hardware import GFX_OVERRIDE, AmdGroup, NvidiaGroup
from envlock.rules.topics import selecting

_ONE_BUILD_FOR_JETSON = Version.parse("13.2")
"""From this CUDA on, code for desktop GPUs runs on Jetson too."""


def missing_architectures(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    builds = builds_of(snapshot, needs)
    for group in hardware.nvidia_groups(snapshot):
        framework_fails = False
        for build in builds:
            # Replacing a framework replaces its extensions.
            replaced = framework_fails and not build.required
            if replaced or hardware.has_run(snapshot, build.package, group.positions):
                continue
            if _has_no_code(build, group):
                framework_fails |= build.framework is not None
                yield _no_code(snapshot, needs, build, group)
            elif build.sass or build.ptx:
                found = _ptx_too_new(snapshot, build, group) or _doubt(snapshot, build, group)
                if found:
                    yield found
            elif _no_published_code(snapshot, build, group):
                yield ARCH_NOT_BUILT.finding(
                    Severity.WARNING,
                    f"no wheel of {build.name} has code for {group}",
                    evidence=["a build from conda or from source may hold PTX for it"],
                    about=_topic(build, group),
                    fix=_replacement(snapshot, build, group),
                )


def missing_machine_code(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """Judge the extensions that a tool describes: it lists their machine code, and not PTX."""
    listed = [f for f in snapshot.binaries if f.origin == "tool" and f.opaque and f.sass]
    for file, group in product(listed, hardware.nvidia_groups(snapshot)):
        if _fits(file.sass, group):
            continue
        evidence = [f"it holds {', '.join(file.sass)}"]
        if may_compile := _fits([name.replace("sm_", "compute_") for name in file.sass], group):
            evidence.append("it runs only if it holds PTX too")
        build = Build(file.path, file.role, file.package, (file,), cuda=file.toolkit)
        yield ARCH_NOT_BUILT.finding(
            error_if(not may_compile),
            f"{file.path} has no machine code for {group}",
            about=build.topic,
            evidence=evidence,
            fix=fixes.rebuild(build, group.capabilities),
        )


def _has_no_code(build: Build, group: NvidiaGroup) -> bool:
    if build.sass or build.ptx:
        return not _fits(build.sass + build.ptx, group)
    toolkit = build.cuda if build.framework else None
    return toolkit is not None and all(cuda.has_dropped(toolkit, c) for c in group.capabilities)


def _no_published_code(snapshot: Snapshot, build: Build, group: NvidiaGroup) -> bool:
    """A list gives a release without its build, so only a gap in all its wheels counts."""
    if build.cuda or build.hip or build.cpu_only or build.found_gpu or build.is_planned:
        return False
    if not (build.framework and build.version) or build.version.suffix:
        return False
    from envlock.knowledge.published import pip_wheels

    wheels = pip_wheels(build.package, build.version, hardware.platform_of(snapshot).name)
    return bool(wheels) and all(wheel.archs and not _fits(wheel.archs, group) for wheel in wheels)


def _fits(names: Sequence[str], group: NvidiaGroup) -> bool:
    return any(archs.fitting(names, capability) for capability in group.capabilities)


def _topic(build: Build, group: NvidiaGroup | AmdGroup) -> str:
    """Return the topic. Only a framework's kernels run, so only its faults explain a failure."""
    return hardware.topic_of(group.positions) if build.framework else build.topic


def _no_code(snapshot: Snapshot, needs: Needs, build: Build, group: NvidiaGroup) -> Finding:
    listed = bool(build.sass or build.ptx)
    stated = build.files or (build.framework and snapshot.get(build.framework.archs))
    from_table = listed and not stated
    beyond_tables = from_table and not all(map(cuda.is_listed, group.capabilities))
    guessed = build.archs_guessed or build.cuda_guessed or beyond_tables
    holder = f"the published build for CUDA {build.cuda}" if from_table else "it"
    dropped = f"it is built for CUDA {build.cuda}, which has dropped this GPU"
    return ARCH_NOT_BUILT.finding(
        error_if(build.required and not guessed),
        f"{build.name} has no code for {group}",
        about=_topic(build, group),
        evidence=[f"{holder} holds {build.holds}" if listed else dropped, *build.caveats],
        fix=fixes.either(_replacement(snapshot, build, group), _others(snapshot, needs, build)),
        where=build.where,
    )


def _replacement(snapshot: Snapshot, build: Build, group: NvidiaGroup) -> str:
    if build.role == "project":
        return fixes.rebuild(build, group.capabilities)
    published = fixes.other_framework_build(snapshot, build)
    return published or fixes.rebuild(build, hardware.all_capabilities(snapshot))


def _others(snapshot: Snapshot, needs: Needs, build: Build) -> str:
    groups = hardware.nvidia_groups(snapshot)
    positions = _enough(needs, (group for group in groups if not _has_no_code(build, group)))
    return f"use only the other GPUs with `{selecting(snapshot, positions)}`" if positions else ""


def _enough(needs: Needs, groups: Iterable[NvidiaGroup | AmdGroup]) -> list[int]:
    """Return the positions of these GPUs, or none if they are too few for the job."""
    positions = sorted(position for group in groups for position in group.positions)
    return positions if len(positions) >= needs.gpus else []


def _ptx_too_new(snapshot: Snapshot, build: Build, group: NvidiaGroup) -> Finding | None:
    driver = hardware.driver_of(snapshot)
    if driver is None or _fits(build.sass, group):
        return None
    stated = min(filter(None, (file.ptx_version for file in build.files)), default=None)
    isa = stated or (build.cuda and cuda.ptx_of(build.cuda))
    wanted = isa and cuda.cuda_for_ptx(isa)
    if wanted is None or driver.cuda >= wanted:
        return None
    # A toolkit's own PTX version says nothing of what an older one put into the same file.
    proven = driver.proven and stated is not None
    update = fixes.driver_update(snapshot, wanted, for_ptx=True)
    return PTX_TOO_NEW.finding(
        error_if(build.required and proven),
        f"{build.name} has only PTX for {group}, and the driver is too old to compile it",
        about=_topic(build, group),
        evidence=[f"its PTX is version {isa}, from CUDA {wanted}", str(driver), *build.caveats],
        fix=fixes.either(update, _replacement(snapshot, build, group)),
    )


def _doubt(snapshot: Snapshot, build: Build, group: NvidiaGroup) -> Finding | None:
    """Warn of the first reason why code that fits may still not run."""
    holds, rebuild = f"it holds {build.holds}", fixes.rebuild(build, group.capabilities)
    if variable := _jit_variable(snapshot, build, group):
        summary = f"{variable}=1 leaves {build.name} no code for {group}"
        evidence, fix = [holds], f"run `unset {variable}`"
    elif _is_desktop_code_on_jetson(build, group):
        summary = f"{build.name} has only desktop GPUs' code, which may not run on {group}"
        evidence, fix = [holds, *build.caveats], f"install a build for Jetson, or {rebuild}"
    elif stale := _stale_units(build, group):
        summary = f"part of {build.name} has no code for {group}"
        evidence = [f"some source files were built only for {', '.join(stale[0])}", *build.caveats]
        fix = f"delete the old object files, and {rebuild}"
    else:
        return None
    return ARCH_NOT_BUILT.finding(
        Severity.WARNING, summary, about=build.topic, evidence=evidence, fix=fix
    )


def _jit_variable(snapshot: Snapshot, build: Build, group: NvidiaGroup) -> str:
    """Return the variable, if one is set, that rules out all the code that fits."""
    left = {"CUDA_DISABLE_PTX_JIT": build.sass, "CUDA_FORCE_PTX_JIT": build.ptx}
    active = (name for name in left if snapshot.get(env(name)) == "1")
    return next((name for name in active if not _fits(left[name], group)), "")


def _is_desktop_code_on_jetson(build: Build, group: NvidiaGroup) -> bool:
    if not all(map(cuda.is_tegra, group.capabilities)) or _fits(build.ptx, group):
        return False
    unified = build.cuda is not None and build.cuda >= _ONE_BUILD_FOR_JETSON
    return not (unified or any(archs.is_exact(name, group.capabilities[0]) for name in build.sass))


def _stale_units(build: Build, group: NvidiaGroup) -> list[tuple[str, ...]]:
    file = build.files[0] if build.role == "project" else None
    if file is None or file.alternatives or _fits(file.relocatable_ptx, group):
        return []
    stale = [unit for unit in file.units if unit and not _fits(unit, group)]
    # Code with a suffix is meant for one GPU alone, and is chosen at run time.
    return [unit for unit in stale if not all(name.endswith(("a", "f")) for name in unit)]


def missing_gfx_targets(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    groups = hardware.amd_groups(snapshot)
    builds = builds_of(snapshot, needs) if groups else []
    listed = [build for build in builds if build.gfx]
    for group in groups:
        if any(hardware.has_run(snapshot, build.package, group.positions) for build in builds):
            judged = [build for build in listed if build.framework is None]
        elif listed:
            judged = listed
        else:
            yield from _unlisted_by_rocm(snapshot, builds, group)
            continue
        lacking = [build for build in judged if not archs.gfx_fitting(build.gfx, group.acts_as)]
        if lacking and lacking[0].framework:
            lacking = [build for build in lacking if build.required]
        yield from (_no_gfx(snapshot, needs, build, group) for build in lacking)
        if judged and not lacking and group.acts_as != group.gfx:
            yield _overridden(judged[0], group)


def _no_gfx(snapshot: Snapshot, needs: Needs, build: Build, group: AmdGroup) -> Finding:
    groups = hardware.amd_groups(snapshot)
    served = [other for other in groups if archs.gfx_fitting(build.gfx, other.acts_as)]
    positions = _enough(needs, served)
    # A Ryzen's own graphics are listed after the card that does the work.
    spare = positions and groups[0] in served
    devices = ",".join(map(str, positions))
    others = f"use only the other GPUs with `export HIP_VISIBLE_DEVICES={devices}`"
    return ROCM_ARCH_NOT_BUILT.finding(
        error_if(build.required and not spare),
        f"{build.name} has no code for {group}",
        about=_topic(build, group),
        evidence=[f"it holds {', '.join(build.gfx)}", *build.caveats],
        fix=fixes.either(
            others if positions else "", _gfx_fix(build, group), _try_override(build.gfx, group)
        ),
    )


def _gfx_fix(build: Build, group: AmdGroup) -> str:
    if group.acts_as != group.gfx and archs.gfx_fitting(build.gfx, group.gfx):
        return f"run `unset {GFX_OVERRIDE}`"
    if build.role == "project":
        return f"rebuild with `--offload-arch={group.gfx}`"
    variable = build.spec.gfx_variable
    source = f"build it with `{variable}={group.gfx}`" if variable else ""
    return fixes.either(f"install a build that holds {group.gfx}", source)


def _try_override(targets: list[str], group: AmdGroup) -> str:
    """Suggest a similar target. Only Radeon chips of one generation share an instruction set."""
    similar = [name for name in targets if re.fullmatch(rf"{group.gfx[:-1]}\d", name)]
    if not similar or group.gfx in similar or len(group.gfx) != len("gfx1030"):
        return ""
    return f"try {similar[0]}'s code with `export {GFX_OVERRIDE}={archs.override_for(similar[0])}`"


def _overridden(build: Build, group: AmdGroup) -> Finding:
    return ROCM_ARCH_NOT_BUILT.finding(
        Severity.WARNING,
        f"{GFX_OVERRIDE} runs {group.acts_as} code on {group.name} ({group.gfx})",
        about=build.topic,
        evidence=["only similar chips can share code; `--depth full` tries it"],
        fix=_gfx_fix(build, group),
    )


def _unlisted_by_rocm(
    snapshot: Snapshot, builds: list[Build], group: AmdGroup
) -> Iterator[Finding]:
    rocm = next((build.hip for build in builds if build.hip), snapshot.get(ROCM_VERSION))
    targets = archs.rocm_targets(rocm) if rocm else None
    if targets is None or group.acts_as in targets:
        return
    releases = archs.rocm_releases_for(group.gfx)
    yield ROCM_ARCH_NOT_BUILT.finding(
        Severity.WARNING,
        f"ROCm {rocm} does not list {group}, so its builds may have no code for it",
        about=hardware.topic_of(group.positions),
        evidence=[f"it lists {', '.join(targets)}"],
        fix=fixes.either(
            f"use ROCm {releases[-1]}" if releases else f"install a build that holds {group.gfx}",
            _try_override(targets, group),
        ),
    )
