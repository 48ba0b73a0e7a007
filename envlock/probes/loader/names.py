"""A library's name shows which product it belongs to, and whether it leads to a GPU."""

import re
from functools import cache

_NVIDIA = r"""
      cudart | cufile | cupti | nvJitLink | nvrtc                     # libcudart.so.12
    | cublas(Lt)? | cufftw? | curand | cusolver(Mg)? | cusparse(Lt)?  # libcublasLt.so.12
    | (cudnn|cutensor|npp|nvinfer|nvshmem)\w* | nccl | nvjpeg         # libcudnn_ops.so.9
"""
_AMD = r"""
      amdhip | hsa-runtime | hiprtc | MIOpen | rccl      # libamdhip64.so.6
    | (hip|roc) (blas|blaslt|fft|rand|solver|sparse)     # librocblas.so.4
"""
_BASIC = r"""
      c | m | dl | rt | pthread | util | mvec | ld-linux[\w-]*  # libm.so.6
    | gcc_s | stdc\+\+ | c\+\+(abi)? | gomp | atomic            # libstdc++.so.6
    | kernel32 | user32 | advapi32 | api-ms-win-[\w-]*          # KERNEL32.dll
    | msvcrt | ucrtbase | (vcruntime|msvcp|vcomp)\w*            # VCRUNTIME140.dll
"""
SYMBOL_PREFIXES = {
    "libcudart": ("cuda", "__cuda"),
    "libcublas": ("cublas",),
    "libcublasLt": ("cublasLt",),
    "libcudnn": ("cudnn",),
    "libcufft": ("cufft",),
    "libcupti": ("cupti",),
    "libcurand": ("curand",),
    "libcusolver": ("cusolver",),
    "libcusparse": ("cusparse",),
    "libcusparseLt": ("cusparseLt",),
    "libnccl": ("nccl",),
    "libnvJitLink": ("nvJitLink", "__nvJitLink"),
    "libnvrtc": ("nvrtc",),
    "libamdhip64": ("hip", "__hip"),
    "librccl": ("nccl",),
}
"""These libraries add symbols from one release to the next without a new symbol version."""


@cache
def stem(name: str) -> str:
    """Return a stem such as `libcudart`, also for a wheel's `libcudart-d0da41ae.so.11.0`."""
    return re.sub(r"-[0-9a-f]{8}$", "", name.rpartition("/")[2].partition(".")[0])


@cache
def product(name: str) -> str:
    """Return one name for libraries that must be of one release: cuDNN's parts, or cuBLAS's."""
    return re.sub(r"^(libcudnn|libcublas)(_\w+|Lt)$", r"\1", stem(name))


def taken_from(library: str, symbols: list[str]) -> list[str]:
    """Return a library's own symbols: `cublasCreate` is cuBLAS's, and `cublasLtCreate` is not."""
    own = re.compile(f"({'|'.join(SYMBOL_PREFIXES[library])})(?!Lt)[A-Z]")
    return list(filter(own.match, symbols))


def is_watched(name: str) -> bool:
    """Say whether a snapshot records the chosen copy of a library, even when it is usable."""
    return _is(f"cuda|{_NVIDIA}|{_AMD}|stdc\\+\\+|c\\+\\+", name)


def is_for_gpu(name: str) -> bool:
    return _is(f"cuda|nvcuda|OpenCL|{_NVIDIA}|{_AMD}", name)


def is_basic(name: str) -> bool:
    """Say whether a library is part of the C or C++ runtime, which never leads to a GPU."""
    return _is(_BASIC, name)


def hides_code(name: str) -> bool:
    """Say whether a library is NVIDIA's, and so keeps kernels where they cannot be listed."""
    return _is(_NVIDIA, name)


@cache
def _is(choices: str, name: str) -> bool:
    """Match a name, to which Windows adds a word size and a version: `cudart64_12.dll`."""
    pattern = f"(lib)?({choices})(64)?(_[\\d_]+|_static)?"
    return re.fullmatch(pattern, stem(name), re.IGNORECASE | re.VERBOSE) is not None
