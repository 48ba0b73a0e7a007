"""A faulty GPU is named by its PCI address, which outlasts the numbers that a job gives it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from envlock.model.facts.gpu import GPU_PCI_ADDRESS
from envlock.model.findings import Finding, Severity, is_machine_fault
from envlock.model.fleet import FaultyGpu
from envlock.model.health import card_address
from envlock.model.snapshot import Snapshot
from envlock.rules.analysis.xids import unlisted_cards
from envlock.rules.topics import HIDDEN_GPU, UNLISTED_GPU, gpu_of

Addresses = tuple[str | None, ...]


class Cards(NamedTuple):
    used: Addresses = ()
    hidden: Addresses = ()
    faulty: tuple[FaultyGpu, ...] = ()
    """The node's own errors name these, or its warnings about cards that the job does not get."""

    @staticmethod
    def of(snapshot: Snapshot, findings: Iterable[Finding]) -> Cards:
        used, hidden, unlisted = (
            tuple(gpu.get(GPU_PCI_ADDRESS) for gpu in gpus)
            for gpus in (snapshot.gpus, snapshot.hidden_gpus, unlisted_cards(snapshot))
        )
        others = {f"{HIDDEN_GPU}:{n}": address for n, address in enumerate(hidden)}
        others |= {f"{UNLISTED_GPU}:{n}": address for n, address in enumerate(unlisted)}
        faulty = []
        for finding in findings:
            if is_machine_fault(finding) and (gpu := gpu_of(finding)) is not None:
                faulty.append(FaultyGpu(gpu, used[gpu] if gpu < len(used) else None))
            elif finding.about in others and finding.severity is not Severity.NOTE:
                faulty.append(FaultyGpu(None, others[finding.about]))
        return Cards(used, hidden, tuple(faulty))

    @property
    def addresses(self) -> frozenset[str]:
        return frozenset(filter(None, self.used + self.hidden))


def usual_addresses(nodes: Iterable[Cards]) -> frozenset[str]:
    counts = Counter(cards.addresses for cards in nodes)
    return max(counts, key=lambda addresses: (counts[addresses], len(addresses)))


def faulty_gpus(
    cards: Cards, blamed: Iterable[int], usual: frozenset[str]
) -> tuple[FaultyGpu, ...]:
    """List a node's faulty GPUs. One that is gone has the address that only its peers show."""
    found = {*cards.faulty, *(FaultyGpu(n, cards.used[n]) for n in blamed if n < len(cards.used))}
    own = cards.addresses
    gone = sorted(usual - own) if own and own < usual else []
    nameless = [gpu for gpu in found if gpu.pci_address is None]
    if len(gone) == len(nameless) == 1:
        found = found - {*nameless} | {nameless[0]._replace(pci_address=gone.pop())}
    elif None in cards.used + cards.hidden:
        gone = []
    # The kernel's log gives an address without its function.
    found = {gpu for gpu in found if gpu.pci_address not in set(map(card_address, gone))}
    found |= {FaultyGpu(None, address) for address in gone}
    return tuple(sorted(found, key=lambda g: (g.position is None, g.position, g.pci_address or "")))
