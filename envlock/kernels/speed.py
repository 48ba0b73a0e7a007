"""The plain matmul is timed, for comparing like devices."""

import time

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
        times = []
        for _ in range(3):
            start = time.perf_counter()
            bench.launch("matmul", side**2, *arguments)
            times.append(time.perf_counter() - start)
    return min(times)
