"""Compiled files become `Binary` records here, without being loaded."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from envlock.formats import compiled
from envlock.formats.gpu_code import UNOPENED, ordered
from envlock.formats.source import ForeignFile, FormatError, describe, open_source
from envlock.model.binaries import Binary, Role
from envlock.model.request import Request
from envlock.model.values import Version
from envlock.probes.loader import names

_DRIVERS = (
    *(b"libcuda.so", b"libcudart.so", b"libamdhip64", b"libOpenCL.so"),
    *(b"nvcuda.dll", "nvcuda.dll".encode("utf-16-le"), b"OpenCL.dll"),
)
"""A file that names one of these may open it as it runs, as the static CUDA runtime does."""
_VARIANT = r"(.*)_(?:cpu|xpu\d*|(?:cuda|rocm)\d+)(?:_\w+)?\.(?:so|dll)"
"""A library can be built for several back ends, of which the run loads one, as in bitsandbytes."""


def read_binary(
    path: Path, *, role: Role, package: str = "", pattern: str = "", alternatives: str = ""
) -> Binary:
    """Read one compiled file. One that cannot be read gives a record with `error`."""
    blank = Binary(str(path), role, package, pattern, alternatives)
    try:
        return _read(path, blank)
    except (OSError, FormatError) as error:
        return replace(blank, error=describe(error))


def find_string(path: Path, section: str, needle: bytes) -> str | None:
    """Return the first C string in a section that holds `needle`, or None on any failure."""
    try:
        with open_source(path) as source:
            found = (part.find_string(needle) for part in compiled.sections(source, section))
            return next(filter(None, found), None)
    except (OSError, FormatError):
        return None


def read_named(request: Request) -> list[Binary]:
    """Read what the `[[binary]]` paths match. One that matches nothing is `missing`."""
    patterns = dict.fromkeys(need.path for need in request.binaries)
    return [binary for pattern in patterns for binary in _read_pattern(request.root, pattern)]


def read_local(request: Request) -> list[Binary]:
    """Read this machine's `[[binary]]` files, to judge another machine against their code."""
    return [replace(binary, local=True) for binary in read_named(request) if not binary.missing]


def may_reach_gpu(path: Path) -> bool:
    """Say whether a file has GPU code or names a GPU's library. An unreadable one may."""
    try:
        with open_source(path) as source:
            code = compiled.read_source(source).code
            if code.found or code.unlisted:
                return True
            texts = compiled.sections(source, ".rodata")
            return any(text.find(*_DRIVERS) is not None for text in texts)
    except (OSError, FormatError):
        return True


def _read_pattern(root: Path, pattern: str) -> list[Binary]:
    """Read a glob's matches. Folders, scripts and sources count only if nothing else does."""
    read: list[Binary] = []
    foreign: list[Binary] = []
    for name in _matches(root, pattern):
        variant = re.fullmatch(_VARIANT, name)
        blank = Binary(name, pattern=pattern, alternatives=variant[1] if variant else "")
        try:
            read.append(_read(root / name, blank))
        except (OSError, FormatError) as error:
            is_other = isinstance(error, ForeignFile) and not compiled.has_compiled_name(name)
            (foreign if is_other else read).append(replace(blank, error=describe(error)))
    return read or foreign[:1] or [Binary(pattern, pattern=pattern, missing=True)]


def _matches(root: Path, pattern: str) -> Iterator[str]:
    """Yield each file once, however many links lead to it."""
    expanded = os.path.expanduser(pattern)  # noqa: PTH111
    literal = os.path.exists(root / expanded)  # noqa: PTH110
    found = [expanded] if literal else glob.glob(expanded, root_dir=root, recursive=True)  # noqa: PTH207
    seen = set()
    for name in sorted(found):
        real = os.path.realpath(root / name)
        if real not in seen and os.path.exists(real):  # noqa: PTH110
            seen.add(real)
            yield name


def _read(path: Path, blank: Binary) -> Binary:
    files = compiled.read_file(path)
    codes = [file.code for file in files]
    units = {unit for code in codes for unit in code.units}
    real = set().union(*units)
    relocatable = {name for code in codes for unit in code.relocatable_units for name in unit}
    isa = min((version for code in codes for version in code.ptx_versions), default=None)
    toolkits = {file.toolkit for file in files} - {""}
    from_nvidia = any(names.hides_code(file.dynamic.soname or path.name) for file in files)
    alone = files[0] if len(files) == 1 and not files[0].member else None
    return replace(
        blank,
        sass=ordered(real | relocatable, "sm_"),
        ptx=ordered(real, "compute_"),
        relocatable_ptx=ordered(relocatable, "compute_"),
        gfx=tuple(sorted({target for code in codes for target in code.gfx})),
        units=tuple(sorted(map(ordered, units))),
        ptx_version=Version.parse(f"{isa[0]}.{isa[1]}") if isa else None,
        toolkit=Version.parse(toolkits.pop()) if len(toolkits) == 1 else None,
        needs=alone.dynamic.needs if alone else (),
        uses_gpu=_uses_gpu(path, files, alone),
        opaque=from_nvidia or any(code.unlisted or code.lto for code in codes),
        unopened=any(UNOPENED in code.unlisted for code in codes),
    )


def _uses_gpu(
    path: Path, files: list[compiled.Compiled], alone: compiled.Compiled | None
) -> bool | None:
    """Say whether the file itself uses a GPU. What its libraries do is the loader's to find."""
    needs = [name for file in files for name in file.dynamic.needs]
    if any(file.code.found for file in files) or any(map(names.is_for_gpu, needs)):
        return True
    if alone and alone.kind == compiled.STATIC_ARCHIVE:
        return None if alone.code.unlisted or _archive_calls_gpu(path) else False
    if alone and all(map(names.is_basic, needs)) and not may_reach_gpu(path):
        return False
    return None


def _archive_calls_gpu(path: Path) -> bool:
    """Look for GPU calls among an archive's symbols, since it names no libraries."""
    calls = (b"\0cuda", b"\0cuInit", b"\0cublas", b"\0cudnn", b"\0hip", b"\0clCreate", b"!<thin>")
    with open_source(path) as source:
        return source.find(*calls, *_DRIVERS) is not None
