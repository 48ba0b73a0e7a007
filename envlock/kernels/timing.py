"""Work is timed by the device's own clock, once the device has warmed up."""

import statistics
from collections.abc import Callable
from functools import partial
from typing import Protocol

from envlock.kernels.device import Device

_BATCH_SECONDS = 0.01
"""A batch this long hides the cost of starting it, and is far below a display's watchdog."""
_MAX_BATCH = 2**24


class TimedDevice(Device, Protocol):
    def seconds(self, work: Callable[[], object]) -> float:
        """Return the time that the device takes for the launches and copies that `work` starts."""


def sustained_rate(batch: Callable[[int], float], seconds: float) -> float:
    """Return the rounds in a second, over the second half of about `seconds` of work.

    `batch` does a number of rounds, and returns the time that they took.
    """
    rounds = 1
    # A first run can be slow for its own reasons, so each size has two.
    while (taken := min(batch(rounds), batch(rounds))) < _BATCH_SECONDS and rounds < _MAX_BATCH:
        rounds *= 16 if taken < _BATCH_SECONDS / 8 else 2
    count = max(2, round(seconds / max(taken, _BATCH_SECONDS)))
    times = [batch(rounds) for _ in range(count)]
    return rounds / statistics.median_low(times[count // 2 :])


def copy_rate(device: TimedDevice, copy: Callable[[], object], size: int, seconds: float) -> int:
    """Return the bytes in a second, where `copy` starts a copy of `size` bytes."""

    def repeat(rounds: int) -> None:
        for _ in range(rounds):
            copy()

    rate = sustained_rate(lambda rounds: device.seconds(partial(repeat, rounds)), seconds)
    return round(size * rate)
