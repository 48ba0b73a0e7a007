"""These rules judge the limits that `ulimit` sets. An ordinary machine meets them all."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from envlock.knowledge.workload import device_of, gpus_for, import_of
from envlock.model.facts import Scope, host
from envlock.model.facts.driver import CUDA_OUT_OF_MEMORY, DRIVER_CUDA_STATUS
from envlock.model.facts.frameworks import FRAMEWORKS
from envlock.model.facts.gpu import GPU_MEMORY
from envlock.model.finding_kinds import LIMIT_TOO_LOW
from envlock.model.findings import EVERYTHING, Finding, Severity, Undetermined
from envlock.model.needs import Needs
from envlock.model.runs import Cause
from envlock.model.snapshot import Snapshot
from envlock.model.values import format_size
from envlock.rules.analysis.builds import has_nccl, has_torch
from envlock.rules.analysis.settings import turns_off_infiniband
from envlock.rules.evaluate import is_constrained
from envlock.rules.topics import GPUS

_USUAL_OPEN_FILES = 1024
_TIGHT_OPEN_FILES = 128
"""Each worker takes three descriptors, and a large machine has some dozens at once."""
_MIN_LOCKED = 128 * 2**20
"""The minimum is above the defaults of 64 KiB, 8 MiB and 64 MiB, too small for NCCL's buffers."""
_MIN_ADDRESSES_FOR_CUDA = 8 * 2**30
"""Importing PyTorch for CUDA maps 3 GiB, before the driver or any tensor takes its share."""


class _Limit(NamedTuple):
    option: str
    name: str
    """limits.conf and Docker call the limit by this name."""
    what: str
    tight: int
    """Sound drivers and compilers fail below this size."""
    on_memory: bool = False


_LIMITS = {
    host.LIMIT_ADDRESS_SPACE: _Limit("-v", "as", "of address space", host.TIGHT_MEMORY_LIMIT, True),
    host.LIMIT_DATA_SIZE: _Limit("-d", "data", "of data", host.TIGHT_MEMORY_LIMIT, True),
    host.LIMIT_STACK_SIZE: _Limit("-s", "stack", "of stack", 2**20),
    host.LIMIT_FILE_SIZE: _Limit("-f", "fsize", "in any one file", 16 * 2**20),
}


