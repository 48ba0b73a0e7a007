"""These functions word the fixes: what to install, compile or update."""

import shlex
from collections.abc import Sequence
from functools import partial

from envlock.knowledge import cuda
from envlock.knowledge.frameworks import Wheel
from envlock.model.facts.host import CPU_ARCH, OS_WSL
from envlock.model.facts.python import package
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.analysis import installer
from envlock.rules.analysis.builds import Build
from envlock.rules.analysis.hardware import Driver, all_capabilities, driver_of, is_windows
from envlock.rules.analysis.solver import solve


def either(*fixes: str) -> str:
    return ", or ".join(filter(None, fixes))


def other_framework_build(snapshot: Snapshot, build: Build, *, same_driver: bool = False) -> str:
    """Say which published build to install, or nothing if the tables hold none that would do."""
    if build.framework is None:
        return ""
    driver, capabilities = driver_of(snapshot), all_capabilities(snapshot)
    windows, cpu_arch = is_windows(snapshot), snapshot.get(CPU_ARCH)
    wheels_for = partial(solve, installed=build.version, windows=windows, cpu_arch=cpu_arch)
    if wheels := wheels_for(build.framework, capabilities, driver.cuda if driver else None):
        return _replacement(snapshot, build, wheels[0])
    if same_driver or not (wheels := wheels_for(build.framework, capabilities, None)):
        return ""
    # The oldest CUDA asks the least of a new driver.
    newest_first = sorted(wheels, key=lambda wheel: wheel.version, reverse=True)
    best = min(newest_first, key=lambda wheel: wheel.cuda)
    update = driver_update(snapshot, best.cuda)
    return f"{update}, then {_replacement(snapshot, build, best)}" if update else ""


def _replacement(snapshot: Snapshot, build: Build, wheel: Wheel) -> str:
    rest = installer.left_behind(snapshot, build.spec.requirement(wheel))
    return f"run `{install_command(snapshot, build, wheel)}`{rest}"


def install_command(snapshot: Snapshot, build: Build, wheel: Wheel) -> str:
    """Return the command that replaces a framework's build with a wheel."""
    requirement = build.spec.requirement(wheel)
    if build.spec.index_url:
        return index_command(snapshot, build, shlex.quote(requirement), cuda_variant(wheel.cuda))
    command = installer.install(snapshot, requirement)
    if build.spec.uninstall and build.cuda and build.cuda.major != wheel.cuda.major:
        old = build.spec.uninstall.format(build.cuda.major).split()
        return f"{installer.uninstall(snapshot, *old)} && {command}"
    return command


def index_command(snapshot: Snapshot, build: Build, requirement: str, variant: str) -> str:
    """Return the command that installs a framework and its companions from its own index.

    The requirement is quoted as for a shell.
    """
    companions = [name for name in build.spec.companions if snapshot.get(package(name))]
    index = f"{build.spec.index_url}/{variant}"
    return installer.install_from(snapshot, index, *shlex.split(requirement), *companions)


def cuda_variant(version: Version) -> str:
    return f"cu{version.major}{version.minor}"


def driver_update(snapshot: Snapshot, wanted: Version, *, for_ptx: bool = False) -> str:
    """Say how to get a driver for this CUDA, or nothing if all such have dropped a GPU."""
    find = cuda.paired_driver if for_ptx else cuda.lowest_driver
    lowest = find(wanted, windows=is_windows(snapshot) or bool(snapshot.get(OS_WSL)))
    if lowest is None:
        return f"update the driver to one for CUDA {wanted}"
    lasts = [cuda.last_driver(capability) for capability in all_capabilities(snapshot)]
    if any(last and last.major < lowest.major for last in lasts):
        return ""
    limit = min(filter(None, lasts), default=None)
    ceiling = f", but not past branch {limit}" if limit else ""
    return f"update the driver to {lowest} or later{ceiling}"


def older_cuda(driver: Driver) -> str:
    """Name the newest CUDA whose programs start on a driver."""
    whole_major = driver.cuda.major >= cuda.FIRST_MINOR_COMPATIBLE
    return f"CUDA {driver.cuda.major}" if whole_major else f"CUDA {driver.cuda} or older"


def rebuild(build: Build, capabilities: Sequence[Version]) -> str:
    """Say how to compile a build with machine code for these GPUs."""
    if build.role == "project":
        how = f"rebuild with `{gencode(capabilities)}`"
    else:
        listed = ";".join(map(str, capabilities))
        variable = build.spec.arch_variable
        target = f"with `{variable}='{listed}'`" if variable else f"for compute capability {listed}"
        how = f"build {build.package or build.name} from source {target}"
    return how + _toolkit_advice(build.cuda, capabilities)


def gencode(capabilities: Sequence[Version]) -> str:
    return " ".join(map(_gencode, capabilities))


def toolkits_for(capability: Version) -> str:
    """Name the toolkits for a GPU, as `CUDA 8.0 to 12.9`, or nothing if the tables lack it."""
    first, last = cuda.first_toolkit(capability), cuda.last_toolkit(capability)
    if first is None:
        return ""
    return f"CUDA {first} to {last}" if last else f"CUDA {first} or later"


def _gencode(capability: Version) -> str:
    number = f"{capability.major}{capability.minor}"
    # Compute capability 2.1 has no virtual architecture of its own.
    return f"-gencode arch=compute_{'20' if number == '21' else number},code=sm_{number}"


def _toolkit_advice(toolkit: Version | None, capabilities: Sequence[Version]) -> str:
    for gpu in capabilities:
        if toolkit and (cuda.has_dropped(toolkit, gpu) or cuda.predates(toolkit, gpu)):
            return f", using {toolkits_for(gpu)}" if toolkits_for(gpu) else ""
    return ""
