"""The target is the Python that is named, or else the active one, the project's or PATH's."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from envlock.model.errors import InputError
from envlock.probes.context import ProbeContext
from envlock.probes.target import Target, python_in, read_target

_TOOL_FOLDERS = re.compile(
    r"""(?x) [\\/] (
      uv [\\/] (tools | (archive|environments)-v\d+)  # ~/.cache/uv/archive-v0/
    | \.?pipx                                         # ~/.local/share/pipx/
    ) [\\/]"""
)
_TOOL_MARKS = ("uv-receipt.toml", "pipx_metadata.json")


def find_target(context: ProbeContext) -> Target | None:
    """Return the target Python, or None if the machine has none."""
    return context.once(_choose)


def _choose(context: ProbeContext) -> Target | None:
    machine, request = context.machine, context.request
    if request.python is not None:
        return _named(context, request.python)
    if through := next((each for each in request.projects if each.runner), None):
        # What a sync will make is judged on the Python that it is likeliest to be made from.
        found = _in_project(context, through.prefix)
        return found or (_from_path(context) if through.sync else None)
    active = [machine.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    for prefix in [Path(folder) for folder in active if folder]:
        if not _is_tool(prefix) and (python := python_in(prefix.absolute())):
            return read_target(context, python, may_run=prefix.is_absolute())
    prefixes = [each.prefix for each in request.projects if each.manager == "uv"]
    prefixes += [request.root.absolute() / ".venv", *(each.prefix for each in request.projects)]
    found = next(filter(None, (_in_project(context, prefix) for prefix in prefixes)), None)
    return found or _from_path(context)


def _in_project(context: ProbeContext, prefix: Path | None) -> Target | None:
    """Read a project's environment. A manager may be told to install into the system's Python."""
    if not (prefix and (python := python_in(prefix))):
        return None
    on_path = {Path(os.path.realpath(each)).parent for each in _on_path(context)}
    return read_target(context, python, may_run=Path(os.path.realpath(python.parent)) in on_path)


def _from_path(context: ProbeContext) -> Target | None:
    """Choose from PATH. A failing `python` that nothing asks for gives way to `python3`."""
    failed: dict[str, Target] = {}
    for python in _on_path(context):
        if python.name in failed or _is_tool(python.parent.parent):
            continue
        target = replace(read_target(context, python, may_run=True), is_fallback=True)
        if target.wanted or not target.fault:
            return target
        # Windows comes with a `python.exe` that only offers to install one.
        if python.parent.name != "WindowsApps":
            failed[python.name] = target
    return next(iter(failed.values()), None)


def _named(context: ProbeContext, name: str) -> Target:
    path = Path(name).expanduser().absolute()
    python = python_in(path) if path.is_dir() else path if os.path.lexists(path) else None
    if python is None and Path(name).name == name:
        python = context.machine.which(name)
    target = python and read_target(context, python, may_run=True)
    if not target or (not (target.version or target.wanted) and context.seconds_left):
        fix = "give a Python executable, or the folder of a virtual or conda environment"
        raise InputError(f"`{name}` is not a Python that runs", where="--python", fix=fix)
    return target


def _on_path(context: ProbeContext) -> Iterator[Path]:
    names = ("python.exe",) if context.machine.system == "windows" else ("python", "python3")
    for folder in map(Path, context.machine.absolute_entries("PATH")):
        yield from (folder / name for name in names if os.access(folder / name, os.X_OK))


def _is_tool(prefix: Path) -> bool:
    marked = any(os.access(prefix / mark, os.F_OK) for mark in _TOOL_MARKS)
    return marked or _TOOL_FOLDERS.search(f"{prefix}{os.sep}") is not None
