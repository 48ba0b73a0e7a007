"""Each library's own search for its compilers, headers and cache is repeated here, on Linux.

Nothing is run or written. Where releases of a library search different places, all are searched.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from envlock.knowledge import toolchains as known
from envlock.model.programs import which
from envlock.model.run_setup import Hardware, Lack, Obstacle, Part
from envlock.probes.context import ProbeContext
from envlock.probes.listing import names_in, read_head
from envlock.probes.target import Target, venv_settings

_CUDA_HOMES = ("CUDA_HOME", "CUDA_PATH")
_INCLUDE_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_USUAL_TOOLKIT = "/usr/local/cuda"
_LIBDEVICE = "nvvm/libdevice/libdevice*.bc"
_TRITON_PTXAS = ("backends/nvidia/bin/ptxas", "third_party/cuda/bin/ptxas", "../torch/bin/ptxas")


def obstacle_in(folder: str | Path, *, holds_code: bool = True) -> Obstacle | None:
    """Say what keeps this user from filling a folder, which need not exist yet."""
    path = Path(folder).absolute()
    nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):  # noqa: PTH112
        return "read-only"
    if sys.platform == "linux":
        system = os.statvfs(nearest)
        if holds_code and system.f_flag & os.ST_NOEXEC:
            return "noexec"
        if system.f_blocks and not system.f_bfree:
            return "full"
    return None


def program_path(context: ProbeContext, target: Target) -> str:
    """Give PATH, and then the environment's programs, which the run gets once it is activated."""
    return os.pathsep.join(
        [context.machine.environ.get("PATH", os.defpath), str(target.python.parent)]
    )


