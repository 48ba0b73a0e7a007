"""These rules read a GPU's own health counters, and its Xids."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from envlock.knowledge import xids
from envlock.model.backends import CUDA
from envlock.model.device_tests import KERNEL_NAMES
from envlock.model.facts import Fact, driver
from envlock.model.facts import gpu as facts
from envlock.model.facts.env import env
from envlock.model.finding_kinds import GPU_UNHEALTHY
from envlock.model.findings import Finding, Severity, StatusLine, error_if
from envlock.model.gpu_use import CUDA_VISIBLE_DEVICES, why_broken
from envlock.model.needs import Needs
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, count_of, some_of
from envlock.rules.analysis.hardware import uses_driver
from envlock.rules.analysis.xids import (
    Sighting,
    is_suspicious,
    sightings,
    suspicious,
    unlisted_cards,
)
from envlock.rules.topics import (
    CONFIRM_FIX,
    GPU_HEALTH,
    GPUS,
    HIDDEN_GPU,
    UNLISTED_GPU,
    card_label,
    gpu_label,
    gpu_numbers,
    gpu_topic,
)

_LOST_FIX = "reboot; if it is lost again, check its power and seating"
_FIRST_WITH_CONTAINMENT = 8
"""From this compute capability on, a GPU can keep a memory error from later work."""
_HEALTH_FACTS: dict[Fact[Any], str] = {
    facts.GPU_LOST: "the health",
    facts.GPU_RECOVERY_ACTION: "the recovery action",
    facts.GPU_ECC_ERRORS: "the ECC errors",
    facts.GPU_REMAP_FAILED: "the remapped rows",
    facts.GPU_REMAP_PENDING: "the remapped rows",
    facts.GPU_SLOWDOWN: "the clock limits",
    facts.GPU_XIDS: "the new Xids",
    facts.GPU_LOAD_SLOWDOWN: "the clock limits under load",
    facts.GPU_NEW_ECC_ERRORS: "the ECC errors under load",
    facts.GPU_NVLINKS_UP: "the NVLinks",
    facts.GPU_NVLINK_ERRORS: "the NVLink errors",
}


class _Fault(NamedTuple):
    name: str
    grave: bool
    text: str
    fix: str


def gpu_unhealthy(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    for position, gpu in enumerate(snapshot.gpus):
        # nvidia-smi lists GPUs that the variable may have kept from the job.
        in_use = gpu.is_probed or snapshot.get(env(CUDA_VISIBLE_DEVICES)) is None
        computes = bool(gpu.get(facts.GPU_ECC_ERRORS)) and _computes(snapshot, position)
        seen_xids = _own_xids(snapshot, gpu)
        if faults := _faults(gpu, seen_xids, computes=computes):
            # A mild fault is no reason for a kernel to fail, so it must not absorb one.
            is_cause = faults[0].grave or _explains_a_failure(snapshot, position, seen_xids)
            about = gpu_topic(position) if is_cause else f"{GPU_HEALTH}:{position}"
            yield _finding(gpu, gpu_label(snapshot, position), faults, in_use, about)
    # The slices of one card share its faults.
    seen = {gpu.get(facts.GPU_INDEX) for gpu in snapshot.gpus}
    for position, gpu in enumerate(snapshot.hidden_gpus):
        index = gpu.get(facts.GPU_INDEX)
        faults = _faults(gpu, suspicious(snapshot, gpu), computes=False)
        if faults and (index is None or index not in seen):
            seen.add(index)
            label = f"{card_label(gpu)}, which the job does not use,"
            finding = _finding(gpu, label, faults, False, f"{HIDDEN_GPU}:{position}")
            # An Xid may be why the driver has no such card. Otherwise it was another job's trouble.
            is_left_out = gpu.get(facts.GPU_HIDDEN_BY) == facts.BY_DRIVER
            matters = is_left_out or _faults(gpu, [], computes=False)
            yield finding if matters else replace(finding, severity=Severity.NOTE)
    for position, gpu in enumerate(unlisted_cards(snapshot)):
        if faults := _faults(gpu, suspicious(snapshot, gpu), computes=False):
            label = f"{card_label(gpu)}, which the driver does not list,"
            yield _finding(gpu, label, faults, False, f"{UNLISTED_GPU}:{position}")


def xids_seen(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine]:
    logged = snapshot.facts.values.get(driver.DRIVER_LOGGED_XIDS.name)
    if isinstance(logged, Unknown) and snapshot.gpus:
        yield StatusLine("Xids", f"the Xids in the kernel's log ({logged.reason})", ran=False)
    watched = [gpu.get(facts.GPU_XIDS) is not None for gpu in snapshot.gpus]
    read = {"during the check": all(watched), "in the kernel's log": isinstance(logged, int)}
    seen = [(xid, gpu) for gpu in snapshot.gpus for xid in sightings(snapshot, gpu)]
    if snapshot.gpus and any(read.values()) and not any(is_suspicious(*each) for each in seen):
        places = " or ".join(place for place, is_read in read.items() if is_read)
        others = some_of(xid.number for xid, _ in seen)
        text = f"none of a faulty GPU {places}, only {others}" if seen else f"none {places}"
        yield StatusLine("Xids", text, unless=(GPU_UNHEALTHY,))


def broken_before_listing(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """A broken GPU can keep NVML from starting at all."""
    status = snapshot.get(driver.DRIVER_NVML_STATUS)
    if status in driver.NVML_GPU_FAULTS:
        lost = status == driver.NVML_GPU_IS_LOST
        stops_cuda = snapshot.get(driver.DRIVER_CUDA_STATUS) != 0
        yield GPU_UNHEALTHY.finding(
            error_if(stops_cuda and uses_driver(snapshot, needs)),
            f"a GPU {'is lost' if lost else 'needs a reset'}, and NVML does not start",
            about=GPUS if stops_cuda else GPU_HEALTH,
            fix=_LOST_FIX if lost else "reboot",
        )


def health_not_read(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine]:
    """A probe leaves out the counters that a card lacks, and marks those that it failed to read."""
    unread: dict[tuple[str, str], list[int]] = {}
    for position, gpu in enumerate(snapshot.gpus):
        if why_broken(gpu):
            continue
        values = {(name, gpu.values.get(fact.name)) for fact, name in _HEALTH_FACTS.items()}
        for name, reason in sorted((n, v.reason) for n, v in values if isinstance(v, Unknown)):
            unread.setdefault((name, reason), []).append(position)
    for (name, reason), positions in unread.items():
        gpus = gpu_numbers(snapshot, positions)
        yield StatusLine("GPUs", f"{name} of {gpus} ({reason})", ran=False)


def _finding(gpu: Readings, label: str, faults: list[_Fault], in_use: bool, about: str) -> Finding:
    worst, *others = faults
    evidence = [f"it also {fault.text}" for fault in others]
    if error := gpu.get(facts.GPU_NVML_ERROR):
        evidence.append(f"NVML says: {error}")
    if in_use and (index := gpu.get(facts.GPU_INDEX)) is not None:
        evidence.append(f"nvidia-smi numbers it {index}")
    return GPU_UNHEALTHY.finding(
        error_if(in_use and worst.grave),
        f"{label} {worst.text}",
        about=about,
        evidence=evidence,
        fix=worst.fix,
        variant=worst.name,
    )


def _own_xids(snapshot: Snapshot, gpu: Readings) -> list[Sighting]:
    """NVLink's Xids are a finding of their own, unless the GPU has not outlived them."""
    found = suspicious(snapshot, gpu)
    return [xid for xid in found if xid.action != xids.NVLINK or why_broken(gpu)]


