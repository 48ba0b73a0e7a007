"""`nvidia-smi -q`, as text and as XML. Both are searched, since a pasted one is rarely whole."""

from __future__ import annotations

import re

from envlock.model.facts.driver import DRIVER_CUDA, DRIVER_VERSION
from envlock.model.facts.gpu import (
    GPU_COMPUTE_MODE,
    GPU_ECC_ERRORS,
    GPU_MEMORY,
    GPU_MEMORY_FREE,
    GPU_VENDOR,
)
from envlock.pastes.gpus import MAX_GPUS, gpu
from envlock.pastes.paste import DOTTED, DRIVER, Claims, Listing, Paste
from envlock.pastes.text import Hit
from envlock.pastes.tools.nvidia_smi import compute_mode

_NAME = r"(?:^Product Name : |<product_name>)([^<\n]{2,80})"
_MEMORY = (
    r"(?:^FB Memory Usage\nTotal : |<fb_memory_usage>\n?<total>)(\d+) Mi?B"
    r"(?:(?s:.{0,90}?)(?:Free : |<free>)(\d+) Mi?B)?"
)
_MODE = r"(?:^Compute Mode : |<compute_mode>)(\w+)"
_VOLATILE = (
    r"(?:^E(?:CC|cc) Errors\nVolatile\n|<ecc_errors>\n?<volatile>)"
    r"((?s:.{0,660}?))(?:Aggregate|</volatile>)"
)
_UNCORRECTED = (
    r"(?i)uncorrectable[\w -]{0,12}(?:: |>)(\d+)|double.bit(?s:.{0,300}?)total(?: : |>)(\d+)"
)
_MIG = r"^MIG Mode\nCurrent : Enabled|<current_mig>Enabled"


def read(paste: Paste) -> None:
    paste.state("<driver_version>", rf"<driver_version>({DRIVER})", DRIVER_VERSION)
    paste.state("<kmd_version>", rf"<kmd_version>({DRIVER})", DRIVER_VERSION)
    paste.state("<cuda_", rf"<cuda_(?:umd_)?version>({DOTTED})", DRIVER_CUDA)
    names = paste.find("product name :|<product_name>", _NAME)[:MAX_GPUS]
    if not names:
        return
    memories = paste.find("fb memory usage|<fb_memory_usage>", _MEMORY)
    modes = paste.find("compute mode :|<compute_mode>", _MODE)
    volatile = paste.find("ecc errors|<ecc_errors>", _VOLATILE)
    in_slices = paste.find("mig mode|<current_mig>", _MIG)
    devices = []
    ends = [name.start for name in names[1:]] + [len(paste.text.body)]
    for name, end in zip(names, ends, strict=True):
        device = gpu(paste, name, name[1])
        device.add(GPU_VENDOR, "nvidia", name)
        own = [
            [hit for hit in hits if name.start < hit.start < end]
            for hits in (memories, modes, volatile)
        ]
        _add_state(device, *own, is_sliced=bool(in_slices))
        devices.append(device)
    attached = paste.find(
        "attached gpus|<attached_gpus>", r"(?:Attached GPUs : |<attached_gpus>)(\d+)"
    )
    count = int(attached[0][1]) if attached else len(devices)
    is_whole = attached and len(devices) >= count and not in_slices
    paste.listings.append(Listing(devices[:count], attached[0] if is_whole else None))


def _add_state(
    device: Claims, memories: list[Hit], modes: list[Hit], volatile: list[Hit], *, is_sliced: bool
) -> None:
    # A GPU's MIG slices come before its own memory, and its compute mode comes after.
    if memories and (modes or not is_sliced):
        memory = memories[-1]
        device.add(GPU_MEMORY, f"{memory[1]} MiB", memory)
        device.add(GPU_MEMORY_FREE, f"{memory[2]} MiB", memory)
    for mode in modes[:1]:
        device.add(GPU_COMPUTE_MODE, compute_mode(mode[1]), mode)
    for errors in volatile[-1:]:
        if counts := re.findall(_UNCORRECTED, errors[1]):
            device.add(GPU_ECC_ERRORS, sum(int(new or old) for new, old in counts), errors)
