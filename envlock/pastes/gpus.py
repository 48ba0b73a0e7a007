"""The several lists of GPUs that a text may hold are merged into one."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from envlock.knowledge import cards
from envlock.knowledge.cards import ELLIPSIS
from envlock.model.facts import Fact
from envlock.model.facts import gpu as facts
from envlock.model.readings import Readings
from envlock.model.values import Unknown
from envlock.pastes.paste import Cite, Claim, Claims, GpuList, Paste, Rank, resolve
from envlock.pastes.text import Hit

MAX_GPUS = 64
_MODEL_FACTS = (
    facts.GPU_NAME,
    facts.GPU_VENDOR,
    facts.GPU_COMPUTE_CAPABILITY,
    facts.GPU_GFX,
    facts.GPU_MEMORY,
    facts.GPU_MAX_THREADS,
)


def gpu(paste: Paste, hit: Hit, name: str, cc: str = "", rank: Rank = Rank.TOOL) -> Claims:
    """Return the claims of a GPU with a name, a compute capability or both."""
    device, name = Claims(), name.strip()
    ends_text = paste.text.body.endswith(f"{name}\n") and hit.end + 2 >= len(paste.text.body)
    is_cut = ends_text and rank is not Rank.PROSE
    if is_cut and not cards.architectures(name) and cards.architectures_of_start(name):
        name += ELLIPSIS
    device.add(facts.GPU_NAME, name, hit, rank)
    device.add(facts.GPU_COMPUTE_CAPABILITY, cc, hit, rank)
    return device


def list_gpus(paste: Paste, hits: Iterable[Hit]) -> GpuList:
    """List the GPUs of lines whose groups are named after facts. A log may repeat each line."""
    devices: dict[str, Claims] = {}
    for hit in hits:
        found = defaultdict(str, hit.match.groupdict(""))
        if (key := found["index"] or found["name"]) not in devices:
            cc = f"{found['major']}.{found['minor']}" if found["major"] else found["cc"]
            device = devices[key] = gpu(paste, hit, found["name"], cc)
            device.add(facts.GPU_MEMORY, found["memory"], hit)
            device.add(facts.GPU_GFX, found["gfx"], hit)
    paste.gpu_lists.append(gpu_list := GpuList([device for device in devices.values() if device]))
    return gpu_list


def merge(paste: Paste, cite: Cite, remarks: list[str]) -> list[Readings]:
    """Return the GPUs of the best list, with what the other lists know of the same models."""
    lists = sorted((found for found in paste.gpu_lists if found.devices), key=_list_priority)
    if not lists:
        return []
    main, *others = lists[:MAX_GPUS]
    devices = main.devices[:MAX_GPUS]
    if main.whole and main.is_machines:
        paste.host.add_machine_count(len(main.devices), main.whole, _first_claim(main).rank)
    elif main.whole:
        paste.host.add(facts.GPU_COUNT, len(main.devices), main.whole)
    elif len(devices) == 1:
        devices = _repeat_as_stated(devices[0], others)
    for other in others:
        for device in other.devices[:MAX_GPUS]:
            _join(device, devices, main, cite, remarks)
    return [_resolve_gpu(device, cite, remarks) for device in devices]


def _repeat_as_stated(device: Claims, others: list[GpuList]) -> list[Claims]:
    """Repeat a GPU that a warning names once, where the reporter says that there are several."""
    alike = (sum(_may_be(_name(other), _name(device)) for other in o.devices) for o in others)
    count = min(max(alike, default=1), MAX_GPUS)
    copies = (Claims({f: device[f] for f in _MODEL_FACTS if f in device}) for _ in range(1, count))
    return [device, *copies]


def _first_claim(gpu_list: GpuList) -> Claim:
    return min((claims[0] for claims in gpu_list.devices[0].values()), key=lambda c: c.hit.start)


def _list_priority(gpu_list: GpuList) -> tuple[bool, Rank, bool, int, int]:
    first = _first_claim(gpu_list)
    size = 0 if gpu_list.whole or first.rank is Rank.PROSE else -len(gpu_list.devices)
    return not _name(gpu_list.devices[0]), first.rank, not gpu_list.whole, size, first.hit.start


def _join(
    other: Claims, devices: list[Claims], main: GpuList, cite: Cite, remarks: list[str]
) -> None:
    name = other.best(facts.GPU_NAME)
    if name is None:
        one_model = len({_name(device) for device in devices}) == 1
        _copy_model_facts(other, devices if one_model else [])
    elif alike := _same_model(name.value, devices):
        _copy_model_facts(other, alike)
    elif name.rank is Rank.TOOL and not main.whole and len(devices) < MAX_GPUS:
        devices.append(other)
    else:
        line = cite(name.hit).line
        remarks.append(f"line {line} also names {name.value}, which was not taken as a GPU here")


def _same_model(name: str, devices: list[Claims]) -> list[Claims]:
    if same := [device for device in devices if _name(device).lower() == name.lower()]:
        return same
    alike = [device for device in devices if _may_be(name, _name(device))]
    # `NVIDIA GeForce ...` twice, with different memory, is two models; one name cannot fill both.
    if len({(_name(device), _gibibytes(device)) for device in alike}) > 1:
        return [Claims()]
    return alike


def _may_be(name: str, other: str) -> bool:
    for cut, whole in ((name, other), (other, name)):
        if cut.endswith(ELLIPSIS):
            return cards.starts_with(whole, cut)
    return cards.may_be(name, other)


def _copy_model_facts(source: Claims, devices: Iterable[Claims]) -> None:
    for device in devices:
        for fact in _MODEL_FACTS:
            if fact in source and (fact not in device or _completes(fact, source, device)):
                device[fact] = source[fact]


def _completes(fact: Fact[Any], source: Claims, device: Claims) -> bool:
    return (
        fact is facts.GPU_NAME
        and _name(device).endswith(ELLIPSIS)
        and not _name(source).endswith(ELLIPSIS)
    )


def _name(device: Claims) -> str:
    return str(device.value(facts.GPU_NAME) or "")


def _gibibytes(device: Claims) -> int:
    return round(int(device.value(facts.GPU_MEMORY) or 0) / 2**30)


def _resolve_gpu(device: Claims, cite: Cite, remarks: list[str]) -> Readings:
    if name := device.best(facts.GPU_NAME):
        _derive_from_name(device, name)
    for fact, maker in ((facts.GPU_COMPUTE_CAPABILITY, "nvidia"), (facts.GPU_GFX, "amd")):
        if facts.GPU_VENDOR not in device and (claim := device.best(fact)):
            device.add(facts.GPU_VENDOR, maker, claim.hit)
    if device.value(facts.GPU_VENDOR) == "amd":
        # HIP fills CUDA's field with the gfx number, which is no compute capability.
        device.pop(facts.GPU_COMPUTE_CAPABILITY, None)
    readings = resolve(device, cite, remarks)
    if _name(device).endswith(ELLIPSIS):
        readings[facts.GPU_NAME] = Unknown(f"the text cuts it off: {_name(device)}")
    return readings


def _derive_from_name(device: Claims, name: Claim) -> None:
    if facts.GPU_VENDOR not in device:
        device.add(facts.GPU_VENDOR, cards.vendor(name.value) or "", name.hit)
    if facts.GPU_COMPUTE_CAPABILITY in device or facts.GPU_GFX in device:
        return
    for fact, value in cards.architecture_facts(name.value).items():
        device.add(fact, value, name.hit)
