"""Machines are added to a stored lock here, and the two sides of a merge conflict are joined."""

from __future__ import annotations

import re
from dataclasses import replace

from envlock.model.errors import InputError
from envlock.model.facts import Level
from envlock.model.frozen import frozen
from envlock.model.lock import Lock
from envlock.model.values import all_of
from envlock.project import lock as lock_file
from envlock.project.lock_layout import MAX_MACHINES, Layout

UNNAMED = "default"
"""A machine that was locked without a name gets this one when another joins it."""
_SIDE = r"(?:(?![<|=>]{7}).*\n)*"
_CONFLICT = re.compile(
    rf"""(?xm)
    ^<{{7}} .*\n  (?P<ours>{_SIDE})
    (\|{{7}} .*\n {_SIDE})?            # the base, in git's diff3 style
    ={{7}} \r?\n  (?P<theirs>{_SIDE})
    >{{7}} .* (\n|\Z)"""
)
_NAMES_A_MACHINE = re.compile(r"^(\[machines\]|\[shared\]|machine *=|version *= *2\b)", re.M)


@frozen
class StoredLock:
    """A lock is edited as it was stored, so that what a later release added to a machine stays."""

    machines: tuple[Lock, ...]
    layout: Layout
    is_merged: bool = False
    """The file has a merge conflict, and these are the machines of both sides."""
    disputed: tuple[str, ...] = ()
    """Both sides of the conflict hold these machines, in different states. The first's are kept."""

    @property
    def match(self) -> Level:
        return self.machines[0].match

    def with_machine(self, new: Lock) -> StoredLock:
        """Add a machine, or replace the one of its name."""
        document = lock_file.read_document(lock_file.format_lock(new), new.name)
        others = [each for each in self.machines if (each.machine or UNNAMED) != new.machine]
        if len(others) >= MAX_MACHINES:
            message = f"it has the limit of {MAX_MACHINES} machines"
            raise InputError(message, where=new.name, fix="lock one machine of each kind")
        layout = self.layout.with_machine(new.machine, document)
        is_alone_and_unnamed = [each.machine for each in others] == [""]
        if is_alone_and_unnamed and layout.document(UNNAMED) == layout.document(new.machine):
            others = []  # Nothing is lost where the one machine only gets a name.
        machines = [replace(each, machine=each.machine or UNNAMED) for each in others]
        machines = [replace(each, match=new.match) for each in (*machines, new)]
        return StoredLock(tuple(sorted(machines, key=lambda each: each.machine)), layout)

    def text(self) -> str:
        if len(self.machines) == 1:
            return lock_file.format_lock(self.machines[0])
        head = f'format = "{lock_file.FORMAT}"\nversion = 2\nmatch = "{self.match}"\n'
        return f"{lock_file.HEADING}\n{head}\n{self.layout.text()}\n[end]\n"


def names_a_machine(text: str) -> bool:
    """Say whether a text, which may be damaged, holds a machine that only its name may replace."""
    return _NAMES_A_MACHINE.search(text) is not None


def read_stored(text: str, name: str) -> StoredLock:
    if not (_CONFLICT.search(text) and names_a_machine(text)):
        return _read(text, name)
    try:
        return _joined(*(_read(_CONFLICT.sub(rf"\g<{s}>", text), name) for s in ("ours", "theirs")))
    except InputError as error:
        fix = f"run `git checkout --ours {name}`, and lock the other side's machines again"
        message = f"one side of its merge conflict cannot be read: {error.message}"
        raise InputError(message, where=name, fix=fix) from None


def refuse_disputed(stored: StoredLock, replaced: str | None) -> None:
    """Raise InputError if joining a conflict would lose one side's state of a machine."""
    if names := [name for name in stored.disputed if name != replaced]:
        raise InputError(
            f"both sides of its merge conflict changed {all_of([f'`{n}`' for n in names])}",
            where=stored.machines[0].name,
            fix=f"run `envlock lock --machine {names[0]}` on that machine, "
            "or keep the first side's with --force",
        )


def _read(text: str, name: str) -> StoredLock:
    machines, document = lock_file.parse_machines(text, name), lock_file.read_document(text, name)
    if "machines" in document:
        return StoredLock(machines, Layout.read(document))
    return StoredLock(machines, Layout().with_machine(machines[0].machine or UNNAMED, document))


def _joined(ours: StoredLock, theirs: StoredLock) -> StoredLock:
    layout, disputed = ours.layout, []
    for name in theirs.layout.own:
        document = theirs.layout.document(name)
        if name not in layout.own:
            layout = layout.with_machine(name, document)
        elif layout.document(name) != document:
            disputed.append(name)
    locks = {each.machine or UNNAMED: each for each in (*theirs.machines, *ours.machines)}
    match = max(ours.match, theirs.match)
    machines = tuple(replace(locks[name], machine=name, match=match) for name in sorted(locks))
    return StoredLock(machines, layout, True, tuple(disputed))
