"""The GPU of an Apple silicon Mac."""

from __future__ import annotations

from envlock.model.facts.gpu import GPU_MEMORY, GPU_NAME, GPU_UNIFIED_MEMORY, GPU_VENDOR
from envlock.model.readings import Readings
from envlock.probes.context import ProbeContext


def gpus(context: ProbeContext) -> list[Readings]:
    sysctl = str(context.machine.path("/usr/sbin/sysctl"))
    answer = context.run([sysctl, "-n", "machdep.cpu.brand_string", "hw.memsize"])
    chip, _, memory = answer.text.strip().partition("\n")
    if not chip.startswith("Apple "):
        return []
    gpu = Readings.of(
        [GPU_NAME.known(chip), GPU_VENDOR.known("apple"), GPU_UNIFIED_MEMORY.known(True)]
    )
    if memory.isdecimal():
        gpu[GPU_MEMORY] = int(memory)
    return [gpu]
