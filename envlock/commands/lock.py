"""`envlock lock` pins a setup."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from envlock import sources
from envlock.api import examine
from envlock.commands import Reply, lock_machines
from envlock.model.errors import InputError
from envlock.model.facts import Level
from envlock.model.facts.python import PYTHON_PATH, PYTHON_VERSION
from envlock.model.findings import Undetermined
from envlock.model.lock import Lock, locked_part
from envlock.model.readings import ALL_PACKAGES
from envlock.model.result import EXIT_CODES, Result
from envlock.project import lock as lock_file
from envlock.project.files import (
    LOCK_FILE,
    TOML_ENCODINGS,
    editing,
    read_text,
    refuse_unsafe_target,
    shown,
    write_atomically,
)
from envlock.project.lock_edits import (
    UNNAMED,
    StoredLock,
    names_a_machine,
    read_stored,
    refuse_disputed,
)
from envlock.project.options import Options
from envlock.render import terminal
from envlock.render.comparison import as_text
from envlock.rules.analysis import managers
from envlock.rules.differences import compare
from envlock.rules.judge import for_the_system
from envlock.rules.python import falls_back

_ADVICE = """\
A lock pins one setup, and a matrix describes many. If people with other hardware will clone \
this one, write it with `envlock lock --match warn`, or add theirs with `--machine NAME`."""


def run_lock(options: Options, output: str | None, force: bool) -> Reply:
    probing = replace(options, lock=None, no_lock=True, machine=_in_source(options))
    needs = probing.needs()
    path = str(output or options.lock or needs.matrix.root / LOCK_FILE)
    refuse_unsafe_target(Path(path))
    stored = _existing(path, options.machine, force)
    match = stored.match if stored else Lock.match
    if options.match is not None:
        match = lock_file.parse_level(options.match, where="--match")
    if stored and stored.is_merged and options.machine is None:
        stored = replace(stored, machines=tuple(replace(m, match=match) for m in stored.machines))
        return Reply(lock_machines.merge_summary(stored), file=(path, stored.text()))
    result = _require_python(examine(replace(probing, repeats=True), needs))
    findings = [terminal.render(result)] if result.findings or not result.ok else []
    if not (result.ok or force):
        refusal = f"{shown(path)} is not written; fix the above, or add --force"
        return Reply(status=EXIT_CODES[result.verdict], before=[*findings, refusal])
    machine = options.machine or lock_machines.name_here(stored, result.snapshot, needs)
    locked = locked_part(result.snapshot, needs.opencl_used(result.snapshot))
    new = Lock(locked, match, shown(path), machine)
    if not machine or path == "-":
        content = lock_file.format_lock(new)
        return Reply(_summary(stored, new, result), before=findings, file=(path, content))
    # Machines that share a folder may lock at once, so the file is read again, and held meanwhile.
    with editing(Path(path)) if Path(path).parent.is_dir() else nullcontext():
        stored = _existing(path, machine, force)
        edited = stored.with_machine(new) if stored else None
        write_atomically(path, edited.text() if edited else lock_file.format_lock(new))
    text = _summary(stored, new, result)
    if stored and edited:
        text += lock_machines.edit_summary(stored, edited, new)
    return Reply(text, before=findings)


def _in_source(options: Options) -> str | None:
    """The machine that is written is also the one to take from a `--from` lock of several."""
    if options.source is None or not Path(options.source).is_file():
        return None
    loaded = sources.load(options.source)
    return options.machine if isinstance(loaded, tuple) and len(loaded) > 1 else None


def _summary(stored: StoredLock | None, new: Lock, result: Result) -> str:
    machines = stored.machines if stored else ()
    replaced = (old for old in machines if (old.machine or UNNAMED) == (new.machine or UNNAMED))
    text = "".join(_changes(old, new) for old in replaced)
    effect = "only warns" if new.match is Level.WARN else "rejects"
    text += f"wrote {new.title}, which {effect} at `--match {new.match}`\n"
    if version := result.snapshot.get(PYTHON_VERSION):
        python = result.snapshot.get(PYTHON_PATH)
        text += f"it holds Python {version}{f' at {python}' if python else ''}\n"
    if sampled := [store.path for store in new.snapshot.data if not store.full_fingerprint]:
        text += f"it pins only a part of {', '.join(sampled)}; `--depth full` pins all of it\n"
    if stored is None and new.match is not Level.WARN and not new.machine:
        text += f"{_ADVICE}\n"
    return text


def _require_python(result: Result) -> Result:
    """Withhold a pass where the target was not read, since a lock without it matches any Python."""
    snapshot, project = result.snapshot, result.snapshot.project
    is_missing = project and project.environment == "missing" and project.manager != "conda"
    if project and is_missing and result.ok and falls_back(snapshot):
        wrong = Undetermined(
            "the lock would not hold the project's Python",
            f"{project.manager} has made no environment yet",
            f"run `{managers.sync(project)}`, or name a Python with `--python`",
        )
        return replace(result, verdict="undetermined", gaps=(for_the_system(snapshot, wrong),))
    if snapshot.live:
        unread = ALL_PACKAGES not in snapshot.facts.complete
    else:
        unread = snapshot.get(PYTHON_PATH) is not None and snapshot.get(PYTHON_VERSION) is None
    if not (unread and result.ok):
        return result
    unknown = Undetermined(
        "the lock would hold no Python and no packages",
        f"{snapshot.get(PYTHON_PATH) or 'the target Python'} could not be read",
        "fix that Python, or name another with `--python`",
    )
    return replace(result, verdict="undetermined", gaps=(unknown,))


def _existing(path: str, machine: str | None, force: bool) -> StoredLock | None:
    """Read the old lock. A damaged one that could lose no other machine may be replaced.

    Any other file needs `--force`.
    """
    if path == "-" or not Path(path).is_file():
        return None
    text = ""
    try:
        text = read_text(path, megabytes=lock_file.MEGABYTES, encodings=TOML_ENCODINGS)
        stored = read_stored(text, shown(path))
    except InputError as error:
        ours = lock_file.looks_like_lock(text) or Path(path).resolve().name == LOCK_FILE
        is_kept = lock_file.is_newer(text) or names_a_machine(text) or machine is not None
        if force or not Path(path).stat().st_size or (ours and not is_kept):
            return None
        fix = error.fix.removesuffix(lock_file.OR_REWRITE) if ours else "name another file"
        fix += ", or replace it with --force"
        raise InputError(error.message, where=error.where, fix=fix) from None
    if not force:
        refuse_disputed(stored, machine)
    return stored


def _changes(old: Lock, new: Lock) -> str:
    before, after = old.snapshot, new.snapshot
    comparison = compare(before, after)
    counts = [
        ("data fingerprints", len(before.data), len(after.data)),
        ("kernel digests", len(before.kernels), len(after.kernels)),
        ("fingerprints of numerics", len(before.numerics), len(after.numerics)),
        ("OpenCL devices", len(before.opencl), len(after.opencl)),
    ]
    text = "".join(f"{part} locked: {was} -> {now}\n" for part, was, now in counts if was != now)
    if comparison.differences or comparison.unknown:
        text = as_text(comparison, old.title, "the new lock") + text + "\n"
    elif comparison.sampled:
        text += f"only a part of {', '.join(comparison.sampled)} was compared with the old lock\n"
    return text or "nothing that was locked has changed\n"
