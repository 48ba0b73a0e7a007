"""These facts describe the target's frameworks, and the CUDA libraries that they get."""

from typing import Any, NamedTuple

from envlock.model.facts.registry import FLAG, NAMES, VERSION, Fact, Level, declare
from envlock.model.values import Version

_NUMERIC = {"lock": Level.RESULTS, "major": Level.RUNS}

CUDNN_VERSION = declare("cudnn.version", VERSION, "The cuDNN that the run would load", **_NUMERIC)
NCCL_VERSION = declare("nccl.version", VERSION, "The NCCL that the run would load", **_NUMERIC)


class Framework(NamedTuple):
    """Each framework has these facts. With `cuda` and `hip` both absent, it is a CPU build."""

    name: str
    """The name is its import's, its `Binary` records' package and its file's in `knowledge`."""
    title: str
    version: Fact[Version]
    cuda: Fact[Version]
    hip: Fact[Version]
    archs: Fact[tuple[str, ...]]
    cudnn: Fact[Version]
    nccl: Fact[Version]
    cuda_available: Fact[bool]

    @property
    def facts(self) -> tuple[Fact[Any], ...]:
        """Return the facts that are read from disk."""
        return self.version, self.cuda, self.hip, self.archs, self.cudnn, self.nccl


def _framework(name: str, title: str) -> Framework:
    built = f"that {title} was built for"
    archs = f"Architectures in {title}: sm_90, compute_90, gfx90a"
    found = f"Whether {title} itself found a GPU; from a paste, or at full depth"
    return Framework(
        name,
        title,
        declare(f"{name}.version", VERSION, f"{title}, with its local tag", **_NUMERIC),
        declare(f"{name}.cuda", VERSION, f"CUDA {built}; absent in other builds", **_NUMERIC),
        declare(f"{name}.hip", VERSION, f"HIP {built}; absent in other builds", **_NUMERIC),
        declare(f"{name}.archs", NAMES, archs, lock=Level.EXACT),
        declare(f"{name}.cudnn", VERSION, f"cuDNN {built}"),
        declare(f"{name}.nccl", VERSION, f"NCCL {built}"),
        declare(f"{name}.cuda_available", FLAG, found),
    )


TORCH = _framework("torch", "PyTorch")
TENSORFLOW = _framework("tensorflow", "TensorFlow")
JAX = _framework("jax", "JAX")
CUPY = _framework("cupy", "CuPy")
FRAMEWORKS = (TORCH, TENSORFLOW, JAX, CUPY)
FRAMEWORK_NAMES = tuple(framework.name for framework in FRAMEWORKS)
