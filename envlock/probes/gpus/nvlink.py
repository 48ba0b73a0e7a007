"""NVML gives the state and the error counters of each of a GPU's NVLinks."""

from collections.abc import Iterator

import pynvml

from envlock.model.facts import Reading
from envlock.model.facts import gpu as facts
from envlock.probes.gpus.nvml_calls import NOT_SUPPORTED, Failure, NvmlDevice, read

_MAX_LINKS = 36
# Values of nvmlNvLinkErrorCounter_t.
_REPLAYS, _RECOVERIES, _FLOW_CRC, _DATA_CRC = range(4)
# Field ids, from nvml.h. From Blackwell on, only fields give the counters.
_STATE, _BAD_PACKETS, _RECOVERY_EVENTS = 165, 208, 215


def describe(device: NvmlDevice) -> Iterator[Reading]:
    states = _states(device)
    if isinstance(states, Failure):
        yield from read(facts.GPU_NVLINKS, states)
        yield from read(facts.GPU_NVLINKS_UP, states)
        return
    up = [link for link, is_up in states.items() if is_up]
    yield facts.GPU_NVLINKS.known(len(states))
    yield facts.GPU_NVLINKS_UP.known(len(up))
    if up:
        retries = _total(device, up, (_REPLAYS, _RECOVERIES), _RECOVERY_EVENTS)
        yield from read(facts.GPU_NVLINK_ERRORS, retries)
        damaged = _total(device, up, (_FLOW_CRC, _DATA_CRC), _BAD_PACKETS)
        yield from read(facts.GPU_NVLINK_CRC_ERRORS, damaged)


def _states(device: NvmlDevice) -> dict[int, bool] | Failure:
    """Say of each link whether it is up. A card can lack links between those that it has."""
    states = {}
    for link in range(_MAX_LINKS):
        state = device.ask("nvmlDeviceGetNvLinkState", link)
        if not isinstance(state, Failure):
            states[link] = bool(state) or _is_asleep(device, link)
        elif state.status == pynvml.NVML_ERROR_INVALID_ARGUMENT:
            break
        elif state.status != NOT_SUPPORTED:
            return state
    return states


def _is_asleep(device: NvmlDevice, link: int) -> bool:
    """Only the field tells a link that saves power from one that is down."""
    state = device.field(_STATE, link)
    return not isinstance(state, Failure) and state != 0


def _total(
    device: NvmlDevice, links: list[int], counters: tuple[int, ...], field: int
) -> int | Failure:
    total = 0
    for link in links:
        counts = [device.ask("nvmlDeviceGetNvLinkErrorCounter", link, each) for each in counters]
        counts = [n for n in counts if not (isinstance(n, Failure) and n.status == NOT_SUPPORTED)]
        for count in counts or [device.field(field, link)]:
            if isinstance(count, Failure):
                return count
            total += count
    return total
