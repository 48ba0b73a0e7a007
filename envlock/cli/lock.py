"""`envlock lock`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envlock.cli.examine import examine
from envlock.cli.options import OutputFile, shared_options
from envlock.cli.output import emit, say

if TYPE_CHECKING:
    from envlock.model.lock import Lock
    from envlock.model.result import Result
    from envlock.project.options import Options

_ADVICE = """\
A lock pins one setup, and a matrix describes many. If people with other hardware will clone \
this one, write it with `envlock lock --match warn`."""


@shared_options(without=("no_lock",))
def command(
    options: "Options",
    output: OutputFile = None,
    force: Annotated[
        bool, typer.Option("--force", help="Write it even if the verdict is not a pass.")
    ] = False,
) -> None:
    """Write envlock.lock, which pins this setup.

    `--match` is stored in it, as the default for `check`.
    """
    from envlock.model.facts import Level
    from envlock.model.lock import Lock, locked_part
    from envlock.model.result import EXIT_CODES
    from envlock.project.files import LOCK_FILE, refuse_unsafe_target, shown
    from envlock.project.lock import format_lock, parse_level
    from envlock.render import terminal

    needs = replace(options, lock=None, no_lock=True).needs()
    path = str(output or options.lock or needs.matrix.root / LOCK_FILE)
    refuse_unsafe_target(Path(path))
    old = _existing(path, force)
    match = old.match if old else Level.RESULTS
    if options.match is not None:
        match = parse_level(options.match, where="--match")
    result = _with_python(examine(options, needs))
    if result.findings or not result.ok:
        say(terminal.render(result))
    if not (result.ok or force):
        say(f"{shown(path)} is not written; fix the above, or add --force")
        raise typer.Exit(EXIT_CODES[result.verdict])
    new = Lock(locked_part(result.snapshot, needs.opencl_used(result.snapshot)), match)
    emit(format_lock(new), path)
    if path != "-":
        emit(_changes(old, new) if old else "")
        emit(f"wrote {shown(path)}, which rejects at `--match {match}`\n")
        if sampled := [store.path for store in new.snapshot.data if not store.full_fingerprint]:
            emit(f"it pins only a part of {', '.join(sampled)}; `--depth full` pins all of it\n")
        if old is None and match is not Level.WARN:
            emit(f"{_ADVICE}\n")


def _with_python(result: "Result") -> "Result":
    """Add a gap where the target was not read, since a lock without it matches any Python."""
    from envlock.model.facts.python import PYTHON_PATH, PYTHON_VERSION
    from envlock.model.findings import Undetermined
    from envlock.model.readings import ALL_PACKAGES

    snapshot = result.snapshot
    if not snapshot.live:
        unread = snapshot.get(PYTHON_PATH) is not None and snapshot.get(PYTHON_VERSION) is None
    else:
        unread = ALL_PACKAGES not in snapshot.facts.complete
    if not (unread and result.ok):
        return result
    gap = Undetermined(
        "the lock would hold no Python and no packages",
        f"{snapshot.get(PYTHON_PATH) or 'the target Python'} could not be read",
        "fix that Python, or name another with `--python`",
    )
    return replace(result, verdict="undetermined", gaps=(gap,))


def _existing(path: str, force: bool) -> "Lock | None":
    """A damaged lock is replaced, since that is its fix. Any other file needs `--force`."""
    from envlock.model.errors import InputError
    from envlock.project.files import LOCK_FILE, read_text, shown
    from envlock.project.lock import MEGABYTES, is_newer, looks_like_lock, parse_lock

    if path == "-" or not Path(path).is_file():
        return None
    text = ""
    try:
        text = read_text(path, megabytes=MEGABYTES)
        return parse_lock(text, shown(path))
    except InputError as error:
        ours = looks_like_lock(text) or Path(path).resolve().name == LOCK_FILE
        if force or not Path(path).stat().st_size or (ours and not is_newer(text)):
            return None
        fix = f"{error.fix if ours else 'name another file'}, or replace it with --force"
        raise InputError(error.message, where=error.where, fix=fix) from None


def _changes(old: "Lock", new: "Lock") -> str:
    from envlock.render.comparison import as_text
    from envlock.rules.differences import compare

    comparison = compare(old.snapshot, new.snapshot)
    parts = {"data": "data fingerprints", "kernels": "kernel digests", "opencl": "OpenCL devices"}
    counts = [
        (word, *(len(getattr(lock.snapshot, part)) for lock in (old, new)))
        for part, word in parts.items()
    ]
    text = "".join(f"{word} locked: {was} -> {now}\n" for word, was, now in counts if was != now)
    if comparison.differences or comparison.unknown:
        text = as_text(comparison, old.name, "the new lock") + text + "\n"
    elif comparison.sampled:
        text += f"only a part of {', '.join(comparison.sampled)} was compared with the old lock\n"
    return text or "nothing that was locked has changed\n"
