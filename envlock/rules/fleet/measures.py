"""Each figure that locks leave out is compared with its median among the node's peers."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from envlock.model.difference import Difference
from envlock.model.facts import Level
from envlock.model.facts import gpu as facts
from envlock.model.facts.gpu import GPU_COUNT, GPU_GFLOPS, GPU_MIG, GPU_NAME, GPU_PROCESSES
from envlock.model.facts.host import INFINIBAND_PORTS_UP, MEMORY_TOTAL, SHM_SIZE
from envlock.model.facts.opencl import OPENCL_DEVICE, OPENCL_GFLOPS
from envlock.model.facts.registry import RATE
from envlock.model.gpu_use import is_unshared
from envlock.model.snapshot import Snapshot
from envlock.model.values import format_size
from envlock.rules.analysis.siblings import COPY_FLOOR, SPEED_FLOOR

_HIDDEN_GPUS = "hidden GPUs"


class _Standard(NamedTuple):
    why: str
    show: Callable[[int], str] = str
    floor: float = 1
    """A figure below this share of the median falls short."""


_SPEED = _Standard("it is far slower than its peers, and a job waits for it", "{:,}".format, 0.7)
_SLOW_COPY = _Standard("a link is narrow or slow, and a job waits for it", RATE.show, COPY_FLOOR)
_GPU_SPEEDS = {
    facts.GPU_TENSOR_TFLOPS: _SPEED._replace(floor=SPEED_FLOOR),
    facts.GPU_MEMORY_BANDWIDTH: _SPEED._replace(show=RATE.show, floor=SPEED_FLOOR),
    facts.GPU_UPLOAD_BANDWIDTH: _SLOW_COPY,
    facts.GPU_DOWNLOAD_BANDWIDTH: _SLOW_COPY,
    facts.GPU_BEST_PEER_BANDWIDTH: _SLOW_COPY,
}
_STANDARDS = {
    **{fact.name: standard for fact, standard in _GPU_SPEEDS.items()},
    GPU_GFLOPS.name: _SPEED,
    OPENCL_GFLOPS.name: _SPEED,
    INFINIBAND_PORTS_UP.name: _Standard("a port that is down slows or stops every all-reduce"),
    # One module of sixteen is 6%, and the kernel's own share varies by far less.
    MEMORY_TOTAL.name: _Standard(
        "a memory module has failed, or a limit applies", format_size, 0.95
    ),
    SHM_SIZE.name: _Standard("data loaders and NCCL pass their data through it", format_size, 0.5),
}
INEXACT = frozenset(name for name, standard in _STANDARDS.items() if standard.floor < 1)
"""These figures vary among nodes that have the same trouble."""


class Measure(NamedTuple):
    name: str
    kind: str
    """Peers share a kind: the model of a device, or the models of a node's GPUs."""
    value: int
    device: str = ""


Medians = dict[tuple[str, str], int]


def measures_of(snapshot: Snapshot, opencl: int | None) -> Iterator[Measure]:
    models = [sys.intern(f"{gpu.get(GPU_NAME)} {gpu.get(GPU_MIG)}") for gpu in snapshot.gpus]
    for position, (gpu, model) in enumerate(zip(snapshot.gpus, models, strict=True)):
        # A GPU that others are using is slow for no fault of its own.
        if (speed := gpu.get(GPU_GFLOPS)) and gpu.get(GPU_NAME) and not gpu.get(GPU_PROCESSES):
            yield Measure(GPU_GFLOPS.name, model, speed, sys.intern(f"GPU {position}"))
        for fact in _GPU_SPEEDS:
            if (speed := gpu.get(fact)) and gpu.get(GPU_NAME) and is_unshared(gpu):
                yield Measure(fact.name, model, speed, sys.intern(f"GPU {position}"))
    if opencl is not None:
        device = snapshot.opencl[opencl]
        if (speed := device.get(OPENCL_GFLOPS)) and (name := device.get(OPENCL_DEVICE)):
            yield Measure(OPENCL_GFLOPS.name, name, speed)
    kind = sys.intern(", ".join(sorted(set(models))))
    for fact in (INFINIBAND_PORTS_UP, MEMORY_TOTAL, SHM_SIZE):
        if (value := snapshot.get(fact)) is not None:
            yield Measure(fact.name, kind, value)
    if snapshot.get(GPU_COUNT) is not None:
        yield Measure(_HIDDEN_GPUS, "", len(snapshot.hidden_gpus))


def medians_of(measures: Iterable[Measure]) -> Medians:
    """Return each measure's median among peers. Of two middle values, the better one is taken."""
    peers = defaultdict(list)
    for measure in measures:
        peers[measure.name, measure.kind].append(measure.value)
    return {
        key: (statistics.median_low if key[0] == _HIDDEN_GPUS else statistics.median_high)(values)
        for key, values in peers.items()
    }


def shortfalls(measures: Iterable[Measure], medians: Medians) -> Iterator[Difference]:
    for name, kind, value, device in measures:
        usual, standard = medians[name, kind], _STANDARDS.get(name)
        if standard and value < standard.floor * usual:
            old, new = standard.show(usual), standard.show(value)
            yield Difference(name, old, new, Level.EXACT, standard.why, device)


def hidden_gpus(measures: Iterable[Measure], medians: Medians) -> Iterator[Difference]:
    for name, kind, value, _ in measures:
        if name == _HIDDEN_GPUS and value != (usual := medians[name, kind]):
            why = "the machine has them, and the job does not get them"
            yield Difference(f"the count of {name}", str(usual), str(value), Level.EXACT, why)
