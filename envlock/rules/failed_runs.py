"""A text that shows a failed run never passes. Where nothing explains it, the cause is open."""

from collections.abc import Iterator

from envlock.knowledge.signatures import signatures
from envlock.model import finding_kinds as kinds
from envlock.model.facts.host import OS_CONTAINER, OS_SYSTEM, SHM_SIZE
from envlock.model.facts.python import PYTHON_INSTALLER
from envlock.model.findings import ANYTHING, Finding, Severity, Undetermined
from envlock.model.needs import Needs
from envlock.model.result import QUOTED_VERDICT
from envlock.model.run import describe_signal
from envlock.model.snapshot import Failure, Snapshot
from envlock.rules.analysis.asking import ask_for_report
from envlock.rules.analysis.builds import framework_found_gpu
from envlock.rules.analysis.hardware import nvidia_smi_lists_gpu
from envlock.rules.analysis.packages import lists_packages
from envlock.rules.error_lines import proves_cause

_SUSPECTS = {
    "SIGKILL": (kinds.HOST_MEMORY_LOW, "most often because the host's memory ran out"),
    "SIGILL": (kinds.CPU_UNSUPPORTED, "most often because a package was built for a newer CPU"),
    "SIGBUS": (kinds.SHM_TOO_SMALL, "because /dev/shm is full or a mapped file is cut short"),
}
_DECIDED_BY = {
    "SIGKILL": "`sudo dmesg -T | grep -i 'killed process'`",
    "SIGILL": "`lscpu`",
    "SIGBUS": "`df -h /dev/shm`",
}
_OF_VERSIONS = ("ImportError", "ModuleNotFoundError", "AttributeError", "TypeError")
_ON_A_GPU = ("out-of-memory", "kernel-fault")
_AMPLE_SHM = 2**30


def shows_failure(snapshot: Snapshot) -> bool:
    """Say whether a text or a record shows a run that did not succeed, whatever the cause."""
    is_refused = any(line.signature == QUOTED_VERDICT for line in snapshot.error_lines)
    return bool(snapshot.failure or is_refused or (snapshot.ending and snapshot.ending.status))


def suspects(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """A signal has several causes, so the usual one is a warning."""
    failure = snapshot.failure
    if failure is None or proves_cause(snapshot, needs):
        return
    signal, evidence = failure.signal, [f"line {failure.line}: {failure.text}"]
    container = snapshot.get(OS_CONTAINER)
    has_room = (snapshot.get(SHM_SIZE) or 0) >= _AMPLE_SHM
    has_exited = "with exit code" in failure.text
    if signal == "SIGBUS" and has_room:
        summary = "a process got SIGBUS, most likely because a compiled or mapped file is cut short"
        yield kinds.PACKAGE_DAMAGED.finding(
            Severity.WARNING, summary, about=ANYTHING, evidence=evidence
        )
    elif signal in _SUSPECTS:
        kind, why = _SUSPECTS[signal]
        summary = f"a process got {signal}, {why}"
        yield kind.finding(Severity.WARNING, summary, about=ANYTHING, evidence=evidence)
    elif _has(snapshot, "worker-died") and container and not (has_room or signal or has_exited):
        summary = "a data loader's worker died in a container, whose /dev/shm is 64 MB by default"
        yield kinds.SHM_TOO_SMALL.finding(
            Severity.WARNING, summary, about=ANYTHING, evidence=evidence
        )


def open_cause(snapshot: Snapshot, needs: Needs) -> Iterator[Undetermined]:
    failure = snapshot.failure
    if failure is None or proves_cause(snapshot, needs):
        return
    signal = failure.signal
    how = f", by {describe_signal(signal)}," if signal else ""
    excluded = ", and ".join(_ruled_out(snapshot, failure)) or "nothing"
    quoted = f"line {failure.line}: {failure.text.rstrip('.')}"
    if failure.is_in_doubt:
        summary = "the text shows an error, and not whether the run outlived it"
        yield Undetermined(
            summary, quoted, "say whether the run did its work, and paste its last lines"
        )
        return
    command = _decider(snapshot, failure)
    yield Undetermined(
        f"the run failed{how or ','} and the text does not prove why",
        f"{quoted}{'' if quoted.endswith(('?', '!')) else '.'} The text rules out {excluded}",
        f"paste the output of {command}" if command else _ask(snapshot, needs),
    )


def _ask(snapshot: Snapshot, needs: Needs) -> str:
    """Only a full report runs the libraries, and adds to one that has been given."""
    is_full = snapshot.is_probed or _has(snapshot, "library-call-failed")
    return ask_for_report(needs, snapshot, is_full=is_full)


def _has(snapshot: Snapshot, *ids: str) -> bool:
    return any(line.signature in ids and line.stopped for line in snapshot.error_lines)


def _ruled_out(snapshot: Snapshot, failure: Failure) -> Iterator[str]:
    if framework_found_gpu(snapshot) or _has(snapshot, *_ON_A_GPU):
        yield "a missing driver, since the program reached the GPU"
    elif nvidia_smi_lists_gpu(snapshot):
        yield "a missing driver, since nvidia-smi lists a GPU"
    if failure.stage == "build":
        yield "a missing compiler, since one ran"
    elif failure.exception.endswith(("ImportError", "ModuleNotFoundError")) and not failure.stage:
        return
    elif failure.own_file:
        yield f"a package that fails to load, since the project's own {failure.own_file} raised it"
    elif failure.stage == "import":
        yield f"the data, since {failure.raised_by or 'a package'} failed as it was imported"
    elif failure.raised_by:
        yield f"a package that fails to load, since {failure.raised_by} was running"


def _decider(snapshot: Snapshot, failure: Failure) -> str:
    signal = failure.signal
    if signal in _DECIDED_BY and snapshot.get(OS_SYSTEM) in (None, "linux"):
        return _DECIDED_BY[signal]
    known = filter(None, (signatures().get(line.signature) for line in snapshot.error_lines))
    if command := next((each.decided_by for each in known if each.decided_by), ""):
        return command
    if signal:
        return "the run again, after `export PYTHONFAULTHANDLER=1`"
    if failure.exception in _OF_VERSIONS or failure.stage == "import":
        tool = "uv pip" if snapshot.get(PYTHON_INSTALLER) == "uv" else "python -m pip"
        return f"`{tool} {'check' if lists_packages(snapshot) else 'list'}`"
    return ""


RULES = (suspects, open_cause)
