"""wandb's metadata lists the machine's processors, under keys that differ between its releases."""

from typing import Any

from envlock.knowledge import cards
from envlock.model.facts import gpu as facts
from envlock.model.facts import host
from envlock.model.facts.driver import DRIVER_CUDA
from envlock.model.readings import Readings
from envlock.pastes.gpus import MAX_GPUS
from envlock.tracked.stating import Stating

Metadata = dict[str, Any]

_MAX_NAME_LENGTH = 200
_MAX_GIBIBYTES = 2**20
"""wandb once gave memory in GiB, and now gives it in bytes."""


def text_at(table: object, *keys: str) -> str:
    """Return the text or number under a path of keys, or nothing if anything else is there."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return str(table) if isinstance(table, str | int | float) else ""


def state_host(state: Stating, metadata: Metadata) -> None:
    """State the CPUs, memory and CUDA. wandb sees no affinity or quota, but keeps Slurm's grant."""
    name = text_at(metadata, "cpu", "model") or _apple_chip(metadata)
    state.value(host.CPU_NAME, " ".join(name.split()))
    # Until it had both keys, `cpu_count` was the logical count.
    cpus = text_at(metadata, "cpu_count_logical") or text_at(metadata, "cpu_count")
    state.value(host.CPU_COUNT, cpus, "at-most")
    state.value(host.CPU_COUNT, text_at(metadata, "slurm", "cpus_on_node"), "at-most")
    memory = text_at(metadata, "memory", "total")
    is_gibibytes = len(memory.partition(".")[0]) < len(str(_MAX_GIBIBYTES))
    state.value(host.MEMORY_TOTAL, f"{memory} GiB" if is_gibibytes else memory, "at-most")
    if text_at(metadata, "slurm", "job_id"):
        state.value(host.JOB_SCHEDULER, "slurm")
    state.value(DRIVER_CUDA, text_at(metadata, "cudaVersion"))
    state.value(host.TOOLKIT_VERSION, text_at(metadata, "cuda"), "prefix")


def read_gpus(state: Stating, metadata: Metadata) -> list[Readings]:
    """List the GPUs and state their count. wandb may miss them all, so no keys is no count."""
    if chip := _apple_chip(metadata):
        gpu = _gpu(state.file, chip, text_at(metadata, "apple", "ramTotalBytes"), "apple")
        Stating(gpu, state.file).value(facts.GPU_UNIFIED_MEMORY, True)
        state.value(facts.GPU_COUNT, 1)
        return [gpu]
    gpus = _listed(state.file, metadata)
    state.value(facts.GPU_COUNT, len(gpus) or None, "at-most")
    if not gpus and (named := text_at(metadata, "gpu")):
        # This key names the first card alone, except in a release that put them all in brackets.
        names = named.strip("[]").split(", ") if named.startswith("[") else [named]
        gpus = [_gpu(state.file, name) for name in names[:MAX_GPUS] if name]
        state.value(facts.GPU_COUNT, text_at(metadata, "gpu_count"), "at-most")
        count = min(state.readings.get(facts.GPU_COUNT) or 0, MAX_GPUS)
        vendor = cards.vendor(named[:_MAX_NAME_LENGTH]) or ""
        gpus += [_gpu(state.file, "", vendor=vendor) for _ in range(len(gpus), count)]
    return gpus


def _listed(file: str, metadata: Metadata) -> list[Readings]:
    for key, vendor in (("gpu_nvidia", "nvidia"), ("gpu_amd", "amd"), ("gpu_devices", "")):
        if isinstance(devices := metadata.get(key), list) and devices:
            return [
                _gpu(
                    file,
                    text_at(device, "name") or text_at(device, "series"),
                    text_at(device, "memoryTotal") or text_at(device, "memory_total"),
                    vendor or ("amd" if text_at(device, "series") else ""),
                )
                for device in devices[:MAX_GPUS]
            ]
    return []


def _apple_chip(metadata: Metadata) -> str:
    chip = text_at(metadata, "apple", "name") or text_at(metadata, "gpuapple", "gpuType")
    return chip or text_at(metadata, "gpuapple", "type")


def _gpu(file: str, name: str, memory: str = "", vendor: str = "") -> Readings:
    state, name = Stating(Readings(), file), name[:_MAX_NAME_LENGTH].strip()
    state.value(facts.GPU_NAME, name)
    state.value(facts.GPU_VENDOR, vendor or cards.vendor(name))
    state.value(facts.GPU_MEMORY, "" if memory == "0" else memory)
    for fact, value in cards.architecture_facts(name).items():
        state.value(fact, value)
    return state.readings
