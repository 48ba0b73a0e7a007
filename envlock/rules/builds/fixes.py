"""Which build to install or compile, so that it fits both the GPUs and the driver."""

from __future__ import annotations

from collections.abc import Sequence

from envlock.knowledge import archs, cuda
from envlock.knowledge import frameworks as wheels
from envlock.knowledge.frameworks import Wheel
from envlock.model.facts.frameworks import JAX, TENSORFLOW, TORCH
from envlock.model.facts.host import CPU_ARCH
from envlock.model.facts.python import package
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.builds.build import Build
from envlock.rules.builds.hardware import (
    Driver,
    all_capabilities,
    driver_of,
    driver_update,
    is_windows,
)

TORCH_INDEX = "https://download.pytorch.org/whl"
_CUPY_MAJORS = ("11", "12", "13")


def either(*fixes: str) -> str:
    return ", or ".join(filter(None, fixes))


def other_framework_build(snapshot: Snapshot, build: Build, *, same_driver: bool = False) -> str:
    """The published build to install. Empty where the tables hold none that would do."""
    capabilities, driver = all_capabilities(snapshot), driver_of(snapshot)
    fit = [wheel for wheel in _published(snapshot, build) if _serves(wheel, capabilities)]
    startable = [wheel for wheel in fit if not driver or cuda.runs_on(wheel.cuda, driver.cuda)]
    if startable:
        best = max(startable, key=lambda wheel: _preference(wheel, build, driver))
        return f"run `{_install(snapshot, build, best)}`"
    if not fit or same_driver:
        return ""
    best = min(reversed(fit), key=lambda wheel: wheel.cuda)
    update = driver_update(snapshot, best.cuda)
    return f"{update}, then run `{_install(snapshot, build, best)}`" if update else ""


def rebuild(build: Build, capabilities: Sequence[Version]) -> str:
    """How to compile it with machine code for these GPUs."""
    if build.role == "project":
        how = f"rebuild with `{gencode(capabilities)}`"
    else:
        listed = ";".join(map(str, capabilities))
        for_torch = f"with `TORCH_CUDA_ARCH_LIST='{listed}'`"
        target = for_torch if build.uses_torch else f"for compute capability {listed}"
        how = f"build {build.package or build.name} from source {target}"
    return how + _toolkit_advice(build.cuda, capabilities)


def gencode(capabilities: Sequence[Version]) -> str:
    return " ".join(map(_gencode, capabilities))


def toolkits_for(capability: Version) -> str:
    """`CUDA 8.0 to 12.9`; empty for a GPU that the tables lack."""
    first, last = cuda.first_toolkit(capability), cuda.last_toolkit(capability)
    if first is None:
        return ""
    return f"CUDA {first} to {last}" if last else f"CUDA {first} or later"


def torch_command(snapshot: Snapshot, requirement: str, variant: str) -> str:
    companions = [name for name in ("torchvision", "torchaudio") if snapshot.get(package(name))]
    wanted = " ".join([requirement, *companions])
    return f"pip install --force-reinstall {wanted} --index-url {TORCH_INDEX}/{variant}"


def torch_variant(version: Version) -> str:
    return f"cu{version.major}{version.minor}"


def _gencode(capability: Version) -> str:
    number = archs.arch_number(capability)
    # Compute capability 2.1 has no virtual architecture of its own.
    return f"-gencode arch=compute_{'20' if number == '21' else number},code=sm_{number}"


def _toolkit_advice(toolkit: Version | None, capabilities: Sequence[Version]) -> str:
    for capability in capabilities:
        if toolkit and (
            cuda.has_dropped(toolkit, capability) or cuda.predates(toolkit, capability)
        ):
            return f", using {toolkits_for(capability)}" if toolkits_for(capability) else ""
    return ""


def _published(snapshot: Snapshot, build: Build) -> Sequence[Wheel]:
    if build.framework is TORCH:
        return wheels.torch_wheels() if snapshot.get(CPU_ARCH) in (None, "x86_64") else ()
    if build.framework is TENSORFLOW:
        last = wheels.LAST_TENSORFLOW_FOR_WINDOWS_GPUS
        listed = wheels.tensorflow_wheels()
        return [wheel for wheel in listed if wheel.version <= last or not is_windows(snapshot)]
    if build.version is None:
        return ()
    if build.framework is JAX:
        return () if is_windows(snapshot) else wheels.jax_wheels(build.version)
    return [Wheel(build.version, Version.parse(major), None) for major in _CUPY_MAJORS]


def _serves(wheel: Wheel, capabilities: Sequence[Version]) -> bool:
    if wheel.archs:
        sass = [name for name in wheel.archs if name.startswith("sm_")]
        return all(archs.fitting(sass, capability) for capability in capabilities)
    return not any(
        cuda.has_dropped(wheel.cuda, capability) or cuda.predates(wheel.cuda.first(1), capability)
        for capability in capabilities
    )


def _preference(wheel: Wheel, build: Build, driver: Driver | None) -> tuple[object, ...]:
    """The installed release, else the newest; then a CUDA that the driver supports in full."""
    same = build.version is not None and wheel.version.first(2) == build.version.first(2)
    return same, wheel.version, driver is None or wheel.cuda <= driver.cuda, wheel.cuda


def _install(snapshot: Snapshot, build: Build, wheel: Wheel) -> str:
    if build.framework is TORCH:
        return torch_command(snapshot, f"'torch=={wheel.version}.*'", torch_variant(wheel.cuda))
    if build.framework is TENSORFLOW:
        extra = "[and-cuda]" if wheel.version >= Version.parse("2.14") else ""
        return f"pip install 'tensorflow{extra}=={wheel.version}.*'"
    old = build.cuda.major if build.cuda and build.cuda.major != wheel.cuda.major else None
    if build.framework is JAX:
        removal = f"pip uninstall -y jax-cuda{old}-plugin jax-cuda{old}-pjrt && " if old else ""
        return f"{removal}pip install 'jax[cuda{wheel.cuda}]=={wheel.version.first(4)}'"
    removal = f"pip uninstall -y cupy-cuda{old}x && " if old else ""
    return f"{removal}pip install cupy-cuda{wheel.cuda}x"
