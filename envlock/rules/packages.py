"""These rules judge what the packages' files and the script's imports show on disk."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from envlock.knowledge.modules import python_change
from envlock.knowledge.packages import TOLERATES_NUMPY
from envlock.model import finding_kinds as kinds
from envlock.model.facts.python import PYTHON_VERSION, package_name
from envlock.model.findings import (
    Finding,
    FindingKind,
    Judgement,
    Severity,
    StatusLine,
    Undetermined,
    severity_for,
)
from envlock.model.needs import Needs
from envlock.model.packages import Installed, MissingImport, PackageFault, UnmetRequirement
from envlock.model.snapshot import Snapshot
from envlock.model.values import all_of, count_of, some_of
from envlock.rules.analysis import package_fixes as fixes
from envlock.rules.analysis import packages as analysis
from envlock.rules.analysis.packages import OnDisk, faults_of, scan_of
from envlock.rules.analysis.wanted import version_of
from envlock.rules.topics import package_topic

_MAX_LINES = 10
_DOUBTS = {
    "path": "the code changes its path, or installs or writes modules, so it may find this one",
    "startup": "a `.pth` file or sitecustomize runs code at start-up, which may provide it",
    "part": "it has no file of that name, though a package can make up a module",
    "folder": "the project has a folder of that name, with no code in it",
}
_KINDS = (
    *(kinds.PACKAGE_DAMAGED, kinds.PACKAGE_MISSING, kinds.PACKAGE_CONFLICT),
    *(kinds.ABI_MISMATCH, kinds.GLIBC_TOO_OLD, kinds.LIBRARY_MISSING),
)


def faulty_files(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    for fault in faults_of(snapshot):
        kind, summary, evidence, fix = _describe(snapshot, fault)
        # An import that worked outranks what the files suggest.
        severity = severity_for(fault.use, proven=not analysis.has_passed(snapshot, fault.where))
        if fault.kind == "overlap" and not _overlap_matters(fault):
            severity = Severity.NOTE
        if fault.use == "unused":
            fix = f"none is needed, since the script does not use it; otherwise {fix}"
        elif fault.use == "maybe" and snapshot.script and snapshot.script.is_dynamic:
            evidence.append("the script imports by computed names, so it may use any package")
        topic = analysis.topic_of(snapshot, fault.package.name)
        finding = kind.finding(
            severity,
            summary,
            about=topic,
            evidence=evidence,
            fix=fix,
            where=fault.where,
            variant=fault.kind,
        )
        yield _with_trials(finding, snapshot, [fault])


def unmet_requirements(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """Many working environments break a stale cap, so that alone is a note."""
    scan = scan_of(snapshot)
    told = {(f.package.name, f.other.name) for f in faults_of(snapshot) if f.other and f.wants}
    imported = {(missing.importer, missing.requirement) for missing in scan.missing}
    causes = [analysis.cause_of(snapshot, trial) for trial in analysis.failed_trials(snapshot)]
    groups: dict[Installed | None, list[UnmetRequirement]] = {}
    for unmet in scan.unmet:
        pair = unmet.package.name, unmet.needs.name
        if pair in told or (unmet.package, _requirement(unmet)) in imported:
            continue
        is_enforced = analysis.is_enforced(unmet) and unmet.use != "unused"
        matters = is_enforced or unmet.use == "used" or unmet in causes
        groups.setdefault(unmet.package if matters else None, []).append(unmet)
    for package, group in groups.items():
        yield _with_trials(unmet_finding(snapshot, package, group), snapshot, group)


def missing_imports(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    by_module: dict[str, list[MissingImport]] = {}
    for missing in scan_of(snapshot).missing:
        if missing.doubt == "folder" or not analysis.has_passed(snapshot, missing.where):
            by_module.setdefault(missing.module, []).append(missing)
    proved = ""
    if (ending := snapshot.ending) and (module := ending.missing_module):
        # The run has proved what the scan could only suspect.
        proved = next((each for each in by_module if f"{each}.".startswith(f"{module}.")), module)
        known = by_module.get(proved, [_unforeseen(snapshot, module)])[0]
        where = known.where or ending.missing_where
        by_module[proved] = [replace(known, use="used", where=where)]
    for group in by_module.values():
        group.sort(key=lambda missing: (missing.use != "used", missing.importer is None))
    optional = [m for m, *_ in by_module.values() if m.use != "used" and m.importer is None]
    for name, group in by_module.items():
        if group[0] not in optional or len(optional) == 1:
            yield _with_trials(_missing(snapshot, group[0], name == proved), snapshot, group)
    if len(optional) > 1:
        yield kinds.PACKAGE_MISSING.finding(
            Severity.WARNING,
            f"the script may import {some_of(m.module for m in optional)}, which are not installed",
            about=package_topic("*"),
            evidence=_first([f"{missing.where}: {missing.module}" for missing in optional]),
            fix="install those that this run needs; each is under a condition, `try` or function",
        )


def coverage(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    """Say what was read, and refuse to pass a script that was not, or packages that had no time."""
    scan, script = scan_of(snapshot), snapshot.script
    if read := scan.count - scan.unread:
        state = "" if faults_of(snapshot) else ", with no fault found in their files"
        yield StatusLine("packages", f"{read:,} read{state}", unless=_KINDS)
    if scan.unread:
        text = f"the files of {count_of(scan.unread, 'package')}, since the disk is slow"
        yield StatusLine("packages", text, ran=False)
    if script:
        files, packages = count_of(script.files, "file"), count_of(script.imports, "package")
        text = f"{script.name}: followed through {files} to {packages}"
        yield StatusLine("script", text, unless=_KINDS)
        yield from (StatusLine("script", reason, ran=False) for reason in script.unread)
    elif needs.entry and not snapshot.live:
        yield StatusLine("script", "it is followed only on the machine itself", ran=False)
    elif needs.has_command and not needs.entry:
        yield StatusLine("script", "none was found in the command; `--script` names it", ran=False)
    elif needs.entry and needs.depth == "facts":
        yield StatusLine("script", "`--depth facts` leaves it out", ran=False)
    if not snapshot.package_scans:
        yield from _unscanned(snapshot, needs)


def _unscanned(snapshot: Snapshot, needs: Needs) -> Iterator[Undetermined]:
    failure = next((f for f in snapshot.failures if f.probe in ("python", "packages")), None)
    fix = "run again with a longer `--timeout`"
    if needs.entry and snapshot.live and needs.depth != "facts":
        summary = "cannot tell whether the script's imports will work"
        if failure:
            yield Undetermined(summary, failure.detail, fix)
        elif needs.entry.is_named:
            yield Undetermined(summary, "no Python 3 could be read", "name one with `--python`")
    elif failure and failure.kind == "timeout" and not _may_go_unscanned(snapshot, needs):
        summary = "cannot tell whether the Python's packages work"
        yield Undetermined(summary, "the time ran out before they were read", fix)


def _may_go_unscanned(snapshot: Snapshot, needs: Needs) -> bool:
    """Where the kernels had their time, a command that shows no script may well need no Python."""
    return needs.has_command and not needs.entry and snapshot.has_computed()


def _describe(snapshot: Snapshot, fault: PackageFault) -> tuple[FindingKind, str, list[str], str]:
    """Return a fault's kind of finding, its claim, its evidence and its fix."""
    package, other, lacks, file = fault.package, fault.other, all_of(fault.lacks), fault.files[0]
    count = count_of(fault.count, "file")
    if fault.kind in ("gone", "cut-short"):
        state = f"{'is' if fault.count == 1 else 'are'} {fault.kind.replace('-', ' ')}"
        summary, fix = f"{count} of {package} {state}", fixes.fresh_copy(snapshot, package)
        return kinds.PACKAGE_DAMAGED, summary, [*fault.files], fix
    if fault.kind == "syntax":
        summary = f"Python {snapshot.get(PYTHON_VERSION)} cannot parse {package}"
        return kinds.PACKAGE_DAMAGED, summary, [lacks], "correct it, or use a newer Python"
    if fault.kind == "hides":
        summary = f"{package} hides Python's own module {fault.lacks[0].partition('.')[0]}"
        evidence = [f"{other or 'the script'} uses {lacks}, which {file} does not have"]
        return kinds.PACKAGE_CONFLICT, summary, evidence, fixes.ANOTHER_NAME
    if fault.kind == "overlap" and other:
        summary = f"{package} and {other} have written over each other's files"
        fix = fixes.for_overlap(snapshot, (package, other))
        return kinds.PACKAGE_CONFLICT, summary, [f"they share {count}, such as {file}"], fix
    if fault.kind in ("python", "platform"):
        here = (
            f"Python {snapshot.get(PYTHON_VERSION)}" if fault.kind == "python" else "this machine"
        )
        summary, fix = f"{package} is built for {lacks}", fixes.fresh_copy(snapshot, package)
        return kinds.ABI_MISMATCH, summary, [f"{here} cannot load {file}"], fix
    if fault.kind == "numpy":
        effect = "cannot exchange arrays" if package.name in TOLERATES_NUMPY else "fails to load"
        summary = f"{package} is built for NumPy 1, and {other} is installed"
        fix = fixes.for_numpy(snapshot, package, fault.held_by)
        return kinds.ABI_MISMATCH, summary, [f"{file} {effect} under NumPy 2"], fix
    if fault.kind in ("framework", "c++-abi") and other:
        evidence = [f"{file} needs {fault.lacks[0]}, which {other.name} does not have"]
        evidence += ["the two are built for different C++ ABIs"] if fault.kind == "c++-abi" else []
        evidence += [f"it asks for {fault.wants}"] if fault.wants else []
        summary = f"{package} is built for another {other.name} than {other.version}"
        return kinds.ABI_MISMATCH, summary, evidence, fixes.for_framework(snapshot, fault)
    evidence = [
        f"{file} needs {lacks}",
        *([f"{fault.library} lacks that"] if fault.library else []),
    ]
    if fault.kind == "runtime":
        runtime = "glibc" if fault.lacks[0].startswith("GLIBC_") else "libstdc++"
        summary = f"{package} needs a newer {runtime} than the loader finds"
        return kinds.GLIBC_TOO_OLD, summary, evidence, fixes.for_runtime(snapshot, fault)
    summary = f"{package} needs {lacks}, which the loader will not find"
    return (
        kinds.LIBRARY_MISSING,
        summary,
        evidence,
        fixes.for_library(snapshot, package, fault.lacks),
    )


