"""A failed trial is matched to the fault on disk that explains it, so that it is named once."""

from collections.abc import Iterator

from envlock.knowledge.modules import provider_of
from envlock.knowledge.packages import ENFORCED
from envlock.model.facts.python import package as package_fact
from envlock.model.finding_kinds import KERNEL_FAILED
from envlock.model.findings import Severity, severity_for
from envlock.model.packages import (
    Installed,
    MissingImport,
    PackageFault,
    PackageScan,
    UnmetRequirement,
)
from envlock.model.snapshot import Snapshot
from envlock.model.trials import IMPORT_STEP, Trial
from envlock.rules.analysis.trials import failure, proves_fault
from envlock.rules.topics import file_topic, package_topic

_PARTIAL = "the script first changes a module, a variable or its path, so the run may get past this"

OnDisk = PackageFault | MissingImport | UnmetRequirement


def scan_of(snapshot: Snapshot) -> PackageScan:
    return snapshot.package_scans[0] if snapshot.package_scans else PackageScan(0)


def lists_packages(snapshot: Snapshot) -> bool:
    return any(name.startswith("package.") for name in snapshot.facts.values)


def topic_of(snapshot: Snapshot, package: str) -> str:
    """Return the topic that the rules about a package's GPU code use, if it has any."""
    paths = (binary.path for binary in snapshot.binaries if binary.package == package)
    return next(map(file_topic, paths), package_topic(package))


def faults_of(snapshot: Snapshot) -> list[PackageFault]:
    """Return the faults, less those that other rules tell or that follow from another."""
    faults = scan_of(snapshot).faults
    resolved = {binary.package for binary in snapshot.binaries if binary.needs}
    unusable = {library.path for library in snapshot.libraries if not library.is_usable}
    damaged = {fault.package for fault in faults if fault.kind in ("gone", "cut-short")}
    foreign = {fault.package for fault in faults if fault.kind in ("framework", "c++-abi")}

    def is_told(fault: PackageFault) -> bool:
        if fault.library:
            return fault.library in unusable
        if fault.kind == "library":
            return fault.package.name in resolved or fault.package in damaged | foreign
        # `toolkit-mismatch` tells of a CUDA build beside a framework without CUDA.
        is_for_cuda = fault.kind == "framework" and "cuda" in "".join(fault.lacks[:1]).lower()
        return is_for_cuda and fault.package.name in resolved

    return [fault for fault in faults if not is_told(fault)]


def package_trials(snapshot: Snapshot) -> list[Trial]:
    return [trial for trial in snapshot.trials if trial.kind in ("import", "operator")]


def failed_trials(snapshot: Snapshot) -> list[Trial]:
    return [trial for trial in package_trials(snapshot) if trial.is_fault]


def cause_of(snapshot: Snapshot, trial: Trial) -> OnDisk | None:
    return next(_causes(snapshot, trial), None)


def trial_severity(trial: Trial) -> Severity:
    """Give a failed trial's severity."""
    return severity_for(trial.use, proven=proves_fault(trial) and not trial.is_partial)


def has_passed(snapshot: Snapshot, where: str) -> bool:
    """Say whether the imports at a place in the project were all tried, and worked."""
    statuses = {trial.status for trial in snapshot.trials if where and trial.where == where}
    return statuses == {"ok"}


def outcome(trial: Trial) -> list[str]:
    """Say how a trial ended, as evidence."""
    name = f"`{trial.name}`" if trial.kind == "import" else trial.name
    verb = "crashes" if trial.status == "crashed" else "fails"
    place = " on the GPU" if trial.on_gpu else ""
    line = f"{name} {verb}{place}: {failure(trial)}"
    return [line, _PARTIAL] if trial.is_partial else [line]


def _causes(snapshot: Snapshot, trial: Trial) -> Iterator[OnDisk]:
    scan = scan_of(snapshot)
    if trial.hidden_by:
        yield from (fault for fault in scan.faults if trial.hidden_by in fault.files)
        return
    involved = {package for package in (trial.raised_by, trial.about) if package}
    for missing in scan.missing:
        if trial.lacks and f"{missing.module}.".startswith(f"{trial.lacks}."):
            yield missing
    faults = [fault for fault in faults_of(snapshot) if fault.kind not in ("overlap", "hides")]
    yield from (fault for fault in faults if fault.where and fault.where == trial.where)
    # A name that is not there is no fault of a compiled file's.
    lacks_name = trial.lacks and trial.error != "ModuleNotFoundError"
    for fault in faults:
        is_involved = fault.package in involved or (
            not involved and fault.package.name == trial.package
        )
        if is_involved and not (lacks_name and fault.kind not in ("gone", "cut-short")):
            yield fault
    for unmet in scan.unmet:
        is_absent = not unmet.needs.version and unmet.needs.name == provider_of(trial.lacks)
        if {unmet.package, unmet.needs} == involved or (is_absent and unmet.package in involved):
            yield unmet
    yield from (f for f in scan.faults if f.kind == "overlap" and involved & {f.package, f.other})
    yield from (u for u in scan.unmet if {u.package} == involved and is_enforced(u))


def is_enforced(unmet: UnmetRequirement) -> bool:
    return unmet.needs.name in ENFORCED.get(unmet.package.name, "").split()


def installed(snapshot: Snapshot, name: str) -> Installed:
    return Installed(name, str(snapshot.get(package_fact(name)) or ""))


def former_id(snapshot: Snapshot, trials: list[Trial]) -> str:
    """A framework that fails on import is a case that `kernel-failed` has told."""
    failed = {run.backend for run in snapshot.kernels if run.name == IMPORT_STEP and run.is_fault}
    return KERNEL_FAILED.id if any(trial.package in failed for trial in trials) else ""
