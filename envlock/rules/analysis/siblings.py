"""Siblings are the devices of one model in a machine, which should behave alike."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from envlock.model.facts import gpu, opencl
from envlock.model.readings import Readings
from envlock.model.runs import KernelRun
from envlock.model.snapshot import Snapshot

SPEED_FLOOR = 0.85
"""A GPU is slow below this share of its model's median."""
COPY_FLOOR = 0.6
"""Copies vary with the socket that a GPU is on. A link of half the width or rate is below this."""


class Dispute(NamedTuple):
    """Siblings gave different digests in one kernel. In a tie, all of them are doubted."""

    majority: list[KernelRun]
    doubted: list[KernelRun]


def disputes(snapshot: Snapshot) -> Iterator[Dispute]:
    """Compare the correct runs of one version of one kernel, on devices of one model."""
    groups: dict[Hashable, list[KernelRun]] = {}
    for run in snapshot.kernels:
        model = model_of(snapshot.device(run.place.ref))
        if run.status == "ok" and run.digest and model:
            groups.setdefault((run.backend, run.name, digest_version(run), model), []).append(run)
    for runs in groups.values():
        (usual, votes), *others = Counter(run.digest for run in runs).most_common()
        if others:
            majority = [run for run in runs if run.digest == usual and votes > others[0][1]]
            yield Dispute(majority, [run for run in runs if run not in majority])


def digest_version(run: KernelRun) -> str:
    """Only digests of one version of a test can be compared."""
    return (run.digest or "").partition(":")[0]


def model_of(device: Readings) -> Hashable | None:
    """Return what a GPU has in common with its siblings, or None if its model is unknown."""
    if name := device.get(gpu.GPU_NAME):
        # One name can cover two chips, and libraries choose their sums by the GPU's size.
        size = device.get(gpu.GPU_MULTIPROCESSORS), device.get(gpu.GPU_MIG)
        return name, device.get(gpu.GPU_COMPUTE_CAPABILITY), size
    if (name := device.get(opencl.OPENCL_DEVICE)) and device.get(opencl.OPENCL_TYPE) == "gpu":
        return name, device.get(opencl.OPENCL_PLATFORM), device.get(opencl.OPENCL_DRIVER)
    return None
