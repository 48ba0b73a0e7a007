"""Tests and back ends meet here: what a device offers, and what a test gives back."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from envlock.model.facts import Reading
from envlock.model.runs import KernelStatus

Array = NDArray[Any]

_POISON = 0xDEADBEEF
"""The poison is a finite float far from any right answer, so it cannot pass for a due NaN."""
_USUAL_GROUP = 64


class DeviceError(Exception):
    """The driver refused a call. The message is one line, in the driver's own terms."""

    def __init__(self, message: str, cause: str = "", readings: Sequence[Reading] = ()) -> None:
        """Keep the `readings`, which are what the refusal shows about the device."""
        super().__init__(message)
        self.cause, self.readings = cause, readings


class OutOfMemory(DeviceError):
    """The device has no room, which is no fault of its own."""


class CannotRun(DeviceError):
    """The test is skipped, for a cause that is no fault of the device."""


class Outcome(NamedTuple):
    """A test's `run` returns an outcome."""

    status: KernelStatus
    detail: str = ""
    digest: str | None = None
    value: int | None = None
    """A measurement gives this figure."""
    cause: str = ""
    readings: tuple[Reading, ...] = ()
    """A measurement of several figures gives these in place of `value`."""


class Accuracy(NamedTuple):
    """An API allows itself this much error in single precision."""

    ulps: tuple[float, ...]
    """The bounds are in units in the last place, for each of `arithmetic.OPERATIONS`."""
    non_finite: bool = True
    """NaN and infinity must behave as in IEEE 754."""


class Device(Protocol):
    """A device has the kernels of `suite.cl`. Its calls block, and raise DeviceError."""

    accuracy: Accuracy

    def allocate(self, size: int) -> Any:
        """Allocate a buffer of `size` bytes, or raise OutOfMemory."""

    def free(self, buffer: Any) -> None: ...

    def upload(self, buffer: Any, array: Array) -> None:
        """Copy a contiguous array to the start of the buffer."""

    def download(self, buffer: Any, array: Array) -> None:
        """Fill a contiguous array from the start of the buffer."""

    def largest_group(self, kernel: str) -> int:
        """Return the most work items that one group of this kernel may have."""

    def launch(self, kernel: str, groups: int, group_size: int, arguments: Sequence[Any]) -> None:
        """Run a kernel. Each argument is a buffer or a 4-byte numpy scalar."""


class Bench:
    """A bench holds a device's buffers for one run, and frees them at the end of a `with`."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._buffers: list[Any] = []

    def __enter__(self) -> Bench:
        return self

    def __exit__(self, *_: object) -> None:
        for buffer in self._buffers:
            # After a failed launch every call fails, and the first error is the one to report.
            with contextlib.suppress(DeviceError):
                self.device.free(buffer)

    def allocate(self, size: int) -> Any:
        self._buffers.append(self.device.allocate(size))
        return self._buffers[-1]

    def upload(self, array: Array) -> Any:
        buffer = self.allocate(array.nbytes)
        self.device.upload(buffer, np.ascontiguousarray(array))
        return buffer

    def output(self, words: int) -> Any:
        """Make a poisoned buffer, so that what an earlier run left in memory cannot pass."""
        return self.upload(np.full(words, _POISON, np.uint32))

    def read(self, buffer: Any, words: int, dtype: type = np.float32) -> Array:
        array: Array = np.full(words, _POISON, np.uint32).view(dtype)
        self.device.download(buffer, array)
        return array

    def usual_group(self, kernel: str) -> int:
        return min(_USUAL_GROUP, self.device.largest_group(kernel))

    def launch(self, kernel: str, items: int, *arguments: Any, group: int | None = None) -> int:
        """Run at least `items` work items, and return the number of groups."""
        group = group or self.usual_group(kernel)
        groups = -(-items // group)
        self.device.launch(kernel, groups, group, arguments)
        return groups
