"""A setup that works is skipped, where a report sets it beside the one that fails."""

from collections.abc import Iterator
from itertools import islice, takewhile

from envlock.pastes.text import Text

_THING = r"(?:machine|system|server|computer|pc|node|gpu|setup|config\w*|env\w*)"
_FAILS = r"(?:(?:not|n't|non)[ -]work(?:ing)?|fail(?:s|ing|ed)|broken|crash(?:es|ing|ed))"
_WORKS = r"work(?:s|ing|ed)"
_MAX_HEADINGS = 20
_MAX_BLOCK_LENGTH = 120
_MAX_LAST_BLOCK_LENGTH = 6


def skip_working_setups(text: Text) -> Iterator[str]:
    """Leave out each block under a heading such as `Works here:`, and yield a remark on it."""
    failing = [hit.start for hit in text.find("work|fail|broken|crash", _heading(_FAILS))]
    working = [hit for hit in text.find("work", _heading(_WORKS)) if hit.start not in failing]
    for heading in working[:_MAX_HEADINGS] if failing else ():
        end = next((start for start in failing if start > heading.start), None)
        if lines := _block(text, heading.start, end):
            text.leave_out(heading.start, lines[-1][0])
            first, last = text.line_number(heading.start), text.line_number(lines[-1][0])
            yield f"lines {first} to {last} are about a setup that works, and were not read"


def _heading(verb: str) -> str:
    words = r"[\w ,'()-]"
    return rf"""(?ix)^(?:
        (?:(?:it|this|does)[ ]?){{0,2}}{verb}(?:[ ]fine|[ ]well)?
          [ ](?:here|on|with)\b{words}{{0,40}}:             # It works fine here:
      | {verb}(?::|[ ]{_THING}{words}{{0,20}}:?)            # Working machine
      | {words}{{0,12}}{_THING}{words}{{0,20}}{verb}\)?:    # The other server works:
      | {words}{{0,30}}\({verb}\):?                         # Laptop (fails)
    )$"""


def _block(text: Text, start: int, end: int | None) -> list[tuple[int, int]]:
    """Return a heading's lines. With no heading after them, only a few short ones count."""
    if end is not None:
        lines = islice(text.lines_after(start), _MAX_BLOCK_LENGTH)
        return list(takewhile(lambda line: line[0] < end, lines))
    lines = islice(text.lines_after(start), _MAX_LAST_BLOCK_LENGTH)
    return list(takewhile(lambda line: line[1] - line[0] < 80, lines))
