"""Each job compiles one tiny function, runs it, and checks the answer."""

from __future__ import annotations

import math
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

_KERNEL = """
import triton
import triton.language as tl

@triton.jit
def double(values):
    places = values + tl.arange(0, 4)
    tl.store(places, tl.load(places) * 2)
"""
# PyTorch's own headers would take half a minute to compile.
_SOURCES = {
    "answer.cpp": '#include <Python.h>\nextern "C" int answer() { return 42; }\n',
    "nothing.cu": "__global__ void nothing() {}\n",
}


def load(module: str) -> None:
    import_module(module)


def _expect(actual: float, wanted: float) -> None:
    if not math.isclose(actual, wanted, rel_tol=1e-3):
        raise ArithmeticError(f"the compiled function gave {actual} in place of {wanted}")


def inductor(on_gpu: bool) -> None:
    torch = import_module("torch")
    values = torch.ones(4, device="cuda" if on_gpu else "cpu")
    _expect(float(torch.compile(lambda x: x * 2 + 1)(values)[0]), 3)


def kernel(on_gpu: bool) -> None:
    # Triton reads a kernel's source from its file.
    sys.path.append(tempfile.mkdtemp())
    Path(sys.path[-1], "envlock_kernel.py").write_text(_KERNEL)
    values = import_module("torch").ones(4, device="cuda")
    import_module("envlock_kernel").double[(1,)](values)
    _expect(float(values[0]), 2)


def extension(on_gpu: bool) -> None:
    import ctypes

    folder = Path(tempfile.mkdtemp())
    names = [name for name in _SOURCES if on_gpu or name.endswith(".cpp")]
    for name in names:
        (folder / name).write_text(_SOURCES[name])
    sources = [str(folder / name) for name in names]
    import_module("torch.utils.cpp_extension").load(
        "envlock_trial", sources, build_directory=str(folder), is_python_module=False
    )
    _expect(ctypes.CDLL(str(folder / "envlock_trial.so")).answer(), 42)


def xla(on_gpu: bool) -> None:
    jax = import_module("jax")
    if on_gpu and jax.default_backend() == "cpu":
        raise RuntimeError("JAX fell back to the CPU")
    # On a GPU, a sine needs libdevice.
    _expect(float(jax.jit(jax.numpy.sin)(1.0)), math.sin(1))


def numba_cpu(on_gpu: bool) -> None:
    _expect(import_module("numba").njit(lambda x: x * 2 + 1)(1), 3)


def numba_gpu(on_gpu: bool) -> None:
    def sine(values: Any) -> None:
        values[0] = math.sin(values[0])

    values = import_module("numpy").ones(1)
    import_module("numba.cuda").jit(sine)[1, 1](values)
    _expect(values[0], math.sin(1))
