"""NVIDIA's driver is described here without loading it: its files, and how it names GPUs."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from envlock.model.facts import Reading
from envlock.model.facts import driver as facts
from envlock.model.facts.gpu import GPU_MIG, GPU_NAME
from envlock.model.values import Version
from envlock.probes.machine import Machine

_LIBRARIES = ("libcuda.so.1", "libnvidia-ml.so.1")
_DEVICES = ("/proc/driver/nvidia", "/dev/dxg", "/dev/nvgpu", "/dev/nvhost-gpu")
"""These paths belong to the usual driver, then WSL's, then Jetson's."""
_SYSTEM_FOLDERS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64")
COMPUTE_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}


def kernel_module(machine: Machine) -> Iterator[Reading]:
    """Read the kernel module's version. NVML's answer replaces it, where there is one."""
    for path in ("/sys/module/nvidia/version", "/proc/driver/nvidia/version"):
        first_line = (machine.text_or_none(path) or "").partition("\n")[0]
        if found := re.search(r"\b\d{2,4}\.\d+(\.\d+)?\b", first_line):
            yield facts.DRIVER_VERSION.known(Version.parse(found[0]))
            return
    yield facts.DRIVER_VERSION.absent()


def no_libcuda() -> Iterator[Reading]:
    yield from (fact.absent() for fact in (facts.DRIVER_CUDA, facts.DRIVER_CUDA_STATUS))
    yield from (fact.absent() for fact in (facts.DRIVER_LIBRARY, facts.DRIVER_LIBRARY_PATH))


def no_libraries() -> Iterator[Reading]:
    yield from no_libcuda()
    yield facts.DRIVER_NVML_STATUS.absent()


def may_have_driver(machine: Machine) -> bool:
    """Say whether there is a device file, or a driver's library in any place that is searched."""
    if machine.system != "linux" or machine.environ.get("LD_PRELOAD"):
        return True
    folders: list[str | Path] = [Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib")]
    folders += machine.absolute_entries("LD_LIBRARY_PATH")
    folders += [*_SYSTEM_FOLDERS, *machine.glob("/usr/lib", "*-linux-gnu")]
    libraries = [Path(folder, name) for folder in folders for name in _LIBRARIES]
    if any(os.path.lexists(machine.path(path)) for path in [*map(Path, _DEVICES), *libraries]):
        return True
    try:
        cache = machine.path("/etc/ld.so.cache").read_bytes()
    except OSError:
        return False
    return any(name.encode() in cache for name in _LIBRARIES)


def describe_name(name: str) -> Iterator[Reading]:
    """Split a name like `NVIDIA A100-SXM4-80GB MIG 1g.10gb` into its model and MIG profile."""
    model, _, profile = name.partition(" MIG ")
    yield GPU_NAME.known(model)
    yield GPU_MIG.known(profile) if profile else GPU_MIG.absent()


def identity(uuid: str | None) -> str | None:
    """Return a UUID without its `GPU-` or `MIG-`, which CUDA does not tell apart."""
    return uuid and uuid.removeprefix("GPU-").removeprefix("MIG-").lower()
