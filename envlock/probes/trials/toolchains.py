"""At `--depth full`, a tiny function is compiled where the run compiles, and a group is formed."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from envlock.knowledge import toolchains as known
from envlock.knowledge import workload
from envlock.model.facts.frameworks import JAX, TORCH, Framework
from envlock.model.facts.host import HOST_NAME
from envlock.model.runs import Place
from envlock.model.snapshot import Snapshot
from envlock.model.trials import Trial
from envlock.probes.context import Changes, ProbeContext
from envlock.probes.host.network import without_addresses
from envlock.probes.isolation import PRIVATE_NCCL, showing_only
from envlock.probes.planner import off_limits
from envlock.probes.target import Target
from envlock.probes.target_search import find_target
from envlock.probes.toolchains import obstacle_in, program_path
from envlock.probes.trials import running
from envlock.probes.trials.running import Job

_SHARE_OF_TIME = 0.75
_MAX_GROUP_SECONDS = 90
_CACHES = """
    TMPDIR TORCHINDUCTOR_CACHE_DIR TRITON_CACHE_DIR TORCH_EXTENSIONS_DIR NUMBA_CACHE_DIR
    CUDA_CACHE_PATH CCACHE_DIR
""".split()  # noqa: SIM905
_LEFT_OUT = """
    MASTER_ADDR MASTER_PORT RANK LOCAL_RANK WORLD_SIZE TRITON_CACHE_MANAGER
    JAX_COMPILATION_CACHE_DIR TORCH_INDUCTOR_INSTALL_GXX TORCH_TRACE TORCH_COMPILE_DEBUG
""".split()  # noqa: SIM905
"""With these, a trial could call another host or write among the job's own files."""
_FIXED = {
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE": "0",
    "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE": "0",
    # One function is not worth a pool of compilers, or precompiled headers.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
_REMOTE_PLATFORMS = ("tpu", "proxy")
"""JAX asks other hosts about these."""
_NOEXEC = "the temporary folder is mounted `noexec`, and TMPDIR names no other"


class _Plan(NamedTuple):
    job: Job
    module: str
    """The job can say nothing of its own unless this module can be imported."""
    framework: Framework | None
    device: workload.Device


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    target, plans = find_target(context), list(_plans(snapshot))
    if target is None:
        return
    first = len(snapshot.trials)
    # Each is owed a result from here on, whatever stops the probe.
    snapshot.trials += [replace(plan.job.trial, detail="it could not be started") for plan in plans]
    deadline = time.monotonic() + context.seconds_left * _SHARE_OF_TIME
    tried: list[Trial] = []
    for number, plan in enumerate(plans):
        limit = (deadline - time.monotonic()) / (len(plans) - number)
        tried += _try(context, snapshot, target, plan, limit)
    snapshot.trials[first:] = tried


def _plans(snapshot: Snapshot) -> Iterator[_Plan]:
    if snapshot.get(TORCH.version) and (use := workload.use_of_groups(snapshot)) != "unused":
        device = workload.device_of(snapshot, TORCH)
        name, backend = ("Gloo", "gloo") if device == "cpu" else ("NCCL", "nccl")
        trial = Trial("group", name, "torch", use, on_gpu=device != "cpu")
        yield _Plan(Job(trial, "groups:form", (backend,)), "torch.distributed", TORCH, device)
    for toolchain in known.TOOLCHAINS:
        if (use := workload.use_of(snapshot, toolchain)) != "unused":
            device, framework = workload.target_of(snapshot, toolchain), toolchain.framework
            trial = Trial("compile", toolchain.name, toolchain.package, use, on_gpu=device != "cpu")
            job = Job(trial, f"compiling:{toolchain.job}", (trial.on_gpu,))
            module = "torch" if toolchain is known.DEEPSPEED else toolchain.package
            yield _Plan(job, module, framework, device)


def _try(
    context: ProbeContext, snapshot: Snapshot, target: Target, plan: _Plan, limit: float
) -> list[Trial]:
    """Give the plan's trial, or none if its package cannot be imported."""
    trial = plan.job.trial
    gpu, reason = _choose_gpu(context, snapshot, plan) if trial.on_gpu else (None, "")
    if reason := reason or _why_pointless(snapshot, plan, gpu):
        return [replace(trial, status="unsupported", detail=reason)]
    scratch = context.scratch_folder()
    if trial.kind == "group":
        limit = min(limit, _MAX_GROUP_SECONDS)
    elif plan.framework is TORCH and obstacle_in(scratch) == "noexec":
        return [replace(trial, detail=_NOEXEC)]
    changes = {"PATH": program_path(context, target), **_environment(snapshot, scratch, gpu)}
    if plan.framework is JAX and gpu is None and not workload.variable(snapshot, "JAX_PLATFORMS"):
        changes["JAX_PLATFORMS"] = "cpu"
    loading = Job(Trial("import", f"import {plan.module}"), "compiling:load", (plan.module,))
    loaded, result = running.run(context, target, [loading, plan.job], changes, limit)
    if loaded.is_fault:
        return []
    return [replace(result, detail=without_addresses(result.detail, snapshot.get(HOST_NAME) or ""))]


def _choose_gpu(context: ProbeContext, snapshot: Snapshot, plan: _Plan) -> tuple[int | None, str]:
    """Give the first GPU that may be touched, or the reason that there is none."""
    reason = "it needs a GPU"
    for position in workload.gpus_for(snapshot, plan.framework):
        skip = off_limits(context, snapshot, Place(TORCH.name, position).ref)
        if skip is None:
            return position, ""
        reason = skip.reason
    return None, reason


def _why_pointless(snapshot: Snapshot, plan: _Plan, gpu: int | None) -> str:
    if plan.framework is None:
        return ""
    place = Place(plan.framework.name, gpu)
    if any(run.is_fault and run.place == place for run in snapshot.kernels):
        return f"{plan.framework.name}'s own kernels failed first"
    platforms = (workload.variable(snapshot, "JAX_PLATFORMS") or "").split(",")
    if plan.framework is JAX and set(platforms) & set(_REMOTE_PLATFORMS):
        return "JAX_PLATFORMS names a platform that envlock does not start"
    return ""


def _environment(snapshot: Snapshot, scratch: Path, gpu: int | None) -> Changes:
    changes = {**dict.fromkeys(_LEFT_OUT), **dict.fromkeys(_CACHES, str(scratch)), **_FIXED}
    return changes | PRIVATE_NCCL | showing_only(snapshot, [] if gpu is None else [gpu])
