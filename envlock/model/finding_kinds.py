"""`KINDS` registers every finding, from the likeliest root cause to the least likely."""

from envlock.model.errors import InputError, nearest
from envlock.model.findings import Fault, FindingKind

KINDS: dict[str, FindingKind] = {}


def _declare(
    id: str, fault: Fault, meaning: str, remedy: str, explains: str = "", *, confirm: str
) -> FindingKind:
    symptoms = tuple(explains.split())
    kind = KINDS[id] = FindingKind(id, len(KINDS), fault, meaning, confirm, remedy, symptoms)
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
    confirm="run `ulimit -a` in the job's own shell or batch script",
)
HOST_MEMORY_LOW = _declare(
    "host-memory-low",
    "setup",
    "The kernel killed a process of the run, because the job's memory limit was reached or the "
    "machine's own memory ran out.",
    "give the job more memory, or use fewer data loader workers and keep less data in memory",
    confirm="`sudo dmesg -T | grep -i 'killed process'` names the process; under Slurm, "
    "`sacct -j JOB -o State%20,MaxRSS,ReqMem` shows OUT_OF_MEMORY",
)
DRIVER_MISMATCH = _declare(
    "driver-mismatch",
    "machine",
    "NVIDIA's libraries and its loaded kernel module are different versions, usually because "
    "the driver was updated while the machine ran.",
    "reboot; if that does not help, remove the libraries that an older driver left behind",
    f"driver-missing device-hidden opencl-no-platform {_NOTHING_TO_RUN_ON}",
    confirm="`nvidia-smi` reports a version mismatch, or "
    "`envlock facts driver.version driver.library` gives two versions",
)
DRIVER_MISSING = _declare(
    "driver-missing",
    "machine",
    "The GPU's driver is not installed, is not loaded, or is not passed into the container.",
    "install the GPU's driver and reboot; start a container with `--gpus all`",
    f"device-hidden driver-too-old opencl-no-platform {_NOTHING_TO_RUN_ON}",
    confirm="`lspci -k` lists the card, but `nvidia-smi` (for AMD, `rocminfo`) fails or is not "
    "found",
)
GPU_UNHEALTHY = _declare(
    "gpu-unhealthy",
    "machine",
    "A GPU is lost, needs a reset, has failed a row remap or has a memory error that is not "
    "contained (errors), or has a contained memory error, a pending remap, a slowdown, a "
    "narrowed PCIe link or an Xid that it has outlived (warnings).",
    "reset the GPU or reboot; if the fault returns, reseat or replace the card",
    "no-gpu kernel-failed kernel-wrong kernel-flaky probe-failed",
    confirm="read `nvidia-smi -q -d ECC,ROW_REMAPPER,PERFORMANCE` and `sudo dmesg -T | grep Xid`",
)
FABRIC_NOT_READY = _declare(
    "fabric-not-ready",
    "machine",
    "On a machine with NVSwitch, CUDA does not start until the fabric manager has.",
    fabric_manager_fix("the driver's own version"),
    _NOTHING_TO_RUN_ON,
    confirm="`systemctl status nvidia-fabricmanager` shows that it is missing, has failed or is "
    "starting",
)
DEVICE_HIDDEN = _declare(
    "device-hidden",
    "setup",
    "The machine has a GPU, but a variable, the container or the scheduler keeps it from the job.",
    "unset CUDA_VISIBLE_DEVICES, or ask the scheduler or the container for a GPU",
    _NOTHING_TO_RUN_ON,
    confirm="`printenv CUDA_VISIBLE_DEVICES` leaves the GPU out, or `nvidia-smi -L` lists it "
    "only outside the job or container",
)
DRIVER_TOO_OLD = _declare(
    "driver-too-old",
    "setup",
    "The program was built with a newer CUDA than the driver supports.",
    "update the driver, or use a build for an older CUDA",
    "no-gpu ptx-too-new kernel-failed",
    confirm="`nvidia-smi` shows a lower CUDA version than the build's; for PyTorch, that is "
    "`python -c 'import torch; print(torch.version.cuda)'`",
)
SETTING_INVALID = _declare(
    "setting-invalid",
    "setup",
    "A variable has a value that a framework or library refuses, or that quietly takes the run "
    "off the GPU.",
    "correct the variable, or unset it",
    "kernel-failed",
    confirm="`printenv NAME` shows the value, and `env -u NAME python train.py` tries the run "
    "without it",
)
PACKAGE_DAMAGED = _declare(
    "package-damaged",
    "setup",
    "Installed files are gone or cut short; or the target Python cannot start, or is another "
    "release than its environment was made for.",
    "reinstall the package; for a Python, install it or make the environment again",
    "library-missing kernel-failed",
    confirm="`python -c 'import MODULE'` fails, or a file that `python -m pip show -f PACKAGE` "
    "lists is gone",
)
GLIBC_TOO_OLD = _declare(
    "glibc-too-old",
    "setup",
    "A compiled file needs a newer glibc or libstdc++ than the one that the loader finds.",
    "install a build for this system, or run in a container with a newer one",
    "kernel-failed",
    confirm="`ldd FILE` says that a version of GLIBC or GLIBCXX is not found",
)
LIBRARY_SHADOWED = _declare(
    "library-shadowed",
    "setup",
    "The loader picks a stub or an incompatible copy of a library ahead of the right one.",
    "take the wrong copy's folder out of LD_LIBRARY_PATH, or put the right one first",
    f"library-missing cudnn-mismatch {_NOTHING_TO_RUN_ON}",
    confirm="`LD_DEBUG=libs python -c 'import MODULE' 2>&1 | grep 'calling init'` lists the "
    "copies that are loaded",
)
MATLAB_UNSUPPORTED = _declare(
    "matlab-unsupported",
    "setup",
    "This MATLAB release does not support the GPU, or a MEX file uses another CUDA than it does.",
    "use a MATLAB release that fits the GPU, and build MEX files with that release's CUDA",
    confirm="`matlab -batch gpuDevice` fails or warns about the GPU; for a MEX file, "
    "`envlock inspect FILE` shows the CUDA that built it",
)
ARCH_UNKNOWN_TO_TOOLKIT = _declare(
    "arch-unknown-to-toolkit",
    "setup",
    "The CUDA toolkit cannot compile for this GPU: the GPU is newer than it, or has been dropped.",
    "build with a toolkit that knows the GPU's architecture",
    confirm="`nvcc --list-gpu-arch` lacks the number that "
    "`nvidia-smi --query-gpu=compute_cap --format=csv` gives",
)
HOST_COMPILER_UNSUPPORTED = _declare(
    "host-compiler-unsupported",
    "setup",
    "nvcc refuses a host compiler that is newer than it knows.",
    "install an older gcc and name it with `nvcc -ccbin`, or use a newer toolkit",
    confirm="`nvcc -E -x cu /dev/null > /dev/null` stops with an unsupported GNU version",
)
CPU_ONLY_BUILD = _declare(
    "cpu-only-build",
    "setup",
    "The program or framework was built without GPU support, so it would run on the CPU.",
    "install or compile a build with GPU support",
    confirm="`python -c 'import torch; print(torch.version.cuda, torch.version.hip)'` prints "
    "None twice; for a compiled file, `envlock inspect FILE` lists no GPU code",
)
ROCM_ARCH_NOT_BUILT = _declare(
    "rocm-arch-not-built",
    "setup",
    "The build holds no code for this AMD GPU's gfx target.",
    "rebuild with `--offload-arch` for this GPU, or install a build that has its target",
    "arch-not-built kernel-failed",
    confirm="`rocminfo | grep gfx` gives a target that `envlock inspect FILE` does not list",
)
ARCH_NOT_BUILT = _declare(
    "arch-not-built",
    "setup",
    "The build holds no machine code for this GPU and no PTX that could be compiled for it.",
    "rebuild with `-gencode` for this GPU's compute capability, or install a build that has it",
    "kernel-failed",
    confirm="compare `nvidia-smi --query-gpu=compute_cap --format=csv` with "
    "`envlock inspect FILE`, or for PyTorch with "
    "`python -c 'import torch; print(torch.cuda.get_arch_list())'`",
)
PTX_TOO_NEW = _declare(
    "ptx-too-new",
    "setup",
    "Only PTX fits this GPU, and the driver is too old to compile that PTX.",
    "update the driver, or rebuild with machine code for this GPU",
    "kernel-failed",
    confirm="`envlock inspect FILE` shows no SASS for this GPU, and a newer CUDA than "
    "`nvidia-smi` does",
)
TOOLKIT_MISMATCH = _declare(
    "toolkit-mismatch",
    "setup",
    "Parts that must work together were built for different versions of CUDA or a framework.",
    "install or rebuild them for the same versions",
    "library-missing",
    confirm="`nvcc --version`, or for an extension `envlock inspect FILE`, gives another CUDA "
    "than `envlock facts torch.cuda`",
)
FEATURE_UNSUPPORTED = _declare(
    "feature-unsupported",
    "setup",
    "The GPU lacks a number format, shared memory or another feature that the run uses.",
    "turn that feature off, or use a newer GPU",
    "kernel-failed",
    confirm="`nvidia-smi --query-gpu=compute_cap --format=csv` gives a lower number than the "
    "feature needs, such as 8.0 for bfloat16",
)
CPU_UNSUPPORTED = _declare(
    "cpu-unsupported",
    "setup",
    "A compiled package uses an instruction set that this CPU lacks.",
    "install a build for older CPUs, or compile it on this machine",
    "kernel-failed",
    confirm="`lscpu | grep Flags` lacks an instruction set that the package needs, often avx or "
    "avx2",
)
ABI_MISMATCH = _declare(
    "abi-mismatch",
    "setup",
    "A compiled package was built for another NumPy, Python, platform, C++ ABI or release of its "
    "framework.",
    "install its build for the versions that are here, or compile it again",
    "library-missing kernel-failed",
    confirm="`python -c 'import MODULE'` fails with an undefined symbol, a message about NumPy, "
    "or a compiled module that is not found",
)
CUDNN_MISMATCH = _declare(
    "cudnn-mismatch",
    "setup",
    "The cuDNN that is loaded has another major version, or a lower minor, than the build needs.",
    "install the cuDNN that the build was made with, and remove older copies from the path",
    "kernel-failed",
    confirm="`envlock facts cudnn.version torch.cudnn` gives the copy that is loaded, and the "
    "one that PyTorch was built with",
)
LIBRARY_MISSING = _declare(
    "library-missing",
    "setup",
    "A compiled file, or a library that one needs, is not where the loader looks.",
    "install the library, or add its folder to LD_LIBRARY_PATH",
    "kernel-failed",
    confirm="`ldd FILE | grep 'not found'` names the library; for a Python package, "
    "`python -c 'import MODULE'` does",
)
PACKAGE_MISSING = _declare(
    "package-missing",
    "setup",
    "The run imports a module that the target Python does not have.",
    "install its package, or name the right environment with `--python`",
    "kernel-failed",
    confirm="`python -c 'import MODULE'` fails in the run's environment",
)
PACKAGE_CONFLICT = _declare(
    "package-conflict",
    "setup",
    "Installed versions do not go together, or two packages own the same files.",
    "install versions that go together, and only one of the packages that share files",
    "kernel-failed",
    confirm="`python -m pip check` lists unmet requirements, and `python -m pip show -f PACKAGE` "
    "a package's files",
)
WHEEL_MISSING = _declare(
    "wheel-missing",
    "setup",
    "A release that the project asks for has no wheel for the Python or the platform in use.",
    "use a Python that it has a wheel for, or another release",
    confirm="`python -m pip install --dry-run --no-deps --only-binary=:all: PACKAGE==VERSION` "
    "finds no wheel",
)
PROJECT_UNFIT = _declare(
    "project-unfit",
    "setup",
    "What the project's files would install, unless an extra is chosen, cannot run here.",
    "run `envlock fit` before you install, which proposes a stack that fits",
    confirm="`envlock fit` names the line that asks for the build, and what that build lacks",
)
COMPILER_MISSING = _declare(
    "compiler-missing",
    "setup",
    "What compiles during the run lacks a compiler, a header or a cache that it can write.",
    "install what is missing, or point the cache at a folder that can be written",
    "kernel-failed",
    confirm="`command -v gcc g++ ninja` leaves one out, or Python.h is not in the folder that "
    "`python -c 'import sysconfig; print(sysconfig.get_path(\"include\"))'` prints",
)
LOCALE_UNFIT = _declare(
    "locale-unfit",
    "setup",
    "The system's locale is not installed, or its encoding or formats are not those that the "
    "program expects.",
    "run with a UTF-8 locale, or with `export PYTHONUTF8=1`",
    confirm="`locale` warns, or names a locale that is not UTF-8 or that `locale -a` does not list",
)
INTERCONNECT_BROKEN = _declare(
    "interconnect-broken",
    "setup",
    "The ranks of a job cannot form a process group, or an NVLink or an InfiniBand, RoCE or EFA "
    "port is down, is slow or has errors. A link's fault is the machine's.",
    "check the interface variables, and that the host's name resolves; have a bad link repaired",
    confirm="`ip -br addr` shows the interfaces, `nvidia-smi nvlink -s` the NVLinks and `ibstat` "
    "the ports; NCCL_DEBUG=INFO makes a run print which of them it uses",
)
NO_GPU = _declare(
    "no-gpu",
    "setup",
    "The job needs a GPU, and the machine shows none.",
    "run on a machine with a GPU; on a login node or in CI, `--skip gpu` judges the rest",
    "requirement-unmet untested lock-drift",
    confirm="`lspci | grep -iE 'vga|3d|display'` lists no card from NVIDIA or AMD",
)
GPU_BUSY = _declare(
    "gpu-busy",
    "setup",
    "Other processes hold a GPU exclusively, or have taken nearly all of its memory.",
    "wait for them or stop them (`nvidia-smi` lists them), or choose another GPU",
    "kernel-failed",
    confirm="`nvidia-smi` shows the memory in use, the processes and the compute mode",
)
KNOWN_BROKEN = _declare(
    "known-broken",
    "setup",
    "The machine matches a `[[broken]]` row of the project's matrix.",
    "change one of the things that the row names",
    "untested",
    confirm="compare the row in `envlock export table` with the output of `envlock facts`",
)
OPENCL_BROKEN_PLATFORM = _declare(
    "opencl-broken-platform",
    "machine",
    "An OpenCL vendor's driver is registered, but is missing, crashes, hangs or cannot compile.",
    "reinstall that driver, or remove its `.icd` file",
    "opencl-no-platform probe-failed requirement-unmet untested lock-drift",
    confirm="`clinfo -l` crashes, hangs, or leaves out a vendor that `ls /etc/OpenCL/vendors` "
    "lists",
)
OPENCL_NO_PLATFORM = _declare(
    "opencl-no-platform",
    "setup",
    "The job uses OpenCL, and the loader finds no platform with a device.",
    "install the OpenCL driver of the GPU's maker, or PoCL for the CPU",
    "requirement-unmet untested lock-drift",
    confirm="`clinfo -l` lists no device",
)
KERNEL_FLAKY = _declare(
    "kernel-flaky",
    "machine",
    "The same kernel gave different bits from one run to the next.",
    "reboot; if it stays, check the device's cooling, clocks and driver, or replace it",
    confirm="repeat `envlock check --depth full`, which also tests the memory, and see whether "
    "it names the same device",
)
KERNEL_WRONG = _declare(
    "kernel-wrong",
    "machine",
    "A kernel ran, and its numbers lie outside the error that the API allows, or differ among "
    "multiprocessors or among GPUs of one model.",
    "update or reinstall the device's driver, or use another device",
    confirm="`envlock check --depth full` also runs your own frameworks on each GPU, and tests "
    "its memory",
)
KERNEL_FAILED = _declare(
    "kernel-failed",
    "machine",
    "A kernel could not be built or launched, or it crashed the driver.",
    "update or reinstall the device's driver, or use another device",
    "probe-failed",
    confirm="run `envlock check` again, then look for the driver's message in "
    "`sudo dmesg -T | tail`",
)
DISK_FULL = _declare(
    "disk-full",
    "setup",
    "The place that the run writes to has too little space, or no inodes left.",
    "free some space there, or write somewhere else",
    "filesystem-unfit",
    confirm="`df -h FOLDER` shows the space, `df -i FOLDER` the inodes, and `quota -s` your quota",
)
FILESYSTEM_UNFIT = _declare(
    "filesystem-unfit",
    "setup",
    "The file system refuses something that the run does there: writing, locks or shared maps.",
    "use a folder on a local disk",
    "data-unreadable",
    confirm="`findmnt -T FOLDER` shows the file system's type and options, and `ls -ld FOLDER` "
    "who may write there",
)
DATA_UNREADABLE = _declare(
    "data-unreadable",
    "setup",
    "An input is missing, empty, cut short, damaged, locked, or not what the matrix says.",
    "check the path, then create or copy the data again",
    "lock-drift",
    confirm="`namei -l FILE` shows each link and permission in the path; compare `du -sb FILE` "
    "with the original",
)
SHM_TOO_SMALL = _declare(
    "shm-too-small",
    "setup",
    "/dev/shm is too small for data loader workers or NCCL. Containers get 64 MB by default.",
    "start the container with `--shm-size=8g` or `--ipc=host`",
    confirm="run `df -h /dev/shm` inside the job or container",
)
REQUIREMENT_UNMET = _declare(
    "requirement-unmet",
    "setup",
    "A constraint in `[require]` or `--require` does not hold.",
    "change the machine to meet it, or relax the requirement",
    confirm="`envlock facts` prints the value that the constraint is compared with",
)
ENVIRONMENT_MISSING = _declare(
    "environment-missing",
    "setup",
    "The project's environment has not been made, so another Python is judged, or none.",
    "run `uv sync`, `poetry install`, `pixi install` or `conda env create`",
    confirm="`envlock facts python.path` gives a Python outside the project's environment",
)
ENVIRONMENT_STALE = _declare(
    "environment-stale",
    "setup",
    "The environment disagrees with the project's uv.lock, poetry.lock or pixi.lock.",
    "run `uv sync`, `poetry install` or `pixi install`",
    confirm="`uv sync --dry-run` or `poetry install --dry-run` lists what would change; with "
    "pixi, compare `pixi list` with `envlock facts`",
)
LOCK_DRIFT = _declare(
    "lock-drift",
    "setup",
    "The setup differs from the lock. `--match` says which differences reject.",
    "undo the change, or accept it with `envlock lock`",
    confirm="`envlock diff envlock.lock` lists each difference, and what it can do",
)
UNTESTED = _declare(
    "untested",
    "setup",
    "The machine matches none of the matrix's `[[tested]]` rows.",
    "once a run succeeds here, record it with `envlock init --add-tested`",
    confirm="compare the rows in `envlock export table` with the output of `envlock facts`",
)
PROBE_FAILED = _declare(
    "probe-failed",
    "machine",
    "A probe crashed, was killed or ran out of time, so its facts are unknown. Only a crash is "
    "the machine's fault.",
    "run again with a longer `--timeout`; if it stops at the same step, that part is stuck",
    confirm="`envlock check --timeout 300` stops at the same step",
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
