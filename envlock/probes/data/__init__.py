"""The data probe checks `[[data]]` paths. Only workers touch them, as any may be a dead mount."""

from envlock.model.request import Request
from envlock.model.snapshot import Snapshot
from envlock.probes.context import ProbeContext


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    if needs_worker(context.request):
        from envlock.probes.data.runner import check_paths

        snapshot.data += check_paths(context)
    elif context.request.data:
        snapshot.not_run["data"] = _why_skipped(context.request)


def needs_worker(request: Request) -> bool:
    return bool(request.data) and not _why_skipped(request)


def _why_skipped(request: Request) -> str:
    if "data" in request.skip:
        return "--skip data"
    return "the reporter opens no data" if request.is_bare else ""
