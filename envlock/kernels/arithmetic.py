"""Seven operations must stay within the error that the back end's API allows."""

import numpy as np

from envlock.kernels.device import Accuracy, Array, Bench, Device, Outcome
from envlock.kernels.inputs import spread
from envlock.kernels.trial import Trial, worst_mismatch

OPERATIONS = ("add", "multiply", "divide", "sqrt", "exp", "log", "tanh")


def run(device: Device) -> Outcome:
    return trial(device.accuracy).run(device)


def trial(accuracy: Accuracy) -> Trial:
    a = spread(2, 4099, range(-12, 12), signed=False)
    b = spread(4, a.size, range(-8, 5), signed=True)
    if accuracy.non_finite:
        a[:8] = np.nan, np.inf, 1, 1, 1, 0, -1, np.inf
        b[:8] = 1, 1, np.nan, np.inf, -np.inf, 1, 1, -np.inf
    x, y = a.astype(float), b.astype(float)
    exact = (x + y, x * y, y / x, np.sqrt(x), np.exp(y), np.log(x), np.tanh(y))
    operands = ((a, b), (a, b), (b, a), (a,), (b,), (a,), (b,))

    def launch(bench: Bench) -> Array:
        size = len(OPERATIONS) * a.size
        out = bench.output(size)
        inputs = bench.upload(a), bench.upload(b)
        bench.launch("arithmetic", a.size, *inputs, out, np.int32(a.size))
        return bench.read(out, size)

    def fault(got: Array) -> str | None:
        faults = []
        for n, row in enumerate(got.reshape(len(OPERATIONS), -1)):
            ulp = np.spacing(np.abs(exact[n]).astype(np.float32)).astype(float)
            # The correctly rounded result itself lies up to half a unit from the exact one.
            if mismatch := worst_mismatch(row, exact[n], (accuracy.ulps[n] + 0.5) * ulp):
                given = ", ".join(f"{operand[mismatch.place]:.9g}" for operand in operands[n])
                faults.append(f"{OPERATIONS[n]}({given}) {mismatch.text}")
        return "; ".join(faults) or None

    return Trial(launch, fault)
