"""These rules judge a GPU's speed: by its siblings first, and by its own peak only loosely.

The floors here and in `analysis/siblings.py` are not calibrated on real cards, so they only warn.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from envlock.model.facts import Fact
from envlock.model.facts import gpu as facts
from envlock.model.finding_kinds import GPU_UNHEALTHY
from envlock.model.findings import Finding, Severity, StatusLine
from envlock.model.gpu_use import is_unshared
from envlock.model.needs import Needs
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.rules.analysis.siblings import COPY_FLOOR, SPEED_FLOOR, model_of
from envlock.rules.topics import GPU_SPEED, gpu_label, gpu_numbers


class _Figure(NamedTuple):
    fact: Fact[int]
    what: str
    unit: str = ""
    is_copy: bool = False

    def show(self, value: int) -> str:
        return f"{value:,} {self.unit}" if self.unit else self.fact.show(value)


class _Shortfall(NamedTuple):
    figure: _Figure
    share: float
    yardstick: str
    evidence: str


_TENSOR = _Figure(facts.GPU_TENSOR_TFLOPS, "tensor cores", "TFLOP/s")
_MEMORY = _Figure(facts.GPU_MEMORY_BANDWIDTH, "memory")
_PLAIN = _Figure(facts.GPU_GFLOPS, "plain arithmetic", "GFLOP/s")
_UPLOAD = _Figure(facts.GPU_UPLOAD_BANDWIDTH, "copies from the host", is_copy=True)
_DOWNLOAD = _Figure(facts.GPU_DOWNLOAD_BANDWIDTH, "copies to the host", is_copy=True)
# One bad link makes the slowest copy of every GPU slow, and the fastest copy of only its own.
_BEST_PEER = _Figure(facts.GPU_BEST_PEER_BANDWIDTH, "copies from other GPUs", is_copy=True)
_WORST_PEER = _BEST_PEER._replace(fact=facts.GPU_PEER_BANDWIDTH)
_COMPARED = (_TENSOR, _MEMORY, _PLAIN, _UPLOAD, _DOWNLOAD, _BEST_PEER)
_SHOWN = (_TENSOR, _MEMORY, _UPLOAD, _DOWNLOAD, _WORST_PEER)

_LINK_FIX = "check its slot and links with `nvidia-smi topo -m` and `nvidia-smi -q`"
_CLOCK_FIX = "check its clocks, power limit and cooling with `nvidia-smi -q -d PERFORMANCE,POWER`"
_MEMORY_FLOOR_PERCENT = 40
_TENSOR_FLOOR = 0.25
_OPERATIONS_PER_CLOCK = {(7, 0): 1024, (8, 0): 2048, (9, 0): 4096}
_OPERATIONS_PER_CLOCK |= dict.fromkeys([(7, 5), (8, 6), (8, 9), (12, 0)], 512)
"""A multiprocessor's peak in f16 with sums in f32, on the slowest cards of each architecture."""


def slow_gpus(snapshot: Snapshot, _: Needs) -> Iterator[Finding]:
    for position, found in _shortfalls(snapshot).items():
        worst = found[0]
        yield GPU_UNHEALTHY.finding(
            Severity.WARNING,
            f"{gpu_label(snapshot, position)} reaches {worst.share:.0%} of {worst.yardstick} "
            f"in {worst.figure.what}",
            # Slowness is no reason for a kernel to fail, so this must not absorb one.
            about=f"{GPU_SPEED}:{position}",
            evidence=[f"{each.figure.what}: {each.evidence}" for each in found],
            fix=_LINK_FIX if worst.figure.is_copy else _CLOCK_FIX,
            variant=("slow", worst.figure.fact.name),
        )


def measured_speeds(snapshot: Snapshot, _: Needs) -> Iterator[StatusLine]:
    models: dict[Hashable, list[int]] = {}
    unmeasured: dict[str, list[int]] = {}
    slow = _shortfalls(snapshot)
    for position, gpu in enumerate(snapshot.gpus):
        if position in slow:
            continue
        if any(gpu.get(figure.fact) for figure in _SHOWN):
            models.setdefault(model_of(gpu), []).append(position)
        elif isinstance(value := gpu.values.get(_MEMORY.fact.name), Unknown):
            unmeasured.setdefault(value.reason, []).append(position)
    for positions in models.values():
        gpus = [snapshot.gpus[position] for position in positions]
        parts = filter(None, (_lowest(figure, gpus) for figure in _SHOWN))
        least = " at least" if positions[1:] else ""
        yield StatusLine("speed", f"{gpu_numbers(snapshot, positions)}{least}: {', '.join(parts)}")
    for reason, positions in unmeasured.items():
        yield StatusLine("speed", f"{gpu_numbers(snapshot, positions)}: {reason}", ran=False)


