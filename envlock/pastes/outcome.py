"""What follows an error shows whether the run outlived it, died of it, or may have done either."""

import re
from itertools import islice

from envlock.pastes.text import Hit, Text
from envlock.pastes.tracebacks import Raised

_PROGRESS_CUES = "loss|accuracy|result = pass|tokens per second|training complete|epochs completed"
_PROGRESS = r"""(?xi)
    (?:loss|accuracy)['"]?(?:\ ?[:=]\ ?|\ )\d+\.\d   # 'loss': 0.41
    | Result\ =\ PASS | tokens\ per\ second          # 31.5 tokens per second
    | training\ complete | epochs\ completed         # 10 epochs completed
"""
_REPORTED_TO_RUN = r"""(?xi)
    \b(?:but|although|however,?|though)\ (?:the\ |my\ )?                  # but my
    (?:training|it|everything|code|program|script|model)\ (?:still\ |seems\ to\ )?  # code still
    (?:runs?|works?|continues?|trains?)\ (?:just\ )?                      # runs just
    (?:fine|well|normally|correctly|anyway|ok)(?:[.,!]|$|\ and\ )         # fine.
"""
_BAR = re.compile(r"\[[\d:]{5,12}(?:<[\d:?]{1,12})?, ")
"""This is tqdm's clock, as in `[00:12<01:30, `."""
_CLOSING_DRAWINGS = 6
_TRACKER = re.compile(r"\bwandb: |\bCOMET INFO: ")
OUT_OF_ORDER = re.compile(r"runpy|\[rank\d+\]|ChildFailedError|HYDRA_FULL_ERROR|srun: error")
"""With `-m` or Hydra, buffered output comes after the traceback, as does that of other ranks."""
_QUOTES_A_LOG = r"""(?xi)
    \bhere(?:\ is|'s|\ are)\b | \bbefore\ (?:it|that|the\ (?:crash|error))\b  # before it crashed
    | \b(?:full|whole|training|earlier|the)\ (?:log|output)s?\b.{0,40}:$      # the log so far:
"""
_WISH = re.compile(r"(?i)\b(?:should|expect(?:ed|ing)?|supposed to)\b")
_EXPECTED = re.compile(r"(?im)^expected (?:behaviou?r|results?|output)\b")
_SECTION = 400
_ABOUT_A_LOSS = re.compile(r"(?i)loss|accuracy|\bnan\b")
_GOES_ON = r"\b(?i:falling back|skipping|retrying|continuing|ignoring)\b"
_INSTEAD = re.compile(rf"\bERROR\b.*(?:[,;.] (?i:using|will use)\b|{_GOES_ON})")
"""`logging.exception` puts such a line above the traceback."""
_FINISHED = r"""(?xi)
    \b(?:finished|completed)\ successfully\b | ^(?:all\ )?(?:done|finished)(?:[.!]?$|\ in\ \d)
    | \bstartup\ complete | \brunning\ on\ (?:local\ URL:\ )?http | ^starting\ server$
"""
_STARTERS = re.compile(r"runpy|^Cell In|^<ipython-input")
_NEAR = 4000
"""What a program does about an exception, it prints within this many characters."""


class Outcome:
    """The text shows up to where the run went on."""

    def __init__(self, text: Text, raised: list[Raised]) -> None:
        self._text = text
        progress = [hit for hit in text.find(_PROGRESS_CUES, _PROGRESS) if _is_a_step(text, hit)]
        if uncaught := [each for each in raised if each.has_traceback and not each.is_caught]:
            progress = _without_trailing_progress(text, progress, uncaught[-1])
        self._progress = last_start(progress)
        self._ran_fine = last_start(text.find("but |though|however", _REPORTED_TO_RUN))
        self.went_on_until = max(self._progress, self._ran_fine)

    def may_end(self, position: int) -> bool:
        """Say whether a line can have ended a run. Progress in another block is another run's."""
        if self.is_said_to_run(position):
            return False
        return position > self._progress or self._text.is_break(position, self._progress)

    def is_said_to_run(self, position: int) -> bool:
        """Say whether the reporter says, after this place, that the run works all the same."""
        return position <= self._ran_fine