def _explains_a_failure(snapshot: Snapshot, position: int, seen: list[Sighting]) -> bool:
    """A logged Xid outlives the reset that cured it, so the driver's word counts for more."""
    is_cured = snapshot.gpus[position].get(facts.GPU_RECOVERY_ACTION) == facts.NO_ACTION
    causes = [xid for xid in seen if xid.action in xids.HARDWARE and not (xid.logged and is_cured)]
    runs = (run for run in snapshot.kernels if run.place == (CUDA.name, position))
    return bool(causes) and any(run.is_fault for run in runs)


def _computes(snapshot: Snapshot, position: int) -> bool:
    """Tell whether every kernel of envlock's was seen to be correct on it."""
    runs = [run for run in snapshot.runs() if run.place == (CUDA.name, position)]
    correct = {run.name for run in runs if run.status == "ok"}
    return correct >= set(KERNEL_NAMES) and not any(
        run.is_fault and not run.is_untried for run in runs
    )


def _is_contained(gpu: Readings, computes: bool) -> bool:
    """Tell whether its uncorrected errors are known to leave new work alone."""
    if why_broken(gpu) or gpu.get(facts.GPU_REMAP_FAILED):
        return False
    if gpu.get(facts.GPU_RECOVERY_ACTION) is not None:
        return True
    # Without the driver's word, the bad row must be set aside, or the GPU be seen to work.
    capability = gpu.get(facts.GPU_COMPUTE_CAPABILITY)
    can_contain = capability is not None and capability.major >= _FIRST_WITH_CONTAINMENT
    return can_contain and bool(gpu.get(facts.GPU_REMAP_PENDING) or computes)


