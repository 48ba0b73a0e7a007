"""A lock is a filtered snapshot, with the level at which it rejects."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from envlock.about import DISTRIBUTION
from envlock.model.data import DataStore
from envlock.model.errors import InputError
from envlock.model.facts import Level, Scope
from envlock.model.facts.env import NUMERIC, env
from envlock.model.facts.python import package
from envlock.model.frozen import frozen
from envlock.model.installs import PackageSource
from envlock.model.numerics import Fingerprint
from envlock.model.privacy import Mask, escape_bytes, mask_address, masked, path_mask_for
from envlock.model.readings import MORE_VARIABLES, VARIABLES, Readings
from envlock.model.runs import KernelRun
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version

_NOT_RELATIVE = re.compile(r"^[/\\~]|^\.\.|:")
_MACHINE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


@frozen
class Lock:
    snapshot: Snapshot
    match: Level = Level.RESULTS
    name: str = "envlock.lock"
    machine: str = ""
    """A file may hold several machines, each of which is read as a lock with its own name."""

    @property
    def title(self) -> str:
        return f"{self.name} ({self.machine})" if self.machine else self.name


def check_machine_name(name: object) -> str:
    """Return a machine's name, which must be safe in a command line, or raise ValueError."""
    if not (isinstance(name, str) and _MACHINE_NAME.fullmatch(name)):
        raise ValueError(f"{name!r:.80} cannot be a machine's name")
    return name


def select_machine(machines: Sequence[Lock], name: str | None) -> Lock:
    """Return the machine of this name. With no name, the lock must hold only one."""
    chosen = [each for each in machines if name in (None, each.machine)]
    if len(chosen) == 1:
        return chosen[0]
    where = machines[0].name
    if not machines[0].machine:
        fix = f"leave out --machine, or add it with `envlock lock --machine {name}`"
        raise InputError("its one machine has no name", where=where, fix=fix)
    names = ", ".join(f"`{each.machine}`" for each in machines)
    wrong = f"it holds {len(chosen)} machines" if chosen else f"it holds no machine `{name}`"
    raise InputError(wrong, where=where, fix=f"choose with --machine from {names}")


def locked_part(snapshot: Snapshot, opencl: int | None, *, wrong_too: bool = False) -> Snapshot:
    """Return what stays the same on the same setup, masked. `opencl` is the device in use.

    A wrong result is never locked, but its bits can be compared.
    """
    mask = path_mask_for(snapshot)
    found = {env(name).name: snapshot[env(name)] for name in NUMERIC}
    variables = {name: masked(value, mask) for name, value in found.items()}
    facts = _locked(replace(snapshot.facts, values=snapshot.facts.values | variables))
    facts.complete = snapshot.facts.complete - {VARIABLES, MORE_VARIABLES}
    # The one OpenCL device of a lock is its first.
    numbers = {
        place: 0 if place.ref.scope is Scope.OPENCL else place.device
        for place in {run.place for run in snapshot.kernels}
        if place.ref.scope is not Scope.OPENCL or place.device == opencl
        if not snapshot.is_fallback(place)
    }
    kernels = [
        KernelRun(run.backend, numbers[run.place], run.name, run.status, run.digest)
        for run in snapshot.kernels
        if (run.status == "ok" or wrong_too) and run.digest and run.place in numbers
    ]
    data = {
        store.path: DataStore(
            escape_bytes(mask(store.path)),
            kind=store.kind,
            fingerprint=store.fingerprint,
            full_fingerprint=store.full_fingerprint,
            wide_fingerprint=store.wide_fingerprint,
        )
        for store in snapshot.data
        if store.access == "read" and store.fingerprint
    }
    sources = [
        _locked_source(source, snapshot, mask)
        for source in snapshot.package_sources
        if source.package != DISTRIBUTION
    ]
    return Snapshot(
        facts=facts,
        gpus=[_locked(gpu) for gpu in snapshot.gpus],
        opencl=[] if opencl is None else [_locked(snapshot.opencl[opencl])],
        kernels=sorted(kernels, key=lambda run: (run.backend, str(run.device), run.name)),
        numerics=[
            _locked_fingerprint(each, mask)
            for each in snapshot.numerics
            if each.digests or each.unrepeatable
        ],
        package_sources=sorted(sources, key=lambda source: source.package),
        data=[data[path] for path in sorted(data)],
    )


def _locked(readings: Readings) -> Readings:
    locked = Readings()
    for fact, value in readings.items():
        if fact.lock is None or fact is package(DISTRIBUTION):
            continue
        # A package that was left out would read as absent.
        if isinstance(value, Unknown) and not fact.name.startswith("package."):
            continue
        name = escape_bytes(fact.name)
        locked.values[name] = _writable(value)
        if record := readings.provenance.get(fact.name):
            locked.provenance[name] = replace(
                record, line=0, text="", formerly=escape_bytes(record.formerly)
            )
    return locked


def _writable(value: Any) -> Any:
    if isinstance(value, Version):
        return Version.parse(escape_bytes(str(value)))
    return escape_bytes(value) if isinstance(value, str) else value


def _locked_fingerprint(fingerprint: Fingerprint, mask: Mask) -> Fingerprint:
    operations = tuple(each for each in fingerprint.operations if each.status != "failed")
    settings = masked(fingerprint.settings, mask)
    return replace(fingerprint, settings=settings, operations=operations, cause="", detail="")


def _locked_source(source: PackageSource, snapshot: Snapshot, mask: Mask) -> PackageSource:
    # A path inside the project, or a channel's name, is the same for everyone.
    if _NOT_RELATIVE.search(source.location):
        location = source.location
        location = mask(location) if source.is_local else mask_address(location, snapshot, mask)
        source = replace(source, location=location)
    return PackageSource(*map(escape_bytes, vars(source).values()))
