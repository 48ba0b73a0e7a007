"""These rules judge what only a plan can get wrong, and say what a plan cannot show."""

import re
from collections.abc import Iterator

from envlock.knowledge import archs, cuda
from envlock.knowledge.frameworks import Wheel, tensorflow
from envlock.model import finding_kinds as kinds
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.facts.host import TOOLKIT_VERSION
from envlock.model.findings import Judgement, Severity, StatusLine, Undetermined
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version, all_of, some_of
from envlock.rules.analysis import hardware
from envlock.rules.analysis.builds import framework_builds, is_required, main_frameworks
from envlock.rules.analysis.hardware import Host
from envlock.rules.analysis.solver import has_machine_code, is_proven, runs
from envlock.rules.fit.installing import installing, python_span
from envlock.rules.fit.offers import CONDA_CUDA
from envlock.rules.fit.planning import wheel_for
from envlock.rules.fit.stack import PlannedFramework, Stack, compiled_for_torch
from envlock.rules.topics import GPUS, file_topic

_AFTER_INSTALLING = "install it, and run `envlock check --depth full`"
_FOR_A_GPU = re.compile(r"cuda|cudnn|gpu|nvidia|rocm|-cu\d|mxnet|paddle|opencl|tensorrt|triton")


def plan_judgements(stack: Stack, snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    declaration = stack.declaration
    variant = f", with `{declaration.variant}`" if declaration.variant else ""
    yield StatusLine("project", f"read from {some_of(declaration.files)}{variant}")
    yield from (Undetermined("part of the project cannot be read", g) for g in declaration.gaps)
    main = deciding(stack, snapshot, needs)
    yield from installing(stack, main)
    if not stack.frameworks:
        yield _without_framework(stack)
    for planned in stack.frameworks:
        yield from _provenance(planned, stack)
        for gap in _gaps(planned, snapshot):
            if planned in main:
                yield gap
            else:
                yield StatusLine(planned.framework.name, gap.summary, ran=False)
        yield from _system_cuda(planned, stack, snapshot)
    if any(planned.offer.wheels for planned in main) and "gpu" not in needs.skip:
        yield from _machine(snapshot, needs)
    if extensions := compiled_for_torch(stack):
        text = f"the GPU code of {some_of(extensions)}, which `envlock check` reads once installed"
        yield StatusLine("project", text, ran=False)


def deciding(stack: Stack, snapshot: Snapshot, needs: Needs) -> list[PlannedFramework]:
    """Return the frameworks that decide the verdict. One whose build cannot be told may too."""
    builds = framework_builds(snapshot)
    main = main_frameworks(snapshot, needs, builds)
    known = {build.package for build in builds}
    is_settled = any(
        each.framework.name in main and each.pick.is_pinned and each.offer.wheels
        for each in stack.frameworks
    )

    def decides(planned: PlannedFramework) -> bool:
        name = planned.framework.name
        if name in known:
            return name in main
        return planned.pick.is_pinned or not is_settled or is_required(snapshot, needs, name)

    return list(filter(decides, stack.frameworks))


def _without_framework(stack: Stack) -> StatusLine | Undetermined:
    declaration = stack.declaration
    others = [name for name in stack.picks if _FOR_A_GPU.search(name)]
    if declaration.is_locked and not others:
        return StatusLine("project", "its lock holds no GPU framework")
    reason = "another package may bring one, or the README may add it"
    if others:
        reason = f"the tables do not cover {some_of(others)}"
    summary = f"{declaration.files[0]} does not name PyTorch, TensorFlow, JAX or CuPy"
    return Undetermined(summary, reason, f"add the one that it uses; or {_AFTER_INSTALLING}")


def _provenance(planned: PlannedFramework, stack: Stack) -> Iterator[StatusLine]:
    """Say which build was judged, and why that one."""
    _, pick, offer = planned
    if offer.doubt:
        return
    if pick.required_by and pick.is_pinned:
        why = f"which {pick.required_by} requires"
    elif pick.is_pinned or not pick.version:
        why = f"as {pick.dependency.line} asks"
    else:
        why = "which is not pinned, and is the newest known release that the project allows"
    yield StatusLine("project", f"would install {planned} ({offer.origin}), {why}")
    pythons = pick.release.pythons.get(stack.platform.name) if pick.release else None
    if pythons and stack.declaration.manager == "pip" and not stack.declaration.python:
        yield StatusLine("python", f"none is named; {pick} needs {python_span(pythons)}", ran=False)


def _gaps(planned: PlannedFramework, snapshot: Snapshot) -> Iterator[Undetermined]:
    offer, line = planned.offer, planned.pick.dependency.line
    summary = f"cannot tell which build of {planned} would be installed"
    fix = f"pin one build in {line}; or {_AFTER_INSTALLING}"
    host = hardware.host_of(snapshot)
    wheel = wheel_for(planned, host)
    if offer.doubt:
        yield Undetermined(summary, offer.doubt, fix)
    elif offer.wheels and wheel is None:
        cudas = all_of([*dict.fromkeys(str(each.cuda) for each in offer.wheels)])
        yield Undetermined(summary, f"its builds for CUDA {cudas} do not all fit", fix)
    elif wheel:
        for group in hardware.nvidia_groups(snapshot):
            if reason := _doubt(planned, wheel, host._replace(capabilities=group.capabilities)):
                summary = f"cannot tell whether {planned} runs on {group}"
                yield Undetermined(summary, reason, _AFTER_INSTALLING)
    elif offer.tag.startswith("rocm"):
        for amd in hardware.amd_groups(snapshot):
            summary = f"cannot tell whether {planned} runs on {amd}"
            yield Undetermined(summary, "the tables do not list its targets", _AFTER_INSTALLING)


def _doubt(planned: PlannedFramework, wheel: Wheel, host: Host) -> str:
    """Say why neither a pass nor an error is proven. The rules for builds give the errors."""
    gpus, is_listed = host.capabilities, bool(wheel.proven_archs)
    served = [gpu for gpu in gpus if has_machine_code(wheel, gpu)]
    has_proof = is_proven(planned.framework.name, wheel)
    if has_proof and (len(served) == len(gpus) or runs(wheel, host)):
        return ""
    if is_listed and not any(archs.fitting(wheel.archs, gpu) for gpu in gpus):
        return ""
    if not is_listed and all(cuda.has_dropped(wheel.cuda, gpu) for gpu in gpus):
        return ""
    if has_proof and served:
        return "the name fits several cards, and it has machine code for only some"
    is_older = any(cuda.predates(wheel.cuda, gpu) for gpu in gpus)
    older = f"; CUDA {wheel.cuda} and its libraries are older than the GPU, and often fail on it"
    if is_listed:
        return "it has only PTX for it, which the driver must compile" + (older if is_older else "")
    return "no source lists that build's architectures" + (older if is_older else "")


def _system_cuda(
    planned: PlannedFramework, stack: Stack, snapshot: Snapshot
) -> Iterator[Judgement]:
    """TensorFlow's wheels bring no CUDA, unless the extra `and-cuda` adds it."""
    dependency, wheels = planned.pick.dependency, planned.offer.wheels
    is_brought = (
        dependency.is_conda
        or stack.declaration.manager == "docker"
        or "and-cuda" in dependency.extras
        or any(name in CONDA_CUDA or name.startswith("nvidia-cudnn") for name in stack.picks)
    )
    if planned.framework.name != "tensorflow" or not wheels or is_brought or not snapshot.gpus:
        return
    needed = f"CUDA {wheels[0].cuda} and cuDNN"
    if snapshot[TOOLKIT_VERSION] is not None:
        yield StatusLine("tensorflow", f"whether it finds the machine's {needed}", ran=False)
        return
    has_extra = Version.parse(planned.pick.version) >= tensorflow.FIRST_WITH_CUDA_WHEELS
    yield kinds.LIBRARY_MISSING.finding(
        Severity.WARNING,
        f"{planned} brings no CUDA, and the machine shows no toolkit, so it may use only the CPU",
        about=file_topic("tensorflow"),
        fix="ask for `tensorflow[and-cuda]`" if has_extra else f"install {needed}",
        where=str(dependency.line),
    )


def _machine(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    """A build for CUDA passes only against a known GPU and a known driver."""
    other = "name the machine that will train with `--gpu NAME`, or with `--from REPORT`"
    groups = hardware.nvidia_groups(snapshot)
    if snapshot.get(GPU_COUNT) == 0:
        if not needs.gpus:
            summary = "the project is built for a GPU, and here it would run only on the CPU"
            yield kinds.NO_GPU.finding(Severity.WARNING, summary, about=GPUS, fix=other)
    elif not (groups or hardware.amd_groups(snapshot)):
        yield Undetermined("cannot tell which NVIDIA GPU the project would run on", "", other)
    elif groups and hardware.driver_of(snapshot) is None:
        fix = "give the output of `envlock report`; or `--gpu NAME`, which takes a current driver"
        yield Undetermined("cannot tell whether the driver is new enough", "it is not known", fix)
