"""The caller's side of `fleet --network` runs the rounds, and adds the results to each snapshot."""

import json
import os
import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from envlock import sources
from envlock.fleet import wire
from envlock.fleet.pairing import MAX_ROUNDS, Pairing
from envlock.knowledge.workload import gpus_for
from envlock.model import codec
from envlock.model.errors import InputError
from envlock.model.facts.frameworks import TORCH
from envlock.model.facts.gpu import GPU_NAME
from envlock.model.facts.host import HOST_NAME, NETWORK_BANDWIDTH
from envlock.model.findings import Undetermined
from envlock.model.gpu_use import why_broken, why_busy
from envlock.model.hostnames import renamed
from envlock.model.network import Exchange, Library, Pair, Round, Side
from envlock.model.nodesets import natural
from envlock.render.text import joined

_DEFAULT_SECONDS = 60
_SECONDS_TO_LOG_IN = 15
_VARIABLES = ("NCCL_", "TORCH_NCCL_", "GLOO_", "FI_", "UCX_", "OFI_NCCL_")
_FIRST_PORTS = range(20_000, 28_000)
"""These lie below torchrun's port, and below those that Linux hands out."""
_MAX_COMMAND_LENGTH = 120_000
"""Linux allows 128 KiB in one argument."""
INTERRUPTED = Exchange("unfinished", detail="the check was stopped before its all-reduces ended")


class _Kind(NamedTuple):
    library: Library
    models: frozenset[str | None]
    torch: str


class _Member(NamedTuple):
    host: str
    kind: _Kind
    ranks: int


class _TimedSide(NamedTuple):
    side: Side
    at: float
    """The answer came at this time, on the caller's clock."""


