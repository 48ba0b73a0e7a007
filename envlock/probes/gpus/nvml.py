"""The NVML worker describes every GPU, before envlock has touched any."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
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
from envlock.probes.gpus.processes import Holder, caller_has_context, identify, local_rank

_LOST, _RESET_REQUIRED = pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED
_NOT_SUPPORTED, _NO_FUNCTION = pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND
_UNREACHABLE = (
    pynvml.NVML_ERROR_INSUFFICIENT_POWER,
    pynvml.NVML_ERROR_IRQ_ISSUE,
    pynvml.NVML_ERROR_UNKNOWN,
)
_UNREADABLE = (
    getattr(pynvml, "NVMLLibraryMismatchError", pynvml.NVMLError),
    UnicodeDecodeError,  # Driver 555 on WSL gives names that are not text.
)
# Field ids, from nvml.h. Older releases of pynvml lack the last.
_REMAP_PENDING, _REMAP_FAILED, _RECOVERY_ACTION = 144, 145, 230
_VALUE_MEMBERS = dict(enumerate(("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")))
"""Each nvmlValueType_t selects one member of nvmlValue_t."""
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


@dataclass(frozen=True)
class _Failure:
    status: int
    text: str

    @classmethod
    def of(cls, status: int) -> _Failure:
        return cls(status, str(pynvml.NVMLError(status)))


class _NvmlDevice:
    """An NVML device keeps the failure of every query, since any of them can show a fault."""

    def __init__(self, handle: Any, parent: _NvmlDevice | None = None) -> None:
        self.handle = handle
        self.failures: list[_Failure] = list(parent.failures) if parent else []

    def ask(self, name: str, *arguments: object) -> Any:
        """Return the answer, or a `_Failure`."""
        answer = _call(name, self.handle, *arguments)
        if isinstance(answer, _Failure):
            self.failures.append(answer)
        return answer

    def ask_any(self, *names: str) -> Any:
        """Try the forms of one query in order, until one answers."""
        failures = []
        for name in names:
            if not isinstance(answer := self.ask(name), _Failure):
                return answer
            failures.append(answer)
        return min(failures, key=lambda failure: failure.status == _NO_FUNCTION)

    def field(self, number: int) -> Any:
        """Return a field's value, or a `_Failure`."""
        answer = self.ask("nvmlDeviceGetFieldValues", [number])
        if isinstance(answer, _Failure):
            return answer
        status, member = answer[0].nvmlReturn, _VALUE_MEMBERS.get(answer[0].valueType, "uiVal")
        if not status:
            return int(getattr(answer[0].value, member, answer[0].value.uiVal))
        # To a driver that is older than the field, its id is an invalid argument.
        too_new = status == pynvml.NVML_ERROR_INVALID_ARGUMENT
        self.failures.append(_Failure.of(_NOT_SUPPORTED if too_new else status))
        return self.failures[-1]


def list_gpus() -> Iterator[WorkerStep | Reading | Readings]:
    yield WorkerStep("starting NVML")
    if isinstance(started := _call("nvmlInit"), _Failure):
        no_library = started.status == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        yield Reading(DRIVER_NVML_STATUS.name, None if no_library else started.status)
        return
    yield DRIVER_NVML_STATUS.known(0)
    if isinstance(version := _call("nvmlSystemGetDriverVersion"), str) and version:
        yield DRIVER_VERSION.known(Version.parse(version))
    yield WorkerStep("reading the GPUs")
    count = _count()
    # One thread each, so that a GPU which does not answer keeps back no other.
    with ThreadPoolExecutor(max(count, 1)) as pool:
        for card in as_completed([pool.submit(_units, index) for index in range(count)]):
            yield from card.result()


def _count() -> int:
    if isinstance(count := _call("nvmlDeviceGetCount"), int):
        return count
    for index in range(_MAX_GPUS):
        handle = _call("nvmlDeviceGetHandleByIndex", index)
        if _status(handle) == pynvml.NVML_ERROR_INVALID_ARGUMENT:
            return index
    return 0


