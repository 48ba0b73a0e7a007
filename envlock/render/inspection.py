"""`envlock inspect` prints a block of text for each file."""

from collections.abc import Mapping, Sequence
from typing import Any

from envlock.render.text import columns, plain

_ROWS = {
    "SASS": "sass",
    "PTX": "ptx",
    "relocatable SASS": "relocatable_sass",
    "relocatable PTX": "relocatable_ptx",
    "LTO IR": "lto",
    "PTX version": "ptx_version",
    "AMD": "amd_targets",
    "CUDA toolkit": "toolkit",
    "needs": "needs",
    "RPATH": "rpath",
    "RUNPATH": "runpath",
    "note": "notes",
}


def render(files: Sequence[Mapping[str, Any]]) -> str:
    """Render the entries of the JSON form as text."""
    return "\n".join(map(_file, files))


def _file(file: Mapping[str, Any]) -> str:
    shown = dict(file)
    for key in ("sass", "ptx"):
        shown[key] = [f"{name} (empty)" if name in file["stubs"] else name for name in file[key]]
    shown["relocatable_sass"] = [n for n in file["relocatable_sass"] if n not in file["sass"]]
    shown["notes"] = "; ".join(file["notes"])
    rows = [] if file["gpu_code"] else [("GPU code", "none found")]
    for label, key in _ROWS.items():
        if value := shown[key]:
            rows.append((label, plain(value if isinstance(value, str) else ", ".join(value))))
    title = f"{plain(file['path'])}: {', '.join(filter(None, [file['kind'], file['cpu']]))}"
    return "\n".join([title, *(f"  {line}" for line in columns(rows))]) + "\n"
