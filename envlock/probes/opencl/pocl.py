"""PoCL needs a writable cache and a linker. Without them a working PoCL looks broken."""

import os
import re
import tempfile
from pathlib import Path

from envlock.model.runs import Cause, Skip
from envlock.probes.context import Changes, ProbeContext
from envlock.probes.machine import Machine

NO_CACHE = Skip(
    Cause.UNAVAILABLE, "PoCL has no folder to build in; set POCL_CACHE_DIR to a writable one"
)
NO_LINKER = Skip(Cause.UNAVAILABLE, "PoCL found no working linker; install gcc and binutils")


def spare_cache(context: ProbeContext) -> Changes:
    """Give PoCL a temporary cache if it cannot write its own, or it would offer no device."""
    if context.machine.system == "windows" or _can_create(_cache_folder(context.machine)):
        return {}
    try:
        return {"POCL_CACHE_DIR": str(context.scratch_folder())}
    except OSError:
        return {}


def has_no_cache(context: ProbeContext) -> bool:
    """Say whether not even a spare cache exists. A closed cache folder still lists the device."""
    if context.machine.system == "windows":
        return False
    return not (_can_create(_cache_folder(context.machine)) or spare_cache(context))


def could_not_link(stderr: str) -> bool:
    """Say whether PoCL aborted because the linker, which it runs for each kernel, failed."""
    lacking = r"""(?x)
          Executable\ "\S*ld\S*"\ doesn't\ exist  # Executable "ld" doesn't exist!
        | cannot\ find\ (-l|\S*crt|\S*libgcc)     # ld: cannot find crtbeginS.o
    """
    return re.search(lacking, stderr) is not None


def _cache_folder(machine: Machine) -> Path:
    if chosen := machine.environ.get("POCL_CACHE_DIR"):
        return Path(chosen)
    home = machine.environ.get("HOME")
    caches = machine.environ.get("XDG_CACHE_HOME") or (f"{home}/.cache" if home else "/tmp")
    return Path(caches, "pocl", "kcache")


def _can_create(folder: Path) -> bool:
    folder = folder.absolute()
    nearest = next(parent for parent in (folder, *folder.parents) if os.path.lexists(parent))
    try:
        with tempfile.TemporaryFile(dir=nearest, buffering=0) as file:
            file.write(b"a full disk takes an empty file")
    except OSError:
        return False
    return True