def _recovery(action: str, reset: str) -> _Fault:
    known = {
        facts.RESET: ("needs a reset", reset),
        facts.DRAIN_AND_RESET: ("needs a reset", f"let its work end, then {reset}"),
        facts.RESET_BUS: ("needs a reset of its PCIe bus", "reboot"),
        facts.REBOOT: ("needs a reboot of the machine", "reboot"),
        facts.DRAIN_PEERS: (
            "needs its traffic with other GPUs to stop",
            "stop the jobs that copy between GPUs, and check again",
        ),
        facts.RECOVER_IMEX: ("needs its IMEX domain to be recovered", "see the log of nvidia-imex"),
    }
    unknown = f"has a fault for which its driver asks for `{action}`"
    text, fix = known.get(action, (unknown, "see the recovery action in `nvidia-smi -q`"))
    return _Fault(action, action in facts.RESETS, text, fix)


def _xid(xid: Sighting, gpu: Readings, reset: str) -> _Fault:
    fixes = {
        xids.REBOOT: "reboot; if it returns, check the card's power and seating",
        # These count only where envlock's own kernels raised them, and may be their fault.
        **dict.fromkeys((xids.APPLICATION, xids.UNLISTED), CONFIRM_FIX),
        xids.POWER: "connect the card's power cables",
        xids.CONTAINED: f"when it is idle, {reset}; if it returns, replace the card",
    }
    fix = fixes.get(xid.action, f"{reset}; if it returns, have the card checked")
    if xid.logged and gpu.get(facts.GPU_RECOVERY_ACTION) == facts.NO_ACTION:
        fix = "its driver asks for nothing now; if the Xid returns, have the card checked"
    return _Fault(f"xid-{xid.number}", False, str(xid), fix)


def _faults(gpu: Readings, seen: list[Sighting], *, computes: bool) -> list[_Fault]:
    """List them with the gravest first."""
    return sorted(_find_faults(gpu, seen, computes), key=lambda fault: not fault.grave)


def _find_faults(gpu: Readings, seen: list[Sighting], computes: bool) -> Iterator[_Fault]:
    index = gpu.get(facts.GPU_INDEX)
    reset = (
        "reboot" if index is None else f"run `sudo nvidia-smi --gpu-reset -i {index}`, or reboot"
    )
    if gpu.get(facts.GPU_LOST):
        yield _Fault("lost", True, "is lost", _LOST_FIX)
    if gpu.get(facts.GPU_REMAP_FAILED):
        text = "has a bad memory row that it could not remap"
        yield _Fault("remap-failed", True, text, "replace the card")
    if (action := gpu.get(facts.GPU_RECOVERY_ACTION)) and action != facts.NO_ACTION:
        yield _recovery(action, reset)
    yield from (_xid(xid, gpu, reset) for xid in seen)
    if errors := gpu.get(facts.GPU_NEW_ECC_ERRORS):
        text = f"had {count_of(errors, 'uncorrected ECC error')} under load"
        yield _Fault("new-ecc", False, text, f"{reset}; if the errors return, replace the card")
    if errors := gpu.get(facts.GPU_ECC_ERRORS):
        text = f"has had {count_of(errors, 'uncorrected ECC error')} since its last reset"
        fix = f"{reset}; if the errors return, replace the card"
        if _is_contained(gpu, computes):
            yield _Fault(
                "ecc", False, f"{text}, and can still take work", f"when it is idle, {fix}"
            )
        else:
            yield _Fault("ecc", True, text, fix)
    if gpu.get(facts.GPU_REMAP_PENDING):
        text = "has bad memory that is set aside only at its next reset"
        yield _Fault("remap-pending", False, text, reset)
    if reason := gpu.get(facts.GPU_SLOWDOWN):
        text = f"has cut its clocks, because {reason}"
        yield _Fault("slowdown", False, text, "check its cooling and power")
    elif reason := gpu.get(facts.GPU_LOAD_SLOWDOWN):
        heat = gpu.get(facts.GPU_LOAD_TEMPERATURE)
        text = f"cut its clocks under load{f' at up to {heat} C' if heat else ''}, because {reason}"
        yield _Fault("slowdown", False, text, "check its cooling and power")
    width, most = gpu.get(facts.GPU_LINK_WIDTH), gpu.get(facts.GPU_MAX_LINK_WIDTH)
    if width and most and width < min(most, _usual_lanes(gpu)):
        fix = "reseat the card, unless its slot is wired for fewer lanes"
        yield _Fault("link", False, f"uses {width} of its {most} PCIe lanes", fix)


def _usual_lanes(gpu: Readings) -> int:
    """Laptops, small cards and desktops with two cards are wired for fewer than NVML's most."""
    name = gpu.get(facts.GPU_NAME) or ""
    if re.search(r"Laptop|Max-Q Design|\bMX ?\d|\bGT \d", name):
        return 1
    return 8 if re.search(r"GeForce|RTX|Quadro|(?i:titan)", name) else 16


RULES = (gpu_unhealthy, xids_seen, broken_before_listing, health_not_read)
