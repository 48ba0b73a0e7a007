"""These rules compare the machine with the lock."""

from collections.abc import Iterator
from itertools import filterfalse

from envlock.model.device_tests import UNTRIED
from envlock.model.difference import Comparison, Difference
from envlock.model.facts import Level, lookup
from envlock.model.facts.frameworks import FRAMEWORK_NAMES
from envlock.model.facts.python import PYTHON_VERSION, package
from envlock.model.finding_kinds import LOCK_DRIFT
from envlock.model.findings import Finding, Judgement, Severity, StatusLine, Undetermined, error_if
from envlock.model.lock import Lock, locked_part
from envlock.model.needs import Needs
from envlock.model.projects import UNTOLD, ProjectState
from envlock.model.readings import IMPORT_PATH
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, count_of, some_of
from envlock.rules import topics
from envlock.rules.analysis import managers
from envlock.rules.analysis.asking import ask_for_report
from envlock.rules.differences import compare, is_overlooked
from envlock.rules.undo import undo_fact, undo_packages

_BUILDS = ("cudnn", "nccl", *FRAMEWORK_NAMES)
_UNCHANGED = {
    Level.WARN: "nothing that affects results has changed",
    Level.RUNS: "nothing that decides whether it runs has changed",
    Level.RESULTS: "nothing that affects results has changed",
    Level.EXACT: "nothing has changed",
}
_UNCHANGED_IN_PART = {
    Level.WARN: "what was compared shows no change that affects results",
    Level.RUNS: "what was compared shows no change that decides whether it runs",
    Level.RESULTS: "what was compared shows no change that affects results",
    Level.EXACT: "what was compared shows no change",
}