def tight_limits(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """A limit that makes a sound driver fail takes the blame for it."""
    failed = (
        snapshot.failures
        or snapshot.unreached()
        or any(run.status == "failed" for run in snapshot.kernels)
        or any(vendor.state not in ("ok", "empty") for vendor in snapshot.opencl_vendors)
    )
    refused = _was_refused(snapshot)
    trains = snapshot.gpus or snapshot.hidden_gpus or needs.gpus or has_torch(snapshot)
    for fact, limit in _LIMITS.items():
        size = snapshot.get(fact)
        if size is None or not (size < limit.tight or (refused and limit.on_memory)):
            continue
        otherwise = _raising(snapshot, limit.name, "-1")
        yield LIMIT_TOO_LOW.finding(
            Severity.WARNING
            if failed or refused or (trains and limit.on_memory)
            else Severity.NOTE,
            f"`ulimit {limit.option}` limits each process to {format_size(size)} {limit.what}",
            about=EVERYTHING if size < limit.tight else GPUS,
            evidence=["drivers, compilers and frameworks need more, and fail when it is refused"],
            fix=f"run `ulimit {limit.option} unlimited`; if that is refused, {otherwise}",
            variant=fact.name,
        )


def _was_refused(snapshot: Snapshot) -> bool:
    """CUDA reserves far more addresses than it uses, so a generous limit can stop it too."""
    return snapshot.get(DRIVER_CUDA_STATUS) == CUDA_OUT_OF_MEMORY or any(
        run.cause == Cause.NO_MEMORY and run.place.ref.scope is Scope.GPU
        for run in snapshot.kernels
    )


def few_addresses(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """CUDA maps a GPU's memory into the process, so a limit that let small kernels run can bite."""
    limit, script = snapshot.get(host.LIMIT_ADDRESS_SPACE), snapshot.script
    if limit is None or limit < host.TIGHT_MEMORY_LIMIT or _was_refused(snapshot):
        return
    builds = [f for f in FRAMEWORKS if snapshot.get(f.cuda) and device_of(snapshot, f) != "cpu"]
    gpus = [snapshot.gpus[position] for position in gpus_for(snapshot, None)]
    memory = max((gpu.get(GPU_MEMORY) or 0 for gpu in gpus), default=0)
    if not builds or limit >= max(memory, _MIN_ADDRESSES_FOR_CUDA):
        return
    is_used = script is not None and any(import_of(script, f.name) != "unused" for f in builds)
    is_tight = script is None and limit < _MIN_ADDRESSES_FOR_CUDA
    evidence = ["what CUDA allocates on a GPU counts against it, and fails as `out of memory`"]
    evidence += [f"the GPU has {format_size(memory)}"] if memory else []
    evidence += [] if gpus else ["Slurm passes the limits of this shell on to the job"]
    otherwise = _raising(snapshot, "as", "-1")
    yield LIMIT_TOO_LOW.finding(
        Severity.WARNING if gpus and (is_used or is_tight) else Severity.NOTE,
        f"`ulimit -v` limits each process to {format_size(limit)} of address space",
        about=GPUS,
        evidence=evidence,
        fix=f"run `ulimit -v unlimited`; if that is refused, {otherwise}",
        variant=host.LIMIT_ADDRESS_SPACE.name,
    )


def few_open_files(snapshot: Snapshot, needs: Needs) -> Iterator[Finding | Undetermined]:
    limit = snapshot.get(host.LIMIT_OPEN_FILES)
    if limit is not None and limit < _TIGHT_OPEN_FILES and snapshot.failures:
        finding = _too_few_files(snapshot, limit, "envlock's own probes ran out of them")
        yield replace(finding, about=EVERYTHING)
        yield Undetermined("the machine was not checked in full", finding.summary, finding.fix)
        return
    if limit is None or is_constrained(needs, host.LIMIT_OPEN_FILES):
        return
    # macOS starts at 256, and PyTorch does not share tensors through descriptors there.
    if limit >= _USUAL_OPEN_FILES or snapshot.get(host.OS_SYSTEM) != "linux":
        return
    if has_torch(snapshot):
        why = "PyTorch's data loaders keep one open for each tensor on its way"
    elif any(store.kind == "leveldb" for store in snapshot.data):
        why = "LevelDB keeps up to 1,000 tables open"
    else:
        return
    yield _too_few_files(snapshot, limit, why)


def _too_few_files(snapshot: Snapshot, limit: int, why: str) -> Finding:
    most = snapshot.get(host.LIMIT_OPEN_FILES_MAX)
    fix = f"ulimit -n {min(most or 65536, 65536)}"
    if most is not None and most < _USUAL_OPEN_FILES:
        fix = _raising(snapshot, "nofile", "65536")
    return LIMIT_TOO_LOW.finding(
        Severity.WARNING,
        f"a process may have only {limit:,} files open",
        about="limit:open-files",
        evidence=[f"the usual limit is {_USUAL_OPEN_FILES:,} or more", why],
        fix=fix,
    )


def little_locked_memory(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    limit = snapshot.get(host.LIMIT_LOCKED_MEMORY)
    if limit is None or is_constrained(needs, host.LIMIT_LOCKED_MEMORY):
        return
    linked = snapshot.get(host.INFINIBAND_PORTS_UP) and not turns_off_infiniband(snapshot)
    if limit < _MIN_LOCKED and linked and snapshot.gpus and has_nccl(snapshot):
        otherwise = _raising(snapshot, "memlock", "-1")
        yield LIMIT_TOO_LOW.finding(
            Severity.WARNING,
            f"a process may lock only {format_size(limit)} of memory",
            about="limit:locked-memory",
            evidence=["NCCL locks its buffers to send them over InfiniBand, which is up here"],
            fix=f"run `ulimit -l unlimited`; if that is refused, {otherwise}",
        )


def _raising(snapshot: Snapshot, limit: str, value: str) -> str:
    # Docker refuses to set the limit on address space, and never sets one itself.
    if snapshot.get(host.OS_CONTAINER) in ("docker", "podman") and limit != "as":
        return f"start the container with `--ulimit {limit}={value}`"
    return f"have `* - {limit} {value}` added to /etc/security/limits.conf, and log in again"


RULES = (tight_limits, few_addresses, few_open_files, little_locked_memory)
