"""The probe records the run's settings, and what its libraries would not find once it starts."""

from dataclasses import replace

from envlock.knowledge.variables import GLOO_INTERFACE, JUDGED, NCCL_INTERFACE
from envlock.model.facts.host import HOST_NAME
from envlock.model.readings import Readings
from envlock.model.run_setup import RunSetup
from envlock.model.snapshot import Snapshot
from envlock.probes.context import ProbeContext
from envlock.probes.host import network, system
from envlock.probes.machine import Machine
from envlock.probes.target_search import find_target


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    machine = context.machine
    setup = _settings(machine)
    scans = context.request.depth != "facts" and machine.system == "linux"
    if scans and (target := find_target(context)) and target.version:
        from envlock.probes import toolchains

        names, lacks = toolchains.examine(context, target)
        setup = replace(setup, toolchains=names, lacks=lacks)
    if setup != RunSetup():
        snapshot.run_setups.append(setup)


def _settings(machine: Machine) -> RunSetup:
    variables = {name: machine.environ[name] for name in JUDGED if name in machine.environ}
    chosen = variables.keys() & {NCCL_INTERFACE, GLOO_INTERFACE}
    if not chosen:
        return RunSetup(variables)
    names = network.interfaces()
    unmatched = () if names is None else network.unmatched(variables, names)
    host = Readings.of(system.identity(machine)).get(HOST_NAME) or ""
    hidden = {name: network.without_addresses(variables[name], host) for name in chosen}
    listed = tuple(network.without_addresses(name, host) for name in names or () if unmatched)
    return RunSetup(variables | hidden, unmatched=unmatched, interfaces=listed)
