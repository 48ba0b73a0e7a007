"""`envlock explain` says what a finding or an error message means."""

import difflib
import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from envlock.commands import Reply
from envlock.knowledge import errors, xids
from envlock.knowledge.signatures import signatures
from envlock.model.errors import InputError
from envlock.model.facts.host import OS_SYSTEM
from envlock.model.finding_kinds import KINDS
from envlock.model.findings import Finding, FindingKind
from envlock.model.needs import Needs
from envlock.model.readings import Readings
from envlock.model.snapshot import ErrorLine, Snapshot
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
        return _of_kind(KINDS[id])
    if xid := re.fullmatch(r"(?ai)(xid[ :=]*)?(\d{1,6})", query):
        number = str(int(xid[2]))
        if xid[1] or xids.entry_of(number).action != xids.UNLISTED:
            return _of_xid(number, [] if xid[1] else _by_number(query))
    if signal := re.fullmatch(r"(?ai)(SIG[A-Z]{3,4})|signal (\d\d?)", query):
        query = f"terminated with signal {(signal[1] or signal[2]).upper()}"
    found = _by_number(query) or errors.named(query)
    failed = None
    if not found:
        snapshot = _read(query)
        if _known(snapshot):
            return _of_text(snapshot)
        failed = snapshot if snapshot.failure else None
    if found := found or errors.mentioned(query):
        return _of_errors(found)
    if failed:
        return _of_text(failed)
    names = {name.lower(): name for name in (*KINDS, *errors.symbols())}
    fix = "give more of the message, or run `envlock explain` for the ids"
    if close := difflib.get_close_matches(query[:100].lower(), names, n=1):
        fix = f"did you mean `{names[close[0]]}`?"
    raise InputError(f"no finding or known error matches `{query[:80]}`", fix=fix)


def _of_errors(found: Sequence[errors.ApiError]) -> str:
    texts = [f"{error.symbol}: {error.message}" for error in found]
    first_lines = [next(iter(_known_lines(text)), None) for text in texts]
    return explanation.of_errors(list(zip(found, first_lines, strict=True)))


def _of_xid(number: str, also: Sequence[errors.ApiError]) -> str:
    """A bare number may be an API's error too. An Xid of the hardware comes before that."""
    texts = [explanation.of_lines(_xid_lines(number)), _of_errors(also) if also else ""]
    is_grave = xids.entry_of(number).action in xids.HARDWARE
    return "\n".join(filter(None, texts if is_grave else texts[::-1]))


def _of_kind(kind: FindingKind) -> str:
    if sys.platform == "win32":
        from envlock.rules.analysis.shells import respelt

        remedy, aside = respelt(kind.remedy, _addressee(Snapshot()))
        kind = kind._replace(remedy="; ".join(filter(None, [remedy, aside])))
    return explanation.of_kind(kind)


def _addressee(text: Snapshot) -> Snapshot:
    """Fixes are for the system that a text shows, or else for this one."""
    if sys.platform == "win32" and text.get(OS_SYSTEM) is None:
        from envlock.probes.host import system
        from envlock.probes.machine import Machine

        text = Snapshot(Readings.of(system.read(Machine())))
    return text


def _of_text(snapshot: Snapshot) -> str:
    """Explain each known line, with what `check` would add from the rest of the text."""
    from envlock.rules import error_lines, failed_runs
    from envlock.rules.judge import for_the_system

    lines, needs = _known(snapshot), Needs()
    more = [result for rule in failed_runs.RULES for result in rule(snapshot, needs)]
    # A line that has a signature comes with its own advice.
    more = [each for each in more if not lines or isinstance(each, Finding)]
    findings = (error_lines.finding_of(snapshot, line) for line in lines)
    addressee = _addressee(snapshot)
    fitted = [finding and for_the_system(addressee, finding) for finding in findings]
    others = [for_the_system(addressee, each) for each in more]
    return explanation.of_text(list(zip(lines, fitted, strict=True)), others)


def _known(snapshot: Snapshot) -> list[ErrorLine]:
    return [line for line in snapshot.error_lines if line.signature in signatures()]


def _known_lines(text: str) -> list[ErrorLine]:
    return _known(_read(text))


def _read(text: str) -> Snapshot:
    # The paste readers are slow to import, and a finding's id needs none of them.
    from envlock import pastes

    return pastes.read(text)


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
