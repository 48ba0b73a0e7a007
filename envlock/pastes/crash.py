"""A failed run has one first real error, and many echoes. Pastes and records find it alike."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from envlock.knowledge.signatures import signatures
from envlock.model.privacy import Mask
from envlock.model.result import QUOTED_VERDICT
from envlock.model.snapshot import ErrorLine, Failure
from envlock.pastes import errors, exceptions, fatal
from envlock.pastes.complaints import complaints
from envlock.pastes.masking import mask_from_text
from envlock.pastes.outcome import OUT_OF_ORDER, Outcome, is_in_doubt, shows_progress, went_on
from envlock.pastes.paste import Paste
from envlock.pastes.text import Text
from envlock.pastes.tracebacks import Raised, Tracebacks, parse

_KEPT_LINES = 40
_CLOSING_LINES = 100
_MAX_LINE_LENGTH = 2000
_MAX_QUOTE_LENGTH = 240
_TITLE_LENGTH = 40
_KEPT_AT_EACH_END = 20
_T = TypeVar("_T")
_CODES = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]")
_ATTEMPT_END = re.compile(r"failed \(exitcode: -?\d+\) local_rank")
_ECHO = re.compile(
    r"""(?x) (?:ChildFailed|CalledProcess|EngineDead|ActorDied|RayActor)Error:      # a launcher's
    | (?:Signal|ProcessExited|ProcessRaised)Exception:
    | Engine\ (?:core\ initialization|process)\ failed | WorkerProc\ initialization\ failed  # vLLM
    | failed\ to\ be\ inspected | See\ root\ cause\ above
    | Error\ (?:building\ extension|compiling\ objects)"""
)
_LOST_PEER = re.compile(r"Connection (?:closed|reset) by (?:remote )?peer|remote process exited")
_LOST_CHILD = re.compile(r"terminated abruptly|exited unexpectedly|(?:exit|return) ?code[ :=]+-9\b")
_MODULES = (
    "module-absent",
    "module-doubted",
    "module-misspelt",
    "module-of-a-pickle",
    "part-doubted",
)
"""A record judges these beside the script's imports, which it has read."""


class Crash(NamedTuple):
    error_lines: list[ErrorLine]
    last_lines: tuple[str, ...]
    missing_module: str
    missing_where: str
    outermost: str
    """The traceback of that import starts at this `FILE:LINE`."""
    child_signal: str
    lost_child: bool


def read_paste(
    paste: Paste, parsed: Tracebacks, mask: Mask
) -> tuple[list[ErrorLine], Failure | None]:
    """Return a paste's error lines and, if it shows that a run failed, the line that does."""
    text, outcome = paste.text, Outcome(paste.text, parsed.raised)
    last = _at_the_ends(_chain_ends(parsed.raised))
    doubted = [end for end in last if outcome.may_end(end.start) and is_in_doubt(text, end)]
    for raised in (each for end in doubted for each in end.chain):
        raised.is_caught = True
    found = errors.read(paste, parsed, outcome, mask)
    harmless = _harmless_lines(found)
    uncaught = [
        raised
        for raised in last
        if not (raised.is_caught or errors.is_denied(text, raised.start, raised.end))
        and (raised.is_ranks or outcome.may_end(raised.start))
        and text.line_number(raised.start) not in harmless
    ]
    # A title or a summary repeats an exception without its frames.
    framed = {raised.text[:_TITLE_LENGTH] for raised in parsed.raised if raised.frames}
    uncaught = [each for each in uncaught if each.frames or each.text[:_TITLE_LENGTH] not in framed]
    ends = []
    for run in _runs(text, [raised for raised in uncaught if not raised.is_bare]):
        ends.append(end := _fatal(text, run))
        found = _after(text, end, found, is_whole=False)
    found = _with_readings(text, uncaught, ends, found, mask)
    failure = _failure(text, parsed, outcome, ends, found, mask)
    doubted = [end for end in doubted if text.line_number(end.start) not in harmless]
    if doubted and not ends:
        found = _with_readings(text, doubted, [], found, mask)
        # A logger's `ERROR:` above the traceback is no more fatal than it.
        if failure is None or failure.line < text.line_number(doubted[-1].start):
            failure = _doubted_failure(text, doubted[-1], mask)
    # Some programs log their faults as warnings, and log the same when a peer has a bug.
    has_failed = bool(failure and not failure.is_in_doubt) and not any(map(_is_own_fault, ends))
    found = [
        replace(line, stopped=line.stopped and has_failed) if _weight(line) == "logged" else line
        for line in found
    ]
    return errors.distinct(found), failure or _complaint(text, parsed, outcome, found, mask)


