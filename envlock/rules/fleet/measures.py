"""Each measured figure is compared with its median among the nodes of one kind.

The floors are not calibrated on real cards. A node below one is degraded, and is not rejected.
"""

import statistics
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from envlock.model.difference import Difference
from envlock.model.facts import FACTS, Level, host
from envlock.model.facts import gpu as facts
from envlock.model.facts.opencl import OPENCL_DEVICE, OPENCL_GFLOPS
from envlock.model.fleet import Measure, Shared, Yardstick, show_figure
from envlock.model.gpu_use import is_unshared
from envlock.model.network import SLOW_BELOW, usual_of
from envlock.model.snapshot import Snapshot
from envlock.rules.analysis.siblings import COPY_FLOOR, SPEED_FLOOR
from envlock.rules.fleet.defects import Defect
from envlock.rules.fleet.kinds import model_name


class _Standard(NamedTuple):
    why: str
    floor: float = 1
    """A figure below this share of the median falls short."""


_SPEED = _Standard("it is far slower than its peers, and a job waits for it", 0.7)
_SLOW_COPY = _Standard("a link is narrow or slow, and a job waits for it", COPY_FLOOR)
_GPU_SPEEDS = {
    facts.GPU_TENSOR_TFLOPS: _SPEED._replace(floor=SPEED_FLOOR),
    facts.GPU_MEMORY_BANDWIDTH: _SPEED._replace(floor=SPEED_FLOOR),
    facts.GPU_UPLOAD_BANDWIDTH: _SLOW_COPY,
    facts.GPU_DOWNLOAD_BANDWIDTH: _SLOW_COPY,
    facts.GPU_BEST_PEER_BANDWIDTH: _SLOW_COPY,
}
_GPU_LINKS = {
    facts.GPU_LINK_WIDTH: _SLOW_COPY._replace(floor=1),
    facts.GPU_NVLINKS_UP: _Standard("an NVLink that is down slows or stops every all-reduce"),
}
_RATES = {
    host.INFINIBAND_GBPS.name: host.INFINIBAND_PORTS_UP.name,
    host.ROCE_GBPS.name: host.ROCE_PORTS_UP.name,
    host.EFA_GBPS.name: host.EFA_PORTS_UP.name,
}
"""Each sum of rates falls with this count of ports, which then is the cause."""
_HOST = {
    facts.GPU_COUNT.name: _Standard("a GPU has failed, or is kept from the job"),
    **dict.fromkeys(
        _RATES.values(), _Standard("a port that is down slows or stops every all-reduce")
    ),
    # One port of eight at half its rate is 6%. A slow port for management is less than 3%.
    **dict.fromkeys(_RATES, _Standard("a port runs at a lower rate, and a job waits for it", 0.97)),
    # One module of sixteen is 6%, and the kernel's own share varies by far less.
    host.MEMORY_TOTAL.name: _Standard("a memory module has failed, or a limit applies", 0.95),
    host.SHM_SIZE.name: _Standard("data loaders and NCCL pass their data through it", 0.5),
}
_NETWORK = host.NETWORK_BANDWIDTH.name
"""Two nodes share this figure, so only the network's own rule can say whose fault it is."""
_STANDARDS = {
    _NETWORK: _Standard("", SLOW_BELOW),
    **{fact.name: standard for fact, standard in _GPU_SPEEDS.items()},
    facts.GPU_GFLOPS.name: _SPEED,
    OPENCL_GFLOPS.name: _SPEED,
    **{fact.name: standard for fact, standard in _GPU_LINKS.items()},
    **_HOST,
}
_SET_BY_SITES = {_NETWORK, host.SHM_SIZE.name, *_RATES.values()}
"""More of these on one node is no sign of a fault in the rest. A port that is down has its note."""
INEXACT = frozenset(name for name, standard in _STANDARDS.items() if standard.floor < 1)
"""These figures vary among nodes that have the same trouble."""

Yardsticks = dict[tuple[str, str], Yardstick]


