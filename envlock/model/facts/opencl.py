"""These facts describe each OpenCL device."""

from envlock.model.facts.registry import (
    COUNT,
    FLAG,
    NAME,
    NAMES,
    SIZE,
    TEXT,
    VERSION,
    Level,
    declare,
)

OPENCL_COUNT = declare("opencl.count", COUNT, "OpenCL devices, without envlock's own")
OPENCL_ID = declare("opencl.id", TEXT, "Platform and device numbers, as `--device` takes them")
OPENCL_PLATFORM = declare("opencl.platform", NAME, "Platform name", lock=Level.RUNS)
OPENCL_DEVICE = declare("opencl.device", NAME, "Device name", lock=Level.RESULTS)
OPENCL_TYPE = declare(
    "opencl.type",
    NAME,
    "Kind of device",
    lock=Level.RUNS,
    choices=("gpu", "cpu", "accelerator", "custom"),
)
OPENCL_VERSION = declare(
    "opencl.version", VERSION, "OpenCL version of the device", lock=Level.EXACT, major=Level.RUNS
)
OPENCL_DRIVER = declare("opencl.driver", TEXT, "Driver version", lock=Level.EXACT)
OPENCL_EXTENSIONS = declare("opencl.extensions", NAMES, "Device extensions")
OPENCL_MAX_WORK_GROUP_SIZE = declare("opencl.max_work_group_size", COUNT, "Largest work group")
OPENCL_MEMORY = declare("opencl.memory", SIZE, "Global memory")
OPENCL_COMPUTE_UNITS = declare("opencl.compute_units", COUNT, "Compute units")
OPENCL_UUID = declare("opencl.uuid", TEXT, "UUID", private=True)
OPENCL_GFLOPS = declare("opencl.gflops", COUNT, "Speed of envlock's matmul, measured at full depth")
OPENCL_LACKS = declare(
    "opencl.lacks", NAMES, "What a PoCL device needs and lacks here: a writable `cache`, a `linker`"
)
OPENCL_BUNDLED = declare(
    "opencl.own", FLAG, "True for envlock's own CPU device, which the system does not offer"
)
