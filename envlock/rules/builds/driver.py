"""Whether the driver is new enough for the CUDA that each build was made with."""

from __future__ import annotations

from collections.abc import Iterator

from envlock.knowledge import cuda
from envlock.model.facts.gpu import GPU_VENDOR
from envlock.model.finding_kinds import DRIVER_TOO_OLD, NO_GPU
from envlock.model.findings import Finding, error_if
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.builds import fixes
from envlock.rules.builds.build import Build, builds_of, framework_builds
from envlock.rules.builds.hardware import Driver, driver_of, driver_update, has_run
from envlock.rules.topics import GPUS


def driver_too_old(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    driver = driver_of(snapshot)
    if driver is None:
        return
    builds = builds_of(snapshot, needs)
    # An extension either shares its framework's CUDA, or is a `toolkit-mismatch`.
    has_framework = any(build.framework and build.cuda for build in builds)
    for build in builds:
        if build.cuda is None or (has_framework and not build.required):
            continue
        if not cuda.runs_on(build.cuda, driver.cuda) and not has_started(snapshot, build.cuda):
            yield _too_old(snapshot, build, build.cuda, driver)


def framework_found_none(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """This symptom folds into its cause. Where envlock ran the framework, its kernels tell."""
    if not any(gpu.get(GPU_VENDOR) == "nvidia" for gpu in snapshot.gpus):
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


def has_started(snapshot: Snapshot, wanted: Version) -> bool:
    """Whether a framework with at least this CUDA has found a GPU here, whatever the tables say."""
    return any(
        cuda.runs_on(wanted, build.cuda)
        and (snapshot.get(build.framework.cuda_available) or has_run(snapshot, build.package))
        for build in builds_of(snapshot, Needs())
        if build.framework and build.cuda
    )


def older_cuda(driver: Driver) -> str:
    """The newest CUDA whose programs start on a driver, in words."""
    whole_major = driver.cuda.major >= cuda.FIRST_MINOR_COMPATIBLE
    return f"CUDA {driver.cuda.major}" if whole_major else f"CUDA {driver.cuda} or older"


def _too_old(snapshot: Snapshot, build: Build, wanted: Version, driver: Driver) -> Finding:
    found_none = build.framework and snapshot[build.framework.cuda_available] is False
    proven = (driver.proven or found_none) and not build.cuda_guessed
    update = driver_update(snapshot, wanted)
    evidence = [str(driver)]
    if not update:
        evidence.append(f"no driver for CUDA {wanted.first(2)} supports this GPU")
    elif not (driver.proven or found_none):
        evidence.append("it works if a forward-compatibility package (cuda-compat) is in use")
    if build.framework:
        other = fixes.other_framework_build(snapshot, build, same_driver=True)
    else:
        other = f"rebuild it with {older_cuda(driver)}"
    built = "is usually built" if build.cuda_guessed else "is built"
    return DRIVER_TOO_OLD.finding(
        error_if(build.required and proven),
        f"the driver is too old for {build.name}, which {built} for CUDA {wanted.first(2)}",
        about=GPUS if build.framework else build.topic,
        evidence=[*evidence, *build.caveats],
        fix=fixes.either(update, other) or "use a newer GPU, or run on the CPU",
    )
