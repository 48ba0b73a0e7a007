"""A fleet is shown as one page that needs no other file and runs no script."""

import html
import re
from collections.abc import Iterator
from importlib import resources

from envlock.model.findings import Finding, Undetermined
from envlock.model.fleet import EXCLUDED, Fleet, Group, Node, State
from envlock.model.nodesets import fold
from envlock.model.values import count_of
from envlock.render.fleet import (
    cordon,
    exclude_option,
    faulty_text,
    group_caption,
    notes,
    shortened,
)
from envlock.render.fleet_plots import plots
from envlock.render.text import difference_text, first_of, plain, plain_lines

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MEANINGS: dict[State, str] = {
    "rejected": "cannot run the project",
    "undetermined": "could not be judged",
    "degraded": "worse than its kind",
    "odd": "unlike most of its kind",
    "pass": "nothing stands out",
}
_LAYOUTS = ((64, "named", 8), (1024, "numbered", 32), (4096, "dots", 64))
"""A layout is the most nodes that it takes, the style of their cells, and the cells in a row."""
_DENSEST = ("dots", 125)
_MAX_LINES = 30
_PLOT_KEY = (
    "The line is the median, and the shaded range falls short of it. A mark leads to its node."
)


def render(fleet: Fleet) -> str:
    style = resources.files(__package__).joinpath("fleet.css").read_text(encoding="utf-8")
    nodes = count_of(len(fleet.nodes), "node")
    lines = [
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<title>envlock fleet: {fleet.verdict}</title><link rel="icon" href="data:,">',
        f"<style>\n{style}</style></head><body>",
        f'<h1>envlock fleet <span class="badge {fleet.verdict}">{fleet.verdict}</span>',
        f"<small>{nodes} in {count_of(len(fleet.groups), 'group')}</small></h1>",
        *_legend(fleet),
        *_grid(fleet),
        *_exclusion(fleet),
        *(f'<p class="note"><b>note</b> {_text(note)}</p>' for note in notes(fleet)),
        *(line for position in range(len(fleet.kinds)) for line in _kind(fleet, position)),
        '<div class="groups">',
        *(line for n, group in enumerate(fleet.groups) for line in _card(fleet, group, n)),
        "</div></body></html>",
    ]
    # In ASCII, the page reads the same whatever the encoding of the stream that it is sent to.
    return "\n".join([*lines, ""]).encode("ascii", "xmlcharrefreplace").decode()


def _text(text: object) -> str:
    return html.escape(plain(text))


