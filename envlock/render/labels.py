"""A machine as labels for runners and nodes.

Schedulers match labels and cannot compare them, so each quantity also earns a label for every
step of a ladder that it reaches. The ladders are the same on every machine.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from envlock.knowledge.tables import read_table
from envlock.model.backends import BACKENDS, DeviceRef, backend_named
from envlock.model.constraints import parse_requirement
from envlock.model.facts import Fact, Scope, driver, gpu, host, opencl, tools
from envlock.model.findings import Severity
from envlock.model.gpu_use import why_broken
from envlock.model.readings import Readings
from envlock.model.result import Result
from envlock.model.runs import KernelRun, Place
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version

_NFD_PREFIX = "envlock.feature.node.kubernetes.io"
_MAX_LENGTH = 63
"""Of a Kubernetes label's name, and of its value."""
_COUNTS = ("1", "2", "4", "8", "16")
_CAPABILITIES = "3.0 3.5 5.0 5.2 6.0 6.1 7.0 7.5 8.0 8.6 8.9 9.0 10.0 12.0".split()  # noqa: SIM905
_MEMORY = [f"{size}gb" for size in (4, 8, 11, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 180)]
_OLDEST_CUDA = 11


class Label(NamedTuple):
    name: str
    value: object = None


def earned(result: Result, project: str = "") -> list[Label]:
    """`project` names the matrix that the result was judged against."""
    snapshot = result.snapshot
    unfit = unfit_gpus(result)
    cards = [card for position, card in enumerate(snapshot.gpus) if position not in unfit]
    labels = [*_system(snapshot), *(_gpus(cards, snapshot) if cards else ()), *_opencl(result)]
    if project and result.ok:
        labels.append(Label(f"fits-{project}"))
    return labels


def unfit_gpus(result: Result) -> dict[int, str]:
    """The GPUs that earn no label, by position, each with the reason. A busy one keeps its own."""
    reasons = {n: next(_doubts(result, n), "") for n in range(len(result.snapshot.gpus))}
    return {position: reason for position, reason in reasons.items() if reason}


def render(labels: Iterable[Label], format: str) -> str:
    """`list`, `slurm` or `nfd`. Labels hold only characters that all three syntaxes allow."""
    pairs = [(_word(name), "" if value is None else _word(value)) for name, value in labels]
    if format == "nfd":
        return "".join(f"{_NFD_PREFIX}/{name}={value or 'true'}\n" for name, value in pairs)
    words = dict.fromkeys("-".join(filter(None, pair)) for pair in pairs)
    return "Features=" * (format == "slurm") + ",".join(words) + "\n"


def _word(text: object) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", str(text).lower()).strip("-._")[:_MAX_LENGTH].rstrip("-._")


def _doubts(result: Result, position: int) -> Iterator[str]:
    snapshot = result.snapshot
    for finding in result.findings:
        broken = finding.severity is Severity.ERROR and finding.fault == "machine"
        if broken and finding.about in ("gpu", f"gpu:{position}"):
            yield finding.summary
    if snapshot.gpus[position].get(gpu.GPU_COMPUTE_MODE) == "prohibited":
        yield "its compute mode forbids all use"
    # Ignoring a finding does not make the device sound.
    ref = DeviceRef(Scope.GPU, position)
    if reason := why_broken(snapshot.gpus[position]) or _unproven(snapshot, ref):
        yield reason
    if not any(run.status == "ok" for run in _own_runs(snapshot, ref)):
        for number, device in enumerate(snapshot.opencl):
            other = DeviceRef(Scope.OPENCL, number)
            fails = any(run.is_fault for run in _own_runs(snapshot, other))
            if device.get(opencl.OPENCL_TYPE) == "gpu" and fails:
                yield "a GPU's kernels fail through OpenCL"
            elif position in snapshot.cards(other) and _lacks_results(snapshot, other):
                yield "its tests through OpenCL have no result"


def _unproven(snapshot: Snapshot, ref: DeviceRef) -> str:
    """Say why envlock's own tests do not clear a device, if they do not."""
    if any(run.is_fault for run in _own_runs(snapshot, ref)):
        return "its kernels fail"
    backends = [backend.name for backend in BACKENDS if backend.scope is ref.scope]
    if any(f.probe in backends and f.device in (None, ref.position) for f in snapshot.failures):
        return "its probe did not finish"
    return "some of its tests have no result" if _lacks_results(snapshot, ref) else ""


