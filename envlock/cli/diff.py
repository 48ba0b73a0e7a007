"""`envlock diff`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from envlock.cli.examine import observe
from envlock.cli.formats import as_json, choose
from envlock.cli.options import PROBING, OutputFile, format_option, shared_options
from envlock.cli.output import emit

if TYPE_CHECKING:
    from envlock.model.facts import Level
    from envlock.model.snapshot import Snapshot
    from envlock.project.options import Options

_FORMATS = ("text", "markdown", "json")


@shared_options(*PROBING, "match", without=("source",))
def command(
    options: "Options",
    a: Annotated[str, typer.Argument(metavar="A", help="A lock, report or pasted text.")],
    b: Annotated[
        str | None, typer.Argument(metavar="[B]", help="Another. Default: this machine.")
    ] = None,
    format: Annotated[str | None, format_option(*_FORMATS)] = None,
    output: OutputFile = None,
) -> None:
    """Show what differs between two setups, and what each difference can do.

    Exits 1 if a difference reaches `--match`, which defaults to A's own or `results`; else 0.
    """
    from envlock.model.lock import locked_part
    from envlock.project.files import shown
    from envlock.project.lock import parse_level
    from envlock.render import comparison as render
    from envlock.rules.differences import compare
    from envlock.rules.narrowing import narrowed

    format = choose(format, output, _FORMATS)
    needs = replace(options, no_lock=True).needs()
    first, match = _read(a)
    if options.match is not None:
        match = parse_level(options.match, where="--match")
    sides = [
        narrowed(first, needs),
        narrowed(_read(b)[0], needs) if b else observe(options, needs),
    ]
    comparison = compare(
        *(locked_part(side, needs.opencl_used(side, among=sides), wrong_too=True) for side in sides)
    )
    same = not any(difference.level <= match for difference in comparison.differences)
    if format == "json":
        emit(as_json(render.as_document(comparison, match, same)), output)
    else:
        write = render.as_text if format == "text" else render.as_markdown
        emit(write(comparison, shown(a), shown(b) if b else "this machine"), output)
    raise typer.Exit(0 if same else 1)


def _read(path: str) -> tuple["Snapshot", "Level"]:
    from envlock import api
    from envlock.model.errors import InputError
    from envlock.model.facts import Level
    from envlock.model.values import Unknown
    from envlock.project import saved
    from envlock.project.files import read_text, shown
    from envlock.project.lock import looks_like_lock, parse_lock

    text = read_text(path, megabytes=saved.MEGABYTES)
    if looks_like_lock(text):
        lock = parse_lock(text, shown(path))
        return lock.snapshot, lock.match
    snapshot = api.parse_source(text, shown(path))
    known = any(not isinstance(value, Unknown) for value in snapshot.facts.values.values())
    if not (known or snapshot.gpus or snapshot.opencl):
        fix = "give a lock, a report, or the output of tools such as nvidia-smi and `pip list`"
        raise InputError("it states no fact to compare", where=shown(path), fix=fix)
    return snapshot, Level.RESULTS
