"""The host probe sees the host as the job would. It reads small files, and starts no process."""

from envlock.model.readings import MORE_VARIABLES, VARIABLES
from envlock.model.snapshot import Snapshot
from envlock.probes.context import ProbeContext
from envlock.probes.host import job, rdma, resources, system

_READERS = (system.identity, system.read, resources.read, job.read)


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    for read in _READERS:
        snapshot.facts.update(read(context.machine))
    snapshot.facts.update(job.variables(context.machine, context.request.facts))
    snapshot.facts.complete |= {VARIABLES, MORE_VARIABLES}
    rdma.probe(context, snapshot)
