"""The lines in which other programs announce their GPU and their libraries."""

from __future__ import annotations

from envlock.knowledge import cards
from envlock.model.facts.driver import DRIVER_CUDA
from envlock.model.facts.frameworks import CUDNN_VERSION, NCCL_VERSION, TORCH
from envlock.model.facts.gpu import GPU_COUNT, GPU_GFX, GPU_NAME
from envlock.model.facts.python import PYTHON_VERSION
from envlock.model.facts.tools import OCTAVE_VERSION, TOOLKIT_VERSION
from envlock.pastes.gpus import gpu, list_numbered
from envlock.pastes.paste import (
    DOTTED,
    GFX,
    TAGGED,
    Listing,
    Paste,
    Rank,
    cuda_number,
    cudnn_number,
)

_NAME = r"(?P<name>[A-Za-z][^,:\n]{1,60}?)"
_CC = r"(?P<cc>\d{1,2}\.\d)"
_DEVICES = {
    "llama.cpp": (
        "compute capability",
        rf"Device (?P<index>\d+): {_NAME}, compute capability {_CC}",
    ),
    "llama.cpp on ROCm": (", gfx", rf"Device (?P<index>\d+): {_NAME}, (?P<gfx>{GFX})"),
    "CUDA samples": (
        "with compute",
        rf'Device (?P<index>\d+): "{_NAME}" with compute capability {_CC}',
    ),
    "nccl-tests": (" pid ", rf"Rank (?P<index>\d+) .{{0,90}}? device \d+ \[[\w:]+\] {_NAME}$"),
    "Ultralytics": (
        "mib)|mb)",
        rf"CUDA:(?P<index>\d+) \({_NAME}, (?P<memory>\d+MiB)?[\d.]*(?:MB)?\)",
    ),
    "Theano": ("using gpu device", rf"Using gpu device (?P<index>\d+): {_NAME}(?: \(|$)"),
    "Theano's gpuarray": ("mapped name", rf"to device cuda(?P<index>\d*): {_NAME}(?: \(|$)"),
    "Darknet": (
        "compute_capability = ",
        r"(?:(?P<index>\d+) : )?compute_capability = (?P<major>\d{1,2})(?P<minor>\d)0, "
        rf"cudnn_half = \d, GPU: {_NAME}$",
    ),
    "Ollama": (
        "inference compute",
        rf"id=(?P<index>\S+) .{{0,60}}?compute=(?:{_CC}|(?P<gfx>{GFX})) .{{0,60}}?"
        rf'(?:name|description)="{_NAME}"',
    ),
    "Triton": (
        "triton gpu compiler",
        rf"Found {_NAME} which is too old(?:.{{0,200}}? is of CUDA capability {_CC})?",
    ),
    "vLLM": ("has compute capability", rf"Your {_NAME} GPU has compute capability {_CC}"),
    "CuPy": (
        " name :",
        rf"^Device (?P<index>\d+) Name : {_NAME}$"
        r"(?:\nDevice \d+ Compute Capability : (?P<major>\d{1,2})(?P<minor>\d)$)?",
    ),
    "Numba": ("supported", rf"^id (?P<index>\d+) b?'{_NAME}' \[(?:NOT )?SUPPORTED"),
    "ComfyUI": ("cuda:", rf"(?:Device|Name): cuda:(?P<index>\d+) {_NAME}(?: : \w+)?$"),
    "cuda_memtest": ("device name=", rf"Device name={_NAME}, global memory size=(?P<memory>\d+)"),
    "Caffe": ("gpu ", rf"^GPU (?P<index>\d+): {_NAME}$"),
}