def read_crash(output: bytes, without_secrets: Mask, *, exited: bool) -> Crash:
    """Only a command that `exited` by itself can have died of a traceback."""
    raw = without_secrets(_CODES.sub("", output.decode(errors="replace")))
    # A progress bar draws one line again and again.
    drawn = [(_last_drawing(line), line) for line in raw.split("\n")]
    lines = [_shortened(line) for line, _ in drawn if line]
    text = Text("\n".join(lines) + "\n")
    mask = mask_from_text(text)
    end = (
        _final_exception(text, lines, [whole for line, whole in drawn if line]) if exited else None
    )
    last = text.line_number(end.start) if end else len(lines)
    kept = [
        "" if number > last and shows_progress(line) else line
        for number, line in enumerate(lines, 1)
    ]
    paste = Paste("\n".join(kept) + "\n")
    found = errors.read(paste, parse(paste.text), Outcome(paste.text, []), mask)
    found = [line for line in found if line.signature != QUOTED_VERDICT]
    missing = ("", "", "")
    if end:
        found = _with_readings(text, [end], [end], _after(text, end, found, is_whole=True), mask)
        missing = _missing_module(text, end, found)
    found = [
        replace(line, stopped=False)
        if _weight(line) == "logged" and end and _is_own_fault(end)
        else line
        for line in found
        if line.signature not in _MODULES
    ]
    closing = [] if end and end.is_bug else lines[-_CLOSING_LINES:]
    signals = fatal.signals(Text("\n".join(closing) + "\n"))
    lost_child = any(map(_LOST_CHILD.search, closing))
    shown = tuple(map(mask, lines[-_KEPT_LINES:]))
    signal = signals[-1][1] if signals else ""
    return Crash(errors.distinct(found), shown, *missing, signal, lost_child)


def _final_exception(text: Text, lines: list[str], drawn: list[str]) -> Raised | None:
    """Return the exception that ended a command, unless its output shows that it went on."""
    raised = [
        each
        for each in _chain_ends(parse(text).raised)
        # Python has no traceback for a module that `-m` does not find.
        if (each.has_traceback or (each.is_for_dash_m and text.line_number(each.end) == len(lines)))
        and not (each.is_caught or _is_echo(each))
    ]
    if not raised:
        return None
    end = _fatal(text, raised)
    first = text.line_number(end.chain[0].opened)
    outlived = went_on([_shortened(line) for line in drawn[text.line_number(end.start) :]])
    return None if outlived and not any(map(OUT_OF_ORDER.search, lines[first - 1 :])) else end


def _last_drawing(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2].rstrip()


def _shortened(line: str) -> str:
    half = _MAX_LINE_LENGTH // 2
    return line if len(line) <= _MAX_LINE_LENGTH else f"{line[:half]} ... {line[-half:]}"


def _chain_ends(raised: list[Raised]) -> list[Raised]:
    """Keep the last of each chain, less a launcher's own report at its end."""
    chained = {id(each.earlier) for each in raised}
    ends = [each for each in raised if id(each) not in chained]
    return [next((r for r in end.chain[::-1] if not _is_echo(r)), end) for end in ends]


def _at_the_ends(found: list[_T]) -> list[_T]:
    """A log can repeat an error a million times, and its first and last few tell all."""
    return found[:_KEPT_AT_EACH_END] + found[_KEPT_AT_EACH_END:][-_KEPT_AT_EACH_END:]


def _runs(text: Text, raised: list[Raised]) -> Iterator[list[Raised]]:
    """Part the exceptions of a report that shows several attempts."""
    run: list[Raised] = []
    for each in raised:
        if run and text.is_break(run[-1].end, max(run[-1].end, each.chain[0].opened)):
            yield run
            run = []
        run.append(each)
    if run:
        yield run


def _is_echo(raised: Raised) -> bool:
    return _ECHO.search(raised.text) is not None


def _fatal(text: Text, raised: list[Raised]) -> Raised:
    """Find the last exception, or of a launcher's ranks the first: the others only lost a peer."""
    real = [each for each in raised if not _is_echo(each)] or raised
    real = [each for each in real if each.has_traceback] or real
    attempt = [real[-1]]
    for each in reversed(real[:-1]):
        if _ATTEMPT_END.search(text.body, each.end, attempt[0].opened):
            break
        if each.is_ranks == real[-1].is_ranks:
            attempt.insert(0, each)
    own = [each for each in attempt if not _LOST_PEER.search(each.message)] or attempt
    return own[0] if real[-1].is_ranks else own[-1]


