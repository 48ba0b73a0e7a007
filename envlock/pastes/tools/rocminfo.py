"""The ROCm reader takes rocminfo, ROCm's version file, and `rocm-sdk targets`."""

import re

from envlock.model.binaries import Binary
from envlock.model.facts.gpu import GPU_GFX, GPU_MAX_THREADS, GPU_MEMORY
from envlock.model.facts.host import ROCM_VERSION
from envlock.pastes.gpus import MAX_GPUS, gpu
from envlock.pastes.paste import Claims, GpuList, Paste, Rank
from envlock.pastes.patterns import DOTTED, GFX
from envlock.pastes.text import Hit

_AGENT = rf"^Name: ({GFX})(?:\nUuid: \S*)?(?:\nMarketing Name: ([^\n]{{2,80}}))?"
_MAX_AGENT_LENGTH = 2500


def read(paste: Paste) -> None:
    agents = paste.find("name: gfx", _AGENT)[:MAX_GPUS]
    numbers = [int(hit[1]) for hit in paste.find("agent ", r"^Agent (\d{1,3})$")]
    done = paste.find("done", r"^\*? ?Done ?\*?$")
    is_whole = done and numbers and numbers == list(range(1, len(numbers) + 1))
    devices = [_agent(paste, hit) for hit in agents]
    paste.gpu_lists.append(GpuList(devices, done[0] if is_whole else None))
    paste.state(".info/version", rf"/\.info/version\n({DOTTED})", ROCM_VERSION)
    paste.state("/opt/rocm-", rf"/opt/rocm-({DOTTED})", ROCM_VERSION, rank=Rank.HINT)
    for hit in paste.find("rocm-sdk targets", rf"rocm-sdk targets\n({GFX}(?:;{GFX})*)$")[:1]:
        targets = tuple(re.findall(GFX, hit[1]))
        paste.binaries.append(Binary("the ROCm SDK", gfx=targets, uses_gpu=True))


def _agent(paste: Paste, head: Hit) -> Claims:
    device = gpu(paste, head, head[2])
    device.add(GPU_GFX, head[1], head)
    end = paste.text.body.find("\nAgent ", head.end, head.end + _MAX_AGENT_LENGTH)
    end = head.end + _MAX_AGENT_LENGTH if end < 0 else end
    for hit in paste.text.within(head.end, end, r"^Segment: GLOBAL.*\nSize: (\d+)\(\w+\) KB")[:1]:
        device.add(GPU_MEMORY, f"{hit[1]} KiB", hit)
    for hit in paste.text.within(head.end, end, r"^Workgroup Max Size: (\d+)\(")[:1]:
        device.add(GPU_MAX_THREADS, hit[1], hit)
    return device
