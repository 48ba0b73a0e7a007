"""These tables hold what a package's own metadata does not say."""

import re
import sys
from typing import NamedTuple

from envlock.knowledge.tables import read_table
from envlock.model.facts.python import package_name
from envlock.model.values import Version

ENFORCED = {
    "jax": "jaxlib",
    "numba": "llvmlite numpy",
    "transformers": "accelerate filelock huggingface-hub numpy packaging pyyaml regex requests "
    "safetensors tokenizers tqdm",
    "pydantic": "pydantic-core",
}
"""Each package refuses to be imported beside versions of these that its requirements leave out."""

_LAST_PAIRED_TORCHAUDIO = 11
LAST_NUMPY_1 = "1.26.4"
TOLERATES_NUMPY = ("torch",)
"""A build of these for NumPy 1 imports under NumPy 2, and fails only where it uses NumPy."""

PATH_CHANGERS = frozenset(
    """autoroot autorootcwd bpy clr hy import_ipynb isaacgym isaaclab isaacsim maturin_import_hook
    omni pyrootutils pyximport rootutils""".split()  # noqa: SIM905
)
"""These modules make others importable that lie nowhere on the path."""

BUNDLES = {"ray": "thirdparty_files"}
"""Each of these modules puts a folder of its own at the head of the path."""

_PROVIDERS = {
    "absl": "absl-py",
    "attr": "attrs",
    "Bio": "biopython",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "distutils": "setuptools",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "fitz": "pymupdf",
    "git": "gitpython",
    "google.protobuf": "protobuf",
    "google": "protobuf",
    "grpc": "grpcio",
    "hydra": "hydra-core",
    "jwt": "pyjwt",
    "lightning_fabric": "lightning-fabric",
    "mpl_toolkits": "matplotlib",
    "open_clip": "open-clip-torch",
    "OpenGL": "pyopengl",
    "PIL": "pillow",
    "pkg_resources": "setuptools",
    "pynvml": "nvidia-ml-py",
    "pywt": "pywavelets",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "tree": "dm-tree",
    "umap": "umap-learn",
    "whisper": "openai-whisper",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}
"""These modules come from a package of another name."""
NOT_ON_PYPI = {
    "apex": "https://github.com/NVIDIA/apex",
    "clip": "https://github.com/openai/CLIP",
    "detectron2": "https://github.com/facebookresearch/detectron2",
}
"""PyPI has nothing, or something unrelated, under these modules' names."""

_ADDED = {"3.9": "graphlib zoneinfo", "3.11": "tomllib", "3.14": "annotationlib compression"}
_REMOVED = {
    "3.10": "formatter parser symbol",
    "3.11": "binhex",
    "3.12": "asynchat asyncore distutils imp smtpd",
    "3.13": "aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap msilib nis nntplib "
    "ossaudiodev pipes sndhdr spwd sunau telnetlib uu xdrlib",
}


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


def provider_of(module: str) -> str:
    """Name the package that usually provides a module."""
    top = module.partition(".")[0]
    named = _PROVIDERS.get(".".join(module.split(".")[:2]))
    return named or package_name(module if top == "google" else _PROVIDERS.get(top, top))


def standard_modules(python: Version) -> frozenset[str]:
    """List a Python's standard library, from that of the Python which runs envlock."""
    names = {*sys.stdlib_module_names, "__main__", "test"}
    for table, is_added in ((_ADDED, True), (_REMOVED, False)):
        for release, changed in table.items():
            if (python >= Version.parse(release)) == is_added:
                names.update(changed.split())
            else:
                names.difference_update(changed.split())
    return frozenset(names)


def python_without(module: str) -> str:
    """Return the release of Python that dropped a module, or nothing."""
    return next((release for release, names in _REMOVED.items() if module in names.split()), "")


def last_with(name: str) -> tuple[str, str] | None:
    """Return the package that dropped a module or a name, and the first release without it."""
    rows = read_table("dropped")
    return next(((row["package"], row["release"]) for row in rows if row["name"] == name), None)


def companion_release(package: str, torch: str) -> str:
    """Return the release of torchvision or torchaudio that goes with PyTorch 2.1 or later."""
    if not (found := re.fullmatch(r"2\.([1-9]\d?)(\.\d+(\+\w[\w.]*)?)", torch)):
        return ""
    starts = {"torchvision": f"0.{int(found[1]) + 15}"}
    if int(found[1]) <= _LAST_PAIRED_TORCHAUDIO:
        starts["torchaudio"] = f"2.{found[1]}"
    return starts[package] + found[2] if package in starts else ""
