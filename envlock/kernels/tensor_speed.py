"""The tensor cores are timed under a lasting load, during which they must still agree.

The figure serves to compare cards of one model. Hopper and data-centre Blackwell reach their
advertised speed only through other instructions than `mma.sync`.
"""

from functools import partial
from typing import Protocol

from envlock.kernels.device import Bench, Outcome
from envlock.kernels.mma import CHAINS, Mma
from envlock.kernels.tensor import Grid, TensorDevice, operands
from envlock.kernels.timing import TimedDevice, sustained_rate
from envlock.model.facts.gpu import GPU_MAX_CLOCK, GPU_MULTIPROCESSORS, GPU_TENSOR_TFLOPS
from envlock.model.tensor_cores import instructions_of

_SECONDS = 2
_BLOCKS_EACH = 8
"""Eight blocks fill the smallest multiprocessor, which is Turing's with 1,024 threads."""


class ClockedDevice(TensorDevice, TimedDevice, Protocol):
    def max_clock(self) -> int | None:
        """Return the multiprocessors' top clock in MHz, if the driver gives it."""


def run(device: ClockedDevice) -> Outcome:
    if (instruction := instructions_of(device.gpu).get("f16")) is None:
        return Outcome("ok", readings=(GPU_TENSOR_TFLOPS.absent(),))
    mma = Mma(instruction)
    kernel, blocks = mma.timed_kernel(), _BLOCKS_EACH * (device.gpu.get(GPU_MULTIPROCESSORS) or 1)
    device.load_kernel(*kernel)
    faults = []
    with Bench(device) as bench:
        tiles, grid = bench.upload(mma.pack(*operands(mma, CHAINS)[0])), Grid(bench, kernel, blocks)

        def batch(steps: int) -> float:
            seconds = device.seconds(partial(grid.launch, tiles, 0, steps))
            if fault := grid.collect().fault():
                faults.append(fault)
            return seconds

        rate = sustained_rate(batch, _SECONDS)
    if faults:
        return Outcome("wrong", f"under load, {faults[0]}")
    readings = [GPU_TENSOR_TFLOPS.known(round(rate * grid.warps * CHAINS * mma.operations / 1e12))]
    if clock := device.max_clock():
        readings.append(GPU_MAX_CLOCK.known(clock))
    return Outcome("ok", readings=tuple(readings))
