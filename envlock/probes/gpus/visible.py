"""A variable such as CUDA_VISIBLE_DEVICES is applied here, where no driver is there to do it."""

from envlock.model.facts.gpu import GPU_HIDDEN_BY, GPU_UUID
from envlock.model.gpu_use import visible_entries
from envlock.model.readings import Readings


def select(gpus: list[Readings], variable: str, value: str | None) -> list[Readings]:
    """Return the GPUs that `value` names, in its order, and mark the others as hidden."""
    if value is None:
        return gpus
    chosen: list[int] = []
    for entry in visible_entries(value):
        named = [n for n, gpu in enumerate(gpus) if _is_named(n, gpu, entry)]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return _keep(gpus, chosen, variable)


def select_for_hip(gpus: list[Readings], variable: str, value: str | None) -> list[Readings]:
    """Select as HIP does: skip a repeat, and stop at a number that is not written plainly."""
    if value is None:
        return gpus
    chosen: list[int] = []
    for entry in value.split(","):
        named = [
            n
            for n, gpu in enumerate(gpus)
            if entry == str(n) or ("GPU-" in entry and entry in (gpu.get(GPU_UUID) or ""))
        ]
        if not named:
            break
        if named[0] not in chosen:
            chosen.append(named[0])
    return _keep(gpus, chosen, variable)


def _keep(gpus: list[Readings], chosen: list[int], variable: str) -> list[Readings]:
    for number, gpu in enumerate(gpus):
        if number not in chosen:
            gpu[GPU_HIDDEN_BY] = variable
    return [gpus[number] for number in chosen]


def _is_named(number: int, gpu: Readings, entry: str) -> bool:
    return entry == str(number) or (gpu.get(GPU_UUID) or "").lower().startswith(entry.lower())