def last_start(hits: list[Hit]) -> int:
    return hits[-1].start if hits else -1


def shows_progress(line: str) -> bool:
    return re.search(_PROGRESS, line) is not None


def went_on(after: list[str]) -> bool:
    """Say whether the lines after a traceback show that the program outlived it."""
    return any(shows_progress(after[index]) for index in _own_lines(after))


def is_in_doubt(text: Text, end: Raised) -> bool:
    """Say whether a traceback has signs both of ending its run and of having only been logged."""
    first = end.chain[0]
    if not end.has_traceback or end.is_ranks:
        return False
    above = first.opened - 1
    heading = text.log_prefix(above) + text.line(above) if above > 0 else ""
    is_outermost = any(f.function == "<module>" or _STARTERS.search(f.path) for f in end.frames[:1])
    if end.is_caught:
        # Any warning can be the last line before a crash, and a thread's death can hang a run.
        is_warned = is_outermost and not re.search("Exception ignored|atexit", heading)
        is_own_level = re.search("WARN|INFO|DEBUG", text.log_prefix(first.opened))
        return "Exception in thread" in heading or (is_warned and not is_own_level)
    if _is_out_of_order(text, end):
        return False
    stop = text.line_span(end.start)[1]
    below = [*islice(text.lines_after(stop), 2)]
    signs = text.within(stop, below[-1][1], _GOES_ON) if below else []
    # The traceback of an exception that nothing caught starts at the program's top level.
    finished = _FINISHED if is_outermost else rf"{_FINISHED} | \b100%\|"
    signs += text.within(stop, end.end + _NEAR, finished)
    places = [hit.start for hit in signs]
    places += [below[0][0]] if below and _INSTEAD.search(heading[:300]) else []
    return bool(places) and not text.is_break(end.start, min(places))


def _is_a_step(text: Text, hit: Hit) -> bool:
    """A tracker sums up a failed run too, and an issue's form asks what should have happened."""
    start = text.line_span(hit.start)[0]
    lead = text.body[max(start, hit.start - _SECTION) : hit.start]
    is_wished = _WISH.search(lead) or _EXPECTED.search(text.body, hit.start - _SECTION, hit.start)
    return not (is_wished or _TRACKER.search(lead))


def _own_lines(after: list[str]) -> list[int]:
    """As Python exits, open progress bars are drawn once more, and trackers print a summary."""
    is_closing = sum(len(_BAR.findall(line)) for line in after) <= _CLOSING_DRAWINGS
    return [
        index
        for index, line in enumerate(after)
        if not (_TRACKER.search(line) or (is_closing and _BAR.search(line)))
    ]


def _is_out_of_order(text: Text, end: Raised) -> bool:
    return end.is_ranks or bool(OUT_OF_ORDER.search(text.body, end.opened, end.end + _NEAR))


def _without_trailing_progress(text: Text, progress: list[Hit], end: Raised) -> list[Hit]:
    """Drop the losses that a dying program, its error or the reporter put below a traceback."""
    before = [hit for hit in progress if hit.start < end.start]
    if _is_out_of_order(text, end):
        return before
    since = end.end if _ABOUT_A_LOSS.search(text.line(end.start)) else end.start
    quoted = text.within(text.line_span(end.start)[1], end.end + _NEAR, _QUOTES_A_LOG)
    until = quoted[0].start if quoted else len(text.body)
    after = {text.line_number(hit.start): hit for hit in progress if since <= hit.start < until}
    hits = [*after.values()]
    lines = [text.log_prefix(hit.start) + text.line(hit.start) for hit in hits]
    return before + [hits[index] for index in _own_lines(lines)]
