"""The GPUs and the driver, as far as a snapshot tells them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from envlock.knowledge import cuda
from envlock.model.facts.driver import DRIVER_CUDA, DRIVER_VERSION
from envlock.model.facts.gpu import (
    GPU_COMPUTE_CAPABILITY,
    GPU_COUNT,
    GPU_NAME,
    GPU_POSSIBLE_CAPABILITIES,
)
from envlock.model.facts.host import OS_SYSTEM, OS_WSL
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.topics import GPUS, gpu_topic


@dataclass(frozen=True)
class NvidiaGroup:
    """The job's NVIDIA GPUs of one architecture."""

    name: str
    capabilities: tuple[Version, ...]
    """Several where a pasted name fits several cards. A finding must hold for them all."""
    positions: tuple[int, ...]

    @property
    def capability(self) -> str:
        return " or ".join(map(str, self.capabilities))

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability})"


@dataclass(frozen=True)
class Driver:
    cuda: Version
    """The newest that it supports."""
    version: Version | None
    proven: bool
    """False where a forward-compatibility package, which the snapshot cannot show, may be used."""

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


def all_capabilities(snapshot: Snapshot) -> list[Version]:
    return sorted(
        {capability for cards in nvidia_groups(snapshot) for capability in cards.capabilities}
    )


def names_at(snapshot: Snapshot, positions: Sequence[int]) -> str:
    names = (snapshot.gpus[n].get(GPU_NAME) or f"GPU {n}" for n in positions)
    return " and ".join(dict.fromkeys(names))


def topic_of(positions: Sequence[int]) -> str:
    return gpu_topic(positions[0]) if len(positions) == 1 else GPUS


def driver_of(snapshot: Snapshot) -> Driver | None:
    """None where CUDA has no driver or no GPU, and where the driver is newer than the tables."""
    if snapshot[DRIVER_CUDA] is None or snapshot[GPU_COUNT] == 0:
        return None
    version, stated = snapshot.get(DRIVER_VERSION), snapshot.get(DRIVER_CUDA)
    supported = stated or (version and cuda.cuda_of_driver(version))
    if supported is None:
        return None
    is_probed = snapshot.origin(DRIVER_CUDA if stated else DRIVER_VERSION) == "probed"
    seen = is_probed and (stated is not None or not snapshot.failures)
    return Driver(supported.first(2), version, seen or not _may_be_forward_compatible(snapshot))


def is_windows(snapshot: Snapshot) -> bool:
    return snapshot.get(OS_SYSTEM) == "windows"


def driver_update(snapshot: Snapshot, wanted: Version, *, for_ptx: bool = False) -> str:
    """How to get a driver for this CUDA. Empty where all such drivers have dropped a GPU."""
    find = cuda.paired_driver if for_ptx else cuda.lowest_driver
    lowest = find(wanted, windows=is_windows(snapshot) or bool(snapshot.get(OS_WSL)))
    if lowest is None:
        return f"update the driver to one for CUDA {wanted}"
    lasts = [cuda.last_driver(capability) for capability in all_capabilities(snapshot)]
    if any(last and last.major < lowest.major for last in lasts):
        return ""
    limit = min(filter(None, lasts), default=None)
    if limit is None:
        return f"update the driver to {lowest} or later"
    return f"update the driver to {lowest} or later, but not past branch {limit}"


def has_run(snapshot: Snapshot, backend: str, positions: Sequence[int] = ()) -> bool:
    """Whether a framework's own kernels gave right answers on one of these GPUs, or on any."""
    passed = {
        run.device for run in snapshot.kernels if (run.backend, run.status) == (backend, "ok")
    }
    return bool(passed.intersection(positions) if positions else passed - {None})


def _capabilities(gpu: Readings) -> tuple[Version, ...]:
    if capability := gpu.get(GPU_COMPUTE_CAPABILITY):
        return (capability,)
    with suppress(ValueError):
        return tuple(sorted(map(Version.parse, gpu.get(GPU_POSSIBLE_CAPABILITIES) or ())))
    return ()


def _may_be_forward_compatible(snapshot: Snapshot) -> bool:
    names = [(gpu.get(GPU_NAME) or "").lower() for gpu in snapshot.gpus]
    consumer = bool(names) and all("geforce" in name or "gtx" in name for name in names)
    return not (consumer or is_windows(snapshot))
