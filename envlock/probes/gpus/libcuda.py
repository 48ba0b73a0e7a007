"""The libcuda worker starts CUDA, and lists the GPUs as the job would see them.

This goes through ctypes, which gives the true error and works with a driver of any age.
"""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from envlock.model.facts import Reading
from envlock.model.facts import driver as driver_facts
from envlock.model.facts import gpu as facts
from envlock.model.readings import Readings
from envlock.model.values import Version
from envlock.probes.channel import WorkerStep
from envlock.probes.gpus import pci
from envlock.probes.gpus.driver import COMPUTE_MODES, describe_name, no_libcuda

ATTRIBUTES = {
    "MAX_THREADS_PER_BLOCK": 1,
    "MAX_GRID_DIM_X": 5,
    "MAX_SHARED_MEMORY_PER_BLOCK": 8,
    "MULTIPROCESSOR_COUNT": 16,
    "INTEGRATED": 18,
    "COMPUTE_MODE": 20,
    "COMPUTE_CAPABILITY_MAJOR": 75,
    "COMPUTE_CAPABILITY_MINOR": 76,
    "MPS_ENABLED": 133,
}
"""The numbers are those of CUdevice_attribute."""
_LIMITS = {
    facts.GPU_MAX_THREADS: "MAX_THREADS_PER_BLOCK",
    facts.GPU_MAX_BLOCKS: "MAX_GRID_DIM_X",
    facts.GPU_SHARED_MEMORY: "MAX_SHARED_MEMORY_PER_BLOCK",
    facts.GPU_MULTIPROCESSORS: "MULTIPROCESSOR_COUNT",
}
_LOAD_LIBRARY_SEARCH_SYSTEM32 = 0x800
_NOT_FOUND = ("libcuda.so.1: cannot open", "Could not find", "Error loading shared")
"""The loaders of glibc, Windows and musl start like this when there is no such library."""


class Libcuda:
    def __init__(self) -> None:
        """Load libcuda, or raise OSError."""
        if sys.platform == "win32":
            self._library = ctypes.WinDLL("nvcuda.dll", winmode=_LOAD_LIBRARY_SEARCH_SYSTEM32)
        else:
            self._library = ctypes.CDLL("libcuda.so.1")

    def start(self) -> int:
        # The stubs of old toolkits answer -1.
        return int(self._library.cuInit(0)) % 2**32

    def error_name(self, status: int) -> str:
        name = ctypes.c_char_p()
        known = self._call("cuGetErrorName", status, ctypes.byref(name)) and name.value
        return f"{known.decode()} ({status})" if known else f"error {status}"

    def version(self) -> Version | None:
        number = self._number("cuDriverGetVersion")
        return Version.of_cuda(number) if number else None

    def devices(self) -> list[int]:
        """Return the devices' handles, or raise OSError."""
        count = self._number("cuDeviceGetCount")
        handles = [self._number("cuDeviceGet", ordinal) for ordinal in range(count or 0)]
        if count is None or None in handles:
            raise OSError("CUDA starts, but does not list its devices")
        return [handle for handle in handles if handle is not None]

    def attribute(self, name: str, device: int) -> int | None:
        return self._number("cuDeviceGetAttribute", ATTRIBUTES[name], device)

    def text(self, function: str, device: int) -> str | None:
        buffer = ctypes.create_string_buffer(256)
        worked = self._call(function, buffer, len(buffer), device)
        return buffer.value.decode(errors="replace") if worked else None

    def memory(self, device: int) -> int | None:
        size = ctypes.c_size_t()
        return size.value if self._call("cuDeviceTotalMem_v2", ctypes.byref(size), device) else None

    def uuid(self, device: int) -> str | None:
        """Return the UUID. The `_v2` call gives a MIG slice's own, and the old one its card's."""
        raw = ctypes.create_string_buffer(16)
        if not any(self._call(f"cuDeviceGetUuid{form}", raw, device) for form in ("_v2", "")):
            return None
        cuts = (0, 4), (4, 6), (6, 8), (8, 10), (10, 16)
        return "GPU-" + "-".join(raw.raw[start:end].hex() for start, end in cuts)

    def seconds_between(self, start: int, end: int) -> float | None:
        """Return the time between two events that have passed."""
        milliseconds = ctypes.c_float()
        events = map(ctypes.c_void_p, (start, end))
        worked = self._call("cuEventElapsedTime", ctypes.byref(milliseconds), *events)
        return milliseconds.value / 1000 if worked else None

    def _number(self, function: str, *arguments: int) -> int | None:
        number = ctypes.c_int()
        return number.value if self._call(function, ctypes.byref(number), *arguments) else None

    def _call(self, function: str, *arguments: object) -> bool:
        call = getattr(self._library, function, None)
        return call is not None and call(*arguments) == 0


