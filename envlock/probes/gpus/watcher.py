"""Once it has listed the GPUs, the NVML worker stays, and watches them while they are tested.

It sends each fact as soon as that changes, since a test that hangs may keep it from ending.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pynvml

from envlock.model.facts import gpu as facts
from envlock.model.gpu_use import why_broken
from envlock.model.readings import Readings
from envlock.model.values import Unknown
from envlock.probes.channel import receive
from envlock.probes.gpus import nvlink, nvml
from envlock.probes.gpus.nvml_calls import Failure, NvmlDevice, call, read
from envlock.probes.gpus.watch import LISTED, READY, Update, WatchPlan

_INTERVAL_SECONDS = 0.05
_MAX_EVENTS = 1000
"""One round takes no more events than this, so that a flood of them keeps back no result."""
_RISES = {
    facts.GPU_NEW_ECC_ERRORS: pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
    facts.GPU_NEW_CORRECTED_ERRORS: pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED,
}


class _Card:
    def __init__(self, index: int, handle: Any) -> None:
        self.index = index
        self.device = NvmlDevice(handle)
        self.facts = Readings()
        self._sent: dict[str, Any] = {}
        self._ecc_before: dict[int, int | Failure] = {}
        self._last_slowdown: str | None = None

    def updates(self) -> Iterator[Update]:
        if self.facts.values != self._sent:
            self._sent = dict(self.facts.values)
            yield Update(self.index, self.facts)

    def read_links(self) -> None:
        self.facts.update(nvlink.describe(self.device))

    def add_xid(self, number: int) -> None:
        numbers = (*(self.facts.get(facts.GPU_XIDS) or ()), str(number))
        self.facts[facts.GPU_XIDS] = tuple(dict.fromkeys(numbers))

    def start_load(self) -> None:
        self.read_links()
        self._ecc_before = {kind: self._ecc_errors(kind) for kind in _RISES.values()}

    def sample(self) -> None:
        """A slowdown counts when two samples in a row show it, and not in a change of state."""
        fact = facts.GPU_LOAD_SLOWDOWN
        state = self.device.ask("nvmlDeviceGetPerformanceState")
        now = Readings.of(nvml.slowdown(self.device, state, fact))
        reason = now.get(fact)
        if not self.facts.get(fact) and (self._last_slowdown or not reason):
            self.facts.merge(now)
        self._last_slowdown = reason
        heat = self.device.ask("nvmlDeviceGetTemperature", pynvml.NVML_TEMPERATURE_GPU)
        if not isinstance(heat, Failure):
            hottest = self.facts.get(facts.GPU_LOAD_TEMPERATURE) or 0
            self.facts[facts.GPU_LOAD_TEMPERATURE] = max(heat, hottest)

    def end_load(self) -> None:
        for fact, kind in _RISES.items():
            self.facts.update(read(fact, _rise(self._ecc_before[kind], self._ecc_errors(kind))))
        before = self.facts.get(facts.GPU_NVLINK_ERRORS)
        links_before = self.facts.get(facts.GPU_NVLINKS_UP)
        self.read_links()
        after = self.facts.get(facts.GPU_NVLINK_ERRORS)
        if before is not None and after is not None:
            self.facts[facts.GPU_NEW_NVLINK_ERRORS] = max(0, after - before)
        if links_before and (links := self.facts.get(facts.GPU_NVLINKS_UP)) is not None:
            self.facts[facts.GPU_NVLINKS_DROPPED] = max(0, links_before - links)

    def ask_for_verdict(self) -> None:
        """Ask the driver again whether the GPU can take work, and keep only a worse answer."""
        verdict = nvml.verdict(self.device)
        action = verdict.get(facts.GPU_RECOVERY_ACTION)
        if why_broken(verdict) or action not in (None, facts.NO_ACTION):
            self.facts.merge(verdict)

    def _ecc_errors(self, kind: int) -> Any:
        return self.device.ask("nvmlDeviceGetTotalEccErrors", kind, pynvml.NVML_VOLATILE_ECC)


class _Events:
    """NVML reports only the Xids that come after a GPU is registered."""

    def __init__(self, cards: list[_Card]) -> None:
        self.cards: dict[bytes, _Card] = {}
        self.failure: Failure | None = None
        self._set = call("nvmlEventSetCreate") if cards else None
        for card in cards:
            if not isinstance(answer := self._set, Failure):
                mask = pynvml.nvmlEventTypeXidCriticalError
                answer = card.device.ask("nvmlDeviceRegisterEvents", mask, self._set)
            if isinstance(answer, Failure):
                card.facts.update(read(facts.GPU_XIDS, answer))
            else:
                self.cards[bytes(card.device.handle)] = card

    def collect(self) -> None:
        for _ in range(_MAX_EVENTS if self.cards else 0):
            if isinstance(event := call("nvmlEventSetWait_v2", self._set, 0), Failure):
                if event.status != pynvml.NVML_ERROR_TIMEOUT:
                    self.failure = event
                return
            if card := self.cards.get(bytes(event.device)):
                card.add_xid(event.eventData)

    def end(self) -> None:
        none = Unknown(self.failure.reason) if self.failure else ()
        for card in self.cards.values():
            card.facts[facts.GPU_XIDS] = card.facts.get(facts.GPU_XIDS) or none


def list_and_watch() -> Iterator[object]:
    yield from nvml.list_gpus()
    yield LISTED
    plan: WatchPlan = receive()
    handles = {index: call("nvmlDeviceGetHandleByIndex", index) for index in plan.cards}
    cards = [_Card(n, handle) for n, handle in handles.items() if not isinstance(handle, Failure)]
    with ThreadPoolExecutor(max(len(cards), 1)) as pool:
        yield from _watch(cards, plan, pool)


def _watch(cards: list[_Card], plan: WatchPlan, pool: ThreadPoolExecutor) -> Iterator[object]:
    def on_each(chosen: list[_Card], step: Callable[[_Card], None]) -> Iterator[Update]:
        list(pool.map(step, chosen))
        return updates()

    def updates() -> Iterator[Update]:
        return (update for card in cards for update in card.updates())

    tested = [card for card in cards if card.index in plan.tested]
    loaded = [card for card in cards if card.index in plan.loaded]
    events, tests_ended = _Events(tested), threading.Event()
    threading.Thread(target=_await_end, args=[tests_ended], daemon=True).start()
    # The tests wait only for the counters whose rise is measured.
    yield from on_each(loaded, _Card.start_load)
    yield READY
    yield from on_each([card for card in cards if card not in loaded], _Card.read_links)
    while not tests_ended.is_set():
        events.collect()
        yield from updates()
        yield from on_each(loaded, _Card.sample)
        tests_ended.wait(_INTERVAL_SECONDS)
    events.collect()
    events.end()
    yield from updates()
    troubled = [card for card in tested if events.failure or card.facts.get(facts.GPU_XIDS)]
    yield from on_each(troubled, _Card.ask_for_verdict)
    yield from on_each(loaded, _Card.end_load)


def _await_end(tests_ended: threading.Event) -> None:
    receive()
    tests_ended.set()


def _rise(before: int | Failure, after: int | Failure) -> int | Failure:
    if isinstance(before, Failure):
        return before
    return after if isinstance(after, Failure) else max(0, after - before)
