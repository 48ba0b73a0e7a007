"""Lock drift, `diff` and `fleet` all compare two setups through `compare`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from envlock.about import DISTRIBUTION
from envlock.model.data import DataStore
from envlock.model.difference import Comparison, Difference
from envlock.model.facts import Fact, Level, Scope, lookup
from envlock.model.facts.python import package
from envlock.model.facts.registry import NAME, SIZE
from envlock.model.installs import UNKNOWN_CHANGES, PackageSource
from envlock.model.readings import IMPORT_PATH, PACKAGE_SOURCES, Readings
from envlock.model.runs import KernelRun
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version
from envlock.rules.analysis.cpu_math import bearing_on_run
from envlock.rules.analysis.siblings import digest_version

_WHY = {
    "os.system": "compiled code runs on one kind of system",
    "cpu.arch": "compiled code runs on one instruction set",
    "gpu.vendor": "a build serves one maker's GPUs",
    "gpu.compute_capability": "a build needs code for the GPU's architecture",
    "gpu.gfx": "a build needs code for the GPU's architecture",
    "gpu.name": "libraries choose their algorithms by GPU model",
    "gpu.count": "it changes the batch and the order of sums",
    "gpu.mig": "libraries choose their algorithms by the GPU's size",
    "gpu.multiprocessors": "libraries choose their algorithms by the GPU's size",
    "cpu.cores": "threads share out each sum, which changes its order",
    "cpu.features": "libraries choose their code by instruction set",
    "env.PYTHONHASHSEED": "it sets the order in which sets of strings are walked",
    "env.XLA_FLAGS": "some of its flags choose a precision, an algorithm or the order of sums",
    "matlab.release": "each release brings its own CUDA and C++ runtime",
    "opencl.platform": "each platform has its own compiler and built-ins",
    "opencl.type": "programs choose and tune by kind of device",
    "opencl.device": "devices round differently",
}
_WHY_BY_LEVEL = {
    Level.RUNS: "another major version breaks what was built against this one",
    Level.RESULTS: "its algorithms or their rounding can differ",
    Level.EXACT: "it does not take part in the arithmetic",
}
_SAME_SIZE = 0.03
"""Tools, and driver versions, differ on how much of a card's memory they count."""


def compare(old: Snapshot, new: Snapshot) -> Comparison:
    """Both sides come from `locked_part`."""
    digests = list(_paired_runs(old, new))
    stores = {store.path: store for store in new.data}
    data = [(store, stores[store.path]) for store in old.data if store.path in stores]
    found = [
        *bearing_on_run(_facts(old.facts, new.facts), old, new),
        *_package_sources(old, new),
        *_gpus(old.gpus, new.gpus),
        *(d for a, b in zip(old.opencl, new.opencl, strict=False) for d in _facts(a, b)),
        *kernel_differences(digests),
        *(difference for pair in data for difference in _data(*pair)),
    ]
    found.sort(
        key=lambda difference: (
            difference.level,
            difference.name.startswith(("package.", "kernels.")),
        )
    )
    comparison = Comparison(
        tuple(difference for difference in found if difference.new is not None),
        tuple(difference for difference in found if difference.new is None),
        len(digests),
        tuple(a.path for a, b in data if not (_both_whole(a, b) or any(_data(a, b)))),
        len(old.kernels) + len(new.kernels) - 2 * len(digests),
    )
    return _with_numerics(comparison, old, new) if old.numerics or new.numerics else comparison


def _with_numerics(comparison: Comparison, old: Snapshot, new: Snapshot) -> Comparison:
    from envlock.rules.analysis.numerics import as_difference, contrasts

    found, others = tuple(contrasts(old.numerics, new.numerics)), comparison.differences
    changes = [as_difference(contrast, others) for contrast in found if contrast.changed]
    fingerprints = (*old.numerics, *new.numerics)
    named = {(each.place, operation.name) for each in fingerprints for operation in each.operations}
    return comparison._replace(
        differences=tuple(sorted([*others, *changes], key=lambda difference: difference.level)),
        numerics=found,
        unpaired_operations=len(named) - sum(contrast.compared for contrast in found),
    )


def _facts(old: Readings, new: Readings) -> Iterator[Difference]:
    for name in sorted(old.values.keys() | new.values.keys()):
        fact = lookup(name)
        if fact is None or fact.lock is None or fact is package(DISTRIBUTION):
            continue
        before, after = old[fact], new[fact]
        loose = "prefix" in (old.precision(fact), new.precision(fact))
        if isinstance(before, Unknown) or _same(fact, before, after, loose):
            continue
        if is_overlooked(fact, old, new) or is_overlooked(fact, new, old):
            continue
        if isinstance(after, Unknown):
            if before is not None:
                yield Difference(name, fact.show(before), None, fact.major or fact.lock, "")
            continue
        level = _level(fact, fact.lock, before, after)
        why = _why(fact, level, before is None or after is None)
        yield Difference(
            name, fact.show(before), fact.show(after), level, why, values=(before, after)
        )


def is_overlooked(fact: Fact[Any], first: Readings, later: Readings) -> bool:
    """Say whether `first` comes from the first release, which would read `later` just so."""
    return IMPORT_PATH not in first.complete and later.formerly(fact.name) == fact.show(first[fact])


def _same(fact: Fact[Any], old: Any, new: Any, loose: bool) -> bool:
    """With `loose`, one of two versions may be cut short."""
    if isinstance(old, Version) and isinstance(new, Version):
        if loose:
            places = min(len(old.parts), len(new.parts))
            tags = not (old.suffix and new.suffix) or old.suffix == new.suffix
            return old.first(places) == new.first(places) and tags
        return old == new and old.suffix == new.suffix
    if fact.kind is NAME and isinstance(old, str) and isinstance(new, str):
        first, second = (bare_name(fact.usual_name(name)) for name in (old, new))
        return first == second
    if fact.kind is SIZE and isinstance(old, int) and isinstance(new, int):
        return abs(old - new) <= _SAME_SIZE * old
    return bool(old == new)


