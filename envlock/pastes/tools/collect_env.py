"""The `collect_env` reader takes the forms of PyTorch, vLLM, detectron2 and OpenMMLab."""

import re
from collections.abc import Iterator

from envlock.model.binaries import Binary
from envlock.model.facts.driver import DRIVER_VERSION
from envlock.model.facts.frameworks import CUDNN_VERSION, TORCH
from envlock.model.facts.gpu import GPU_GFX
from envlock.model.facts.host import (
    CPU_ARCH,
    GCC_VERSION,
    GLIBC_VERSION,
    OS_SYSTEM,
    TOOLKIT_VERSION,
)
from envlock.model.facts.python import PYTHON_VERSION, package
from envlock.model.values import Version
from envlock.pastes.gpus import gpu
from envlock.pastes.paste import Claims, GpuList, Paste, Rank
from envlock.pastes.patterns import DOTTED, DRIVER, GFX, TAGGED
from envlock.pastes.tools.system import PLATFORMS, add_system

_IS = " ?: "
_NONE = "None|N/A|Could not collect"


def read(paste: Paste) -> None:
    versions = paste.find("pytorch version", rf"\bPyTorch version{_IS}({TAGGED})")
    for hit in versions:
        paste.host.add(TORCH.version, hit[1], hit)
    paste.state("python version", rf"\bPython version{_IS}({DOTTED})", PYTHON_VERSION)
    paste.state("libc version", rf"\bLibc version{_IS}glibc-({DOTTED})", GLIBC_VERSION)
    gcc = rf"\bGCC version{_IS}(?:\(.{{1,80}}?\) )?({DOTTED}).{{0,60}}?(?=$| C)"
    paste.state("gcc version", gcc, GCC_VERSION)
    # The line's name misleads: it comes from `nvcc --version`.
    paste.state("cuda runtime version", rf"\bCUDA runtime version{_IS}({DOTTED})", TOOLKIT_VERSION)
    paste.state("nvidia driver version", rf"\bNvidia driver version{_IS}({DRIVER})", DRIVER_VERSION)
    available = rf"\bIs CUDA available{_IS}(True|Yes|False|No)\b"
    paste.state("is cuda available", available, TORCH.cuda_available, convert=_is_yes)
    system = rf"\bOS{_IS}([^\n:]{{3,80}}?)(?: \((\w+)\))?\s(?=GCC version)"
    for hit in paste.text.find("os:|os :", system):
        add_system(paste, hit, hit[1])
        paste.host.add(CPU_ARCH, hit[2] if re.search(r"\d", hit[2]) else "", hit)
    _build(paste, has_torch=bool(versions))
    _gpus(paste)
    _cudnn(paste, is_wheel=any(re.search(r"\+(cu|cpu|rocm)", hit[1]) for hit in versions))
    _detectron(paste)


def _is_yes(answer: str) -> bool:
    return answer in ("True", "Yes")


def _build(paste: Paste, *, has_torch: bool) -> None:
    pattern = (
        rf"\bCUDA used to build PyTorch{_IS}(?:({DOTTED})|{_NONE})"
        rf"(?:\sROCM used to build PyTorch{_IS}(?:({DOTTED})|{_NONE}))?"
    )
    for hit in paste.find("used to build pytorch", pattern):
        # Without torch every line says `N/A`; so does this one in a ROCm build that is cut off.
        if hit[1] or hit[2] or (has_torch and "PyTorch: N/A" not in hit[0][:31]):
            paste.host.add(TORCH.cuda, hit[1] or None, hit)
            paste.host.add(TORCH.hip, hit[2] or None, hit)


def _gpus(paste: Paste) -> None:
    pattern = r"\bGPU models and configuration ?:\s((?s:.{1,690}?))(?:(Nvidia driver version)|\Z)"
    for section in paste.text.find("gpu models and configuration", pattern)[:1]:
        if amd := re.match(rf"(.{{3,60}}?) \(({GFX})", section[1]):
            device = gpu(paste, section, amd[1])
            device.add(GPU_GFX, amd[2], section)
            paste.gpu_lists.append(GpuList([device]))
            paste.take(section.start, section.end)
            continue
        line = r"\bGPU (\d{1,2}): ([A-Za-z][^:\n]{1,60}?)(?=$| GPU \d+:| Nvidia driver| MIG )"
        rows = paste.text.within(section.start, section.end, line)
        is_whole = section[2] and rows and len(rows) == int(rows[-1][1]) + 1
        for row in rows:
            paste.take(row.start, row.end)
        devices = [gpu(paste, row, row[2]) for row in rows]
        is_whole = is_whole and "MIG " not in section[1]
        paste.gpu_lists.append(GpuList(devices, section if is_whole else None))


