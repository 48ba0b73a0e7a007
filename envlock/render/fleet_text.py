"""A fleet on one screen: the gravest group first, and the verdict last."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from envlock.model.findings import Severity
from envlock.model.fleet import Fleet, Group, State
from envlock.model.values import count_of
from envlock.render.fleet_words import exclude, remarks, sentence, shortened, standing, tally
from envlock.render.terminal import finding_lines, gap_lines, paint
from envlock.render.text import columns, first_of, plain

_MAX_LINES = 30
"""Of the full form. Past that, each group gets one line."""
_MAX_ROWS = 18
_WIDTH = 120
_NODESET_WIDTH = 26
_MAX_DIFFERENCES = 8
_PAINTED_AS = {"degraded": "warning", "odd": "note"}


def render(fleet: Fleet, *, colour: bool = False) -> str:
    lines = []
    for group in fleet.groups[:_MAX_LINES]:
        lines += [*_in_full(fleet, group, colour), ""]
    if len(lines) > _MAX_LINES:
        lines = [*_table(fleet, colour), "", "For every detail and fix, add `-o fleet.html`"]
    if fleet.exclude:
        lines.append(f"for sbatch or srun: --exclude={shlex.quote(exclude(fleet))}")
    lines.append(f"{paint(fleet.verdict, fleet.verdict, colour)}: {tally(fleet)}")
    return "\n".join(lines) + "\n"


def _in_full(fleet: Fleet, group: Group, colour: bool) -> Iterator[str]:
    node, aside = group.example, remarks(fleet, group)
    heading = f"{_painted(group.state, colour)}: {shortened(plain(group.nodeset), 60)}"
    yield f"{heading} ({aside})" if aside else heading
    lines = [line for finding in group.findings for line in finding_lines(finding, colour=colour)]
    lines += [line for gap in node.gaps for line in gap_lines(gap, colour=colour)]
    lines += [f"{sentence(shortfall)}: {shortfall.why}" for shortfall in node.shortfalls]
    lines += first_of([sentence(difference) for difference in node.differences], _MAX_DIFFERENCES)
    if group.typical:
        lines += columns(
            [("ok" if c.ran else "--", plain(c.subject), plain(c.text)) for c in node.checked]
        )
    yield from (f"  {line}" for line in lines)


def _table(fleet: Fleet, colour: bool) -> Iterator[str]:
    groups = list(fleet.groups)
    left_out = groups[_MAX_ROWS - 1 : -1]
    shown = [*groups[: _MAX_ROWS - 1], *groups[_MAX_ROWS - 1 :][-1:]]
    rows = [
        (
            group.state,
            f"{len(group.nodes):,}".rjust(len(f"{len(fleet.nodes):,}")),
            shortened(plain(group.nodeset), _NODESET_WIDTH),
            _gist(fleet, group),
        )
        for group in shown
    ]
    for group, line in zip(shown, columns(rows), strict=True):
        if left_out and group is shown[-1]:
            nodes = count_of(sum(len(group.nodes) for group in left_out), "node")
            yield f"and {count_of(len(left_out), 'more group')}, of {nodes}"
        cut = line if len(line) <= _WIDTH else line[: _WIDTH - 3] + "..."
        yield _painted(group.state, colour) + cut.removeprefix(group.state)


def _gist(fleet: Fleet, group: Group) -> str:
    node = group.example
    findings = [
        (finding.severity, f"{finding.id}: {finding.summary}") for finding in group.findings
    ]
    said = [
        *(text for severity, text in findings if severity is Severity.ERROR),
        *(": ".join(filter(None, [gap.summary, gap.reason])) for gap in node.gaps),
        *map(sentence, node.shortfalls + node.differences),
        *(text for severity, text in findings if severity is not Severity.ERROR),
    ]
    if group.typical:
        said += [line.text for line in node.checked if line.subject in ("GPUs", "driver")]
        return plain(": ".join(filter(None, [standing(fleet, group), "; ".join(said)])))
    return plain("; ".join(said))


def _painted(state: State, colour: bool) -> str:
    return paint(state, _PAINTED_AS.get(state, state), colour)
