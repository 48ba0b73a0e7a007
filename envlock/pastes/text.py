"""A pasted text is stripped of its wrappings, and searched in linear time."""

import html
import io
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from functools import cache

from envlock.model.frozen import frozen
from envlock.pastes.patterns import FIRST_PERSON

_MAX_LINE_LENGTH = 8000
_MAX_OVERRUN = 700
"""A match can run this far past the line that holds its cue."""
_MAX_SEARCHED_PER_CUE = 200_000
"""One cue's search covers lines of this many characters in all, from each end of the text."""
_LINE_COST = 100
MAX_CUE_LENGTH = 40
"""A longer cue can be missed where it wraps over lines."""

_PIECE = re.compile(rf"[^\n]{{1,{_MAX_LINE_LENGTH}}}")
_CODES = re.compile(
    r"""(?x)(?:\x1b|\\x1b|\\033|\\u001b|\^\[|[\u241b\ufffd])\[[0-9;?]{0,30}[A-Za-z]  # ^[[31m
    | \x1b\][^\x07\x1b]{0,300}(?:\x07|\x1b\\) | \x1b[()][AB0]  # a window's title; ESC ( B
    | \[\d\d?(?:;\d{1,3}){0,4}m                                # [1;31m, whose ESC is lost
    | [\ufeff\u200b-\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff\U00010000-\U0010ffff]  # emoji
    | \*\* | ` | \\(?=[_*|#\[\]<>]) | </?(?:pre|code|details|summary|b|p)>  # **, \_, <pre>"""
)
# A run of 100 digits is no number, and `int` refuses the longest.
_BLANKS = re.compile(r"[\x00-\x1f\x7f-\x9f]|#012(?:NVRM:)?|<br ?/?>|(?<!\d)\d{100,}")
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|nbsp|#39|#x27);")
_TIME = r"\d\d:\d\d:\d\d(?:[.,:-]\d{1,9})?"
_PREFIX = re.compile(
    rf"""(?x)(?:(?: [>|\u2502\u2503]                                     # > a quote, | a table
    | (?:[-*+\u2022]|\#{{1,6}}(?:\d+\ [\d.]+)?|\d{{1,4}}:|E)(?=\ )       # - item, #8 1.2, 0:, E
    | \[(?!pip|conda)[^\]'"(]{{1,80}}\](?:<std(?:out|err)>)?:?           # [rank0]:
    | \([^()]{{0,60}}pid=\d+[^()]{{0,60}}\)                              # (Worker pid=12)
    | [IWEF]\d{{4}}\ {_TIME}\ \d+\ [^\ \]]{{1,120}}\]                    # I0412 10:00:00 7 a.cc:9]
    | [IWEF]\ [^\ \]]{{1,160}}:\d+\]                                     # W a.cc:9]
    | (?:\d{{4}}[-/])?\d\d[-/]\d\d(?:/\d{{2,4}})?
      [T\ ]{_TIME}(?:Z|[+-]\d\d:?\d\d)?:?                                # 2024-04-12T10:00:00Z
    | [A-Z][a-z][a-z]\ \d\d?\ {_TIME}\ \S{{1,64}}\ \S{{1,64}}:         # Apr 2 10:00:00 n1 cron:
    | {_TIME}:?(?=\ )                                                    # 10:00:00
    | [\w.-]{{1,64}}:\d+:\d+\ \[\d+\]                                    # node1:812:812 [0]
    | [a-z][\w.-]{{0,60}}[-_]\d+\ \|                                     # trainer-1 |
    | (?:[\w.]{{1,40}}\ (?:-\ )?)?(?:INFO|DEBUG)\b
      (?::[\w.]{{1,60}}:|:|\ \d\d-\d\d\ {_TIME})?                        # mmdet - INFO, INFO:root:
    | (?:ERROR|WARNING)\ \d\d-\d\d\ {_TIME}(?:\ \S{{1,80}}:\d+\])?  # ERROR 04-12 10:00:00 a:9]
    | NVRM: )\ ?){{0,12}}"""
)
_BREAK = re.compile(
    r"""(?mx) ^[> ]{0,8}(?: ```                                   # a fence
    | (?:\([\w.-]{1,60}\)\ )?(?:[\w.-]{1,64}@\S{1,200}\ ?)?[$\#]\ \w  # me@pc:~$ python
    | (?:\([\w.-]{1,60}\)\ )?(?:PS\ )?[A-Z]:\\[^>\n]{0,200}> )        # PS C:\work>
    | ^(?![ \t])[^\n"]{0,200}?"""
    + FIRST_PERSON  # then I tried
)
_MAX_BREAK_SEARCH = 20_000


