"""Labels and pytest's markers ask here which devices are fit for work."""

from collections.abc import Iterator

from envlock.model.backends import BACKENDS, DeviceRef, backend_named
from envlock.model.facts import Scope
from envlock.model.facts.gpu import GPU_COMPUTE_MODE
from envlock.model.facts.opencl import OPENCL_TYPE
from envlock.model.finding_kinds import DEVICE_HIDDEN, NO_GPU, REQUIREMENT_UNMET
from envlock.model.findings import Finding, Severity, is_machine_fault
from envlock.model.gpu_use import why_broken
from envlock.model.needs import Needs
from envlock.model.result import Result
from envlock.model.runs import KernelRun, Place
from envlock.model.snapshot import Snapshot
from envlock.rules import topics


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
