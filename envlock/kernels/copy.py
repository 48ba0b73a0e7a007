"""Words go to the device and back, and every bit must survive."""

import numpy as np

from envlock.kernels.device import Array, Bench, Device, Outcome
from envlock.kernels.inputs import words
from envlock.kernels.trial import Trial


def run(device: Device) -> Outcome:
    return trial().run(device)


def trial() -> Trial:
    sent = words(1, 2**16)

    def launch(bench: Bench) -> Array:
        return bench.read(bench.upload(sent), sent.size, np.uint32)

    def fault(got: Array) -> str | None:
        changed = np.count_nonzero(got != sent)
        return f"{changed:,} of {sent.size:,} words came back changed" if changed else None

    return Trial(launch, fault)
