"""`fleet --network` runs all-reduces between pairs of nodes, and each node keeps its own."""

from collections.abc import Iterable, Sequence
from typing import Literal

from envlock.model.frozen import frozen

Library = Literal["Gloo", "NCCL"]
SLOW_BELOW = 0.6
"""A pair is slow under this share of what nodes of its kind reach."""
BETWEEN_NODES = "between-nodes"
"""The findings of the network's test have this topic."""
_TRIES_FOR_BLAME = 2


@frozen
class Exchange:
    """An exchange is one all-reduce with one partner, and what is needed to judge it alone."""

    status: Literal["ok", "wrong", "failed", "unfinished", "skipped"]
    """An unfinished exchange says nothing of the network. A rejected node's is skipped."""
    partner: str = ""
    library: Library = "Gloo"
    ranks: int = 0
    bandwidth: float | None = None
    """This is the bus bandwidth of the fastest repeat, in bytes a second."""
    detail: str = ""
    partner_bandwidth: float | None = None
    """The partner reached this with another node, if it completed an all-reduce with one."""
    usual_bandwidth: float | None = None

    @property
    def is_fault(self) -> bool:
        return self.status in ("wrong", "failed")

    @property
    def is_good(self) -> bool:
        return self.status == "ok" and self._is_fast(self.bandwidth)

    @property
    def has_sound_partner(self) -> bool:
        return self._is_fast(self.partner_bandwidth)

    @property
    def counts_against_node(self) -> bool:
        """Say whether it went badly with a partner that did better with another node."""
        if self.is_fault:
            return self.partner_bandwidth is not None
        return self.status == "ok" and not self.is_good and self.has_sound_partner

    def _is_fast(self, bandwidth: float | None) -> bool:
        return bandwidth is not None and bandwidth >= SLOW_BELOW * (self.usual_bandwidth or 0)


def usual_of(bandwidths: Iterable[float]) -> float:
    """Take the upper quartile. A slow node also slows its partner, which pulls a median down."""
    ordered = sorted(bandwidths)
    return ordered[len(ordered) * 3 // 4]


def blame(exchanges: Sequence[Exchange]) -> list[Exchange]:
    """Give the exchanges that place a fault on their node. One good exchange clears it."""
    against = [exchange for exchange in exchanges if exchange.counts_against_node]
    is_cleared = any(exchange.is_good for exchange in exchanges)
    return [] if is_cleared or len(against) < _TRIES_FOR_BLAME else against


@frozen
class Pair:
    first: str
    """Both are host names. The ranks meet at the first."""
    second: str
    library: Library
    ranks_each: int


@frozen
class Round:
    """Every node of a round is sent the same order, and finds its own pair in it."""

    pairs: tuple[Pair, ...]
    first_port: int
    seconds: float
    """A node has this long to load PyTorch, and then as long for the all-reduces."""
    variables: dict[str, str]
    """The caller's variables for the network apply where a node has no value of its own."""


@frozen
class Side:
    """A side is what one node of a pair saw."""

    status: Literal["ok", "wrong", "failed", "timeout", "unready"]
    bandwidth: float | None = None
    detail: str = ""
    seconds: float = 0
    """It was ready for its partner for this long before it answered."""
