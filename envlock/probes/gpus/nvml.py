"""The NVML worker describes every GPU, before envlock has touched any."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import pynvml

from envlock.model.facts import Fact, Reading
from envlock.model.facts import gpu as facts
from envlock.model.facts.driver import DRIVER_NVML_STATUS, DRIVER_VERSION
from envlock.model.readings import Readings
from envlock.model.values import Unknown, Version
from envlock.probes.channel import WorkerStep
from envlock.probes.gpus import pci
from envlock.probes.gpus.driver import COMPUTE_MODES, describe_name
from envlock.probes.gpus.nvml_calls import (
    NO_FUNCTION,
    NOT_SUPPORTED,
    Failure,
    NvmlDevice,
    call,
    read,
    status_of,
)
from envlock.probes.gpus.processes import Holder, caller_has_context, identify, local_rank

_LOST, _RESET_REQUIRED = pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED
_UNREACHABLE = (
    pynvml.NVML_ERROR_INSUFFICIENT_POWER,
    pynvml.NVML_ERROR_IRQ_ISSUE,
    pynvml.NVML_ERROR_UNKNOWN,
)
# Field ids, from nvml.h. Older releases of pynvml lack the last.
_REMAP_PENDING, _REMAP_FAILED, _RECOVERY_ACTION = 144, 145, 230
_ACTIONS = {
    0: facts.NO_ACTION,
    1: facts.RESET,
    2: facts.REBOOT,
    3: facts.DRAIN_PEERS,
    4: facts.DRAIN_AND_RESET,
    5: facts.RECOVER_IMEX,
    6: facts.RESET_BUS,
    7: facts.REBOOT,
}
# Bits of nvmlClocksEventReasons.
_IDLE, _HARDWARE, _SOFTWARE_HEAT, _HEAT, _POWER_BRAKE = 0x1, 0x8, 0x20, 0x40, 0x80
_MAX_WORKING_STATE = 2
"""Compute runs in P0 to P2. Below that a GPU saves power, in its clocks and its link."""
_IN_A_GUEST = (
    pynvml.NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH,
    pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU,
)
_SUPERCHIP = re.compile(r"\bG[HB][23]00\b")
_SETTLING_SECONDS = 2
_MAX_GPUS, _MAX_SLICES = 64, 8
"""These limits bound the search where NVML does not give the number."""


def list_gpus() -> Iterator[WorkerStep | Reading | Readings]:
    yield WorkerStep("starting NVML")
    if isinstance(started := call("nvmlInit"), Failure):
        no_library = started.status == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        yield Reading(DRIVER_NVML_STATUS.name, None if no_library else started.status)
        return
    yield DRIVER_NVML_STATUS.known(0)
    if isinstance(version := call("nvmlSystemGetDriverVersion"), str) and version:
        yield DRIVER_VERSION.known(Version.parse(version))
    yield WorkerStep("reading the GPUs")
    count = _count()
    # One thread each, so that a GPU which does not answer keeps back no other.
    with ThreadPoolExecutor(max(count, 1)) as pool:
        for card in as_completed([pool.submit(_units, index) for index in range(count)]):
            yield from card.result()


def _count() -> int:
    if isinstance(count := call("nvmlDeviceGetCount"), int):
        return count
    for index in range(_MAX_GPUS):
        handle = call("nvmlDeviceGetHandleByIndex", index)
        if status_of(handle) == pynvml.NVML_ERROR_INVALID_ARGUMENT:
            return index
    return 0


def _units(index: int) -> list[Readings]:
    """Describe a whole GPU, or each of its MIG slices."""
    card = Readings.of([facts.GPU_INDEX.known(index), facts.GPU_VENDOR.known("nvidia")])
    handle = call("nvmlDeviceGetHandleByIndex", index)
    if isinstance(handle, Failure):
        return [_without_handle(card, handle)]
    device = NvmlDevice(handle)
    card.update(_board(device))
    card.update(_health(device))
    mode = device.ask("nvmlDeviceGetMigMode")
    divided = not isinstance(mode, Failure) and bool(mode[0])
    slices = _slices(device) if divided or status_of(mode) not in (0, NOT_SUPPORTED) else []
    card.update(_remaps(device, divided=divided or bool(slices)))
    if divided and not slices:
        card[facts.GPU_HIDDEN_BY] = facts.BY_MIG
    return [_unit(card, NvmlDevice(unit, device)) for unit in slices or [handle]]


def _without_handle(card: Readings, failure: Failure) -> Readings:
    card[facts.GPU_LOST] = Unknown(failure.reason)
    if failure.status in (_LOST, _RESET_REQUIRED):
        _record_faults(card, [failure])
    elif failure.status != NO_FUNCTION:
        # Whether an unreachable GPU is lost depends on CUDA's list.
        card[facts.GPU_NVML_ERROR] = failure.text
        if failure.status not in _UNREACHABLE:
            card[facts.GPU_HIDDEN_BY] = facts.BY_PERMISSIONS
    return card


def _slices(device: NvmlDevice) -> list[Any]:
    count = device.ask("nvmlDeviceGetMaxMigDeviceCount")
    places = range(_MAX_SLICES if isinstance(count, Failure) else count)
    handles = [device.ask("nvmlDeviceGetMigDeviceHandleByIndex", place) for place in places]
    return [handle for handle in handles if not isinstance(handle, Failure)]


def _board(device: NvmlDevice) -> Iterator[Reading]:
    bus = device.ask("nvmlDeviceGetPciInfo")
    yield from read(facts.GPU_PCI_ADDRESS, bus, lambda bus: pci.address(bus.busId))
    yield from read(
        facts.GPU_COMPUTE_CAPABILITY,
        device.ask("nvmlDeviceGetCudaComputeCapability"),
        lambda pair: Version.parse("{}.{}".format(*pair)),
    )
    if mode := COMPUTE_MODES.get(device.ask("nvmlDeviceGetComputeMode")):
        yield facts.GPU_COMPUTE_MODE.known(mode)


def verdict(device: NvmlDevice) -> Readings:
    """Say whether the driver holds the GPU to be lost, or asks for some action."""
    unit = Readings.of(_recovery_action(device))
    _record_faults(unit, device.failures)
    return unit


def slowdown(device: NvmlDevice, state: int | Failure, fact: Fact[str]) -> Iterator[Reading]:
    reasons = device.ask_any(
        "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"
    )
    yield from read(fact, reasons, lambda bits: _why_slow(bits, _is_asleep(state)))


def _is_asleep(state: int | Failure) -> bool:
    return isinstance(state, int) and state > _MAX_WORKING_STATE


def _recovery_action(device: NvmlDevice) -> Iterator[Reading]:
    action = device.field(_RECOVERY_ACTION)
    yield from read(facts.GPU_RECOVERY_ACTION, action, lambda n: _ACTIONS.get(n, f"action-{n}"))


def _health(device: NvmlDevice) -> Iterator[Reading]:
    yield from _recovery_action(device)
    counter = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    yield from read(facts.GPU_ECC_ERRORS, device.ask("nvmlDeviceGetTotalEccErrors", *counter))
    state = device.ask("nvmlDeviceGetPerformanceState")
    yield from slowdown(device, state, facts.GPU_SLOWDOWN)
    if device.ask("nvmlDeviceGetVirtualizationMode") in _IN_A_GUEST:
        yield facts.GPU_LINK_WIDTH.unknown("a virtual machine cannot tell how its slot is wired")
    elif isinstance(state, Failure):
        yield facts.GPU_LINK_WIDTH.unknown("NVML does not say whether the GPU is awake")
    elif not _is_asleep(state):
        yield from read(facts.GPU_LINK_WIDTH, device.ask("nvmlDeviceGetCurrPcieLinkWidth"))
    yield from read(facts.GPU_MAX_LINK_WIDTH, device.ask("nvmlDeviceGetMaxPcieLinkWidth"))


def _remaps(device: NvmlDevice, *, divided: bool) -> Iterator[Reading]:
    rows = device.ask("nvmlDeviceGetRemappedRows")
    if not isinstance(rows, Failure):
        yield facts.GPU_REMAP_PENDING.known(bool(rows[2]))
        yield facts.GPU_REMAP_FAILED.known(bool(rows[3]))
        return
    # Cards before Ampere retire pages, and have no remap that could fail.
    pages = device.ask("nvmlDeviceGetRetiredPagesPendingStatus")
    if not isinstance(pages, Failure):
        yield facts.GPU_REMAP_PENDING.known(bool(pages))
        return
    fields = {facts.GPU_REMAP_PENDING: _REMAP_PENDING, facts.GPU_REMAP_FAILED: _REMAP_FAILED}
    for fact, number in fields.items():
        if not isinstance(value := device.field(number), Failure):
            yield fact.known(bool(value))
        elif divided:
            yield fact.unknown("NVML does not give it in MIG mode")
        elif rows.status == NOT_SUPPORTED and fact is facts.GPU_REMAP_PENDING:
            yield from read(fact, pages)
        else:
            yield from read(fact, rows)


def _why_slow(reasons: int, asleep: bool) -> str | None:
    # A sleeping GPU has low clocks anyway, so the driver's own limit says nothing of it.
    if reasons & _HEAT or (reasons & _SOFTWARE_HEAT and not asleep):
        return "it is too hot"
    if reasons & _POWER_BRAKE:
        return "the power supply has asked it to"
    # The plain bit also shows while a GPU changes state.
    at_work = not asleep and not reasons & _IDLE
    return "it is too hot or draws too much power" if reasons & _HARDWARE and at_work else None


def _unit(card: Readings, device: NvmlDevice) -> Readings:
    unit = Readings(dict(card.values))
    unit.update(read(facts.GPU_UUID, device.ask("nvmlDeviceGetUUID")))
    if isinstance(name := device.ask("nvmlDeviceGetName"), str) and name:
        unit.update(describe_name(name))
    processes = _holders(device, exclusive=card.get(facts.GPU_COMPUTE_MODE) == "exclusive")
    memory = device.ask("nvmlDeviceGetMemoryInfo")
    if isinstance(memory, Failure):
        unit[facts.GPU_MEMORY_FREE] = Unknown(memory.reason)
        if memory.status == NOT_SUPPORTED:
            unit[facts.GPU_LINK_WIDTH] = Unknown("it shares the CPU's memory, and not over PCIe")
    else:
        unit[facts.GPU_MEMORY], unit[facts.GPU_MEMORY_FREE] = memory.total, memory.free
        if _is_numa_node(device, unit):
            unit[facts.GPU_MEMORY_FREE] = _unused_memory(memory.total, processes)
    unit.update(_use(processes))
    _record_faults(unit, device.failures)
    return unit


def _record_faults(unit: Readings, failures: list[Failure]) -> None:
    texts = {failure.status: failure.text for failure in failures}
    unit[facts.GPU_LOST] = _LOST in texts
    if text := texts.get(_LOST) or texts.get(_RESET_REQUIRED):
        unit[facts.GPU_NVML_ERROR] = text
    if _RESET_REQUIRED in texts and unit.get(facts.GPU_RECOVERY_ACTION) not in facts.RESETS:
        unit[facts.GPU_RECOVERY_ACTION] = facts.RESET


def _is_numa_node(device: NvmlDevice, unit: Readings) -> bool:
    """Say whether the memory is a NUMA node. Old drivers and slices show it only by name."""
    node = device.ask("nvmlDeviceGetNumaNodeId")
    named = _SUPERCHIP.search(unit.get(facts.GPU_NAME) or "") is not None
    return named or (isinstance(node, int) and node >= 0)


def _unused_memory(total: int, processes: list[tuple[Holder, int | None]] | None) -> int | Unknown:
    """Return what no process holds. NVML counts a NUMA node's file cache as used."""
    sizes = [size for _, size in processes or () if size is not None]
    if processes is None or len(sizes) < len(processes):
        return Unknown("NVML does not tell the system's cache from what processes hold")
    return max(0, total - sum(sizes))


