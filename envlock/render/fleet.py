"""A fleet is shown as one screen of text, with the gravest group first."""

import shlex
from collections.abc import Iterator

from envlock.model.findings import Severity
from envlock.model.fleet import Fleet, Group, Node, State
from envlock.model.nodesets import fold
from envlock.model.values import count_of
from envlock.render.terminal import finding_lines, paint, unknown_lines
from envlock.render.text import columns, difference_text, first_of, joined, plain, utc

_MAX_LINES = 30
"""Where the full text would be longer, each group gets one line."""
_MAX_ROWS = 18
_WIDTH = 120
_NODESET_WIDTH = 26
_MAX_DIFFERENCES = 8
_MAX_NOTES = 6
_MAX_TYPICAL_ROWS = 6
_PAINTED_AS = {"degraded": "warning", "odd": "note"}


def as_text(fleet: Fleet, *, colour: bool = False) -> str:
    lines = []
    for group in fleet.groups[:_MAX_LINES]:
        lines += [*_in_full(fleet, group, colour), ""]
    if len(lines) > _MAX_LINES:
        lines = [*_table(fleet, colour), "", "For every detail and fix, add `-o fleet.html`"]
    lines += first_of([f"note: {note}" for note in notes(fleet)], _MAX_NOTES)
    if option := exclude_option(fleet):
        lines.append(f"for sbatch or srun: {option}")
    elif command := cordon(fleet):
        lines.append(f"to keep new pods off the rejected and degraded nodes: {command}")
    lines.append(f"{paint(fleet.verdict, fleet.verdict, colour)}: {tally(fleet)}")
    return "\n".join(lines) + "\n"


def exclude_option(fleet: Fleet) -> str:
    """Return Slurm's option that keeps jobs off the unfit nodes, or "" where none applies."""
    applies = fleet.scheduler == "slurm" and fleet.exclude
    return f"--exclude={shlex.quote(plain(fleet.exclude))}" if applies else ""


def cordon(fleet: Fleet) -> str:
    """Leave out the undetermined nodes, since in Kubernetes most of them are only busy."""
    states = ((node, fleet.groups[position].state) for node, position in fleet.nodes)
    names = [plain(node.name) for node, state in states if state in ("rejected", "degraded")]
    return shlex.join(["kubectl", "cordon", *names]) if names else ""


def notes(fleet: Fleet) -> Iterator[str]:
    """Say what is wrong and changes no node's state."""
    if stale := fleet.stale:
        names = shortened(plain(fold(node.name for node in stale)), 48)
        oldest = utc(min(node.taken or 0 for node in stale))
        results = count_of(len(stale), "result is", "results are")
        yield f"{results} stale, over a day old: {names}, as far back as {oldest}"
    for kind, members in zip(fleet.kinds, fleet.members, strict=True):
        which = f" with {kind.name}" if fleet.kinds[1:] else ""
        for text, count in kind.shared:
            nodes = (
                "every node" if count == len(members) else f"{count:,} of {len(members):,} nodes"
            )
            yield plain(f"on {nodes}{which}, {text}")


def faulty_text(node: Node) -> str:
    """Say where the faulty GPUs are, as in `GPU 3 at 0000:5d:00.0`."""
    return plain(
        ", ".join(
            f"{'the GPU' if position is None else f'GPU {position}'} at {address}"
            for position, address in node.faulty_gpus
            if address
        )
    )


def _in_full(fleet: Fleet, group: Group, colour: bool) -> Iterator[str]:
    node, caption = group.example, group_caption(fleet, group)
    heading = f"{_painted(group.state, colour)}: {shortened(plain(group.nodeset), 60)}"
    yield f"{heading} ({caption})" if caption else heading
    lines = [line for finding in group.findings for line in finding_lines(finding, colour=colour)]
    lines += [line for unknown in node.gaps for line in unknown_lines(unknown, colour=colour)]
    lines += [f"{difference_text(shortfall)}: {shortfall.why}" for shortfall in node.shortfalls]
    lines += first_of(list(map(difference_text, node.differences)), _MAX_DIFFERENCES)
    if faulty := faulty_text(node):
        lines.append(f"faulty: {faulty}")
    if group.checked:
        lines += columns(
            [("ok" if c.ran else "--", plain(c.subject), plain(c.text)) for c in group.checked]
        )
    yield from (f"  {line}" for line in lines)