def bare_name(name: str) -> str:
    """Drivers from 465 put the maker before a card's name, and people leave the brand out."""
    return name.casefold().removeprefix("nvidia ").removeprefix("geforce ").removeprefix("tesla ")


def _level(fact: Fact[Any], level: Level, old: Any, new: Any) -> Level:
    if old is None:
        return Level.EXACT if fact.ignore_if_added else level
    if fact.major is None:
        return level
    places = fact.major_places
    return fact.major if new is None or old.first(places) != new.first(places) else level


def _why(fact: Fact[Any], level: Level, on_one_side: bool) -> str:
    if fact.name.startswith("env."):
        return _WHY.get(fact.name, "it chooses a precision, an algorithm or the order of sums")
    if on_one_side and level is not Level.EXACT and fact.name not in _WHY:
        return "only one side has it"
    return _WHY.get(fact.name, _WHY_BY_LEVEL[level])


def _package_sources(old: Snapshot, new: Snapshot) -> Iterator[Difference]:
    """Yield each version that comes from another commit or conda build. Addresses may be
    mirrors."""
    if PACKAGE_SOURCES not in old.facts.complete & new.facts.complete:
        return
    # The first release takes an egg-link for a package from an index.
    sees_links = IMPORT_PATH in old.facts.complete & new.facts.complete
    before, after = (
        {
            each.package: each
            for each in side.package_sources
            if sees_links or each.kind != "develop"
        }
        for side in (old, new)
    )
    for name in sorted(before.keys() | after.keys()):
        fact = package(name)
        version = old.get(fact)
        if version is None or str(version) != str(new.get(fact)):
            continue
        was, now = _labels(before.get(name), after.get(name))
        if was != now:
            why = "the version is the same, and the code behind it is not"
            level = fact.lock or Level.EXACT
            yield Difference(
                fact.name, f"{version} ({was})", now and f"{version} ({now})", level, why
            )


def _labels(old: PackageSource | None, new: PackageSource | None) -> tuple[str, str | None]:
    """Describe two sources as far as the old one is known. None stands for a new one that isn't."""
    if not (old and new and old.commit and new.is_editable):
        return _source(old), _source(new)
    if not new.commit:
        return _checkout(old), None
    if old.commit == new.commit and UNKNOWN_CHANGES in (old.changes, new.changes):
        return _checkout(old), _checkout(old) if old.changes == UNKNOWN_CHANGES else None
    return _checkout(old), _checkout(new)


def _source(source: PackageSource | None) -> str:
    if source is None:
        return "index"
    return "editable" if source.is_editable else f"{source.kind} {source.revision}".strip()


def _checkout(source: PackageSource) -> str:
    changes = f", modified {source.changes}" if source.is_modified else ""
    return f"editable {source.commit:.12}{changes}"


def _gpus(old: list[Readings], new: list[Readings]) -> Iterator[Difference]:
    """Compare GPUs by position. Those past the old side's count are compared with its last."""
    places: dict[Difference, list[int]] = defaultdict(list)
    for position, gpu in enumerate(new if old else []):
        for difference in _facts(old[min(position, len(old) - 1)], gpu):
            places[difference].append(position)
    for difference, positions in places.items():
        yield replace(difference, devices=_numbered("GPU", positions))


def _paired_runs(old: Snapshot, new: Snapshot) -> Iterator[tuple[KernelRun, KernelRun]]:
    """Pair the runs of one kernel on one device, where their digests have the same version."""
    before = {(run.place, run.name): run for run in old.kernels if run.digest}
    for run in new.kernels:
        was = before.get((run.place, run.name))
        if was and digest_version(was) == digest_version(run):
            yield was, run


def kernel_differences(pairs: list[tuple[KernelRun, KernelRun]]) -> Iterator[Difference]:
    for backend in sorted({run.backend for run, _ in pairs}):
        changed = [(a, b) for a, b in pairs if a.backend == backend and a.digest != b.digest]
        if not changed:
            continue
        first = {pair[0].name: pair for pair in reversed(changed)}
        names = tuple(sorted(first))
        old, new = (", ".join(f"{n} {first[n][side].digest:.10}" for n in names) for side in (0, 1))
        gpus = {run.device or 0 for run, _ in changed if run.place.ref.scope is Scope.GPU}
        why, devices = "the same kernels computed other bits", _numbered("GPU", sorted(gpus))
        yield Difference(f"kernels.{backend}", old, new, Level.RESULTS, why, devices, kernels=names)


def _data(old: DataStore, new: DataStore) -> Iterator[Difference]:
    """A fingerprint that the old side lacks is no difference."""
    name = f"data.{old.path}"
    for was, now in (
        (old.fingerprint, new.fingerprint),
        (old.wide_fingerprint, new.wide_fingerprint),
        (old.full_fingerprint, new.full_fingerprint),
    ):
        if was and now and was != now:
            yield Difference(name, was, now, Level.RESULTS, "its fingerprint differs")
            return
    if old.wide_fingerprint and not (new.wide_fingerprint or _both_whole(old, new)):
        yield Difference(name, old.wide_fingerprint, None, Level.RESULTS, "")


def _both_whole(old: DataStore, new: DataStore) -> bool:
    return bool(old.full_fingerprint and new.full_fingerprint)


def _numbered(noun: str, numbers: list[int]) -> str:
    return f"{noun} {', '.join(map(str, numbers))}" if numbers else ""
