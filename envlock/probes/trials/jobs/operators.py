"""Each job calls one compiled operator of the extension that it is named after."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def torchvision(device: str) -> None:
    torch, ops = _torch(device), import_module("torchvision.ops")
    boxes = torch.tensor([[0.0, 0.0, 2.0, 2.0], [0.0, 0.0, 2.0, 2.1]], device=device)
    ops.nms(boxes, torch.tensor([0.9, 0.8], device=device), 0.5).tolist()


def bitsandbytes(device: str) -> None:
    torch, functional = _torch(device), import_module("bitsandbytes.functional")
    functional.quantize_blockwise(torch.linspace(-1, 1, 4096, device=device))[0].tolist()


def flash_attn(device: str) -> None:
    torch = _torch(device)
    if torch.cuda.get_device_capability()[0] < 8:
        raise NotImplementedError("FlashAttention 2 needs compute capability 8.0")
    import_module("flash_attn").flash_attn_func(*_heads(torch, device)).tolist()


def xformers(device: str) -> None:
    torch = _torch(device)
    import_module("xformers.ops").memory_efficient_attention(*_heads(torch, device)).tolist()


def _torch(device: str) -> Any:
    torch = import_module("torch")
    if device != "cpu" and not torch.cuda.is_available():
        raise NotImplementedError("torch finds no GPU")
    return torch


def _heads(torch: Any, device: str) -> list[Any]:
    return [torch.ones(1, 16, 2, 64, dtype=torch.float16, device=device) for _ in range(3)]
