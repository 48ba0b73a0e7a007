"""These rules judge frameworks, extensions and compiled files, and say what was fine in them."""

from collections.abc import Iterator
from pathlib import PurePath

from envlock.knowledge.archs import fitting, gfx_fitting
from envlock.knowledge.cuda import predates
from envlock.model import finding_kinds as kinds
from envlock.model.findings import StatusLine
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import count_of, some_of
from envlock.rules.analysis.builds import Build, builds_of, uses_gpu
from envlock.rules.analysis.hardware import all_capabilities, amd_groups
from envlock.rules.builds import archs, cpu, versions

_FAULTS = (
    kinds.ARCH_NOT_BUILT,
    kinds.ROCM_ARCH_NOT_BUILT,
    kinds.PTX_TOO_NEW,
    kinds.DRIVER_TOO_OLD,
    kinds.CPU_ONLY_BUILD,
)
_MAX_NAMED = 4


def checked_builds(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine]:
    builds = builds_of(snapshot, needs)
    for build in builds:
        if build.framework and (text := _describe(snapshot, build)):
            yield StatusLine(build.package, text, unless=_FAULTS)
    for role, subject in (("extension", "extensions"), ("project", "binaries")):
        chosen = [b for b in builds if b.role == role and any(map(uses_gpu, b.files))]
        if chosen:
            texts = [f"{build.name} {_code(snapshot, build) or 'uses the GPU'}" for build in chosen]
            rest = [f"and {len(texts) - _MAX_NAMED} more"] if len(texts) > _MAX_NAMED else []
            text = "; ".join(texts[:_MAX_NAMED] + rest)
            yield StatusLine(subject, text, unless=(*_FAULTS, kinds.TOOLKIT_MISMATCH))
    if unopened := [PurePath(file.path).name for file in snapshot.binaries if file.unopened]:
        text = f"the GPU code in {some_of(unopened)}, which that Python cannot decompress"
        yield StatusLine("binaries", text, ran=False)
    recorded = {file.pattern for file in snapshot.binaries}
    unread = [need.path for need in needs.matrix.binaries if need.path not in recorded]
    if unread and not snapshot.live:
        text = f"{count_of(len(unread), 'compiled file')} of the matrix: {', '.join(unread)}"
        yield StatusLine("binaries", text, ran=False)


def _describe(snapshot: Snapshot, build: Build) -> str:
    lacking = (gpu for gpu in all_capabilities(snapshot) if not fitting(build.sass, gpu))
    # PTX from a CUDA that is older than the GPU leaves a plan undetermined.
    if build.is_planned and build.cuda and any(predates(build.cuda, gpu) for gpu in lacking):
        return ""
    if build.cpu_only:
        kind = "a CPU build"
    elif build.hip:
        kind = f"for ROCm {build.hip.first(2)}"
    elif build.cuda and not build.cuda_guessed:
        kind = f"for CUDA {build.cuda.first(2)}"
    else:
        return ""
    code = "" if build.archs_guessed else _code(snapshot, build)
    return ", ".join(filter(None, [str(build.version or ""), kind, code]))


def _code(snapshot: Snapshot, build: Build) -> str:
    """Name the code that the job's GPUs would run or, with no GPU to go by, all of it."""
    used = []
    for capability in all_capabilities(snapshot):
        if sass := fitting(build.sass, capability):
            used.append(sass[-1])
        elif ptx := fitting(build.ptx, capability):
            used.append(f"PTX {ptx[-1]}, which the driver compiles at the first launch")
    for group in amd_groups(snapshot):
        used += gfx_fitting(build.gfx, group.acts_as)[:1]
    named = dict.fromkeys(used or build.archs)
    total = len(set(build.archs))
    # Whoever judges a plan is choosing cards, and must not take these for all that it holds.
    is_part = build.is_planned and len(named) < total
    share = f" ({len(named)} of its {total} targets)" if is_part else ""
    return f"holds {', '.join(named)}{share}" if named else ""


RULES = (
    archs.missing_architectures,
    archs.missing_machine_code,
    archs.missing_gfx_targets,
    versions.driver_too_old,
    versions.framework_found_none,
    cpu.cpu_only_frameworks,
    cpu.cpu_only_files,
    versions.mismatched_extensions,
    checked_builds,
)
