"""The findings of a recorded run say whether the machine, the setup or neither explains its end."""

from dataclasses import replace

from envlock.knowledge.signatures import signatures
from envlock.model import finding_kinds as kinds
from envlock.model.findings import ANYTHING, Fault, Finding, Severity, Undetermined
from envlock.model.result import Result
from envlock.model.run import SHELL_OFFSET, Answer, Ending, RunRecord, describe_signal

_POLICIES = (
    *(kinds.REQUIREMENT_UNMET, kinds.UNTESTED, kinds.KNOWN_BROKEN, kinds.LOCK_DRIFT),
    *(kinds.ENVIRONMENT_STALE, kinds.ENVIRONMENT_MISSING, kinds.PROJECT_UNFIT),
)
"""These findings hold a run back, and do not make one fail."""
_NEED_AN_ERROR = (kinds.GPU_BUSY, kinds.DISK_FULL)
"""A run leaves these behind by itself, so only its own error shows that it died of one."""
_WINDOWS_STATUSES = {
    0xC0000005: "a bad memory access in compiled code",
    0xC000001D: "an instruction that the CPU refuses",
    0xC00000FD: "an overflow of the stack",
    0xC0000135: "a DLL that was not found",
    0xC000013A: "which follows Ctrl-C",
    0xC0000409: "with which compiled code gives up after a failed check",
}


def with_answer(run: RunRecord, result: Result) -> Result:
    """Add what explains the run's end. A run that never started is no pass."""
    result = replace(result, answer=answer_for(run, result))
    if not (run.ending and run.ending.held_back) or result.verdict == "rejected":
        return result
    gap = Undetermined(
        "the run was not started, and the record alone does not prove why",
        f"at the time, {'; '.join(run.ending.held_for)}" if run.ending.held_for else "",
        "to judge it again, add the run's lock and options, as in `--lock envlock.lock`",
    )
    return replace(result, verdict="undetermined", gaps=(*result.gaps, gap))


def answer_for(run: RunRecord, result: Result) -> Answer | None:
    if (end := run.ending) is None:
        text = "the record has no end: the run is still going, or envlock was killed"
        return Answer("unknown", text) if run.recorder == "envlock" else None
    if not end.status:
        return Answer("none", "the run succeeded")
    how = "the check held the run back" if end.held_back else _how(end)
    causes = [each for each in result.findings if _could_end(each, end, result)]
    for fault in ("machine", "setup"):
        if ids := [each.id for each in causes if _fault(each, result) == fault]:
            return Answer(fault, f"{how}; the {fault} explains it ({ids[0]})")
    if end.held_back:
        # A requirement that was given as an option is not in the record.
        return Answer("unknown", how) if result.gaps else Answer("setup", f"{how}, for its setup")
    if end.stopped_by:
        return Answer("neither", f"{how}; it was stopped from outside")
    if not end.probed_again:
        return Answer("unknown", f"{how}; the machine was not probed again")
    if result.gaps:
        return Answer("unknown", f"{how}; not all of the machine could be judged afterwards")
    return Answer("neither", f"{how}; neither the machine nor the setup explains it")


def _fault(finding: Finding, result: Result) -> Fault:
    """A GPU that a probe finds held is others', so another machine may do. Where only the run's
    error says so, its own ranks may have shared one."""
    busy = [each for each in result.findings if each.id == finding.id == kinds.GPU_BUSY.id]
    return "machine" if any(each.about != ANYTHING for each in busy) else finding.fault


def _could_end(finding: Finding, end: Ending, result: Result) -> bool:
    if finding.severity is not Severity.ERROR:
        return False
    if end.held_back:
        return True
    if any(finding.id == kind.id for kind in _NEED_AN_ERROR):
        lines = (line for line in result.snapshot.error_lines if line.stopped)
        found = filter(None, (signatures().get(line.signature) for line in lines))
        return any(signature.finding == finding.id for signature in found)
    return all(finding.id != kind.id for kind in _POLICIES)


def _how(end: Ending) -> str:
    if end.signal:
        return f"the run was ended by {describe_signal(end.signal)}"
    if end.status in _WINDOWS_STATUSES:
        return f"the run exited with status {end.status:#X}, {_WINDOWS_STATUSES[end.status]}"
    exited = f"the run exited with status {end.status}"
    if end.stopped_by:
        return f"{exited} after {describe_signal(end.stopped_by)}"
    if end.child_signal and end.status > SHELL_OFFSET:
        return f"{exited}, as a shell does after {describe_signal(end.child_signal)}"
    if end.child_signal:
        return f"{exited} after one of its processes got {describe_signal(end.child_signal)}"
    return exited
