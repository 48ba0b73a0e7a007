"""`KINDS` registers every finding, from the likeliest root cause to the least likely."""

from envlock.model.errors import InputError, nearest
from envlock.model.findings import Fault, FindingKind

KINDS: dict[str, FindingKind] = {}


def _declare(id: str, fault: Fault, meaning: str, remedy: str, explains: str = "") -> FindingKind:
    kind = KINDS[id] = FindingKind(id, len(KINDS), fault, meaning, remedy, tuple(explains.split()))
    return kind


def find_kind(id: str, *, where: str = "") -> FindingKind:
    if (kind := KINDS.get(id.strip().lower().replace("_", "-"))) is not None:
        return kind
    raise InputError(f"unknown finding `{id}`", where=where, fix=nearest(id, KINDS))


def fabric_manager_fix(version: str) -> str:
    start = "sudo systemctl start nvidia-fabricmanager"
    return f"install the nvidia-fabricmanager of {version}, then run `{start}`"


_NOTHING_TO_RUN_ON = "no-gpu kernel-failed probe-failed requirement-unmet untested lock-drift"

LIMIT_TOO_LOW = _declare(
    "limit-too-low",
    "setup",
    "A limit of the job's is too low: on memory, stack or file size, which makes sound drivers "
    "fail, or on open files or locked memory, which data loaders and InfiniBand need.",
    "raise it with `ulimit` before the run",
    "driver-missing opencl-broken-platform opencl-no-platform kernel-failed probe-failed",
)
HOST_MEMORY_LOW = _declare(
    "host-memory-low",
    "setup",
    "The kernel killed a process of the run, because the job's memory limit was reached or the "
    "machine's own memory ran out.",
    "give the job more memory, or use fewer data loader workers and keep less data in memory",
)
DRIVER_MISMATCH = _declare(
    "driver-mismatch",
    "machine",
    "NVIDIA's libraries and its loaded kernel module are different versions, usually because "
    "the driver was updated while the machine ran.",
    "reboot; if that does not help, remove the libraries that an older driver left behind",
    f"driver-missing device-hidden opencl-no-platform {_NOTHING_TO_RUN_ON}",
)
DRIVER_MISSING = _declare(
    "driver-missing",
    "machine",
    "The GPU's driver is not installed, is not loaded, or is not passed into the container.",
    "install the GPU's driver and reboot; start a container with `--gpus all`",
    f"device-hidden driver-too-old opencl-no-platform {_NOTHING_TO_RUN_ON}",
)
GPU_UNHEALTHY = _declare(
    "gpu-unhealthy",
    "machine",
    "A GPU is lost, needs a reset, has failed a row remap or has a memory error that is not "
    "contained (errors), or has a contained memory error, a pending remap, a slowdown, a "
    "narrowed PCIe link or an Xid that it has outlived (warnings).",
    "reset the GPU or reboot; if the fault returns, reseat or replace the card",
    "no-gpu kernel-failed kernel-wrong kernel-flaky probe-failed",
)
FABRIC_NOT_READY = _declare(
    "fabric-not-ready",
    "machine",
    "On a machine with NVSwitch, CUDA does not start until the fabric manager has.",
    fabric_manager_fix("the driver's own version"),
    _NOTHING_TO_RUN_ON,
)
DEVICE_HIDDEN = _declare(
    "device-hidden",
    "setup",
    "The machine has a GPU, but a variable, the container or the scheduler keeps it from the job.",
    "unset CUDA_VISIBLE_DEVICES, or ask the scheduler or the container for a GPU",
    _NOTHING_TO_RUN_ON,
)
DRIVER_TOO_OLD = _declare(
    "driver-too-old",
    "setup",
    "The program was built with a newer CUDA than the driver supports.",
    "update the driver, or use a build for an older CUDA",
    "no-gpu ptx-too-new kernel-failed",
)
SETTING_INVALID = _declare(
    "setting-invalid",
    "setup",
    "A variable has a value that a framework or library refuses, or that quietly takes the run "
    "off the GPU.",
    "correct the variable, or unset it",
    "kernel-failed",
)
PACKAGE_DAMAGED = _declare(
    "package-damaged",
    "setup",
    "Installed files are gone or cut short; or the target Python cannot start, or is another "
    "release than its environment was made for.",
    "reinstall the package; for a Python, install it or make the environment again",
    "library-missing kernel-failed",
)
GLIBC_TOO_OLD = _declare(
    "glibc-too-old",
    "setup",
    "A compiled file needs a newer glibc or libstdc++ than the one that the loader finds.",
    "install a build for this system, or run in a container with a newer one",
    "kernel-failed",
)
LIBRARY_SHADOWED = _declare(
    "library-shadowed",
    "setup",
    "The loader picks a stub or an incompatible copy of a library ahead of the right one.",
    "take the wrong copy's folder out of LD_LIBRARY_PATH, or put the right one first",
    f"library-missing cudnn-mismatch {_NOTHING_TO_RUN_ON}",
)
MATLAB_UNSUPPORTED = _declare(
    "matlab-unsupported",
    "setup",
    "This MATLAB release does not support the GPU, or a MEX file uses another CUDA than it does.",
    "use a MATLAB release that fits the GPU, and build MEX files with that release's CUDA",
)
ARCH_UNKNOWN_TO_TOOLKIT = _declare(
    "arch-unknown-to-toolkit",
    "setup",
    "The CUDA toolkit cannot compile for this GPU: the GPU is newer than it, or has been dropped.",
    "build with a toolkit that knows the GPU's architecture",
)
HOST_COMPILER_UNSUPPORTED = _declare(
    "host-compiler-unsupported",
    "setup",
    "nvcc refuses a host compiler that is newer than it knows.",
    "install an older gcc and name it with `nvcc -ccbin`, or use a newer toolkit",
)
CPU_ONLY_BUILD = _declare(
    "cpu-only-build",
    "setup",
    "The program or framework was built without GPU support, so it would run on the CPU.",
    "install or compile a build with GPU support",
)
ROCM_ARCH_NOT_BUILT = _declare(
    "rocm-arch-not-built",
    "setup",
    "The build holds no code for this AMD GPU's gfx target.",
    "rebuild with `--offload-arch` for this GPU, or install a build that has its target",
    "arch-not-built kernel-failed",
)
ARCH_NOT_BUILT = _declare(
    "arch-not-built",
    "setup",
    "The build holds no machine code for this GPU and no PTX that could be compiled for it.",
    "rebuild with `-gencode` for this GPU's compute capability, or install a build that has it",
    "kernel-failed",
)
PTX_TOO_NEW = _declare(
    "ptx-too-new",
    "setup",
    "Only PTX fits this GPU, and the driver is too old to compile that PTX.",
    "update the driver, or rebuild with machine code for this GPU",
    "kernel-failed",
)
TOOLKIT_MISMATCH = _declare(
    "toolkit-mismatch",
    "setup",
    "Parts that must work together were built for different versions of CUDA or a framework.",
    "install or rebuild them for the same versions",
    "library-missing",
)
CPU_UNSUPPORTED = _declare(
    "cpu-unsupported",
    "setup",
    "A compiled package uses an instruction set that this CPU lacks.",
    "install a build for older CPUs, or compile it on this machine",
    "kernel-failed",
)
ABI_MISMATCH = _declare(
    "abi-mismatch",
    "setup",
    "A compiled package was built for another NumPy, Python, platform, C++ ABI or release of its "
    "framework.",
    "install its build for the versions that are here, or compile it again",
    "library-missing kernel-failed",
)
CUDNN_MISMATCH = _declare(
    "cudnn-mismatch",
    "setup",
    "The cuDNN that is loaded has another major version, or a lower minor, than the build needs.",
    "install the cuDNN that the build was made with, and remove older copies from the path",
    "kernel-failed",
)
LIBRARY_MISSING = _declare(
    "library-missing",
    "setup",
    "A compiled file, or a library that one needs, is not where the loader looks.",
    "install the library, or add its folder to LD_LIBRARY_PATH",
    "kernel-failed",
)
PACKAGE_MISSING = _declare(
    "package-missing",
    "setup",
    "The run imports a module that the target Python does not have.",
    "install its package, or name the right environment with `--python`",
    "kernel-failed",
)
PACKAGE_CONFLICT = _declare(
    "package-conflict",
    "setup",
    "Installed versions do not go together, or two packages own the same files.",
    "install versions that go together, and only one of the packages that share files",
    "kernel-failed",
)
WHEEL_MISSING = _declare(
    "wheel-missing",
    "setup",
    "A release that the project asks for has no wheel for the Python or the platform in use.",
    "use a Python that it has a wheel for, or another release",
)
PROJECT_UNFIT = _declare(
    "project-unfit",
    "setup",
    "What the project's files would install, unless an extra is chosen, cannot run here.",
    "run `envlock fit` before you install, which proposes a stack that fits",
)
COMPILER_MISSING = _declare(
    "compiler-missing",
    "setup",
    "What compiles during the run lacks a compiler, a header or a cache that it can write.",
    "install what is missing, or point the cache at a folder that can be written",
    "kernel-failed",
)
INTERCONNECT_BROKEN = _declare(
    "interconnect-broken",
    "setup",
    "The ranks of a job cannot form a process group, or an NVLink or an InfiniBand, RoCE or EFA "
    "port is down, is slow or has errors. A link's fault is the machine's.",
    "check the interface variables, and that the host's name resolves; have a bad link repaired",
)
NO_GPU = _declare(
    "no-gpu",
    "setup",
    "The job needs a GPU, and the machine shows none.",
    "run on a machine with a GPU; on a login node or in CI, `--skip gpu` judges the rest",
    "requirement-unmet untested lock-drift",
)
GPU_BUSY = _declare(
    "gpu-busy",
    "setup",
    "Other processes hold a GPU exclusively, or have taken nearly all of its memory.",
    "wait for them or stop them (`nvidia-smi` lists them), or choose another GPU",
    "kernel-failed",
)
KNOWN_BROKEN = _declare(
    "known-broken",
    "setup",
    "The machine matches a `[[broken]]` row of the project's matrix.",
    "change one of the things that the row names",
    "untested",
)
OPENCL_BROKEN_PLATFORM = _declare(
    "opencl-broken-platform",
    "machine",
    "An OpenCL vendor's driver is registered, but is missing, crashes, hangs or cannot compile.",
    "reinstall that driver, or remove its `.icd` file",
    "opencl-no-platform probe-failed requirement-unmet untested lock-drift",
)
OPENCL_NO_PLATFORM = _declare(
    "opencl-no-platform",
    "setup",
    "The job uses OpenCL, and the loader finds no platform with a device.",
    "install the OpenCL driver of the GPU's maker, or PoCL for the CPU",
    "requirement-unmet untested lock-drift",
)
KERNEL_FLAKY = _declare(
    "kernel-flaky",
    "machine",
    "The same kernel gave different bits from one run to the next.",
    "reboot; if it stays, check the device's cooling, clocks and driver, or replace it",
)
KERNEL_WRONG = _declare(
    "kernel-wrong",
    "machine",
    "A kernel ran, and its numbers lie outside the error that the API allows, or differ among "
    "multiprocessors or among GPUs of one model.",
    "update or reinstall the device's driver, or use another device",
)
KERNEL_FAILED = _declare(
    "kernel-failed",
    "machine",
    "A kernel could not be built or launched, or it crashed the driver.",
    "update or reinstall the device's driver, or use another device",
    "probe-failed",
)
DISK_FULL = _declare(
    "disk-full",
    "setup",
    "The place that the run writes to has too little space, or no inodes left.",
    "free some space there, or write somewhere else",
    "filesystem-unfit",
)
FILESYSTEM_UNFIT = _declare(
    "filesystem-unfit",
    "setup",
    "The file system refuses something that the run does there: writing, locks or shared maps.",
    "use a folder on a local disk",
    "data-unreadable",
)
DATA_UNREADABLE = _declare(
    "data-unreadable",
    "setup",
    "An input is missing, empty, cut short, damaged, locked, or not what the matrix says.",
    "check the path, then create or copy the data again",
    "lock-drift",
)
SHM_TOO_SMALL = _declare(
    "shm-too-small",
    "setup",
    "/dev/shm is too small for data loader workers or NCCL. Containers get 64 MB by default.",
    "start the container with `--shm-size=8g` or `--ipc=host`",
)
REQUIREMENT_UNMET = _declare(
    "requirement-unmet",
    "setup",
    "A constraint in `[require]` or `--require` does not hold.",
    "change the machine to meet it, or relax the requirement",
)
ENVIRONMENT_MISSING = _declare(
    "environment-missing",
    "setup",
    "The project's environment has not been made, so another Python is judged, or none.",
    "run `uv sync`, `poetry install`, `pixi install` or `conda env create`",
)
ENVIRONMENT_STALE = _declare(
    "environment-stale",
    "setup",
    "The environment disagrees with the project's uv.lock, poetry.lock or pixi.lock.",
    "run `uv sync`, `poetry install` or `pixi install`",
)
LOCK_DRIFT = _declare(
    "lock-drift",
    "setup",
    "The setup differs from the lock. `--match` says which differences reject.",
    "undo the change, or accept it with `envlock lock`",
)
UNTESTED = _declare(
    "untested",
    "setup",
    "The machine matches none of the matrix's `[[tested]]` rows.",
    "once a run succeeds here, record it with `envlock init --add-tested`",
)
PROBE_FAILED = _declare(
    "probe-failed",
    "machine",
    "A probe crashed, was killed or ran out of time, so its facts are unknown. Only a crash is "
    "the machine's fault.",
    "run again with a longer `--timeout`; if it stops at the same step, that part is stuck",
)


GPU_KINDS = frozenset(
    kind.id
    for kind in (
        *(DRIVER_MISMATCH, DRIVER_MISSING, DRIVER_TOO_OLD, FABRIC_NOT_READY, PTX_TOO_NEW),
        *(NO_GPU, DEVICE_HIDDEN, GPU_BUSY, GPU_UNHEALTHY, ARCH_NOT_BUILT, ROCM_ARCH_NOT_BUILT),
        *(OPENCL_BROKEN_PLATFORM, OPENCL_NO_PLATFORM, KERNEL_FLAKY, KERNEL_WRONG, KERNEL_FAILED),
    )
)
"""These findings need a GPU or its driver, so `--skip gpu` leaves out their error lines."""
