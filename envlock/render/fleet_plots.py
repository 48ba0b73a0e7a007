"""Each measurement of a kind is a histogram, with a mark for each figure that falls short."""

import html
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from envlock.model.device_tests import MEASURED
from envlock.model.facts.host import NETWORK_BANDWIDTH
from envlock.model.fleet import Fleet, Measure, Node, Yardstick, show_figure
from envlock.model.network import BETWEEN_NODES
from envlock.model.values import count_of
from envlock.render.text import plain

_BINS = 100
_MAX_MARKS = 40
"""The lowest figures get marks, and the bars count all of them."""
_SPEEDS = {fact.name for fact in (*MEASURED, NETWORK_BANDWIDTH)}


class _Point(NamedTuple):
    measure: Measure
    node: Node
    group: int

    @property
    def falls_short(self) -> bool:
        name, _, _, gpu = self.measure
        if name == NETWORK_BANDWIDTH.name:
            return any(finding.about == BETWEEN_NODES for finding in self.node.faults)
        device = "" if gpu is None else f"GPU {gpu}"
        return any((each.name, each.devices) == (name, device) for each in self.node.shortfalls)


def plots(fleet: Fleet, kind: int) -> Iterator[str]:
    """Plot every speed, and each other figure in which the nodes differ by more than 1%."""
    points = defaultdict(list)
    for node, group in fleet.members[kind]:
        for measure in node.measures:
            points[measure.name, measure.model].append(_Point(measure, node, group))
    names = Counter(name for name, _ in points)
    for yardstick in fleet.kinds[kind].yardsticks:
        own = sorted(points[yardstick.name, yardstick.model], key=lambda point: point.measure.value)
        varies = own[0].measure.value < 0.99 * own[-1].measure.value
        if varies or (yardstick.name in _SPEEDS and own[-1].measure.value):
            model = f" of {yardstick.model}" if names[yardstick.name] > 1 else ""
            yield from _plot(fleet, yardstick, own, yardstick.name + model)


def _plot(fleet: Fleet, yardstick: Yardstick, points: list[_Point], title: str) -> Iterator[str]:
    name, values = yardstick.name, [point.measure.value for point in points]
    # The axis starts at zero, so that a small spread looks small.
    end = values[-1] * 1.04
    low, median, high = (show_figure(name, n) for n in (values[0], yardstick.median, values[-1]))
    counted = count_of(len(values), "node" if points[0].measure.gpu is None else "GPU")
    yield f"<figure><figcaption><code>{html.escape(plain(title))}</code>"
    yield f"<small>of {counted}</small><small>median {median}, lowest {low}</small></figcaption>"
    yield f'<div class="plot"><span class="short" style="width:{yardstick.floor / end:.2%}"></span>'
    bins = Counter(int(_BINS * value / end) for value in values)
    tallest = max(bins.values())
    for place, count in sorted(bins.items()):
        box = f"left:{place / _BINS:.0%};height:{max(0.06, count / tallest):.0%}"
        about = show_figure(name, round(end * (place + 0.5) / _BINS))
        yield f'<i style="{box}" title="{count:,} near {about}"></i>'
    yield f'<span class="median" style="left:{yardstick.median / end:.2%}"></span>'
    for measure, node, group in [point for point in points if point.falls_short][:_MAX_MARKS]:
        device = "" if measure.gpu is None else f", GPU {measure.gpu}"
        label = html.escape(plain(f"{node.name}{device}: {show_figure(name, measure.value)}"))
        look = f'class="{fleet.groups[group].state}" style="left:{measure.value / end:.2%}"'
        yield f'<a {look} href="#g{group}" title="{label}" aria-label="{label}"></a>'
    yield f'</div><div class="axis"><span>0</span><span>{high}</span></div></figure>'
