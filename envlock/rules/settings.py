"""These rules judge the variables that would stop the run, or quietly take it off the GPU."""

from collections.abc import Iterator

from envlock.knowledge.toolchains import XLA
from envlock.knowledge.workload import device_of, import_of, variable, vendors_of, work_of
from envlock.model.facts.frameworks import FRAMEWORKS, JAX
from envlock.model.finding_kinds import SETTING_INVALID
from envlock.model.findings import Finding, Severity, error_if, severity_for
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.trials import Trial
from envlock.rules import topics
from envlock.rules.analysis import settings, trials
from envlock.rules.analysis.settings import Fault

_SUMMARIES = {
    "refused": "{package} refuses {setting}",
    "cpu": "{setting} keeps {package} on the CPU",
    "ignored": "{package} does not act on {setting}",
}
_MAX_VALUE_LENGTH = 100


def invalid_settings(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    for fault in settings.faults(snapshot):
        if (fault.on_gpu and not _may_get_gpu(snapshot, fault)) or _is_disproved(snapshot, fault):
            continue
        value = (variable(snapshot, fault.variable) or "")[:_MAX_VALUE_LENGTH]
        setting = f"`{fault.variable}={value}`"
        is_set = snapshot.script and fault.variable in snapshot.script.sets
        trial = _trial(snapshot, fault)
        evidence = [fault.reason, *trials.evidence_of(trial)]
        evidence += ["the script sets it too, which may come first"] if is_set else []
        if fault.framework is JAX and fault.on_gpu and fault.effect == "refused":
            evidence.append("its GPU plug-in then does not load, and it falls back to the CPU")
        unset = f"unset {fault.variable}"
        yield SETTING_INVALID.finding(
            _severity(snapshot, needs, fault, trial, proven=not is_set),
            _SUMMARIES[fault.effect].format(package=fault.package, setting=setting),
            about=_topic(snapshot, fault),
            evidence=filter(None, evidence),
            fix=fault.fix or (unset if fault.effect == "cpu" else f"correct it, or run `{unset}`"),
            variant=(fault.variable, fault.effect),
        )


def refused_flags(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """Each release has its own flags, so only XLA can say that it does not know one."""
    runs = [run for run in snapshot.kernels if run.is_fault and "XLA_FLAGS" in run.detail]
    if runs and variable(snapshot, "XLA_FLAGS"):
        yield SETTING_INVALID.finding(
            Severity.WARNING,
            f"{runs[0].backend} refuses XLA_FLAGS",
            about=topics.device_topic(runs[0].place.ref),
            evidence=[runs[0].detail],
            fix="take that flag out of XLA_FLAGS",
            variant="XLA_FLAGS",
        )


def _may_get_gpu(snapshot: Snapshot, fault: Fault) -> bool:
    """What is refused on a GPU is worth a note where a GPU build has none at the moment."""
    if fault.effect == "refused":
        return bool(vendors_of(snapshot, fault.framework))
    return device_of(snapshot, fault.framework) != "cpu"


def _trial(snapshot: Snapshot, fault: Fault) -> Trial | None:
    is_tried = fault.framework is JAX and fault.effect == "refused"
    trial = trials.trial_of(snapshot, "compile", XLA.name) if is_tried else None
    return trial if trial and (trial.on_gpu or not fault.on_gpu) else None


def _is_disproved(snapshot: Snapshot, fault: Fault) -> bool:
    """A framework that ran with a variable has taken it. Its kernels get other platforms."""
    if fault.effect != "refused":
        return False
    if fault.variable.startswith("JAX_PLATFORM"):
        trial = _trial(snapshot, fault)
        return trial is not None and trial.status == "ok"
    runs = [run for run in snapshot.kernels if run.backend == fault.package and run.status == "ok"]
    return any(run.device is not None or not fault.on_gpu for run in runs)


def _severity(
    snapshot: Snapshot, needs: Needs, fault: Fault, trial: Trial | None, *, proven: bool
) -> Severity:
    device = device_of(snapshot, fault.framework)
    if fault.effect == "ignored" or (fault.on_gpu and device == "cpu"):
        return Severity.NOTE
    if fault.effect == "cpu":
        is_meant = device == "elsewhere" or not _is_main_package(snapshot, fault)
        is_used = snapshot.use_of(fault.package) == "used"
        return Severity.NOTE if is_meant else error_if(needs.gpus and is_used and proven)
    proven = proven and (fault.is_certain or trials.proves_fault(trial))
    if fault.framework is JAX and snapshot.script:
        # Importing JAX starts no platform.
        proven = proven and work_of(snapshot.script, JAX.name) == "used"
    if fault.on_gpu:
        # JAX goes on without its GPU, which stops only a job that needs one.
        proven = proven and device == "gpu" and (fault.framework is not JAX or needs.gpus > 0)
    return severity_for(snapshot.use_of(fault.package), proven=proven)


def _is_main_package(snapshot: Snapshot, fault: Fault) -> bool:
    """People keep a package on the CPU on purpose, to leave the GPU to another framework."""
    script = snapshot.script
    if script and work_of(script, fault.package) == "unused":
        return False
    if fault.framework is not JAX:
        return script is not None
    others = [f for f in FRAMEWORKS if f is not JAX and snapshot.get(f.version) is not None]
    used = [f for f in others if script is None or import_of(script, f.name) != "unused"]
    return all(device_of(snapshot, framework) == "cpu" for framework in used)


def _topic(snapshot: Snapshot, fault: Fault) -> str:
    """Take in the framework's failed kernels, unless others failed too, as on a faulty device."""
    failed = [run for run in snapshot.kernels if run.is_fault]
    if fault.effect != "refused" or {run.backend for run in failed} != {fault.package}:
        return topics.package_topic(fault.package)
    return topics.GPUS if fault.on_gpu else topics.HOST


RULES = (invalid_settings, refused_flags)
