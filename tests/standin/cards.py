"""GPUs as plain data."""

from dataclasses import dataclass, field, replace

MIB = 2**20


@dataclass(frozen=True)
class Card:
    name: str
    capability: str
    memory: int
    multiprocessors: int
    unified: bool = False
    mig: str | None = None
    """The profile of its slices, which puts it in MIG mode. `memory` is then a slice's."""
    slices: int = 0

    mode: str = "default"
    """Or `exclusive` or `prohibited`."""
    held_by: int | None = None
    """The id of a process that NVML lists on it. `holding` starts a real one."""
    mps: bool = False
    memory_used: int = 0
    process_memory: int = 300 * MIB
    """What each process on it holds; -1 where NVML cannot say."""
    numa_node: int | None = None
    """The system manages its memory, and `memory_used` includes the page cache."""
    denied: bool = False
    """A cgroup keeps it from the job."""

    lost: int = 0
    """What NVML answers for it: 15 or 999. CUDA then leaves it out."""
    needs_reset: bool = False
    """NVML's health queries answer 16 while its memory reads as usual. CUDA leaves it out."""
    recovery_action: int = 0
    """NVML's field 230, which needs Ampere and driver 570."""
    ecc_errors: int | None = None
    remap_pending: bool = False
    remap_failed: bool | None = None
    mig_remap_fields: bool = False
    """Fields 144 and 145 answer in MIG mode, which NVIDIA neither promises nor rules out."""
    pstate: int = 8
    throttle: int = 1
    """NVML's bits; 1 is idle."""
    temperature: int = 34
    corrected_errors: int = 12
    nvlinks: int = 0
    nvlinks_down: int | None = None
    nvlinks_asleep: int | None = None
    nvlink_replays: int | None = None
    """Each link has had this many."""
    xids: str | None = None
    """The Xids that a kernel's launch raises, as in `48 154`."""
    under_load: dict = field(default_factory=dict)
    """NVML gives these fields instead once a kernel has run; `throttle` only beside a context."""
    link_width: int = 16
    virtual: int = 0
    """NVML's mode: 1 when passed through to a virtual machine, 2 for a vGPU."""
    display: bool = False
    wddm: bool = False
    """As under Windows and WSL, CUDA's figure for free memory leaves out what others hold."""

    gflops: int = 400
    """Lower it to make the GPU slow. At 400 its tensor cores reach 60% of their peak."""
    memory_percent: int = 85
    """What a copy reaches of the memory's peak, which is 3,352 GB/s on every card."""
    host_gbs: int = 50
    peer_gbs: int = 360
    """A copy between two GPUs has the lower of their figures."""
    reachable: int | None = None
    """Blocks run on only this many multiprocessors, as under a limit of MPS."""
    faulty_multiprocessor: int | None = None
    """It gets one bit wrong, in each tensor kernel whose name has `faulty_in`."""
    faulty_in: str = "_"
    kept_bits: int | None = None
    """Its tensor cores keep this many bits in a sum, in place of their generation's number."""
    runs_every_block: bool = False
    """The tensor kernels' blocks are all executed, which is slow. See kernels.cpp."""
    hangs_in: str | None = None
    crashes_in: str | None = None
    """The kernel whose launch never ends, and the one whose launch ends the process."""
    context_seconds: float = 0
    kernel_threads: int = 1024
    lean: int = -1
    """0 to 3 make the approximate instructions err by all that they may, in each pair of ways."""
    wrong: str | None = None
    """The kernel whose output is spoilt; `pattern` is the memory test and `peer` a copy to it."""
    flaky: str | None = None
    faults_in: str | None = None
    """The kernel that makes an illegal access."""
    faults: dict = field(default_factory=dict)
    """By exported function, or by NVML field as `field230`: its error, `hang` or `crash`."""


_ECC = {"ecc_errors": 0, "pstate": 0}
_REMAPS = _ECC | {"remap_failed": False}

CARDS = {
    "H100": Card("NVIDIA H100 80GB HBM3", "9.0", 81559 * MIB, 132, **_REMAPS),
    "A100": Card("NVIDIA A100-SXM4-80GB", "8.0", 81920 * MIB, 108, **_REMAPS),
    "MIG": Card("NVIDIA A100-SXM4-80GB", "8.0", 9728 * MIB, 14, mig="1g.10gb", slices=7, **_REMAPS),
    "GH200": Card("NVIDIA GH200 480GB", "9.0", 97871 * MIB, 132, numa_node=1, **_REMAPS),
    "T4": Card("Tesla T4", "7.5", 15360 * MIB, 40, **_ECC),
    "V100": Card("Tesla V100-SXM2-32GB", "7.0", 32768 * MIB, 80, **_ECC),
    "L40S": Card("NVIDIA L40S", "8.9", 46068 * MIB, 142, **_REMAPS),
    "B200": Card("NVIDIA B200", "10.0", 183359 * MIB, 148, **_REMAPS),
    "RTX 4090": Card("NVIDIA GeForce RTX 4090", "8.9", 24564 * MIB, 128),
    "RTX 5090": Card("NVIDIA GeForce RTX 5090", "12.0", 32607 * MIB, 170),
    "GTX 1080": Card("NVIDIA GeForce GTX 1080", "6.1", 8192 * MIB, 20),
    "GT 1030": Card("NVIDIA GeForce GT 1030", "6.1", 2048 * MIB, 3),
    "Titan X": Card("GeForce GTX TITAN X", "5.2", 12288 * MIB, 24),
    "Tesla K20m": Card("Tesla K20m", "3.5", 4743 * MIB, 13, **_ECC),
    "Tesla C2075": Card("Tesla C2075", "2.0", 5375 * MIB, 14, **_ECC),
    "GB10": Card("NVIDIA GB10", "12.1", 122570 * MIB, 48, unified=True),
}


def card(model, **changes):
    """A named card with some fields changed, as in `card("H100", gflops=100)`."""
    return replace(CARDS[model], **changes)