def _is_own_fault(raised: Raised) -> bool:
    return raised.is_bug or "out of memory" in raised.message


def _after(text: Text, end: Raised, found: list[ErrorLine], *, is_whole: bool) -> list[ErrorLine]:
    """Mark the lines that raised `end`, and those that a script outlived to die of its own bug.

    In a paste, which `is_whole` is not, what a tool has shown of the machine stays an error.
    """
    first = text.line_number(end.chain[0].opened)
    own = {n for raised in end.chain for n in _numbers(text, raised)}

    def is_outlived(line: ErrorLine) -> bool:
        is_own = end.is_bug if is_whole else _is_own_fault(end)
        if line.line >= first or not (is_own or (end.is_scripts_own and end.has_traceback)):
            return False
        if is_whole:
            return True
        is_same_run = not text.is_break(text.start_of(line.line), end.chain[0].opened)
        return is_same_run and end.has_traceback and _weight(line) not in ("certain", "fallback")

    return [
        replace(
            line,
            stopped=line.stopped and not is_outlived(line),
            raised=line.raised or line.line in own,
        )
        for line in found
    ]


def _with_readings(
    text: Text, uncaught: list[Raised], ends: list[Raised], found: list[ErrorLine], mask: Mask
) -> list[ErrorLine]:
    """Add the kind of each exception that no wording has matched."""
    claimed = {line.line for line in found}
    added = []
    for end in uncaught:
        if explained := _first_explained(text, end, claimed):
            raised, reading = explained
            details = {name: mask(value) for name, value in reading.details.items()}
            stopped = any(end is each for each in ends)
            number, quoted = text.line_number(raised.start), mask(_quote(raised))
            added.append(ErrorLine(reading.signature, number, quoted, stopped, details, stopped))
    return [*found, *added]


def _first_explained(
    text: Text, end: Raised, claimed: set[int]
) -> tuple[Raised, exceptions.Reading] | None:
    """Go up a chain to its first exception of a known kind. Later ones only put it in words."""
    best, later = None, None
    for raised in reversed(end.chain):
        is_handled = later is not None and not later.is_caused
        if later and is_handled and (later.is_bug or raised.is_bug):
            break
        if claimed.intersection(_numbers(text, raised)):
            return None if later is None or not is_handled or not _is_module(best) else best
        # `except ImportError: import other` has given up on the first.
        if not (is_handled and _is_module(best)) and (reading := exceptions.classify(raised)):
            best = raised, reading
        later = raised
    return best


def _is_module(explained: tuple[Raised, exceptions.Reading] | None) -> bool:
    return explained is not None and explained[1].signature in _MODULES


def _failure(
    text: Text,
    parsed: Tracebacks,
    outcome: Outcome,
    ends: Sequence[Raised],
    found: list[ErrorLine],
    mask: Mask,
) -> Failure | None:
    """Return the line that best shows that the run failed, if any does."""
    harmless = _harmless_lines(found)

    def counts(start: int, end: int) -> bool:
        is_quoted = text.line_span(start)[0] in parsed.quoted_code
        is_excused = is_quoted or text.line_number(start) in harmless
        return outcome.may_end(start) and not (is_excused or errors.is_denied(text, start, end))

    def line_at(position: int, *, signal: str = "", stage: str = "") -> Failure:
        quoted = mask(_cut(text.line(position), position - text.line_span(position)[0]))
        return Failure(text.line_number(position), quoted, signal=signal, stage=stage)

    real = [end for end in ends if not _is_echo(end)]
    signals = [
        (hit, name) for hit, name in _at_the_ends(fatal.signals(text)) if counts(hit.start, hit.end)
    ]
    # A launcher kills the ranks that are left, and a death is raised in a parent or a peer.
    death = f"{_LOST_CHILD.pattern}|{_LOST_PEER.pattern}|signal"
    is_killed = real and signals and re.search(death, real[0].message)
    if real and (real[0].is_bug or not is_killed):
        root = real[0]
        while root.earlier and root.is_caused and root.earlier.message:
            root = root.earlier
        failure = Failure(text.line_number(root.start), mask(_quote(root)), root.name)
        return _placed(failure, root, mask)
    compiled = [h for h in _at_the_ends(fatal.compiler_errors(text)) if counts(h.start, h.end)]
    places = [h.start for h in _at_the_ends(fatal.fatal_lines(text)) if counts(h.start, h.end)]
    stopped = [line for line in found if line.stopped and _weight(line) == "unclear"]
    if signals:
        hit, signal = signals[0]
        # A program that has given its reason then aborts, or is killed.
        reasons = [line.line for line in stopped if line.signature != "worker-died"]
        reasons += map(text.line_number, places if signal == "SIGABRT" else [])
        if not any(number < text.line_number(hit.start) for number in reasons):
            return line_at(hit.start, signal=signal)
    if compiled:
        # CMake also stops where it finds no compiler.
        return line_at(compiled[0].start, stage="" if "CMake" in compiled[0][0][:5] else "build")
    if stopped:
        return Failure(stopped[0].line, stopped[0].text)
    places += [end.start for end in ends] + [
        p for p in _at_the_ends(sorted(parsed.cut_off)) if outcome.may_end(p)
    ]
    # A message that has a line to itself was quoted as the error.
    alone = (r for r in parsed.raised if r.is_bare and r.start == r.opened and not r.is_caught)
    places += [
        raised.start for raised in _at_the_ends([*alone]) if counts(raised.start, raised.end)
    ]
    return line_at(min(places)) if places else None


