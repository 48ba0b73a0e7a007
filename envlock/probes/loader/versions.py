"""A library's version, from its file name, its header or a string in it."""

from __future__ import annotations

import re
from pathlib import Path

from envlock.model.values import Version
from envlock.probes.binaries import find_string
from envlock.probes.loader.files import File
from envlock.probes.loader.names import product

_CUDNN = ("CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL")
_HEADERS: dict[str, list[tuple[str, tuple[str, ...]]]] = {
    "libcudnn": [("cudnn_version.h", _CUDNN), ("cudnn.h", _CUDNN)],
    "libnccl": [("nccl.h", ("NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"))],
    "libcublas": [("cublas_api.h", ("CUBLAS_VER_MAJOR", "CUBLAS_VER_MINOR", "CUBLAS_VER_PATCH"))],
    "libcudart": [("cuda_runtime_api.h", ("CUDART_VERSION",))],
}
_HEADER_SIZE = 2**15


def version_of(file: File) -> Version | None:
    """None where only the soname's number is known, since `9` would be compared as 9.0."""
    named = re.search(r"\.so\.(\d{1,9}(\.\d{1,9})+)$", file.real.name)
    version = Version.parse(named[1]) if named else None
    if version and len(version.parts) > 2:
        return version
    soname = file.dynamic.soname or file.path.name
    stated = _from_header(file.real, product(soname)) or _from_text(file.real, soname)
    major = re.search(r"\.so\.(\d{1,9})", soname)
    return stated if stated and (not major or stated.major == int(major[1])) else version


def _from_header(library: Path, name: str) -> Version | None:
    for header, macros in _HEADERS.get(name, ()):
        path = library.parent.parent / "include" / header
        try:
            if not path.is_file():
                continue
            with path.open(encoding="latin-1") as file:
                text = file.read(_HEADER_SIZE)
        except OSError:
            continue
        found = [re.search(rf"#\s*define\s+{macro}\s+(\d{{1,9}})\b", text) for macro in macros]
        numbers = [int(match[1]) for match in found if match]
        if len(numbers) == len(macros):
            if name == "libcudart":
                numbers = [numbers[0] // 1000, numbers[0] % 1000 // 10]
            return Version.parse(".".join(map(str, numbers)))
    return None


def _from_text(library: Path, soname: str) -> Version | None:
    if soname.startswith("libnccl."):
        text = find_string(library, ".rodata", b"NCCL version 2")
    elif soname.startswith(("libcudnn.", "libcudnn_graph.")):
        graph = library.with_name(library.name.replace("libcudnn.", "libcudnn_graph."))
        text = find_string(graph, ".rodata", b"cudnn_version_")
    else:
        return None
    found = re.search(r"version[ _](\d{1,9})[._](\d{1,9})[._](\d{1,9})", text or "")
    return Version.parse(".".join(found.groups())) if found else None
