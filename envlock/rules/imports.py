"""These rules judge the imports and operators that `--depth full` tried."""

import re
from collections.abc import Iterator

from envlock.knowledge.modules import standard_modules
from envlock.model import finding_kinds as kinds
from envlock.model.facts.python import PYTHON_VERSION
from envlock.model.findings import (
    ANYTHING,
    Finding,
    FindingKind,
    Judgement,
    Severity,
    StatusLine,
    Undetermined,
)
from envlock.model.needs import Needs
from envlock.model.packages import Installed
from envlock.model.snapshot import Snapshot
from envlock.model.trials import Trial
from envlock.model.values import count_of, some_of
from envlock.rules.analysis import package_fixes as fixes
from envlock.rules.analysis import packages as analysis
from envlock.rules.analysis import settings
from envlock.rules.analysis.fixes import either
from envlock.rules.topics import file_topic

_NUMPY = re.compile(r"numpy\.dtype size changed|multiarray failed to import|_ARRAY_API not found")
_OTHER_BUILD = re.compile(
    r"undefined symbol|Symbol not found|operator \S+ does not exist|load custom C\+\+ ops"
)
_RUNTIME = re.compile(r"version `(GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found")
_LIBRARY = re.compile(r"([^\s/]+\.so[.\d]*): cannot open shared object")
_DOWNGRADE = re.compile(r"Downgrade the ([\w-]+) package to (\d+\.\d+)\.x")

Diagnosis = tuple[FindingKind, str, str]
"""A diagnosis is a kind of finding, its claim and its fix."""


