"""A report for an issue has what a maintainer needs first, and then the data, folded away."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from envlock.model.errors import InputError
from envlock.model.facts import Fact
from envlock.model.facts.driver import DRIVER_VERSION
from envlock.model.facts.frameworks import JAX, TENSORFLOW, TORCH
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.facts.host import (
    MATLAB_RELEASE,
    OS_NAME,
    OS_VERSION,
    ROCM_VERSION,
    TOOLKIT_VERSION,
)
from envlock.model.facts.python import PYTHON_VERSION
from envlock.model.packed import pack
from envlock.model.privacy import mask_for
from envlock.model.result import Result
from envlock.model.snapshot import Snapshot
from envlock.render.terminal import proposal_lines
from envlock.render.text import first_of, plain

MAX_LENGTH = 65_000
"""A GitHub issue or comment takes 65,536 characters."""
_MAX_PROSE_LENGTH = 16_000
_MAX_EVIDENCE = 12
_MAX_LINE_LENGTH = 600
_HEADLINE: dict[str, Fact[Any]] = {
    "driver": DRIVER_VERSION,
    "CUDA toolkit": TOOLKIT_VERSION,
    "ROCm": ROCM_VERSION,
    "MATLAB": MATLAB_RELEASE,
    "Python": PYTHON_VERSION,
    "torch": TORCH.version,
    "TensorFlow": TENSORFLOW.version,
    "JAX": JAX.version,
}
# Marks of Markdown and HTML, and what GitHub turns into a mention, a link, an emoji or a formula.
_ACTIVE = re.compile(
    r"""(?x) [\\`*\[\]<>|~&$\#@]   # *bold*, <b>, @name, #12, $x$
    | (?<![^\W_])_ | _(?![^\W_])  # _italic_, but not snake_case
    | :(?=[\w/]) | (?<=www)\.     # :smile:, https://host, www.host
    | ^[-+=]                      # - item"""
)


def render(result: Result, *, all_packages: bool = False) -> str:
    document = result.to_dict(all_packages=all_packages)
    prose = summary(result, document)
    for data in _data_blocks(document):
        title = "<details><summary>Data for <code>envlock check --from</code></summary>"
        if len(report := f"{prose}\n{title}\n\n{data}\n\n</details>\n") <= MAX_LENGTH:
            return report
    raise InputError(
        f"the report would pass the limit of {MAX_LENGTH:,} characters",
        fix="attach the file from `envlock report --format json -o report.json` instead",
    )


def summary(result: Result, document: dict[str, Any] | None = None) -> str:
    """Return the part of the report that people read."""
    document = document or result.to_dict()
    counts = result.tally
    blocks = [f"### envlock: {result.verdict}" + (f" ({counts})" if counts else "")]
    blocks += [" · ".join(map(escape, _headline(Snapshot.from_dict(document["snapshot"]))))]
    blocks += [escape(document.get("answer", ""))]
    problems = [*map(_finding, document["findings"]), *map(_unknown, document["undetermined"])]
    while problems and sum(map(len, blocks)) < _MAX_PROSE_LENGTH:
        blocks.append(problems.pop(0))
    if problems:
        blocks.append(f"And {len(problems):,} more, in the data.")
    for number, proposal in enumerate(result.fit.proposals if result.fit else (), 1):
        title, *details = map(mask_for(result.snapshot), proposal_lines(proposal, number))
        # An indented block shows its text as it is.
        blocks.append("\n".join([f"**{escape(title)}**", "", *(f"  {line}" for line in details)]))
    rows = [
        ("ok" if line["ran"] else "not run", line["subject"], line["text"])
        for line in document["checked"][:30]
    ]
    if rows:
        blocks.append(table(("", "checked", "result"), rows))
    return "\n\n".join(filter(None, blocks)) + "\n"


def escape(text: object) -> str:
    """Escape text so that no markup in it acts. What stands between backticks shows as code."""
    line = plain(text)
    if len(line) > _MAX_LINE_LENGTH:
        line = line[:_MAX_LINE_LENGTH] + "…"
    pieces = re.split(r"(?<!`)`([^`]+)`(?!`)", line)
    return "".join(
        f"`{piece}`" if n % 2 else _ACTIVE.sub(_inert, piece) for n, piece in enumerate(pieces)
    )


def table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return table_of(list(map(cell, titles)), [list(map(cell, row)) for row in rows])


def cell(text: str) -> str:
    return re.sub(r"(?<!\\)\|", r"\\|", escape(text))


def table_of(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Lay out cells that are Markdown already."""
    lines = [titles, ["---"] * len(titles), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _inert(found: re.Match[str]) -> str:
    # GitHub finds mentions after it has removed backslashes; only a gap stops it.
    return f"\\{found[0]}&#8203;" if found[0] in "@#" else f"\\{found[0]}"


def _headline(snapshot: Snapshot) -> Iterator[str]:
    if system := snapshot.get(OS_NAME):
        yield f"{system} {snapshot.get(OS_VERSION) or ''}".strip()
    yield from first_of(snapshot.gpu_models(count_one=False), 4)
    if snapshot.get(GPU_COUNT) == 0:
        yield "no GPU"
    for label, fact in _HEADLINE.items():
        if value := snapshot.get(fact):
            yield f"{label} {value}"


def _finding(finding: dict[str, Any]) -> str:
    title = f"**{finding['severity'].title()} `{finding['id']}`:** {escape(finding['summary'])}"
    where = [f"in {finding['where']}"] if finding["where"] else []
    return _block(title, where + first_of(finding["evidence"], _MAX_EVIDENCE), finding["fix"])


def _unknown(unknown: dict[str, Any]) -> str:
    reasons = [unknown["reason"]] if unknown["reason"] else []
    return _block(f"**Unknown:** {escape(unknown['summary'])}", reasons, unknown["fix"])


def _block(title: str, details: list[str], fix: str) -> str:
    lines = [f"- {escape(detail.strip())}" for detail in details]
    if fix:
        steps = first_of(fix.split("\n"), _MAX_EVIDENCE)
        lines.append("- **Fix:** " + "<br>".join(escape(step.strip()) for step in steps))
    return "\n".join([title, "", *lines]).rstrip()


def _data_blocks(document: dict[str, Any]) -> Iterator[str]:
    """Yield ever shorter forms of the data. The last is the snapshot, which gives the findings."""
    compact = json.dumps(document, separators=(",", ":")).replace("`", "\\u0060")
    # A program that wraps the line would turn a run of spaces into one.
    compact = re.sub(r"(?<= ) ", r"\\u0020", compact)
    yield f"```json\n{compact}\n```"
    yield f"```text\n{pack(compact)}\n```"
    yield f"```text\n{pack(json.dumps(document['snapshot']))}\n```"