def list_gpus() -> Iterator[WorkerStep | Reading | Readings]:
    yield WorkerStep("loading libcuda")
    try:
        libcuda = Libcuda()
    except OSError as error:
        yield from _not_loaded(str(error))
        return
    yield from _file()
    version = libcuda.version()
    cuda = driver_facts.DRIVER_CUDA
    yield cuda.known(version) if version else cuda.unknown("libcuda does not give its version")
    yield WorkerStep("starting CUDA")
    status = libcuda.start()
    yield driver_facts.DRIVER_CUDA_STATUS.known(status)
    if status:
        yield driver_facts.DRIVER_ERROR.known(f"cuInit returns {libcuda.error_name(status)}")
        return
    yield WorkerStep("listing the GPUs")
    for device in libcuda.devices():
        yield Readings.of(_describe(libcuda, device))


def _not_loaded(message: str) -> Iterator[Reading]:
    yield from no_libcuda()
    if not message.startswith(_NOT_FOUND):
        yield driver_facts.DRIVER_ERROR.known(message)


def _file() -> Iterator[Reading]:
    try:
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    except OSError:
        return
    if mapped := re.search(r"/.*/libcuda\.so\S*", maps):
        yield driver_facts.DRIVER_LIBRARY_PATH.known(mapped[0])
        # On WSL and Jetson the file is libcuda.so.1.1, which says nothing of the driver.
        if version := re.search(r"\.so\.(\d{3,4}(\.\d+)+)$", mapped[0]):
            yield driver_facts.DRIVER_LIBRARY.known(Version.parse(version[1]))


def _describe(libcuda: Libcuda, device: int) -> Iterator[Reading]:
    def attribute(name: str) -> int | None:
        return libcuda.attribute(name, device)

    yield facts.GPU_VENDOR.known("nvidia")
    if name := libcuda.text("cuDeviceGetName", device):
        yield from describe_name(name)
    if uuid := libcuda.uuid(device):
        yield facts.GPU_UUID.known(uuid)
    if address := libcuda.text("cuDeviceGetPCIBusId", device):
        yield facts.GPU_PCI_ADDRESS.known(pci.address(address))
    if memory := libcuda.memory(device):
        yield facts.GPU_MEMORY.known(memory)
    major, minor = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    if major and minor is not None:
        yield facts.GPU_COMPUTE_CAPABILITY.known(Version.parse(f"{major}.{minor}"))
    yield from (fact.known(limit) for fact, name in _LIMITS.items() if (limit := attribute(name)))
    if (integrated := attribute("INTEGRATED")) is not None:
        yield facts.GPU_UNIFIED_MEMORY.known(bool(integrated))
    if (mode := attribute("COMPUTE_MODE")) in COMPUTE_MODES:
        yield facts.GPU_COMPUTE_MODE.known(COMPUTE_MODES[mode])
    control = Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control")
    if (shared := attribute("MPS_ENABLED")) is not None:
        yield facts.GPU_MPS.known(bool(shared))
    elif os.path.lexists(control):
        # Drivers before CUDA 12.3 lack the attribute; a running MPS daemon has this socket.
        yield facts.GPU_MPS.known(True)
