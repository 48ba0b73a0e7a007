"""The plain matmul is timed, for comparing like devices."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from envlock.kernels.device import Bench, Device, Outcome
from envlock.kernels.inputs import uniform

_SIDES = (32, 64, 128, 256, 512, 1024, 2048)
_MIN_SECONDS = 0.02
"""The next size takes eight times as long, which is still far below a display's watchdog."""


def run(device: Device) -> Outcome:
    for side in _SIDES:
        if (seconds := _time_matmul(device, side)) > _MIN_SECONDS:
            break
    return Outcome("ok", value=round(2 * side**3 / seconds / 1e9))


def _time_matmul(device: Device, side: int) -> float:
    with Bench(device) as bench:
        matrix = bench.upload(uniform(13, side, side))
        arguments = matrix, matrix, bench.allocate(4 * side**2), *[np.int32(side)] * 3
        # A device's own clock leaves out what delays the host.
        timer: Callable[[Callable[[], object]], float] = getattr(device, "seconds", _by_the_host)
        return min(timer(partial(bench.launch, "matmul", side**2, *arguments)) for _ in range(3))


def _by_the_host(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
