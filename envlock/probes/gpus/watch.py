"""A watch tells the NVML worker which GPUs are about to be tested, and records what it saw.

A watch that crashes or hangs leaves its own facts unknown, and costs no other result.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from envlock.model.backends import CUDA
from envlock.model.facts import Fact
from envlock.model.facts import gpu as facts
from envlock.model.gpu_use import may_be_in_use, why_broken, why_busy
from envlock.model.readings import Readings

if TYPE_CHECKING:  # The worker imports this module too, and must start quickly.
    from envlock.model.snapshot import Snapshot
    from envlock.probes.context import ProbeContext, Worker

LISTED, READY = "listed", "ready"
_REPLY_SECONDS = 5
_STOPPED = "NVML stopped answering"
_UNDER_LOAD = (
    facts.GPU_LOAD_SLOWDOWN,
    facts.GPU_LOAD_TEMPERATURE,
    facts.GPU_NEW_ECC_ERRORS,
    facts.GPU_NEW_CORRECTED_ERRORS,
    facts.GPU_NEW_NVLINK_ERRORS,
    facts.GPU_NVLINKS_DROPPED,
)


class WatchPlan(NamedTuple):
    """A plan names cards by their index in NVML."""

    cards: frozenset[int]
    tested: frozenset[int]
    loaded: frozenset[int]


class Update(NamedTuple):
    card: int
    facts: Readings


class Watch:
    def __init__(self, context: ProbeContext, snapshot: Snapshot, worker: Worker) -> None:
        """Start watching. This returns when no Xid can be missed any more."""
        self._context, self._snapshot, self._worker = context, snapshot, worker
        self._seen: dict[int, Readings] = {}
        depth = context.request.depth
        idle = (gpu for gpu in snapshot.gpus if not (why_busy(gpu) or may_be_in_use(gpu)))
        # The other cards' links show how many a card of this model should have.
        self._plan = WatchPlan(
            _cards(snapshot.gpus + snapshot.hidden_gpus),
            _cards(() if depth == "facts" else snapshot.gpus),
            _cards(idle if depth == "full" else ()),
        )
        self._ask(self._plan, until=READY)

    def end(self) -> None:
        self._ask(None)
        snapshot = self._snapshot
        runs = (run for run in snapshot.kernels if run.backend == CUDA.name)
        worked = {run.device for run in runs if run.status != "skipped"}
        for position, gpu in enumerate(snapshot.gpus + snapshot.hidden_gpus):
            if (index := gpu.get(facts.GPU_INDEX)) is None or index not in self._plan.cards:
                continue
            is_complete = index in self._seen and not self._worker.failure
            seen = Readings() if is_complete else self._unfinished(index)
            # A watch that was cut short may have missed a slowdown.
            told = self._seen.get(index, Readings()).values.items()
            seen.values |= {k: v for k, v in told if v is not None or k not in seen.values}
            for fact in () if position in worked else _UNDER_LOAD:
                seen.values.pop(fact.name, None)
            gpu.merge(seen)

    def _ask(self, message: WatchPlan | None, until: str | None = None) -> None:
        timeout = min(_REPLY_SECONDS, self._context.seconds_left / (4 if until else 1))
        self._worker.child.deadline = time.monotonic() + timeout
        self._worker.send(message)
        for record in self._worker:
            if isinstance(record, Update):
                self._seen[record.card] = record.facts
            elif record == until:
                return

    def _unfinished(self, index: int) -> Readings:
        owed: list[Fact[Any]] = [facts.GPU_NVLINKS, facts.GPU_NVLINKS_UP]
        if index in self._plan.tested:
            owed.append(facts.GPU_XIDS)
        if index in self._plan.loaded:
            owed += [facts.GPU_LOAD_SLOWDOWN, facts.GPU_NEW_ECC_ERRORS]
        return Readings.of(fact.unknown(_STOPPED) for fact in owed)


def _cards(gpus: Iterable[Readings]) -> frozenset[int]:
    sound = (gpu for gpu in gpus if not (why_broken(gpu) or gpu.get(facts.GPU_NVML_ERROR)))
    indexes = (gpu.get(facts.GPU_INDEX) for gpu in sound if gpu.get(facts.GPU_VENDOR) == "nvidia")
    return frozenset(index for index in indexes if index is not None)
