"""A sum and a histogram go through local memory, barriers and atomics, and must be exact."""

import numpy as np

from envlock.kernels.device import Array, Bench, Device, Outcome
from envlock.kernels.inputs import words
from envlock.kernels.trial import Trial, worst_mismatch


def run(device: Device) -> Outcome:
    return trial().run(device)


def trial() -> Trial:
    values = (words(6, 4201) >> np.uint32(16)).astype(np.int32)
    exact = np.array([values.sum(), *np.bincount(values & 15)])

    def launch(bench: Bench) -> Array:
        totals = bench.upload(np.zeros(exact.size, np.int32))
        arguments = bench.upload(values), totals, np.int32(values.size)
        bench.launch("reduce", values.size, *arguments, group=bench.device.largest_group("reduce"))
        return bench.read(totals, exact.size, np.int32)

    def fault(got: Array) -> str | None:
        if got[0] != exact[0]:
            return f"the sum of {values.size:,} integers is {got[0]}, not {exact[0]}"
        mismatch = worst_mismatch(got, exact, 0)
        return mismatch and f"the atomic counter {mismatch.place} {mismatch.text}"

    return Trial(launch, fault)
