"""A run's toolchains and settings, probed and judged with a script record written by hand."""

import subprocess

from envlock.model.request import Request
from envlock.model.script import Script
from envlock.probes import frameworks, host, python, run_setup
from envlock.probes.context import ProbeContext
from envlock.probes.machine import Machine
from envlock.probes.trials import toolchains
from envlock.rules.judge import judge
from tests.support.command import environment
from tests.support.snapshots import needing, snapshot_of

IDS = ("compiler-missing", "setting-invalid", "interconnect-broken")


def script(*calls, uses=("torch",), **others):
    return Script("train.py", uses=uses, calls=calls, **others)


def probed(target, script=None, env=None, *, gpus=(), depth="kernels", timeout=280, root=None):
    snapshot = snapshot_of(gpus=gpus, scripts=[script] if script else [])
    request = Request(depth=depth, python=str(target), timeout=timeout)
    context = ProbeContext(request, Machine(root, environment(env)))
    try:
        for probe in (host, python, frameworks, run_setup):
            probe.probe(context, snapshot)
        if depth == "full":
            toolchains.probe(context, snapshot)
    finally:
        context.close()
    return snapshot


def findings(snapshot, needs=None):
    return [found for found in judge(snapshot, needs or needing()).findings if found.id in IDS]


def really_runs(target, code, env=None, prefix=()):
    """Say whether the real library gets through this code."""
    command = [*prefix, str(target), "-B", "-c", code]
    return subprocess.run(command, env=environment(env), capture_output=True).returncode == 0
