"""These tables hold what a package's own metadata does not say."""

import re
from typing import NamedTuple

ENFORCED = {
    "jax": "jaxlib",
    "numba": "llvmlite numpy",
    "transformers": "accelerate filelock huggingface-hub numpy packaging pyyaml regex requests "
    "safetensors tokenizers tqdm",
    "pydantic": "pydantic-core",
}
"""Each package refuses to be imported beside versions of these that its requirements leave out."""
ALWAYS_ENFORCED = ("jax",)
"""Every release of these checks both bounds. The others check only some, or only since lately."""

LAST_NUMPY_1 = "1.26.4"
TOLERATES_NUMPY = ("torch",)
"""A build of these for NumPy 1 imports under NumPy 2, and fails only where it uses NumPy."""

BUILT_AGAINST_TORCH = re.compile(
    r"""(?x) xformers | vllm(-flash-attn)? | flash-attn(-\d)? | apex | detectron2 | mmcv(-full)?
    | torch(text|codec|-xla|-scatter|-sparse|-cluster|-spline-conv) | pyg-lib | pytorch3d
    | transformer-engine(-torch)? | mamba-ssm | causal-conv1d | sgl-kernel | fbgemm-gpu"""
)
"""These are compiled against one release of torch, which only their files would show."""

BUILDS_WITH_TORCH = ("flash-attn", "torch-scatter", "torch-sparse", "torch-cluster")
"""PyPI has only the source of these, whose build imports torch without declaring it."""


class Operators(NamedTuple):
    """An extension's compiled operators are tried by the function of its module's name."""

    module: str
    needed_by: tuple[str, ...]
    """Code that imports or calls a name that starts like this needs the operators."""
    on_cpu: bool
    optional_before: str = "0"
    """Earlier releases can be imported without their operators."""


OPERATORS = {
    "torchvision": Operators(
        "torchvision", ("torchvision.ops", "torchvision.models.detection"), True, "0.16"
    ),
    "bitsandbytes": Operators("bitsandbytes", ("bitsandbytes.",), True),
    "flash-attn": Operators("flash_attn", ("flash_attn.",), False),
    "xformers": Operators("xformers", ("xformers.ops",), False, "1"),
}


def companion_release(package: str, torch: str) -> str:
    """Return the newest torchvision or torchaudio that goes with a release of PyTorch 2."""
    from packaging.specifiers import SpecifierSet

    from envlock.knowledge.frameworks import spec_of
    from envlock.knowledge.releases import releases

    found = re.fullmatch(r"(2\.\d{1,2}\.\d{1,2})(\+\w[\w.]*)?", torch)
    if not found or package not in spec_of("torch").companions:
        return ""
    for release in reversed(releases(package)):
        bounds = [need.removeprefix("torch") for need in release.requires if need != "torch"]
        if bounds and not release.is_yanked and found[1] in SpecifierSet(bounds[0]):
            return release.version + (found[2] or "")
    return ""
