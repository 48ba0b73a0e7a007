"""These rules report probes that crashed or ran out of time."""

from collections.abc import Iterator

from envlock.model.backends import backend_named
from envlock.model.facts import Scope
from envlock.model.finding_kinds import PROBE_FAILED
from envlock.model.findings import Finding, Severity, Undetermined, error_if
from envlock.model.needs import Needs
from envlock.model.runs import ProbeFailure
from envlock.model.snapshot import Snapshot
from envlock.rules import topics

_VERBS = {"timeout": "ran out of time", "crash": "crashed", "error": "failed"}
_FIXES = {
    "timeout": "",
    "crash": "if the driver crashed there, reinstall it or reboot",
    "error": "if the machine is sound, report this with the output of `envlock report`",
}
_KILLED_FIX = "run it again; if that recurs, raise the job's limits on memory and time"


def probe_failed(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    for failure in snapshot.failures:
        # Every program that uses the GPU loads what crashed in its back end.
        severity = error_if(failure.proves_fault and backend_named(failure.probe).vendor)
        yield PROBE_FAILED.finding(
            Severity.NOTE if snapshot.is_fallback(failure.place) else severity,
            _summary(failure, snapshot),
            about=_topic(failure),
            evidence=[failure.detail] if failure.detail else [],
            fix=_KILLED_FIX if _was_killed(failure) else _FIXES[failure.kind],
            fault="machine" if failure.proves_fault else "setup",
            variant=(failure.probe, failure.kind, failure.step),
        )


def left_unknown(snapshot: Snapshot, needs: Needs) -> Iterator[Undetermined]:
    """Yield the unknowns that the plan does not show, as where a list of devices is missing."""
    planned = {place for place in snapshot.unreached() if needs.depends_on(snapshot, place)}
    about_gpus = []
    for failure in snapshot.failures:
        summary = _summary(failure, snapshot)
        if failure.place in planned:
            continue
        if failure.scope is Scope.GPU:
            # Kernels do not show what only NVML knows, and PyTorch and NCCL call it too.
            is_open = failure.probe == "nvml" or not failure.proves_fault
            if failure.kind == "timeout" or (is_open and needs.gpus):
                about_gpus.append(summary)
        if _hides_opencl(failure, snapshot, needs):
            fix = "run again with a longer `--timeout`" if failure.kind == "timeout" else ""
            yield Undetermined(
                "cannot tell whether OpenCL works", f"{summary}: {failure.detail}", fix
            )
        elif failure.probe == "builds" and snapshot.live:
            wanted = {binary.path for binary in needs.matrix.binaries}
            for path in sorted(wanted - {binary.pattern for binary in snapshot.binaries}):
                yield Undetermined(f"{path} was not checked", summary)
    if about_gpus:
        yield Undetermined("cannot tell whether the job's GPUs work", "; ".join(about_gpus))


def _hides_opencl(failure: ProbeFailure, snapshot: Snapshot, needs: Needs) -> bool:
    """A saved snapshot with no plan says nothing of what should have run."""
    if not needs.opencl or not (snapshot.live or snapshot.plan):
        return False
    in_use = failure.device is None or needs.requires(snapshot, failure.place.ref)
    return failure.probe == "devices" or (failure.scope is Scope.OPENCL and in_use)


def _was_killed(failure: ProbeFailure) -> bool:
    return failure.kind == "crash" and not failure.proves_fault


def _summary(failure: ProbeFailure, snapshot: Snapshot) -> str:
    device = "" if failure.device is None else f" of {topics.device_label(snapshot, failure.place)}"
    verb = "was killed" if _was_killed(failure) else _VERBS[failure.kind]
    step = f" at the step `{failure.step}`" if failure.step else ""
    return f"the {failure.probe} probe{device} {verb}{step}"


def _topic(failure: ProbeFailure) -> str:
    return failure.scope.value if failure.device is None else topics.device_topic(failure.place.ref)


RULES = (probe_failed, left_unknown)