def read(paste: Paste) -> None:
    # Darknet's issue form holds a sample log, which many reporters leave in.
    sample = r"screenshots with such information(?:\n.*){1,5}?GPU: GeForce RTX 2070$"
    for hit in paste.text.find("screenshots with such", sample):
        paste.text.leave_out(hit.start, hit.end - 1)
    for cues, pattern in _DEVICES.values():
        listing = list_numbered(paste, cues, pattern)
        listing.devices = [device for device in listing.devices if _is_card(device.value(GPU_NAME))]
    paste.state("nccl version", rf"NCCL version ({DOTTED})(?:\+\S*)?", NCCL_VERSION)
    paste.state("torch-", rf"Python-({DOTTED}) torch-({TAGGED})", PYTHON_VERSION, TORCH.version)
    paste.state("python ", rf"^Python ({DOTTED})(?:$| [(|].*)", PYTHON_VERSION, rank=Rank.LIST)
    paste.state("gnu octave", rf"GNU Octave,? [Vv]ersion:? ({DOTTED})", OCTAVE_VERSION)
    loaded = r"(?:loaded CuDNN is version: |cuDNN compiled \(\d+\) and runtime \()(\d{4,5})\b"
    for hit in paste.find("loaded cudnn is|cudnn compiled", loaded):
        paste.host.add(CUDNN_VERSION, cudnn_number(hit[1]), hit)
    _drivers_cuda(paste)
    _darknet(paste)
    _paddle(paste)
    counted = r"(?:found ([1-9]\d?) (?:CUDA|ROCm) devices|Num GPUs Available: ([1-9]\d?)$)"
    for hit in paste.find(" devices|num gpus available", counted):
        paste.host.add(GPU_COUNT, hit[1] or hit[2], hit, Rank.LIST)
    for hit in paste.find("gpu available", r"GPU available: True(?: \(cuda\))?, used: True")[:1]:
        paste.host.add(TORCH.cuda_available, True, hit, Rank.LIST)
    # bitsandbytes names the CUDA of whichever runtime it found, which is no toolkit.
    paste.find("cuda setup|cuda_setup", r"CUDA[ _]SETUP: (?!Highest).*")
    highest = r"Highest [Cc]ompute [Cc]apability(?: among GPUs detected)?: \(?(\d+)(?:\.|, )(\d)"
    for hit in paste.find("highest compute", highest)[:1]:
        paste.listings.append(Listing([gpu(paste, hit, "", f"{hit[1]}.{hit[2]}")]))
    for hit in paste.find("for gpu arch", rf"for GPU arch ?: ({GFX})")[:1]:
        device = gpu(paste, hit, "")
        device.add(GPU_GFX, hit[1], hit)
        paste.listings.append(Listing([device]))


def _drivers_cuda(paste: Paste) -> None:
    numbered = r"(?:cudaDriverVersion|CUDA Driver Version :) (\d{4,5})\b"
    for hit in paste.find("cudadriverversion|cuda driver version", numbered):
        paste.host.add(DRIVER_CUDA, cuda_number(hit[1]), hit)
    paste.state("driver api", rf"Driver API Version: ({DOTTED}), Runtime API .*", DRIVER_CUDA)
    dotted = r"(?:CUDA driver version: |(?i:library=cuda) .{0,200}?driver=)(1?\d\.\d)\b(?!\.\d)"
    paste.state("cuda driver version|inference compute", dotted, DRIVER_CUDA, rank=Rank.LIST)


def _darknet(paste: Paste) -> None:
    """It is built where it runs, so its runtime is the toolkit's."""
    pattern = (
        rf"CUDA-version: (\d{{4,5}}) \((\d{{4,5}})\)(?:.{{0,80}}?cuDNN: ({DOTTED}))?"
        r"(?:.{0,80}?GPU count: ([1-9]\d?))?"
    )
    for hit in paste.find("cuda-version", pattern):
        paste.host.add(TOOLKIT_VERSION, cuda_number(hit[1]), hit, Rank.LIST)
        paste.host.add(DRIVER_CUDA, cuda_number(hit[2]), hit)
        paste.host.add(CUDNN_VERSION, hit[3], hit, Rank.LIST)
        paste.host.add(GPU_COUNT, hit[4], hit, Rank.LIST)


def _paddle(paste: Paste) -> None:
    pattern = r"NOTE: device: \d+, (?:GPU Compute|CUDA) Capability: (\d{1,2})\.?(\d),"
    for hit in paste.find("note: device", pattern)[:1]:
        paste.listings.append(Listing([gpu(paste, hit, "", f"{hit[1]}.{hit[2]}")]))


def _is_card(name: str | None) -> bool:
    return bool(name and cards.vendor(name))
