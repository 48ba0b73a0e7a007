"""GPUs of one model must compute the same bits, even where all are within the bounds."""

from collections.abc import Iterator

from envlock.model.backends import backend_named
from envlock.model.facts import Scope
from envlock.model.finding_kinds import KERNEL_WRONG
from envlock.model.findings import Finding, Severity
from envlock.model.needs import Needs
from envlock.model.runs import KernelRun, Place
from envlock.model.snapshot import Snapshot
from envlock.model.values import some_of
from envlock.rules import topics
from envlock.rules.analysis.siblings import disputes

_WHY = "each result is within its bound, and one model should give the same bits"


def unlike_bits(snapshot: Snapshot, _: Needs) -> Iterator[Finding]:
    outvoted: dict[Place, list[tuple[KernelRun, list[KernelRun]]]] = {}
    tied: dict[tuple[Place, ...], list[list[KernelRun]]] = {}
    for majority, doubted in disputes(snapshot):
        if not majority:
            tied.setdefault(tuple(run.place for run in doubted), []).append(doubted)
            continue
        for run in doubted:
            outvoted.setdefault(run.place, []).append((run, majority))
    for place, pairs in outvoted.items():
        yield _outvoted(snapshot, place, pairs, {*outvoted})
    for places, groups in tied.items():
        yield _tied(snapshot, places, groups)


def _outvoted(
    snapshot: Snapshot,
    place: Place,
    pairs: list[tuple[KernelRun, list[KernelRun]]],
    suspects: set[Place],
) -> Finding:
    names, fix = [run.name for run, _ in pairs], "reset or replace the GPU"
    evidence = [
        f"{run.name}: {run.digest}, against {majority[0].digest} on {_devices(snapshot, majority)}"
        for run, majority in pairs
    ]
    if place.ref.scope is Scope.GPU:
        avoided = {each.ref for each in suspects}
        avoided |= {run.place.ref for run in snapshot.kernels if run.is_fault}
        rest = [n for n in range(len(snapshot.gpus)) if (Scope.GPU, n) not in avoided]
        fix += f"; until then, `{topics.selecting(snapshot, rest)}`" if rest else ""
    return KERNEL_WRONG.finding(
        Severity.WARNING,
        f"{topics.device_label(snapshot, place)} computes other bits than its siblings in "
        f"{_kernels(place, names)}",
        about=topics.device_topic(place.ref),
        evidence=[*evidence, _WHY],
        fix=fix,
        variant=("siblings", place.backend, names),
    )


def _tied(snapshot: Snapshot, places: tuple[Place, ...], groups: list[list[KernelRun]]) -> Finding:
    names = [runs[0].name for runs in groups]
    evidence = [
        f"{runs[0].name}: " + ", ".join(f"{r.digest} on {_devices(snapshot, [r])}" for r in runs)
        for runs in groups
    ]
    return KERNEL_WRONG.finding(
        Severity.WARNING,
        f"{_devices(snapshot, groups[0])} are of one model, and compute different bits in "
        f"{_kernels(places[0], names)}",
        about=f"{topics.SIBLINGS}:{places[0].device}",
        evidence=[*evidence, _WHY],
        fix="no majority says which is right; `envlock diff` with another such machine would",
        variant=("siblings", places[0].backend, names),
    )


def _devices(snapshot: Snapshot, runs: list[KernelRun]) -> str:
    if runs[0].place.ref.scope is Scope.GPU:
        return topics.gpu_numbers(snapshot, [run.device for run in runs])
    return topics.short_labels(snapshot, [run.place for run in runs])


def _kernels(place: Place, names: list[str]) -> str:
    is_framework = backend_named(place.backend).is_framework
    return f"{place.backend}'s {some_of(names)}" if is_framework else some_of(names)


RULES = (unlike_bits,)
