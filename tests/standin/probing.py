"""The GPU probe and the rules alone, which is quicker than a whole `envlock check`."""

from dataclasses import replace

from envlock.model.request import DeviceChoice, Request
from envlock.model.snapshot import Snapshot
from envlock.probes import devices, host
from envlock.probes.context import ProbeContext
from envlock.probes.machine import Machine
from envlock.rules.judge import judge
from tests.support.command import environment
from tests.support.snapshots import needing


def probed(env=None, *, depth="kernels", timeout=90, device=None, root=None, system="linux"):
    """A snapshot of the GPUs, and of the host too unless `root` stands for the machine."""
    choice = DeviceChoice.parse(device) if device else DeviceChoice()
    machine = Machine(root, environment(env), system)
    context, snapshot = ProbeContext(Request(depth, timeout, device=choice), machine), Snapshot()
    try:
        if root is None:
            host.probe(context, snapshot)
        devices.probe_gpus(context, snapshot)
    finally:
        context.close()
    return snapshot


def judged(snapshot, *requirements, device=None):
    choice = DeviceChoice.parse(device) if device else DeviceChoice()
    return judge(snapshot, replace(needing(*requirements), device=choice))


def column(gpus, name):
    """One fact of each GPU, as JSON has it."""
    return [gpu.encode()[0].get(name) for gpu in gpus]


def statuses(snapshot, *, untried=False):
    """For each GPU's position, its kernels' statuses by name: the tried ones', or the others'."""
    runs = [run for run in snapshot.kernels if run.is_untried == untried]
    positions = range(len(snapshot.gpus))
    return [{run.name: run.status for run in runs if run.device == n} for n in positions]
