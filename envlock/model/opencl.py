"""OpenCL has vendor drivers, which may give no device, and devices, which may be cards."""

from collections.abc import Sequence
from typing import Literal

from envlock.model.facts.gpu import GPU_GFX, GPU_NAME, GPU_UUID
from envlock.model.facts.opencl import OPENCL_DEVICE, OPENCL_UUID
from envlock.model.frozen import frozen
from envlock.model.readings import Readings

POCL = "Portable Computing Language"

VendorState = Literal["ok", "empty", "missing", "error", "crash", "timeout"]
"""`empty` is a sound driver with no device, and `error` one that fails when asked for them."""


@frozen
class OpenCLVendor:
    icd: str
    """This `.icd` file, or variable, registers the driver."""
    library: str = ""
    platform: str = ""
    state: VendorState = "ok"
    detail: str = ""
    stops_loader: bool = False
    """The driver crashes or hangs while the loader starts, so that no program gets any platform."""


def cards_of(device: Readings, gpus: Sequence[Readings]) -> list[int]:
    """Give the positions of the GPUs that an OpenCL device could be."""
    return [position for position, gpu in enumerate(gpus) if _could_be(gpu, device)]


def identity(device: Readings) -> tuple[str | None, str]:
    return device.get(OPENCL_UUID), (device.get(OPENCL_DEVICE) or "").lower()


def _could_be(gpu: Readings, device: Readings) -> bool:
    uuid, name = identity(device)
    prefix, _, gpu_uuid = (gpu.get(GPU_UUID) or "").lower().partition("-")
    if uuid and prefix == "gpu" and len(gpu_uuid) == len(uuid):
        return gpu_uuid == uuid
    # ROCm names a device by its target, as in gfx90a:sramecc+:xnack-, and a slice adds its profile.
    model = name.partition(":")[0].partition(" mig ")[0]
    return model in ((gpu.get(GPU_NAME) or "").lower() or None, gpu.get(GPU_GFX))
