"""Jobs run here in the target Python, with the run's own variables, and become `Trial` records."""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from envlock.model.trials import Trial
from envlock.probes.children import Child, crash
from envlock.probes.context import SEARCH_PATHS, Changes, ProbeContext, Progress
from envlock.probes.target import Target
from envlock.probes.trials import driver_script

_JOBS = Path(os.path.realpath(__file__)).with_name("jobs")
_MAX_CRASHES = 3


class Job(NamedTuple):
    trial: Trial
    function: str
    """The function is named as `FILE:NAME`, for a file in `jobs/`."""
    arguments: tuple[object, ...] = ()
    """The arguments must be fit for JSON."""


def run(
    context: ProbeContext, target: Target, jobs: Sequence[Job], env: Changes, limit: float
) -> list[Trial]:
    """Run jobs in order in one process, for `limit` seconds. After a crash, a new one goes on."""
    done: dict[int, Trial] = {}
    deadline, reason = time.monotonic() + limit, "too many others crashed first"
    for _ in range(_MAX_CRASHES):
        if len(done) == len(jobs):
            break
        # Those that passed run again, since the later ones may rely on what they loaded.
        wanted = {n: job for n, job in enumerate(jobs) if n not in done or done[n].status == "ok"}
        child = _start(context, target, wanted, env, deadline - time.monotonic())
        current = _follow(context, child, jobs, done)
        if len(done) < len(jobs):
            done[current] = _stopped(jobs[current].trial, child)
        child.end()
        if child.timed_out:
            reason = "time ran out before it"
            break
    return [done.get(n) or replace(job.trial, detail=reason) for n, job in enumerate(jobs)]


def _start(
    context: ProbeContext, target: Target, jobs: dict[int, Job], env: Changes, limit: float
) -> Child:
    listed = []
    for number, job in jobs.items():
        file, _, name = job.function.partition(":")
        listed.append([number, str(_JOBS / f"{file}.py"), name, job.arguments])
    # This depth may run the project's code, so each package loads what it would in the run.
    own = {name: context.machine.environ.get(name) for name in SEARCH_PATHS}
    argv = [str(target.python), "-B", os.path.realpath(driver_script.__file__)]
    child = context.start(argv, env={**own, "PYTHONINSPECT": None, **env}, limit=limit)
    child.write(json.dumps({"jobs": listed, "first": [], "script": ""}).encode(), close=True)
    return child


def _follow(
    context: ProbeContext, child: Child, jobs: Sequence[Job], done: dict[int, Trial]
) -> int:
    """Record the results as they come, and return the job that was started last."""
    mark = driver_script.MARK.encode()
    current = next(n for n in range(len(jobs)) if n not in done)
    for line in child.lines():
        if not (line.startswith(mark) and line.endswith(b"\n")):
            continue
        current, status, causes = json.loads(line[len(mark) :])
        if status == "starting":
            context.progress(Progress(jobs[current].trial.name))
        else:
            done[current] = _ended(replace(jobs[current].trial, status=status), causes)
            if len(done) == len(jobs):
                break
    return current


def _ended(trial: Trial, causes: list[dict[str, Any]]) -> Trial:
    if not causes:
        return trial
    return replace(trial, error=causes[-1]["type"], detail=" ".join(causes[-1]["message"].split()))


def _stopped(trial: Trial, child: Child) -> Trial:
    if child.timed_out:
        return replace(trial, detail="it did not end in time")
    failure = crash(trial.name, child.wait(), child.stderr)
    status = "crashed" if failure.proves_fault else "unfinished"
    return replace(trial, status=status, detail=failure.detail)  # type: ignore[arg-type]
