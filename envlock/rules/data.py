"""Each `[[data]]` path gets a finding for its gravest problem, or a line that says it is sound."""

from collections.abc import Iterator
from dataclasses import replace

from envlock.model.data import DataProblem, DataStore
from envlock.model.finding_kinds import DATA_UNREADABLE, DISK_FULL
from envlock.model.findings import Finding, Judgement, Severity, StatusLine, Undetermined
from envlock.model.matrix import DataNeed
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import count_of, format_size
from envlock.rules.data_problems import finding_for, gap_for, place_of, relocation_fix
from envlock.rules.topics import file_topic

_SUBJECT = "data"
_UNITS = {"file": "line", "directory": "file"}


def data(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    waiting = list(needs.matrix.data)
    if reason := snapshot.not_run.get("data"):
        yield StatusLine(_SUBJECT, f"the data was left out ({reason})", ran=False)
        return
    # A lock's stores have no location: they say what the data was, and nothing of its state.
    for store in (store for store in snapshot.data if store.location or store.problems):
        asked = (
            entry for entry in waiting if (entry.path, entry.access) == (store.path, store.access)
        )
        if (need := next(asked, None)) is not None:
            waiting.remove(need)
        yield from _judge(store, need or DataNeed(store.path), snapshot.live)
    for need in waiting:
        gap = Undetermined(f"{need.path} was not looked at", "the data probe did not finish")
        yield gap if snapshot.live else _not_run(need.path)


def _judge(store: DataStore, need: DataNeed, live: bool) -> Iterator[Judgement]:
    results = [gap_for(problem, store) or finding_for(problem, store) for problem in store.problems]
    if not any(problem.certain for problem in store.problems):
        results += _contents(store, need) if store.access == "read" else _inodes(store, need)
    results += _room(store, need)
    findings = [judgement for judgement in results if isinstance(judgement, Finding)]
    gaps = [judgement for judgement in results if isinstance(judgement, Undetermined)]
    for id in dict.fromkeys(finding.id for finding in findings):
        alike = sorted((f for f in findings if f.id == id), key=lambda f: f.severity.order)
        evidence = tuple(dict.fromkeys(line for finding in alike for line in finding.evidence))
        yield replace(alike[0], evidence=evidence, where=need.where)
    if any(finding.severity is Severity.ERROR for finding in findings):
        return
    if gaps:
        yield gaps[0] if live else _not_run(store.path, gaps[0].reason)
    elif not any(finding.id == DATA_UNREADABLE.id for finding in findings):
        yield StatusLine(
            _SUBJECT, _read_line(store) if store.access == "read" else _write_line(store)
        )


def _contents(store: DataStore, need: DataNeed) -> Iterator[Finding | Undetermined]:
    about, unit = file_topic(store.path), _UNITS.get(store.kind, "record")
    least = 1 if need.min_entries is None else need.min_entries
    if store.counted_all and store.entries == 0 and least:
        problem = DataProblem("empty", f"it opens, but holds no {unit}s")
        yield finding_for(problem, store)
    elif store.counted_all and store.entries is not None and store.entries < least:
        yield DATA_UNREADABLE.finding(
            Severity.ERROR,
            f"{store.path} holds too few {unit}s",
            about=about,
            evidence=[f"it holds {store.entries:,}; `min_entries` is {least:,}"],
            fix="finish creating or copying it, or correct `min_entries`",
        )
    elif least > 1 and (store.entries or 0) < least:
        yield Undetermined(
            f"{store.path} may hold too few {unit}s", f"its {unit}s were not all counted"
        )
    if need.sha256 and not store.sha256:
        yield Undetermined(f"{store.path} may be other data", "its sha256 was not taken")
    elif need.sha256 and need.sha256 != store.sha256:
        yield DATA_UNREADABLE.finding(
            Severity.ERROR,
            f"{store.path} is not the data that the matrix names",
            about=about,
            evidence=[f"its sha256 is  {store.sha256}", f"the matrix has {need.sha256}"],
            fix="download or copy it again; if it was changed on purpose, update `sha256`",
        )


def _inodes(store: DataStore, need: DataNeed) -> Iterator[Finding]:
    """For a folder that is written, `min_entries` is how many files the run will make."""
    wanted = need.min_entries if store.kind == "directory" else None
    # Some network file systems make their figure up, so it proves nothing.
    if wanted and store.free_inodes is not None and store.free_inodes < wanted:
        yield DISK_FULL.finding(
            Severity.WARNING,
            f"{store.path} has room for too few files",
            about=file_topic(store.path),
            evidence=[
                f"{store.free_inodes:,} inodes are free; `min_entries` is {wanted:,}",
                *place_of(store),
            ],
            fix="remove files that are no longer needed there, or write somewhere else",
        )


def _room(store: DataStore, need: DataNeed) -> Iterator[Finding | Undetermined]:
    if not need.min_free:
        return
    if store.free is None:
        yield Undetermined(
            f"the free space at {store.path} is unknown", "its file system states no size"
        )
    elif store.free < need.min_free:
        lacking = format_size(need.min_free - store.free)
        yield DISK_FULL.finding(
            Severity.ERROR,
            f"{store.path} has too little free space",
            about=file_topic(store.path),
            evidence=[
                f"{format_size(store.free)} is free; `min_free` is {format_size(need.min_free)}",
                *place_of(store),
            ],
            fix=f"free {lacking} there, or {relocation_fix(store)}",
        )


def _read_line(store: DataStore) -> str:
    line = f"{store.path} {'can be read' if store.kind in _UNITS else 'opens'}"
    if store.entries is not None:
        count = count_of(store.entries, _UNITS.get(store.kind, "record"))
        line += f" and holds {count if store.counted_all else f'at least {count}'}"
    if store.sha256:
        return f"{line}, with the right sha256"
    return f"{line}; all of it was read" if store.full_fingerprint else line


def _write_line(store: DataStore) -> str:
    free = "" if store.free is None else f"{format_size(store.free)} free"
    place = ", ".join(filter(None, [store.filesystem, free]))
    tried = ", ".join(store.steps)
    return f"{store.path} can be written{f' ({place})' if place else ''}; tried: {tried}"


def _not_run(path: str, reason: str = "") -> StatusLine:
    return StatusLine(_SUBJECT, f"{path}: {reason or 'the source does not record it'}", ran=False)


RULES = (data,)
