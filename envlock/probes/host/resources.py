"""These facts say how much of the CPUs, memory and limits the job would get."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator

from envlock.model.facts import Fact, Reading
from envlock.model.facts import host as facts
from envlock.model.values import Unknown
from envlock.probes.host.cgroups import Cgroups
from envlock.probes.machine import Machine

_CAP_IPC_LOCK = 1 << 14
_VECTOR_FLAGS = frozenset(
    """sse2 ssse3 sse4_1 sse4_2 avx avx2 fma f16c avx_vnni avx512f avx512bw avx512cd avx512dq
    avx512vl avx512_vnni avx512_bf16 avx512_fp16 amx_bf16 amx_fp16 amx_int8
    asimd asimdhp asimddp bf16 i8mm sve sve2 sme""".split()  # noqa: SIM905
)
"""Math libraries choose their code by these flags of x86 and Arm."""


def read(machine: Machine) -> Iterator[Reading]:
    status = _table(machine, "/proc/self/status")
    cgroups = Cgroups(machine)
    cpuinfo = _table(machine, "/proc/cpuinfo")
    name = cpuinfo.get("model name") or _native_cpu_name()
    yield Reading(facts.CPU_NAME.name, " ".join(name.split()) or Unknown("it is not stated"))
    online = machine.text_or_none("/sys/devices/system/cpu/online") or ""
    cpus = [_count_cpus(online) or os.cpu_count(), _count_cpus(status.get("Cpus_allowed_list", ""))]
    yield _least(facts.CPU_COUNT, [*cpus, *cgroups.cpu_limits()])
    yield _least(facts.CPU_CORES, cpus)
    flags = (cpuinfo.get("flags") or cpuinfo.get("Features", "")).split()
    features = tuple(sorted(_VECTOR_FLAGS.intersection(flags)))
    yield Reading(facts.CPU_FEATURES.name, features or Unknown("they are not stated"))
    memory = _installed_memory(machine)
    yield _least(facts.MEMORY_TOTAL, [memory, *cgroups.memory_limits()] if memory else [])
    yield from _shared_memory(machine, memory)
    yield from _limits(status)


def _table(machine: Machine, path: str) -> dict[str, str]:
    """Read the first block of `name: value` lines. The kernel is slow to write all of cpuinfo."""
    table = {}
    try:
        with machine.path(path).open(encoding="utf-8", errors="replace") as file:
            while line := file.readline().strip():
                name, _, value = line.partition(":")
                table[name.strip()] = value.strip()
    except OSError:
        return {}
    return table


def _count_cpus(ranges: str) -> int:
    """Count the CPUs in a list such as `0-3,8`, which holds five."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", ranges)
    return sum(int(last or first) - int(first) + 1 for first, last in spans)


def _least(fact: Fact[int], bounds: list[int | None]) -> Reading:
    least = min(filter(None, bounds), default=None)
    return fact.known(least) if least else fact.unknown("the system does not state it")


def _installed_memory(machine: Machine) -> int | None:
    stated = _table(machine, "/proc/meminfo").get("MemTotal", "").removesuffix(" kB")
    return int(stated) * 1024 if stated.isdecimal() else _native_memory()


def _shared_memory(machine: Machine, memory: int | None) -> list[Reading]:
    try:
        usage = shutil.disk_usage(machine.path("/dev/shm"))
    except FileNotFoundError:
        return [facts.SHM_SIZE.absent(), facts.SHM_FREE.absent()]
    except OSError as error:
        reason = f"cannot read /dev/shm: {error}"
        return [facts.SHM_SIZE.unknown(reason), facts.SHM_FREE.unknown(reason)]
    if not usage.total:  # A tmpfs with no limit states no size.
        return [_least(facts.SHM_SIZE, [memory]), facts.SHM_FREE.unknown("/dev/shm has no limit")]
    return [facts.SHM_SIZE.known(usage.total), facts.SHM_FREE.known(usage.free)]


def _limits(status: dict[str, str]) -> Iterator[Reading]:
    wanted = [facts.LIMIT_OPEN_FILES, facts.LIMIT_OPEN_FILES_MAX, facts.LIMIT_LOCKED_MEMORY]
    wanted += [facts.LIMIT_ADDRESS_SPACE, facts.LIMIT_DATA_SIZE]
    wanted += [facts.LIMIT_STACK_SIZE, facts.LIMIT_FILE_SIZE]
    if sys.platform == "win32":
        yield from (fact.absent() for fact in wanted)
    else:
        import resource

        locked, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
        # Pods that use InfiniBand are commonly given this right instead of a higher limit.
        if int(status.get("CapEff") or "0", 16) & _CAP_IPC_LOCK:
            locked = resource.RLIM_INFINITY
        limits = [*resource.getrlimit(resource.RLIMIT_NOFILE), locked]
        kinds = [resource.RLIMIT_AS, resource.RLIMIT_DATA]
        kinds += [resource.RLIMIT_STACK, resource.RLIMIT_FSIZE]
        limits += [resource.getrlimit(kind)[0] for kind in kinds]
        for fact, limit in zip(wanted, limits, strict=True):
            yield fact.absent() if limit == resource.RLIM_INFINITY else fact.known(limit)


def _native_cpu_name() -> str:
    """Ask Windows or macOS for the CPU's name, which Linux has in a file. It may be empty."""
    if sys.platform == "win32":
        import winreg

        place = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with contextlib.suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, place) as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0])
    elif sys.platform == "darwin":
        import ctypes

        name = ctypes.create_string_buffer(256)
        size, nothing = ctypes.c_size_t(len(name) - 1), ctypes.c_size_t(0)
        ask = ctypes.CDLL(None).sysctlbyname
        if ask(b"machdep.cpu.brand_string", name, ctypes.byref(size), None, nothing) == 0:
            return name.value.decode(errors="replace")
    return ""


def _native_memory() -> int | None:
    if sys.platform == "win32":
        import ctypes

        # MEMORYSTATUSEX is eight words: its own length and the load, then the physical total.
        status = (ctypes.c_uint64 * 8)(64)
        if ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            return int(status[1])
    else:
        with contextlib.suppress(OSError, ValueError):
            return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return None