def _units(index: int) -> list[Readings]:
    """Describe a whole GPU, or each of its MIG slices."""
    card = Readings.of([facts.GPU_INDEX.known(index), facts.GPU_VENDOR.known("nvidia")])
    handle = _call("nvmlDeviceGetHandleByIndex", index)
    if isinstance(handle, _Failure):
        return [_without_handle(card, handle)]
    device = _NvmlDevice(handle)
    card.update(_board(device))
    card.update(_health(device))
    mode = device.ask("nvmlDeviceGetMigMode")
    divided = not isinstance(mode, _Failure) and bool(mode[0])
    slices = _slices(device) if divided or _status(mode) not in (0, _NOT_SUPPORTED) else []
    card.update(_remaps(device, divided=divided or bool(slices)))
    if divided and not slices:
        card[facts.GPU_HIDDEN_BY] = facts.BY_MIG
    return [_unit(card, _NvmlDevice(unit, device)) for unit in slices or [handle]]


def _without_handle(card: Readings, failure: _Failure) -> Readings:
    card[facts.GPU_LOST] = Unknown(f"NVML says: {failure.text}")
    if failure.status in (_LOST, _RESET_REQUIRED):
        _record_faults(card, [failure])
    elif failure.status != _NO_FUNCTION:
        # Whether an unreachable GPU is lost depends on CUDA's list.
        card[facts.GPU_NVML_ERROR] = failure.text
        if failure.status not in _UNREACHABLE:
            card[facts.GPU_HIDDEN_BY] = facts.BY_PERMISSIONS
    return card


def _slices(device: _NvmlDevice) -> list[Any]:
    count = device.ask("nvmlDeviceGetMaxMigDeviceCount")
    places = range(_MAX_SLICES if isinstance(count, _Failure) else count)
    handles = [device.ask("nvmlDeviceGetMigDeviceHandleByIndex", place) for place in places]
    return [handle for handle in handles if not isinstance(handle, _Failure)]


def _board(device: _NvmlDevice) -> Iterator[Reading]:
    bus = device.ask("nvmlDeviceGetPciInfo")
    yield from _read(facts.GPU_PCI_ADDRESS, bus, lambda bus: pci.address(bus.busId))
    yield from _read(
        facts.GPU_COMPUTE_CAPABILITY,
        device.ask("nvmlDeviceGetCudaComputeCapability"),
        lambda pair: Version.parse("{}.{}".format(*pair)),
    )
    if mode := COMPUTE_MODES.get(device.ask("nvmlDeviceGetComputeMode")):
        yield facts.GPU_COMPUTE_MODE.known(mode)


def _health(device: _NvmlDevice) -> Iterator[Reading]:
    action = device.field(_RECOVERY_ACTION)
    yield from _read(facts.GPU_RECOVERY_ACTION, action, lambda n: _ACTIONS.get(n, f"action-{n}"))
    counter = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    yield from _read(facts.GPU_ECC_ERRORS, device.ask("nvmlDeviceGetTotalEccErrors", *counter))
    state = device.ask("nvmlDeviceGetPerformanceState")
    asleep = isinstance(state, int) and state > _MAX_WORKING_STATE
    reasons = device.ask_any(
        "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"
    )
    yield from _read(facts.GPU_SLOWDOWN, reasons, lambda bits: _slowdown(bits, asleep))
    if device.ask("nvmlDeviceGetVirtualizationMode") in _IN_A_GUEST:
        yield facts.GPU_LINK_WIDTH.unknown("a virtual machine cannot tell how its slot is wired")
    elif isinstance(state, _Failure):
        yield facts.GPU_LINK_WIDTH.unknown("NVML does not say whether the GPU is awake")
    elif not asleep:
        yield from _read(facts.GPU_LINK_WIDTH, device.ask("nvmlDeviceGetCurrPcieLinkWidth"))
    yield from _read(facts.GPU_MAX_LINK_WIDTH, device.ask("nvmlDeviceGetMaxPcieLinkWidth"))


def _remaps(device: _NvmlDevice, *, divided: bool) -> Iterator[Reading]:
    rows = device.ask("nvmlDeviceGetRemappedRows")
    if not isinstance(rows, _Failure):
        yield facts.GPU_REMAP_PENDING.known(bool(rows[2]))
        yield facts.GPU_REMAP_FAILED.known(bool(rows[3]))
        return
    # Cards before Ampere retire pages, and have no remap that could fail.
    pages = device.ask("nvmlDeviceGetRetiredPagesPendingStatus")
    if not isinstance(pages, _Failure):
        yield facts.GPU_REMAP_PENDING.known(bool(pages))
        return
    fields = {facts.GPU_REMAP_PENDING: _REMAP_PENDING, facts.GPU_REMAP_FAILED: _REMAP_FAILED}
    for fact, number in fields.items():
        if not isinstance(value := device.field(number), _Failure):
            yield fact.known(bool(value))
        elif divided:
            yield fact.unknown("NVML does not give it in MIG mode")
        elif rows.status == _NOT_SUPPORTED and fact is facts.GPU_REMAP_PENDING:
            yield from _read(fact, pages)
        else:
            yield from _read(fact, rows)


