"""The log reader takes the lines in which other programs announce their GPU and libraries."""

from envlock.knowledge import cards
from envlock.model.facts.driver import DRIVER_CUDA
from envlock.model.facts.frameworks import CUDNN_VERSION, NCCL_VERSION, TORCH
from envlock.model.facts.gpu import GPU_COUNT, GPU_NAME
from envlock.model.facts.host import OCTAVE_VERSION, TOOLKIT_VERSION
from envlock.model.facts.python import PYTHON_VERSION
from envlock.pastes.gpus import list_gpus
from envlock.pastes.paste import Claims, Paste, Rank
from envlock.pastes.patterns import (
    CAPABILITY,
    CARD_NAME,
    DOTTED,
    GFX,
    INDEX,
    TAGGED,
    cuda_number,
    cudnn_number,
)

_DEVICES = {
    "llama.cpp": (
        "compute capability",
        rf"Device {INDEX}: {CARD_NAME}, compute capability {CAPABILITY}",
    ),
    "llama.cpp on ROCm": (", gfx", rf"Device {INDEX}: {CARD_NAME}, (?P<gfx>{GFX})"),
    "CUDA samples": (
        "with compute",
        rf'Device {INDEX}: "{CARD_NAME}" with compute capability {CAPABILITY}',
    ),
    "nccl-tests": (" pid ", rf"Rank {INDEX} .{{0,90}}? device \d+ \[[\w:]+\] {CARD_NAME}$"),
    "Ultralytics": ("mib)|mb)", rf"CUDA:{INDEX} \({CARD_NAME}, (?P<memory>\d+MiB)?[\d.]*(?:MB)?\)"),
    "Theano": ("using gpu device", rf"Using gpu device {INDEX}: {CARD_NAME}(?: \(|$)"),
    "Theano's gpuarray": ("mapped name", rf"to device cuda(?P<index>\d*): {CARD_NAME}(?: \(|$)"),
    "Darknet": (
        "compute_capability = ",
        rf"(?:{INDEX} : )?compute_capability = (?P<major>\d{{1,2}})(?P<minor>\d)0, "
        rf"cudnn_half = \d, GPU: {CARD_NAME}$",
    ),
    "Ollama": (
        "inference compute",
        rf"id=(?P<index>\S+) .{{0,60}}?compute=(?:{CAPABILITY}|(?P<gfx>{GFX})) .{{0,60}}?"
        rf'(?:name|description)="{CARD_NAME}"',
    ),
    "Triton": (
        "triton gpu compiler",
        rf"Found {CARD_NAME} which is too old(?:.{{0,200}}? is of CUDA capability {CAPABILITY})?",
    ),
    "vLLM": (
        "has compute capability",
        rf"Your {CARD_NAME} GPU has compute capability {CAPABILITY}",
    ),
    "CuPy": (
        " name :",
        rf"^Device {INDEX} Name : {CARD_NAME}$"
        r"(?:\nDevice \d+ Compute Capability : (?P<major>\d{1,2})(?P<minor>\d)$)?",
    ),
    "Numba": ("supported", rf"^id {INDEX} b?'{CARD_NAME}' \[(?:NOT )?SUPPORTED"),
    "ComfyUI": ("cuda:", rf"(?:Device|Name): cuda:{INDEX} {CARD_NAME}(?: : \w+)?$"),
    "cuda_memtest": (
        "device name=",
        rf"Device name={CARD_NAME}, global memory size=(?P<memory>\d+)",
    ),
    "Caffe": ("gpu ", rf"^GPU {INDEX}: {CARD_NAME}$"),
}
_NAMELESS = {
    "Paddle": (
        "note: device",
        r"NOTE: device: \d+, (?:GPU Compute|CUDA) Capability: (?P<major>\d{1,2})\.?(?P<minor>\d),",
    ),
    "bitsandbytes": (
        "highest compute",
        r"Highest [Cc]ompute [Cc]apability(?: among GPUs detected)?: "
        r"\(?(?P<major>\d+)(?:\.|, )(?P<minor>\d)",
    ),
    "rocBLAS": ("for gpu arch", rf"for GPU arch ?: (?P<gfx>{GFX})"),
}


def read(paste: Paste) -> None:
    for cues, pattern in _DEVICES.values():
        gpu_list = list_gpus(paste, paste.find(cues, pattern))
        gpu_list.devices = [device for device in gpu_list.devices if _is_card(device)]
    for cues, pattern in _NAMELESS.values():
        list_gpus(paste, paste.find(cues, pattern)[:1])
    paste.state("nccl version", rf"NCCL version ({DOTTED})(?:\+\S*)?", NCCL_VERSION)
    paste.state("torch-", rf"Python-({DOTTED}) torch-({TAGGED})", PYTHON_VERSION, TORCH.version)
    paste.state("python ", rf"^Python ({DOTTED})(?:$| [(|].*)", PYTHON_VERSION, rank=Rank.LIST)
    paste.state("gnu octave", rf"GNU Octave,? [Vv]ersion:? ({DOTTED})", OCTAVE_VERSION)
    loaded = r"(?:loaded CuDNN is version: |cuDNN compiled \(\d+\) and runtime \()(\d{4,5})\b"
    paste.state("loaded cudnn is|cudnn compiled", loaded, CUDNN_VERSION, convert=cudnn_number)
    _drivers_cuda(paste)
    _darknet(paste)
    counted = r"(?:found ([1-9]\d?) (?:CUDA|ROCm) devices|Num GPUs Available: ([1-9]\d?)$)"
    paste.state(" devices|num gpus available", counted, GPU_COUNT, GPU_COUNT, rank=Rank.LIST)
    for hit in paste.find("gpu available", r"GPU available: True(?: \(cuda\))?, used: True")[:1]:
        paste.host.add(TORCH.cuda_available, True, hit, Rank.LIST)
    # bitsandbytes names the CUDA of whichever runtime it found, which is no toolkit.
    paste.exclude_from_prose("cuda setup|cuda_setup", r"CUDA[ _]SETUP: (?!Highest).*")


def _drivers_cuda(paste: Paste) -> None:
    numbered = r"(?:cudaDriverVersion|CUDA Driver Version :) (\d{4,5})\b"
    paste.state("cudadriverversion|cuda driver version", numbered, DRIVER_CUDA, convert=cuda_number)
    paste.state("driver api", rf"Driver API Version: ({DOTTED}), Runtime API .*", DRIVER_CUDA)
    dotted = r"(?:CUDA driver version: |(?i:library=cuda) .{0,200}?driver=)(1?\d\.\d)\b(?!\.\d)"
    paste.state("cuda driver version|inference compute", dotted, DRIVER_CUDA, rank=Rank.LIST)


def _darknet(paste: Paste) -> None:
    """Read Darknet's banner. It is built where it runs, so its runtime is the toolkit's."""
    pattern = (
        rf"CUDA-version: (\d{{4,5}}) \((\d{{4,5}})\)(?:.{{0,80}}?cuDNN: ({DOTTED}))?"
        r"(?:.{0,80}?GPU count: ([1-9]\d?))?"
    )
    for hit in paste.find("cuda-version", pattern):
        paste.host.add(TOOLKIT_VERSION, cuda_number(hit[1]), hit, Rank.LIST)
        paste.host.add(DRIVER_CUDA, cuda_number(hit[2]), hit)
        paste.host.add(CUDNN_VERSION, hit[3], hit, Rank.LIST)
        paste.host.add(GPU_COUNT, hit[4], hit, Rank.LIST)


def _is_card(device: Claims) -> bool:
    return bool(cards.vendor(device.value(GPU_NAME) or ""))
