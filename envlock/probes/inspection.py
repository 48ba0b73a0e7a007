"""`envlock inspect` lists all that a compiled file holds, stubs included."""

from pathlib import Path
from typing import Any

from envlock.formats.compiled import Compiled, read_file
from envlock.formats.gpu_code import ordered
from envlock.formats.source import ForeignFile, FormatError, Unsupported, describe
from envlock.model.errors import InputError
from envlock.probes.loader.names import hides_code


def inspect_file(name: str) -> list[dict[str, Any]]:
    """Describe a compiled file, or each one in a wheel. Raise InputError."""
    try:
        files = read_file(Path(name))
    except (OSError, FormatError) as error:
        raise InputError(f"cannot read {name}: {describe(error)}", fix=_fix(error)) from None
    return [_entry(name, file) for file in files or [Compiled("wheel without compiled files")]]


def _fix(error: OSError | FormatError) -> str:
    if isinstance(error, OSError):
        return "check the path and its permissions"
    if isinstance(error, ForeignFile):
        return "name a compiled file, such as a .so, .dll, .a, .cubin, .ptx or .whl"
    return "" if isinstance(error, Unsupported) else "build, copy or download it again"


def _entry(name: str, file: Compiled) -> dict[str, Any]:
    code, dynamic = file.code, file.dynamic
    path = f"{name}/{file.member}" if file.member else name
    notes = sorted(code.unlisted)
    if hides_code(dynamic.soname or path):
        notes.append("NVIDIA's libraries can hold more code than is listed")
    newest = max(code.ptx_versions, default=None)
    return {
        "path": path,
        "member": file.member or None,
        "kind": file.kind,
        "cpu": file.cpu or None,
        "gpu_code": code.found,
        "sass": ordered(code.listed, "sm_"),
        "ptx": ordered(code.listed, "compute_"),
        "relocatable_sass": ordered(code.relocatable, "sm_"),
        "relocatable_ptx": ordered(code.relocatable, "compute_"),
        "lto": code.lto,
        "stubs": ordered(code.listed.difference(*code.units)),
        "entries": code.entries,
        "ptx_version": f"{newest[0]}.{newest[1]}" if newest else None,
        "gfx": code.gfx,
        "amd_targets": sorted(code.amd),
        "toolkit": file.toolkit or None,
        "needs": dynamic.needs,
        "soname": dynamic.soname or None,
        "rpath": dynamic.rpath,
        "runpath": dynamic.runpath,
        "notes": notes,
    }
