"""These rules judge the launch: its shared memory and its library path."""

import re
import shlex
from collections.abc import Iterator

from envlock.model.binaries import LIBRARY_PATH
from envlock.model.facts.env import env
from envlock.model.facts.host import OS_CONTAINER, OS_SYSTEM, SHM_FREE, SHM_SIZE
from envlock.model.finding_kinds import LIBRARY_SHADOWED, SHM_TOO_SMALL
from envlock.model.findings import Finding, Severity
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import format_size
from envlock.rules.analysis.builds import has_nccl, has_torch
from envlock.rules.evaluate import is_constrained
from envlock.rules.topics import HOST

_MIN_SHM = 256 * 2**20
"""Two batches of 256 ImageNet images take 294 MiB, and one worker keeps that many ready."""
_SHM_FIXES = {
    None: "sudo mount -o remount,size=50% /dev/shm",
    "kubernetes": "mount an `emptyDir` volume with `medium: Memory` at /dev/shm",
}


def shm_too_small(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    size, free = snapshot.get(SHM_SIZE), snapshot.get(SHM_FREE)
    if size is None or is_constrained(needs, SHM_SIZE, SHM_FREE):
        return
    if (size if free is None else free) >= _MIN_SHM:
        return
    if size >= _MIN_SHM:
        summary = f"/dev/shm has only {format_size(free or 0)} of {format_size(size)} free"
        fix = "remove what ended runs have left there; `ls -lS /dev/shm` lists it"
    else:
        summary = f"/dev/shm holds only {format_size(size)}"
        known = OS_CONTAINER.name in snapshot.facts.values
        fix = _SHM_FIXES.get(snapshot.get(OS_CONTAINER), "") if known else ""
    why = "data loader workers and NCCL pass data through it, and die when it is full"
    trains = has_torch(snapshot) or has_nccl(snapshot) or snapshot.gpus or needs.gpus
    # People paste `df` when they suspect it.
    is_suspected = snapshot.origin(SHM_SIZE) in ("tool", "prose")
    severity = Severity.WARNING if trains or needs.matrix.data or is_suspected else Severity.NOTE
    yield SHM_TOO_SMALL.finding(severity, summary, about=HOST, evidence=[why], fix=fix)


def relative_library_path(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    value = snapshot.get(env(LIBRARY_PATH))
    # In a text, the value may be a line of a script, with its variables unexpanded.
    is_probed = snapshot.origin(env(LIBRARY_PATH)) == "probed"
    if not (value and is_probed) or snapshot.get(OS_SYSTEM) != "linux":
        return
    entries = re.split("[:;]", value)
    # A report has `~` for the home folder, and `$ORIGIN` is the program's.
    absolute = [entry for entry in entries if entry.startswith(("/", "~", "$ORIGIN", "${ORIGIN}"))]
    if absolute == entries:
        return
    if named := [entry for entry in entries if entry and entry not in absolute]:
        what, fix = f"a relative entry, `{named[0]}`", "give each folder by its absolute path"
    elif absolute:
        what, fix = "an empty entry", f"export {LIBRARY_PATH}={shlex.quote(':'.join(absolute))}"
    else:
        what, fix = "an empty entry", f"unset {LIBRARY_PATH}"
    yield LIBRARY_SHADOWED.finding(
        Severity.NOTE,
        f"{LIBRARY_PATH} has {what}",
        about=HOST,
        evidence=[
            "libraries are looked for from the current folder, ahead of the system's",
            "envlock loads none from there, so it does not see a driver that lies there",
        ],
        fix=fix,
    )


RULES = (shm_too_small, relative_library_path)
