"""Probes and rules must agree on which GPUs a job can use, so both ask these functions."""

import re

from envlock.model.facts import gpu as facts
from envlock.model.readings import Readings
from envlock.model.values import Version, format_size

CUDA_VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
MIN_FREE_MEMORY = 2 * 2**30
HELD_EXCLUSIVELY = "it is in exclusive mode, and another process holds it"


def why_broken(gpu: Readings) -> str | None:
    """Say why the driver holds this GPU unfit for any work, if it does."""
    if gpu.get(facts.GPU_LOST):
        return "the GPU is lost"
    return "the GPU needs a reset" if gpu.get(facts.GPU_RECOVERY_ACTION) in facts.RESETS else None


def why_busy(gpu: Readings) -> str | None:
    """Say why envlock must make no context on this GPU, if it must not."""
    mode, free, total = (
        gpu.get(facts.GPU_COMPUTE_MODE),
        gpu.get(facts.GPU_MEMORY_FREE),
        gpu.get(facts.GPU_MEMORY),
    )
    others, shared = gpu.get(facts.GPU_PROCESSES), gpu.get(facts.GPU_MPS)
    if mode == "prohibited":
        return "its compute mode forbids all use"
    if mode == "exclusive" and others and not shared:
        return HELD_EXCLUSIVELY
    # A small card is not busy for being small.
    if free is not None and total and free < min(MIN_FREE_MEMORY, total // 2):
        return f"only {format_size(free)} of its {format_size(total)} is free"
    return None


def may_be_in_use(gpu: Readings) -> bool:
    """MPS clients, and processes outside a container, can be missing from NVML's list."""
    free, total = gpu.get(facts.GPU_MEMORY_FREE), gpu.get(facts.GPU_MEMORY)
    others, shared = gpu.get(facts.GPU_PROCESSES), gpu.get(facts.GPU_MPS)
    well_filled = free is not None and total is not None and free < total * 3 // 4
    return bool(others or shared or well_filled)


def is_part_of_card(gpu: Readings) -> bool:
    """Say whether it is a MIG slice, or a vGPU, whose name ends in a profile such as `-8Q`."""
    is_virtual = re.search(r"^GRID |-\d+[ABCQ]$", gpu.get(facts.GPU_NAME) or "")
    return bool(gpu.get(facts.GPU_MIG) or is_virtual)


def is_unshared(gpu: Readings) -> bool:
    """Say whether a GPU's speed is its own. One that others use is slow for no fault."""
    others, shared = gpu.get(facts.GPU_PROCESSES), gpu.get(facts.GPU_MPS)
    return not (others or shared or gpu.get(facts.GPU_USED_BY_JOB) or is_part_of_card(gpu))


def visible_entries(value: str) -> list[str]:
    """List the entries of CUDA_VISIBLE_DEVICES that can name a GPU. A driver stops at any other.

    It reads a number as C's `strtoul` does, so ` 1` and `1gpu` are both `1`.
    """
    entries = []
    for entry in value.split(","):
        found = re.match(r"\s*(?:\+?0*(\d{1,9})|((?:GPU|MIG)-\S+))", entry, re.ASCII)
        if not found:
            break
        entries.append(found[1] or found[2])
    return entries


def possible_capabilities(gpu: Readings) -> list[Version]:
    """List the compute capabilities of the cards that a GPU's name fits."""
    try:
        return sorted(map(Version.parse, gpu.get(facts.GPU_POSSIBLE_CAPABILITIES) or ()))
    except ValueError:
        return []
