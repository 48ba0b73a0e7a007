"""The CUDA back end runs the shipped PTX through cuda-bindings."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from envlock.kernels import PTX
from envlock.kernels.device import Accuracy, Array, CannotRun, DeviceError, OutOfMemory
from envlock.model.facts import Reading
from envlock.model.facts import gpu as facts
from envlock.model.facts.driver import CUDA_NOT_LICENSED, CUDA_OUT_OF_MEMORY
from envlock.model.gpu_use import CUDA_VISIBLE_DEVICES, HELD_EXCLUSIVELY, MIN_FREE_MEMORY
from envlock.model.readings import Readings
from envlock.model.runs import Cause
from envlock.probes.backends import Job
from envlock.probes.gpus.driver import identity
from envlock.probes.gpus.libcuda import Libcuda

try:
    from cuda.bindings import driver
except ImportError as error:
    _IMPORT_ERROR = str(error)
else:
    _IMPORT_ERROR = ""

_DEVICE_UNAVAILABLE = 46
_NO_JIT = (209, 221, 222, 223)
"""With these errors the driver compiles no such PTX. Frameworks bring machine code, and may run."""
_EXCLUSIVE_WAIT_SECONDS = 5
"""Another envlock may be about to leave a GPU that is in exclusive mode."""
_MAX_UNIFIED_MEMORY = 2**30


class CudaError(DeviceError):
    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message, Cause.UNLICENSED if status == CUDA_NOT_LICENSED else "")
        self.status = status


@contextlib.contextmanager
def open_devices(jobs: Sequence[Job]) -> Iterator[list[CudaDevice]]:
    if _IMPORT_ERROR:
        raise CannotRun(f"cuda-bindings does not load ({_IMPORT_ERROR})", Cause.UNAVAILABLE)
    gpus = [job.facts for job in jobs]
    handles = _handles(gpus)
    _check_bindings()
    with contextlib.ExitStack() as stack:
        devices = []
        for gpu, handle in zip(gpus, handles, strict=True):
            devices.append(CudaDevice(gpu, handle))
            stack.callback(devices[-1].release)
            devices[-1].load_kernels()
        yield devices


def call(function: str, *arguments: object) -> Any:
    """Return the first result of a driver call, or raise CudaError or OutOfMemory."""
    try:
        status, *results = getattr(driver, function)(*arguments)
    except (KeyError, ValueError) as error:
        message = f"{function} returns an error newer than the bindings: {error}"
        raise CudaError(message, None) from None
    if status == CUDA_OUT_OF_MEMORY:
        raise OutOfMemory(f"{function} returns {status.name}")
    if status:
        raise CudaError(f"{function} returns {status.name} ({int(status)})", int(status))
    return results[0] if results else None


class CudaDevice:
    """A CUDA device works in a GPU's primary context."""

    # These are from "Mathematical Functions" in the CUDA C++ Programming Guide. Its figures for
    # exp, log and tanh (2, 1 and 2) are measured and not promised, so each gets one more.
    accuracy = Accuracy((0, 0, 0, 0, 3, 2, 3))

    def __init__(self, gpu: Readings, handle: int) -> None:
        self._gpu = gpu
        self._handle = driver.CUdevice(handle)
        self._context = _retain_context(gpu, self._handle)
        self._module: Any = None
        self._functions: dict[str, Any] = {}

    def release(self) -> None:
        with contextlib.suppress(DeviceError):
            call("cuDevicePrimaryCtxRelease", self._handle)

    def load_kernels(self) -> None:
        try:
            self._module = self._call("cuModuleLoadData", PTX.read_bytes() + b"\0")
        except CudaError as error:
            if error.status not in _NO_JIT:
                raise
            raise CannotRun(f"the driver cannot compile PTX: {error}", Cause.UNSUPPORTED) from None

    def allocate(self, size: int) -> int:
        return int(self._call("cuMemAlloc", size))

    def free(self, buffer: int) -> None:
        self._call("cuMemFree", buffer)

    def upload(self, buffer: int, array: Array) -> None:
        self._call("cuMemcpyHtoD", buffer, array.ctypes.data, array.nbytes)

    def download(self, buffer: int, array: Array) -> None:
        self._call("cuMemcpyDtoH", array.ctypes.data, buffer, array.nbytes)

    def largest_group(self, kernel: str) -> int:
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        return int(self._call("cuFuncGetAttribute", limit, self._function(kernel)))

    def launch(self, kernel: str, groups: int, group_size: int, arguments: Sequence[Any]) -> None:
        values = [np.array(value, getattr(value, "dtype", np.uint64)) for value in arguments]
        pointers = np.array([value.ctypes.data for value in values], np.uintp)
        shape = groups, 1, 1, group_size, 1, 1
        self._call("cuLaunchKernel", self._function(kernel), *shape, 0, 0, pointers.ctypes.data, 0)
        call("cuCtxSynchronize")

    def memory_to_test(self) -> int:
        """Leave enough free for a desktop, or for a process that starts meanwhile."""
        # Under Windows and WSL, CUDA counts as free what it could take from other programs.
        free = int(self._call("cuMemGetInfo"))
        free = min(free, self._gpu.get(facts.GPU_MEMORY_FREE) or free)
        if self._gpu.get(facts.GPU_UNIFIED_MEMORY):
            return min(free // 4, _MAX_UNIFIED_MEMORY)
        # A GPU has a watchdog if it drives a display, and under Windows's display driver or WSL.
        watchdog = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT
        if call("cuDeviceGetAttribute", watchdog, self._handle):
            return free // 2
        return max(free - MIN_FREE_MEMORY, free // 2)

    def copy_from(self, peer: CudaDevice, source: int, target: int, size: int) -> None:
        if call("cuDeviceCanAccessPeer", peer._handle, self._handle):
            # Without NVSwitch a GPU has eight peers at most; further copies go through the host.
            with contextlib.suppress(CudaError):
                peer._call("cuCtxEnablePeerAccess", self._context, 0)
        peer._call("cuCtxSynchronize")
        self._call("cuMemcpyPeer", target, self._context, source, peer._context, size)
        call("cuCtxSynchronize")

    def _call(self, function: str, *arguments: object) -> Any:
        call("cuCtxSetCurrent", self._context)
        return call(function, *arguments)

    def _function(self, kernel: str) -> Any:
        if kernel not in self._functions:
            function = self._call("cuModuleGetFunction", self._module, kernel.encode())
            self._functions[kernel] = function
        return self._functions[kernel]


def _check_bindings() -> None:
    """Try the bindings. CUDA has started through ctypes by now, so a refusal is their own."""
    try:
        call("cuDriverGetVersion")
    except (RuntimeError, DeviceError):
        reason = "cuda-bindings is too new for the driver; `pip install cuda-bindings==12.9.4`"
        raise CannotRun(reason, Cause.UNSUPPORTED) from None


def _handles(gpus: Sequence[Readings]) -> list[int]:
    """Start CUDA with these GPUs alone, which is quick. Return their handles, or raise OSError."""
    os.environ[CUDA_VISIBLE_DEVICES] = ",".join(str(gpu.get(facts.GPU_SELECTOR)) for gpu in gpus)
    libcuda = Libcuda()
    if status := libcuda.start():
        raise OSError(f"cuInit returns {libcuda.error_name(status)}")
    devices = libcuda.devices()
    by_uuid = {identity(uuid): device for device in devices if (uuid := libcuda.uuid(device))}
    found = [by_uuid.get(identity(gpu.get(facts.GPU_UUID))) for gpu in gpus]
    if None not in found:
        return [device for device in found if device is not None]
    if len(devices) != len(gpus):
        raise OSError("CUDA no longer lists the same GPUs")
    return devices


def _retain_context(gpu: Readings, handle: Any) -> Any:
    deadline = time.monotonic() + _EXCLUSIVE_WAIT_SECONDS
    while True:
        try:
            return call("cuDevicePrimaryCtxRetain", handle)
        except CudaError as error:
            is_exclusive = gpu.get(facts.GPU_COMPUTE_MODE) == "exclusive"
            if not (is_exclusive and error.status == _DEVICE_UNAVAILABLE):
                raise
        if time.monotonic() >= deadline:
            raise CannotRun(HELD_EXCLUSIVELY, Cause.BUSY, _holder(gpu))
        time.sleep(0.1)


def _holder(gpu: Readings) -> list[Reading]:
    """Record a holder, unless NVML saw none: one that just came may be this job's own."""
    if gpu.get(facts.GPU_PROCESSES) == 0 or gpu.get(facts.GPU_USED_BY_JOB):
        return []
    holders = gpu.get(facts.GPU_PROCESSES) or 1
    return [facts.GPU_PROCESSES.known(holders), facts.GPU_MPS.known(False)]
