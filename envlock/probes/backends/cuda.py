"""The CUDA back end runs the shipped PTX through cuda-bindings."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from envlock.about import install_beside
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
_INVALID_PTX = 218
_EXCLUSIVE_WAIT_SECONDS = 5
"""Another envlock may be about to leave a GPU that is in exclusive mode."""
_MAX_UNIFIED_MEMORY = 2**30
_TIMER_RESOLUTION = 5e-7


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
        self.gpu = gpu
        self._handle = driver.CUdevice(handle)
        self._context = _retain_context(gpu, self._handle)
        self._module: Any = None
        self._more_modules: dict[str, Any] = {}
        self._functions: dict[str, Any] = {}
        self._is_timing = False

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

    def load_kernel(self, name: str, ptx: str) -> None:
        try:
            if ptx not in self._more_modules:
                self._more_modules[ptx] = self._call("cuModuleLoadData", ptx.encode() + b"\0")
        except CudaError as error:
            # The suite has compiled, so the driver is too old or the card has dropped this.
            if error.status not in (*_NO_JIT, _INVALID_PTX):
                raise
            reason = f"the driver does not compile the instruction: {error}"
            raise CannotRun(reason, Cause.UNSUPPORTED) from None
        module = self._more_modules[ptx]
        self._functions[name] = self._call("cuModuleGetFunction", module, name.encode())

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
        if not self._is_timing:
            call("cuCtxSynchronize")

    def seconds(self, work: Callable[[], object]) -> float:
        with contextlib.ExitStack() as stack:
            start, end = (self._held(stack, "cuEventCreate", "cuEventDestroy", 0) for _ in range(2))
            self._call("cuEventRecord", start, 0)
            self._is_timing = True
            try:
                work()
            finally:
                self._is_timing = False
            self._call("cuEventRecord", end, 0)
            call("cuCtxSynchronize")
            # cuda-bindings 13 asks for a form of this call that came only with driver 570.
            if (seconds := Libcuda().seconds_between(int(start), int(end))) is None:
                raise DeviceError("cuEventElapsedTime fails")
            return max(seconds, _TIMER_RESOLUTION)

    def max_clock(self) -> int | None:
        return self._attribute("CLOCK_RATE") // 1000 or None

    def peak_bandwidth(self) -> int | None:
        if self.gpu.get(facts.GPU_UNIFIED_MEMORY):
            return None
        kilohertz, bits = map(self._attribute, ("MEMORY_CLOCK_RATE", "GLOBAL_MEMORY_BUS_WIDTH"))
        # The memory moves data on both edges of the clock.
        return 2 * 1000 * kilohertz * bits // 8 or None

    def start_copy(self, source: int, target: int, size: int) -> None:
        self._call("cuMemcpyDtoDAsync", target, source, size, 0)

    @contextlib.contextmanager
    def pinned(self, size: int) -> Iterator[int]:
        with contextlib.ExitStack() as stack:
            yield int(self._held(stack, "cuMemAllocHost", "cuMemFreeHost", size))

    def start_upload(self, pinned: int, buffer: int, size: int) -> None:
        self._call("cuMemcpyHtoDAsync", buffer, pinned, size, 0)

    def start_download(self, pinned: int, buffer: int, size: int) -> None:
        self._call("cuMemcpyDtoHAsync", pinned, buffer, size, 0)

    def memory_to_test(self) -> int:
        """Leave enough free for a desktop, or for a process that starts meanwhile."""
        # Under Windows and WSL, CUDA counts as free what it could take from other programs.
        free = int(self._call("cuMemGetInfo"))
        free = min(free, self.gpu.get(facts.GPU_MEMORY_FREE) or free)
        if self.gpu.get(facts.GPU_UNIFIED_MEMORY):
            return min(free // 4, _MAX_UNIFIED_MEMORY)
        # A GPU has a watchdog if it drives a display, and under Windows's display driver or WSL.
        watchdog = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT
        if call("cuDeviceGetAttribute", watchdog, self._handle):
            return free // 2
        return max(free - MIN_FREE_MEMORY, free // 2)

    def copy_from(self, peer: CudaDevice, source: int, target: int, size: int) -> None:
        self.admit(peer)
        self.start_copy_from(peer, source, target, size)
        call("cuCtxSynchronize")

    def admit(self, peer: CudaDevice) -> None:
        if call("cuDeviceCanAccessPeer", peer._handle, self._handle):
            # Without NVSwitch a GPU has eight peers at most; further copies go through the host.
            with contextlib.suppress(CudaError):
                peer._call("cuCtxEnablePeerAccess", self._context, 0)
        peer._call("cuCtxSynchronize")

    def start_copy_from(self, peer: CudaDevice, source: int, target: int, size: int) -> None:
        # This call is ordered with all other work in both contexts, and so with the timer's events.
        self._call("cuMemcpyPeer", target, self._context, source, peer._context, size)

    def _attribute(self, name: str) -> int:
        """Return an attribute, or 0 where the driver or the bindings have dropped it."""
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}", None)
        with contextlib.suppress(DeviceError):
            if attribute is not None:
                return int(call("cuDeviceGetAttribute", attribute, self._handle))
        return 0

    def _held(self, stack: contextlib.ExitStack, make: str, destroy: str, argument: int) -> Any:
        """Make something that lasts as long as the stack."""
        made = self._call(make, argument)

        @stack.callback
        def release() -> None:
            # After a failed launch every call fails, and the first error is the one to report.
            with contextlib.suppress(DeviceError):
                self._call(destroy, made)

        return made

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
        command = install_beside("cuda-bindings==12.9.4")
        reason = f"cuda-bindings is too new for the driver; `{command}`"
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
