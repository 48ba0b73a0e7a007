"""These facts describe NVIDIA's driver."""

from envlock.model.facts.registry import COUNT, TEXT, VERSION, Level, declare

DRIVER_VERSION = declare(
    "driver.version", VERSION, "Version of NVIDIA's loaded kernel module", lock=Level.EXACT
)
DRIVER_CUDA = declare(
    "driver.cuda",
    VERSION,
    "Newest CUDA that the loaded libcuda supports; not an installed toolkit",
    lock=Level.EXACT,
    major=Level.RUNS,
)
DRIVER_LIBRARY = declare("driver.library", VERSION, "Version of the libcuda that programs load")
DRIVER_LIBRARY_PATH = declare("driver.library_path", TEXT, "File of that libcuda")
DRIVER_CUDA_STATUS = declare("driver.cuda_status", COUNT, "What cuInit returned; 0 is success")
DRIVER_NVML_STATUS = declare("driver.nvml_status", COUNT, "What nvmlInit returned; 0 is success")
DRIVER_ERROR = declare("driver.error", TEXT, "Why libcuda does not load or does not start")
DRIVER_LOGGED_XIDS = declare("driver.logged_xids", COUNT, "Xids of any kind in the kernel's log")

# CUresult, from cuda.h.
CUDA_OUT_OF_MEMORY = 2
CUDA_STUB_LIBRARY = 34
CUDA_NO_DEVICE = 100
CUDA_INVALID_DEVICE = 101
CUDA_NOT_LICENSED = 102
CUDA_SYSTEM_NOT_READY = 802
CUDA_DRIVER_MISMATCH = 803
CUDA_COMPAT_NOT_SUPPORTED = 804
CUDA_MPS_ERRORS = range(805, 811)
# nvmlReturn_t, from nvml.h.
NVML_DRIVER_NOT_LOADED = 9
NVML_GPU_IS_LOST = 15
NVML_RESET_REQUIRED = 16
NVML_VERSION_MISMATCH = 18
NVML_GPU_FAULTS = (NVML_GPU_IS_LOST, NVML_RESET_REQUIRED)
