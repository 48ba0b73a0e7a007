"""Run every probe, at once where they are independent, and join what they find."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator

from envlock.model.request import Request
from envlock.model.runs import ProbeFailure
from envlock.model.snapshot import Snapshot
from envlock.probes.children import economize_on_threads
from envlock.probes.context import ProbeContext, Progress, in_parallel

# Each names a module with `probe(context, snapshot)`, which fills a snapshot of its own as it goes.
SUBJECTS = ("devices", "data", "host", "tools", "python", "builds")
_HEAD_START_SECONDS = 0.1
"""The devices' worker takes longest, and the other subjects' imports would delay its start."""
_GRACE_SECONDS = 0.5
"""Past the deadline, for a probe to record which of its workers did not answer."""


def collect(
    request: Request,
    on_progress: Callable[[Progress], None] | None = None,
    meanwhile: Callable[[], object] = lambda: None,
) -> Snapshot:
    """`meanwhile` is the caller's own work, to be done while the workers are awaited."""
    economize_on_threads()
    context = ProbeContext(request, on_progress=on_progress)
    parts = {subject: Snapshot() for subject in SUBJECTS}

    def jobs() -> Iterator[Callable[[], None]]:
        for subject, part in parts.items():
            yield _job(subject, context, part)
            if subject == "devices" and "gpu" not in request.skip:
                context.under_way.wait(_HEAD_START_SECONDS)
        meanwhile()

    try:
        ended = in_parallel(jobs(), context.deadline + _GRACE_SECONDS)
        snapshot = Snapshot()
        for (subject, part), in_time in zip(parts.items(), ended, strict=True):
            snapshot.merge(part)
            if not in_time:
                detail = "it did not answer in time"
                snapshot.failures.append(ProbeFailure(subject, "timeout", detail=detail))
        if request.depth == "full":
            # The user's own stack runs last, when envlock's workers have left the devices.
            _job("stack", context, snapshot)()
        return snapshot
    finally:
        context.close()


def _job(subject: str, context: ProbeContext, snapshot: Snapshot) -> Callable[[], None]:
    # Imported in this thread: two that import a package and one of its modules can deadlock.
    module = importlib.import_module(f"envlock.probes.{subject}")

    def probe() -> None:
        try:
            module.probe(context, snapshot)
        except (OSError, MemoryError) as error:
            detail = str(error) or "it ran out of memory"
            snapshot.failures.append(ProbeFailure(subject, "error", detail=detail))

    return probe
