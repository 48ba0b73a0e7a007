"""The PCI bus shows cards whether or not they have a driver."""

import re
from pathlib import Path

from envlock.model.facts import gpu as facts
from envlock.model.readings import Readings
from envlock.probes.machine import Machine

_DEVICES = "/sys/bus/pci/devices"
_VENDORS = {"0x10de": "nvidia", "0x1002": "amd"}
_CLASSES = ("0x03", "0x12")
"""The classes are display controllers and accelerators, and not a card's audio or an NVSwitch."""


def cards(machine: Machine) -> list[Readings] | None:
    """List the cards, or return None with no bus. The files are cached, so no card wakes."""
    folders = machine.glob(_DEVICES, "*")
    found = (_card(machine, folder) for folder in folders)
    return [card for card in found if card] if folders else None


def made_by(vendor: str, cards: list[Readings]) -> list[Readings]:
    return [card for card in cards if card.get(facts.GPU_VENDOR) == vendor]


def address(text: str) -> str:
    """Put an address in the kernel's form. NVML writes eight digits of domain, and capitals."""
    return re.sub(r"^0+(?=\w{4,}:)", "", text.lower())


def limit_to_slot(machine: Machine, gpu: Readings) -> None:
    """Cap the link's width at its port's, since NVML can give the card's own lanes."""
    width, most = gpu.get(facts.GPU_LINK_WIDTH), gpu.get(facts.GPU_MAX_LINK_WIDTH)
    if width and most and width < most:
        port = f"{_DEVICES}/{gpu.get(facts.GPU_PCI_ADDRESS)}/.."
        if (lanes := machine.text_or_none(f"{port}/max_link_width") or "").isdecimal():
            gpu[facts.GPU_MAX_LINK_WIDTH] = min(most, int(lanes) or most)


def _card(machine: Machine, folder: Path) -> Readings | None:
    vendor = _VENDORS.get(machine.text_or_none(folder / "vendor") or "")
    if not (vendor and (machine.text_or_none(folder / "class") or "").startswith(_CLASSES)):
        return None
    card = Readings.of([facts.GPU_VENDOR.known(vendor), facts.GPU_PCI_ADDRESS.known(folder.name)])
    bound = re.search(r"^DRIVER=(.+)", machine.text_or_none(folder / "uevent") or "", re.MULTILINE)
    card[facts.GPU_KERNEL_DRIVER] = bound[1] if bound else None
    if name := machine.text_or_none(folder / "product_name"):
        card[facts.GPU_NAME] = name
    return card
