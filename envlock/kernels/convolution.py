"""A few filters pass over a small image with a border of zeros."""

import numpy as np

from envlock.kernels.device import Array, Device, Outcome
from envlock.kernels.inputs import uniform
from envlock.kernels.trial import Trial, sums_of_products


def run(device: Device) -> Outcome:
    return trial().run(device)


def trial() -> Trial:
    side, channels, count = 13, 3, 4
    image, filters = uniform(9, channels, side, side), uniform(10, count, channels, 3, 3)

    def convolve(image: Array, filters: Array) -> Array:
        padded = np.pad(image, ((0, 0), (1, 1), (1, 1)))
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
        return np.asarray(np.einsum("cyxij,fcij->fyx", windows, filters))

    sizes = side, channels, count
    return sums_of_products("convolution", image, filters, sizes, convolve, terms=channels * 9)
