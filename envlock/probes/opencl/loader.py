"""First contact with the system loader and its vendors, for which pyopencl has no calls."""

from __future__ import annotations

import ctypes
import os
import sys
import uuid
from collections.abc import Callable
from typing import Any

from envlock.probes.opencl.registry import Registration

_LOADERS = {"win32": "OpenCL.dll", "darwin": "/System/Library/Frameworks/OpenCL.framework/OpenCL"}
_DEVICE_UUID_KHR = 0x106A
_MAX_PLATFORMS = 64


class Unloadable(Exception):
    """A registered library that the loader cannot use."""


def system_loader() -> ctypes.CDLL | None:
    """Loaded before pyopencl, it answers in place of the loader that pyopencl's wheel bundles."""
    try:
        return ctypes.CDLL(_LOADERS.get(sys.platform, "libOpenCL.so.1"), ctypes.RTLD_GLOBAL)
    except OSError:
        return None


def platform_handles(get_ids: Callable[..., int]) -> list[int]:
    """From `clGetPlatformIDs`, or a vendor's call of the same form."""
    count, handles = ctypes.c_uint(), (ctypes.c_void_p * _MAX_PLATFORMS)()
    if get_ids(0, None, ctypes.byref(count)) != 0 or not count.value:
        return []
    get_ids(min(count.value, _MAX_PLATFORMS), handles, None)
    return [handle for handle in handles if handle]


def vendor_handles(registration: Registration) -> list[int]:
    """The platforms of one vendor. Raises Unloadable, with the reason that the loader hides."""
    library = _already_loaded(registration.library) or _load(registration)
    try:
        find: Any = library.clGetExtensionFunctionAddress
    except AttributeError:
        raise Unloadable(f"{registration.library} is not an OpenCL driver") from None
    find.restype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)
    get_ids = find(b"clIcdGetPlatformIDsKHR")
    return platform_handles(get_ids) if get_ids else []


def is_loaded(registration: Registration) -> bool:
    return _already_loaded(registration.library) is not None


def device_uuid(loader: ctypes.CDLL, handle: int) -> str | None:
    raw = ctypes.create_string_buffer(16)
    arguments = ctypes.c_void_p(handle), _DEVICE_UUID_KHR, ctypes.c_size_t(len(raw)), raw, None
    return str(uuid.UUID(bytes=raw.raw)) if loader.clGetDeviceInfo(*arguments) == 0 else None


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
