"""`envlock explain` says what a finding or an error message means."""

import difflib
import re
from dataclasses import replace

from envlock.commands import Reply
from envlock.knowledge import errors, xids
from envlock.knowledge.signatures import signatures
from envlock.model.errors import InputError
from envlock.model.finding_kinds import KINDS
from envlock.model.snapshot import ErrorLine
from envlock.project.files import STDIN, read_text
from envlock.project.saved import MEGABYTES
from envlock.render import explanation

_NUMBER = r"""(?ix)
    (?: (cuda|opencl|cl|nvml) \ ? )?  # CUDA
    (?: error|code|status|\ )*        # error code
    [(:=\ ]* (-?\d{1,6}) \)?          # (209), = -5
"""


def run_explain(words: list[str] | None) -> Reply:
    if not words:
        return Reply(explanation.of_kinds())
    query = read_text(STDIN, megabytes=MEGABYTES) if words == [STDIN] else " ".join(words)
    return Reply(_explain(query.strip()))


def _explain(query: str) -> str:
    id = re.sub(r"^(?:error|warning|note)\[|\]:?$", "", query).lower().replace("_", "-")
    if id in KINDS:
        return explanation.of_kind(KINDS[id])
    if xid := re.fullmatch(r"(?ai)xid[ :=]*(\d{1,6})", query):
        return explanation.of_lines(_xid_lines(str(int(xid[1]))))
    found = _by_number(query) or errors.named(query)
    if not found and (lines := _known_lines(query)):
        return explanation.of_lines(lines)
    if found := found or errors.mentioned(query):
        texts = [f"{error.symbol}: {error.message}" for error in found]
        first_lines = [next(iter(_known_lines(text)), None) for text in texts]
        return explanation.of_errors(list(zip(found, first_lines, strict=True)))
    names = {name.lower(): name for name in (*KINDS, *errors.symbols())}
    fix = "give more of the message, or run `envlock explain` for the ids"
    if close := difflib.get_close_matches(query[:100].lower(), names, n=1):
        fix = f"did you mean `{names[close[0]]}`?"
    raise InputError(f"no finding or known error matches `{query[:80]}`", fix=fix)


def _known_lines(text: str) -> list[ErrorLine]:
    # The paste readers are slow to import, and a finding's id needs none of them.
    from envlock import pastes

    return [line for line in pastes.read(text).error_lines if line.signature in signatures()]


def _xid_lines(number: str) -> list[ErrorLine]:
    """Read a bare Xid as the driver would have logged it."""
    title = f"Xid {number}: {xids.entry_of(number).meaning}"
    return [replace(line, text=title) for line in _known_lines(f"NVRM: Xid (GPU): {number},")]


def _by_number(query: str) -> list[errors.ApiError]:
    number = re.fullmatch(_NUMBER, query) if len(query) < 40 else None
    if number is None:
        return []
    api = (number[1] or "").lower()
    api = "opencl" if api == "cl" else api
    return [error for error in errors.numbered(int(number[2])) if error.api.startswith(api)]
