"""GPUs and OpenCL are probed at once, in such an order that a card has one worker at a time."""

import threading

from envlock.model.backends import BACKENDS, CUDA
from envlock.model.facts.opencl import OPENCL_COUNT
from envlock.model.runs import TIMED_OUT, Place
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.probes import gpus, planner, runner
from envlock.probes.context import ProbeContext
from envlock.probes.opencl import devices as opencl
from envlock.probes.threads import in_parallel


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    if "gpu" in context.request.skip:
        snapshot.not_run["gpu"] = "left out by `--skip gpu`"
        return
    request = context.request
    if request.is_for_plan and request.depth == "facts" and not request.uses_opencl:
        probe_gpus(context, snapshot)
        return
    if request.is_bare:
        _list_only(context, snapshot)
        return
    gpus_done = threading.Event()

    def gpus_first() -> None:
        try:
            probe_gpus(context, snapshot)
        finally:
            gpus_done.set()

    def then_opencl() -> None:
        opencl.probe(context, snapshot, lambda: gpus_done.wait(context.seconds_left))

    # The collector keeps the deadline, and reports a probe that is stuck.
    in_parallel([gpus_first, then_opencl], deadline=None)
    if context.request.depth != "facts":
        _fall_back(context, snapshot)
    snapshot.kernels.sort(key=lambda run: (run.backend, run.device or 0))
    snapshot.plan.sort(key=lambda plan: (plan.backend, plan.device or 0))


def probe_gpus(context: ProbeContext, snapshot: Snapshot) -> None:
    if context.request.depth == "facts":
        end_watch = gpus.probe(context, snapshot)
        end_watch()
        return
    # CUDA's worker imports numpy while the GPUs are being listed.
    waiting = {}
    end_watch = gpus.probe(
        context, snapshot, lambda: waiting.update({CUDA: runner.start_worker(context, CUDA)})
    )
    for backend in BACKENDS:
        if backend.vendor:
            runner.run_on_gpus(context, snapshot, backend, waiting.get(backend))
    end_watch()


def _list_only(context: ProbeContext, snapshot: Snapshot) -> None:
    """List the GPUs, which takes only ctypes, and say what is left out."""
    snapshot.not_run["kernels"] = (
        "envlock's own need NumPy and cuda-bindings, which the reporter lacks"
    )
    snapshot.not_run["opencl"] = "its devices are listed through pyopencl, which the reporter lacks"
    snapshot.facts[OPENCL_COUNT] = Unknown("the reporter does not list OpenCL's devices")
    end_watch = gpus.probe(context, snapshot)
    end_watch()


def _fall_back(context: ProbeContext, snapshot: Snapshot) -> None:
    for backend in BACKENDS:
        if backend.fallback and not snapshot.has_computed():
            obstacle = None if context.seconds_left else TIMED_OUT
            if jobs := planner.plan(context, snapshot, Place(backend.name, None), obstacle):
                runner.run(context, snapshot, runner.start_worker(context, backend), jobs)
