"""Platforms and their devices' facts come from pyopencl, so only a worker imports this file."""

import ctypes
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyopencl as cl

from envlock.model.facts import Fact
from envlock.model.facts import opencl as facts
from envlock.model.readings import Readings
from envlock.model.values import Unknown, Version

_PLATFORM_NOT_FOUND = -1001
_DEVICE_UUID_KHR = 0x106A
# A simulator claims every type, and a program that asks for a GPU gets it.
_TYPES = {"gpu": 1 << 2, "cpu": 1 << 1, "accelerator": 1 << 3}

_QUERIES: dict[Fact[Any], Callable[[Any], Any]] = {
    facts.OPENCL_DEVICE: lambda device: device.name.strip(),
    facts.OPENCL_TYPE: lambda device: next(
        (name for name, bit in _TYPES.items() if device.type & bit), "custom"
    ),
    facts.OPENCL_VERSION: lambda device: Version.parse(device.version.split()[1]),
    facts.OPENCL_DRIVER: lambda device: device.driver_version.strip(),
    facts.OPENCL_EXTENSIONS: lambda device: tuple(device.extensions.split()),
    facts.OPENCL_MAX_WORK_GROUP_SIZE: lambda device: device.max_work_group_size,
    facts.OPENCL_MEMORY: lambda device: device.global_mem_size,
    facts.OPENCL_COMPUTE_UNITS: lambda device: device.max_compute_units,
}


@dataclass
class Platform:
    name: str = ""
    devices: dict[str, Any] = field(default_factory=dict)
    """The devices are keyed by `opencl.id`."""
    facts: list[Readings] = field(default_factory=list)
    error: str = ""


def list_platforms(loader: ctypes.CDLL | None) -> dict[int, Platform]:
    """Return the platforms by handle, in the loader's order."""
    try:
        found = cl.get_platforms()
    except cl.Error as error:
        if error.code != _PLATFORM_NOT_FOUND:
            raise
        found = []
    return {handle.int_ptr: _read(number, handle, loader) for number, handle in enumerate(found)}


def _read(number: int, handle: Any, loader: ctypes.CDLL | None) -> Platform:
    platform = Platform()
    try:
        platform.name = handle.name.strip()
        devices = enumerate(handle.get_devices())
        platform.devices = {f"{number}.{n}": device for n, device in devices}
    except cl.Error as error:
        platform.error = str(error)
    for id, device in platform.devices.items():
        readings = Readings()
        readings[facts.OPENCL_ID], readings[facts.OPENCL_PLATFORM] = id, platform.name
        for fact, query in _QUERIES.items():
            try:
                readings[fact] = query(device)
            except (cl.Error, ValueError, IndexError) as error:
                readings[fact] = Unknown(f"the driver's answer cannot be read: {error}")
        if loader and "cl_khr_device_uuid" in (readings.get(facts.OPENCL_EXTENSIONS) or ()):
            readings[facts.OPENCL_UUID] = _device_uuid(loader, device.int_ptr)
        platform.facts.append(readings)
    return platform


def _device_uuid(loader: ctypes.CDLL, handle: int) -> str | None:
    raw = ctypes.create_string_buffer(16)
    arguments = ctypes.c_void_p(handle), _DEVICE_UUID_KHR, ctypes.c_size_t(len(raw)), raw, None
    return str(uuid.UUID(bytes=raw.raw)) if loader.clGetDeviceInfo(*arguments) == 0 else None