@frozen
class Hit:
    """A hit is a match, with its place in the cleaned text."""

    match: re.Match[str]
    start: int
    end: int

    def __getitem__(self, group: int | str) -> str:
        """Return a group's text, which is empty if the group took no part."""
        return self.match[group] or ""


class Text:
    """A text's `body` has no blank lines, log prefixes, quoting, colours or repeated spaces."""

    def __init__(self, raw: str) -> None:
        self._raw = raw if "\n" in raw else raw.replace("\r", "\n")
        self._starts, self._numbers, self._raw_starts = array("L"), array("L"), array("L")
        body, size = io.StringIO(), 0
        shapes, shape = set(), b""
        for number, raw_start, line in _lines(self._raw):
            self._starts.append(size)
            self._numbers.append(number)
            self._raw_starts.append(raw_start)
            size += body.write(line + "\n")
            shapes.add(shape := shape[-MAX_CUE_LENGTH:] + _shape(line))
        self.body = body.getvalue()
        body.close()
        self._lower = self.body.encode("ascii", "replace").lower().replace(b"\n", b" ")
        # A log's lines differ mostly in their numbers, so this is short, and rules out most cues.
        self._shapes = b"\n".join(shapes)
        self._left_out: set[int] = set()

    def leave_out(self, start: int, end: int) -> None:
        """Keep later searches from starting on these lines."""
        self._left_out.update(range(self._index(start), self._index(end) + 1))

    def find(self, cues: str, pattern: str) -> list[Hit]:
        """Return the matches that start on a line which holds one of `cues`, in order.

        `cues` are lower-case words between bars. Only the lines near them meet the pattern.
        """
        hits = {}
        for index in self._lines_with(cues):
            start, end = self._span(index)
            for match in _compiled(pattern).finditer(self.body, start, end + _MAX_OVERRUN):
                if match.start() > end:
                    break
                hits[match.start()] = Hit(match, *match.span())
        return list(hits.values())

    def find_wrapped(self, cues: str, pattern: str) -> list[Hit]:
        """Return the matches of a message that may be wrapped: line breaks count as spaces."""
        hits: dict[int, Hit] = {}
        for index in self._lines_with(cues, wrapped=True):
            start, end = self._span(index)
            first = max(0, start - _MAX_OVERRUN // 2)
            window = self.body[first : end + _MAX_OVERRUN]
            for hit in _in_window(_compiled(pattern), window, first):
                if hit.start <= end and hit.end > start:
                    hits.setdefault(hit.end, hit)
        return sorted(hits.values(), key=lambda hit: hit.start)

    def within(self, start: int, end: int, pattern: str) -> list[Hit]:
        matches = _compiled(pattern).finditer(self.body, start, end)
        return [Hit(match, *match.span()) for match in matches]

    def lines_after(self, position: int) -> Iterator[tuple[int, int]]:
        for index in range(self._index(position) + 1, len(self._starts)):
            yield self._span(index)

    def line_span(self, position: int) -> tuple[int, int]:
        return self._span(self._index(position))

    def line(self, position: int) -> str:
        start, end = self.line_span(position)
        return self.body[start:end]

    def line_number(self, position: int) -> int:
        return self._numbers[self._index(position)]

    def start_of(self, number: int) -> int:
        """Return where the line of this number starts, or the next that holds anything."""
        return self._starts[min(bisect_left(self._numbers, number), len(self._starts) - 1)]

    def log_prefix(self, position: int) -> str:
        """Return the prefix that was stripped from the line at `position`."""
        line = _plain(self.raw_line(position))
        return line[: _prefix_length(line)]

    def raw_line(self, position: int) -> str:
        piece = _PIECE.match(self._raw, self._raw_starts[self._index(position)])
        return piece[0] if piece else ""

    def starts_of(self, cues: str) -> list[int]:
        """Return where each line that holds one of `cues` starts."""
        return [self._starts[index] for index in self._lines_with(cues)]

    def stretches(
        self, positions: list[int], before: int, after: int
    ) -> Iterator[Iterator[tuple[int, int]]]:
        """Yield the spans of the lines around positions that are in order, a stretch at a time."""
        merged: list[range] = []
        for index in map(self._index, positions):
            first = max(0, index - before)
            if merged and first <= merged[-1].stop:
                first = merged.pop().start
            merged.append(range(first, min(index + after + 1, len(self._starts))))
        for indexes in merged:
            yield (self._span(index) for index in indexes if index not in self._left_out)

    def is_break(self, position: int, later: int) -> bool:
        """Say whether a fence, a prompt or the reporter's own words part two lines of output."""
        first, last = (self._raw_starts[self._index(place)] for place in (position, later))
        start = first + len(self.raw_line(position))
        end = min(last + len(self.raw_line(later)), start + _MAX_BREAK_SEARCH)
        return _BREAK.search(self._raw, start, end) is not None

    def _index(self, position: int) -> int:
        return bisect_right(self._starts, position) - 1

    def _span(self, index: int) -> tuple[int, int]:
        start = self._starts[index]
        return start, self.body.index("\n", start)

    def _lines_with(self, cues: str, *, wrapped: bool = False) -> list[int]:
        found: set[int] = set()
        for cue in cues.split("|"):
            if _shape(cue) in self._shapes:
                direct = self._lines_holding(cue.encode())
                found |= direct or (self._lines_breaking(cue) if wrapped else set())
        return sorted(found - self._left_out)

    def _lines_holding(self, cue: bytes) -> set[int]:
        """Return the lines with a cue. Where it fills a log, take only those near each end."""
        found: set[int] = set()
        low, high = 0, len(self._lower)
        finders: tuple[Callable[[bytes, int, int], int], ...] = (
            self._lower.find,
            self._lower.rfind,
        )
        for forward, finder in zip((True, False), finders, strict=True):
            spent = 0
            while spent < _MAX_SEARCHED_PER_CUE:
                if (at := finder(cue, low, high)) < 0:
                    return found
                found.add(index := self._index(at))
                start, end = self._span(index)
                low, high = (end + 1, high) if forward else (low, start)
                spent += end - start + _LINE_COST
        return found

    def _lines_breaking(self, cue: str) -> set[int]:
        """Return the first line at whose end a word of the cue is broken in two."""
        letters = map(re.escape, cue.replace(" ", ""))
        broken = re.search(" ?".join(letters).encode(), self._lower)
        return {self._index(broken.start())} if broken else set()


def _shape(line: str) -> bytes:
    return line.encode("ascii", "replace").lower().translate(None, b" 0123456789")


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.MULTILINE | re.ASCII)


