"""Words are copied from every other GPU, directly wherever the driver allows it."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from envlock.kernels.device import Bench, Device, DeviceError, Outcome, OutOfMemory
from envlock.kernels.inputs import words

_WORDS = 2**18
_USUAL_CAUSE = "an IOMMU or PCIe ACS often does this, and NCCL_P2P_DISABLE=1 avoids it"


class PeerDevice(Device, Protocol):
    def copy_from(self, peer: Any, source: Any, target: Any, size: int) -> None:
        """Copy `size` bytes from a buffer of the peer's into one of this device's."""


def run(device: PeerDevice, peers: Mapping[int, PeerDevice]) -> Outcome:
    for position, peer in peers.items():
        try:
            changed = _changed_words(peer, device, seed=position % 256)
        except OutOfMemory:
            raise
        except DeviceError as error:
            return Outcome("failed", f"from GPU {position}: {error}")
        if changed:
            share = f"{changed:,} of {_WORDS:,} words"
            return Outcome("wrong", f"{share} from GPU {position} arrived changed; {_USUAL_CAUSE}")
    return Outcome("ok")


def _changed_words(source: PeerDevice, target: PeerDevice, seed: int) -> int:
    sent = words(seed, _WORDS)
    with Bench(source) as sender, Bench(target) as receiver:
        copy = receiver.output(_WORDS)
        target.copy_from(source, sender.upload(sent), copy, sent.nbytes)
        return int(np.count_nonzero(receiver.read(copy, _WORDS, np.uint32) != sent))
