"""These tables say where a module comes from: which package, or which releases of Python."""

import re
import sys
from string import ascii_lowercase

from envlock.knowledge.tables import read_table, version_in
from envlock.model.facts.python import in_stack, package_name
from envlock.model.values import Version

PATH_CHANGERS = frozenset(
    """autoroot autorootcwd bpy clr hy import_ipynb isaacgym isaaclab isaacsim maturin_import_hook
    omni pyrootutils pyximport rootutils""".split()  # noqa: SIM905
)
"""These modules make others importable that lie nowhere on the path."""

LOADED_AT_START = frozenset(
    """__main__ _collections_abc _sitebuiltins abc codecs encodings genericpath io ntpath os
    posixpath runpy site stat sys time zipimport""".split()  # noqa: SIM905
)
"""Python loads these before any script, or holds them inside itself, so no file hides them."""
LOADED_BY_HOOKS = frozenset(
    """collections contextlib copyreg enum fnmatch functools glob importlib ipaddress keyword
    operator pathlib re reprlib threading types urllib warnings""".split()  # noqa: SIM905
)
"""The `.pth` files of editable installs and namespace packages may load these before the script."""
LASTING_NAMES = {
    "argparse": "ArgumentParser Namespace",
    "copy": "copy deepcopy",
    "csv": "DictReader DictWriter reader writer",
    "json": "JSONDecoder JSONEncoder dump dumps load loads",
    "logging": "DEBUG ERROR INFO WARNING Filter Formatter Handler Logger NullHandler StreamHandler "
    "basicConfig getLogger",
    "pickle": "Pickler Unpickler dump dumps load loads",
    "queue": "Empty LifoQueue Queue",
    "random": "Random choice randint random sample seed shuffle",
    "string": "Formatter Template ascii_letters ascii_lowercase digits punctuation",
    "tokenize": "TokenInfo generate_tokens open tokenize",
}
"""Every Python 3 in use has these names, so a module that lacks one is not Python's own."""

BUNDLES = {"ray": "thirdparty_files"}
"""Each of these modules puts a folder of its own at the head of the path."""

_PROVIDERS = {
    "absl": "absl-py",
    "attr": "attrs",
    "Bio": "biopython",
    "bs4": "beautifulsoup4",
    "causal_conv1d_cuda": "causal-conv1d",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "distutils": "setuptools",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "fitz": "pymupdf",
    "flash_attn_2_cuda": "flash-attn",
    "flash_attn_cuda": "flash-attn",
    "git": "gitpython",
    "google.protobuf": "protobuf",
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
    "pytorch": "torch",
    "pywt": "pywavelets",
    "selective_scan_cuda": "mamba-ssm",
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
_BUILD = re.compile(r"-(?:headless|contrib|binary|cpu|gpu|rocm|cuda\d*x?|cu\d+)\b")
_WELL_KNOWN = frozenset(
    """albumentations auto-gptq autoawq av cython datasets diffusers einops fairscale fastapi
    flashinfer fsspec gradio gym gymnasium h5py httpx huggingface-hub jinja2 librosa llvmlite
    markupsafe matplotlib megatron mmdet mmengine mmseg omegaconf onnx openai optimum packaging
    paddle paddlepaddle pandas peft pyarrow pydantic pydantic-core python ray safetensors
    sentence-transformers sentencepiece sglang spacy sympy tensorboard tensorflow-probability
    tf-keras tiktoken timm tokenizers torchcodec torchdata torchmetrics torchtext trl
    typing-extensions ultralytics unsloth urllib3 wandb werkzeug""".split()  # noqa: SIM905
)
"""With the ML stack and the providers, these are packages wherever a message names them."""
_MISSPELT_LENGTHS = range(5, 30)
"""Shorter names of real packages often differ by one letter."""
_SHARED = ("google", "google.cloud", "azure", "azure.storage", "nvidia")
"""Each part of these namespaces comes from a package that is named after it."""
NOT_ON_PYPI = {
    "apex": "https://github.com/NVIDIA/apex",
    "clip": "https://github.com/openai/CLIP",
    "detectron2": "https://github.com/facebookresearch/detectron2",
}
"""PyPI has nothing, or something unrelated, under these modules' names."""

_ADDED = {"3.9": "graphlib zoneinfo", "3.11": "tomllib", "3.14": "annotationlib compression"}
_REMOVED = {
    "3.0": "ConfigParser Queue StringIO Tkinter cPickle cStringIO httplib urllib2 urlparse",
    "3.10": "formatter parser symbol",
    "3.11": "binhex",
    "3.12": "asynchat asyncore distutils imp smtpd",
    "3.13": "aifc audioop cgi cgitb chunk crypt imghdr lib2to3 mailcap msilib nis nntplib "
    "ossaudiodev pipes sndhdr spwd sunau telnetlib uu xdrlib",
}


def provider_of(module: str) -> str:
    """Name the package that usually provides a module."""
    top = module.partition(".")[0]
    return package_name(
        _PROVIDERS.get(module, module if top in _SHARED else _PROVIDERS.get(top, top))
    )


def may_provide(package: str, module: str) -> bool:
    """Say whether a package is a module's usual provider, or another build of that."""
    return _BUILD.sub("", package) == _BUILD.sub("", provider_of(module))


def is_well_known(package: str) -> bool:
    return package in _WELL_KNOWN or in_stack(package) or package in _PROVIDERS.values()


def is_well_known_module(module: str) -> bool:
    return is_well_known(provider_of(module))


def misspelling_of(module: str) -> str:
    """Name the well-known module that differs from this by one slip of the keys, if any does."""
    if len(module) not in _MISSPELT_LENGTHS or is_well_known_module(module):
        return ""
    slips: set[str] = set()
    for at in range(len(module)):
        head, tail = module[:at], module[at:]
        slips |= {head + tail[1:], head + tail[1:2] + tail[0] + tail[2:]}
        slips |= {head + key + rest for key in ascii_lowercase for rest in (tail, tail[1:])}
    return min((slip for slip in slips if is_well_known_module(slip)), default="")


def is_dropped(name: str) -> bool:
    """Say whether a release of its package has removed a module or a name."""
    return any(row["name"] == name for row in read_table("dropped"))


def whole_name(missing: str, imported: str) -> str:
    """Lengthen the name of a missing namespace, as `google`, to that of the imported part."""
    while missing in _SHARED and imported.startswith(f"{missing}."):
        missing = ".".join(imported.split(".")[: missing.count(".") + 2])
    return missing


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


def python_change(module: str) -> tuple[str, str] | None:
    """Say whether Python `added` or `dropped` a module, and in which release."""
    for verb, table in (("added", _ADDED), ("dropped", _REMOVED)):
        for release, names in table.items():
            if module in names.split():
                return verb, release
    return None


def last_with(name: str, python: Version | None) -> str:
    """Return the requirement for the releases that have a name, if this Python can have one."""
    for row in read_table("dropped"):
        limit = version_in(row, "no_wheels_from_python")
        if row["name"] == name and not (python and limit and python >= limit):
            return f"{row['package']}<{row['release']}"
    return ""