def _holders(device: NvmlDevice, *, exclusive: bool) -> list[tuple[Holder, int | None]] | None:
    """Say who holds the GPU, and how much of its memory.

    A holder that cannot be seen may be another envlock, which is gone in a moment.
    """
    deadline = time.monotonic() + _SETTLING_SECONDS
    while True:
        # Drivers before 510 lack the third form, and not every pynvml has the second.
        listed = device.ask_any(
            "nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetComputeRunningProcesses_v2"
        )
        if isinstance(listed, Failure):
            return None
        processes = [(identify(process.pid), process.usedGpuMemory) for process in listed]
        unseen = any(holder is Holder.UNSEEN for holder, _ in processes)
        if not (exclusive and unseen) or local_rank(os.environ) or time.monotonic() > deadline:
            return processes
        time.sleep(0.1)


def _use(processes: list[tuple[Holder, int | None]] | None) -> Iterator[Reading]:
    seen = [holder for holder, _ in processes or ()]
    is_rank = local_rank(os.environ) is not None
    # Where the job has other processes, whatever cannot be shown as another job's is one of them.
    yield facts.GPU_USED_BY_JOB.known(
        Holder.JOB in seen or (Holder.OTHER_JOB not in seen and (is_rank or caller_has_context()))
    )
    if Holder.MPS_SERVER in seen:
        yield facts.GPU_MPS.known(True)
    if processes is not None:
        unseen = 0 if is_rank else seen.count(Holder.UNSEEN)
        yield facts.GPU_PROCESSES.known(seen.count(Holder.OTHER_JOB) + unseen)
