"""Every snapshot comes through this module: from this machine, or from an input in `SOURCES`."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

from envlock.model.binaries import Binary
from envlock.model.errors import InputError
from envlock.model.facts.python import PYTHON_MANAGER
from envlock.model.lock import Lock, select_machine
from envlock.model.needs import Needs
from envlock.model.request import Request
from envlock.model.result import QUOTED_VERDICT
from envlock.model.snapshot import Snapshot
from envlock.project.files import STDIN, read_text, shown
from envlock.project.lock import looks_like_lock, parse_machines
from envlock.project.options import Options, PathName
from envlock.project.saved import MEGABYTES, beside_reports, parse_saved
from envlock.rules.judge import all_rules
from envlock.rules.narrowing import narrowed

Loaded = Snapshot | tuple[Lock, ...]
"""An input gives a snapshot, or the machines of a lock."""


class Input:
    """An input is read when a source first asks for its text, so its path may be a folder."""

    def __init__(self, name: str, *, path: str | None = None, text: str = "") -> None:
        self.name = name
        self.path = path
        """A text that comes without a file, such as a node's answer, has no path."""
        self._text = text

    @cached_property
    def text(self) -> str:
        return self._text if self.path is None else read_text(self.path, megabytes=MEGABYTES)

    @cached_property
    def saved(self) -> Snapshot | None:
        """A report may lie inside any text, so recognising one is the same work as reading it."""
        return parse_saved(self.text, self.name)


class InputKind(NamedTuple):
    recognises: Callable[[Input], bool]
    read: Callable[[Input], Loaded]


def _read_lock(given: Input) -> tuple[Lock, ...]:
    return parse_machines(given.text, given.name)


def _read_saved(given: Input) -> Snapshot:
    """A report gives the machine, and a log that was pasted beside it gives the run's errors."""
    saved = given.saved
    assert saved is not None
    if saved.run or saved.failure or not (log := beside_reports(given.text)).strip():
        return saved
    from envlock import pastes

    read = pastes.read(log)
    # The report is newer evidence than a verdict quoted from a terminal.
    lines = [line for line in read.error_lines if line.signature != QUOTED_VERDICT]
    return replace(saved, error_lines=saved.error_lines + lines, failure=read.failure)


def _read_paste(given: Input) -> Snapshot:
    from envlock import pastes

    return pastes.read(given.text)


def _is_folder(path: str) -> bool:
    return path != STDIN and os.path.isdir(path)  # noqa: PTH112


def _is_tracked(given: Input) -> bool:
    from envlock import tracked

    return given.path is not None and (tracked.is_run(given.path) or _is_folder(given.path))


def _read_tracked(given: Input) -> Snapshot:
    from envlock import tracked

    assert given.path is not None
    return tracked.read(given.path)


# The first that recognises an input reads it.
SOURCES = (
    InputKind(_is_tracked, _read_tracked),
    InputKind(lambda given: looks_like_lock(given.text), _read_lock),
    InputKind(lambda given: given.saved is not None, _read_saved),
    InputKind(lambda given: not given.name.lower().endswith(".toml"), _read_paste),
)


def _read(given: Input) -> Loaded:
    for source in SOURCES:
        if source.recognises(given):
            return source.read(given)
    fix = "name a matrix with --matrix"
    raise InputError("a TOML file that is no lock describes no machine", where=given.name, fix=fix)


def load(path: PathName) -> Loaded:
    return _read(Input(shown(os.fspath(path)), path=os.fspath(path)))


def snapshot_of(loaded: Loaded, machine: str | None = None) -> Snapshot:
    """Return an input's snapshot. Of a lock with several machines, one must be named."""
    return loaded if isinstance(loaded, Snapshot) else select_machine(loaded, machine).snapshot


def read_source(options: Options, needs: Needs) -> Snapshot:
    """Read `options.source`. `--machine` chooses in it, in the lock that applies, or in both."""
    assert options.source is not None
    loaded = load(options.source)
    is_several = not isinstance(loaded, Snapshot) and len(loaded) > 1
    if needs.lock and needs.lock.machine and not is_several:
        return snapshot_of(loaded)
    if isinstance(loaded, Snapshot):
        refuse_idle_machine(options, needs)
    return snapshot_of(loaded, options.machine)


def refuse_idle_machine(options: Options, needs: Needs) -> None:
    """Raise InputError for a `--machine` that has chosen nothing."""
    if (name := options.machine) is not None and not (needs.lock and needs.lock.machine):
        fix = f"name a lock with --lock, or write one with `envlock lock --machine {name}`"
        raise InputError("no lock with named machines applies", where="--machine", fix=fix)


def parse_source(text: str, name: str) -> Snapshot:
    return snapshot_of(_read(Input(name, text=text)))


def preparer(options: Options, needs: Needs) -> Callable[[Snapshot], Snapshot]:
    """Return a function that narrows a saved snapshot and adds the project's local binaries."""

    @cache
    def local_binaries() -> list[Binary]:
        from envlock.probes.binaries import read_local

        return read_local(options.request(needs))

    def prepare(snapshot: Snapshot) -> Snapshot:
        snapshot = narrowed(snapshot, needs)
        if needs.matrix.binaries and not any(binary.pattern for binary in snapshot.binaries):
            snapshot.binaries += local_binaries()
        return snapshot

    return prepare


def observe_for_plan(options: Options, needs: Needs) -> Snapshot:
    """Probe this machine and find its Python, without reading the installed builds or the data."""
    from envlock.probes.collect import collect

    with options.progress() as report:
        return collect(replace(options.request(needs), is_for_plan=True), report, all_rules)


def observe(options: Options, needs: Needs, facts: frozenset[str] = frozenset()) -> Snapshot:
    """Probe this machine, or read `options.source`. `facts` are wanted besides the matrix's."""
    request = options.request(needs)
    if options.source is not None:
        return preparer(options, needs)(read_source(options, needs))
    refuse_idle_machine(options, needs)

    def meanwhile() -> None:
        all_rules()
        for project in request.projects[:1]:
            if project.lock and project.prefix and os.path.lexists(project.prefix):
                from envlock.managed import read_ahead

                read_ahead(project)

    from envlock.probes.collect import collect, forks_for

    locks = (needs.lock,) if needs.lock else needs.machines
    locked = tuple(fingerprint for lock in locks for fingerprint in lock.snapshot.numerics)
    request = replace(request, facts=request.facts | facts, locked_numerics=locked)
    with forks_for(request, may_fork=options.may_fork) as forks, options.progress() as report:
        return with_manager(collect(request, report, meanwhile, forks), request)


def with_manager(snapshot: Snapshot, request: Request) -> Snapshot:
    """Add to a probed snapshot what the project's dependency files say."""
    state = snapshot.project
    is_managed = state and state.environment == "target" and snapshot.get(PYTHON_MANAGER)
    if not is_managed and any(scan.missing for scan in snapshot.package_scans):
        from envlock.managed import with_declared

        snapshot = with_declared(snapshot, request)
    if not state:
        return snapshot
    from envlock.managed import with_project

    return with_project(snapshot, next(p for p in request.projects if p.manager == state.manager))
