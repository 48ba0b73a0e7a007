"""A copy within the device's memory is timed, and compared with what its bus could carry."""

from functools import partial
from typing import Any, Protocol

from envlock.kernels.device import Bench, Outcome
from envlock.kernels.timing import TimedDevice, copy_rate
from envlock.model.facts.gpu import GPU_MEMORY_BANDWIDTH, GPU_MEMORY_BANDWIDTH_PERCENT

_SIZE = 512 * 2**20
"""A buffer is several times the largest cache."""
_SECONDS = 0.5


class CopyingDevice(TimedDevice, Protocol):
    def start_copy(self, source: Any, target: Any, size: int) -> None:
        """Start to copy from one of the device's buffers to another."""

    def peak_bandwidth(self) -> int | None:
        """Return the bytes in a second that the memory's clock and width allow, if known."""


def run(device: CopyingDevice) -> Outcome:
    with Bench(device) as bench:
        copy = partial(device.start_copy, bench.allocate(_SIZE), bench.allocate(_SIZE), _SIZE)
        # Each byte crosses the bus twice.
        rate = copy_rate(device, copy, 2 * _SIZE, _SECONDS)
    percent, peak = GPU_MEMORY_BANDWIDTH_PERCENT, device.peak_bandwidth()
    share = (
        percent.known(round(100 * rate / peak)) if peak else percent.unknown("it has no known peak")
    )
    return Outcome("ok", readings=(GPU_MEMORY_BANDWIDTH.known(rate), share))