def _prose(text: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", _text(text))


def _legend(fleet: Fleet) -> Iterator[str]:
    yield '<ul class="legend">'
    for state, count in fleet.counts.items():
        yield f'<li class="{state}{"" if count else " none"}"><i></i><b>{count:,}</b> {state}'
        yield f"<small>{_MEANINGS[state]}</small></li>"
    yield "</ul>"


def _grid(fleet: Fleet) -> Iterator[str]:
    nodes = fleet.nodes
    cells, width = next((layout[1:] for layout in _LAYOUTS if len(nodes) <= layout[0]), _DENSEST)
    yield f'<nav class="grid {cells}" style="--columns:{width}" aria-label="Nodes">'
    for place, (node, position) in enumerate(nodes):
        if cells != "named" and place % width == 0:
            yield f'<span class="row">{_text(node.name)}</span>'
        number = (re.findall(r"\d+", node.name) or [""])[-1][-3:]
        label = {"named": _text(node.name), "numbered": number}.get(cells, "")
        yield _cell(node, fleet.groups[position], position, label)
    yield "</nav>"


def _cell(node: Node, group: Group, position: int, label: str) -> str:
    reasons = [
        *(finding.summary for finding in node.findings if group.state == "rejected"),
        *(unknown.summary for unknown in node.gaps),
        *(finding.summary for finding in node.faults),
        *map(difference_text, node.shortfalls + node.differences),
        *(finding.summary for finding in group.findings if not group.typical),
    ]
    title = "&#10;".join(map(_text, [f"{node.name}: {group.state}", *reasons[:1]]))
    # The Tab key visits only the nodes that stand out.
    skipped = ' tabindex="-1"' if group.typical else ""
    return f'<a class="{group.state}" href="#g{position}" title="{title}"{skipped}>{label}</a>'


def _exclusion(fleet: Fleet) -> Iterator[str]:
    if option := exclude_option(fleet):
        unfit = count_of(sum(fleet.counts[state] for state in EXCLUDED), "unfit node")
        yield f'<p class="exclude">To keep jobs off the {unfit}, give sbatch or srun'
        yield f'<code id="exclude">{_text(option)}</code></p>'
    elif command := cordon(fleet):
        yield '<p class="exclude">To keep new pods off the rejected and degraded nodes, run'
        yield f'<code id="exclude">{_text(command)}</code></p>'


def _kind(fleet: Fleet, position: int) -> Iterator[str]:
    members, figures = fleet.members[position], list(plots(fleet, position))
    if not (figures or fleet.kinds[1:]):
        return
    nodes = f"{count_of(len(members), 'node')}: {shortened(fold(n.name for n, _ in members), 60)}"
    yield f'<article class="kind"><h2>{_text(fleet.kinds[position].name)}'
    yield f"<small>{_text(nodes)}</small></h2>"
    if figures:
        yield from ('<div class="plots">', *figures, f"</div><small>{_PLOT_KEY}</small>")
    yield "</article>"


def _card(fleet: Fleet, group: Group, position: int) -> Iterator[str]:
    node, short = group.example, shortened(group.nodeset, 48)
    yield f'<section id="g{position}" class="{group.state}{" typical" if group.typical else ""}">'
    yield f'<h2><span class="badge">{group.state}</span> <code>{_text(short)}</code>'
    yield f"<small>{_text(group_caption(fleet, group))}</small></h2>"
    yield from (line for finding in group.findings for line in _finding(finding))
    yield from (line for unknown in node.gaps for line in _unknown(unknown))
    yield from _differences(node)
    if faulty := faulty_text(node):
        yield f"<p><b>faulty</b> {_text(faulty)}</p>"
    if group.checked:
        yield "<table>"
        for status in group.checked:
            yield f"<tr><td>{'ok' if status.ran else 'not run'}</td>"
            yield f"<th>{_text(status.subject)}</th><td>{_text(status.text)}</td></tr>"
        yield "</table>"
    if short != group.nodeset:
        yield f"<details><summary>In full</summary><code>{_text(group.nodeset)}</code></details>"
    yield "</section>"


def _finding(finding: Finding) -> Iterator[str]:
    yield f"<p><b>{finding.severity} <code>{finding.id}</code></b> {_prose(finding.summary)}</p>"
    yield from _details([finding.where, *first_of(finding.evidence, _MAX_LINES)], finding.fix)


def _unknown(unknown: Undetermined) -> Iterator[str]:
    yield f"<p><b>unknown</b> {_text(unknown.summary)}</p>"
    yield from _details([unknown.reason], unknown.fix)


def _details(evidence: list[str], fix: str) -> Iterator[str]:
    yield from (f'<p class="detail">{_prose(line)}</p>' for line in evidence if line)
    if fix:
        yield f'<p class="detail"><b>fix</b> {"<br>".join(map(_prose, plain_lines(fix)))}</p>'


def _differences(node: Node) -> Iterator[str]:
    if not (differences := node.shortfalls + node.differences):
        return
    yield "<table><thead><tr><td></td><th>here</th><th>usual</th></tr></thead>"
    for difference in differences[:_MAX_LINES]:
        yield f'<tr title="{_text(difference.why)}"><th>{_text(difference.subject)}</th>'
        yield f"<td><mark>{_text(difference.new)}</mark></td><td>{_text(difference.old)}</td></tr>"
    yield "</table>"
    reasons = {shortfall.name: shortfall.why for shortfall in node.shortfalls}
    yield from _details([f"`{name}`: {why}" for name, why in reasons.items()], "")
    if more := len(differences[_MAX_LINES:]):
        yield f'<p class="detail">and {more:,} more, which the JSON lists</p>'