class _Search:
    """Each method yields what is lacking. A lack gets its toolchain's name afterwards."""

    def __init__(self, context: ProbeContext, target: Target) -> None:
        self.machine, self.environ, self.target = context.machine, context.machine.environ, target
        self.entry = context.request.entry
        self._path = program_path(context, target)
        self._programs: dict[str, str | None] = {}

    def package(self, name: str) -> Path | None:
        """Return the folder that an installed package is imported from."""
        return self.target.folder_of(name) or self.target.mapped.get(name)

    def which(self, name: str) -> str | None:
        if name not in self._programs:
            self._programs[name] = which(name, self._path)
        return self._programs[name]

    def first_set(self, *names: str) -> str:
        return next((name for name in names if self.environ.get(name)), "")

    def holds(self, roots: Iterable[str | Path], pattern: str) -> bool:
        return any(self.machine.glob(root, pattern) for root in roots)

    def folders(self, *variables: str) -> list[Path]:
        return [Path(self.environ[name]) for name in variables if self.environ.get(name)]

    @property
    def home(self) -> Path:
        return Path(self.environ.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111

    @property
    def user_cache(self) -> Path:
        return Path(self.environ.get("XDG_CACHE_HOME") or self.home / ".cache")

    @cached_property
    def inductor_cache(self) -> Path:
        if chosen := self.environ.get("TORCHINDUCTOR_CACHE_DIR"):
            return Path(chosen)
        places = [*self.folders("TMPDIR", "TEMP", "TMP"), *map(Path, ("/tmp", "/var/tmp", "."))]
        writable = (place for place in places if os.access(place, os.W_OK | os.X_OK))
        user = self.environ.get(self.first_set("LOGNAME", "USER", "LNAME", "USERNAME"), _login())
        return next(writable, places[0]) / f"torchinductor_{user}"

    @cached_property
    def header(self) -> list[Lack]:
        """A venv takes Python.h from its base installation."""
        target, version = self.target, self.target.version
        home = venv_settings(target.prefix).get("home")
        bases = [Path(os.path.realpath(target.python)).parent.parent, target.prefix]
        bases += ([Path(home).parent] if home else []) + self.folders("PYTHONHOME")
        release = version.first(2) if version else ""
        names = [f"python{release}{flag}" for flag in ("", "m", "t", "d")] + [f"pypy{release}"]
        folders = [base / "include" / name for base in bases for name in names]
        folders += [Path(f) for name in _INCLUDE_PATHS for f in self.machine.absolute_entries(name)]
        if any(os.access(folder / "Python.h", os.R_OK) for folder in folders):
            return []
        return [Lack("", "Python.h", str(folders[0]), variables=_INCLUDE_PATHS)]

    def compiler(self, part: Part, variable: str, *usual: str) -> Iterator[Lack]:
        if (chosen := self.environ.get(variable)) is not None:
            # Some releases take a command with arguments, such as `ccache g++`.
            if not any(self.which(name) for name in (chosen, *chosen.split()[:1]) if name):
                yield Lack("", part, chosen, variables=(variable,), chosen_by=variable)
        elif not any(map(self.which, usual)):
            yield Lack("", part, " or ".join(usual), variables=(variable, "PATH"))

    def cache(self, folder: Path, *variables: str, holds_code: bool = True) -> Iterator[Lack]:
        if obstacle := obstacle_in(folder, holds_code=holds_code):
            yield Lack("", "cache", str(folder), obstacle, variables, self.first_set(*variables))


def _login() -> str:
    if sys.platform == "win32":
        return ""
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid_{os.getuid()}"


def _on(hardware: Hardware, lacks: Iterable[Lack]) -> list[Lack]:
    return [replace(lack, hardware=hardware) if lack.hardware == "any" else lack for lack in lacks]


def _unless_cached(cache: Path, lacks: Iterable[Lack]) -> list[Lack]:
    """Mark the lacks that earlier results could make up for. Nothing loads from `noexec`."""
    return [
        replace(lack, is_cached=lack.obstacle != "noexec" and bool(names_in(cache)))
        for lack in lacks
    ]


def _triton_parts(search: _Search, cache: Path, *variables: str) -> Iterator[Lack]:
    """Triton compiles its own launcher with the C compiler, and kernels with its own ptxas."""
    cache = Path(search.environ.get("TRITON_CACHE_DIR") or cache)
    lacks = [*search.compiler("C compiler", "CC", "gcc", "clang"), *search.header]
    yield from _unless_cached(cache, [*lacks, *search.cache(cache, "TRITON_CACHE_DIR", *variables)])
    if (folder := search.package("triton")) is None:
        return
    # conda's builds take the toolkit's ptxas, and a path that leads nowhere is passed over.
    places = [*search.folders("TRITON_PTXAS_PATH"), *(folder / name for name in _TRITON_PTXAS)]
    if not (any(os.access(place, os.X_OK) for place in places) or search.which("ptxas")):
        yield Lack("", "ptxas", str(folder), variables=("TRITON_PTXAS_PATH",), hardware="nvidia")


def _triton(search: _Search) -> Iterable[Lack]:
    home = Path(search.environ.get("TRITON_HOME") or search.home)
    return _on("gpu", _triton_parts(search, home / ".triton" / "cache", "TRITON_HOME"))


def _inductor(search: _Search) -> Iterator[Lack]:
    cache = search.inductor_cache
    # It asks the compiler for its version before it looks in the cache.
    yield from _on("cpu", search.compiler("C++ compiler", "CXX", "g++"))
    own = list(search.cache(cache, "TORCHINDUCTOR_CACHE_DIR"))
    yield from _on("cpu", _unless_cached(cache, [*search.header, *own]))
    # On a GPU, only Triton's cache holds compiled code.
    yield from _on("gpu", _unless_cached(cache, [o for o in own if o.obstacle != "noexec"]))
    if search.package("triton") is None:
        yield Lack("", "Triton", str(search.target.prefix), hardware="gpu")
    elif search.first_set("TRITON_CACHE_DIR") or not own or own[0].obstacle == "noexec":
        yield from _on("gpu", _triton_parts(search, cache / "triton", "TORCHINDUCTOR_CACHE_DIR"))


def _extensions(search: _Search) -> Iterator[Lack]:
    cache = Path(
        search.environ.get("TORCH_EXTENSIONS_DIR") or search.user_cache / "torch_extensions"
    )
    yield from _unless_cached(
        cache, [*search.compiler("C++ compiler", "CXX", "c++"), *search.header]
    )
    # Each load takes a lock in the cache and runs ninja, whatever was built before.
    yield from search.cache(cache, "TORCH_EXTENSIONS_DIR", "XDG_CACHE_HOME")
    if not search.which("ninja"):
        yield Lack("", "ninja", "ninja", variables=("PATH",))
    chosen = search.first_set(*_CUDA_HOMES)
    home = search.environ[chosen] if chosen else _USUAL_TOOLKIT
    is_on_path = not chosen and search.which("nvcc")
    if not (is_on_path or search.first_set("PYTORCH_NVCC") or search.holds([home], "bin/nvcc")):
        yield Lack("", "nvcc", f"{home}/bin", "absent", _CUDA_HOMES, chosen, "nvidia")


def _deepspeed(search: _Search) -> Iterable[Lack]:
    folder = search.package("deepspeed")
    built = read_head(folder / "git_version_info_installed.py") if folder else ""
    is_prebuilt = re.search(r"(?m)^installed_ops *=.*\bTrue\b", built) is not None
    return [replace(lack, is_cached=lack.is_cached or is_prebuilt) for lack in _extensions(search)]


def _wheel_toolkits(search: _Search) -> list[Path]:
    return [site / "nvidia" / name for site in search.target.path for name in ("cuda_nvcc", "cu13")]


def _xla(search: _Search) -> Iterator[Lack]:
    flags = search.environ.get("XLA_FLAGS", "")
    named = re.findall(r"--xla_gpu_cuda_data_dir=[\"']?([^\s\"']+)", flags)
    roots = [*named, *_wheel_toolkits(search), *search.folders("CUDA_ROOT", *_CUDA_HOMES)]
    roots += [search.target.prefix, _USUAL_TOOLKIT, "/opt/cuda", "/usr/lib/cuda", "."]
    ptxas = search.which("ptxas")
    place, variables = "NVIDIA's wheels and the toolkit", ("XLA_FLAGS", "CUDA_ROOT", *_CUDA_HOMES)
    if not (ptxas or search.holds(roots, "bin/ptxas")):
        yield Lack("", "ptxas", place, variables=(*variables, "PATH"), hardware="nvidia")
    if not search.holds(roots, _LIBDEVICE):
        yield Lack("", "libdevice", place, variables=variables, hardware="nvidia")


def _numba(search: _Search) -> Iterable[Lack]:
    """Numba takes the first of three places that it can write. The second is beside the code."""
    beside = Path(search.entry.path).parent if search.entry else search.package("numba") or Path()
    places = [
        *search.folders("NUMBA_CACHE_DIR"),
        beside / "__pycache__",
        search.user_cache / "numba",
    ]
    if not all(obstacle_in(place, holds_code=False) for place in places):
        return []
    folder = Path(search.environ.get("NUMBA_CACHE_DIR") or places[-1])
    return search.cache(folder, "NUMBA_CACHE_DIR", "XDG_CACHE_HOME", holds_code=False)


def _numba_cuda(search: _Search) -> Iterator[Lack]:
    roots = [search.target.prefix, *search.folders(*_CUDA_HOMES), Path(_USUAL_TOOLKIT)]
    # Only the separate package knows NVIDIA's wheels.
    roots += _wheel_toolkits(search) if "numba-cuda" in search.target.distributions else []
    debian = search.holds(["/usr/lib/nvidia-cuda-toolkit"], "libdevice")
    patterns = ("nvvm/lib64/libnvvm.so*", "lib/libnvvm.so*")
    if not (debian or any(search.holds(roots, pattern) for pattern in patterns)):
        chosen = search.first_set(*_CUDA_HOMES)
        home = search.environ.get(chosen, _USUAL_TOOLKIT)
        yield Lack("", "NVVM", f"{home}/nvvm", "absent", _CUDA_HOMES, chosen, "nvidia")


_SEARCHES: dict[known.Toolchain, Callable[[_Search], Iterable[Lack]]] = {
    known.INDUCTOR: _inductor,
    known.TRITON: _triton,
    known.EXTENSIONS: _extensions,
    known.DEEPSPEED: _deepspeed,
    known.XLA: _xla,
    known.NUMBA: _numba,
    known.NUMBA_CUDA: _numba_cuda,
}
_SWITCHED_OFF_BY = {
    known.INDUCTOR: ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE"),
    known.TRITON: ("TRITON_INTERPRET",),
    known.NUMBA: ("NUMBA_DISABLE_JIT",),
    known.NUMBA_CUDA: ("NUMBA_ENABLE_CUDASIM",),
}


def examine(context: ProbeContext, target: Target) -> tuple[tuple[str, ...], tuple[Lack, ...]]:
    """Name the toolchains that are installed and switched on, and give what they lack."""
    search = _Search(context, target)
    present = [
        toolchain
        for toolchain in known.TOOLCHAINS
        if search.package(toolchain.package)
        and "1" not in map(search.environ.get, _SWITCHED_OFF_BY.get(toolchain, ()))
    ]
    lacks = [replace(lack, toolchain=t.name) for t in present for lack in _SEARCHES[t](search)]
    return tuple(toolchain.name for toolchain in present), tuple(lacks)
