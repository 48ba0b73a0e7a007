"""These look-ups relate toolkits, drivers and GPUs. What is newer than the tables gives None."""

from envlock.knowledge.tables import Row, read_table, version_in
from envlock.model.values import Version

FIRST_MINOR_COMPATIBLE = 11
"""From this major version on, a runtime works on any driver of its major version."""


def cuda_of_driver(driver: Version) -> Version | None:
    """Return the newest CUDA that a driver can support. An unlisted one counts as the next."""
    previous = None
    for row in read_table("drivers"):
        cuda = Version.parse(row["max_cuda"])
        if int(row["branch"]) >= driver.major:
            # Windows drivers have reported a CUDA ahead of its branch, but not since 11.0.
            starts_major = cuda.major > FIRST_MINOR_COMPATIBLE and cuda.minor == 0
            return previous if starts_major and int(row["branch"]) > driver.major else cuda
        previous = cuda
    return None


def runs_on(cuda: Version, driver_cuda: Version) -> bool:
    """Tell whether a program built with `cuda` starts on a driver for `driver_cuda`."""
    if cuda.major >= FIRST_MINOR_COMPATIBLE:
        return driver_cuda.major >= cuda.major
    return driver_cuda.first(2) >= cuda.first(2)


def paired_driver(cuda: Version, *, windows: bool) -> Version | None:
    """Return the oldest driver that supports all of this CUDA, its PTX included."""
    row = _toolkit(cuda)
    paired = version_in(row, "min_driver_linux")
    if windows and paired:
        return version_in(row, "min_driver_windows") or paired.first(1)
    return paired


def lowest_driver(cuda: Version, *, windows: bool) -> Version | None:
    """Return the oldest driver that starts programs built with this CUDA."""
    row = _toolkit(cuda) or _toolkit(cuda.first(1))
    floor = version_in(row, "minor_compat_windows" if windows else "minor_compat_linux")
    return floor or paired_driver(cuda, windows=windows)


def ptx_of(cuda: Version) -> Version | None:
    """Return the PTX version that a toolkit writes."""
    return version_in(_toolkit(cuda), "ptx_isa")


def cuda_for_ptx(isa: Version) -> Version | None:
    """Return the oldest CUDA whose driver compiles this PTX version."""
    rows = (row for row in read_table("toolkits") if Version.parse(row["ptx_isa"]) >= isa)
    return version_in(next(rows, None), "toolkit")


def newest_gcc(cuda: Version) -> Version | None:
    """Return the newest gcc that nvcc takes, as a prefix such as 4.9 or 12."""
    return version_in(_toolkit(cuda), "max_gcc")


def first_toolkit_for_gcc(gcc: Version) -> Version | None:
    rows = (row for row in read_table("toolkits") if within(gcc, Version.parse(row["max_gcc"])))
    return version_in(next(rows, None), "toolkit")


def within(version: Version, prefix: Version) -> bool:
    """Tell whether a version is no newer than all that start with `prefix`."""
    return version.first(len(prefix.parts)) <= prefix


def has_dropped(cuda: Version, capability: Version) -> bool:
    """Tell whether a GPU is too old for this CUDA to compile anything for it."""
    if last := last_toolkit(capability):
        return cuda.first(2) > last
    oldest = version_in(_toolkit(cuda), "min_cc")
    return oldest is not None and capability < oldest


def predates(cuda: Version, capability: Version) -> bool:
    """Tell whether a GPU is too new for this CUDA to write machine code for it."""
    first = first_toolkit(capability)
    return first is not None and not within(first, cuda.first(2))


def first_toolkit(capability: Version) -> Version | None:
    return version_in(_architecture(capability), "first_toolkit")


def last_toolkit(capability: Version) -> Version | None:
    return version_in(_architecture(capability), "last_toolkit")


def last_driver(capability: Version) -> Version | None:
    """Return the last driver branch for a GPU that newer ones have dropped."""
    return version_in(_architecture(capability), "last_driver")


def is_listed(capability: Version) -> bool:
    return _architecture(capability) is not None


def is_tegra(capability: Version) -> bool:
    row = _architecture(capability)
    return row is not None and row["tegra"] == "yes"


def oldest_gpu_for_cudnn(cudnn: Version) -> Version | None:
    rows = [row for row in read_table("cudnn") if Version.parse(row["cudnn_from"]) <= cudnn]
    return version_in(rows[-1] if rows else None, "min_cc")


def first_cudnn_without(capability: Version) -> Version | None:
    rows = (row for row in read_table("cudnn") if Version.parse(row["min_cc"]) > capability)
    return version_in(next(rows, None), "cudnn_from")


def _toolkit(cuda: Version) -> Row | None:
    rows = read_table("toolkits")
    return next((row for row in rows if version_in(row, "toolkit") == cuda.first(2)), None)


def _architecture(capability: Version) -> Row | None:
    # All of the first generation left together, and only its last member is listed.
    wanted = Version.parse("1.3") if capability.major == 1 else capability
    rows = read_table("architectures")
    return next((row for row in rows if version_in(row, "cc") == wanted), None)