def failed_imports(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """Report the failures that nothing on disk explains, each cause once."""
    groups: dict[object, list[Trial]] = {}
    for trial in analysis.failed_trials(snapshot):
        if analysis.cause_of(snapshot, trial) is None:
            groups.setdefault((trial.about or trial.package, trial.detail), []).append(trial)
    for trials in groups.values():
        trial = min(trials, key=lambda found: analysis.trial_severity(found).order)
        kind, summary, fix = _diagnose(snapshot, trial)
        topic = analysis.topic_of(snapshot, trial.about.name if trial.about else trial.package)
        # The rules about a package's GPU code find these too, and take the trial as evidence.
        has_code = any(file_topic(binary.path) == topic for binary in snapshot.binaries)
        is_symptom = has_code and kind in (kinds.TOOLKIT_MISMATCH, kinds.LIBRARY_MISSING)
        known = [fault.variable for fault in settings.faults(snapshot)]
        is_symptom |= kind is kinds.SETTING_INVALID and trial.variable in known
        yield kind.finding(
            analysis.trial_severity(trial),
            summary,
            about=ANYTHING if is_symptom else topic,
            evidence=analysis.outcome(trial),
            fix=fix,
            where=trial.where,
            variant=trial.name,
            formerly=analysis.former_id(snapshot, trials),
        )


def tried(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    trials = analysis.package_trials(snapshot)
    passed = [trial for trial in trials if trial.status == "ok"]
    imports = sum(trial.kind == "import" for trial in passed)
    if imports and not analysis.failed_trials(snapshot):
        yield StatusLine("imports", f"{count_of(imports, 'import')} worked in the target Python")
    for on_gpu, place in ((False, "the CPU"), (True, "a GPU")):
        if names := [t.package for t in passed if t.kind == "operator" and t.on_gpu == on_gpu]:
            yield StatusLine("imports", f"a compiled operator of {some_of(names)} ran on {place}")
    left: dict[str, list[Trial]] = {}
    for trial in trials:
        if trial.status in ("unfinished", "unsupported"):
            left.setdefault(trial.detail, []).append(trial)
    is_rejected = Severity.ERROR in map(analysis.trial_severity, analysis.failed_trials(snapshot))
    for reason, group in left.items():
        needed = [t.name for t in group if t.use == "used" and t.status == "unfinished"]
        if needed and not is_rejected:
            fix = "run again with a longer `--timeout`; if it stops at the same place, it is stuck"
            yield Undetermined(f"there is no result for {_names(needed)}", reason, fix)
        else:
            yield StatusLine("imports", f"{_names([t.name for t in group])}: {reason}", ran=False)


def _names(names: list[str]) -> str:
    return some_of(f"`{name}`" for name in names)


def _diagnose(snapshot: Snapshot, trial: Trial) -> Diagnosis:
    asker = trial.raised_by or "the script"
    culprit = trial.about or trial.raised_by or analysis.installed(snapshot, trial.package)
    if trial.hidden_by:
        summary = f"{trial.hidden_by} hides the module of that name from {asker}"
        return kinds.PACKAGE_CONFLICT, summary, fixes.ANOTHER_NAME
    if trial.is_gone:
        summary = f"the files of {trial.lacks} are gone from {culprit}"
        return kinds.PACKAGE_DAMAGED, summary, fixes.fresh_copy(snapshot, culprit)
    python = snapshot.get(PYTHON_VERSION)
    if python and trial.lacks.partition(".")[0] in standard_modules(python):
        summary = f"{asker} needs {trial.lacks}, which this Python {python} does not have"
        update = fixes.newer(snapshot, trial.raised_by) if trial.raised_by else ""
        kind = kinds.PACKAGE_CONFLICT if "." in trial.lacks else kinds.PACKAGE_MISSING
        return kind, summary, either(update, "use a Python that has it")
    if trial.lacks and trial.about is None:
        summary = f"{asker} needs {trial.lacks}, which this Python does not have"
        return (
            kinds.PACKAGE_MISSING,
            summary,
            _fitting(snapshot, trial) or fixes.for_module(snapshot, trial.lacks),
        )
    if trial.lacks and trial.about != trial.raised_by:
        summary = f"{asker} needs {trial.lacks}, which {trial.about} does not have"
        return kinds.PACKAGE_CONFLICT, summary, _pairing(snapshot, trial)
    if found := _loader_fault(snapshot, trial, culprit):
        return found
    if trial.variable:
        fix = f"correct it, or run `unset {trial.variable}`"
        return kinds.SETTING_INVALID, f"{culprit} refuses the value of {trial.variable}", fix
    if trial.raised_by and trial.about and trial.raised_by != trial.about:
        summary = f"{trial.raised_by} does not work with {trial.about}"
        return kinds.PACKAGE_CONFLICT, summary, _pairing(snapshot, trial)
    if trial.signal == "SIGILL":
        summary = f"{culprit} uses an instruction that this CPU lacks"
        return kinds.CPU_UNSUPPORTED, summary, ""
    what = "cannot be imported" if trial.kind == "import" else "cannot run its compiled operators"
    if trial.status == "crashed" or trial.error == "SyntaxError" or not culprit.version:
        fix = f"{fixes.fresh_copy(snapshot, culprit)}; if it stays, try another release"
        return kinds.PACKAGE_DAMAGED, f"{culprit} {what}", fix
    fix = f"unless the message names another cause, {fixes.newer(snapshot, culprit)}"
    return kinds.PACKAGE_CONFLICT, f"{culprit} {what} in this environment", fix


def _loader_fault(snapshot: Snapshot, trial: Trial, culprit: Installed) -> Diagnosis | None:
    if _NUMPY.search(trial.detail):
        built = trial.raised_by if trial.raised_by and culprit.name == "numpy" else culprit
        return (
            kinds.ABI_MISMATCH,
            f"{built} is built for another NumPy",
            fixes.for_numpy(snapshot, built),
        )
    if _OTHER_BUILD.search(trial.detail):
        built = trial.raised_by if trial.raised_by and culprit.name == "torch" else culprit
        return kinds.ABI_MISMATCH, f"{built} is built against other libraries than are here", ""
    if "different CUDA" in trial.detail:
        return kinds.TOOLKIT_MISMATCH, f"{culprit} is built for another CUDA than torch", ""
    if _RUNTIME.search(trial.detail):
        return kinds.GLIBC_TOO_OLD, f"{culprit} needs a newer system than this one", ""
    if library := _LIBRARY.search(trial.detail):
        summary = f"{culprit} needs {library[1]}, which the loader does not find"
        return kinds.LIBRARY_MISSING, summary, fixes.for_library(snapshot, culprit, (library[1],))
    return None


def _pairing(snapshot: Snapshot, trial: Trial) -> str:
    """Say how to make two packages, or the script and a package, go together."""
    assert trial.about
    older = _fitting(snapshot, trial)
    if trial.raised_by is None:
        return older or fixes.for_name(trial.about)
    return fixes.for_pair(trial.about, older, fixes.newer(snapshot, trial.raised_by))


def _fitting(snapshot: Snapshot, trial: Trial) -> str:
    """Name the version that fits, where the tables or the message give it."""
    if fix := fixes.with_name(snapshot, trial.lacks):
        return fix
    if advice := _DOWNGRADE.search(trial.detail):
        return fixes.install_fix(snapshot, f"{advice[1]}=={advice[2]}.*")
    return ""


RULES = (failed_imports, tried)
