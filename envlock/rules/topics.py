"""Rules name devices through these functions, as a finding's topic and in its words."""

import re
from collections.abc import Sequence

from envlock.model.backends import DeviceRef, backend_named
from envlock.model.facts import Scope
from envlock.model.facts.gpu import GPU_INDEX, GPU_NAME, GPU_PCI_ADDRESS, GPU_SELECTOR, GPU_VENDOR
from envlock.model.facts.opencl import OPENCL_DEVICE, OPENCL_ID, OPENCL_PLATFORM
from envlock.model.findings import Finding
from envlock.model.readings import Readings
from envlock.model.runs import Place
from envlock.model.snapshot import Snapshot
from envlock.model.values import all_of

GPUS = "gpu"
OPENCL = "opencl"
HOST = "host"
GPU_HEALTH = "gpu-health"
GPU_SPEED = "gpu-speed"
NVLINK = "nvlink"
PORT = "port"
SIBLINGS = "siblings"
HIDDEN_GPU = "hidden-gpu"
UNLISTED_GPU = "unlisted-gpu"
_OF_ONE_GPU = re.compile(rf"(?:{GPUS}|{GPU_HEALTH}|{GPU_SPEED}|{NVLINK}):(\d+)")
CONFIRM_FIX = "check again; if it stays, confirm it with `dcgmi diag -r 3`"
"""This is the fix where envlock's own test may be what is wrong."""
LICENSE_FIX = "give the vGPU a license; `nvidia-smi -q` and nvidia-gridd's log say why it has none"


def gpu_topic(position: int) -> str:
    return device_topic(DeviceRef(Scope.GPU, position))


def opencl_topic(position: int) -> str:
    return device_topic(DeviceRef(Scope.OPENCL, position))


def device_topic(ref: DeviceRef) -> str:
    return HOST if ref.position is None else f"{ref.scope.value}:{ref.position}"


def file_topic(path: str) -> str:
    return f"file:{path}"


def package_topic(name: str) -> str:
    return f"package:{name}"


def gpu_of(finding: Finding) -> int | None:
    """Return the position of the one GPU of the job's that a finding is about."""
    found = _OF_ONE_GPU.fullmatch(finding.about)
    return int(found[1]) if found else None


def gpu_label(snapshot: Snapshot, position: int) -> str:
    """Give `GPU 0 (Tesla K40c)`."""
    name, number = snapshot.gpus[position].get(GPU_NAME), gpu_numbers(snapshot, [position])
    return f"{number} ({name})" if name else number


def gpu_numbers(snapshot: Snapshot, positions: Sequence[int | None]) -> str:
    """Give `GPU 0`, or `GPUs 0, 1`."""
    numbers = ", ".join(str(snapshot.gpu_number(position or 0)) for position in positions)
    return f"{'GPUs' if len(positions) > 1 else 'GPU'} {numbers}"


def opencl_label(device: Readings) -> str:
    """Give `opencl:0.1 (AMD PITCAIRN on Clover)`."""
    names = " on ".join(filter(None, [device.get(OPENCL_DEVICE), device.get(OPENCL_PLATFORM)]))
    number = device.get(OPENCL_ID)
    label = f"opencl:{number}" if number else "the OpenCL device"
    return f"{label} ({names})" if names else label


def device_label(snapshot: Snapshot, place: Place) -> str:
    ref = place.ref
    if snapshot.is_fallback(place):
        return backend_named(place.backend).fallback or "envlock's own CPU device"
    if ref.position is None:
        return "the CPU"
    if ref.scope is Scope.OPENCL:
        return opencl_label(snapshot.device(ref))
    return gpu_label(snapshot, ref.position) if snapshot.lists(ref) else f"GPU {ref.position}"


def short_labels(snapshot: Snapshot, places: Sequence[Place]) -> str:
    """Name devices without their models, which other lines give."""
    gpus = [place.device for place in places if place.ref.scope is Scope.GPU]
    names = []
    for place in places:
        number = snapshot.device(place.ref).get(OPENCL_ID)
        if number and not snapshot.is_fallback(place):
            names.append(f"opencl:{number}")
        elif place.ref.scope is not Scope.GPU:
            names.append(device_label(snapshot, place))
    if len(gpus) == len(snapshot.gpus) > 1:
        names.append("each GPU")
    elif gpus:
        names.append(gpu_numbers(snapshot, gpus))
    return all_of(names)


def selecting(snapshot: Snapshot, positions: Sequence[int]) -> str:
    """Return the shell command that leaves the job only these of its GPUs."""
    chosen = [snapshot.gpus[position] for position in positions]
    selectors = [gpu.get(GPU_SELECTOR) for gpu in chosen]
    if None not in selectors:
        return f"export CUDA_VISIBLE_DEVICES={','.join(map(str, selectors))}"
    indexes = [gpu.get(GPU_INDEX) for gpu in chosen]
    if None not in indexes:
        numbers = ",".join(map(str, indexes))
        return f"export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES={numbers}"
    return f"export CUDA_VISIBLE_DEVICES={','.join(map(str, positions))}"


def card_label(gpu: Readings) -> str:
    """Name a GPU that the job has no number for: `Tesla T4 at 0000:1a:00.0`."""
    name = gpu.get(GPU_NAME) or f"the {(gpu.get(GPU_VENDOR) or '').upper()} GPU".replace("  ", " ")
    if address := gpu.get(GPU_PCI_ADDRESS):
        return f"{name} at {address}"
    index = gpu.get(GPU_INDEX)
    return name if index is None else f"{name} that nvidia-smi numbers {index}"
