"""At `--depth full`, each framework runs its kernels and its fingerprint in the target Python."""

from typing import NamedTuple

from envlock.knowledge.features import feature_in
from envlock.model.facts.frameworks import FRAMEWORKS, Framework
from envlock.model.facts.gpu import GPU_COMPUTE_CAPABILITY, GPU_VENDOR
from envlock.model.facts.python import package
from envlock.model.numerics import NUMPY, Fingerprint
from envlock.model.readings import Readings
from envlock.model.runs import Cause, DevicePlan, KernelRun, Place, Skip
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.probes.children import Child
from envlock.probes.context import ProbeContext, Progress
from envlock.probes.isolation import PRIVATE_NCCL, showing_only
from envlock.probes.numerics import reading
from envlock.probes.numerics.taking import Fingerprinter
from envlock.probes.planner import off_limits
from envlock.probes.stack_script import ADAPTERS, IMPORT, MARK, START, Adapter
from envlock.probes.target_search import find_target

_NO_BFLOAT16 = Skip(Cause.UNSUPPORTED, "the GPU has no bfloat16")

Position = int | None
"""A position counts among the snapshot's GPUs, and None is the CPU."""
Plan = dict[Position, list[str]]


class _ScriptStep(NamedTuple):
    name: str
    places: list[Position]


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    target = find_target(context)
    installed = [framework for framework in FRAMEWORKS if snapshot.get(framework.version)]
    if target is None:
        return
    plans = [(framework, _plan(context, snapshot, framework)) for framework in installed]
    # One at a time, since each takes memory on every GPU.
    for number, (framework, plan) in enumerate(plans):
        if reason := _why_unsupported(snapshot, framework):
            _skip_unreported(snapshot, framework, Skip(Cause.UNSUPPORTED, reason))
        else:
            # One share is left for the trials.
            limit = context.seconds_left / (len(installed) - number + 1)
            gpus = [place for place in plan if place is not None]
            env = _job_environment(context, snapshot, gpus)
            taker = Fingerprinter(context, target.python, framework.name, gpus, env, limit)
            found = _run(taker, snapshot, framework, plan)
            snapshot.numerics += [*taker.confirm(found), *_left_alone(snapshot, framework, plan)]
    if snapshot.get(package(NUMPY)) and snapshot.use_of(NUMPY) != "unused":
        taker = Fingerprinter(context, target.python, NUMPY, [], {}, context.seconds_left / 3)
        snapshot.numerics += taker.confirm(taker.take(taker.devices))


def _why_unsupported(snapshot: Snapshot, framework: Framework) -> str:
    adapter, version = ADAPTERS.get(framework.name), snapshot.get(framework.version)
    if snapshot.use_of(framework.name) == "unused":
        return "the script does not use it"
    if adapter is None:
        return f"envlock has no kernels for {framework.title}"
    is_old = version and version.major < adapter.min_major
    return f"envlock needs {framework.title} {adapter.min_major} for this" if is_old else ""


def _plan(context: ProbeContext, snapshot: Snapshot, framework: Framework) -> Plan:
    """Record the kernels to run on each device, and those that are left out."""
    adapter = ADAPTERS.get(framework.name, Adapter)
    plan: Plan = {None: list(adapter.kernels)} if adapter.on_cpu else {}
    for position, gpu in enumerate(snapshot.gpus):
        if gpu.get(GPU_VENDOR) not in _vendors(snapshot, framework, adapter):
            continue
        place, lacks_bfloat16 = Place(framework.name, position), _lacks_bfloat16(gpu)
        blocked = off_limits(context, snapshot, place.ref)
        for name in adapter.kernels:
            if skip := blocked or (_NO_BFLOAT16 if lacks_bfloat16 and "bfloat16" in name else None):
                snapshot.kernels.append(place.skipped(name, skip))
            else:
                plan.setdefault(position, []).append(name)
    snapshot.plan += [DevicePlan(framework.name, n, tuple(tests)) for n, tests in plan.items()]
    return plan


def _lacks_bfloat16(gpu: Readings) -> bool:
    capability, feature = gpu.get(GPU_COMPUTE_CAPABILITY), feature_in("bfloat16")
    return capability is not None and feature is not None and capability < feature.lowest


def _vendors(snapshot: Snapshot, framework: Framework, adapter: type[Adapter]) -> tuple[str, ...]:
    """Return the vendors that a build is made for. A CPU build beside a GPU has its own rule."""
    if snapshot.get(framework.hip):
        return ("amd",)
    if snapshot[framework.cuda] is not None:
        return ("nvidia",)
    if isinstance(snapshot[framework.hip], Unknown):
        return ("amd",)
    return ("apple",) if adapter.on_apple else ()


