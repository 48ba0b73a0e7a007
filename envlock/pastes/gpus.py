"""One list of GPUs, out of the several that a text may hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from envlock.knowledge import cards
from envlock.model.facts import Fact
from envlock.model.facts.gpu import (
    GPU_COMPUTE_CAPABILITY,
    GPU_COUNT,
    GPU_GFX,
    GPU_MAX_THREADS,
    GPU_MEMORY,
    GPU_NAME,
    GPU_POSSIBLE_CAPABILITIES,
    GPU_VENDOR,
)
from envlock.model.readings import Readings
from envlock.model.values import Unknown
from envlock.pastes.paste import Claim, Claims, Listing, Paste, Rank
from envlock.pastes.settle import Cite, settle
from envlock.pastes.text import Hit

CUT = "..."
MAX_GPUS = 64
_OF_THE_MODEL = (GPU_NAME, GPU_VENDOR, GPU_COMPUTE_CAPABILITY, GPU_GFX, GPU_MEMORY, GPU_MAX_THREADS)


def gpu(paste: Paste, hit: Hit, name: str, cc: str = "", rank: Rank = Rank.TOOL) -> Claims:
    """A device with a name, a compute capability or both."""
    device, name = Claims(), name.strip()
    ends_text = paste.text.body.endswith(f"{name}\n") and hit.end + 2 >= len(paste.text.body)
    is_cut = ends_text and rank is not Rank.PROSE
    if is_cut and not cards.architectures(name) and cards.architectures_of_start(name):
        name += CUT
    device.add(GPU_NAME, name, hit, rank)
    device.add(GPU_COMPUTE_CAPABILITY, cc, hit, rank)
    return device


def list_numbered(paste: Paste, cues: str, pattern: str, *, wrapped: bool = False) -> Listing:
    """Lines whose groups are named after a GPU's facts. A log may repeat them for each rank."""
    devices: dict[str, Claims] = {}
    for hit in paste.find(cues, pattern, wrapped=wrapped):
        found = hit.match.groupdict("")
        if (key := found.get("index") or found["name"]) not in devices:
            cc = f"{found['major']}.{found['minor']}" if found.get("major") else found.get("cc", "")
            device = devices[key] = gpu(paste, hit, found["name"], cc)
            device.add(GPU_MEMORY, found.get("memory", ""), hit)
            device.add(GPU_GFX, found.get("gfx", ""), hit)
    listing = Listing(list(devices.values()))
    paste.listings.append(listing)
    return listing


def merge(paste: Paste, cite: Cite, remarks: list[str]) -> list[Readings]:
    """The fullest list stands; the others add what they know of the same models."""
    listings = sorted((listing for listing in paste.listings if listing.devices), key=_standing)
    if not listings:
        return []
    main, devices = listings[0], listings[0].devices[:MAX_GPUS]
    if main.whole:
        paste.host.add(GPU_COUNT, len(main.devices), main.whole)
    elif len(devices) == 1:
        devices = _as_many_as_stated(devices[0], listings[1:MAX_GPUS])
    for other in (
        device for listing in listings[1:MAX_GPUS] for device in listing.devices[:MAX_GPUS]
    ):
        _join(other, devices, main, cite, remarks)
    return [_described(device, cite, remarks) for device in devices]


def _as_many_as_stated(device: Claims, others: list[Listing]) -> list[Claims]:
    """A warning names a model once, where the reporter says that there are several."""
    alike = (sum(_may_be(_name(other), _name(device)) for other in o.devices) for o in others)
    count = min(max(alike, default=1), MAX_GPUS)
    copies = (Claims({f: device[f] for f in _OF_THE_MODEL if f in device}) for _ in range(1, count))
    return [device, *copies]


def _standing(listing: Listing) -> tuple[bool, Rank, bool, int, int]:
    first = min((claims[0] for claims in listing.devices[0].values()), key=lambda c: c.hit.start)
    size = 0 if listing.whole or first.rank is Rank.PROSE else -len(listing.devices)
    return not _name(listing.devices[0]), first.rank, not listing.whole, size, first.hit.start


def _join(
    other: Claims, devices: list[Claims], main: Listing, cite: Cite, remarks: list[str]
) -> None:
    name = other.best(GPU_NAME)
    if name is None:
        one_model = len({_name(device) for device in devices}) == 1
        _lend(other, devices if one_model else [])
    elif alike := _alike(name.value, devices):
        _lend(other, alike)
    elif name.rank is Rank.TOOL and not main.whole and len(devices) < MAX_GPUS:
        devices.append(other)
    else:
        line = cite(name.hit).line
        remarks.append(f"line {line} also names {name.value}, which was not taken as a GPU here")


def _alike(name: str, devices: list[Claims]) -> list[Claims]:
    if same := [device for device in devices if _name(device).lower() == name.lower()]:
        return same
    alike = [device for device in devices if _may_be(name, _name(device))]
    # `NVIDIA GeForce ...` twice, with different memory, is two models; one name cannot fill both.
    if len({(_name(device), _gibibytes(device)) for device in alike}) > 1:
        return [Claims()]
    return alike


def _may_be(name: str, other: str) -> bool:
    for cut, whole in ((name, other), (other, name)):
        if cut.endswith(CUT):
            return cards.starts_with(whole, cut)
    return cards.may_be(name, other)


def _lend(source: Claims, devices: Iterable[Claims]) -> None:
    for device in devices:
        for fact in _OF_THE_MODEL:
            if fact in source and (fact not in device or _completes(fact, source, device)):
                device[fact] = source[fact]


def _completes(fact: Fact[Any], source: Claims, device: Claims) -> bool:
    return fact is GPU_NAME and _name(device).endswith(CUT) and not _name(source).endswith(CUT)


def _name(device: Claims) -> str:
    return str(device.value(GPU_NAME) or "")


def _gibibytes(device: Claims) -> int:
    return round(int(device.value(GPU_MEMORY) or 0) / 2**30)


def _described(device: Claims, cite: Cite, remarks: list[str]) -> Readings:
    if name := device.best(GPU_NAME):
        _add_what_the_name_gives(device, name)
    for fact, maker in ((GPU_COMPUTE_CAPABILITY, "nvidia"), (GPU_GFX, "amd")):
        if GPU_VENDOR not in device and (claim := device.best(fact)):
            device.add(GPU_VENDOR, maker, claim.hit)
    if device.value(GPU_VENDOR) == "amd":
        # HIP fills CUDA's field with the gfx number, which is no compute capability.
        device.pop(GPU_COMPUTE_CAPABILITY, None)
    readings = settle(device, cite, remarks)
    if _name(device).endswith(CUT):
        readings[GPU_NAME] = Unknown(f"the text cuts it off: {_name(device)}")
    return readings


def _add_what_the_name_gives(device: Claims, name: Claim) -> None:
    if GPU_VENDOR not in device:
        device.add(GPU_VENDOR, cards.vendor(name.value) or "", name.hit)
    if GPU_COMPUTE_CAPABILITY in device or GPU_GFX in device:
        return
    is_cut = name.value.endswith(CUT)
    found = (cards.architectures_of_start if is_cut else cards.architectures)(name.value)
    if len(found) == 1:
        device.add(GPU_GFX if "gfx" in found[0] else GPU_COMPUTE_CAPABILITY, found[0], name.hit)
    elif found and not any("gfx" in arch for arch in found):
        device.add(GPU_POSSIBLE_CAPABILITIES, found, name.hit)
