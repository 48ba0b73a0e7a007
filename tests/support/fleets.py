"""Folders of saved eight-GPU snapshots, with odd nodes planted among them."""

import copy
import json
import random
from functools import partial
from pathlib import Path

GIB = 2**30
KERNELS = ("copy", "arithmetic", "reduce", "matmul", "convolution", "train")
ADDRESSES = [f"0000:{bus}:00.0" for bus in ("18", "2a", "3a", "5d", "9a", "ab", "ba", "db")]
_STACK = """numpy scipy triton transformers accelerate flash-attn deepspeed nvidia-cublas-cu12
nvidia-cudnn-cu12 nvidia-cufft-cu12 nvidia-curand-cu12 nvidia-cusolver-cu12 nvidia-nccl-cu12
""".split()  # noqa: SIM905


def healthy(seed=0):
    """As on real nodes, free memory, total memory and speed are a little different on each."""
    jitter = random.Random(seed).randrange
    facts = {
        "os.system": "linux",
        "os.name": "Ubuntu",
        "os.version": "24.04",
        "os.kernel": "6.8.0-52",
        "glibc.version": "2.39",
        "cpu.arch": "x86_64",
        "cpu.name": "AMD EPYC 9654",
        "cpu.count": 192,
        "memory.total": 2015 * GIB - jitter(GIB),
        "shm.size": 1007 * GIB,
        "shm.free": 1007 * GIB - jitter(GIB),
        "infiniband.ports": 8,
        "infiniband.ports_up": 8,
        "driver.version": "580.65.06",
        "driver.library": "580.65.06",
        "driver.cuda": "13.0",
        "driver.cuda_status": 0,
        "driver.nvml_status": 0,
        "gpu.count": 8,
        "python.version": "3.12.3",
        "torch.version": "2.7.0+cu128",
        "torch.cuda": "12.8",
        "torch.archs": ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"],
        "cudnn.version": "9.7.1",
        "nccl.version": "2.26.2",
        **{f"package.{name}": f"{n + 1}.2.0" for n, name in enumerate(_STACK)},
    }
    gpus = [
        {
            "gpu.name": "NVIDIA H100 80GB HBM3",
            "gpu.vendor": "nvidia",
            "gpu.compute_capability": "9.0",
            "gpu.index": index,
            "gpu.pci_address": ADDRESSES[index],
            "gpu.memory": 85520809984,
            "gpu.memory_free": 85000000000 - jitter(2**20),
            "gpu.max_threads_per_block": 1024,
            "gpu.compute_mode": "default",
            "gpu.mig": None,
            "gpu.processes": 0,
            "gpu.ecc_errors": 0,
            "gpu.lost": False,
            "gpu.gflops": 19000 + jitter(2000),
        }
        for index in range(8)
    ]
    kernels = [
        {"backend": "cuda", "device": index, "name": name, "status": "ok", "digest": f"1:{n:016}"}
        for index in range(8)
        for n, name in enumerate(KERNELS)
    ]
    head = {"format": "envlock-snapshot", "version": 1, "complete": ["stack-packages", "variables"]}
    return head | {"facts": facts, "gpus": gpus, "kernels": kernels}


def changed(snapshot, facts=None, *, gpus=None, on=range(8), keep=8, kernel=None):
    """A copy with other host facts, other facts or another matmul run `on` some GPUs, or fewer."""
    snapshot = copy.deepcopy(snapshot)
    snapshot["facts"] |= (facts or {}) | {"gpu.count": keep}
    for index in on:
        snapshot["gpus"][index] |= gpus or {}
        snapshot["kernels"][index * len(KERNELS) + KERNELS.index("matmul")] |= kernel or {}
    del snapshot["gpus"][keep:], snapshot["kernels"][keep * len(KERNELS) :]
    return snapshot


# By kind: the state that it must get, and the change. None is a file that was cut short.
PLANTS = {
    "driver": ("odd", {"facts": {"driver.version": "580.82.07", "driver.library": "580.82.07"}}),
    "library": ("odd", {"facts": {"nccl.version": "2.21.5"}}),
    "gpu count": ("degraded", {"keep": 7}),
    "port": ("degraded", {"facts": {"infiniband.ports_up": 7}}),
    "memory": ("degraded", {"facts": {"memory.total": 1889 * GIB}}),
    "digest": ("degraded", {"kernel": {"digest": "1:9f3c41d07be25a68"}, "on": [5]}),
    "slow": ("degraded", {"gpus": {"gpu.gflops": 9400}, "on": [3]}),
    "wrong": (
        "rejected",
        {"kernel": {"status": "wrong", "detail": "12 values are off"}, "on": [2]},
    ),
    "cut short": ("undetermined", None),
}


