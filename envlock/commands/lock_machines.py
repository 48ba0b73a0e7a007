"""`envlock lock` finds which of a lock's machines to replace, and says what became of the rest."""

from collections.abc import Iterator, Sequence

from envlock.model.errors import InputError
from envlock.model.facts.python import PYTHON_VERSION
from envlock.model.lock import Lock
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version, all_of
from envlock.project.lock_edits import UNNAMED, StoredLock
from envlock.render.text import first_of, plain
from envlock.rules.differences import compare
from envlock.rules.nearest import with_same_hardware

_MAX_DEPARTURES = 10


def name_here(stored: StoredLock | None, snapshot: Snapshot, needs: Needs) -> str:
    """Return the name that the lock has for this machine, which only its hardware can show."""
    if stored is None or not stored.machines[0].machine:
        return ""
    alike = with_same_hardware(stored.machines, snapshot, needs)
    if len(alike) == 1:
        return alike[0].machine
    raise InputError(
        f"this machine could be any of {_names(alike)}"
        if alike
        else f"this machine's hardware is not that of {_names(stored.machines)}",
        where=stored.machines[0].name,
        fix="add or replace one with `envlock lock --machine NAME`",
    )


def merge_summary(stored: StoredLock) -> str:
    name, names = stored.machines[0].name, _names(stored.machines)
    lines = [f"resolved the merge conflict in {name}, which holds {names}"]
    lines += map(_disputed, stored.disputed)
    return "".join(f"{line}\n" for line in lines)


def edit_summary(before: StoredLock, after: StoredLock, new: Lock) -> str:
    """Say what the lock holds beside the new machine, and where that machine departs from it."""
    others = [each for each in after.machines if each.machine != new.machine]
    lines = ["the merge conflict is resolved"] if before.is_merged else []
    lines += [_disputed(name) for name in before.disputed if name != new.machine]
    if others and not before.machines[0].machine:
        lines.append(f"the machine that was locked without a name is kept as `{UNNAMED}`")
    elif others:
        lines.append(f"it keeps {_names(others)}")
    if others and before.match is not after.match:
        lines.append(f"`--match {after.match}` holds for all of its machines")
    if departures := [line for other in others for line in _departures(other, new)]:
        lines.append("the machines differ in more than hardware and builds:")
        lines += [f"  {plain(line)}" for line in first_of(departures, _MAX_DEPARTURES)]
        lines.append("each is held to its own; to move another, change it and lock it again there")
    return "".join(f"{line}\n" for line in lines)


def _disputed(machine: str) -> str:
    return f"both sides changed `{machine}`; the first side's is kept"


def _departures(other: Lock, new: Lock) -> Iterator[str]:
    """Yield each release, checkout and set of data that both machines have, and not alike."""
    for each in compare(other.snapshot, new.snapshot).differences:
        if not each.name.startswith((PYTHON_VERSION.name, "package.", "data.")):
            continue
        releases = {str(v).partition("+")[0] for v in each.values if isinstance(v, Version)}
        if len(releases) != 1:
            yield f"{each.name} is {each.new} here, and {each.old} on `{other.machine}`"


def _names(machines: Sequence[Lock]) -> str:
    return all_of([f"`{each.machine}`" for each in machines])