def measures_of(snapshot: Snapshot, opencl: int | None) -> Iterator[Measure]:
    for position, gpu in enumerate(snapshot.gpus):
        if not gpu.get(facts.GPU_NAME):
            continue
        # A GPU that others are using is slow for no fault of its own.
        speeds = [] if gpu.get(facts.GPU_PROCESSES) else [facts.GPU_GFLOPS]
        speeds += _GPU_SPEEDS if is_unshared(gpu) else ()
        model = sys.intern(model_name(gpu))
        for fact in (*speeds, *_GPU_LINKS):
            if (value := gpu.get(fact)) or (value == 0 and fact is facts.GPU_NVLINKS_UP):
                yield Measure(fact.name, value or 0, model, position)
    if opencl is not None:
        device = snapshot.opencl[opencl]
        if (speed := device.get(OPENCL_GFLOPS)) and (model := device.get(OPENCL_DEVICE) or ""):
            yield Measure(OPENCL_GFLOPS.name, speed, model)
    for name in _HOST:
        if (value := snapshot.get(FACTS[name])) is not None:
            yield Measure(name, value)
    if snapshot.exchanges and (bandwidth := snapshot.get(host.NETWORK_BANDWIDTH)):
        yield Measure(_NETWORK, bandwidth, snapshot.exchanges[0].library)


def yardsticks_of(measures: Iterable[Measure]) -> Yardsticks:
    """Find each measure's median among peers. Of two middle values, the better one is taken."""
    peers = defaultdict(list)
    for measure in measures:
        peers[measure.name, measure.model].append(measure.value)
    found, order = {}, list(_STANDARDS)
    for name, model in sorted(peers, key=lambda key: (order.index(key[0]), key[1])):
        values = peers[name, model]
        usual: float
        usual = median = statistics.median_high(values)
        if name == _NETWORK:
            usual = usual_of(values)
        elif name == facts.GPU_COUNT.name and median.bit_count() != 1:
            # Seven GPUs beside eight have lost one, however many nodes have seven.
            usual = min((n for n in values if n > median and n.bit_count() == 1), default=median)
        found[name, model] = Yardstick(name, model, median, _STANDARDS[name].floor * usual)
    return found


def outdone(nodes: Mapping[str, Sequence[Measure]], yardsticks: Yardsticks) -> Iterator[Shared]:
    """Say where the median itself falls short of the best node, which no floor can show."""
    figures: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for node, measures in nodes.items():
        for name, value, model, _ in measures:
            if name not in _SET_BY_SITES:
                figures[name, model][node].append(value)
    for (name, model), by_node in figures.items():
        own = {node: statistics.median_high(values) for node, values in by_node.items()}
        best, (_, _, median, floor) = max(own, key=own.__getitem__), yardsticks[name, model]
        if floor <= median < (least := _STANDARDS[name].floor * own[best]):
            usual, top = show_figure(name, median), show_figure(name, own[best])
            count = sum(value < least for value in own.values())
            if count:
                yield Shared(f"{name} is near {usual}, where {best} has {top}", count)


def shortfalls(nodes: Sequence[Sequence[Measure]], yardsticks: Yardsticks) -> list[list[Defect]]:
    """List each node's figures that are below their floor."""
    low = [
        [m for m in own if m.value < yardsticks[m.name, m.model].floor and m.name != _NETWORK]
        for own in nodes
    ]
    slots: dict[Hashable, list[int]] = {(m.name, m.gpu): [] for own in low for m in own}
    for name, value, _, gpu in (measure for own in nodes for measure in own):
        if (name, gpu) in slots:
            slots[name, gpu].append(value)
    in_slot = {slot: statistics.median_high(values) for slot, values in slots.items()}
    return [list(_defects(own, yardsticks, in_slot)) for own in low]


def _defects(
    low: list[Measure], yardsticks: Yardsticks, in_slot: dict[Hashable, int]
) -> Iterator[Defect]:
    names = {measure.name for measure in low}
    for name, value, model, gpu in low:
        if _RATES.get(name) in names:
            continue
        standard, device = _STANDARDS[name], "" if gpu is None else f"GPU {gpu}"
        _, _, median, floor = yardsticks[name, model]
        old, new = show_figure(name, max(median, int(floor))), show_figure(name, value)
        found = Difference(name, old, new, Level.EXACT, standard.why, device)
        # A slot that is slow on every board is no excuse for a GPU that is slower still.
        is_worse = value < standard.floor * in_slot[name, gpu]
        yield Defect(found, () if gpu is None else (gpu,), (name, gpu), is_worse=is_worse)