def _overlap_matters(fault: PackageFault) -> bool:
    """Two builds of one release work, unless the one that lost is the GPU's."""
    pair = [package for package in (fault.package, fault.other) if package]
    has_gpu_build = any(fixes.GPU_VARIANT.search(package.name) for package in pair)
    return has_gpu_build or len({package.version for package in pair}) > 1


def unmet_finding(
    snapshot: Snapshot, package: Installed | None, group: list[UnmetRequirement]
) -> Finding:
    lines = [
        f"{unmet.package} needs {_requirement(unmet)}, and "
        + (f"{unmet.needs.version} is installed" if unmet.needs.version else "it is not installed")
        for unmet in group
    ]
    owners = some_of(unmet.package.name for unmet in group)
    evidence = _first(lines) if len(lines) > 1 else []
    if package and any(map(analysis.is_enforced, group)):
        evidence.append(f"{package.name} checks this when it is imported")
    wanted = [_requirement(unmet) for unmet in group if unmet.needs.name != "python"]
    fix = fixes.install_fix(snapshot, *wanted) if wanted else "use a Python that it supports"
    if package is None and len(group) > 1:
        fix = "install versions that meet them"
    where = next((unmet.where for unmet in group if unmet.where), "")
    is_proven = where and not analysis.has_passed(snapshot, where)
    return kinds.PACKAGE_CONFLICT.finding(
        Severity.ERROR if is_proven else Severity.WARNING if package else Severity.NOTE,
        lines[0] if len(lines) == 1 else f"{len(lines):,} requirements of {owners} are not met",
        about=package_topic(package.name if package else "*"),
        evidence=evidence,
        fix=fix if package else f"none is needed while the run works; otherwise {fix}",
        where=where,
        variant="unmet",
    )


