"""The packages probe has a worker scan the packages and follow the script."""

from envlock.model.errors import InputError
from envlock.model.script import Script
from envlock.model.snapshot import Snapshot
from envlock.probes.context import ProbeContext
from envlock.probes.target_search import find_target


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    target = None if context.request.depth == "facts" else find_target(context)
    if not (target and target.version and target.version.major >= 3):
        return
    # Tens of thousands of small calls would each wait for this process's other threads.
    scan = "envlock.probes.packages.scan:run"
    worker = context.worker("packages", scan, context.request, target, context.machine)
    for record in worker:
        if isinstance(record, InputError):
            raise record
        if isinstance(record, Script):
            snapshot.scripts.append(record)
        else:
            snapshot.package_scans.append(record)
    if worker.failure:
        snapshot.failures.append(worker.failure)
