"""The OpenCL back end builds `suite.cl` through pyopencl."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import pyopencl as cl

from envlock.kernels import SOURCE
from envlock.kernels.device import Accuracy, Array, CannotRun, DeviceError, OutOfMemory
from envlock.model.facts.gpu import GPU_MEMORY_FREE
from envlock.model.facts.opencl import OPENCL_ID
from envlock.model.readings import Readings
from envlock.model.runs import Cause
from envlock.probes.backends import Job

# These are from "Relative Error as ULPs" in the OpenCL C Specification. The embedded profile may
# round toward zero, and need not have NaN.
FULL_PROFILE = Accuracy((0, 0, 2.5, 3, 3, 3, 5))
EMBEDDED_PROFILE = Accuracy((1, 1, 3, 4, 4, 4, 5), non_finite=False)

_NO_ROOM = (cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY)
_HOST_TEST_SIZE = 64 * 2**20
_SIMULATOR_TEST_SIZE = 2**18


@contextlib.contextmanager
def open_devices(jobs: Sequence[Job], handles: Mapping[str, Any]) -> Iterator[list[OpenCLDevice]]:
    """Open the jobs' devices among `handles`, which this worker has listed by `opencl.id`."""
    with _translated():
        devices = [OpenCLDevice(handles[str(job.facts.get(OPENCL_ID))], job.cards) for job in jobs]
    yield devices


class OpenCLDevice:
    def __init__(self, device: Any, cards: Sequence[Readings] = ()) -> None:
        if not device.available:
            raise CannotRun("its driver calls it unavailable", Cause.UNAVAILABLE)
        if not device.compiler_available:
            raise CannotRun("it has no compiler", Cause.UNSUPPORTED)
        self.accuracy = FULL_PROFILE if device.profile == "FULL_PROFILE" else EMBEDDED_PROFILE
        self._device, self._cards = device, cards
        self._kernels: dict[str, Any] = {}

    def allocate(self, size: int) -> Any:
        with _translated():
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, size)
            # Drivers find the room only at a buffer's first use.
            cl.enqueue_copy(self._queue, buffer, bytes(4))
        return buffer

    def free(self, buffer: Any) -> None:
        with _translated():
            buffer.release()

    def upload(self, buffer: Any, array: Array) -> None:
        with _translated():
            cl.enqueue_copy(self._queue, buffer, array)

    def download(self, buffer: Any, array: Array) -> None:
        with _translated():
            cl.enqueue_copy(self._queue, array, buffer)

    def largest_group(self, kernel: str) -> int:
        with _translated():
            query = cl.kernel_work_group_info.WORK_GROUP_SIZE
            allowed = self._kernel(kernel).get_work_group_info(query, self._device)
            return int(min(allowed, self._device.max_work_item_sizes[0]))

    def launch(self, kernel: str, groups: int, group_size: int, arguments: Sequence[Any]) -> None:
        with _translated():
            built = self._kernel(kernel)
            for number, argument in enumerate(arguments):
                built.set_arg(number, argument)
            sizes = (groups * group_size,), (group_size,)
            cl.enqueue_nd_range_kernel(self._queue, built, *sizes).wait()

    def memory_to_test(self) -> int:
        """Take a safe share: OpenCL cannot say what is free, and some drivers swap when full."""
        kind = self._device.type
        if kind & cl.device_type.CPU and kind & cl.device_type.GPU:
            return _SIMULATOR_TEST_SIZE
        if kind & cl.device_type.CPU or self._device.host_unified_memory:
            return _HOST_TEST_SIZE
        free = filter(None, (card.get(GPU_MEMORY_FREE) for card in self._cards))
        return min(free, default=int(self._device.global_mem_size)) // 2

    @cached_property
    def _context(self) -> Any:
        return cl.Context([self._device])

    @cached_property
    def _queue(self) -> Any:
        return cl.CommandQueue(self._context)

    @cached_property
    def _whole_program(self) -> Any:
        """Build all kernels, or return None so that each is built alone, and fails alone."""
        with contextlib.suppress(cl.Error):
            return self._build()
        return None

    def _kernel(self, name: str) -> Any:
        if name not in self._kernels:
            program = self._whole_program or self._build("-DALONE", f"-DWITH_{name}")
            self._kernels[name] = cl.Kernel(program, name)
        return self._kernels[name]

    def _build(self, *options: str) -> Any:
        return cl.Program(self._context, SOURCE.read_text("ascii")).build(list(options))


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        kind = OutOfMemory if error.code in _NO_ROOM else DeviceError
        # Clang says this where LLVM is older than the CPU, and so calls it `generic`.
        cause = Cause.UNKNOWN_CPU if "unknown target CPU" in str(error) else ""
        raise kind(_one_line(str(error)), cause) from None


def _one_line(message: str) -> str:
    """Return the failed call, and for a build the compiler's first complaint."""
    call, *log = message.splitlines()
    complaints = [line for line in log if re.search(r"error:|symbol|undefined|unres", line, re.I)]
    # The names of a compiler's temporary files differ from one build to the next.
    words = [re.sub(r"\S+:\d+:\d+:? *(<Spelling=.*?>: )?", "", line) for line in complaints[:1]]
    return ": ".join([call.partition(" - ")[0], *words]).strip()[:300]