def lock_drift(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    if (lock := needs.lock) is None:
        if needs.lock_left_out and not snapshot.live:
            yield StatusLine("lock", "with `--from`, it applies only through `--lock`", ran=False)
        return
    in_use = needs.opencl_used(snapshot)
    current = locked_part(snapshot, in_use)
    comparison = compare(lock.snapshot, current)
    unplanned: list[str] = []
    if snapshot.project and snapshot.project.is_planned:
        comparison, unplanned = _as_planned(comparison, snapshot, snapshot.project, lock)
    packages = [
        difference
        for difference in comparison.differences
        if difference.name.startswith("package.")
    ]
    for difference in comparison.differences:
        if not difference.name.startswith(("package.", "numerics.")):
            yield _drift(difference, snapshot, lock, in_use)
    for severity in Severity:
        if changed := [d for d in packages if _package_severity(d, snapshot, lock) is severity]:
            yield _package_drift(changed, severity, snapshot, lock)
    gaps = list(_gaps(comparison, snapshot, needs, lock, in_use))
    yield from gaps
    unseen = list(_unseen(comparison, current, lock))
    unseen += [f"only an installed stack shows {some_of(unplanned)}"] if unplanned else []
    if lock.snapshot.numerics:
        from envlock.rules.numerics.drift import numerics_drift

        numerics = list(numerics_drift(comparison, snapshot, needs, lock))
        gaps += [each for each in numerics if isinstance(each, Undetermined)]
        yield from numerics
    if not gaps:
        locked = sum(len(each.operations) or 1 for each in lock.snapshot.numerics)
        is_in_part = unseen or comparison.operations < locked
        unchanged = (_UNCHANGED_IN_PART if is_in_part else _UNCHANGED)[lock.match]
        digests = ", and the kernels gave the locked bits" if comparison.same_kernels else ""
        others = _unjudged(packages, lock)
        if others:
            unchanged = "what was compared shows no change in the ML stack"
        yield StatusLine("lock", unchanged + digests, unless=(LOCK_DRIFT,))
        if others:
            text = f"whether the change in {some_of(others)} matters; `--match exact` rejects it"
            yield StatusLine("lock", text, ran=False, unless=(LOCK_DRIFT,))
    yield from (StatusLine("lock", text, ran=False) for text in unseen)
    # No gap: a rank leaves its siblings' GPUs alone, and a busy or hung GPU has its own finding.
    if left := len(lock.snapshot.kernels) - comparison.digests:
        yield StatusLine(
            "lock", f"{count_of(left, 'kernel digest')} had nothing to match", ran=False
        )


def _as_planned(
    comparison: Comparison, snapshot: Snapshot, project: ProjectState, lock: Lock
) -> tuple[Comparison, list[str]]:
    """Keep what a plan can show, and name the rest. The builds follow from the packages."""
    # A manager's lock has the project's own package, and those that conda renames, in other words.
    unread = {
        package(each.package).name
        for each in lock.snapshot.package_sources
        if (each.is_local and not snapshot.get(package(each.package)))
        or (project.is_new and (each.is_local or each.name))
    }
    unread |= {PYTHON_VERSION.name} if project.is_new and not project.python_from else set()
    builds = ("blas", "openmp", *(() if snapshot.live else _BUILDS))

    def is_left(difference: Difference) -> bool:
        return difference.name in unread or difference.name.partition(".")[0] in builds

    kept = comparison._replace(
        differences=tuple(filterfalse(is_left, comparison.differences)),
        unknown=tuple(filterfalse(is_left, comparison.unknown)),
    )
    left = filter(is_left, (*comparison.differences, *comparison.unknown))
    return kept, [difference.subject for difference in left]


def _unseen(comparison: Comparison, current: Snapshot, lock: Lock) -> Iterator[str]:
    """Say where a change would not have shown."""
    if isinstance(lock.snapshot[PYTHON_VERSION], Unknown):
        yield f"{lock.name} pins no Python; `envlock lock` adds it"
    if overlooked := _overlooked(current, lock):
        yield (
            f"an older envlock wrote {lock.name}, and saw only a part of {some_of(overlooked)}; "
            "`envlock lock` adds the rest"
        )
    if lock.match is Level.RUNS:
        return
    if comparison.sampled:
        yield (
            f"only a part of {some_of(comparison.sampled)} was compared; "
            "for all of it, lock and check with `--depth full`"
        )
    read = {store.path for store in current.data}
    if left := [store.path for store in lock.snapshot.data if store.path not in read]:
        yield f"the data in {some_of(left)} was not compared"


def _overlooked(current: Snapshot, lock: Lock) -> list[str]:
    """Name the packages that were not compared, since the lock's writer could not read them."""
    locked = lock.snapshot.facts
    if IMPORT_PATH in locked.complete:
        return []
    facts = (
        fact for fact, _ in current.facts.items() if is_overlooked(fact, locked, current.facts)
    )
    checkouts = (source.package for source in current.package_sources if source.commit)
    return sorted({*(fact.name.removeprefix("package.") for fact in facts), *checkouts})


def _severity(difference: Difference, lock: Lock) -> Severity:
    if difference.level <= lock.match:
        is_untried = difference.kernels and UNTRIED.issuperset(difference.kernels)
        return error_if(not is_untried)
    warned = lock.match is Level.WARN and difference.level <= Level.RESULTS
    return Severity.WARNING if warned else Severity.NOTE


def _package_severity(difference: Difference, snapshot: Snapshot, lock: Lock) -> Severity:
    """Any package that the script imports can change its results, though few are known to."""
    is_doubted = _unjudged([difference], lock) and _importer(difference, snapshot)
    return Severity.WARNING if is_doubted else _severity(difference, lock)


def _importer(difference: Difference, snapshot: Snapshot) -> str:
    """Name the script that imports a package which the lock pins, if one does."""
    old, new = difference.values
    if old is None and new is not None:
        return ""
    name = difference.name.removeprefix("package.")
    return next((script.name for script in snapshot.scripts if name in script.imported), "")


def _unjudged(packages: list[Difference], lock: Lock) -> list[str]:
    """Name the changed packages that a lock on results lets through, with their effect unknown."""
    if lock.match not in (Level.WARN, Level.RESULTS):
        return []
    others = (each for each in packages if each.level is Level.EXACT)
    return [each.name.removeprefix("package.") for each in others]


def _summary(difference: Difference, lock: Lock) -> str:
    if difference.name.startswith("data."):
        return f"{difference.name.removeprefix('data.')} is not the data that {lock.title} pins"
    old, new = difference.values
    locked = "none" if old is None and new is not None else difference.old
    return f"{difference.subject} is {difference.new}; {lock.title} has {locked}"


def _drift(difference: Difference, snapshot: Snapshot, lock: Lock, in_use: int | None) -> Finding:
    severity = _severity(difference, lock)
    subject, _, rest = difference.name.partition(".")
    about = {
        "gpu": topics.GPUS,
        "driver": topics.GPUS,
        "opencl": topics.opencl_topic(in_use or 0),
        "data": topics.file_topic(rest),
    }.get(subject, topics.HOST)
    fix = undo_fact(difference, snapshot, lock.snapshot)
    harmless = "none is needed; `envlock lock` records it" if severity is Severity.NOTE else ""
    return LOCK_DRIFT.finding(
        severity,
        _summary(difference, lock),
        about=about,
        evidence=[difference.why] if difference.level <= Level.RESULTS else [],
        fix=fix or harmless,
        variant=difference.name,
    )


def _package_drift(
    changed: list[Difference], severity: Severity, snapshot: Snapshot, lock: Lock
) -> Finding:
    names = [difference.name.removeprefix("package.") for difference in changed]
    lines = [_summary(difference, lock) for difference in changed]
    imported = [each for each in changed if _importer(each, snapshot)]
    evidence = lines if len(lines) > 1 else []
    if others := _unjudged(imported, lock):
        script = _importer(imported[0], snapshot)
        evidence = [*evidence, f"{script} imports {some_of(others)}, so its results may change"]
    return LOCK_DRIFT.finding(
        severity,
        lines[0]
        if len(lines) == 1
        else f"{len(names):,} packages differ from {lock.title}: {some_of(names)}",
        about=topics.HOST,
        evidence=evidence,
        fix=undo_packages(names, snapshot, lock.snapshot),
    )


def _gaps(
    comparison: Comparison, snapshot: Snapshot, needs: Needs, lock: Lock, in_use: int | None
) -> Iterator[Undetermined]:
    unknown = [
        _with_reason(difference, snapshot)
        for difference in comparison.unknown
        if difference.level <= lock.match and needs.covers(difference.name)
    ]
    if lock.snapshot.opencl and needs.opencl and in_use is None:
        unknown.append("the OpenCL device")
    fix = "" if snapshot.live else ask_for_report(needs, snapshot)
    if unknown and (project := snapshot.project) and project.is_planned:
        names = [each.name for each in project.changes if each.version == UNTOLD]
        pinned = [name for name in names if lock.snapshot.get(package(name))]
        fix = undo_packages(pinned, snapshot, lock.snapshot) or managers.sync(project)
    if unknown:
        yield Undetermined(
            f"{lock.name} pins {count_of(len(unknown), 'thing')} that could not be learned here",
            some_of(unknown),
            fix,
        )


def _with_reason(difference: Difference, snapshot: Snapshot) -> str:
    """A package is unknown for a reason that no other line gives."""
    if not (difference.name.startswith("package.") and (fact := lookup(difference.name))):
        return difference.subject
    value = snapshot[fact]
    reason = value.reason if isinstance(value, Unknown) else "git could not read its checkout"
    return f"{difference.subject} ({reason})" if reason else difference.subject


RULES = (lock_drift,)
