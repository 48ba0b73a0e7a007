"""Files and variables register vendors' drivers with the loader, and can hide some from it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from envlock.probes.machine import Machine

if TYPE_CHECKING:
    from envlock.probes.context import Changes

FOLDER_VARIABLE = "OCL_ICD_VENDORS"
LIST_VARIABLE = "OCL_ICD_FILENAMES"
_PATH_VARIABLE = "OPENCL_VENDOR_PATH"
_VARIABLES = (FOLDER_VARIABLE, LIST_VARIABLE, _PATH_VARIABLE)
_LOADER = "libOpenCL.so.1"
_MAX_ENTRY_LENGTH = 4096


class Registration(NamedTuple):
    icd: str
    """The ICD is the `.icd` file, or the variable that names the library."""
    entry: bytes
    """The entry is the library's name as the loader reads it."""

    @property
    def library(self) -> str:
        """Return the name that was meant, without the bytes that an editor may have added."""
        text = self.entry.decode("utf-8-sig", errors="ignore").replace("\0", "")
        return next(iter(text.strip().splitlines()), "").strip()


def registrations(machine: Machine) -> list[Registration]:
    """List the registered drivers. Windows and macOS keep no such files, and give none."""
    if machine.system != "linux":
        return []
    given = {name: value for name in _VARIABLES if (value := machine.environ.get(name))}
    known = _variables_of_loader(machine) if given else _VARIABLES
    settings = {name: value for name, value in given.items() if name in known}
    listed = filter(None, settings.get(LIST_VARIABLE, "").split(os.pathsep))
    # Of the two families of loaders, only ocl-icd has that variable, and only it takes a file.
    files = _files(machine, settings, takes_file=_PATH_VARIABLE in known)
    return [*(Registration(LIST_VARIABLE, os.fsencode(name)) for name in listed), *files]


def showing_only(chosen: Sequence[Registration], folder: Path) -> Changes:
    """Return variables that show the loader only these drivers. `folder` must be empty."""
    for number, registration in enumerate(chosen):
        if registration.icd != LIST_VARIABLE:
            (folder / f"{number}.icd").write_bytes(registration.entry + b"\n")
    listed = os.pathsep.join(vendor.library for vendor in chosen if vendor.icd == LIST_VARIABLE)
    return {FOLDER_VARIABLE: f"{folder}{os.sep}", LIST_VARIABLE: listed or None}


def _variables_of_loader(machine: Machine) -> Sequence[str]:
    """Return the variables that the loader's file names, and so reads. pyopencl's reads all."""
    from envlock.probes.loader.system import system_of

    if (system := system_of(machine)) is None:
        return _VARIABLES
    folders = [folder for folder in system.library_path if folder.startswith("/")]
    paths = [f"{folder}/{_LOADER}" for folder in folders] + system.cached(_LOADER, system.cpu)[:1]
    paths += [f"{folder}/{_LOADER}" for folder in system.default_folders(None)]
    for path in filter(os.path.isfile, paths):
        with suppress(OSError):
            code = Path(path).read_bytes()
            return [name for name in _VARIABLES if name.encode() in code] or _VARIABLES
    return _VARIABLES


def _files(
    machine: Machine, settings: Mapping[str, str], *, takes_file: bool
) -> list[Registration]:
    usual = Path(settings.get(_PATH_VARIABLE, "/etc/OpenCL/vendors"))
    chosen = Path(settings.get(FOLDER_VARIABLE, usual))
    is_file = takes_file and not os.path.isdir(machine.path(chosen))  # noqa: PTH112
    if chosen.suffix == ".icd" and is_file:
        paths = [usual / chosen if os.access(machine.path(usual / chosen), os.F_OK) else chosen]
    elif ".so" in chosen.suffixes and is_file:
        return [Registration(FOLDER_VARIABLE, os.fsencode(chosen))]
    else:
        paths = machine.glob(chosen, "*.icd")
    return [registration for path in paths if (registration := _read(machine, path))]


def _read(machine: Machine, path: Path) -> Registration | None:
    """Read an `.icd` file, or return None for one that the loader passes over too."""
    try:
        if not machine.path(path).is_file():
            return None
        with machine.path(path).open("rb") as file:
            return Registration(str(path), file.read(_MAX_ENTRY_LENGTH).removesuffix(b"\n"))
    except OSError:
        return None