def _table(fleet: Fleet, colour: bool) -> Iterator[str]:
    groups = list(fleet.groups)
    last = min(_MAX_TYPICAL_ROWS, sum(group.typical for group in groups)) or 1
    first = _MAX_ROWS - last
    left_out = groups[first:-last]
    shown = [*groups[:first], *groups[first:][-last:]]
    rows = [
        (
            group.state,
            f"{len(group.nodes):,}".rjust(len(f"{len(fleet.nodes):,}")),
            shortened(plain(group.nodeset), _NODESET_WIDTH),
            _one_line(fleet, group),
        )
        for group in shown
    ]
    for group, line in zip(shown, columns(rows), strict=True):
        if left_out and group is shown[-last]:
            nodes = count_of(sum(len(group.nodes) for group in left_out), "node")
            yield f"and {count_of(len(left_out), 'more group')}, of {nodes}"
        cut = line if len(line) <= _WIDTH else line[: _WIDTH - 3] + "..."
        yield _painted(group.state, colour) + cut.removeprefix(group.state)


def _one_line(fleet: Fleet, group: Group) -> str:
    node = group.example
    findings = [
        (finding.severity is Severity.ERROR or finding in node.faults, finding)
        for finding in group.findings
    ]
    parts = [
        *(joined(each.id, each.summary) for is_grave, each in findings if is_grave),
        *(joined(unknown.summary, unknown.reason) for unknown in node.gaps),
        *map(difference_text, node.shortfalls + node.differences),
        *(joined(each.id, each.summary) for is_grave, each in findings if not is_grave),
        *_depth_label(group),
    ]
    if group.typical:
        parts += [line.text for line in node.checked if line.subject in ("GPUs", "driver")]
        return plain(joined(_typical_label(fleet, group), "; ".join(parts)))
    return plain("; ".join(parts))


def _painted(state: State, colour: bool) -> str:
    return paint(state, _PAINTED_AS.get(state, state), colour)


def _typical_label(fleet: Fleet, group: Group) -> str:
    """Say how the typical group relates to the others."""
    if len(fleet.groups) == 1:
        return "all alike" if group.nodes[1:] else "the only node"
    if fleet.kinds[1:]:
        size = len(fleet.members[group.example.kind or 0])
        share = "all" if len(group.nodes) == size else "most" if 2 * len(group.nodes) > size else ""
        return f"{share or 'the most typical'} of their kind"
    return "the majority" if 2 * len(group.nodes) > len(fleet.nodes) else "the most typical"


def _depth_label(group: Group) -> list[str]:
    return [f"checked {group.depth} deeply"] if group.depth else []


def group_caption(fleet: Fleet, group: Group) -> str:
    """Describe a group, as in `494 nodes, the majority`."""
    parts = [count_of(len(group.nodes), "node")] if len(group.nodes) > 1 else []
    if fleet.kinds[1:] and (kind := group.example.kind) is not None:
        parts.append(plain(fleet.kinds[kind].name))
    if group.typical:
        parts.append(_typical_label(fleet, group))
    parts += _depth_label(group)
    if group.varied:
        parts.append(f"figures from {plain(group.example.name)}")
    return ", ".join(parts)


def tally(fleet: Fleet) -> str:
    """Count the states, as in `1 rejected, 2 odd, 509 pass (512 nodes)`."""
    counts = ", ".join(f"{count:,} {state}" for state, count in fleet.counts.items() if count)
    return f"{counts} ({count_of(len(fleet.nodes), 'node')})"


def shortened(nodeset: str, width: int) -> str:
    """Cut a node set between two of its parts, so that what is left names no other node."""
    if len(nodeset) <= width:
        return nodeset
    return (nodeset[: width - 3].rpartition(",")[0] or nodeset[: width - 4]) + ",..."
