"""A MATLAB release must suit the GPUs, the driver, and the CUDA of its MEX files."""

import re
from collections.abc import Iterator

from envlock.knowledge import cuda
from envlock.knowledge.matlab import Matlab, matlab_of, matlabs, releases_for
from envlock.model.facts.host import MATLAB_RELEASE, TOOLKIT_VERSION
from envlock.model.finding_kinds import DRIVER_TOO_OLD, MATLAB_UNSUPPORTED
from envlock.model.findings import Finding, Judgement, Severity, StatusLine, error_if
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.analysis import fixes
from envlock.rules.analysis.builds import Build, builds_of, found_on_disk, is_named
from envlock.rules.analysis.hardware import NvidiaGroup, driver_of, nvidia_groups

_TOPIC = "matlab"


def matlab_fits(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    release = snapshot.get(MATLAB_RELEASE)
    matlab = matlab_of(release) if release else None
    if matlab is None:
        return
    mex = [build for build in builds_of(snapshot, needs) if _is_mex(build)]
    named = is_named(needs, MATLAB_RELEASE.name)
    used = bool(mex) or named or not found_on_disk(snapshot, "matlab")
    groups = nvidia_groups(snapshot)
    findings = [
        *(finding for group in groups for finding in _gpu(matlab, group, used)),
        *_driver(snapshot, matlab, used),
        *(finding for build in mex for finding in _mex(matlab, build)),
        *(_toolkit(snapshot, needs, matlab) if used and not mex else ()),
    ]
    yield from findings
    if groups and matlab.newest_gpu and not findings:
        capabilities = " and ".join(group.capability for group in groups)
        yield StatusLine("MATLAB", f"{release} supports compute capability {capabilities}")


def _is_mex(build: Build) -> bool:
    return any(re.search(r"\.mex(a64|w64|maci64|glx|w32)$", f.path.lower()) for f in build.files)


def _gpu(matlab: Matlab, group: NvidiaGroup, used: bool) -> Iterator[Finding]:
    releases = releases_for(group.capabilities[0])
    if all(capability < matlab.oldest_gpu for capability in group.capabilities):
        yield MATLAB_UNSUPPORTED.finding(
            error_if(used and matlab.oldest_gpu_verified),
            f"MATLAB {matlab.release} does not support {group}",
            about=_TOPIC,
            evidence=[f"it needs compute capability {matlab.oldest_gpu} or more"],
            fix=fixes.either(f"use MATLAB {releases[-1]}" if releases else "", "use a newer GPU"),
        )
    elif all(map(matlab.is_newer, group.capabilities)):
        opt_in = "call `parallel.gpu.enableCUDAForwardCompatibility(true)`"
        cache = "`export CUDA_CACHE_MAXSIZE=4294967296` to keep what it compiles"
        yield MATLAB_UNSUPPORTED.finding(
            Severity.WARNING if used else Severity.NOTE,
            f"MATLAB {matlab.release} has no machine code for {group}",
            about=_TOPIC,
            evidence=["it must compile its libraries from PTX, which is slow and may fail"],
            fix=fixes.either(
                f"use MATLAB {releases[0]} or later" if releases else "use the newest MATLAB",
                opt_in if matlab.ptx_is_opt_in else cache,
            ),
        )


def _driver(snapshot: Snapshot, matlab: Matlab, used: bool) -> Iterator[Finding]:
    driver = driver_of(snapshot)
    # MATLAB asks for a driver of its own CUDA, without minor-version compatibility.
    if driver is None or matlab.cuda <= driver.cuda:
        return
    older = [matlab.release for matlab in matlabs() if matlab.cuda <= driver.cuda]
    # That it refuses a driver of the same major version rests on one user's report.
    proven = driver.proven and matlab.cuda_verified and not cuda.runs_on(matlab.cuda, driver.cuda)
    yield DRIVER_TOO_OLD.finding(
        error_if(used and proven),
        f"the driver is too old for MATLAB {matlab.release}, which uses CUDA {matlab.cuda}",
        about=_TOPIC,
        evidence=[str(driver)],
        fix=fixes.either(
            fixes.driver_update(snapshot, matlab.cuda, for_ptx=True),
            f"use MATLAB {older[-1]}" if older else "",
        ),
    )


def _differs(toolkit: Version, matlab: Matlab) -> bool:
    return toolkit.first(2) != matlab.cuda.first(len(toolkit.parts))


def _mex(matlab: Matlab, build: Build) -> Iterator[Finding]:
    if build.cuda and _differs(build.cuda, matlab):
        yield MATLAB_UNSUPPORTED.finding(
            Severity.WARNING,
            f"{build.name} is built with CUDA {build.cuda.first(2)}, "
            f"and MATLAB {matlab.release} uses CUDA {matlab.cuda}",
            about=build.topic,
            evidence=["two CUDA runtimes in one process often work, but are not supported"],
            fix=fixes.either(f"rebuild it with CUDA {matlab.cuda}", _release_with(build.cuda)),
        )


def _toolkit(snapshot: Snapshot, needs: Needs, matlab: Matlab) -> Iterator[Finding]:
    toolkit = snapshot.get(TOOLKIT_VERSION)
    # A project that names its toolkits knows better which of them work.
    if toolkit is None or is_named(needs, TOOLKIT_VERSION.name) or not matlab.cuda_verified:
        return
    if _differs(toolkit, matlab):
        yield MATLAB_UNSUPPORTED.finding(
            Severity.WARNING,
            f"MATLAB {matlab.release} builds MEX files with CUDA {matlab.cuda}, "
            f"and the toolkit is {toolkit.first(2)}",
            about=_TOPIC,
            fix=fixes.either(
                f"install CUDA {matlab.cuda} and set MW_NVCC_PATH to its bin folder",
                _release_with(toolkit),
            ),
        )


def _release_with(toolkit: Version) -> str:
    releases = [matlab.release for matlab in matlabs() if not _differs(toolkit, matlab)]
    return f"use MATLAB {releases[-1]}" if releases else ""


RULES = (matlab_fits,)
