"""A fleet for scripts."""

from __future__ import annotations

import json
from typing import Any

from envlock.model import codec
from envlock.model.difference import Difference
from envlock.model.fleet import Fleet, Group, Node
from envlock.model.result import finding_as_dict

FORMAT = "envlock-fleet"
VERSION = 1


def render(fleet: Fleet) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "verdict": fleet.verdict,
        "counts": fleet.counts,
        "exclude": fleet.exclude,
        "groups": [_group(group) for group in fleet.groups],
        "nodes": {
            node.name: {"group": position, **_said(node, fleet.groups[position])}
            for node, position in fleet.nodes
        },
    }
    return json.dumps(document, indent=2) + "\n"


def _group(group: Group) -> dict[str, Any]:
    checked = group.example.checked
    return {
        "nodeset": group.nodeset,
        "nodes": [node.name for node in group.nodes],
        "typical": group.typical,
        **_said(group.example, group),
        "checked": [{"subject": c.subject, "text": c.text, "ran": c.ran} for c in checked],
    }


def _said(node: Node, group: Group) -> dict[str, Any]:
    return {
        "state": group.state,
        "verdict": node.verdict,
        "findings": [finding_as_dict(finding) for finding in node.findings],
        "undetermined": codec.encode(node.gaps),
        "differences": [
            *(_difference(shortfall, degraded=True) for shortfall in node.shortfalls),
            *(_difference(difference, degraded=False) for difference in node.differences),
        ],
    }


def _difference(difference: Difference, *, degraded: bool) -> dict[str, Any]:
    return {
        "name": difference.name,
        "devices": difference.devices,
        "value": difference.new,
        "usual": difference.old,
        "degraded": degraded,
        "why": difference.why,
    }
