"""Jobs run here in the target Python, with the run's own variables, and become `Trial` records."""

import json
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from envlock.model.trials import Trial
from envlock.probes.children import Child
from envlock.probes.context import Changes, ProbeContext, Progress
from envlock.probes.target import Target
from envlock.probes.trials import driver_script

_JOBS = Path(os.path.realpath(__file__)).with_name("jobs")
_MAX_PROCESSES = 6
_HEAD_LENGTH, _TAIL_LENGTH = 400, 200

Causes = list[dict[str, Any]]
"""The script describes an exception, and then those that led to it."""


class Job(NamedTuple):
    trial: Trial
    function: str
    """The function is named as `FILE:NAME`, for a file in `jobs/`."""
    arguments: tuple[object, ...] = ()
    """The arguments must be fit for JSON."""


def run(
    context: ProbeContext,
    target: Target,
    jobs: Sequence[Job],
    env: Changes,
    limit: float,
    first: Sequence[str] = (),
    blame: Callable[[Trial, Causes], Trial] = lambda trial, causes: trial,
) -> list[Trial]:
    """Run jobs in order for `limit` seconds, with the `first` folders ahead of the path.

    They share a process until one fails, since that leaves modules half imported.
    """
    done: dict[int, Trial] = {}
    deadline, reason = time.monotonic() + limit, "too many others failed first"
    for _ in range(_MAX_PROCESSES):
        if len(done) == len(jobs):
            break
        # Those that passed run again, since the later ones may rely on what they loaded.
        wanted = {n: job for n, job in enumerate(jobs) if n not in done or done[n].status == "ok"}
        child = _start(context, target, wanted, env, first, deadline - time.monotonic())
        current, has_ended = min(wanted), False
        for current, status, causes in child.json_records(driver_script.MARK):
            trial = replace(jobs[current].trial, status=status)
            has_ended = status == "failed" or (status != "starting" and current == max(wanted))
            if status == "starting":
                context.progress(Progress(trial.name))
            else:
                done[current] = _ended(trial, causes, blame)
            if has_ended:
                break
        if not has_ended:
            done[current] = _stopped(jobs[current].trial, child)
        child.end()
        if child.timed_out:
            reason = "time ran out before it"
            break
        done |= _skipped_after(done[current], jobs, done)
    return [done.get(n) or replace(job.trial, detail=reason) for n, job in enumerate(jobs)]


def _start(
    context: ProbeContext,
    target: Target,
    jobs: dict[int, Job],
    env: Changes,
    first: Sequence[str],
    limit: float,
) -> Child:
    listed = []
    for number, job in jobs.items():
        file, _, name = job.function.partition(":")
        listed.append([number, str(_JOBS / f"{file}.py"), name, job.arguments])
    child = context.script(target.python, driver_script.__file__, env=env, limit=limit)
    entry = context.request.entry
    plan = {"jobs": listed, "first": first, "script": entry.path if entry else ""}
    child.write(json.dumps(plan).encode(), close=True)
    return child


def _ended(trial: Trial, causes: Causes, blame: Callable[[Trial, Causes], Trial]) -> Trial:
    """Take the first exception that Python itself raised about a module, or else the earliest."""
    if not causes:
        return trial
    position = next((n for n, cause in enumerate(causes) if cause["module"]), len(causes) - 1)
    cause = causes[position]
    detail = " ".join(cause["message"].split())
    if len(detail) > _HEAD_LENGTH + _TAIL_LENGTH:
        # A compiler's output ends with what matters.
        detail = f"{detail[:_HEAD_LENGTH]} ... {detail[-_TAIL_LENGTH:]}"
    trial = replace(trial, error=cause["type"], detail=detail)
    return blame(trial, causes[position::-1]) if trial.is_fault else trial


def _skipped_after(last: Trial, jobs: Sequence[Job], done: dict[int, Trial]) -> dict[int, Trial]:
    """Leave out a package's other jobs once its import has failed, as each would fail alike."""
    is_only_a_name = last.lacks and not last.raised_by
    if not (last.is_fault and last.kind == "import" and last.package) or is_only_a_name:
        return {}
    alike = (n for n, job in enumerate(jobs) if n not in done and job.trial.package == last.package)
    return {n: replace(jobs[n].trial, detail=f"`{last.name}` failed first") for n in alike}


def _stopped(trial: Trial, child: Child) -> Trial:
    if child.timed_out:
        return replace(trial, detail="it did not end in time")
    failure = child.failure(trial.name)
    status = "crashed" if failure.proves_fault else "unfinished"
    return replace(trial, status=status, detail=failure.detail, signal=failure.signal)  # type: ignore[arg-type]
