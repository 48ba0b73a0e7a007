"""These toolchains compile code during a run."""

from typing import NamedTuple

from envlock.model.facts.frameworks import JAX, TORCH, Framework


class Toolchain(NamedTuple):
    name: str
    package: str
    framework: Framework | None
    """This framework's build says whether it compiles for a GPU. Numba needs none."""
    job: str = ""
    """This function of `probes/trials/jobs/compiling.py` tries it."""
    calls: tuple[str, ...] = ()
    """A run that calls one of these compiles with it. JAX compiles with any call."""
    may_follow: tuple[str, ...] = ()
    """A run that imports one of these packages may compile with it."""
    needs_gpu: bool = False


_EXTENSION_CALLS = ("torch.utils.cpp_extension.load", "torch.utils.cpp_extension.load_inline")
_NUMBA_CALLS = tuple(f"numba.{name}" for name in ("jit", "njit", "vectorize", "guvectorize"))

INDUCTOR = Toolchain("torch.compile", "torch", TORCH, "inductor", ("torch.compile",))
TRITON = Toolchain("Triton", "triton", TORCH, "kernel", ("triton.jit",), ("vllm",), needs_gpu=True)
EXTENSIONS = Toolchain("torch.utils.cpp_extension", "torch", TORCH, "extension", _EXTENSION_CALLS)
# Only the run's configuration says whether one of DeepSpeed's operators is built.
DEEPSPEED = Toolchain("DeepSpeed", "deepspeed", TORCH, "extension", may_follow=("deepspeed",))
XLA = Toolchain("JAX", "jax", JAX, "xla")
NUMBA = Toolchain("Numba", "numba", None, "numba_cpu", _NUMBA_CALLS)
NUMBA_CUDA = Toolchain(
    "numba.cuda", "numba", None, "numba_gpu", ("numba.cuda.jit",), needs_gpu=True
)
TOOLCHAINS = (XLA, NUMBA, NUMBA_CUDA, TRITON, EXTENSIONS, DEEPSPEED, INDUCTOR)
"""The quickest to try come first."""
