"""Whether a build holds code for each AMD GPU's gfx target."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from envlock.knowledge import archs
from envlock.model.facts.env import env
from envlock.model.facts.gpu import GPU_GFX
from envlock.model.facts.tools import ROCM_VERSION
from envlock.model.finding_kinds import ROCM_ARCH_NOT_BUILT
from envlock.model.findings import Finding, Severity, error_if
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.rules.builds import fixes
from envlock.rules.builds.build import Build, builds_of
from envlock.rules.builds.hardware import has_run, names_at, topic_of

_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


@dataclass(frozen=True)
class AmdGroup:
    """The job's AMD GPUs of one target."""

    name: str
    gfx: str
    acts_as: str
    """The target that ROCm loads code for."""
    positions: tuple[int, ...]

    def __str__(self) -> str:
        acting = f", run as {self.acts_as}" if self.acts_as != self.gfx else ""
        return f"{self.name} ({self.gfx}{acting})"


def amd_groups(snapshot: Snapshot) -> list[AmdGroup]:
    override = archs.gfx_of_override(snapshot.get(env(_OVERRIDE)) or "")
    alike: dict[str, list[int]] = {}
    for position, gpu in enumerate(snapshot.gpus):
        if found := re.match(r"gfx\d{2,3}[0-9a-f]", (gpu.get(GPU_GFX) or "").lower()):
            alike.setdefault(found[0], []).append(position)
    return [
        AmdGroup(names_at(snapshot, positions), gfx, override or gfx, tuple(positions))
        for gfx, positions in alike.items()
    ]


def missing_gfx_targets(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    every = amd_groups(snapshot)
    if not every:
        return
    builds = builds_of(snapshot, needs)
    listed = [build for build in builds if build.gfx]
    for chips in every:
        if any(has_run(snapshot, build.package, chips.positions) for build in builds):
            judged = [build for build in listed if build.framework is None]
        elif listed:
            judged = listed
        else:
            yield from _unlisted_by_rocm(snapshot, builds, chips)
            continue
        lacking = [build for build in judged if not archs.gfx_fitting(build.gfx, chips.acts_as)]
        if lacking and lacking[0].framework:
            lacking = [build for build in lacking if build.required]
        yield from (_no_code(snapshot, needs, build, chips) for build in lacking)
        if judged and not lacking and chips.acts_as != chips.gfx:
            yield _overridden(judged[0], chips)


def _no_code(snapshot: Snapshot, needs: Needs, build: Build, chips: AmdGroup) -> Finding:
    every = amd_groups(snapshot)
    fine = [group for group in every if archs.gfx_fitting(build.gfx, group.acts_as)]
    positions = sorted(position for group in fine for position in group.positions)
    enough = len(positions) >= max(needs.gpus, 1)
    # A Ryzen's own graphics are listed after the card that does the work.
    spare = enough and every[0] in fine
    devices = ",".join(map(str, positions))
    return ROCM_ARCH_NOT_BUILT.finding(
        error_if(build.required and not spare),
        f"{build.name} has no code for {chips}",
        about=topic_of(chips.positions) if build.framework else build.topic,
        evidence=[f"it holds {', '.join(build.gfx)}", *build.caveats],
        fix=fixes.either(
            f"use only the other GPUs with `export HIP_VISIBLE_DEVICES={devices}`"
            if enough
            else "",
            _rebuild(build, chips),
            _try_override(build.gfx, chips),
        ),
    )


def _rebuild(build: Build, chips: AmdGroup) -> str:
    if chips.acts_as != chips.gfx and archs.gfx_fitting(build.gfx, chips.gfx):
        return f"run `unset {_OVERRIDE}`"
    if build.role == "project":
        return f"rebuild with `--offload-arch={chips.gfx}`"
    source = f"build it with `PYTORCH_ROCM_ARCH={chips.gfx}`" if build.uses_torch else ""
    return fixes.either(f"install a build that holds {chips.gfx}", source)


def _try_override(targets: list[str], chips: AmdGroup) -> str:
    """Only the Radeon chips of one generation share an instruction set."""
    kin = [name for name in targets if re.fullmatch(rf"{chips.gfx[:-1]}\d", name)]
    if not kin or chips.gfx in kin or len(chips.gfx) != len("gfx1030"):
        return ""
    return f"try {kin[0]}'s code with `export {_OVERRIDE}={archs.override_for(kin[0])}`"


def _overridden(build: Build, chips: AmdGroup) -> Finding:
    return ROCM_ARCH_NOT_BUILT.finding(
        Severity.WARNING,
        f"{_OVERRIDE} runs {chips.acts_as} code on {chips.name} ({chips.gfx})",
        about=build.topic,
        evidence=["only similar chips can share code; `--depth full` tries it"],
        fix=_rebuild(build, chips),
    )


def _unlisted_by_rocm(
    snapshot: Snapshot, builds: list[Build], chips: AmdGroup
) -> Iterator[Finding]:
    rocm = next((build.hip for build in builds if build.hip), snapshot.get(ROCM_VERSION))
    targets = archs.rocm_targets(rocm) if rocm else None
    if targets is None or chips.acts_as in targets:
        return
    releases = archs.rocm_releases_for(chips.gfx)
    yield ROCM_ARCH_NOT_BUILT.finding(
        Severity.WARNING,
        f"ROCm {rocm} does not list {chips}, so its builds may have no code for it",
        about=topic_of(chips.positions),
        evidence=[f"it lists {', '.join(targets)}"],
        fix=fixes.either(
            f"use ROCm {releases[-1]}" if releases else f"install a build that holds {chips.gfx}",
            _try_override(targets, chips),
        ),
    )
