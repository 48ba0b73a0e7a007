"""A fleet is written in Prometheus's text format, with a `node` label on each node's series."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from envlock.model.facts import FACTS
from envlock.model.facts.registry import RATE, SIZE
from envlock.model.fleet import EXCLUDED, Fleet
from envlock.render.prometheus import Metric, Sample, exposition, verdict_metric

_UNITS = {RATE.name: "_bytes_per_second", SIZE.name: "_bytes"}


def render(fleet: Fleet) -> str:
    metrics = (*_judgement(fleet), *_faults(fleet), *_measurements(fleet))
    return exposition("envlock_fleet", metrics)


def _judgement(fleet: Fleet) -> Iterator[Metric]:
    nodes = [(node, fleet.groups[position].state) for node, position in fleet.nodes]
    kinds = {position: kind.name for position, kind in enumerate(fleet.kinds)}
    yield verdict_metric(fleet.verdict)
    yield "nodes", "Nodes in each state.", [({"state": s}, n) for s, n in fleet.counts.items()]
    yield (
        "node_info",
        "The kind and the state of each node.",
        [
            ({"node": n.name, "kind": None if n.kind is None else kinds[n.kind], "state": state}, 1)
            for n, state in nodes
        ],
    )
    yield (
        "node_excluded",
        "1 for a node that jobs should be kept off.",
        [({"node": node.name}, int(state in EXCLUDED)) for node, state in nodes],
    )
    yield (
        "node_stale",
        "1 for a saved result that is more than a day old.",
        [({"node": n.name}, int(n.is_stale)) for n, _ in nodes if n.taken is not None],
    )
    yield (
        "node_taken_timestamp_seconds",
        "When a saved result was taken.",
        [({"node": node.name}, node.taken) for node, _ in nodes],
    )


def _faults(fleet: Fleet) -> Iterator[Metric]:
    nodes = [node for node, _ in fleet.nodes]
    findings = Counter((n.name, f.id, f.severity, f.fault) for n in nodes for f in n.findings)
    notes: Counter[str] = Counter()
    for kind in fleet.kinds:
        notes[kind.name] += len(kind.shared)
    labels = ("node", "id", "severity", "fault")
    yield (
        "findings",
        "Each node's findings of each kind.",
        [(dict(zip(labels, key, strict=True)), count) for key, count in findings.items()],
    )
    yield (
        "shortfall",
        "1 for each way in which a node is worse than its peers.",
        [({"node": n.name, "name": each.name}, 1) for n in nodes for each in n.shortfalls],
    )
    yield (
        "kind_notes",
        "Troubles that many nodes of a kind share, and that exclude none of them.",
        [({"kind": name}, count) for name, count in notes.items()],
    )
    yield (
        "faulty_gpu",
        "1 for each GPU that is at fault. One that is gone has no device number.",
        [
            ({"node": node.name, "device": gpu.position, "pci_address": gpu.pci_address}, 1)
            for node in nodes
            for gpu in node.faulty_gpus
        ],
    )


def _measurements(fleet: Fleet) -> Iterator[Metric]:
    samples: dict[str, list[Sample]] = defaultdict(list)
    for node, _ in fleet.nodes:
        for name, value, _model, gpu in node.measures:
            samples[name].append(({"node": node.name, "device": gpu}, value))
    for name, series in samples.items():
        # Prometheus keeps the endings `_count` and `_total` for other types than gauges.
        stem = name.replace(".count", "s").removesuffix(".total").replace(".", "_")
        yield stem + _UNITS.get(FACTS[name].kind.name, ""), f"{FACTS[name].help}.", series
