"""The data probe checks `[[data]]` paths. Only workers touch them, as any may be a dead mount."""

from envlock.model.snapshot import Snapshot
from envlock.probes.context import ProbeContext


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    if not context.request.data:
        return
    if "data" in context.request.skip:
        snapshot.not_run["data"] = "--skip data"
        return
    if context.request.is_bare:
        snapshot.not_run["data"] = "the reporter opens no data"
        return
    from envlock.probes.data.runner import check_paths

    snapshot.data += check_paths(context)
