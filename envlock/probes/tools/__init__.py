"""Toolkits, compilers, MATLAB and Octave."""

from __future__ import annotations

from envlock.model.facts.tools import MATLAB_RELEASE, ROCM_VERSION, TOOLKIT_VERSION
from envlock.model.snapshot import Snapshot
from envlock.probes.context import ProbeContext
from envlock.probes.tools import matlab, programs, toolkits


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    machine = context.machine
    for fact, installs in (
        (TOOLKIT_VERSION, toolkits.cuda(context)),
        (ROCM_VERSION, toolkits.rocm(machine)),
        (MATLAB_RELEASE, matlab.installations(machine)),
    ):
        snapshot.installs += installs
        active = next((install for install in installs if install.active), None)
        if active is None:
            reading = fact.absent()
        elif active.version:
            reading = fact.known(fact.kind.read(active.version))  # type: ignore[arg-type]
        else:
            reading = fact.unknown(f"{active.path} does not state its version")
        snapshot.facts.update([reading])
    snapshot.facts.update([programs.gcc(context)])
    snapshot.facts.update([programs.octave(context)])
