"""These facts describe each GPU."""

from envlock.model.facts.registry import (
    COUNT,
    FLAG,
    NAME,
    NAMES,
    RATE,
    SIZE,
    TEXT,
    VERSION,
    Level,
    declare,
)

GPU_COUNT = declare("gpu.count", COUNT, "GPUs that the job would get", lock=Level.RESULTS)
GPU_NAME = declare("gpu.name", NAME, "Model", lock=Level.RESULTS)
GPU_VENDOR = declare(
    "gpu.vendor", NAME, "Maker", lock=Level.RUNS, choices=("nvidia", "amd", "intel", "apple")
)
GPU_COMPUTE_CAPABILITY = declare(
    "gpu.compute_capability", VERSION, "NVIDIA architecture, such as 8.6", lock=Level.RUNS
)
GPU_POSSIBLE_CAPABILITIES = declare(
    "gpu.possible_capabilities", NAMES, "Capabilities of all the cards that a pasted name fits"
)
GPU_GFX = declare("gpu.gfx", NAME, "AMD architecture, such as gfx90a", lock=Level.RUNS)
GPU_MEMORY = declare(
    "gpu.memory", SIZE, "Memory; constraints have 3% of slack", lock=Level.EXACT, slack=0.03
)
GPU_MEMORY_FREE = declare("gpu.memory_free", SIZE, "Memory that nobody holds")
GPU_MAX_THREADS = declare("gpu.max_threads_per_block", COUNT, "Most threads in one block")
GPU_MAX_BLOCKS = declare("gpu.max_blocks", COUNT, "Most blocks along a grid's first dimension")
GPU_SHARED_MEMORY = declare("gpu.shared_memory", SIZE, "Static shared memory for one block")
GPU_MULTIPROCESSORS = declare(
    "gpu.multiprocessors", COUNT, "Multiprocessors or compute units", lock=Level.RESULTS
)
GPU_PCI_ADDRESS = declare("gpu.pci_address", TEXT, "PCI address, such as 0000:1a:00.0")
GPU_KERNEL_DRIVER = declare(
    "gpu.kernel_driver", TEXT, "For a card that only PCI shows, the module bound to it"
)
GPU_INDEX = declare("gpu.index", COUNT, "Number in nvidia-smi, which is in PCI order")
GPU_SELECTOR = declare("gpu.selector", TEXT, "The entry in CUDA_VISIBLE_DEVICES that selects it")
GPU_NUMBER = declare("gpu.number", COUNT, "The N of `--device cuda:N`, where that renumbers it")
GPU_UUID = declare("gpu.uuid", TEXT, "UUID", private=True)
GPU_MIG = declare("gpu.mig", NAME, "MIG profile; absent for a whole GPU", lock=Level.RESULTS)
GPU_UNIFIED_MEMORY = declare("gpu.unified_memory", FLAG, "Whether it shares the CPU's memory")
GPU_COMPUTE_MODE = declare(
    "gpu.compute_mode", NAME, "Who may use it", choices=("default", "exclusive", "prohibited")
)
GPU_MPS = declare("gpu.mps", FLAG, "Whether an MPS server shares it among processes")
GPU_PROCESSES = declare("gpu.processes", COUNT, "Other compute processes on it")
GPU_USED_BY_JOB = declare(
    "gpu.used_by_job", FLAG, "Whether this job's other processes, or another envlock, may hold it"
)
GPU_LOST = declare("gpu.lost", FLAG, "Whether it has fallen off the bus")
GPU_NVML_ERROR = declare("gpu.nvml_error", TEXT, "What NVML says of a GPU that it cannot reach")
GPU_RECOVERY_ACTION = declare(
    "gpu.recovery_action", TEXT, "What its driver asks for, such as `none`, `reset` or `reboot`"
)
GPU_ECC_ERRORS = declare("gpu.ecc_errors", COUNT, "Uncorrected ECC errors since the last reset")
GPU_REMAP_FAILED = declare("gpu.remap_failed", FLAG, "Whether a bad memory row stays in use")
GPU_REMAP_PENDING = declare(
    "gpu.remap_pending", FLAG, "Whether a bad memory row or page waits for a reset"
)
GPU_SLOWDOWN = declare("gpu.slowdown", TEXT, "Why heat or power has cut its clocks; absent if not")
GPU_XIDS = declare("gpu.xids", NAMES, "Xids that it raised while the kernels ran")
GPU_LOAD_SLOWDOWN = declare("gpu.load_slowdown", TEXT, "As `gpu.slowdown`, under full depth's load")
GPU_LOAD_TEMPERATURE = declare("gpu.load_temperature", COUNT, "Most degrees Celsius under it")
GPU_NEW_ECC_ERRORS = declare("gpu.new_ecc_errors", COUNT, "Uncorrected ECC errors under it")
GPU_NEW_CORRECTED_ERRORS = declare("gpu.new_corrected_errors", COUNT, "Corrected ones under it")
GPU_NVLINKS = declare("gpu.nvlinks", COUNT, "NVLinks that it has, connected or not")
GPU_NVLINKS_UP = declare("gpu.nvlinks_up", COUNT, "Those that are up")
GPU_NVLINKS_DROPPED = declare("gpu.nvlinks_dropped", COUNT, "Those that went down under load")
GPU_NVLINK_ERRORS = declare("gpu.nvlink_errors", COUNT, "Replays and recoveries on its NVLinks")
GPU_NEW_NVLINK_ERRORS = declare("gpu.new_nvlink_errors", COUNT, "Those that came under load")
GPU_NVLINK_CRC_ERRORS = declare("gpu.nvlink_crc_errors", COUNT, "Damaged packets on its NVLinks")
GPU_LINK_WIDTH = declare("gpu.link_width", COUNT, "PCIe lanes in use; unknown while it sleeps")
GPU_MAX_LINK_WIDTH = declare("gpu.max_link_width", COUNT, "PCIe lanes that it could use")
GPU_GFLOPS = declare("gpu.gflops", COUNT, "Speed of envlock's matmul, measured at full depth")
GPU_TENSOR_TFLOPS = declare(
    "gpu.tensor_tflops", COUNT, "Lasting speed of its tensor cores in f16, measured at full depth"
)
GPU_MAX_CLOCK = declare("gpu.max_clock", COUNT, "Top clock in MHz, read with `gpu.tensor_tflops`")
GPU_MEMORY_BANDWIDTH = declare(
    "gpu.memory_bandwidth", RATE, "Reads and writes of its memory, measured at full depth"
)
GPU_MEMORY_BANDWIDTH_PERCENT = declare(
    "gpu.memory_bandwidth_percent", COUNT, "`gpu.memory_bandwidth` in percent of the card's peak"
)
GPU_UPLOAD_BANDWIDTH = declare(
    "gpu.upload_bandwidth", RATE, "Copies from the host's pinned memory, measured at full depth"
)
GPU_DOWNLOAD_BANDWIDTH = declare(
    "gpu.download_bandwidth", RATE, "Copies to the host's pinned memory, measured at full depth"
)
GPU_PEER_BANDWIDTH = declare(
    "gpu.peer_bandwidth", RATE, "Copies from the slowest other GPU, measured at full depth"
)
GPU_BEST_PEER_BANDWIDTH = declare(
    "gpu.best_peer_bandwidth", RATE, "Copies from the fastest other GPU, measured at full depth"
)
GPU_HIDDEN_BY = declare("gpu.hidden_by", TEXT, "For a GPU that the job does not get, the reason")
PCI_GPUS = declare("pci.gpus", COUNT, "NVIDIA and AMD cards on the PCI bus, with a driver or not")

# The values of `gpu.hidden_by`, beside the name of a variable such as CUDA_VISIBLE_DEVICES.
BY_CHOICE = "--device"
BY_DRIVER = "driver"
BY_MIG = "MIG"
BY_OTHER_VENDOR = "another vendor's GPU"
BY_PERMISSIONS = "permissions"

# The values of `gpu.recovery_action`. One that is newer than envlock is `action-NUMBER`.
NO_ACTION = "none"
RESET = "reset"
DRAIN_AND_RESET = "drain-and-reset"
RESET_BUS = "reset-bus"
REBOOT = "reboot"
DRAIN_PEERS = "drain-p2p"
RECOVER_IMEX = "recover-imex"
RESETS = (RESET, DRAIN_AND_RESET, RESET_BUS, REBOOT)
"""The GPU must get no new work until one of these is done."""