def _in_window(pattern: re.Pattern[str], window: str, offset: int) -> list[Hit]:
    """Search with line breaks as spaces, then with none: a terminal wraps inside words too."""
    spaced = pattern.finditer(window.replace("\n", " "))
    if hits := [Hit(match, offset + match.start(), offset + match.end()) for match in spaced]:
        return hits
    breaks = [found.start() - n for n, found in enumerate(re.finditer("\n", window))]

    def restored(position: int) -> int:
        return offset + position + bisect_right(breaks, position)

    glued = pattern.finditer(window.replace("\n", ""))
    return [Hit(match, restored(match.start()), restored(match.end() - 1) + 1) for match in glued]


def _lines(raw: str) -> Iterator[tuple[int, int, str]]:
    """Yield the number, raw offset and cleaned text of each line that holds anything."""
    number, counted = 1, 0
    held = None
    for piece in _PIECE.finditer(raw):
        number += raw.count("\n", counted, piece.start())
        counted = piece.end()
        for line in _unwrapped(piece[0]):
            first, start, head = held or (number, piece.start(), "")
            line, held = head + line, None
            # An editor marks a wrap with a backslash. A line that holds others is a Windows path.
            if line.endswith("\\") and line.count("\\") == 1 and len(line) < _MAX_LINE_LENGTH:
                held = first, start, line[:-1]
            else:
                yield first, start, line
    if held:
        yield held


def _unwrapped(piece: str) -> Iterator[str]:
    """Yield a piece's clean lines. Output logged as a quoted string spells out its breaks."""
    is_quoted = piece.count("\\n") > 2 and ":\\" not in piece.replace(":\\n", "")
    for part in re.split(r"\\{1,2}n", piece) if is_quoted else (piece,):
        line = _plain(part)
        if line := line[_prefix_length(line) :].rstrip(" |\u2502\u2503"):
            yield line


def _plain(line: str) -> str:
    if "&" in line:
        line = _ENTITY.sub(lambda entity: html.unescape(entity[0]), line)
    return " ".join(_BLANKS.sub(" ", _CODES.sub("", line)).split())


def _prefix_length(line: str) -> int:
    prefix = _PREFIX.match(line)
    return prefix.end() if prefix else 0
