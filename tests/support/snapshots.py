"""Snapshots and needs, written the way that users write them."""

from envlock.model.constraints import parse_expression
from envlock.model.facts.registry import VERSION
from envlock.model.findings import Finding
from envlock.model.matrix import Matrix
from envlock.model.needs import Needs
from envlock.model.readings import Provenance, Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.rules.judge import judge
from envlock.rules.narrowing import narrowed

H100 = {
    "gpu.name": "NVIDIA H100 80GB HBM3",
    "gpu.vendor": "nvidia",
    "gpu.compute_capability": "9.0",
    "gpu.memory": 85520809984,
}
GTX_1080 = {
    "gpu.name": "GeForce GTX 1080",
    "gpu.vendor": "nvidia",
    "gpu.compute_capability": "6.1",
    "gpu.memory": 8513978368,
}


def readings_of(values):
    """Keys are facts or their names; values are as in JSON, or an Unknown."""
    named = {getattr(fact, "name", fact): value for fact, value in values.items()}
    unknown = {name: v.reason for name, v in named.items() if isinstance(v, Unknown)}
    return Readings.decode({n: v for n, v in named.items() if n not in unknown}, unknown)


def snapshot_of(facts=None, *, gpus=None, opencl=None, hidden_gpus=(), origin="probed", **records):
    """Giving `gpus` or `opencl` also sets their count."""
    counts = {"gpu.count": gpus, "opencl.count": opencl}
    counted = {name: len(devices) for name, devices in counts.items() if devices is not None}
    snapshot = Snapshot(
        facts=readings_of(counted | (facts or {})),
        gpus=[readings_of(gpu) for gpu in gpus or ()],
        hidden_gpus=[readings_of(gpu) for gpu in hidden_gpus],
        opencl=[readings_of(device) for device in opencl or ()],
        **records,
    )
    return with_origin(snapshot, origin)


def with_origin(snapshot, origin):
    """Give every fact this origin. Versions that were not probed may be cut short."""
    for readings in snapshot.readings if origin != "probed" else ():
        for fact, _ in readings.items():
            precision = "prefix" if fact.kind is VERSION else "exact"
            readings.provenance[fact.name] = Provenance(origin=origin, precision=precision)
    return snapshot


def judge_saved(snapshot, needs):
    """Judge a snapshot as `--from` does."""
    return judge(narrowed(snapshot, needs), needs)


def needing(*expressions, binaries=(), data=(), **options):
    require = tuple(map(parse_expression, expressions))
    return Needs(Matrix(require=require, binaries=tuple(binaries), data=tuple(data)), **options)


def raised(judgements):
    """`severity[id]` for each finding among a rule's judgements, or in a result."""
    judgements = getattr(judgements, "findings", judgements)
    return [
        f"{judgement.severity}[{judgement.id}]"
        for judgement in judgements
        if isinstance(judgement, Finding)
    ]
