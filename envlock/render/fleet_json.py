"""A fleet is written as JSON, with each kind, group and node."""

from typing import Any

from envlock.model import codec
from envlock.model.difference import Difference
from envlock.model.fleet import FaultyGpu, Fleet, Group, Kind, Node
from envlock.model.nodesets import fold
from envlock.model.result import FLEET_FORMAT, finding_as_dict
from envlock.render.text import utc

VERSION = 1


def as_document(fleet: Fleet) -> dict[str, Any]:
    return {
        "format": FLEET_FORMAT,
        "version": VERSION,
        "verdict": fleet.verdict,
        "counts": fleet.counts,
        "exclude": fleet.exclude,
        "stale": fold(node.name for node in fleet.stale),
        "kinds": [_kind(*each) for each in zip(fleet.kinds, fleet.members, strict=True)],
        "groups": [_group(group, is_last=group is fleet.groups[-1]) for group in fleet.groups],
        "nodes": {
            node.name: {
                "group": position,
                **_judgement(node, fleet.groups[position]),
                **_figures(node),
            }
            for node, position in fleet.nodes
        },
    }


def _kind(kind: Kind, members: list[tuple[Node, int]]) -> dict[str, Any]:
    return {
        "name": kind.name,
        "nodeset": fold(node.name for node, _ in members),
        "medians": [
            {"name": name, "model": model, "median": median, "floor": round(floor, 2)}
            for name, model, median, floor in kind.yardsticks
        ],
        "shared": codec.encode(kind.shared),
    }


def _figures(node: Node) -> dict[str, Any]:
    host: dict[str, int] = {}
    gpus: dict[int, dict[str, int]] = {}
    for name, value, _, gpu in node.measures:
        (host if gpu is None else gpus.setdefault(gpu, {"gpu": gpu}))[name] = value
    return {
        "measurements": {"host": host, "gpus": list(gpus.values())},
        "faulty_gpus": list(map(_faulty_gpu, node.faulty_gpus)),
        "taken": None if node.taken is None else utc(node.taken),
        "stale": node.is_stale,
    }


def _faulty_gpu(gpu: FaultyGpu) -> dict[str, Any]:
    return {"gpu": gpu.position, "pci_address": gpu.pci_address}


def _group(group: Group, *, is_last: bool) -> dict[str, Any]:
    checked = group.example.checked
    return {
        "nodeset": group.nodeset,
        "nodes": [node.name for node in group.nodes],
        "typical": group.typical and is_last,
        "typical_of_kind": group.typical,
        **_judgement(group.example, group),
        "checked": [{"subject": c.subject, "text": c.text, "ran": c.ran} for c in checked],
    }


def _judgement(node: Node, group: Group) -> dict[str, Any]:
    return {
        "state": group.state,
        "verdict": node.verdict,
        "kind": node.kind,
        "findings": [
            finding_as_dict(finding) | {"degraded": finding in node.faults}
            for finding in node.findings
        ],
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
    } | ({"operations": dict(difference.operations)} if difference.operations else {})
