"""`envlock explain`."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from envlock.cli import completion
from envlock.cli.output import emit
from envlock.model.errors import InputError, nearest

if TYPE_CHECKING:
    from envlock.knowledge.errors import ApiError
    from envlock.model.snapshot import ErrorLine

_NUMBER = r"(?i)(?:(cuda|opencl|cl|nvml) ?)?(?:error|code|status| )*[(:= ]*(-?\d{1,6})\)?"


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ID-OR-ERROR",
            show_default=False,
            autocompletion=completion.findings,
            help="A finding id; an error's name, number or text; or - to read the text from stdin.",
        ),
    ] = None,
) -> None:
    """Say what a finding or an error message means, and what to do.

    With no argument, list the findings.
    """
    from envlock.project.files import STDIN, read_text
    from envlock.project.saved import MEGABYTES

    query = read_text(STDIN, megabytes=MEGABYTES) if words == [STDIN] else " ".join(words or [])
    emit(_explained(query.strip()) if words else _all_kinds())


def _all_kinds() -> str:
    from envlock.render import explanation

    return explanation.of_kinds()


def _explained(query: str) -> str:
    from envlock.knowledge import errors
    from envlock.model.finding_kinds import KINDS
    from envlock.render import explanation

    id = re.sub(r"^(?:error|warning|note)\[|\]:?$", "", query).lower().replace("_", "-")
    if id in KINDS:
        return explanation.of_kind(KINDS[id])
    found = _by_number(query) or errors.named(query)
    if not found and (lines := _known_lines(query)):
        return explanation.of_lines(lines)
    if found := found or errors.mentioned(query):
        texts = [f"{error.symbol}: {error.message}" for error in found]
        shown = [next(iter(_known_lines(text)), None) for text in texts]
        return explanation.of_errors(list(zip(found, shown, strict=True)))
    names = {name.lower(): name for name in (*KINDS, *errors.symbols())}
    hint = nearest(query, names, "give more of the message, or run `envlock explain` for the ids")
    hint = re.sub(r"(?<=mean `)[^`]+", lambda name: names[name[0]], hint)
    raise InputError(f"no finding or known error matches `{query[:80]}`", fix=hint)


def _known_lines(text: str) -> "list[ErrorLine]":
    from envlock import pastes
    from envlock.knowledge.signatures import signatures

    return [line for line in pastes.read(text).error_lines if line.signature in signatures()]


def _by_number(query: str) -> "list[ApiError]":
    from envlock.knowledge import errors

    number = re.fullmatch(_NUMBER, query) if len(query) < 40 else None
    if number is None:
        return []
    api = {"cl": "opencl"}.get((number[1] or "").lower(), (number[1] or "").lower())
    return [error for error in errors.numbered(int(number[2])) if error.api.startswith(api)]
