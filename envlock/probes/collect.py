"""The collector runs every probe, at once where they are independent, and joins the results."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from envlock.model.facts.host import LIMIT_OPEN_FILES, LIMIT_OPEN_FILES_MAX
from envlock.model.request import Request
from envlock.model.runs import ProbeFailure
from envlock.model.snapshot import Snapshot
from envlock.probes.children import WaitingFork, timeout
from envlock.probes.context import ProbeContext, Progress
from envlock.probes.threads import economize_on_threads, in_parallel

Probe = Callable[[ProbeContext, Snapshot], None]
"""A probe fills a snapshot of its own as it goes."""

_HEAD_START_SECONDS = 0.1
"""The first two subjects' workers take longest, and the others' imports would delay their start."""
_MIN_OPEN_FILES = 32
_GRACE_SECONDS = 0.5
"""A probe gets this long past the deadline to record which of its workers did not answer."""


def _probes(request: Request) -> Iterator[tuple[str, Probe]]:
    """Yield each subject with its probe, which starts while the later ones are being imported.

    One thread imports them all: two that import a package and one of its modules can deadlock.
    """
    from envlock.probes import devices

    yield "devices", devices.probe
    from envlock.probes.packages import probe as packages

    yield "packages", packages.probe
    if not request.is_for_plan:
        from envlock.probes import data

        yield "data", data.probe
    from envlock.probes import host, python, tools

    yield "host", host.probe
    yield "tools", tools.probe
    yield "python", python.probe
    if request.is_for_plan:
        return
    from envlock.probes import builds

    yield "builds", builds.probe
    from envlock.probes import run_setup

    yield "toolchains", run_setup.probe


def forks_for(request: Request, *, may_fork: bool) -> AbstractContextManager[list[WaitingFork]]:
    """Fork a worker for each subject that is sure to need one. No thread may have started."""
    if sys.platform == "linux" and may_fork:
        # The forks inherit what the first probe imports, which it needs before any worker starts.
        from envlock.probes import data, devices, forks  # noqa: F401

        needed = [*_starts_early(request).values(), data.needs_worker(request)]
        return forks.waiting_forks(sum(needed))
    return nullcontext([])


def _starts_early(request: Request) -> dict[str, bool]:
    return {"packages": request.depth != "facts", "devices": "gpu" not in request.skip}


def collect(
    request: Request,
    on_progress: Callable[[Progress], None] | None = None,
    meanwhile: Callable[[], object] = lambda: None,
    forks: list[WaitingFork] | None = None,
) -> Snapshot:
    """Probe this machine. The caller's `meanwhile` runs while the workers are awaited."""
    if starved := _without_descriptors():
        return starved
    economize_on_threads()
    context = ProbeContext(request, on_progress=on_progress, forks=forks)
    parts: dict[str, Snapshot] = {}
    is_early = _starts_early(request)

    def jobs() -> Iterator[Callable[[], None]]:
        for subject, probe in _probes(request):
            parts[subject] = Snapshot()
            yield partial(_run, subject, probe, context, parts[subject])
            if is_early.get(subject):
                context.under_way.wait(_HEAD_START_SECONDS)
                context.under_way.clear()
        meanwhile()

    try:
        ended = in_parallel(jobs(), context.deadline + _GRACE_SECONDS)
        snapshot = Snapshot(taken=int(time.time()))
        for (subject, part), in_time in zip(parts.items(), ended, strict=True):
            snapshot.merge(part)
            if not in_time:
                snapshot.failures.append(timeout(subject))
        if request.depth == "full":
            from envlock.probes import stack
            from envlock.probes.trials import imports, toolchains

            # The user's own stack runs last, when envlock's workers have left the devices.
            _run("stack", stack.probe, context, snapshot)
            _run("imports", imports.probe, context, snapshot)
            _run("toolchains", toolchains.probe, context, snapshot)
            if snapshot.rdma_ports:
                from envlock.probes.host import rdma

                # An adapter whose firmware hangs does not answer for its counters.
                again = partial(rdma.read_again, context, snapshot)
                in_parallel([again], context.deadline + _GRACE_SECONDS)
        return snapshot
    finally:
        context.close()


def _without_descriptors() -> Snapshot | None:
    """Probe nothing under so low a limit that a file which is there would seem to be absent."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _MIN_OPEN_FILES:
            failure = ProbeFailure("host", "error", detail="too few files may be open")
            snapshot = Snapshot(failures=[failure], taken=int(time.time()))
            snapshot.facts[LIMIT_OPEN_FILES] = soft
            snapshot.facts[LIMIT_OPEN_FILES_MAX] = None if hard == resource.RLIM_INFINITY else hard
            return snapshot
    return None


def _run(subject: str, probe: Probe, context: ProbeContext, snapshot: Snapshot) -> None:
    try:
        probe(context, snapshot)
    except (OSError, MemoryError) as error:
        detail = str(error) or "it ran out of memory"
        snapshot.failures.append(ProbeFailure(subject, "error", detail=detail))
