"""Words that the formats for a fleet share."""

from __future__ import annotations

from envlock.model.difference import Difference
from envlock.model.fleet import Fleet, Group
from envlock.model.values import count_of
from envlock.render.text import plain


def sentence(difference: Difference) -> str:
    """`driver.version is 570.86, not 580.65.06`."""
    if difference.kernels:
        return plain(f"{difference.subject} gives other bits in {', '.join(difference.kernels)}")
    return plain(f"{difference.subject} is {difference.new}, not {difference.old}")


def standing(fleet: Fleet, group: Group) -> str:
    """What the typical group is to the others."""
    if len(fleet.groups) == 1:
        return "all alike" if group.nodes[1:] else "the only node"
    return "the majority" if 2 * len(group.nodes) > len(fleet.nodes) else "the most typical"


def remarks(fleet: Fleet, group: Group) -> str:
    """`494 nodes, the majority`."""
    said = [count_of(len(group.nodes), "node")] * (len(group.nodes) > 1)
    said += [standing(fleet, group)] * group.typical
    said += [f"figures from {plain(group.example.name)}"] * group.varied
    return ", ".join(said)


def tally(fleet: Fleet) -> str:
    """`1 rejected, 2 odd, 509 pass (512 nodes)`."""
    counts = ", ".join(f"{count:,} {state}" for state, count in fleet.counts.items() if count)
    return f"{counts} ({count_of(len(fleet.nodes), 'node')})"


def exclude(fleet: Fleet) -> str:
    return plain(fleet.exclude)


def shortened(nodeset: str, width: int) -> str:
    """Cut between two of its parts, so that what is left names no other node."""
    if len(nodeset) <= width:
        return nodeset
    return (nodeset[: width - 3].rpartition(",")[0] or nodeset[: width - 4]) + ",..."
