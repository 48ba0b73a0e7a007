"""The Xids of the check and of the kernel's log are put to their GPUs, and weighed.

NVML's events need no rights, but lack the mark `Nonfatal`, so Xids 144 to 150 always warn when they
come during the check.
"""

from typing import NamedTuple

from envlock.knowledge import xids
from envlock.model.facts import gpu as facts
from envlock.model.gpu_use import may_be_in_use
from envlock.model.health import LoggedXid, card_address
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import count_of

_GRAVEST_FIRST = (*xids.HARDWARE, xids.CONTAINED, xids.UNLISTED, xids.APPLICATION)
_UNITS = {"day": 86400, "hour": 3600, "minute": 60}


class Sighting(NamedTuple):
    number: str
    logged: LoggedXid | None = None
    """Without a record of the log, the Xid came during the check."""

    @property
    def action(self) -> str:
        is_nonfatal = self.logged and self.logged.nonfatal
        return xids.IGNORE if is_nonfatal else xids.entry_of(self.number).action

    def __str__(self) -> str:
        """Give `logged Xid 79 (fallen off the bus) 2 hours ago`."""
        xid = f"Xid {self.number} ({xids.entry_of(self.number).meaning})"
        if self.logged is None:
            return f"raised {xid} during the check"
        count, ago = self.logged.count, self.logged.seconds_ago
        words = [f"logged {xid}"]
        if count > 1:
            words.append(f"{count:,} times{'' if ago is None else ', last'}")
        if ago is not None:
            unit = next((unit for unit, size in _UNITS.items() if ago >= 2 * size), "second")
            words.append(f"{count_of(ago // _UNITS.get(unit, 1), unit)} ago")
        return " ".join(words)


def sightings(snapshot: Snapshot, gpu: Readings) -> list[Sighting]:
    raised = [Sighting(number) for number in gpu.get(facts.GPU_XIDS) or ()]
    address = _address(snapshot, gpu)
    logged = [xid for xid in snapshot.logged_xids if xid.address == address]
    return raised + [Sighting(str(xid.number), xid) for xid in logged]


def is_suspicious(sighting: Sighting, gpu: Readings) -> bool:
    """A program's fault, or an unknown one, counts only where nothing ran but envlock's tests."""
    if sighting.action in (*xids.HARDWARE, xids.CONTAINED):
        return True
    is_shared = may_be_in_use(gpu) or gpu.get(facts.GPU_USED_BY_JOB) or gpu.get(facts.GPU_MIG)
    return sighting.action in _GRAVEST_FIRST and not (sighting.logged or is_shared)


def suspicious(snapshot: Snapshot, gpu: Readings) -> list[Sighting]:
    """List the check's own before the log's, and the gravest of each first."""
    found = [each for each in sightings(snapshot, gpu) if is_suspicious(each, gpu)]
    return sorted(found, key=lambda each: (bool(each.logged), _GRAVEST_FIRST.index(each.action)))


def unlisted_cards(snapshot: Snapshot) -> list[Readings]:
    """Describe the cards that only the log still knows."""
    listed = {_address(snapshot, gpu) for gpu in snapshot.gpus + snapshot.hidden_gpus}
    return [
        Readings.of([facts.GPU_VENDOR.known("nvidia"), facts.GPU_PCI_ADDRESS.known(address)])
        for address in sorted({xid.address for xid in snapshot.logged_xids} - listed)
    ]


def _address(snapshot: Snapshot, gpu: Readings) -> str | None:
    if address := gpu.get(facts.GPU_PCI_ADDRESS):
        return card_address(address)
    if not gpu.get(facts.GPU_LOST):
        return None
    # NVML gives no address for a lost GPU, so the one that is left over must be its own.
    addresses = [each.get(facts.GPU_PCI_ADDRESS) for each in snapshot.gpus + snapshot.hidden_gpus]
    listed = {card_address(address) for address in addresses if address}
    left = {xid.address for xid in snapshot.logged_xids} - listed
    return left.pop() if len(left) == addresses.count(None) == 1 else None
