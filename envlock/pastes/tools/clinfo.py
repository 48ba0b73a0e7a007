"""clinfo, in its common layout, in AMD's, and as the tree of `clinfo -l`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from envlock.model.facts import Fact
from envlock.model.facts.opencl import (
    OPENCL_COUNT,
    OPENCL_DEVICE,
    OPENCL_DRIVER,
    OPENCL_EXTENSIONS,
    OPENCL_ID,
    OPENCL_MAX_WORK_GROUP_SIZE,
    OPENCL_PLATFORM,
    OPENCL_TYPE,
    OPENCL_VERSION,
)
from envlock.pastes.gpus import MAX_GPUS
from envlock.pastes.paste import Claims, Paste
from envlock.pastes.text import Hit

_CUES = (
    "number of platforms|number of devices|platform name|device name|device type|version"
    "|extensions|max work group size|name:|null platform|clcreatecontextfromtype"
)
_LINE = (
    r"^(Number of (?:platforms|devices)|(?:Platform |Device )?Name|Device Type|(?:Device )?Version"
    r"|Driver [Vv]ersion|(?:Device )?Extensions(?! with| function)|Max work group size(?! \()"
    r"|NULL platform|clCreateContextFromType)(?::? (.*)|\(.*)$"
)
_FACTS: dict[str, tuple[Fact[Any], str]] = {
    "name": (OPENCL_DEVICE, r"(.+)"),
    "type": (OPENCL_TYPE, r"(?i).*?(gpu|cpu|accelerator|custom)"),
    "version": (OPENCL_VERSION, r"OpenCL (\d\.\d)"),
    "driver version": (OPENCL_DRIVER, r"(.+)"),
    "extensions": (OPENCL_EXTENSIONS, r"(cl.+)"),
    "max work group size": (OPENCL_MAX_WORK_GROUP_SIZE, r"(\d+)$"),
}


@dataclass
class _Walk:
    """One run of clinfo, as far as it has been read."""

    devices: list[Claims] = field(default_factory=list)
    platforms: Hit | None = None
    platform: Hit | None = None
    counts: list[int] = field(default_factory=list)
    """The number of devices of each platform."""
    left: int = 0
    """Devices of this platform that are still to come."""
    in_summary: bool = False
    """The closing section repeats the devices, and is read only if nothing else was."""


def read(paste: Paste) -> None:
    if paste.text.find(
        "platform name|number of platforms", r"^(?:Platform Name|Number of platforms)"
    ):
        _full(paste)
    if not paste.opencl:
        _tree(paste)


def _full(paste: Paste) -> None:
    walk = _Walk()
    for hit in paste.text.find(_CUES, _LINE):
        if hit[1] == "Number of platforms" and walk.platforms and walk.devices:
            break
        _step(paste, walk, hit)
    paste.opencl = [device for device in walk.devices if OPENCL_DEVICE in device][:MAX_GPUS]
    if walk.platforms and walk.platforms[2] == str(len(walk.counts)):
        paste.host.add(OPENCL_COUNT, sum(walk.counts), walk.platforms)


def _step(paste: Paste, walk: _Walk, hit: Hit) -> None:
    key = hit[1].removeprefix("Device ").lower()
    if key == "number of platforms":
        walk.platforms = hit
    elif key == "platform name":
        walk.platform = hit
    elif key == "number of devices" and hit[2].isdigit() and len(hit[2]) < 4:
        walk.counts.append(int(hit[2]))
        walk.left = walk.counts[-1]
    elif key in ("null platform", "clcreatecontextfromtype"):
        walk.in_summary = True
    elif key in _FACTS and walk.platform:
        # AMD's layout opens a device with its type, and names it near the end.
        if hit[1] == "Device Name" or hit[2].startswith("CL_DEVICE_TYPE"):
            _open_device(walk, walk.platform, hit)
        fact, pattern = _FACTS[key]
        if walk.devices and fact not in walk.devices[-1] and (found := re.match(pattern, hit[2])):
            walk.devices[-1].add(fact, found[1], hit)
            paste.take(hit.start, hit.end)


def _open_device(walk: _Walk, platform: Hit, hit: Hit) -> None:
    if walk.in_summary and walk.devices:
        return
    walk.devices.append(device := Claims())
    device.add(OPENCL_PLATFORM, platform[2], platform)
    if walk.left and walk.platforms:
        device.add(OPENCL_ID, f"{len(walk.counts) - 1}.{walk.counts[-1] - walk.left}", hit)
        walk.left -= 1


def _tree(paste: Paste) -> None:
    platform = None
    seen: set[str] = set()
    for hit in paste.find("platform #|device #", r"\b(Platform|Device) #(\d{1,2}): (.{2,120})$"):
        if hit[1] == "Platform":
            platform = hit
        elif platform and (number := f"{platform[2]}.{hit[2]}") not in seen:
            seen.add(number)
            paste.opencl.append(device := Claims())
            device.add(OPENCL_PLATFORM, platform[3], platform)
            device.add(OPENCL_DEVICE, hit[3], hit)
            device.add(OPENCL_ID, number, hit)