def _job_environment(
    context: ProbeContext, snapshot: Snapshot, gpus: list[int]
) -> dict[str, str | None]:
    """Return the changes to the job's variables that a fingerprint needs. None alters a number."""
    is_on_cpu = not gpus or context.machine.environ.get("JAX_PLATFORMS") == "cpu"
    changes: dict[str, str | None] = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "JAX_PLATFORMS": "cpu" if is_on_cpu else None,
        "JAX_COMPILATION_CACHE_DIR": None,
    }
    return changes | showing_only(snapshot, gpus)


def _kernel_environment(
    context: ProbeContext, snapshot: Snapshot, gpus: list[int]
) -> dict[str, str | None]:
    environ = context.machine.environ
    loopback = "lo0" if context.machine.system == "macos" else "lo"
    flags = f"{environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=2"
    changes: dict[str, str | None] = {
        "XLA_FLAGS": flags.strip(),
        "JAX_PLATFORMS": None if gpus else "cpu",
        # The ranks are in one process, and need no network.
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }
    return _job_environment(context, snapshot, gpus) | changes | PRIVATE_NCCL


def _run(
    taker: Fingerprinter, snapshot: Snapshot, framework: Framework, plan: Plan
) -> list[Fingerprint]:
    """Record a framework's kernels, and return its fingerprints if it got through them."""
    context, when = taker.context, ADAPTERS[framework.name].fingerprint
    request = taker.plan(taker.devices) if when == "after" else {"framework": framework.name}
    env = _kernel_environment(context, snapshot, taker.gpus)
    child = taker.start(request | {"devices": list(plan.items())}, env)
    runs, step = _follow(context, framework, child)
    _record(snapshot, framework, child, runs, step)
    can_go_on = step is None and not any(run.name == IMPORT for run in runs)
    is_next = can_go_on and when == "after"
    found = reading.read(context, child, framework.name, taker.devices) if is_next else []
    child.end()
    return taker.take(taker.devices) if can_go_on and when == "apart" else found


def _left_alone(snapshot: Snapshot, framework: Framework, plan: Plan) -> list[Fingerprint]:
    """Say of each GPU that could not be touched why it has no fingerprint."""
    skips = {
        run.device: Skip(run.cause, run.detail)
        for run in snapshot.kernels
        if run.backend == framework.name and run.device is not None and run.device not in plan
    }
    wanted = skips if ADAPTERS[framework.name].fingerprint else {}
    return [reading.skipped(Fingerprint(framework.name, n), skip) for n, skip in wanted.items()]


def _record(
    snapshot: Snapshot,
    framework: Framework,
    child: Child,
    runs: list[KernelRun],
    step: _ScriptStep | None,
) -> None:
    skip = None
    if step:
        failure = child.failure(framework.name, step.name)
        if failure.kind == "timeout":
            snapshot.failures.append(failure)
        elif failure.proves_fault:
            runs = runs + [
                KernelRun(framework.name, position, step.name, "failed", detail=failure.detail)
                for position in step.places
            ]
        if not (failure.proves_fault and step.name == IMPORT):
            skip = failure.skip
    is_optional = snapshot.script and snapshot.use_of(framework.name) != "used"
    if is_optional and any(run.name == IMPORT and run.is_fault for run in runs):
        # Whether that stops the run is for the trials of the script's own imports to say.
        skip = Skip(Cause.BROKEN, "it cannot be imported")
        runs = [Place(framework.name, None).skipped(IMPORT, skip)]
    snapshot.kernels += runs
    if skip:
        _skip_unreported(snapshot, framework, skip)
    on_gpus = [run for run in runs if run.device is not None and run.status != "skipped"]
    if snapshot.get(framework.cuda) is not None and on_gpus:
        snapshot.facts[framework.cuda_available] = any(run.name != START for run in on_gpus)


def _follow(
    context: ProbeContext, framework: Framework, child: Child
) -> tuple[list[KernelRun], _ScriptStep | None]:
    """Return the script's results, and the step that it stopped in if it did not finish."""
    runs: list[KernelRun] = []
    step = _ScriptStep(IMPORT, [None])
    for name, places, status, detail in child.json_records(MARK):
        if status == "ended":
            return runs, None
        if status == "starting":
            step = _ScriptStep(name, places)
            context.progress(Progress(f"{framework.name}: {name}"))
        else:
            # The script skips only what the framework lacks.
            cause = Cause.UNSUPPORTED if status == "skipped" else ""
            runs += [
                KernelRun(framework.name, n, name, status, None, detail, cause) for n in places
            ]
    return runs, step


def _skip_unreported(snapshot: Snapshot, framework: Framework, skip: Skip) -> None:
    plans = [plan for plan in snapshot.plan if plan.backend == framework.name]
    snapshot.kernels += [place.skipped(name, skip) for place, name in snapshot.unreported(plans)]
