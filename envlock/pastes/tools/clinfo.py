"""The clinfo reader takes its common layout, AMD's, and the tree of `clinfo -l`."""

import re
from dataclasses import dataclass, field
from typing import Any

from envlock.model.facts import Fact
from envlock.model.facts import opencl as facts
from envlock.pastes.gpus import MAX_GPUS
from envlock.pastes.paste import Claims, Paste
from envlock.pastes.text import Hit

_CUES = (
    "number of platforms|number of devices|platform name|device name|device type|version"
    "|extensions|max work group size|name:|null platform|clcreatecontextfromtype"
)
_LINE = r"""(?x)^( Number[ ]of[ ](?:platforms|devices)
  | (?:Platform[ ]|Device[ ])?Name | Device[ ]Type | (?:Device[ ])?Version  # AMD's has no "Device"
  | Driver[ ][Vv]ersion | (?:Device[ ])?Extensions(?![ ]with|[ ]function)
  | Max[ ]work[ ]group[ ]size(?![ ]\() | NULL[ ]platform | clCreateContextFromType
)(?::?[ ](.*)|\(.*)$  # Device Name Tesla T4; Name: gfx1030; clCreateContextFromType(NULL, ...)"""
_FACTS: dict[str, tuple[Fact[Any], str]] = {
    "name": (facts.OPENCL_DEVICE, r"(.+)"),
    "type": (facts.OPENCL_TYPE, r"(?i).*?(gpu|cpu|accelerator|custom)"),
    "version": (facts.OPENCL_VERSION, r"OpenCL (\d\.\d)"),
    "driver version": (facts.OPENCL_DRIVER, r"(.+)"),
    "extensions": (facts.OPENCL_EXTENSIONS, r"(cl.+)"),
    "max work group size": (facts.OPENCL_MAX_WORK_GROUP_SIZE, r"(\d+)$"),
}


@dataclass
class _ParseState:
    """The state holds one run of clinfo, as far as it has been read."""

    devices: list[Claims] = field(default_factory=list)
    platforms: Hit | None = None
    platform: Hit | None = None
    counts: list[int] = field(default_factory=list)
    """Each platform has this many devices."""
    left: int = 0
    """The current platform has this many devices still to come."""
    in_summary: bool = False
    """The closing section repeats the devices, and is read only if nothing else was."""


def read(paste: Paste) -> None:
    heading = r"^(?:Platform Name|Number of platforms)"
    if paste.text.find("platform name|number of platforms", heading):
        _full(paste)
    if not paste.opencl:
        _tree(paste)


def _full(paste: Paste) -> None:
    state = _ParseState()
    for hit in paste.text.find(_CUES, _LINE):
        if hit[1] == "Number of platforms" and state.platforms and state.devices:
            break
        _step(paste, state, hit)
    paste.opencl = [device for device in state.devices if facts.OPENCL_DEVICE in device][:MAX_GPUS]
    if state.platforms and state.platforms[2] == str(len(state.counts)):
        paste.host.add(facts.OPENCL_COUNT, sum(state.counts), state.platforms)


def _step(paste: Paste, state: _ParseState, hit: Hit) -> None:
    key = hit[1].removeprefix("Device ").lower()
    if key == "number of platforms":
        state.platforms = hit
    elif key == "platform name":
        state.platform = hit
    elif key == "number of devices" and hit[2].isdigit() and len(hit[2]) < 4:
        state.counts.append(int(hit[2]))
        state.left = state.counts[-1]
    elif key in ("null platform", "clcreatecontextfromtype"):
        state.in_summary = True
    elif key in _FACTS and state.platform:
        # AMD's layout opens a device with its type, and names it near the end.
        if hit[1] == "Device Name" or hit[2].startswith("CL_DEVICE_TYPE"):
            _open_device(state, state.platform, hit)
        fact, pattern = _FACTS[key]
        if state.devices and fact not in state.devices[-1] and (found := re.match(pattern, hit[2])):
            state.devices[-1].add(fact, found[1], hit)
            paste.take(hit.start, hit.end)


def _open_device(state: _ParseState, platform: Hit, hit: Hit) -> None:
    if state.in_summary and state.devices:
        return
    state.devices.append(device := Claims())
    device.add(facts.OPENCL_PLATFORM, platform[2], platform)
    if state.left and state.platforms:
        device.add(facts.OPENCL_ID, f"{len(state.counts) - 1}.{state.counts[-1] - state.left}", hit)
        state.left -= 1


def _tree(paste: Paste) -> None:
    platform = None
    seen: set[str] = set()
    for hit in paste.find("platform #|device #", r"\b(Platform|Device) #(\d{1,2}): (.{2,120})$"):
        if hit[1] == "Platform":
            platform = hit
        elif platform and (number := f"{platform[2]}.{hit[2]}") not in seen:
            seen.add(number)
            paste.opencl.append(device := Claims())
            device.add(facts.OPENCL_PLATFORM, platform[3], platform)
            device.add(facts.OPENCL_DEVICE, hit[3], hit)
            device.add(facts.OPENCL_ID, number, hit)