def plant(folder, count, *, each=1, kinds=tuple(PLANTS)):
    """Write `count` nodes, with `each` of every kind among them. Returns those, with their kind."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    names = [f"gpu{number:0{max(3, len(str(count)))}}" for number in range(1, count + 1)]
    chosen = random.Random(count).sample(names, each * len(kinds))
    planted = dict(zip(chosen, list(kinds) * each, strict=True))
    for seed, name in enumerate(names):
        snapshot = healthy(seed)
        change = PLANTS[planted[name]][1] if name in planted else {}
        text = json.dumps(changed(snapshot, **change) if change else snapshot, indent=2)
        Path(folder, f"{name}.json").write_text(text[:900] if change is None else text)
    return planted


_A100 = {
    "gpu.name": "NVIDIA A100-SXM4-80GB",
    "gpu.compute_capability": "8.0",
    "gpu.nvlinks_up": 12,
}
_H100_SPEEDS = {
    "gpu.gflops": 20000,
    "gpu.tensor_tflops": 650,
    "gpu.memory_bandwidth": 2900e9,
    "gpu.upload_bandwidth": 52e9,
    "gpu.download_bandwidth": 52e9,
    "gpu.best_peer_bandwidth": 370e9,
}


def measured(seed=0, model="h100"):
    """A node at full depth. An A100 has other bits and about half of an H100's speed."""
    snapshot, spread = healthy(seed), random.Random(seed).uniform
    scale = 1 if model == "h100" else 0.5
    for gpu in snapshot["gpus"]:
        gpu |= {name: int(top * scale * spread(0.95, 1.02)) for name, top in _H100_SPEEDS.items()}
        gpu |= {"gpu.link_width": 16, "gpu.max_link_width": 16, "gpu.nvlinks_up": 18}
        gpu |= {"gpu.recovery_action": "none"} | (_A100 if model == "a100" else {})
    if model == "a100":
        snapshot["facts"] |= {"cpu.name": "AMD EPYC 7763", "memory.total": 1007 * GIB}
        for run in snapshot["kernels"]:
            run["digest"] = run["digest"].replace(":0", ":a")
    return snapshot


def with_network(snapshot, bandwidth, usual=45e9):
    """A copy that has met two sound nodes, as `fleet --network --save` writes it."""
    exchange = {"status": "ok", "library": "NCCL", "ranks": 16, "bandwidth": bandwidth}
    exchange |= {"partner_bandwidth": usual, "usual_bandwidth": usual}
    exchanges = [exchange | {"partner": f"<partner {number}>"} for number in (1, 2)]
    return changed(snapshot, {"network.bandwidth": int(bandwidth)}) | {"exchanges": exchanges}


def _slowed(name, share, gpus):
    def change(node):
        for index in gpus:
            node["gpus"][index][name] = int(node["gpus"][index][name] * share)
        return node

    return change


def _without_gpu_2(node):
    node = changed(node, keep=7)
    for gpu, address in zip(node["gpus"], ADDRESSES[:2] + ADDRESSES[3:], strict=True):
        gpu["gpu.pci_address"] = address
    return node


def _on(gpu, facts):
    return partial(changed, gpus=facts, on=[gpu])


_OTHER_BITS = partial(changed, kernel={"digest": "1:9f3c41d07be25a68"})
# By fault: the change, and the places in ADDRESSES of the GPUs to blame.
FAULTS = {
    "lost GPU": (_without_gpu_2, [2]),
    "bits of one GPU": (partial(_OTHER_BITS, on=[5]), [5]),
    "bits of every GPU": (_OTHER_BITS, range(8)),
    "narrow link": (_on(1, {"gpu.link_width": 8}), [1]),
    "slowdown": (_on(6, {"gpu.slowdown": "it is too hot"}), [6]),
    "pending remap": (_on(4, {"gpu.remap_pending": True}), [4]),
    "slow GPU": (_slowed("gpu.tensor_tflops", 0.6, [3]), [3]),
    "slow node": (_slowed("gpu.memory_bandwidth", 0.7, range(8)), range(8)),
    "NVLink": (_on(7, {"gpu.nvlinks_up": 10}), [7]),
    "port": (partial(changed, facts={"infiniband.ports_up": 7}), []),
    "NCCL": (partial(changed, facts={"env.NCCL_IB_DISABLE": "1"}), []),
}


def plant_two_kinds(folder, h100, a100):
    """Give each kind every fault that it has room for, each beside a harmless difference.

    Returns the faulty nodes with their fault. One more H100 node has only such a difference.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    planted = {}
    for model, count in {"h100": h100, "a100": a100}.items():
        names = [f"{model}-{number:0{len(str(count))}}" for number in range(1, count + 1)]
        chosen = random.Random(count).sample(names[1:], min(len(FAULTS), count // 2))
        planted |= zip(chosen, FAULTS, strict=False)
        for seed, name in enumerate(names):
            node = measured(seed, model)
            if name in planted:
                node = FAULTS[planted[name]][0](node)
            if name in planted or (model, seed) == ("h100", 0):
                node["facts"] |= {"os.kernel": f"6.8.0-{100 + seed}", "gcc.version": "13.3"}
            Path(folder, f"{name}.json").write_text(json.dumps(node))
    return planted


def groups_of(ran):
    """The state of each node set, from a `--format json` run."""
    return {group["nodeset"]: group["state"] for group in ran.json["groups"]}
