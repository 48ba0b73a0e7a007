"""This reader finds the lines that match a signature, and tells which of them stopped the run."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from envlock.knowledge.owners import owner_of
from envlock.knowledge.signatures import Signature, signatures
from envlock.model.finding_kinds import KINDS
from envlock.model.privacy import Mask
from envlock.model.result import QUOTED_VERDICT
from envlock.model.snapshot import ErrorLine
from envlock.model.values import Version, parse_size
from envlock.pastes.exceptions import built_package
from envlock.pastes.outcome import Outcome, last_start
from envlock.pastes.paste import Paste
from envlock.pastes.patterns import FIRST_PERSON, ON_A_CARD
from envlock.pastes.text import MAX_CUE_LENGTH, Hit, Text
from envlock.pastes.tracebacks import Raised, Tracebacks, installed_module, is_caught

Details = dict[str, str]

_MAX_LOOK_BACK = 20_000
_MAX_HITS = 40
_MAX_LINES = 3
_MAX_QUOTE_LENGTH = 200
_NUMBERED = r"""(?x)
    (?: (?i:cuda\ ?(?:runtime\ |driver\ )?(?:error|failure))  # cuda runtime error (35)
      | cu(?:Init|daGetDeviceCount)\S*\ (?:returned|failed)   # cuInit() failed with code 803
      | cuInit\ err | (?:cudart|nvcuda)\ init\ failure       # cudart init failure: 35
      | ==\ cudaSuccess                                       # error == cudaSuccess (35 vs. 0)
    )(?:\ with)?(?:\ error)?(?:\ code)?[ :=(\#]{1,4}(\d{2,3})\b(?![.:]\d)
"""
_LOGGED_SOFTLY = r"""(?x)
    (?i:\bwarn|warning\b) | \u8b66\u544a          # UserWarning, or "warning" in Chinese
    | \bINFO\b | \bDEBUG\b                        # NCCL INFO
    | (?:^|[ \[])[WI](?:\d{4})?\ \S{1,160}[:\]]   # W dso_loader.cc:64]
"""
_LOGGED_AS_ERROR = r"(?:^|[ \[])[EF](?:\d{4})? \S{1,160}[:\]]"
_RAISED = r"(?i:error\b|exception\b|fatal\b)|Check failed"
_THROWN = r"\w(?:Error|Exception)\b|Check failed|\berror while loading"
_FAILURE = r"""(?xi)
    error | exception | fatal | fail | fault\b | abort                # Segmentation fault
    | can\ ?not | could\ ?n.t | not\ (?:found|loaded) | unable\ to    # couldn't open
    | is\ insufficient | tim(?:ed|ing)\ out | operation\ timeout      # before timing out
"""
_HANDLED = r"""(?xi)
    fall(?:ing|s)?\ ?back                                 # falling back to the CPU
    | \bignor(?:ed|ing)\b | \bskipping\b | \bretrying\b   # skipping the plug-in
    | (?:will\ be|are)\ (?:disabled|unavailable)          # fused kernels will be disabled
"""
_DENIED_BEFORE = r"""(?xi)
    \b(?:I|we|you|it)\ (?:no\ longer|never|used\ to|previously|\w+(?:n't|\ not))    # I no longer
        \ (?:get|got|see|saw|have|had|hit|receive|throw|raise|print|show|give|fail|crash)
    | \b(?:I|we|this|that|which|it)(?:'ve|\ have|\ has)?\ (?:already\ )?             # this fixed
        (?:fixe[ds]|solve[ds]|resolve[ds]|got\ rid\ of|got\ past)\b
    | \b(?:if|when|in\ case)\ you\ (?:get|see|hit|encounter|run\ into)               # if you see
    | ^(?:previously|earlier),?\ I\ | \bthis\ is\ not\ (?:the|a\ duplicate)\b
"""
_DENIED_AFTER = r"""(?xi)
    \b(?:is|are|has|was)\ (?:now\ |been\ )?(?:gone|fixed|solved|resolved)\b(?!\ (?:at|to|size))
    | \bwent\ away | \bdisappeared | \bno\ longer\ (?:appears|occurs|happens|shows)
"""
_CLAUSE_END = r"(?i)\b(?:but|now(?! gone| fixed)|instead|why|what|until|then|and)\b|[;,]|[.!?] "
_SOURCE_CODE = r"""(?x)
    (?: [=!]=\ ?(?:\w+(?:\.|::))*   # status == cudaErrorNoDevice
      | \bcase\  | \#define\        # case CUDA_ERROR_NO_DEVICE:
      | \bexcept\ [\w.]*            # except pynvml.NVMLError_GpuIsLost:
      | \bif\ .{0,60}["']           # if "CUDA out of memory" in message:
      | \bgrep\ .{0,20}             # dmesg | grep "fallen off the bus"
      | ^(?:\d+\ )?raise\ [\w.]+\(.*  # raise RuntimeError("No GPU found")
    )$
"""
_ACTIVITY = r"\b100%\||^Epoch \d+/\d+$|^Mapped name \w+ to device"
"""Activity proves less than progress: one rank may print it after another has raised."""


def read(paste: Paste, parsed: Tracebacks, outcome: Outcome, mask: Mask) -> list[ErrorLine]:
    """Return the paste's error lines in order, and keep their words from the other readers."""
    text, went_on_until = paste.text, outcome.went_on_until
    active_until = last_start(text.find("100%|epoch |mapped name", _ACTIVITY))
    claimed: set[int] = set()
    found: dict[str, list[ErrorLine]] = {}
    for signature, hits in _candidates(text):
        survived = _survived(text, hits, went_on_until)
        # The last of a repeated line is the one that may have ended the run.
        for n, hit in enumerate(reversed(hits)):
            start, end = text.line_span(hit.start)
            details = _details(text, signature, hit) if n < _MAX_HITS else {}
            if start in claimed or details is None or _is_source_code(text, hit):
                continue
            if start in parsed.quoted_code or (
                n < _MAX_HITS and is_denied(text, hit.start, hit.end)
            ):
                continue
            claimed |= {start, text.line_span(hit.end - 1)[0]}
            if n < _MAX_HITS:
                paste.take(hit.start, _message_end(text, hit, end))
                is_outlived = hit[0] in survived or hit.start < active_until
                is_thrown = re.search(_THROWN, _before(text, hit) + hit[0])
                went_on = hit.start <= went_on_until or (is_outlived and not is_thrown)
                raised = next((r for r in parsed.raised if r.start <= hit.end <= r.end), None)
                stopped = not (went_on or _is_soft(text, signature, hit, raised))
                if signature.names_package and (package := _built(text, hit, raised)):
                    details.setdefault("package", package)
                details = {name: mask(value) for name, value in details.items()}
                number, quoted = text.line_number(hit.start), mask(_quote(text, hit))
                line = ErrorLine(signature.id, number, quoted, stopped, details)
                found.setdefault(signature.id, []).append(line)
    kept = [line for lines in found.values() for line in lines]
    if verdicts := _own_verdicts(text):
        hit = verdicts[0]
        kept.append(ErrorLine(QUOTED_VERDICT, text.line_number(hit.start), mask(_quote(text, hit))))
    return sorted(kept, key=lambda line: line.line)


def is_denied(text: Text, start: int, end: int) -> bool:
    """Say whether the reporter's words around an error say that they do not get it."""
    first, last = text.line_span(start)
    before = re.split(_CLAUSE_END, text.body[max(first, start - 300) : start])[-1]
    after = text.body[start : min(last, end + 200)]
    is_gone = re.search(_DENIED_AFTER, re.split(r"\bbut\b|[.!?] ", after)[0])
    return bool(is_gone or re.search(_DENIED_BEFORE, before))


def _built(text: Text, hit: Hit, raised: Raised | None) -> str:
    """Name the package whose compiled file a loader's error is about."""
    line = text.line(hit.start)
    named = installed_module(line.partition("required by")[2] or line)
    inner = built_package(raised) if raised else ""
    # An extension that lies beside its package has a name of its own.
    return inner if inner and not re.search(rf"[/\\]{named or '$^'}[/\\]", line) else named


def _own_verdicts(text: Text) -> list[Hit]:
    """Return the lines in which envlock itself gave an error, or a verdict other than a pass."""
    # A report's Markdown may have been rendered, which takes away its marks.
    ids = "|".join(KINDS)
    errors = text.find(
        "|".join(f"{id}{end}:" for id in KINDS for end in ("]", "`", "")),
        rf"\b(?:error\[(?:{ids})\]|Error `?(?:{ids})`?):",
    )
    gap = r"(?i)\bunknown:\W{1,3}(?:some planned tests|cannot tell whether) "
    errors += text.find("unknown:", gap)
    verdict = r"^(?:rejected|undetermined): \d+ (?:error|warning|note|unknown)s?(?:,|$)"
    return errors + text.find("rejected: |undetermined: ", verdict)


def _candidates(text: Text) -> Iterator[tuple[Signature, list[Hit]]]:
    """Yield each signature's matches in order of precedence: all wordings, then bare numbers."""
    for signature in signatures().values():
        yield signature, _matches(text, signature)
    numbered = text.find("cuda|cuinit", _NUMBERED)
    for signature in signatures().values():
        yield signature, [hit for hit in numbered if int(hit[1]) in signature.codes]


def _matches(text: Text, signature: Signature) -> list[Hit]:
    """Return the matches of a signature's wordings in order, dropping any that overlap."""
    hits: list[Hit] = []
    for wording in signature.wordings:
        hits += text.find_wrapped(wording.cue[:MAX_CUE_LENGTH], wording.pattern)
    apart: list[Hit] = []
    for hit in sorted(hits, key=lambda hit: hit.start):
        if not apart or hit.start >= apart[-1].end:
            apart.append(hit)
    return apart


def _survived(text: Text, hits: list[Hit], went_on_until: int) -> set[str]:
    """Return the messages that the run outlived twice. Once may be a title quoting the error."""
    lines = {(hit[0], text.line_number(hit.start)) for hit in hits if hit.start <= went_on_until}
    return {message for message, n in Counter(message for message, _ in lines).items() if n > 1}


def _message_end(text: Text, hit: Hit, line_end: int) -> int:
    """Return where a message ends: at the end of its line, or at the reporter's own words."""
    resumed = text.within(hit.end, line_end, f"{FIRST_PERSON}|{ON_A_CARD}")
    return resumed[0].start if resumed else max(hit.end, line_end)


def _details(text: Text, signature: Signature, hit: Hit) -> Details | None:
    """Return the details on the line and above it, or None if the signature's conditions fail."""
    groups = list(hit.match.groupdict("").items())
    before = text.body[max(0, hit.start - _MAX_LOOK_BACK) : hit.start]
    just_before = before[-_MAX_LOOK_BACK // 10 :]
    if signature.only_after and not re.search(signature.only_after, just_before):
        return None
    if signature.not_after and re.search(signature.not_after, just_before):
        return None
    if signature.earlier and (earlier := list(re.finditer(signature.earlier, before))):
        groups[:0] = earlier[-1].groupdict("").items()
    details = {name: value for name, value in groups if value}
    try:
        holds = not signature.only_if or _CONDITIONS[signature.only_if](details)
    except ValueError:
        holds = False
    return details if holds else None


def _before(text: Text, hit: Hit) -> str:
    return text.body[max(text.line_span(hit.start)[0], hit.start - 500) : hit.start]


def _is_source_code(text: Text, hit: Hit) -> bool:
    return re.search(_SOURCE_CODE, _before(text, hit)[-80:]) is not None


def is_logged_softly(text: Text, hit: Hit) -> bool:
    return re.search(_LOGGED_SOFTLY, text.log_prefix(hit.start) + _before(text, hit)) is not None


def _is_soft(text: Text, signature: Signature, hit: Hit, raised: Raised | None) -> bool:
    """Tell whether the program only logged the message, as a warning or beside a fallback."""
    # An Xid is an error even where its line has no such word.
    if signature.weight in ("certain", "logged") or "xid" in hit.match.groupdict():
        return False
    if raised and raised.has_traceback:
        return raised.is_caught
    start, end = text.line_span(hit.start)
    lead = text.log_prefix(hit.start) + _before(text, hit)
    if is_logged_softly(text, hit) or re.search(_HANDLED, text.body[start:end]):
        return True
    above = text.line(start - 1) if start else ""
    if "Warning:" in above and not re.search(_RAISED, lead + hit[0]):
        return True
    traceback = text.body.rfind(
        "Traceback (most recent", max(0, start - _MAX_LOOK_BACK // 4), start
    )
    if traceback > 0:
        opening = text.line_span(traceback)[0] - 1
        if opening > 0 and is_caught(text.log_prefix(opening) + text.line(opening)):
            return True
    near = text.body[max(0, hit.start - _MAX_QUOTE_LENGTH) : hit.end + _MAX_QUOTE_LENGTH]
    return not (re.search(_LOGGED_AS_ERROR, lead) or re.search(_FAILURE, lead + near))


def _quote(text: Text, hit: Hit) -> str:
    """Return the match with as much of its line as fits, cut between words."""
    start, end = text.line_span(hit.start)[0], text.line_span(hit.end - 1)[1]
    room = max(0, _MAX_QUOTE_LENGTH - (hit.end - hit.start)) // 2
    before, after = text.body[start : hit.start], text.body[hit.end : end]
    if len(before) > room:
        before = "... " + before[len(before) - room :].partition(" ")[2]
    if len(after) > room:
        after = after[:room].rpartition(" ")[0] + " ..."
    return f"{before}{hit[0]}{after}"


def distinct(lines: list[ErrorLine]) -> list[ErrorLine]:
    """Keep each signature's first few lines that differ in their details, fatal ones first."""

    def merit(line: ErrorLine) -> tuple[bool, bool, bool, int]:
        return not line.stopped, not line.details, not line.raised, line.line

    kept: dict[str, dict[tuple[str, ...], ErrorLine]] = {}
    for line in sorted(lines, key=merit):
        subject = (value for name, value in line.details.items() if name != "asker")
        kept.setdefault(line.signature, {}).setdefault(tuple(subject), line)
    few = (line for own in kept.values() for line in [*own.values()][:_MAX_LINES])
    return sorted(few, key=lambda line: line.line)


def _others_hold_the_memory(details: Details) -> bool:
    total, own, free, spare = (
        parse_size(details[name]) for name in ("total", "own", "free", "spare")
    )
    # A context and its libraries take up to 2 GiB that PyTorch does not count as its own.
    others = total - free - own - spare - 2 * 2**30
    return others > total / 4 or (own + spare + free < total / 5 and others > 0)


def _is_outside_the_range(details: Details) -> bool:
    # Machine code runs on any later minor version, which PyTorch's own test forgets.
    cc, least, most = (Version.parse(details[name]) for name in ("cc", "least", "most"))
    return cc < least or cc.major > most.major


def _is_a_private_copy(details: Details) -> bool:
    """An application's own copy hides the system's. The system's or conda's is just old."""
    library = details["library"]
    return "/" in library and not re.search(r"^(?:/usr)?/lib|conda|mamba|miniforge|/envs/", library)


_CONDITIONS: dict[str, Callable[[Details], bool]] = {
    "others_hold_the_memory": _others_hold_the_memory,
    "is_a_private_copy": _is_a_private_copy,
    "has_an_owner": lambda details: owner_of(details["part"]) is not None,
    "is_outside_the_range": _is_outside_the_range,
}
