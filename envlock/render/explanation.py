"""An explanation says what a finding or an error message means, and what to do."""

import textwrap
from collections.abc import Iterator, Sequence

from envlock.knowledge.errors import APIS, ApiError
from envlock.knowledge.signatures import signatures
from envlock.model.finding_kinds import KINDS
from envlock.model.findings import Finding, FindingKind, Undetermined
from envlock.model.snapshot import ErrorLine
from envlock.render.terminal import fix_lines, unknown_lines
from envlock.render.text import columns, plain

_WIDTH = 100
_MAX_EXAMPLES = 6
_FAULTS = {
    "machine": "The machine is at fault, whatever the project.",
    "setup": "The setup does not fit this project; the machine itself may be healthy.",
}
_WEIGHTS = {
    "harmless": "Healthy runs print this too, and there is nothing to do.",
    "unclear": "By itself it names no fault of the machine.",
    "fallback": "The program goes on without the GPU, so it matters only if you need one.",
    "if-failed": "Many working environments have such a conflict.",
    "suspect": "The line alone does not prove it.",
}


def of_kinds() -> str:
    rows = [(kind.id, textwrap.shorten(kind.meaning, 72)) for kind in KINDS.values()]
    return "\n".join(columns(rows)) + "\n"


def of_kind(kind: FindingKind) -> str:
    lines = [kind.id, *_paragraph(f"{kind.meaning} {_FAULTS[kind.fault]}")]
    lines += [f"  confirm: {kind.confirm}", f"  fix: {kind.remedy}"]
    if kind.explains:
        lines += _paragraph(f"It can be the cause of: {', '.join(kind.explains)}.")
    if examples := [
        signature.example for signature in signatures().values() if signature.finding == kind.id
    ]:
        lines += ["", "Errors that point to it:"]
        lines += [f"  {example.splitlines()[-1]}" for example in examples[:_MAX_EXAMPLES]]
    return "\n".join(lines) + "\n"


def of_errors(errors: Sequence[tuple[ApiError, ErrorLine | None]]) -> str:
    """Explain API errors. Errors that show the same thing share one explanation."""
    groups: dict[str, list[tuple[ApiError, ErrorLine | None]]] = {}
    for error, line in errors:
        groups.setdefault(line.signature if line else "", []).append((error, line))
    blocks = []
    for group in sorted(groups.values(), key=lambda group: group[0][1] is None):
        line = group[0][1]
        heads = [_head(error) for error, _ in group]
        blocks.append([*heads, *(_meaning(line) if line else _no_cause(group[0][0]))])
    return _joined(blocks)


def of_lines(lines: Sequence[ErrorLine]) -> str:
    return _joined([[plain(line.text), *_meaning(line)] for line in lines])


def of_text(
    lines: Sequence[tuple[ErrorLine, Finding | None]], others: Sequence[Finding | Undetermined]
) -> str:
    """Explain a text's lines, each with its finding, and then what its failure suggests."""
    blocks = [[plain(line.text), *_meaning(line, finding)] for line, finding in lines]
    for other in others:
        if isinstance(other, Finding):
            blocks.append(
                [*map(plain, other.evidence), *_of_finding(other, "It has other causes too.")]
            )
        else:
            blocks.append(list(unknown_lines(other)))
    return _joined(blocks)


def _of_finding(finding: Finding, weight: str) -> Iterator[str]:
    yield from _paragraph(f"It means that {plain(finding.summary)}. {weight}")
    yield from (f"  {plain(line)}" for line in finding.evidence[1:])
    yield from _paragraph(f"{finding.id}: {KINDS[finding.id].meaning}")
    yield from fix_lines(finding.fix)


def _head(error: ApiError) -> str:
    message = f": {error.message}" if error.message else ""
    return f"{error.symbol} ({APIS[error.api]}, error {error.code}){message}"


def _no_cause(error: ApiError) -> list[str]:
    if error.code == 0:
        return ["  This is success."]
    return [
        "  No fault of a machine is known to cause this, so look first at the call that failed.",
        "  fix: run `envlock check` to rule out the machine",
    ]


def _meaning(line: ErrorLine, finding: Finding | None = None) -> Iterator[str]:
    signature = signatures()[line.signature]
    if finding:
        yield from _of_finding(finding, _WEIGHTS.get(signature.weight, ""))
        return
    kind = KINDS.get(signature.finding)
    summary = plain(signature.summary_with(line.details))
    yield from _paragraph(f"It means that {summary}. {_WEIGHTS.get(signature.weight, '')}")
    if kind:
        yield from _paragraph(f"{kind.id}: {kind.meaning}")
    if fix := signature.fix_with(line.details) or (kind and kind.remedy):
        yield f"  fix: {plain(fix)}"


def _paragraph(text: str) -> list[str]:
    wrapper = textwrap.TextWrapper(
        _WIDTH, "  ", "  ", break_on_hyphens=False, break_long_words=False
    )
    return wrapper.wrap(text)


def _joined(blocks: list[list[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"
