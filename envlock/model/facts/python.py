"""These facts describe the target Python, and as `package.NAME` its packages."""

import re
from functools import cache

from envlock.model.facts.registry import FLAG, NAME, NAMES, TEXT, VERSION, Fact, Level, declare
from envlock.model.values import Version

PYTHON_VERSION = declare(
    "python.version",
    VERSION,
    "The target Python",
    lock=Level.EXACT,
    major=Level.RUNS,
    major_places=2,
)
PYTHON_PATH = declare("python.path", TEXT, "The target Python's executable")
PYTHON_KIND = declare(
    "python.kind", NAME, "Kind of environment", choices=("venv", "conda", "system")
)
PYTHON_PREFIX = declare("python.prefix", TEXT, "The target environment's folder")
PYTHON_UNUSED_VENV = declare(
    "python.unused_venv", TEXT, "The project's `.venv`, where another Python is the target"
)
PYTHON_INSTALLER = declare("python.installer", NAME, "The tool that manages that environment")
PYTHON_MANAGER = declare(
    "python.manager",
    NAME,
    "The tool that keeps that environment in step with the project's own lock",
    choices=("uv", "poetry", "pixi"),
)
PYTHON_IS_FALLBACK = declare(
    "python.is_fallback", FLAG, "No environment was named, active or found, so PATH gave the target"
)
PYTHON_STALE_METADATA = declare(
    "python.stale_metadata",
    NAMES,
    "Metadata that another version of a package left beside the installed one's",
)
PYTHON_FAULT = declare(
    "python.fault", TEXT, "Why the target Python cannot start, or cannot see its packages"
)
PYTHON_WANTED = declare(
    "python.wanted",
    TEXT,
    "With a fault, the release that the environment was made for or that pyenv is asked for",
)

# Packages that compute, and so can change a run's numbers.
_STACK = re.compile(
    r"""(py)?torch(vision|audio|ao|-scatter|-sparse|-geometric|-xla|-cuda)?
    | (pytorch-)?triton(-rocm)? | tensorflow(-(gpu|cpu|rocm|macos|metal|intel))? | tf-nightly
    | keras | jax(lib|-(cuda|rocm).*)? | flax | optax | cupy(-.*)? | numpy | scipy | numba
    | scikit-learn | mkl | nvidia-(cu|nccl|nvjitlink|nvshmem|nvvm).* | cuda-toolkit | cudatoolkit
    | cudnn | nccl | rocm(-sdk.*)? | flash-attn | xformers | bitsandbytes | deepspeed | apex
    | transformer-engine.* | transformers | accelerate | (pytorch-)?lightning | vllm
    | onnxruntime(-gpu)? | tensorrt | mmcv(-full)? | detectron2 | mxnet.* | pycuda""",
    re.VERBOSE,
)


def package_name(name: str) -> str:
    """Normalise a name as PEP 503 does."""
    return re.sub(r"[-_.]+", "-", name).lower()


def pypi_name(name: str) -> str:
    """Return the name that PyPI has for one of conda's packages."""
    return "torch" if name == "pytorch" else name


def in_stack(name: str) -> bool:
    """Say whether a normalised package name belongs to the ML stack."""
    return _STACK.fullmatch(name) is not None


@cache
def package(name: str) -> Fact[Version]:
    name = package_name(name)
    numeric = in_stack(name)
    return Fact(
        f"package.{name}",
        VERSION,
        "Version of a package in the target environment",
        lock=Level.RESULTS if numeric else Level.EXACT,
        major=Level.RUNS if numeric else None,
    )