class NetworkTest:
    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds or _DEFAULT_SECONDS
        self._texts: dict[str, str] = {}
        self._members: dict[str, _Member] = {}
        self._left_out: dict[str, Exchange] = {}

    def enter(self, node: str, text: str, *, is_rejected: bool) -> None:
        """Take a node's snapshot, and decide whether it can take part."""
        self._texts[node], snapshot = text, sources.parse_source(text, "")
        gpus = [snapshot.gpus[position] for position in gpus_for(snapshot, TORCH)]
        host, torch = snapshot.get(HOST_NAME), snapshot.get(TORCH.version)
        obstacle = next(filter(None, (why_broken(gpu) or why_busy(gpu) for gpu in gpus)), None)
        if is_rejected:
            self._left_out[node] = Exchange("skipped", detail="the node was rejected first")
        elif not torch:
            self._leave_out(node, "its Python has no PyTorch; --python names another")
        elif obstacle or not host:
            self._leave_out(node, f"of a GPU, {obstacle}" if obstacle else "it has no host name")
        else:
            models = frozenset(gpu.get(GPU_NAME) for gpu in gpus)
            kind = _Kind("NCCL" if gpus else "Gloo", models, str(torch))
            self._members[node] = _Member(host, kind, len(gpus) or 1)

    def run(
        self,
        reach: Callable[[Sequence[str]], wire.Ask],
        command: Callable[[Round], str],
        report: Callable[[tuple[str, int, int]], None],
    ) -> Iterator[tuple[str, str]]:
        """Yield each node's snapshot, with its exchanges in it."""
        pairings = [Pairing(nodes) for nodes in self._kinds()]
        for number in range(MAX_ROUNDS):
            pairs = {pair: pairing for pairing in pairings for pair in pairing.next_pairs()}
            if not pairs:
                break
            report((f"network, round {number + 1}: {2 * len(pairs):,} nodes", number, MAX_ROUNDS))
            answers = self._round(list(pairs), reach, command)
            for pair, pairing in pairs.items():
                shape = self._pair(*pair)
                for node, partner in (pair, pair[::-1]):
                    outcome = _outcome(answers[node], answers[partner], partner, self._seconds)
                    # A library's error names a host as that host does, and not as the caller does.
                    names = {shape.first: pair[0], shape.second: pair[1]}
                    outcome = replace(outcome, detail=renamed(outcome.detail, names))
                    ranks = 2 * shape.ranks_each
                    pairing.add(node, replace(outcome, library=shape.library, ranks=ranks))
                    if answers[node].side.status == "unready":
                        pairing.withdraw(node)
        found = {node: own for pairing in pairings for node, own in pairing.exchanges().items()}
        alone = Exchange("unfinished", detail="no other node of its kind could take part")
        for node, text in self._texts.items():
            snapshot = sources.parse_source(text, "")
            snapshot.exchanges = found.get(node) or [self._left_out.get(node, alone)]
            if speeds := [own.bandwidth for own in snapshot.exchanges if own.bandwidth]:
                snapshot.facts[NETWORK_BANDWIDTH] = round(max(speeds))
            yield node, json.dumps(snapshot.to_dict())

    def _leave_out(self, node: str, reason: str) -> None:
        self._left_out[node] = Exchange("unfinished", detail=reason)

    def _kinds(self) -> list[list[str]]:
        hosts = Counter(member.host for member in self._members.values())
        kinds = defaultdict(list)
        for node in sorted(self._members, key=natural):
            if hosts[self._members[node].host] > 1:
                self._leave_out(node, "another node has the same host name")
            else:
                kinds[self._members[node].kind].append(node)
        return list(kinds.values())

    def _pair(self, first: str, second: str) -> Pair:
        one, other = self._members[first], self._members[second]
        return Pair(one.host, other.host, one.kind.library, min(one.ranks, other.ranks))

    def _round(
        self,
        pairs: Sequence[tuple[str, str]],
        reach: Callable[[Sequence[str]], wire.Ask],
        command: Callable[[Round], str],
    ) -> dict[str, _TimedSide]:
        variables = {name: text for name, text in os.environ.items() if name.startswith(_VARIABLES)}
        shapes = tuple(self._pair(*pair) for pair in pairs)
        line = command(Round(shapes, random.choice(_FIRST_PORTS), self._seconds, variables))
        if len(line) > _MAX_COMMAND_LENGTH:
            fix = "check the nodes in parts, with --nodes"
            raise InputError("so many pairs do not fit in a command", where="--network", fix=fix)
        answers: dict[str, _TimedSide] = {}

        def deliver(node: str, answer: wire.Answer) -> None:
            answers[node] = _TimedSide(_read_side(answer), time.monotonic())

        ask = reach([node for pair in pairs for node in pair])
        ask(line, 2 * self._seconds + _SECONDS_TO_LOG_IN, deliver)
        return answers


def _read_side(answer: wire.Answer) -> Side:
    if isinstance(answer, Undetermined):
        return Side("unready", detail=joined(answer.summary, answer.reason))
    try:
        return codec.decode(Side, json.loads(str(answer)), "answer")
    except ValueError:
        return Side("unready", detail="its release of envlock has no test of the network")


def _outcome(own: _TimedSide, other: _TimedSide, partner: str, seconds: float) -> Exchange:
    """Join what both sides saw. A wait for a partner that was not there is no fault."""
    sides = own.side, other.side
    if own.side.status == "unready":
        return Exchange("unfinished", partner, detail=own.side.detail)
    if other.side.status == "unready":
        return Exchange("unfinished", partner, detail=f"its partner {partner} could not take part")
    if all(side.status == "ok" for side in sides):
        return Exchange("ok", partner, bandwidth=min(side.bandwidth or 0 for side in sides))
    if wrong := [side for side in sides if side.status == "wrong"]:
        return Exchange("wrong", partner, detail=wrong[0].detail)
    overlap = min(own.at, other.at) - max(own.at - own.side.seconds, other.at - other.side.seconds)
    if overlap < seconds / 2 and _ended_by_waiting(own, other):
        detail = f"it and {partner} were not ready at the same time; raise --timeout"
        return Exchange("unfinished", partner, detail=detail)
    return Exchange("failed", partner, detail=min(sides, key=lambda side: side.status).detail)


def _ended_by_waiting(own: _TimedSide, other: _TimedSide) -> bool:
    return min(own, other, key=lambda answer: answer.at).side.status == "timeout"