def _own_runs(snapshot: Snapshot, ref: DeviceRef) -> list[KernelRun]:
    return [run for run in snapshot.kernels if _is_own(run.place, ref)]


def _lacks_results(snapshot: Snapshot, ref: DeviceRef) -> bool:
    return any(_is_own(place, ref) for place in snapshot.unreached())


def _is_own(place: Place, ref: DeviceRef) -> bool:
    """A framework's fault is the setup's, and costs the machine no label."""
    return place.ref == ref and not backend_named(place.backend).is_framework


def _system(snapshot: Snapshot) -> Iterator[Label]:
    stated = {
        "os": snapshot.get(host.OS_SYSTEM),
        "arch": snapshot.get(host.CPU_ARCH),
        "toolkit": _first(snapshot.get(tools.TOOLKIT_VERSION), 2),
        "rocm": _first(snapshot.get(tools.ROCM_VERSION), 2),
        "matlab": snapshot.get(tools.MATLAB_RELEASE),
    }
    yield from (Label(name, value) for name, value in stated.items() if value)
    if snapshot.get(host.INFINIBAND_PORTS_UP):
        yield Label("infiniband")


def _gpus(cards: Sequence[Readings], snapshot: Snapshot) -> Iterator[Label]:
    weakest = min(cards, key=_strength)
    stated = {
        "gpus": len(cards),
        "vendor": _common(cards, gpu.GPU_VENDOR),
        "model": re.sub(r"(?i)^(nvidia|amd) ", "", weakest.get(gpu.GPU_NAME) or ""),
        "mig": weakest.get(gpu.GPU_MIG),
        "cc": weakest.get(gpu.GPU_COMPUTE_CAPABILITY),
        "gfx": (_common(cards, gpu.GPU_GFX) or "").removeprefix("gfx"),
        "driver": _first(snapshot.get(driver.DRIVER_VERSION), 1),
    }
    yield Label("gpu")
    yield from (Label(name, value) for name, value in stated.items() if value and _word(value))
    if len({card.get(gpu.GPU_NAME) for card in cards}) > 1:
        yield Label("mixed-gpus")
    yield from _ladder("gpus", gpu.GPU_COUNT, _COUNTS, [Readings({gpu.GPU_COUNT.name: len(cards)})])
    yield from _ladder("cc", gpu.GPU_COMPUTE_CAPABILITY, _CAPABILITIES, cards)
    yield from _ladder("vram", gpu.GPU_MEMORY, _MEMORY, cards)
    releases = [row["toolkit"] for row in read_table("toolkits")]
    recent = [release for release in releases if Version.parse(release).major >= _OLDEST_CUDA]
    yield from _ladder("cuda", driver.DRIVER_CUDA, recent, [snapshot.facts])


def _opencl(result: Result) -> Iterator[Label]:
    snapshot = result.snapshot
    position = snapshot.opencl_in_use(None)
    if position is None or _unproven(snapshot, DeviceRef(Scope.OPENCL, position)):
        return
    kind = snapshot.opencl[position].get(opencl.OPENCL_TYPE)
    if not (kind == "gpu" and unfit_gpus(result)):
        yield Label("opencl", kind)


def _ladder(
    name: str, fact: Fact[Any], steps: Iterable[str], holders: Sequence[Readings]
) -> Iterator[Label]:
    """A step means what the same requirement does, and every holder must meet it."""
    for step in steps:
        requirement = parse_requirement(fact.name, f">={step}", where="")
        if all(requirement.holds(holder[fact]) for holder in holders):
            yield Label(f"{name}-ge-{step}")


def _strength(card: Readings) -> tuple[Version, int, str]:
    """The name settles ties, so that the order of the cards changes no label."""
    capability = card.get(gpu.GPU_COMPUTE_CAPABILITY) or Version.parse("0")
    return capability, card.get(gpu.GPU_MEMORY) or 0, card.get(gpu.GPU_NAME) or ""


def _common(cards: Sequence[Readings], fact: Fact[str]) -> str | None:
    values = {card.get(fact) for card in cards}
    return values.pop() if len(values) == 1 else None


def _first(version: Version | None, places: int) -> Version | None:
    return version and version.first(places)