def _cudnn(paste: Paste, *, is_wheel: bool) -> None:
    """Read cuDNN if only one copy is listed, unless PyTorch is a wheel, which brings its own."""
    hits = paste.find(
        "libcudnn.", rf"^(?:cuDNN version{_IS})?/\S{{0,200}}/libcudnn\.so\.(\d+\.\d+\.\d+)$"
    )
    if len({hit[1] for hit in hits}) == 1 and not is_wheel:
        paste.host.add(CUDNN_VERSION, hits[0][1], hits[0], Rank.HINT)


def _detectron(paste: Paste) -> None:
    platforms = paste.find("sys.platform", r"\bsys\.platform:? (linux|win32|darwin)")
    for hit in platforms:
        paste.host.add(OS_SYSTEM, PLATFORMS[hit[1]], hit)
    extensions = [
        *_extension(paste, "detectron2", r"(?:Detectron2 CUDA Compiler|CUDA compiler)"),
        *_extension(paste, "mmcv", r"(?:MMCV|MMDetection\w*) CUDA Compiler:"),
    ]
    paste.binaries += extensions
    if not platforms and not extensions:
        return
    paste.state("python", rf"^Python:? ({DOTTED}) [(|].*", PYTHON_VERSION)
    paste.state("pytorch", rf"^PyTorch:? ({TAGGED})(?: @.*)?$", TORCH.version)
    paste.state("driver version", rf"^Driver version ({DRIVER})", DRIVER_VERSION)
    paste.state("gcc: ", rf"^GCC: \S*(?:gcc|cc) \(.{{1,80}}?\) ({DOTTED}).*", GCC_VERSION)
    for name in ("torchvision", "numpy", "detectron2", "mmcv"):
        paste.state(name, rf"(?i)^{name}:? ({TAGGED})(?: @.*)?$", package(name))
    available = r"^(?:GPU|CUDA) available:? (True|Yes|False|No)\b"
    paste.state(" available", available, TORCH.cuda_available, convert=_is_yes)
    # The compiler that built the extension is not the gcc on PATH.
    paste.exclude_from_prose("compiler", r"^(?:\w+ )?Compiler:? (?:GCC|clang|MSVC) .*")
    _detectron_gpus(paste)


def _detectron_gpus(paste: Paste) -> None:
    devices: dict[int, Claims] = {}
    pattern = r"^GPU (\d{1,2}(?:,\d{1,2}){0,63}):? ([A-Z][^\n:]{1,60}?)(?: \(arch=(\d+\.\d)\))?$"
    rows = paste.find("gpu ", pattern)
    for row in rows:
        for index in row[1].split(","):
            devices.setdefault(int(index), gpu(paste, row, row[2], row[3]))
    after = paste.text.body[rows[-1].end : rows[-1].end + 20] if rows else ""
    is_whole = re.match(r"\n(?:CUDA_HOME|ROCM_HOME|Driver version|numpy_r)", after)
    is_whole = is_whole if sorted(devices) == list(range(len(devices))) else None
    in_order = [devices[index] for index in sorted(devices)]
    paste.gpu_lists.append(GpuList(in_order, rows[-1] if is_whole else None))


def _extension(paste: Paste, name: str, compiler: str) -> Iterator[Binary]:
    pattern = rf"^{compiler} (?:(?:CUDA )?({DOTTED})|(not available))$"
    compilers = paste.find("cuda compiler", pattern)
    flags = paste.find(
        f"{name} arch flags", rf"^{name} arch flags ((?:sm_)?\d[\dsm_., ]{{0,200}})$"
    )
    if not compilers and not flags:
        return
    numbers = re.findall(r"\d+", flags[0][1].replace(".", "")) if flags else []
    toolkit = compilers[0][1] if compilers else ""
    yield Binary(
        f"{name}'s extension",
        role="extension",
        package=name,
        sass=tuple(f"sm_{number}" for number in numbers),
        toolkit=Version.parse(toolkit) if toolkit else None,
        uses_gpu=not (compilers and compilers[0][2]),
        # The table lists machine code only, and there may be PTX beside it.
        opaque=True,
    )
