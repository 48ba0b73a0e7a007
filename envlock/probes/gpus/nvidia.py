"""NVIDIA's GPUs are joined into one list from those of NVML, CUDA and the PCI bus."""

from collections.abc import Iterator

from envlock.model.facts import driver
from envlock.model.facts import gpu as facts
from envlock.model.gpu_use import CUDA_VISIBLE_DEVICES, visible_entries, why_broken
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.probes.context import ProbeContext, Worker
from envlock.probes.gpus import kernel_log
from envlock.probes.gpus.driver import identity
from envlock.probes.gpus.pci import limit_to_slot
from envlock.probes.gpus.visible import select
from envlock.probes.gpus.watch import LISTED

_OF_A_SLICE = (
    facts.GPU_UUID,
    facts.GPU_MIG,
    facts.GPU_MEMORY,
    facts.GPU_MEMORY_FREE,
    facts.GPU_PROCESSES,
    facts.GPU_USED_BY_JOB,
)


def list_gpus(context: ProbeContext, snapshot: Snapshot, cards: list[Readings]) -> Worker | None:
    """List the GPUs, and return the NVML worker if it can go on to watch them."""
    # Half of the time, so that kernels still run when NVML hangs.
    limit = context.seconds_left / 2
    nvml = context.worker("nvml", f"{__package__}.watcher:list_and_watch", limit=limit)
    cuda = context.worker("cuda", f"{__package__}.libcuda:list_gpus")
    # Only a kernel that has had one of NVIDIA's cards can have logged an Xid.
    if snapshot.get(driver.DRIVER_VERSION) is not None or cards:
        kernel_log.read(context, snapshot)
    units = sorted(_read(nvml, snapshot), key=lambda unit: unit.get(facts.GPU_INDEX) or 0)
    for unit in units:
        limit_to_slot(context.machine, unit)
    listed = list(_read(cuda, snapshot))
    visible = context.machine.environ.get(CUDA_VISIBLE_DEVICES)
    if snapshot.get(driver.DRIVER_VERSION) is None and (units or listed or nvml.failure):
        snapshot.facts[driver.DRIVER_VERSION] = Unknown("neither NVML nor the kernel gives it")
    if _cuda_has_answered(snapshot, visible) and not cuda.failure:
        gpus, hidden = _join(listed, units, visible)
    elif snapshot[driver.DRIVER_CUDA_STATUS] in (None, driver.CUDA_STUB_LIBRARY):
        gpus, hidden = [], _hide(_mark_lost(units), facts.BY_DRIVER)
    else:
        gpus, hidden = _without_cuda(_mark_lost(units), visible)
    snapshot.gpus += gpus
    snapshot.hidden_gpus += hidden
    if cuda.failure and not units:
        snapshot.facts[facts.GPU_COUNT] = Unknown(f"CUDA's list is missing: {cuda.failure.detail}")
    elif snapshot.get(driver.DRIVER_NVML_STATUS) in driver.NVML_GPU_FAULTS and not gpus:
        snapshot.facts[facts.GPU_COUNT] = Unknown("a faulty GPU keeps the driver from listing any")
    else:
        snapshot.hidden_gpus += _only_on_pci(cards, gpus + hidden, snapshot)
    snapshot.failures += [worker.failure for worker in (nvml, cuda) if worker.failure]
    if units and not nvml.failure:
        return nvml
    nvml.child.end()
    return None


def _read(worker: Worker, snapshot: Snapshot) -> Iterator[Readings]:
    for record in worker:
        if record == LISTED:
            return
        if isinstance(record, Readings):
            yield record
        else:
            snapshot.facts.update([record])


def _cuda_has_answered(snapshot: Snapshot, visible: str | None) -> bool:
    """Say whether CUDA's list, even an empty one, is what the job would get."""
    status = snapshot.get(driver.DRIVER_CUDA_STATUS)
    entries = visible_entries(visible or "")
    names_one_twice = status == driver.CUDA_INVALID_DEVICE and len(set(entries)) < len(entries)
    return status in (0, driver.CUDA_NO_DEVICE) or names_one_twice