def _complaint(
    text: Text, parsed: Tracebacks, outcome: Outcome, found: list[ErrorLine], mask: Mask
) -> Failure | None:
    """Return the reporter's own word that the run went wrong. A known message is a program's."""
    known = {line.line for line in found}
    for hit in _at_the_ends(complaints(text)):
        start, number = text.line_span(hit.start)[0], text.line_number(hit.start)
        is_programs = number in known or start in parsed.quoted_code
        is_programs |= any(each.opened <= hit.start <= each.end for each in parsed.raised)
        is_denied = outcome.is_said_to_run(hit.start) or errors.is_denied(text, hit.start, hit.end)
        if not (is_programs or is_denied):
            return Failure(number, mask(_cut(text.line(hit.start), hit.start - start)))
    return None


def _doubted_failure(text: Text, end: Raised, mask: Mask) -> Failure:
    return Failure(text.line_number(end.start), mask(_quote(end)), end.name, is_in_doubt=True)


def _placed(failure: Failure, raised: Raised, mask: Mask) -> Failure:
    """Say whose code raised an exception, and whether the imports were over by then."""
    frames = [frame for frame in raised.frames if not frame.is_pythons]
    if not frames:
        return failure
    inner = frames[-1]
    own_file = "" if inner.package else mask(inner.file_name)
    is_importing = any(frame.package and frame.function == "<module>" for frame in frames[1:])
    stage = "import" if is_importing else ""
    return replace(failure, raised_by=inner.package, own_file=own_file, stage=stage)


def _missing_module(text: Text, end: Raised, found: list[ErrorLine]) -> tuple[str, str, str]:
    """Give the module, and the innermost and outermost frames of its traceback."""
    for line in (line for line in found if line.signature in _MODULES):
        raised = next(each for each in end.chain if text.line_number(each.start) == line.line)
        frames = [f for f in raised.frames if f.path[:1] != "<" and "importlib" not in f.path]
        places = [f"{frame.path}:{frame.line}" for frame in frames] or [""]
        return line.details["module"], places[-1], places[0]
    return "", "", ""


def _numbers(text: Text, raised: Raised) -> range:
    return range(text.line_number(raised.start), text.line_number(raised.end) + 1)


def _weight(line: ErrorLine) -> str:
    signature = signatures().get(line.signature)
    return signature.weight if signature else ""


def _harmless_lines(found: list[ErrorLine]) -> set[int]:
    return {line.line for line in found if _weight(line) == "harmless"}


def _quote(raised: Raised) -> str:
    return _cut(raised.message if raised.is_bare else raised.text.removesuffix(": "))


def _cut(line: str, keep: int = 0) -> str:
    """Shorten a line between words, and keep the part around one place in it."""
    if keep > _MAX_QUOTE_LENGTH // 2:
        line = "... " + line[keep - _MAX_QUOTE_LENGTH // 4 :].partition(" ")[2]
    if len(line) > _MAX_QUOTE_LENGTH:
        line = line[:_MAX_QUOTE_LENGTH].rsplit(" ", 1)[0] + " ..."
    return line
