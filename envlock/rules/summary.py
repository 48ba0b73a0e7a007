"""These rules say which machine and which Python were judged, and from how much evidence."""

from collections.abc import Iterator
from typing import Any

from envlock.knowledge.signatures import signatures
from envlock.model.facts import Fact, host, python
from envlock.model.facts.driver import DRIVER_CUDA, DRIVER_VERSION
from envlock.model.facts.frameworks import FRAMEWORKS
from envlock.model.facts.host import MATLAB_RELEASE, ROCM_VERSION, TOOLKIT_VERSION
from envlock.model.findings import StatusLine, Undetermined
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, all_of, count_of, format_size
from envlock.rules.analysis.asking import ask_for_report
from envlock.rules.analysis.tracked import is_tracked

_MAX_REMARKS = 10
_TOOLS: dict[str, Fact[Any]] = {"ROCm": ROCM_VERSION, "MATLAB": MATLAB_RELEASE}


def system(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine]:
    name = snapshot.get(host.OS_NAME) or snapshot.get(host.OS_SYSTEM)
    cpus, memory = snapshot.get(host.CPU_COUNT), snapshot.get(host.MEMORY_TOTAL)
    container, scheduler = snapshot.get(host.OS_CONTAINER), snapshot.get(host.JOB_SCHEDULER)
    wsl = snapshot.get(host.OS_WSL)
    parts = [
        name and f"{name} {snapshot.get(host.OS_VERSION) or ''}".strip(),
        snapshot.get(host.CPU_ARCH),
        cpus and count_of(cpus, "CPU"),
        memory and f"{format_size(memory)} of memory",
        wsl and f"WSL {wsl}",
        container and f"in a {container} container",
        scheduler and f"in a {scheduler} job",
    ]
    if any(parts):
        yield StatusLine("system", ", ".join(str(part) for part in parts if part))


def software(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine]:
    if version := snapshot.get(python.PYTHON_VERSION):
        path = snapshot.get(python.PYTHON_PATH)
        yield StatusLine("python", f"{version} at {path}" if path else str(version))
    tools = [(label, snapshot.get(fact)) for label, fact in _TOOLS.items()]
    if found := [f"{label} {value}" for label, value in tools if value]:
        yield StatusLine("tools", ", ".join(found))


def evidence(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine | Undetermined]:
    """Say how little a text showed, and refuse to pass an input that shows nothing."""
    is_planned = any(each.origin == "planned" for each in snapshot.facts.provenance.values())
    is_text = not (snapshot.is_probed or is_planned)
    known = sum(
        not isinstance(v, Unknown) for part in snapshot.readings for v in part.values.values()
    )
    causes = list(_lines_with_causes(snapshot))
    builds = [file for file in snapshot.binaries if file.origin == "tool"]
    subject = "folder" if is_tracked(snapshot) else "text"
    if "gpu" in snapshot.not_run:
        yield StatusLine("gpu", "--skip gpu", ran=False)
    if skipped := snapshot.not_run.get("error_lines"):
        yield StatusLine("text", f"some of its error lines ({skipped})", ran=False)
    if is_text and (known or builds or any(causes) or snapshot.failure):
        counts = ((known, "fact"), (len(causes), "error line"), (len(builds), "build"))
        shown = all_of([count_of(count, noun) for count, noun in counts if count])
        shown = shown or "that a run failed"
        unstated = _unstated(snapshot)
        silent = f"; it does not state {', '.join(unstated)}" if unstated else ""
        yield StatusLine(subject, f"shows only {shown}{silent}")
    elif is_text and not skipped:
        reason = "it has no tool's output, no named GPU or version, and no error with a known cause"
        if "gpu" in snapshot.not_run:
            reason = "it shows nothing outside the GPUs, which --skip gpu leaves out"
        fix = ask_for_report(needs, snapshot)
        yield Undetermined("nothing in the text describes a machine", reason, fix)
    for remark in snapshot.remarks[:_MAX_REMARKS]:
        yield StatusLine(subject, remark) if is_text else StatusLine("input", remark, ran=False)


def _lines_with_causes(snapshot: Snapshot) -> Iterator[bool]:
    """Say, for each error line that names a cause, whether it makes a finding."""
    for line in snapshot.error_lines:
        if (signature := signatures().get(line.signature)) and signature.finding:
            yield line.stopped or signature.weight != "if-fatal"


def _unstated(snapshot: Snapshot) -> list[str]:
    has_devices = snapshot.gpus or snapshot.opencl
    builds = [framework.version for framework in FRAMEWORKS] + [TOOLKIT_VERSION, ROCM_VERSION]
    matlab = snapshot.get(MATLAB_RELEASE)
    stated = {
        "the GPU": has_devices,
        "the driver": snapshot.get(DRIVER_VERSION) or snapshot.get(DRIVER_CUDA) or snapshot.opencl,
        "the system": snapshot.get(host.OS_SYSTEM),
        "a framework or toolkit": any(map(snapshot.get, builds)) or matlab,
    }
    return [subject for subject, value in stated.items() if not value]


RULES = (system, software, evidence)