def _join(
    listed: list[Readings], units: list[Readings], visible: str | None
) -> tuple[list[Readings], list[Readings]]:
    """Join CUDA's list, which has the job's GPUs in order, with NVML's, which has their health."""
    left, unmatched = list(units), []
    for gpu in listed:
        gpu[facts.GPU_LOST] = Unknown("NVML does not describe this GPU")
        if (match := _find(gpu, left)) is None:
            unmatched.append(gpu)
        else:
            _merge(gpu, left.pop(match))
    cards = {gpu.get(facts.GPU_INDEX) for gpu in listed}
    unnamed = [unit for unit in left if unit.get(facts.GPU_INDEX) not in cards]
    if len(unnamed) == len(unmatched):
        # These are the same GPUs. NVML does not name them, but it lists them in PCI order.
        unmatched.sort(key=lambda gpu: gpu.get(facts.GPU_PCI_ADDRESS) or "")
        for gpu, unit in zip(unmatched, unnamed, strict=True):
            _merge(gpu, unit)
        left, unmatched = [unit for unit in left if unit.get(facts.GPU_INDEX) in cards], []
    entries = visible_entries(visible or "")
    for ordinal, gpu in enumerate(listed):
        own_name = gpu.get(facts.GPU_UUID) or ""
        entry = entries[ordinal] if ordinal < len(entries) else str(ordinal)
        gpu[facts.GPU_SELECTOR] = own_name if own_name.startswith("MIG-") else entry
    if len(left) <= len(unmatched):
        return listed, []
    shortfall = len(left) - len(unmatched) if visible is None else len(entries) - len(listed)
    if unmatched:
        # One of these is a GPU that CUDA lists, and nothing says which.
        left = [unit for unit in left if unit.get(facts.GPU_HIDDEN_BY) or why_broken(unit)]
    broken = _broken_unlisted(listed, _mark_lost(left))[: max(0, shortfall)]
    hidden = [unit for unit in left if not any(unit is gpu for gpu in broken)]
    if visible is None:
        _hide([unit for unit in hidden if unit.get(facts.GPU_MIG)], facts.BY_MIG)
    reason = facts.BY_PERMISSIONS if visible is None else CUDA_VISIBLE_DEVICES
    return listed + broken, _hide(hidden, reason)


def _find(gpu: Readings, units: list[Readings]) -> int | None:
    for position, unit in enumerate(units):
        if _same_uuid(gpu, unit):
            return position
    address = gpu.get(facts.GPU_PCI_ADDRESS)
    addresses = [unit.get(facts.GPU_PCI_ADDRESS) for unit in units]
    return addresses.index(address) if address and address in addresses else None


def _same_uuid(gpu: Readings, unit: Readings) -> bool:
    uuid = identity(gpu.get(facts.GPU_UUID))
    return bool(uuid) and uuid == identity(unit.get(facts.GPU_UUID))


def _merge(gpu: Readings, unit: Readings) -> None:
    unit.values.pop(facts.GPU_HIDDEN_BY.name, None)
    if gpu.get(facts.GPU_MIG) and not _same_uuid(gpu, unit):
        # It may be another slice, or the whole card, so only the card's facts hold.
        for fact in _OF_A_SLICE:
            unit.values.pop(fact.name, None)
    if unit.get(facts.GPU_MPS) and gpu.get(facts.GPU_MPS) is False:
        # An MPS server that this job does not go through is one more process on the GPU.
        unit[facts.GPU_MPS] = False
        unit[facts.GPU_PROCESSES] = (unit.get(facts.GPU_PROCESSES) or 0) + 1
    gpu.merge(unit)


def _mark_lost(units: list[Readings]) -> list[Readings]:
    """Mark as lost the GPUs that CUDA does not list and NVML cannot reach either."""
    for unit in units:
        is_explained = why_broken(unit) or unit.get(facts.GPU_HIDDEN_BY)
        if unit.get(facts.GPU_NVML_ERROR) and not is_explained:
            unit[facts.GPU_LOST] = True
    return units


def _broken_unlisted(listed: list[Readings], units: list[Readings]) -> list[Readings]:
    """Return the broken cards that CUDA leaves out, though the job was to have all or a slice."""
    cards = {gpu.get(facts.GPU_INDEX) for gpu in listed}
    broken = []
    for unit in filter(why_broken, units):
        if unit.get(facts.GPU_INDEX) not in cards:
            cards.add(unit.get(facts.GPU_INDEX))
            broken.append(unit)
    return broken


def _without_cuda(
    units: list[Readings], visible: str | None
) -> tuple[list[Readings], list[Readings]]:
    """Return the GPUs that the job would get once CUDA starts, taken in NVML's order."""
    usable = [unit for unit in units if not unit.get(facts.GPU_HIDDEN_BY)]
    gpus = select(usable, CUDA_VISIBLE_DEVICES, visible)
    return gpus, [unit for unit in units if unit.get(facts.GPU_HIDDEN_BY)]


def _only_on_pci(
    cards: list[Readings], known: list[Readings], snapshot: Snapshot
) -> list[Readings]:
    addresses = [gpu.get(facts.GPU_PCI_ADDRESS) for gpu in known]
    unlisted = [card for card in cards if card.get(facts.GPU_PCI_ADDRESS) not in addresses]
    bound = [card for card in unlisted if card.get(facts.GPU_KERNEL_DRIVER) == "nvidia"]
    unbound = [card for card in unlisted if card.get(facts.GPU_KERNEL_DRIVER) != "nvidia"]
    works = snapshot.get(driver.DRIVER_CUDA_STATUS) in (0, driver.CUDA_NO_DEVICE)
    reason = facts.BY_PERMISSIONS if works else facts.BY_DRIVER
    # A GPU that NVML cannot reach has no address, and is one of these.
    return _hide(bound[addresses.count(None) :], reason) + _hide(unbound, facts.BY_DRIVER)


def _hide(gpus: list[Readings], reason: str) -> list[Readings]:
    for gpu in gpus:
        gpu[facts.GPU_HIDDEN_BY] = gpu.get(facts.GPU_HIDDEN_BY) or reason
    return gpus
