"""Copies between the device and the host's pinned memory are timed, each way."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol

from envlock.kernels.device import Bench, Outcome
from envlock.kernels.timing import TimedDevice, copy_rate
from envlock.model.facts.gpu import GPU_DOWNLOAD_BANDWIDTH, GPU_UPLOAD_BANDWIDTH

_SIZE = 64 * 2**20
_SECONDS = 0.1


class PinningDevice(TimedDevice, Protocol):
    def pinned(self, size: int) -> AbstractContextManager[Any]:
        """Hold `size` bytes of the host's memory that the device can reach by itself."""

    def start_upload(self, pinned: Any, buffer: Any, size: int) -> None: ...

    def start_download(self, pinned: Any, buffer: Any, size: int) -> None: ...


def run(device: PinningDevice) -> Outcome:
    ways = {
        GPU_UPLOAD_BANDWIDTH: device.start_upload,
        GPU_DOWNLOAD_BANDWIDTH: device.start_download,
    }
    with Bench(device) as bench, device.pinned(_SIZE) as pinned:
        buffer = bench.allocate(_SIZE)
        readings = tuple(
            fact.known(copy_rate(device, partial(start, pinned, buffer, _SIZE), _SIZE, _SECONDS))
            for fact, start in ways.items()
        )
    return Outcome("ok", readings=readings)
