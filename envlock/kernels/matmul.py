"""Two matrices of odd sizes are multiplied."""

import numpy as np

from envlock.kernels.device import Device, Outcome
from envlock.kernels.inputs import uniform
from envlock.kernels.trial import Trial, sums_of_products


def run(device: Device) -> Outcome:
    return trial().run(device)


def trial() -> Trial:
    rows, inner, columns = 29, 37, 31
    a, b = uniform(7, rows, inner), uniform(8, inner, columns)
    return sums_of_products("matmul", a, b, (rows, inner, columns), np.matmul, terms=inner)