def _slowdown(reasons: int, asleep: bool) -> str | None:
    # A sleeping GPU has low clocks anyway, so the driver's own limit says nothing of it.
    if reasons & _HEAT or (reasons & _SOFTWARE_HEAT and not asleep):
        return "it is too hot"
    if reasons & _POWER_BRAKE:
        return "the power supply has asked it to"
    # The plain bit also shows while a GPU changes state.
    at_work = not asleep and not reasons & _IDLE
    return "it is too hot or draws too much power" if reasons & _HARDWARE and at_work else None


def _unit(card: Readings, device: _NvmlDevice) -> Readings:
    unit = Readings(dict(card.values))
    unit.update(_read(facts.GPU_UUID, device.ask("nvmlDeviceGetUUID")))
    if isinstance(name := device.ask("nvmlDeviceGetName"), str) and name:
        unit.update(describe_name(name))
    processes = _holders(device, exclusive=card.get(facts.GPU_COMPUTE_MODE) == "exclusive")
    memory = device.ask("nvmlDeviceGetMemoryInfo")
    if isinstance(memory, _Failure):
        unit[facts.GPU_MEMORY_FREE] = Unknown(f"NVML says: {memory.text}")
        if memory.status == _NOT_SUPPORTED:
            unit[facts.GPU_LINK_WIDTH] = Unknown("it shares the CPU's memory, and not over PCIe")
    else:
        unit[facts.GPU_MEMORY], unit[facts.GPU_MEMORY_FREE] = memory.total, memory.free
        if _is_numa_node(device, unit):
            unit[facts.GPU_MEMORY_FREE] = _unused_memory(memory.total, processes)
    unit.update(_use(processes))
    _record_faults(unit, device.failures)
    return unit


def _record_faults(unit: Readings, failures: list[_Failure]) -> None:
    texts = {failure.status: failure.text for failure in failures}
    unit[facts.GPU_LOST] = _LOST in texts
    if text := texts.get(_LOST) or texts.get(_RESET_REQUIRED):
        unit[facts.GPU_NVML_ERROR] = text
    if _RESET_REQUIRED in texts and unit.get(facts.GPU_RECOVERY_ACTION) not in facts.RESETS:
        unit[facts.GPU_RECOVERY_ACTION] = facts.RESET


def _is_numa_node(device: _NvmlDevice, unit: Readings) -> bool:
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


def _holders(device: _NvmlDevice, *, exclusive: bool) -> list[tuple[Holder, int | None]] | None:
    """Say who holds the GPU, and how much of its memory.

    A holder that cannot be seen may be another envlock, which is gone in a moment.
    """
    deadline = time.monotonic() + _SETTLING_SECONDS
    while True:
        # Drivers before 510 lack the third form, and not every pynvml has the second.
        listed = device.ask_any(
            "nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetComputeRunningProcesses_v2"
        )
        if isinstance(listed, _Failure):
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


def _call(name: str, *arguments: object) -> Any:
    """Return the answer, or a `_Failure`. Either pynvml or the library may lack the name."""
    if (function := getattr(pynvml, name, None)) is None:
        return _Failure.of(_NO_FUNCTION)
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        return _Failure.of(error.value)
    except _UNREADABLE as error:
        return _Failure(pynvml.NVML_ERROR_UNKNOWN, str(error))


def _status(answer: Any) -> int:
    return answer.status if isinstance(answer, _Failure) else 0


def _read(
    fact: Fact[Any], answer: Any, convert: Callable[[Any], Any] = lambda value: value
) -> Iterator[Reading]:
    """Leave out a fact that this card or driver does not have, and give a reason for a failure."""
    if not isinstance(answer, _Failure):
        yield fact.known(convert(answer))
    elif answer.status != _NOT_SUPPORTED:
        yield fact.unknown(f"NVML says: {answer.text}")
