"""Labels, fleets and pytest's markers ask here which devices are fit for work."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from envlock.model.backends import BACKENDS, DeviceRef, backend_named
from envlock.model.facts import Scope
from envlock.model.facts.gpu import GPU_COMPUTE_MODE, GPU_RECOVERY_ACTION, NO_ACTION
from envlock.model.facts.opencl import OPENCL_TYPE
from envlock.model.finding_kinds import (
    DEVICE_HIDDEN,
    GPU_UNHEALTHY,
    INTERCONNECT_BROKEN,
    KERNEL_FAILED,
    KERNEL_FLAKY,
    KERNEL_WRONG,
    NO_GPU,
    REQUIREMENT_UNMET,
)
from envlock.model.findings import Finding, Severity, is_machine_fault
from envlock.model.gpu_use import why_broken
from envlock.model.needs import Needs
from envlock.model.result import Result
from envlock.model.runs import KernelRun, Place
from envlock.model.snapshot import Snapshot
from envlock.rules import topics
from envlock.rules.gpus_health import gpu_unhealthy
from envlock.rules.links import nvlink_broken

Health = Literal["healthy", "degraded", "broken", "unknown"]
_OF_DEVICES = {kind.id for kind in (GPU_UNHEALTHY, KERNEL_WRONG, KERNEL_FLAKY, KERNEL_FAILED)}


def blocks_tests(finding: Finding, needs: Needs) -> bool:
    """Say whether a finding fails a requirement, or takes away a device that `needs` uses."""
    if finding.severity is not Severity.ERROR:
        return False
    if REQUIREMENT_UNMET.id in (finding.id, *finding.explains):
        return True
    used = {topics.GPUS: needs.gpus > 0, topics.OPENCL: needs.opencl}
    # A busy GPU blocks nothing: the tests' own process may be the one that holds it.
    unusable = is_machine_fault(finding) or finding.id in (NO_GPU.id, DEVICE_HIDDEN.id)
    return unusable and used.get(finding.about.partition(":")[0], False)


def unfit_gpus(result: Result) -> dict[int, str]:
    """Return the reason for each GPU, by its position, that no job should be given."""
    reasons = {n: next(_why_unfit(result, n), "") for n in range(len(result.snapshot.gpus))}
    return {position: reason for position, reason in reasons.items() if reason}


def degrading(result: Result, needs: Needs) -> list[Finding]:
    """List the warnings that show a GPU of the job's, or a link, to be worse than it should be."""
    return [
        finding
        for finding in result.findings
        if finding.severity is Severity.WARNING and _is_of_hardware(finding)
        if not _is_cured(finding, result.snapshot, needs)
    ]


def health(result: Result, needs: Needs) -> tuple[Health, str | None]:
    """Judge the machine whatever the project, and give the id of the finding that decided."""
    snapshot = result.snapshot
    for finding in result.findings:
        # A project that needs no GPU gets only a warning of a driver that does not start.
        stops_gpus = finding.fault == "machine" and finding.about == topics.GPUS
        is_proven = finding.severity is Severity.WARNING and not snapshot.failures
        if is_machine_fault(finding) or (stops_gpus and is_proven):
            return "broken", finding.id
    # Ignoring a finding does not make the device work.
    for position, gpu in enumerate(snapshot.gpus):
        runs = _own_runs(snapshot, DeviceRef(Scope.GPU, position))
        if why_broken(gpu) or any(run.is_fault for run in runs):
            return "broken", None
    if faults := degrading(result, needs):
        return "degraded", faults[0].id
    is_unseen = snapshot.failures or snapshot.unreached() or not snapshot.is_probed
    return "unknown" if is_unseen or "gpu" in snapshot.not_run else "healthy", None


def _is_of_hardware(finding: Finding) -> bool:
    is_of_gpu = topics.gpu_of(finding) is not None or finding.about.startswith(
        f"{topics.SIBLINGS}:"
    )
    is_of_link = finding.id == INTERCONNECT_BROKEN.id
    return finding.fault == "machine" and (is_of_link or (finding.id in _OF_DEVICES and is_of_gpu))


def _is_cured(finding: Finding, snapshot: Snapshot, needs: Needs) -> bool:
    """A logged Xid outlives the reset that cured it, so the driver's word decides."""
    if not finding.variant.startswith("xid-") or (position := topics.gpu_of(finding)) is None:
        return False
    if snapshot.gpus[position].get(GPU_RECOVERY_ACTION) != NO_ACTION:
        return False
    unlogged = replace(snapshot, logged_xids=[])
    left = (*gpu_unhealthy(unlogged, needs), *nvlink_broken(unlogged, needs))
    return not any((each.id, topics.gpu_of(each)) == (finding.id, position) for each in left)


def fit_opencl_device(result: Result) -> int | None:
    """Return the position of the default OpenCL device, if there is one and it is fit."""
    snapshot = result.snapshot
    position = snapshot.opencl_in_use(None)
    if position is None or _why_unproven(snapshot, DeviceRef(Scope.OPENCL, position)):
        return None
    is_gpu = snapshot.opencl[position].get(OPENCL_TYPE) == "gpu"
    return None if is_gpu and unfit_gpus(result) else position


def _why_unfit(result: Result, position: int) -> Iterator[str]:
    snapshot = result.snapshot
    for finding in result.findings:
        if is_machine_fault(finding) and finding.about in (topics.GPUS, topics.gpu_topic(position)):
            yield finding.summary
    if snapshot.gpus[position].get(GPU_COMPUTE_MODE) == "prohibited":
        yield "its compute mode forbids all use"
    # Ignoring a finding does not make the device work.
    ref = DeviceRef(Scope.GPU, position)
    if reason := why_broken(snapshot.gpus[position]) or _why_unproven(snapshot, ref):
        yield reason
    if not any(run.status == "ok" for run in _own_runs(snapshot, ref)):
        for number, device in enumerate(snapshot.opencl):
            other = DeviceRef(Scope.OPENCL, number)
            fails = any(run.is_fault for run in _own_runs(snapshot, other))
            if device.get(OPENCL_TYPE) == "gpu" and fails:
                yield "a GPU's kernels fail through OpenCL"
            elif position in snapshot.cards(other) and _lacks_results(snapshot, other):
                yield "its tests through OpenCL have no result"


def _why_unproven(snapshot: Snapshot, ref: DeviceRef) -> str:
    """Say why envlock's own tests do not clear a device, if they do not."""
    if any(run.is_fault for run in _own_runs(snapshot, ref)):
        return "its kernels fail"
    backends = [backend.name for backend in BACKENDS if backend.scope is ref.scope]
    if any(f.probe in backends and f.device in (None, ref.position) for f in snapshot.failures):
        return "its probe did not finish"
    return "some of its tests have no result" if _lacks_results(snapshot, ref) else ""


def _own_runs(snapshot: Snapshot, ref: DeviceRef) -> list[KernelRun]:
    return [run for run in snapshot.kernels if _is_own(run.place, ref) and not run.is_untried]


def _lacks_results(snapshot: Snapshot, ref: DeviceRef) -> bool:
    return any(_is_own(place, ref) for place in snapshot.unreached())


def _is_own(place: Place, ref: DeviceRef) -> bool:
    # A framework's fault is the setup's, and says nothing against the device.
    return place.ref == ref and not backend_named(place.backend).is_framework
