"""These rules judge NVLinks and RDMA ports. None of them proves a fault, so none rejects."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from envlock.knowledge import xids
from envlock.knowledge.workload import use_of_groups
from envlock.model.facts import gpu as facts
from envlock.model.finding_kinds import GPU_UNHEALTHY, INTERCONNECT_BROKEN
from envlock.model.findings import Finding, Severity, StatusLine
from envlock.model.gpu_use import why_broken
from envlock.model.health import EFA, INFINIBAND, RdmaPort
from envlock.model.needs import Needs
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import all_of, count_of, some_of
from envlock.rules.analysis.settings import turns_off_infiniband
from envlock.rules.analysis.xids import suspicious
from envlock.rules.topics import NVLINK, PORT, gpu_label

Fault = tuple[str, str, str]
"""A fault has a name, its words and a fix."""

_NEEDS_A_BRIDGE = r"PCI[Ee]|NVL|RTX|Quadro|TITAN|\bA[34]0\b|\bA800\b.*Active"
_CUBE_MESH_CAPABILITY, _CUBE_MESH_SIZE = 7, 8
_NVLINK_FIX = "reset the GPUs or reboot; if it stays, have the board or the bridge checked"
_CABLE_FIX = "have its cable, transceiver and switch port checked"
# These are NVSentinel's limits (docs/configuration/nic-health-monitor.md in its repository): a
# count, and the seconds in which it is allowed.
_LIMITS = {
    "link_downed": (0, 1),
    "excessive_buffer_overrun_errors": (0, 1),
    "local_link_integrity_errors": (0, 1),
    "rnr_nak_retry_err": (0, 1),
    "symbol_error": (120, 3600),
    "link_error_recovery": (5, 60),
    "port_rcv_errors": (10, 1),
    "roce_slow_restart": (10, 1),
}


def nvlink_broken(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    for position, gpu in enumerate(snapshot.gpus):
        # A broken GPU is the cause of whatever its links do.
        if not why_broken(gpu) and (faults := list(_nvlink_faults(snapshot, gpu))):
            # One of NVLink's Xids can stop work on the GPU itself.
            matters = faults[0][0].startswith("xid") or _has_peers(snapshot)
            yield _finding(gpu_label(snapshot, position), faults, f"{NVLINK}:{position}", matters)


def nvlinks_all_down(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """No twin shows what is missing. A virtual machine may be sold without the links."""
    wired = [gpu for gpu in snapshot.gpus if _is_on_a_board(gpu) and not why_broken(gpu)]
    if wired[1:] and not any(each.get(facts.GPU_NVLINKS_UP) for each in snapshot.readings):
        yield INTERCONNECT_BROKEN.finding(
            Severity.NOTE,
            f"{count_of(len(wired), 'GPU')} have NVLinks, and none is up",
            about=NVLINK,
            evidence=["what they send each other goes over PCIe"],
            fix="if the machine should have them, see `systemctl status nvidia-fabricmanager`",
            fault="machine",
            variant="all-down",
        )


def port_broken(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    ports = [port for port in snapshot.rdma_ports if not port.is_virtual]
    turned_off = turns_off_infiniband(snapshot)
    for port in ports:
        if faults := list(_port_faults(port, ports)):
            matters = _has_peers(snapshot) and (port.kind == EFA or not turned_off)
            yield _finding(f"{port.kind} port {port.name}", faults, f"{PORT}:{port.name}", matters)


def links_seen(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine]:
    parts = []
    if any(up := [gpu.get(facts.GPU_NVLINKS_UP) for gpu in snapshot.gpus]):
        counts = sorted(Counter(filter(None, up)).items(), reverse=True)
        linked = [f"{links} up on {count_of(gpus, 'GPU')}" for links, gpus in counts]
        parts.append(f"NVLinks: {all_of(linked)}")
    for kind, count in Counter(port.kind for port in snapshot.rdma_ports).items():
        ports = [port for port in snapshot.rdma_ports if port.kind == kind]
        if unread := [port.name for port in ports if not port.state]:
            yield StatusLine("links", f"the state of {some_of(unread)} (unreadable)", ran=False)
        if active := [port for port in ports if port.is_active]:
            rates = sorted({port.gbps for port in active if port.gbps}, reverse=True)
            speed = f", at {all_of([f'{rate:g}' for rate in rates])} Gb/s" if rates else ""
            parts.append(f"{kind}: {len(active)} of {count_of(count, 'port')} active{speed}")
    if parts:
        yield StatusLine("links", "; ".join(parts), unless=(INTERCONNECT_BROKEN, GPU_UNHEALTHY))


def _has_peers(snapshot: Snapshot) -> bool:
    return len(snapshot.gpus) > 1 or use_of_groups(snapshot) != "unused"


def _finding(label: str, faults: list[Fault], about: str, matters: bool) -> Finding:
    (name, text, fix), *others = faults
    evidence = [f"it also {text}" for _, text, _ in others]
    return INTERCONNECT_BROKEN.finding(
        Severity.WARNING if matters else Severity.NOTE,
        f"{label} {text}",
        about=about,
        evidence=evidence if matters else [*evidence, "the run is not known to use it"],
        fix=fix,
        fault="machine",
        variant=name,
    )


def _nvlink_faults(snapshot: Snapshot, gpu: Readings) -> Iterator[Fault]:
    for xid in suspicious(snapshot, gpu):
        if xid.action == xids.NVLINK:
            yield f"xid-{xid.number}", str(xid), _NVLINK_FIX
    up, usual = gpu.get(facts.GPU_NVLINKS_UP), _usual_links(snapshot, gpu)
    if dropped := gpu.get(facts.GPU_NVLINKS_DROPPED):
        yield "dropped", f"lost {count_of(dropped, 'NVLink')} under load", _NVLINK_FIX
    elif up is not None and up < usual:
        text = f"has {count_of(up, 'NVLink')} up, where another GPU of its model has {usual}"
        yield "down", text, _NVLINK_FIX
    if errors := gpu.get(facts.GPU_NEW_NVLINK_ERRORS):
        text = f"had {count_of(errors, 'replay or recovery', 'replays or recoveries')}"
        yield "errors", f"{text} on its NVLinks under load", _NVLINK_FIX


def _is_on_a_board(gpu: Readings) -> bool:
    """Tell whether it has NVLinks that need no bridge, and that MIG mode has not turned off."""
    is_bridged = re.search(_NEEDS_A_BRIDGE, gpu.get(facts.GPU_NAME) or "")
    return bool(gpu.get(facts.GPU_NVLINKS)) and not is_bridged and gpu.get(facts.GPU_MIG) is None


def _usual_links(snapshot: Snapshot, gpu: Readings) -> int:
    """Go by its twins, since sound boards leave links unused. MIG mode turns them off."""
    name = gpu.get(facts.GPU_NAME)
    if name is None or gpu.get(facts.GPU_MIG) is not None:
        return 0
    up = gpu.get(facts.GPU_NVLINKS_UP)
    if not up and re.search(_NEEDS_A_BRIDGE, name):
        return 0
    twins = [each for each in snapshot.readings if each.get(facts.GPU_NAME) == name]
    # Clouds rent out half of a V100 board, whose GPUs then have 4, 4, 5 and 5 links to each other.
    capability = gpu.get(facts.GPU_COMPUTE_CAPABILITY)
    is_mesh = capability is not None and capability.major == _CUBE_MESH_CAPABILITY
    if is_mesh and len(twins) < _CUBE_MESH_SIZE and up:
        return 0
    return max(twin.get(facts.GPU_NVLINKS_UP) or 0 for twin in twins)


def _port_faults(port: RdmaPort, ports: list[RdmaPort]) -> Iterator[Fault]:
    alike = [each for each in ports if (each.kind, each.model) == (port.kind, port.model)]
    rates = [each.gbps for each in alike if each.is_active and each.gbps]
    if port.kind == INFINIBAND and port.state in ("INIT", "ARMED"):
        fix = "see whether a subnet manager runs, with `sminfo`"
        yield "unmanaged", "has a link, and no subnet manager has made it active", fix
    elif port.state == "DOWN" and (reason := _why_it_should_be_up(port, alike)):
        yield "down", f"is down, {reason}", _CABLE_FIX
    elif port.is_active and port.gbps and port.model and port.gbps < (usual := _median_low(rates)):
        text = f"runs at {port.gbps:g} Gb/s, where most of its model run at {usual:g}"
        yield "slow", text, _CABLE_FIX
    for name, rise in port.new_errors.items():
        allowed, seconds = _LIMITS.get(name, (rise, 1))
        if rise > allowed * max(1, port.seconds / seconds):
            yield name, f"counted {rise:,} more of `{name}` during the check", _CABLE_FIX


def _why_it_should_be_up(port: RdmaPort, alike: list[RdmaPort]) -> str | None:
    """Many cards have a port without a cable, so being down is no fault in itself."""
    seeks_a_link = port.kind == INFINIBAND and port.physical_state == "Polling"
    if seeks_a_link and port.errors.get("link_downed"):
        return "and has been up before"
    cards: dict[str, list[RdmaPort]] = defaultdict(list)
    for each in alike:
        cards[each.card or each.device].append(each)
    active = {card: sum(each.is_active for each in own) for card, own in cards.items()}
    if port.model and active[port.card or port.device] < _median_low(active.values()):
        return "and most cards of its model have more ports active"
    return None


RULES = (nvlink_broken, nvlinks_all_down, port_broken, links_seen)


def _median_low(values: Iterable[float]) -> float:
    """Few machines have ports, and `statistics` is slow to import."""
    import statistics

    return statistics.median_low(values)
