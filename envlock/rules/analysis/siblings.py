"""Siblings are the devices of one model in a machine, which should behave alike."""

from collections.abc import Hashable

from envlock.model.facts import gpu, opencl
from envlock.model.readings import Readings

SPEED_FLOOR = 0.85
"""A GPU is slow below this share of its model's median."""
COPY_FLOOR = 0.6
"""Copies vary with the socket that a GPU is on. A link of half the width or rate is below this."""


def model_of(device: Readings) -> Hashable | None:
    """Return what a GPU has in common with its siblings, or None if its model is unknown."""
    if name := device.get(gpu.GPU_NAME):
        # One name can cover two chips, and libraries choose their sums by the GPU's size.
        size = device.get(gpu.GPU_MULTIPROCESSORS), device.get(gpu.GPU_MIG)
        return name, device.get(gpu.GPU_COMPUTE_CAPABILITY), size
    if (name := device.get(opencl.OPENCL_DEVICE)) and device.get(opencl.OPENCL_TYPE) == "gpu":
        return name, device.get(opencl.OPENCL_PLATFORM), device.get(opencl.OPENCL_DRIVER)
    return None
