"""AMD's GPUs are read from the topology that the kernel's compute driver (KFD) publishes."""

import os
from pathlib import Path

from envlock.model.facts import gpu as facts
from envlock.model.gpu_use import CUDA_VISIBLE_DEVICES
from envlock.model.readings import Readings
from envlock.probes.gpus.visible import select, select_for_hip
from envlock.probes.machine import Machine

_NODES = "/sys/class/kfd/kfd/topology/nodes"
_FRAME_BUFFERS = (1, 2)
"""Public and private video memory have these heap types."""


def gpus(machine: Machine, cards: list[Readings]) -> tuple[list[Readings], list[Readings]]:
    """Return the GPUs that the job would get, in its order, and then the hidden ones."""
    nodes = [node for node in machine.glob(_NODES, "*") if node.name.isdecimal()]
    in_order = (_gpu(machine, node) for node in sorted(nodes, key=lambda node: int(node.name)))
    found = [gpu for gpu in in_order if gpu]
    names = {card.get(facts.GPU_PCI_ADDRESS): card.get(facts.GPU_NAME) for card in cards}
    for gpu in found:
        gpu[facts.GPU_NAME] = names.get(gpu.get(facts.GPU_PCI_ADDRESS)) or gpu.get(facts.GPU_NAME)
    visible = _after_variables(machine, [gpu for gpu in found if not gpu.get(facts.GPU_HIDDEN_BY)])
    addresses = {gpu.get(facts.GPU_PCI_ADDRESS) for gpu in found}
    unlisted = [card for card in cards if card.get(facts.GPU_PCI_ADDRESS) not in addresses]
    for card in unlisted:
        # The kernel refuses to describe a node that the process's cgroup denies.
        denied = nodes and card.get(facts.GPU_KERNEL_DRIVER) == "amdgpu"
        card[facts.GPU_HIDDEN_BY] = facts.BY_PERMISSIONS if denied else facts.BY_DRIVER
    return visible, [gpu for gpu in found if gpu.get(facts.GPU_HIDDEN_BY)] + unlisted


def _after_variables(machine: Machine, gpus: list[Readings]) -> list[Readings]:
    """Apply ROCr's variable, and then HIP's or else CUDA's, which numbers what is left."""
    environ = machine.environ
    rocr = "ROCR_VISIBLE_DEVICES"
    hip = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in environ else CUDA_VISIBLE_DEVICES
    for variable, choose in ((rocr, select), (hip, select_for_hip)):
        for number, gpu in enumerate(gpus):
            gpu[facts.GPU_SELECTOR] = str(number)
        gpus = choose(gpus, variable, environ.get(variable))
    return gpus


def _gpu(machine: Machine, node: Path) -> Readings | None:
    properties = _properties(machine, node)
    if not properties.get("simd_count"):
        return None
    gpu = Readings.of([facts.GPU_VENDOR.known("amd"), facts.GPU_NAME.known("AMD GPU")])
    if target := properties.get("gfx_target_version"):
        gpu[facts.GPU_GFX] = gfx = f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}"
        gpu[facts.GPU_NAME] = f"AMD {gfx}"
    if unique := properties.get("unique_id"):
        gpu[facts.GPU_UUID] = f"GPU-{unique:016x}"
    if per_unit := properties.get("simd_per_cu"):
        gpu[facts.GPU_MULTIPROCESSORS] = properties["simd_count"] // per_unit
    # The low bits of the location number a card's partitions, which are all function 0 to PCI.
    bus, slot = divmod(properties.get("location_id", 0) >> 3, 32)
    gpu[facts.GPU_PCI_ADDRESS] = f"{properties.get('domain', 0):04x}:{bus:02x}:{slot:02x}.0"
    banks = [_properties(machine, bank) for bank in machine.glob(node / "mem_banks", "*")]
    video = [bank for bank in banks if bank.get("heap_type") in _FRAME_BUFFERS]
    if size := sum(bank.get("size_in_bytes", 0) for bank in video):
        gpu[facts.GPU_MEMORY] = size
    files = "/dev/kfd", f"/dev/dri/renderD{properties.get('drm_render_minor')}"
    if not all(os.access(machine.path(file), os.R_OK | os.W_OK) for file in files):
        gpu[facts.GPU_HIDDEN_BY] = facts.BY_PERMISSIONS
    return gpu


def _properties(machine: Machine, folder: Path) -> dict[str, int]:
    lines = (machine.text_or_none(folder / "properties") or "").splitlines()
    pairs = (line.partition(" ") for line in lines)
    return {name: int(value) for name, _, value in pairs if value.isdecimal()}
