"""Dot products recorded on real GPUs. As a script, this computes them on the first GPU.

It prints, for each file, how many of the results have the recorded bits.
"""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np

from envlock.kernels import tensor
from envlock.kernels.mma import Mma
from envlock.model.facts.gpu import GPU_SELECTOR
from envlock.model.readings import Readings
from envlock.model.tensor_cores import instructions_of
from envlock.probes.backends import Job, cuda
from envlock.probes.gpus import libcuda

_FORMATS = {"fp16": "f16", "E4M3": "e4m3"}


def read(file):
    """Give the format, then a, b, c and d with a row for each record."""
    rows = [line.split("|") for line in file.read_text().splitlines()]
    a, b, c, d = (
        np.array([[int(word, 16) for word in field.split()] for field in column], np.uint32).view(
            "f4"
        )
        for column in zip(*rows, strict=True)
    )
    if file.stem == "H100-E4M3":  # These were recorded without their c.
        c = np.zeros_like(c)
    format = file.stem.partition("-")[2]
    return _FORMATS.get(format, format), a, b, c[:, 0], d[:, 0]


def encoded(format, values):
    if format == "f16":
        return values.astype(np.float16).view(np.uint16)
    if format != "e4m3":
        return values.view(np.uint32) >> (16 if format == "bf16" else 0)
    exponent, fraction = np.divmod(np.arange(127), 8)
    magnitudes = np.where(exponent, (8 + fraction) * 2.0 ** (exponent - 10), fraction * 2.0**-9)
    codes = np.searchsorted(magnitudes, np.abs(values))
    assert (magnitudes[codes] == np.abs(values)).all()
    return codes + 128 * np.signbit(values)


def matches(device, file):
    """Each record gets a tile, and lies at another row, column and product of it."""
    format, a, b, c, d = read(file)
    mma = Mma(instructions_of(device.gpu)[format])
    _, m, n, k, *_ = mma.instruction
    tile, terms = np.arange(len(d)), a.shape[1]
    product, row, column = tile // 3 % mma.products, tile % m, tile // m % n
    bits = tensor.Operands(
        np.zeros((len(d), mma.products, m, k), mma.factor_dtype),
        np.zeros((len(d), mma.products, k, n), mma.factor_dtype),
        np.zeros((len(d), mma.products, m, n), np.float32),
    )
    bits.a[tile, product, row, :terms] = encoded(format, a)
    bits.b[tile, product, :terms, column] = encoded(format, b)
    bits.c[tile, product, row, column] = c
    results, records = tensor.multiply(device, mma, bits)
    assert records.fault() is None
    return int(np.sum(results[tile, product, row, column].view(np.uint32) == d.view(np.uint32)))


@contextlib.contextmanager
def first_gpu():
    gpu = next(each for each in libcuda.list_gpus() if isinstance(each, Readings))
    gpu[GPU_SELECTOR] = "0"
    with cuda.open_devices([Job(None, gpu, (gpu,))]) as (device,):
        yield device


def main(files):
    with first_gpu() as device:
        print(json.dumps({file.name: matches(device, file) for file in files}))


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
