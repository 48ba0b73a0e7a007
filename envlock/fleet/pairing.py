"""Nodes of one kind are tested in pairs, and then each suspect with a sound node.

All pairs of a round run at once, so hangs cost one timeout a round. An even number of sound nodes
takes one round. Blame needs three nodes: a node is at fault when it does badly with two others that
do well elsewhere.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from envlock.model.network import Exchange, blame, usual_of

MAX_ROUNDS = 4
_TRIO = 3


class Pairing:
    def __init__(self, nodes: Sequence[str]) -> None:
        """Take the nodes in order. Neighbours are paired, as they are likely to share a switch."""
        self._positions = {node: position for position, node in enumerate(nodes)}
        self._results: dict[str, list[Exchange]] = {node: [] for node in nodes}
        self._withdrawn: set[str] = set()

    def add(self, node: str, exchange: Exchange) -> None:
        self._results[node].append(exchange)

    def withdraw(self, node: str) -> None:
        """Leave out a node that cannot take part, so that it holds up no other partner."""
        self._withdrawn.add(node)

    def exchanges(self) -> dict[str, list[Exchange]]:
        """Give each node's exchanges, with what its partners and its kind have reached so far."""
        bests = list(filter(None, map(self._best, self._results)))
        usual = usual_of(bests) if bests else None
        return {
            node: [
                replace(own, partner_bandwidth=self._best(own.partner, node), usual_bandwidth=usual)
                for own in results
            ]
            for node, results in self._results.items()
        }

    def next_pairs(self) -> list[tuple[str, str]]:
        sound, suspects = list[str](), list[str]()
        for node, exchanges in self.exchanges().items():
            if node in self._withdrawn or blame(exchanges):
                continue
            # Three nodes have no second pair to be compared with until each has met both others.
            is_compared = len(self._results) != _TRIO or len(self._met(node)) > 1
            is_sound = is_compared and any(exchange.is_good for exchange in exchanges)
            (sound if is_sound else suspects).append(node)
        suspects.sort(key=lambda node: len(self._met(node)))
        pairs, waiting = [], list[str]()
        for node in suspects:
            if partner := self._take(sound, node) or self._take(waiting, node):
                pairs.append((partner, node))
            else:
                waiting.insert(self._place(waiting, node), node)
        return pairs

    def _take(self, candidates: list[str], node: str) -> str | None:
        """Remove and return the nearest candidate that the node has not met."""
        met, place = self._met(node), self._place(candidates, node)
        near = candidates[max(0, place - len(met) - 1) : place + len(met) + 1]
        new = [other for other in near if other not in met]
        if not new:
            return None
        partner = min(new, key=lambda other: abs(self._positions[other] - self._positions[node]))
        del candidates[self._place(candidates, partner)]
        return partner

    def _place(self, ordered: list[str], node: str) -> int:
        return bisect_left(ordered, self._positions[node], key=self._positions.__getitem__)

    def _met(self, node: str) -> set[str]:
        return {own.partner for own in self._results[node] if own.status != "unfinished"}

    def _best(self, node: str, without: str = "") -> float | None:
        results = (own for own in self._results[node] if own.partner != without)
        return max((own.bandwidth for own in results if own.bandwidth), default=None)