def _shortfalls(snapshot: Snapshot) -> dict[int, list[_Shortfall]]:
    alone = {position: gpu for position, gpu in enumerate(snapshot.gpus) if is_unshared(gpu)}
    slow = {}
    for position, gpu in alone.items():
        found = list(_behind_siblings(position, alone))
        told = {each.figure for each in found}
        if found := found + [each for each in _below_peak(gpu) if each.figure not in told]:
            slow[position] = found
    return slow


def _lowest(figure: _Figure, gpus: list[Readings]) -> str:
    if not (measured := [gpu for gpu in gpus if gpu.get(figure.fact)]):
        return ""
    gpu = min(measured, key=lambda gpu: gpu.get(figure.fact) or 0)
    percent = gpu.get(facts.GPU_MEMORY_BANDWIDTH_PERCENT) if figure is _MEMORY else None
    share = "" if percent is None else f" ({percent}% of peak)"
    return f"{figure.what} {figure.show(gpu.get(figure.fact) or 0)}{share}"


def _behind_siblings(position: int, gpus: dict[int, Readings]) -> Iterator[_Shortfall]:
    gpu, model = gpus[position], model_of(gpus[position])
    for figure in _COMPARED:
        if model is None or (value := gpu.get(figure.fact)) is None:
            continue
        siblings = [
            speed
            for other, sibling in gpus.items()
            if other != position and (speed := sibling.get(figure.fact))
            if model_of(sibling) == model and not (figure.is_copy and _slots_differ(gpu, sibling))
        ]
        import statistics  # It is slow to import, and only `--depth full` measures speed.

        # Of two middle values the better is taken, so that one of two GPUs can be found.
        usual = statistics.median_high([value, *siblings])
        if value < (COPY_FLOOR if figure.is_copy else SPEED_FLOOR) * usual:
            evidence = f"{figure.show(value)}; the median of its model is {figure.show(usual)}"
            yield _Shortfall(figure, value / usual, "its siblings' speed", evidence)


def _slots_differ(gpu: Readings, sibling: Readings) -> bool:
    """A board may be wired with fewer lanes to one slot, which is no fault."""
    widths = {each.get(facts.GPU_MAX_LINK_WIDTH) for each in (gpu, sibling)}
    return len(widths - {None}) > 1


def _below_peak(gpu: Readings) -> Iterator[_Shortfall]:
    speed, peak = gpu.get(_TENSOR.fact), _tensor_peak(gpu)
    if speed is not None and speed < _TENSOR_FLOOR * peak:
        evidence = f"{_TENSOR.show(speed)}; its size and clock allow {_TENSOR.show(peak)}"
        yield _Shortfall(_TENSOR, speed / peak, "its peak", evidence)
    rate, percent = gpu.get(_MEMORY.fact), gpu.get(facts.GPU_MEMORY_BANDWIDTH_PERCENT)
    if rate is not None and percent is not None and percent < _MEMORY_FLOOR_PERCENT:
        evidence = f"{_MEMORY.show(rate)}, or {percent}% of what its bus and clock allow"
        yield _Shortfall(_MEMORY, percent / 100, "its peak", evidence)


def _tensor_peak(gpu: Readings) -> int:
    """Return a card's peak in TFLOP/s, or 0 where it is not known."""
    capability, name = gpu.get(facts.GPU_COMPUTE_CAPABILITY), gpu.get(facts.GPU_NAME) or ""
    # These are sold with slowed tensor cores.
    if capability is None or {"H20", "H20-3e", "CMP"} & set(name.split()):
        return 0
    operations = _OPERATIONS_PER_CLOCK.get((capability.major, capability.minor), 0)
    size, megahertz = gpu.get(facts.GPU_MULTIPROCESSORS), gpu.get(facts.GPU_MAX_CLOCK)
    return operations * (size or 0) * (megahertz or 0) // 10**6


RULES = (slow_gpus, measured_speeds)
