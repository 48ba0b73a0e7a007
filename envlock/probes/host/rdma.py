"""The kernel describes the ports of InfiniBand, RoCE and EFA adapters in /sys."""

import os
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from envlock.model.facts import Reading
from envlock.model.facts import host as facts
from envlock.model.health import EFA, INFINIBAND, ROCE, RdmaPort, card_address
from envlock.model.snapshot import Snapshot
from envlock.probes.context import ProbeContext
from envlock.probes.machine import Machine

_DEVICES = Path("/sys/class/infiniband")
_FACTS = {
    INFINIBAND: (facts.INFINIBAND_PORTS, facts.INFINIBAND_PORTS_UP, facts.INFINIBAND_GBPS),
    ROCE: (facts.ROCE_PORTS, facts.ROCE_PORTS_UP, facts.ROCE_GBPS),
    EFA: (facts.EFA_PORTS, facts.EFA_PORTS_UP, facts.EFA_GBPS),
}
_COUNTERS = {
    "counters": """link_downed link_error_recovery symbol_error port_rcv_errors
        local_link_integrity_errors excessive_buffer_overrun_errors""",
    "hw_counters": """rnr_nak_retry_err roce_slow_restart rx_drops retrans_timeout_events
        unresponsive_remote_events impaired_remote_conn_events""",
}


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    machine = context.machine
    if machine.system != "linux":
        unread = (fact for group in _FACTS.values() for fact in group)
        snapshot.facts.update(fact.unknown("it is read on Linux only") for fact in unread)
        return
    # A container sees the host's ports in /sys even when it was given none of the devices.
    usable = os.path.lexists(machine.path("/dev/infiniband"))
    folders = machine.glob(_DEVICES, "*/ports/*") if usable else []
    ports = [port for folder in folders if (port := _port(machine, folder))]
    for kind in _FACTS:
        snapshot.facts.update(_totals(kind, [port for port in ports if port.kind == kind]))
    context.once(_first_reading)
    snapshot.rdma_ports += [replace(port, errors=_errors(machine, port)) for port in ports]


def read_again(context: ProbeContext, snapshot: Snapshot) -> None:
    """Record how far each counter has risen, since a total says nothing of when it did."""
    seconds = round(time.monotonic() - context.once(_first_reading), 1)
    for position, port in enumerate(snapshot.rdma_ports):
        now = _errors(context.machine, port)
        rises = {name: now[name] - old for name, old in port.errors.items() if name in now}
        risen = {name: rise for name, rise in rises.items() if rise > 0}
        snapshot.rdma_ports[position] = replace(port, errors=now, new_errors=risen, seconds=seconds)


def _first_reading(context: ProbeContext) -> float:
    return time.monotonic()


def _port(machine: Machine, folder: Path) -> RdmaPort | None:
    def text(path: Path) -> str:
        return machine.text_or_none(path) or ""

    device = folder.parents[1]
    bus = dict(re.findall(r"(?m)^(\w+)=(.*)", text(device / "device/uevent")))
    layer = text(folder / "link_layer")
    if bus.get("DRIVER") == "efa":
        kind = EFA
    elif layer == "InfiniBand":
        kind = INFINIBAND
    elif layer == "Ethernet" and "RNIC" not in text(device / "node_type"):  # An RNIC is iWARP's.
        kind = ROCE
    else:
        return None
    # The files read `4: ACTIVE`, `5: LinkUp` and `400 Gb/sec (4X NDR)`.
    rate = re.match(r"\d{1,9}(\.\d+)?(?= Gb/sec)", text(folder / "rate"))
    return RdmaPort(
        device.name,
        folder.name,
        kind,
        state=text(folder / "state").partition(": ")[2],
        physical_state=text(folder / "phys_state").partition(": ")[2],
        gbps=float(rate[0]) if rate else None,
        card=card_address(bus.get("PCI_SLOT_NAME", "")),
        model=text(device / "board_id") or bus.get("PCI_ID", ""),
        firmware=text(device / "fw_ver"),
        is_virtual=os.path.lexists(machine.path(device / "device/physfn")),
    )


def _errors(machine: Machine, port: RdmaPort) -> dict[str, int]:
    """Read the counters that the port has. Some drivers give words for one that they lack."""
    folder = _DEVICES / port.device / "ports" / port.number
    texts = {
        name: machine.text_or_none(folder / group / name) or ""
        for group, names in _COUNTERS.items()
        for name in names.split()
    }
    return {name: int(text) for name, text in texts.items() if text.isdecimal()}


def _totals(kind: str, ports: list[RdmaPort]) -> Iterator[Reading]:
    count, up, gbps = _FACTS[kind]
    yield count.known(len(ports))
    if unread := next((port for port in ports if not port.state), None):
        yield from (each.unknown(f"{unread.name} does not give its state") for each in (up, gbps))
        return
    active = [port for port in ports if port.is_active]
    yield up.known(len(active))
    if unread := next((port for port in active if port.gbps is None), None):
        yield gbps.unknown(f"{unread.name} does not give its rate")
    else:
        yield gbps.known(int(sum(port.gbps or 0 for port in active)))
