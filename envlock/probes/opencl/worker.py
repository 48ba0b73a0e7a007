"""The OpenCL worker: it lists what the loader offers, then runs the suite where it is told to."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from envlock.model.backends import OPENCL
from envlock.model.opencl import OpenCLVendor
from envlock.probes.channel import Step, receive
from envlock.probes.opencl import loader
from envlock.probes.opencl.messages import STARTING_LOADER, InDriver, Listing
from envlock.probes.opencl.registry import LIST_VARIABLE, Registration

if TYPE_CHECKING:
    from envlock.probes.opencl.platforms import Platform


def serve(registered: Sequence[Registration], own: bool) -> Iterator[object]:
    """With `own`, use pyopencl's loader, since the system may have none."""
    yield Step(STARTING_LOADER)
    yield InDriver(True)
    system = None if own else loader.system_loader()
    # Without a system loader, a program that brings its own still gets the registered drivers.
    offered = loader.platform_handles(system.clGetPlatformIDs) if system else own or registered
    if not offered:
        yield Listing([], _vendors(registered, {}))
        return

    yield InDriver(False)
    yield Step("loading pyopencl")
    importlib.import_module("pyopencl")
    from envlock.probes.opencl.platforms import list_platforms

    # Through this variable pyopencl's loader would add the drivers that wheels have put beside it.
    # Older loaders crash if it is unset.
    os.environ["PYOPENCL_HOME"] = os.devnull
    yield Step("listing the devices")
    yield InDriver(True)
    platforms = list_platforms(system)
    devices = [facts for platform in platforms.values() for facts in platform.facts]
    yield Listing(devices, _vendors(registered, platforms), has_loader=system is not None)

    handles = {
        id: device for platform in platforms.values() for id, device in platform.devices.items()
    }
    while True:
        jobs = receive()
        from envlock.probes.backends.worker import run_jobs

        backend = importlib.import_module(OPENCL.module)
        yield from run_jobs(partial(backend.open_devices, handles=handles), jobs)


def _vendors(
    registered: Sequence[Registration], platforms: Mapping[int, Platform]
) -> list[OpenCLVendor]:
    # Some loaders ignore the variable, so a name in it that was not loaded proves nothing.
    used = [
        registration
        for registration in registered
        if registration.icd != LIST_VARIABLE or loader.is_loaded(registration)
    ]
    return [_vendor(registration, platforms) for registration in used]


def _vendor(registration: Registration, platforms: Mapping[int, Platform]) -> OpenCLVendor:
    vendor = OpenCLVendor(registration.icd, registration.library)
    try:
        its = [
            platforms[handle]
            for handle in loader.vendor_handles(registration)
            if handle in platforms
        ]
    except loader.Unloadable as error:
        return replace(vendor, state="missing", detail=str(error))
    vendor = replace(vendor, platform=", ".join(platform.name for platform in its))
    if errors := [platform.error for platform in its if platform.error]:
        return replace(vendor, state="error", detail=errors[0])
    return replace(vendor, state="ok" if any(platform.facts for platform in its) else "empty")
