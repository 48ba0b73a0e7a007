"""These facts describe the system and its toolkits, as the job would get them."""

from envlock.model.facts.registry import (
    COUNT,
    FLAG,
    NAME,
    NAMES,
    RATE,
    RELEASE,
    SIZE,
    TEXT,
    VERSION,
    Level,
    declare,
)

OS_SYSTEM = declare(
    "os.system",
    NAME,
    "Kind of system",
    lock=Level.RUNS,
    choices=("linux", "windows", "macos"),
    aliases={"darwin": "macos"},
)
OS_NAME = declare("os.name", NAME, "Distribution or product, such as Ubuntu", lock=Level.EXACT)
OS_VERSION = declare("os.version", VERSION, "Its version, such as 24.04", lock=Level.EXACT)
OS_KERNEL = declare("os.kernel", VERSION, "Kernel release", lock=Level.EXACT)
OS_WSL = declare("os.wsl", COUNT, "WSL generation, 1 or 2; absent outside WSL", lock=Level.EXACT)
OS_CONTAINER = declare("os.container", NAME, "Container runtime; absent outside a container")
OS_SHELL = declare(
    "os.shell",
    NAME,
    "On Windows, the shell that started envlock, or whose prompt a pasted text shows",
    choices=("cmd", "powershell", "bash"),
)
GLIBC_VERSION = declare("glibc.version", VERSION, "Version of GNU libc", lock=Level.EXACT)
CPU_ARCH = declare(
    "cpu.arch",
    NAME,
    "Instruction set, such as x86_64 or aarch64",
    lock=Level.RUNS,
    aliases={"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"},
)
CPU_NAME = declare("cpu.name", NAME, "Processor model", lock=Level.EXACT)
CPU_COUNT = declare("cpu.count", COUNT, "Logical CPUs, after affinity and quota", lock=Level.EXACT)
CPU_CORES = declare(
    "cpu.cores",
    COUNT,
    "Logical CPUs after affinity alone, which thread pools go by; compared for a run on the CPU",
    lock=Level.RESULTS,
)
CPU_FEATURES = declare(
    "cpu.features",
    NAMES,
    "Vector instruction sets, such as avx2; compared for a run on the CPU",
    lock=Level.RESULTS,
)
# Not locked: the kernel's own share of memory differs from one boot to the next.
MEMORY_TOTAL = declare("memory.total", SIZE, "Memory, after cgroup limits")
SHM_SIZE = declare("shm.size", SIZE, "Size of /dev/shm")
SHM_FREE = declare("shm.free", SIZE, "Free space in /dev/shm")
LIMIT_OPEN_FILES = declare("limit.open_files", COUNT, "Soft limit on open files")
LIMIT_OPEN_FILES_MAX = declare(
    "limit.open_files_max", COUNT, "Hard limit on open files, up to which a user can raise it"
)
LIMIT_LOCKED_MEMORY = declare(
    "limit.locked_memory", SIZE, "Soft limit on locked memory; absent when no limit applies"
)
LIMIT_ADDRESS_SPACE = declare(
    "limit.address_space", SIZE, "Soft limit on virtual memory; absent when no limit applies"
)
LIMIT_DATA_SIZE = declare(
    "limit.data_size", SIZE, "Soft limit on a process's data; absent when no limit applies"
)
LIMIT_STACK_SIZE = declare(
    "limit.stack_size", SIZE, "Soft limit on the stack; absent when no limit applies"
)
LIMIT_FILE_SIZE = declare(
    "limit.file_size", SIZE, "Soft limit on a written file; absent when no limit applies"
)
INFINIBAND_PORTS = declare("infiniband.ports", COUNT, "InfiniBand ports that the job can open")
INFINIBAND_PORTS_UP = declare("infiniband.ports_up", COUNT, "Those that are active")
INFINIBAND_GBPS = declare("infiniband.gbps", COUNT, "The sum of their rates, in Gb/s")
ROCE_PORTS = declare("roce.ports", COUNT, "RoCE ports that the job can open")
ROCE_PORTS_UP = declare("roce.ports_up", COUNT, "Those that are active")
ROCE_GBPS = declare("roce.gbps", COUNT, "The sum of their rates, in Gb/s")
EFA_PORTS = declare("efa.ports", COUNT, "EFA ports that the job can open")
EFA_PORTS_UP = declare("efa.ports_up", COUNT, "Those that are active")
EFA_GBPS = declare("efa.gbps", COUNT, "The sum of their rates, in Gb/s")
NETWORK_BANDWIDTH = declare(
    "network.bandwidth",
    RATE,
    "Bus bandwidth of its fastest all-reduce with another node, measured by `fleet --network`",
)
JOB_SCHEDULER = declare(
    "job.scheduler",
    NAME,
    "Scheduler of the job that envlock runs in; absent outside a job",
    choices=("slurm", "pbs", "lsf"),
)
JOB_HAS_GPUS = declare("job.has_gpus", FLAG, "Whether the scheduler gave the job any GPU")
HOST_NAME = declare("host.name", TEXT, "Host name", private=True)
USER_NAME = declare("user.name", TEXT, "Login name", private=True)
USER_HOME = declare("user.home", TEXT, "Home folder", private=True)

_COMPUTES = {"lock": Level.RESULTS, "major": Level.RUNS, "ignore_if_added": True}

TOOLKIT_VERSION = declare("toolkit.version", VERSION, "Active CUDA toolkit", **_COMPUTES)
ROCM_VERSION = declare("rocm.version", VERSION, "Active ROCm", **_COMPUTES)
BLAS_LIBRARIES = declare(
    "blas.libraries", NAMES, "The run's BLAS files, each as `OWNER:FILE:BYTES`", lock=Level.RESULTS
)
OPENMP_LIBRARIES = declare(
    "openmp.libraries", NAMES, "Its OpenMP runtimes, in the same form", lock=Level.RESULTS
)
GCC_VERSION = declare("gcc.version", VERSION, "The gcc on PATH", lock=Level.EXACT)
MATLAB_RELEASE = declare(
    "matlab.release", RELEASE, "Active MATLAB", lock=Level.RUNS, ignore_if_added=True
)
OCTAVE_VERSION = declare("octave.version", VERSION, "The Octave on PATH", lock=Level.EXACT)

TIGHT_MEMORY_LIMIT = 2 * 2**30
"""Below this limit on a process's memory, a driver's failure proves nothing about the driver."""
