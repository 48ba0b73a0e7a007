"""These functions describe the GPUs and the driver, as far as a snapshot tells them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from envlock.knowledge import archs, cuda
from envlock.model.declared import Platform
from envlock.model.facts.driver import DRIVER_CUDA, DRIVER_VERSION
from envlock.model.facts.env import env
from envlock.model.facts.gpu import (
    GPU_COMPUTE_CAPABILITY,
    GPU_COUNT,
    GPU_GFX,
    GPU_INDEX,
    GPU_NAME,
    GPU_VENDOR,
)
from envlock.model.facts.host import CPU_ARCH, OS_SYSTEM, OS_WSL
from envlock.model.facts.python import PYTHON_VERSION
from envlock.model.gpu_use import CUDA_VISIBLE_DEVICES, possible_capabilities, visible_entries
from envlock.model.needs import Needs
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.topics import GPUS, gpu_topic

GFX_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


class NvidiaGroup(NamedTuple):
    """A group holds the job's NVIDIA GPUs of one architecture."""

    name: str
    capabilities: tuple[Version, ...]
    """A pasted name may fit several cards, and a finding must then hold for them all."""
    positions: tuple[int, ...]

    @property
    def capability(self) -> str:
        return " or ".join(map(str, self.capabilities))

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability})"


class AmdGroup(NamedTuple):
    """A group holds the job's AMD GPUs of one target."""

    name: str
    gfx: str
    acts_as: str
    """ROCm loads the code for this target."""
    positions: tuple[int, ...]

    def __str__(self) -> str:
        acting = f", run as {self.acts_as}" if self.acts_as != self.gfx else ""
        return f"{self.name} ({self.gfx}{acting})"


class Host(NamedTuple):
    """A build must suit these parts of a machine. What is left out rules nothing out."""

    capabilities: tuple[Version, ...] = ()
    driver_cuda: Version | None = None
    platform: str = "linux-x86_64"


class Driver(NamedTuple):
    cuda: Version
    """The driver supports no newer CUDA than this one."""
    version: Version | None
    proven: bool
    """The limit is unproven where a forward-compatibility package may be in use unseen."""

    def __str__(self) -> str:
        name = f"driver {self.version}" if self.version else "the driver"
        return f"{name} supports CUDA up to {self.cuda}"


def nvidia_groups(snapshot: Snapshot) -> list[NvidiaGroup]:
    alike: dict[tuple[Version, ...], list[int]] = {}
    for position, gpu in enumerate(snapshot.gpus):
        if capabilities := _capabilities(gpu):
            alike.setdefault(capabilities, []).append(position)
    return [
        NvidiaGroup(names_at(snapshot, positions), capabilities, tuple(positions))
        for capabilities, positions in alike.items()
    ]


def amd_groups(snapshot: Snapshot) -> list[AmdGroup]:
    override = archs.gfx_of_override(snapshot.get(env(GFX_OVERRIDE)) or "")
    alike: dict[str, list[int]] = {}
    for position, gpu in enumerate(snapshot.gpus):
        if found := re.match(r"gfx\d{2,3}[0-9a-f]", (gpu.get(GPU_GFX) or "").lower()):
            alike.setdefault(found[0], []).append(position)
    return [
        AmdGroup(names_at(snapshot, positions), gfx, override or gfx, tuple(positions))
        for gfx, positions in alike.items()
    ]


def all_capabilities(snapshot: Snapshot) -> list[Version]:
    return sorted({number for group in nvidia_groups(snapshot) for number in group.capabilities})


def names_at(snapshot: Snapshot, positions: Sequence[int]) -> str:
    names = (snapshot.gpus[n].get(GPU_NAME) or f"GPU {snapshot.gpu_number(n)}" for n in positions)
    return " and ".join(dict.fromkeys(names))


def topic_of(positions: Sequence[int]) -> str:
    return gpu_topic(positions[0]) if len(positions) == 1 else GPUS


def driver_of(snapshot: Snapshot) -> Driver | None:
    """Return the driver; None where CUDA has no driver or no GPU, or the tables lack it."""
    if snapshot[DRIVER_CUDA] is None or snapshot[GPU_COUNT] == 0:
        return None
    version, stated = snapshot.get(DRIVER_VERSION), snapshot.get(DRIVER_CUDA)
    supported = stated or (version and cuda.cuda_of_driver(version))
    if supported is None:
        return None
    is_probed = snapshot.origin(DRIVER_CUDA if stated else DRIVER_VERSION) == "probed"
    seen = is_probed and (stated is not None or not snapshot.failures)
    return Driver(supported.first(2), version, seen or not _may_be_forward_compatible(snapshot))


def platform_of(snapshot: Snapshot) -> Platform:
    """Return the platform. One that a text does not state is taken for Linux on x86-64."""
    system, python = snapshot.get(OS_SYSTEM) or "linux", snapshot.get(PYTHON_VERSION)
    cpu_arch = snapshot.get(CPU_ARCH) or ("aarch64" if system == "macos" else "x86_64")
    return Platform(system, cpu_arch, str(python.first(3)) if python else "")


def host_of(snapshot: Snapshot) -> Host:
    driver = driver_of(snapshot)
    capabilities = tuple(all_capabilities(snapshot))
    return Host(capabilities, driver.cuda if driver else None, platform_of(snapshot).name)


def is_windows(snapshot: Snapshot) -> bool:
    return snapshot.get(OS_SYSTEM) == "windows"


def hides_every_gpu(snapshot: Snapshot) -> bool:
    """Say whether CUDA_VISIBLE_DEVICES leaves no GPU, on any machine."""
    value = snapshot.get(env(CUDA_VISIBLE_DEVICES))
    return value is not None and not visible_entries(value)


def uses_driver(snapshot: Snapshot, needs: Needs) -> bool:
    """A job that needs no GPU, and hides them all on purpose, is not hurt by their faults."""
    return bool(needs.gpus) or not hides_every_gpu(snapshot)


def has_nvidia_gpu(snapshot: Snapshot) -> bool:
    return any(gpu.get(GPU_VENDOR) == "nvidia" for gpu in snapshot.gpus)


def nvidia_smi_lists_gpu(snapshot: Snapshot) -> bool:
    return any(gpu.get(GPU_INDEX) is not None for gpu in snapshot.gpus)


def has_windows_driver(snapshot: Snapshot) -> bool:
    """WSL uses the driver of the Windows that it runs on."""
    return is_windows(snapshot) or bool(snapshot.get(OS_WSL))


def has_run(snapshot: Snapshot, backend: str, positions: Sequence[int] = ()) -> bool:
    """Tell whether a framework's kernels gave right answers on one of these GPUs, or on any."""
    passed = {
        run.device for run in snapshot.kernels if (run.backend, run.status) == (backend, "ok")
    }
    return bool(passed.intersection(positions) if positions else passed - {None})


def _capabilities(gpu: Readings) -> tuple[Version, ...]:
    capability = gpu.get(GPU_COMPUTE_CAPABILITY)
    return (capability,) if capability else tuple(possible_capabilities(gpu))


def _may_be_forward_compatible(snapshot: Snapshot) -> bool:
    names = [(gpu.get(GPU_NAME) or "").lower() for gpu in snapshot.gpus]
    consumer = bool(names) and all("geforce" in name or "gtx" in name for name in names)
    return not (consumer or is_windows(snapshot))
