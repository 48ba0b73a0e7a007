"""A result for a person has the cause first, what is fine next, and the verdict last."""

from collections.abc import Iterator

from envlock.model.findings import Finding, Severity, Undetermined
from envlock.model.result import Proposal, Result
from envlock.model.values import all_of
from envlock.render.text import columns, first_of, plain, plain_lines

_MAX_EVIDENCE = 20
_RED, _GREEN, _YELLOW, _CYAN = "1;31", "32", "1;33", "36"
_COLOURS = {
    "error": _RED,
    "warning": _YELLOW,
    "note": _CYAN,
    "unknown": _YELLOW,
    "ok": _GREEN,
    "fix": "1",
    "pass": "1;32",
    "rejected": _RED,
    "undetermined": _YELLOW,
}


def render(result: Result, *, colour: bool = False) -> str:
    blocks = [list(finding_lines(finding, colour=colour)) for finding in result.findings]
    blocks += [list(_checked_lines(result, colour))]
    blocks += [list(unknown_lines(unknown, colour=colour)) for unknown in result.gaps]
    proposals = enumerate(result.fit.proposals if result.fit else (), 1)
    blocks += [list(proposal_lines(each, number, colour=colour)) for number, each in proposals]
    blocks += [list(_closing_lines(result, colour))]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def render_ending(result: Result, *, colour: bool = False) -> str:
    """Say what explains a run that has just failed, without all that is fine."""
    found = (each for each in result.findings if each.severity is not Severity.NOTE)
    blocks = [list(finding_lines(finding, colour=colour)) for finding in found]
    blocks += [list(unknown_lines(unknown, colour=colour)) for unknown in result.gaps]
    is_explained = result.answer and result.answer.blame in ("machine", "setup")
    subjects = ("run",) if is_explained else ("cause", "run")
    lines = [line.text for line in result.checked if line.subject in subjects]
    lines += [result.answer.text] if result.answer else []
    blocks += [[f"envlock: {plain(line)}" for line in lines]]
    return "".join("\n" + "\n".join(block) + "\n" for block in blocks if block)


def is_rejected_by_warnings(result: Result) -> bool:
    return result.verdict == "rejected" and not result.count(Severity.ERROR)


def paint(text: str, meaning: str, colour: bool) -> str:
    """Colour a word by its meaning. The colour only adds emphasis."""
    return f"\x1b[{_COLOURS[meaning]}m{text}\x1b[0m" if colour and meaning in _COLOURS else text


def finding_lines(finding: Finding, *, colour: bool = False) -> Iterator[str]:
    label = paint(f"{finding.severity}[{finding.id}]", finding.severity.value, colour)
    yield f"{label}: {plain(finding.summary)}"
    yield from finding_details(finding, colour=colour)


def finding_details(finding: Finding, *, colour: bool = False) -> Iterator[str]:
    if finding.where:
        yield f"  --> {plain(finding.where)}"
    yield from (f"  {plain(line)}" for line in first_of(finding.evidence, _MAX_EVIDENCE))
    yield from fix_lines(finding.fix, colour)


def unknown_lines(unknown: Undetermined, *, colour: bool = False) -> Iterator[str]:
    yield f"{paint('unknown', 'unknown', colour)}: {plain(unknown.summary)}"
    yield from unknown_details(unknown, colour=colour)


def unknown_details(unknown: Undetermined, *, colour: bool = False) -> Iterator[str]:
    if unknown.reason:
        yield f"  {plain(unknown.reason)}"
    yield from fix_lines(unknown.fix, colour)


def proposal_lines(proposal: Proposal, number: int, *, colour: bool = False) -> Iterator[str]:
    packages = all_of([f"{name} {version}" for name, version in proposal.packages.items()])
    label = paint(f"proposal {number}", "fix", colour)
    yield f"{label}: {plain(packages)}, on Python {proposal.python}"
    for change in proposal.changes:
        yield f"  in {plain(change.file)}:"
        yield from (f"    - {plain(line)}" for line in first_of(change.remove, _MAX_EVIDENCE))
        yield from (f"    + {plain(line)}" for line in change.add)
    yield f"  {paint('run:', 'fix', colour)} {plain(proposal.command)}"
    yield from (f"  note: {plain(note)}" for note in proposal.notes)


def fix_lines(fix: str, colour: bool = False) -> Iterator[str]:
    if fix:
        first, *rest = plain_lines(fix)
        yield f"  {paint('fix:', 'fix', colour)} {first}"
        yield from (f"       {line}" for line in rest)


def _checked_lines(result: Result, colour: bool) -> Iterator[str]:
    rows = [
        ("ok", plain(line.subject), plain(line.text))
        if line.ran
        else ("--", "not run", plain(f"{line.subject}: {line.text}"))
        for line in result.checked
    ]
    for line in columns(rows):
        yield paint(line[:2], line[:2], colour) + line[2:]


def _closing_lines(result: Result, colour: bool) -> Iterator[str]:
    if result.findings and result.findings[0].severity is Severity.ERROR:
        yield f"For the background, run `envlock explain {result.findings[0].id}`"
    if result.answer:
        yield plain(result.answer.text)
    counts = result.tally
    if is_rejected_by_warnings(result):
        counts += ", with --strict"
    yield paint(result.verdict, result.verdict, colour) + (f": {counts}" if counts else "")