def _unforeseen(snapshot: Snapshot, module: str) -> MissingImport:
    """Python names the first part that it lacks, so `numpy.linalgg` means that numpy is there."""
    top, _, part = module.partition(".")
    if part and top.isidentifier() and (version := version_of(snapshot, package_name(top))):
        return MissingImport(module, "", doubt="part", package=Installed(top, str(version)))
    return MissingImport(module, "")


def _missing(snapshot: Snapshot, missing: MissingImport, is_proved: bool) -> Finding:
    doubt = "" if is_proved else missing.doubt
    verb = "imports" if missing.use == "used" or missing.importer else "may import"
    state = "is not installed"
    if missing.lies_in:
        state = "cannot be found when the script is started by its path"
    elif missing.is_own or missing.package:
        state = f"{'the project' if missing.is_own else missing.package} does not have"
    elif python_change(missing.module):
        state = f"Python {snapshot.get(PYTHON_VERSION)} does not have"
    return kinds.PACKAGE_MISSING.finding(
        severity_for(missing.use, proven=not doubt),
        f"{missing.importer or 'the script'} {verb} {missing.module}, which {state}",
        about=package_topic(missing.module),
        evidence=[_DOUBTS[doubt]] if doubt else [],
        fix=fixes.for_import(snapshot, missing),
        where=missing.where,
    )


def _with_trials(finding: Finding, snapshot: Snapshot, causes: Sequence[OnDisk]) -> Finding:
    """A fault is as grave as the worst trial that it makes fail."""
    failed = analysis.failed_trials(snapshot)
    if not (trials := [t for t in failed if analysis.cause_of(snapshot, t) in causes]):
        return finding
    worst = min(trials, key=lambda trial: analysis.trial_severity(trial).order)
    certain = (line for line in finding.evidence if line not in _DOUBTS.values())
    return replace(
        finding,
        severity=min(finding.severity, analysis.trial_severity(worst), key=lambda s: s.order),
        evidence=(*certain, *analysis.outcome(worst)),
        where=finding.where or worst.where,
        formerly=analysis.former_id(snapshot, trials),
    )


def _requirement(unmet: UnmetRequirement) -> str:
    return unmet.needs.name + unmet.specifier


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MAX_LINES
    return [*lines[:_MAX_LINES], f"and {more:,} more"] if more > 1 else lines


RULES = (faulty_files, unmet_requirements, missing_imports, coverage)
