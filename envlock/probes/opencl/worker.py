"""The OpenCL worker lists what the loader offers, and then runs the tests that it is sent.

It reaches the system's loader and the vendors through ctypes, since pyopencl has no such calls.
"""

from __future__ import annotations

import ctypes
import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from envlock.model.backends import OPENCL
from envlock.model.opencl import OpenCLVendor
from envlock.probes.channel import WorkerStep, receive
from envlock.probes.opencl import STARTING_LOADER, DeviceList, InDriver
from envlock.probes.opencl.registry import LIST_VARIABLE, Registration

if TYPE_CHECKING:
    from envlock.probes.opencl.platforms import Platform
_LOADERS = {"win32": "OpenCL.dll", "darwin": "/System/Library/Frameworks/OpenCL.framework/OpenCL"}
_MAX_PLATFORMS = 64


def serve(registered: Sequence[Registration], own: bool) -> Iterator[object]:
    """List the devices and run jobs. With `own`, use pyopencl's loader: there may be no other."""
    yield WorkerStep(STARTING_LOADER)
    yield InDriver(True)
    system = None if own else _system_loader()
    # Without a system loader, a program that brings its own still gets the registered drivers.
    offered = _platform_handles(system.clGetPlatformIDs) if system else own or registered
    if not offered:
        yield DeviceList([], _vendors(registered, {}))
        return

    yield InDriver(False)
    yield WorkerStep("loading pyopencl")
    importlib.import_module("pyopencl")
    from envlock.probes.opencl.platforms import list_platforms

    # Through this variable pyopencl's loader would add the drivers that wheels have put beside it.
    # Older loaders crash if it is unset.
    os.environ["PYOPENCL_HOME"] = os.devnull
    yield WorkerStep("listing the devices")
    yield InDriver(True)
    platforms = list_platforms(system)
    devices = [facts for platform in platforms.values() for facts in platform.facts]
    yield DeviceList(devices, _vendors(registered, platforms), has_loader=system is not None)

    handles = dict(item for platform in platforms.values() for item in platform.devices.items())
    while True:
        jobs = receive()
        from envlock.probes.backends.worker import run_jobs

        backend = importlib.import_module(OPENCL.module)
        yield from run_jobs(partial(backend.open_devices, handles=handles), jobs)


def _vendors(
    registered: Sequence[Registration], platforms: Mapping[int, Platform]
) -> list[OpenCLVendor]:
    # Some loaders ignore the variable, so a name in it that was not loaded proves nothing.
    return [
        _vendor(registration, platforms)
        for registration in registered
        if registration.icd != LIST_VARIABLE or _already_loaded(registration.library)
    ]


def _vendor(registration: Registration, platforms: Mapping[int, Platform]) -> OpenCLVendor:
    vendor = OpenCLVendor(registration.icd, registration.library)
    try:
        its = [platforms[handle] for handle in _vendor_handles(registration) if handle in platforms]
    except Unloadable as error:
        return replace(vendor, state="missing", detail=str(error))
    vendor = replace(vendor, platform=", ".join(platform.name for platform in its))
    if errors := [platform.error for platform in its if platform.error]:
        return replace(vendor, state="error", detail=errors[0])
    return replace(vendor, state="ok" if any(platform.facts for platform in its) else "empty")


class Unloadable(Exception):
    """The loader cannot use a registered library."""


def _system_loader() -> ctypes.CDLL | None:
    """Load the system's loader. If that precedes pyopencl, it replaces the wheel's own."""
    try:
        return ctypes.CDLL(_LOADERS.get(sys.platform, "libOpenCL.so.1"), ctypes.RTLD_GLOBAL)
    except OSError:
        return None


def _platform_handles(get_ids: Callable[..., int]) -> list[int]:
    """List the platforms through `clGetPlatformIDs`, or a vendor's call of the same form."""
    count, handles = ctypes.c_uint(), (ctypes.c_void_p * _MAX_PLATFORMS)()
    if get_ids(0, None, ctypes.byref(count)) != 0 or not count.value:
        return []
    get_ids(min(count.value, _MAX_PLATFORMS), handles, None)
    return [handle for handle in handles if handle]


def _vendor_handles(registration: Registration) -> list[int]:
    """List one vendor's platforms, or raise Unloadable with the reason that the loader hides."""
    library = _already_loaded(registration.library) or _load(registration)
    try:
        find: Any = library.clGetExtensionFunctionAddress
    except AttributeError:
        raise Unloadable(f"{registration.library} is not an OpenCL driver") from None
    find.restype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)
    get_ids = find(b"clIcdGetPlatformIDsKHR")
    return _platform_handles(get_ids) if get_ids else []


def _already_loaded(name: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(name, getattr(os, "RTLD_NOLOAD", 0)) if name else None
    except (OSError, UnicodeError):
        return None


def _load(registration: Registration) -> ctypes.CDLL:
    if not registration.library:
        raise Unloadable("the file names no library")
    try:
        library = ctypes.CDLL(registration.library)
    except (OSError, UnicodeError) as error:
        raise Unloadable(str(error)) from None
    line = registration.entry.partition(b"\n")[0]
    if line != registration.library.encode():
        raise Unloadable(f"the loader reads stray bytes into the name: {repr(line[:200])[1:]}")
    return library
