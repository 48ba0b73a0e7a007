"""The deviceQuery sample of CUDA, and Caffe's `device_query`."""

from __future__ import annotations

from envlock.model.facts.driver import DRIVER_CUDA
from envlock.model.facts.gpu import (
    GPU_COMPUTE_CAPABILITY,
    GPU_COMPUTE_MODE,
    GPU_COUNT,
    GPU_MAX_THREADS,
    GPU_MEMORY,
)
from envlock.pastes.gpus import MAX_GPUS, gpu
from envlock.pastes.paste import DOTTED, Listing, Paste
from envlock.pastes.text import Hit
from envlock.pastes.tools.nvidia_smi import compute_mode

_SAMPLE = (
    (GPU_COMPUTE_CAPABILITY, r"Capability Major/Minor version number: (\d+\.\d)"),
    (GPU_MEMORY, r"Total amount of global memory: (?:\d+ MBytes \()?(\d+) bytes"),
    (GPU_MAX_THREADS, r"Maximum number of threads per block: (\d+)\n"),
    (GPU_COMPUTE_MODE, r"Compute Mode:\s< (\w+)"),
)
_CAFFE = (
    r"Major revision number: (\d+)\sMinor revision number: (\d)\sName: ([^\n:]{2,60})$"
    r"(?:\sTotal global memory: (\d+))?(?:(?s:.{0,300}?)Maximum threads per block: (\d+))?"
)
_MAX_DEVICE_LENGTH = 4000


def read(paste: Paste) -> None:
    _sample(paste)
    devices = []
    for hit in paste.find("major revision number", _CAFFE):
        devices.append(device := gpu(paste, hit, hit[3], f"{hit[1]}.{hit[2]}"))
        device.add(GPU_MEMORY, hit[4], hit)
        device.add(GPU_MAX_THREADS, hit[5], hit)
    paste.listings.append(Listing(devices))


def _sample(paste: Paste) -> None:
    # The runtime's version is that of whoever built the sample, so it is passed over.
    pattern = (
        rf"CUDA Driver Version(?: / Runtime Version| ?[:=])? ({DOTTED})(?:$| / .*|, CUDA Runtime.*)"
    )
    for hit in paste.find("cuda driver version", pattern):
        paste.host.add(DRIVER_CUDA, hit[1] if hit[1].index(".") < 3 else "", hit)
    heads: dict[str, Hit] = {}
    for head in paste.find(': "', r'\bDevice (\d+): "([^"\n]{2,60})"')[:MAX_GPUS]:
        heads.setdefault(head[1], head)
    devices = []
    starts = [head.start for head in heads.values()]
    for head in heads.values():
        end = min([head.start + _MAX_DEVICE_LENGTH, *(at for at in starts if at > head.start)])
        devices.append(device := gpu(paste, head, head[2]))
        for fact, line in _SAMPLE:
            for hit in paste.text.within(head.start, end, line)[:1]:
                device.add(fact, compute_mode(hit[1]) if fact is GPU_COMPUTE_MODE else hit[1], hit)
    whole = None
    for hit in paste.find("cuda capable device", r"Detected (\d+) CUDA Capable device")[:1]:
        paste.host.add(GPU_COUNT, hit[1], hit)
        whole = hit if int(hit[1]) == len(devices) else None
    paste.listings.append(Listing(devices, whole))
