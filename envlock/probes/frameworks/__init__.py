"""PyTorch, TensorFlow, JAX, CuPy and their extensions, read from disk and never imported."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

from envlock.model.facts import Reading
from envlock.model.facts.frameworks import CUPY, JAX, TENSORFLOW, TORCH, Framework
from envlock.model.snapshot import Snapshot
from envlock.probes.context import ProbeContext
from envlock.probes.frameworks import cupy, extensions, jax, pytorch, tensorflow
from envlock.probes.frameworks.installed import Installed, find_package
from envlock.probes.loader.host import Host
from envlock.probes.target import Target, find_target

_READERS: dict[Framework, Callable[[Target, Path], Installed]] = {
    TORCH: pytorch.read,
    TENSORFLOW: tensorflow.read,
    JAX: jax.read,
    CUPY: cupy.read,
}


def probe(context: ProbeContext, snapshot: Snapshot) -> dict[str, Host]:
    """Returns, for each framework, what it has loaded by the time that its GPU code is."""
    target = find_target(context)
    hosts = {}
    for framework, read in _READERS.items():
        if target and not target.path:
            facts = (
                fact.unknown("the Python's packages cannot be listed") for fact in framework.facts
            )
            snapshot.facts.update(facts)
        elif target and (folder := find_package(target, framework.name)):
            installed = read(target, folder)
            snapshot.facts.update(_readings(framework, installed))
            snapshot.binaries += [installed.binary] if installed.binary else []
            hosts[framework.name] = installed.host
        else:
            snapshot.facts.update(fact.absent() for fact in framework.facts)
    if target and hosts:
        snapshot.binaries += extensions.read(target, snapshot, context.machine.environ)
    return hosts


def _readings(framework: Framework, installed: Installed) -> Iterator[Reading]:
    yield Reading(framework.version.name, installed.version)
    yield Reading(framework.cuda.name, installed.cuda)
    yield Reading(framework.hip.name, installed.hip)
    yield Reading(framework.archs.name, installed.archs)
    yield Reading(framework.cudnn.name, installed.cudnn)
    yield Reading(framework.nccl.name, installed.nccl)
