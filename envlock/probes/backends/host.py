"""The host back end computes the kernels of `suite.cl` with NumPy, in single precision."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from envlock.kernels.device import Accuracy, Array
from envlock.probes.backends import Job

_ALIGNMENT = 64
"""Some BLAS libraries order their sums by a buffer's alignment, which would look like flakiness."""


def open_devices(jobs: Sequence[Job]) -> contextlib.nullcontext[list[HostDevice]]:
    return contextlib.nullcontext([HostDevice() for _ in jobs])


class HostDevice:
    # NumPy's vectorised exp, log and tanh have been measured to within 4 units in the last place.
    accuracy = Accuracy((0, 0, 0, 0, 4, 4, 5))

    def allocate(self, size: int) -> Array:
        padded = np.empty(size + _ALIGNMENT, np.uint8)
        start = -padded.ctypes.data % _ALIGNMENT
        return padded[start : start + size].view(np.float32)

    def free(self, buffer: Array) -> None:
        """Do nothing, since NumPy frees a buffer with its last reference."""

    def upload(self, buffer: Array, array: Array) -> None:
        buffer.view(array.dtype)[: array.size] = array.ravel()

    def download(self, buffer: Array, array: Array) -> None:
        array[:] = buffer.view(array.dtype)[: array.size]

    def largest_group(self, kernel: str) -> int:
        return 1

    def launch(self, kernel: str, groups: int, group_size: int, arguments: Sequence[Any]) -> None:
        _KERNELS[kernel](*arguments)


def _arithmetic(x: Array, y: Array, out: Array, count: int) -> None:
    out[:] = np.concatenate([x + y, x * y, y / x, np.sqrt(x), np.exp(y), np.log(x), np.tanh(y)])


def _reduce(values: Array, totals: Array, count: int) -> None:
    values, totals = values.view(np.int32), totals.view(np.int32)
    totals[0] += values.sum(dtype=np.int32)
    np.add.at(totals, 1 + (values & 15), 1)


def _matmul(a: Array, b: Array, out: Array, rows: int, inner: int, columns: int) -> None:
    np.matmul(a.reshape(rows, inner), b.reshape(inner, columns), out=out.reshape(rows, columns))


def _convolution(
    image: Array, filters: Array, out: Array, side: int, channels: int, count: int
) -> None:
    padded = np.pad(image.reshape(channels, side, side), ((0, 0), (1, 1), (1, 1)))
    taps = filters.reshape(count, channels, 3, 3, 1, 1)
    out[:] = np.ravel(
        sum(
            taps[:, channel, y, x] * padded[channel, y : y + side, x : x + side]
            for channel, y, x in np.ndindex(int(channels), 3, 3)
        )
    )


def _train(samples: Array, weights: Array, history: Array, step: int, rate: float) -> None:
    """Take one step. A sample is 3 inputs and a target; a unit, 3 weights in and 1 out."""
    rows, units = samples.reshape(-1, 1, 4), weights.reshape(-1, 4)
    hidden = np.tanh((rows[..., :3] * units[:, :3]).sum(axis=2))
    error = (hidden * units[:, 3]).sum(axis=1, keepdims=True) - rows[..., 3]
    back = 2 * error * units[:, 3] * (1 - hidden * hidden)
    shares = np.dstack([back[..., None] * rows[..., :3], 2 * error * hidden])
    gradient = shares.mean(axis=0).ravel()
    history.reshape(-1, weights.size + 1)[step] = *gradient, (error * error).mean()
    weights -= rate * gradient


_KERNELS: dict[str, Callable[..., None]] = {
    "arithmetic": _arithmetic,
    "reduce": _reduce,
    "matmul": _matmul,
    "convolution": _convolution,
    "train": _train,
}
