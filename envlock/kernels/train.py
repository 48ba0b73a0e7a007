"""A small network trains, and its gradient is held to finite differences."""

import numpy as np

from envlock.kernels.device import Array, Bench, Device, Outcome
from envlock.kernels.inputs import uniform
from envlock.kernels.trial import Trial, worst_mismatch


def run(device: Device) -> Outcome:
    return trial().run(device)


def trial() -> Trial:
    """Make the trial, for a network of the sizes that suite.cl has."""
    steps, rate = 16, 0.25
    samples, start = uniform(11, 16, 4), uniform(12, 4, 4)
    samples[:, 3] = samples[:, 0] - samples[:, 1] / 2
    weights, record = start.ravel().astype(float), start.size + 1
    first_gradient = _finite_differences(weights, samples)
    for _step in range(steps - 1):
        weights -= rate * _finite_differences(weights, samples)
    last_loss = _losses(weights, samples)

    def launch(bench: Bench) -> Array:
        history = bench.output(steps * record)
        buffers = bench.upload(samples), bench.upload(start), history
        for step in range(steps):
            bench.launch("train", 1, *buffers, np.int32(step), np.float32(rate))
        return bench.read(history, steps * record)

    def fault(got: Array) -> str | None:
        if mismatch := worst_mismatch(got[: start.size], first_gradient, 2e-5):
            return f"the gradient of weight {mismatch.place} {mismatch.text}"
        if worst_mismatch(got[-1:], last_loss, 1e-3 * last_loss):
            return f"the loss at step {steps} is {got[-1]:.6g}, not {last_loss[0]:.6g}"
        return None

    return Trial(launch, fault)


def _losses(weights: Array, samples: Array) -> Array:
    """Return the loss for each row of weights."""
    units = weights.reshape(-1, 4, 4)
    outputs = (np.tanh(units[..., :3] @ samples[:, :3].T) * units[..., 3:]).sum(axis=1)
    return np.asarray(((outputs - samples[:, 3]) ** 2).mean(axis=1))


def _finite_differences(weights: Array, samples: Array) -> Array:
    nudge = 1e-5
    nudges = nudge * np.eye(weights.size)
    rise: Array = _losses(weights + nudges, samples) - _losses(weights - nudges, samples)
    return rise / (2 * nudge)
