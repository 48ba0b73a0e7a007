"""The machine itself gives the loader some places to search."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from envlock.formats.elf import Elf
from envlock.formats.ldcache import read_cache
from envlock.formats.source import FormatError, open_source
from envlock.model.binaries import LIBRARY_PATH, PRELOAD, SearchStep
from envlock.model.values import Version
from envlock.probes.loader.files import File
from envlock.probes.machine import Machine, glibc_version

_LEVELS = {
    "x86-64-v2": "cx16 lahf_lm popcnt sse4_1 sse4_2 ssse3",
    "x86-64-v3": "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}
"""Each level adds these flags of /proc/cpuinfo to the level before."""
_ALSO_RUNS = {("i686", "x86"), ("arm", "aar"), ("arm", "arm")}
_HWCAPS = "glibc-hwcaps"
_FOLDER_LIST = re.compile(rb"(?:(?:/[\w.+-]+)*/lib\w*(?:/[\w-]+)?/\0)+")
_FIRST_WITH_HWCAPS, _FIRST_WITHOUT_TLS = Version.parse("2.33"), Version.parse("2.37")


def _read_file(path: str) -> File | None:
    with suppress(OSError, ValueError):
        if os.access(path, os.R_OK):
            return File.read(Path(path))
    return None


def _built_in_folders(loader: Path) -> list[str]:
    """Read glibc's `system_dirs`, a row of strings that end in `/`. Distributions differ in it."""
    try:
        with open_source(loader) as source:
            sections = Elf(source).contents(".rodata")
            text = b"".join(section.read(0, section.size, "its text") for section in sections)
    except (OSError, FormatError):
        return []
    longest = max(_FOLDER_LIST.findall(text), key=len, default=b"")
    return os.fsdecode(longest).split("/\0")[:-1]


class System:
    """The system looks at each file and folder once, however many binaries ask."""

    def __init__(self, machine: Machine, glibc: Version) -> None:
        self.machine = machine
        self.cpu = platform.machine()
        self.lib_folders = [f"lib/{self.cpu}-linux-gnu", "lib64", "lib"]
        """`$LIB` can mean any of these. Distributions differ, and a file's machine decides."""
        entries = machine.environ.get(LIBRARY_PATH)
        self.library_path: list[str] = re.split("[:;]", entries) if entries else []
        self._glibc = glibc
        self.file = cache(_read_file)
        self.cache = cache(self._read_cache)
        self._subfolders = cache(self._list_subfolders)
        self._default_folders = cache(self._list_default_folders)

    def elf(self, path: str) -> File | None:
        """Return a valid ELF file, or None for anything else."""
        file = self.file(path)
        return None if file and file.error else file

    def can_run(self, cpu: str) -> bool:
        return cpu == self.cpu or (cpu, self.cpu[:3]) in _ALSO_RUNS

    def in_folder(self, folder: str, name: str) -> Iterator[str]:
        """Return the paths that are tried for one folder of a search path."""
        return (f"{subfolder}/{name}" for subfolder in self._subfolders(folder))

    def cached(self, name: str, cpu: str) -> list[str]:
        """List the cache's copies, those tuned for this CPU first. The loader tries only one."""
        paths = [str(self.machine.path(path)) for path in self.cache(cpu).get(name, ())]
        plain = [path for path in paths if f"/{_HWCAPS}/" not in path]
        levels = self._levels if len(plain) < len(paths) else []
        return [path for level in levels for path in paths if f"/{level}/" in path] + plain

    def default_folders(self, program: File | None) -> list[str]:
        """List the folders that are built into the program's loader, or else into envlock's."""
        program = program or self.file("/proc/self/exe")
        return self._default_folders(program.dynamic.interpreter if program else "")

    @cached_property
    def preloads(self) -> list[tuple[str, SearchStep]]:
        """List each preloaded name or path, with the step that asks for it."""
        listed = re.sub("#.*", "", self.machine.text_or_none("/etc/ld.so.preload") or "")
        named = self.machine.environ.get(PRELOAD, "")
        sources: dict[SearchStep, str] = {"env-preload": named, "file-preload": listed}
        return [(name, by) for by, text in sources.items() for name in re.findall(r"[^\s:]+", text)]

    def _read_cache(self, cpu: str) -> dict[str, list[str]]:
        path = self.machine.path("/etc/ld.so.cache")
        with suppress(OSError, FormatError), open_source(path) as source:
            return read_cache(source, cpu)
        return {}

    def _list_default_folders(self, loader: str) -> list[str]:
        usual = [f"{top}/{lib}" for lib in self.lib_folders for top in ("", "/usr")]
        names = _built_in_folders(self.machine.path(loader)) or usual
        return [str(self.machine.path(name)) for name in names]

    def _list_subfolders(self, folder: str) -> list[str]:
        if not os.path.isdir(folder):  # noqa: PTH112
            return []
        names = []
        if self._glibc >= _FIRST_WITH_HWCAPS and os.path.isdir(f"{folder}/{_HWCAPS}"):  # noqa: PTH112
            names += [f"{_HWCAPS}/{level}" for level in self._levels]
        if self._glibc < _FIRST_WITHOUT_TLS:
            names += [f"tls/{self.cpu}", "tls", self.cpu]
        paths = (f"{folder}/{name}" for name in names)
        return [*filter(os.path.isdir, paths), folder]

    @cached_property
    def _levels(self) -> list[str]:
        """List the x86-64 levels that this CPU has, from the highest."""
        cpuinfo = self.machine.text_or_none("/proc/cpuinfo") or ""
        stated = re.search(r"^flags\s*:(.*)", cpuinfo, re.MULTILINE)
        flags = set(stated[1].split()) if stated else set()
        levels: list[str] = []
        for level, added in _LEVELS.items():
            if not flags.issuperset(added.split()):
                break
            levels.insert(0, level)
        return levels


def system_of(machine: Machine) -> System | None:
    """Return the machine's system, or None where the loader is not glibc's."""
    glibc = glibc_version() if machine.system == "linux" else None
    return System(machine, glibc) if glibc else None
