"""These functions word the fixes: what to install, compile or update."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from envlock.knowledge import cuda
from envlock.knowledge.frameworks import Wheel
from envlock.model.constraints import Requirement
from envlock.model.facts.frameworks import Framework
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.facts.python import PYTHON_VERSION, package
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.analysis import installer
from envlock.rules.analysis.builds import Build
from envlock.rules.analysis.hardware import (
    Driver,
    Host,
    all_capabilities,
    has_windows_driver,
    host_of,
    platform_of,
)

if TYPE_CHECKING:
    from envlock.rules.analysis.solver import Choice


def either(*fixes: str) -> str:
    return ", or ".join(filter(None, fixes))


def other_framework_build(snapshot: Snapshot, build: Build, *, same_driver: bool = False) -> str:
    """Say which published build to install, or nothing if the tables hold none that would do."""
    if build.framework is None:
        return ""
    host = host_of(snapshot)
    if choice := _nearest(snapshot, build, host):
        return _replacement(snapshot, build, choice)
    if same_driver or not (choice := _nearest(snapshot, build, host._replace(driver_cuda=None))):
        return ""
    update = driver_update(snapshot, choice.wheel.cuda)
    return f"{update}, then {_replacement(snapshot, build, choice)}" if update else ""


def framework_install(snapshot: Snapshot, framework: Framework, wanted: Requirement) -> str:
    """Say how to get a release of a framework, built for the GPUs unless there are none."""
    from envlock.knowledge.releases import releases
    from envlock.rules.analysis.solver import solve

    name, host = framework.name, host_of(snapshot)
    if snapshot.get(GPU_COUNT) == 0 and releases(name):
        return f"run `{installer.install(snapshot, name + wanted.pip_specifier())}`"
    # The table holds only builds for CUDA.
    if snapshot.gpus and not host.capabilities:
        return ""
    guess = "" if host.capabilities else "for a current NVIDIA GPU and driver, "
    for choice in solve(name, [host], None):
        if wanted.holds(choice.wheel.version) and not _other_pythons(snapshot, choice):
            build = Build(name, "framework", name, framework=framework)
            return guess + _replacement(snapshot, build, choice)
    return ""


def _nearest(snapshot: Snapshot, build: Build, host: Host) -> Choice | None:
    """Return the nearest build for the target's Python or, if it has none, for any."""
    from envlock.rules.analysis.solver import solve

    first = None
    for choice in solve(build.package, [host], build.version):
        first = first or choice
        if not _other_pythons(snapshot, choice):
            return choice
    return first


def _other_pythons(snapshot: Snapshot, choice: Choice) -> tuple[str, ...]:
    """Return the Pythons that a build has wheels for, unless the target's is among them."""
    python, platform = snapshot.get(PYTHON_VERSION), platform_of(snapshot).name
    pythons = choice.release.pythons.get(platform, ()) if choice.release else ()
    return pythons if python and str(python.first(2)) not in pythons else ()


def _replacement(snapshot: Snapshot, build: Build, choice: Choice) -> str:
    if build.is_planned and build.required:
        return f"change the project to another build of {build.package}, as `envlock fit` proposes"
    if build.is_planned:
        other = f"{build.package} {choice.wheel.version} for CUDA {choice.wheel.cuda}"
        return f"if the run needs it on the GPU, change the project to {other}"
    rest = installer.left_behind(snapshot, build.spec.requirement(choice.wheel))
    pythons = _other_pythons(snapshot, choice)
    start = f"move to Python {pythons[0]} to {pythons[-1]}, and there " if pythons else ""
    return f"{start}run `{install_command(snapshot, build, choice.wheel)}`{rest}"


def install_command(snapshot: Snapshot, build: Build, wheel: Wheel) -> str:
    """Return the command that replaces a framework's build with a wheel."""
    requirement = build.spec.requirement(wheel)
    if build.spec.index_url:
        return index_command(snapshot, build, requirement, cuda_variant(wheel.cuda))
    command = installer.install(snapshot, requirement)
    if build.spec.uninstall and build.cuda and build.cuda.major != wheel.cuda.major:
        old = build.spec.uninstall.format(build.cuda.major).split()
        return f"{installer.uninstall(snapshot, *old)} && {command}"
    return command


def index_command(snapshot: Snapshot, build: Build, requirement: str, variant: str) -> str:
    """Return the command that installs a framework and its companions from its own index."""
    companions = [name for name in build.spec.companions if snapshot.get(package(name))]
    index = f"{build.spec.index_url}/{variant}"
    return installer.install_from(snapshot, index, requirement, *companions)


def cuda_variant(version: Version) -> str:
    return f"cu{version.major}{version.minor}"


def driver_update(snapshot: Snapshot, wanted: Version, *, for_ptx: bool = False) -> str:
    """Say how to get a driver for this CUDA, or nothing if all such have dropped a GPU."""
    find = cuda.paired_driver if for_ptx else cuda.lowest_driver
    lowest = find(wanted, windows=has_windows_driver(snapshot))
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
