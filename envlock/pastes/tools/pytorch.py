"""The PyTorch reader takes its warnings, its build summary, and answers at the prompt."""

import re

from envlock.model.facts.driver import DRIVER_CUDA
from envlock.model.facts.frameworks import CUDNN_VERSION, TORCH
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.facts.host import TOOLKIT_VERSION
from envlock.model.facts.python import PYTHON_VERSION
from envlock.pastes.gpus import list_gpus
from envlock.pastes.paste import Paste, Rank
from envlock.pastes.patterns import DOTTED, TAGGED, cuda_number, cudnn_number

_ARCH = r"(?:(?:sm|compute)_\d{2,3}[af]?|gfx[\da-f]{3,4})\b"
_ANSWER = r"\)?(?: ?(?::|==?|->|is|returns) ?|\n(?:Out\[\d+\]: )?| )['\"]?"
_CARD = r"(?:NVIDIA|GeForce|Tesla|Quadro|TITAN|GRID|Graphics|RTX|[A-Z]\d{1,3}\b)[\w ().-]{0,50}?"


def read(paste: Paste) -> None:
    _built_with(paste)
    _capability_warnings(paste)
    _version_complaints(paste)
    _prompt(paste)


def _built_with(paste: Paste) -> None:
    paste.exclude_from_prose("built with:", rf"PyTorch built with:\s(?:- )?(?:GCC {DOTTED})?")
    paste.exclude_from_prose("build settings", r"Build settings: .*")
    paste.state("cuda runtime", rf"^CUDA Runtime ({DOTTED})$", TORCH.cuda)
    paste.state("hip runtime", rf"^HIP Runtime ({DOTTED})$", TORCH.hip)
    cudnn = rf"^CuDNN ({DOTTED})(?: \(built against CUDA [\d.]+\))?(?=\n(?:Magma|Buil))"
    paste.state("cudnn ", cudnn, CUDNN_VERSION)
    paste.exclude_from_prose("built with cudnn", rf"^Built with CuDNN {DOTTED}")
    # Unless another line follows, the list may be cut short, and would then reject wrongly.
    flags = r"NVCC architecture flags: (\S+)(?=\n(?:CuDNN|Magma|Build))"
    for hit in paste.find("nvcc architecture flags", flags):
        paste.host.add(TORCH.archs, re.findall(rf"code=({_ARCH})", hit[1]) or "", hit)


def _capability_warnings(paste: Paste) -> None:
    pattern = (
        r"Found GPU ?(?P<index>\d+) (?P<name>.{2,60}?) which is of (?:cuda|compute) capability"
        r" (?:\(CC\) )?(?P<cc>\d+\.\d)"
    )
    list_gpus(paste, paste.find("which is of c", pattern, wrapped=True))
    pattern = rf"(?P<name>{_CARD}) with CUDA capability sm_(?P<major>\d{{1,2}})(?P<minor>\d)\b"
    list_gpus(paste, paste.find("with cuda capability", pattern, wrapped=True))
    pattern = rf"install supports CUDA capabilities ((?:{_ARCH} ?){{1,40}})\."
    paste.state("supports cuda capabilities", pattern, TORCH.archs, wrapped=True)


def _version_complaints(paste: Paste) -> None:
    too_old = r"too old \(found version (\d{4,5})\)"
    paste.state("found version", too_old, DRIVER_CUDA, wrapped=True, convert=cuda_number)
    detected = rf"detected CUDA version \(({DOTTED})\) .{{9,80}}? PyTorch \(({DOTTED})\)"
    paste.state("detected cuda version", detected, TOOLKIT_VERSION, TORCH.cuda, wrapped=True)
    installed = rf"Installed CUDA version ({DOTTED}) does not match .{{9,50}}? with ({DOTTED})"
    paste.state("installed cuda version", installed, TOOLKIT_VERSION, TORCH.cuda, wrapped=True)
    has_cuda = "has CUDA [Vv]ersion[= ]"
    both = rf"PyTorch {has_cuda}({DOTTED})(?:.{{1,30}}{has_cuda}[\d.]+)?"
    paste.state("has cuda", both, TORCH.cuda, wrapped=True)
    compiled = rf"Py[Tt]orch binaries were compiled with Cuda ({DOTTED})"
    paste.state("binaries were compiled", compiled, TORCH.cuda, wrapped=True)
    # xFormers names the versions that it was built for first.
    for name, fact in (("PyTorch", TORCH.version), ("Python", PYTHON_VERSION)):
        pattern = rf"{name} \S+ (?:with CUDA \w+ )?\(you have ({TAGGED})\)"
        paste.state("(you have", pattern, fact)
    number = r"(\(\d+, \d+, \d+\)|\d{4,6})"
    pair = rf"compiled against {number} but (?:found runtime version|link(?:ed)? against) {number}"
    paste.state("against", pair, TORCH.cudnn, CUDNN_VERSION, wrapped=True, convert=cudnn_number)


def _prompt(paste: Paste) -> None:
    paste.state("torch version .", rf"^torch version \.+ ({TAGGED})", TORCH.version)
    paste.state("torch.", rf"torch\.(?:__version__|version){_ANSWER}({TAGGED})", TORCH.version)
    paste.state("torch.version.cuda", rf"torch\.version\.cuda{_ANSWER}({DOTTED})", TORCH.cuda)
    paste.state("torch.version.hip", rf"torch\.version\.hip{_ANSWER}({DOTTED})", TORCH.hip)
    for hit in paste.find("torch.version.cuda", rf"torch\.version\.cuda{_ANSWER}None$"):
        paste.host.add(TORCH.cuda, None, hit, Rank.LIST)
    # In people's own scripts, the version after this line is `torch.version.cuda`, or the driver's.
    ambiguous = rf"(?i)^CUDA available: True\nCUDA version: {DOTTED}$"
    paste.exclude_from_prose("cuda available", ambiguous)
    for hit in paste.find("is_available()", rf"torch\.cuda\.is_available\(\){_ANSWER}(True|False)"):
        paste.host.add(TORCH.cuda_available, hit[1] == "True", hit, Rank.LIST)
    count = rf"cuda\.device_count\(\){_ANSWER}([1-9]\d?)$"
    paste.state("device_count()", count, GPU_COUNT, rank=Rank.LIST)
    cudnn = rf"cudnn\.version\(\){_ANSWER}(\d{{4,5}})\b"
    paste.state("cudnn.version()", cudnn, CUDNN_VERSION, convert=cudnn_number)
    archs = re.compile(_ARCH).findall
    pattern = rf"get_arch_list\(\)[^\[]{{0,80}}\[((?:'{_ARCH}',?\s?)+)\]"
    paste.state("get_arch_list", pattern, TORCH.archs, convert=archs)
    pattern = rf"^\[((?:'{_ARCH}',?\s?){{3,40}})\]$"
    paste.state("['sm_|['gfx", pattern, TORCH.archs, rank=Rank.LIST, convert=archs)
    pattern = rf"get_device_capability\(\w*\){_ANSWER}\((?P<major>\d+), (?P<minor>\d)\)"
    list_gpus(paste, paste.find("get_device_capability", pattern)[:1])
    fields = r"name='(?P<name>[^']{2,60})', major=(?P<major>\d+), minor=(?P<minor>\d)"
    list_gpus(paste, paste.find("_cudadeviceproperties", rf"_CudaDeviceProperties\({fields}"))
