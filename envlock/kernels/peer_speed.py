"""Copies from every other GPU are timed, by the way that the driver chooses."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol

from envlock.kernels.device import Bench, Outcome
from envlock.kernels.timing import TimedDevice, copy_rate
from envlock.model.facts.gpu import GPU_BEST_PEER_BANDWIDTH, GPU_PEER_BANDWIDTH

_SIZE = 256 * 2**20
_SECONDS = 0.04


class PeerDevice(TimedDevice, Protocol):
    def admit(self, peer: Any) -> None:
        """Let the peer write to this device directly, where the driver allows it."""

    def start_copy_from(self, peer: Any, source: Any, target: Any, size: int) -> None:
        """Start to copy from a buffer of the peer's into one of this device's."""


def run(device: PeerDevice, peers: Mapping[int, PeerDevice]) -> Outcome:
    rates = []
    with Bench(device) as receiver:
        target = receiver.allocate(_SIZE)
        for peer in peers.values():
            with Bench(peer) as sender:
                device.admit(peer)
                copy = partial(device.start_copy_from, peer, sender.allocate(_SIZE), target, _SIZE)
                rates.append(copy_rate(device, copy, _SIZE, _SECONDS))
    readings = GPU_PEER_BANDWIDTH.known(min(rates)), GPU_BEST_PEER_BANDWIDTH.known(max(rates))
    return Outcome("ok", readings=readings)
