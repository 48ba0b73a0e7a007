"""PyTorch publishes several builds of each release on its own index."""

import re
from functools import partial
from pathlib import Path

from envlock.knowledge import frameworks as common
from envlock.knowledge.frameworks import Files, FrameworkSpec, Installed, Stated
from envlock.knowledge.published import pip_wheels
from envlock.model.binaries import Binary
from envlock.model.facts import Fact
from envlock.model.facts.frameworks import TORCH
from envlock.model.installs import PYTORCH_INDEX, build_tag
from envlock.model.values import Unknown, Version

# Libraries that torch loads only on demand, such as libtorch_cuda_linalg, hold fewer architectures.
_CUDA_FILES = ("libtorch_cuda.so", "torch_cuda.dll", "libtorch.so", "torch.dll")
_SPLIT_CUDA_FILES = ("libtorch_cuda_cu.so", "torch_cuda_cu.dll")
_HIP_FILES = ("libtorch_hip.so", "torch_hip.dll")
_ASSIGNED = r"^{}\s*(?::[^=\n]+)?="


def tagged_build(version: Version) -> dict[Fact[Version], str | None]:
    """Return what the tag of PyTorch's version says of its build. None means absent."""
    tag = build_tag(version)
    if not (tag.cuda or tag.hip or tag.device == "cpu"):
        return {}
    built = ((TORCH.cuda, tag.cuda), (TORCH.hip, tag.hip))
    return {fact: str(value) if value else None for fact, value in built}


def conda_build(build: str) -> dict[Fact[Version], str | None]:
    """Return the same of conda's build string, such as `py3.9_cuda11.3_cudnn8.2.0_0`."""
    if not (built := re.search(r"cuda(\d+)\.?(\d)(?!\d)|cpu", build)):
        return {}
    return {TORCH.cuda: f"{built[1]}.{built[2]}" if built[1] else None, TORCH.hip: None}


def _read(files: Files, folder: Path) -> Installed:
    metadata, text = files.metadata("torch"), files.text(folder / "version.py")
    version = common.first_known(_setting("__version__", text), metadata.version)
    if not re.search(_ASSIGNED.format("cuda"), text, re.MULTILINE):
        return Installed.unknown(version, Unknown("cannot read version.py"))
    cuda, hip = _setting("cuda", text), _setting("hip", text)
    loaded = files.glob("lib/libtorch_global_deps.so", folder)
    preloaded = (folder / "lib", *files.glob(common.NVIDIA_WHEELS))
    if cuda is None and hip is None:
        return Installed(version, loaded=loaded, preloaded=preloaded)
    names = _HIP_FILES if cuda is None else _SPLIT_CUDA_FILES + _CUDA_FILES
    # conda keeps the libraries in the environment's own folder.
    binary = files.binary(root / "lib" / name for root in (folder, files.prefix) for name in names)
    cudnn = nccl = None
    if cuda is not None:
        header = files.text(folder / "include/caffe2/core/macros.h")
        stated = common.version_after('"CUDNN_VERSION",', header)
        cudnn = common.first_known(stated, metadata.requires("cudnn"))
        nccl = metadata.requires("nccl")
    archs = _archs(files, binary)
    return Installed(version, cuda, hip, archs, cudnn, nccl, binary, loaded, preloaded)


def _setting(name: str, text: str) -> Stated:
    assigned = _ASSIGNED.format(name)
    is_set = re.search(rf"{assigned}(?!\s*None\b)", text, re.MULTILINE)
    return common.version_after(assigned, text) if is_set else None


def _archs(files: Files, binary: Binary | None) -> tuple[str, ...] | Unknown:
    """Return the list that torch itself reports. A few kernels are built for more GPUs."""
    held = common.archs_in(binary)
    if binary is None or isinstance(held, Unknown) or len(binary.sass) < 2:
        return held
    name = "torch_python.dll" if binary.path.endswith(".dll") else "libtorch_python.so"
    listed = files.string(Path(binary.path).with_name(name), f"{binary.sass[0]} ").split()
    return tuple(listed) if listed and set(listed) <= set(held) else held


SPEC = FrameworkSpec(
    _read,
    requirement=lambda wheel: f"torch=={wheel.version.first(2)}.*",
    provided_by=("torch",),
    gpu_package=lambda release: "torch",
    wheels=partial(pip_wheels, "torch"),
    index_url=PYTORCH_INDEX,
    companions=("torchvision", "torchaudio"),
    cpu_arch="x86_64",
    listed_as="torch|pytorch",
    cuda_packages=r"nvidia-cuda-runtime(?:-cu\d+)?|pytorch-cuda",
    other_accelerators=("torch-xla", "torch-directml", "torch-npu", "intel-extension-for-pytorch"),
    libraries=("libtorch", "libc10", "torch", "c10"),
    own_libraries=("libtorch.", "libtorch_", "libc10"),
    symbols=r"_Z(T[ISV])?NK?(3c10|2at|5torch|6caffe2)|aoti_torch_",
    base_library="libc10.so",
    arch_variable="TORCH_CUDA_ARCH_LIST",
    gfx_variable="PYTORCH_ROCM_ARCH",
    pins_cudnn=True,
)
