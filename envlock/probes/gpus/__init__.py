"""The GPUs that the job would get, those that it would not, and their driver."""

from __future__ import annotations

from collections.abc import Callable

from envlock.model.facts.gpu import (
    BY_OTHER_VENDOR,
    GPU_COUNT,
    GPU_HIDDEN_BY,
    GPU_MEMORY,
    PCI_GPUS,
)
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.probes.context import ProbeContext
from envlock.probes.gpus import amd, apple, installed, pci

_MAX_INTEGRATED_MEMORY = 4 * 2**30


def probe(
    context: ProbeContext, snapshot: Snapshot, on_nvidia: Callable[[], object] = lambda: None
) -> None:
    """`on_nvidia` is called before NVIDIA's GPUs are listed, where there may be any."""
    snapshot.facts.update(installed.kernel_module(context.machine))
    if context.machine.system == "macos":
        snapshot.facts.update(installed.no_libraries())
        snapshot.gpus += apple.gpus(context)
        _settle(context, snapshot)
        return
    cards = pci.cards(context.machine)
    snapshot.facts[PCI_GPUS] = Unknown("no PCI bus is listed") if cards is None else len(cards)
    nvidia_cards, amd_cards = (pci.made_by(vendor, cards or []) for vendor in ("nvidia", "amd"))
    if nvidia_cards or installed.may_have_driver(context.machine):
        from envlock.probes.gpus import nvidia

        on_nvidia()
        nvidia.list_gpus(context, snapshot, nvidia_cards)
    else:
        snapshot.facts.update(installed.no_libraries())
    _add_amd(snapshot, *amd.gpus(context.machine, amd_cards))
    _settle(context, snapshot)


def _add_amd(snapshot: Snapshot, visible: list[Readings], hidden: list[Readings]) -> None:
    """A job uses one vendor's GPUs, and a processor's graphics are no stand-in for a card."""
    integrated = all((gpu.get(GPU_MEMORY) or 0) <= _MAX_INTEGRATED_MEMORY for gpu in visible)
    if snapshot.gpus or (snapshot.hidden_gpus and integrated):
        _hide(snapshot, visible + hidden, BY_OTHER_VENDOR)
    else:
        snapshot.gpus += visible
        snapshot.hidden_gpus += hidden


def _settle(context: ProbeContext, snapshot: Snapshot) -> None:
    # The other GPUs must be hidden before any test is planned.
    if (chosen := context.request.device.cuda) is not None:
        narrowed = snapshot.with_only_gpus(chosen)
        snapshot.gpus[:], snapshot.hidden_gpus[:] = narrowed.gpus, narrowed.hidden_gpus
    # A probe that could not list the GPUs has already said that their number is unknown.
    if snapshot.gpus or GPU_COUNT.name not in snapshot.facts.values:
        snapshot.facts[GPU_COUNT] = len(snapshot.gpus)


def _hide(snapshot: Snapshot, gpus: list[Readings], reason: str) -> None:
    for gpu in gpus:
        gpu[GPU_HIDDEN_BY] = reason
        snapshot.hidden_gpus.append(gpu)
