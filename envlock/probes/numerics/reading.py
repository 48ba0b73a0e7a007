"""The records that a suite sends from the target Python become fingerprints."""

from dataclasses import replace

from envlock.model.numerics import Fingerprint, Operation
from envlock.model.runs import Cause, Skip
from envlock.probes.children import Child
from envlock.probes.context import ProbeContext, Progress
from envlock.probes.stack_script import NUMERICS_MARK


def read(
    context: ProbeContext, child: Child, framework: str, devices: list[int | None]
) -> list[Fingerprint]:
    """Follow a child until it has done each device, or has stopped."""
    found = {device: Fingerprint(framework, device) for device in devices}
    pending, step = list(devices), ""
    for device, kind, *values in child.json_records(NUMERICS_MARK):
        current = found[device]
        if kind == "starting":
            step = values[0]
            context.progress(Progress(f"{framework}: {step}"))
        elif kind == "result":
            result = Operation(step, "ok", values[0], tuple(values[1]))
            found[device] = replace(current, operations=(*current.operations, result))
        elif kind == "failed":
            failed = Operation(step, "failed", detail=values[0])
            found[device] = replace(current, operations=(*current.operations, failed))
        else:
            is_whole = kind == "ended"
            found[device] = (
                replace(current, settings=values[0])
                if is_whole
                else skipped(current, Skip(Cause.BROKEN, values[0]))
            )
            pending.remove(device)
            if not pending:
                break
    if pending:
        skip = _why_stopped(child, framework, step)
        found |= {device: skipped(found[device], skip) for device in pending}
    return list(found.values())


def skipped(fingerprint: Fingerprint, skip: Skip) -> Fingerprint:
    return replace(fingerprint, cause=skip.cause, detail=skip.reason)


def _why_stopped(child: Child, framework: str, step: str) -> Skip:
    failure = child.failure(framework)
    if not failure.proves_fault:
        return failure.skip
    return Skip(Cause.BROKEN, f"in {step}, {failure.detail}" if step else failure.detail)
