"""These rules say what the device tests show on every back end, and what they leave unshown."""

from collections.abc import Iterator, Sequence

from envlock.model.backends import backend_named
from envlock.model.device_tests import DEVICE_TESTS, KERNEL_NAMES, TENSOR_TESTS
from envlock.model.facts import Scope
from envlock.model.facts.env import env
from envlock.model.facts.opencl import OPENCL_BUNDLED, OPENCL_PLATFORM, OPENCL_TYPE
from envlock.model.finding_kinds import KERNEL_FAILED, KERNEL_FLAKY, KERNEL_WRONG, PROBE_FAILED
from envlock.model.findings import Finding, Severity, StatusLine, Undetermined, error_if
from envlock.model.needs import Needs
from envlock.model.opencl import POCL
from envlock.model.runs import Cause, KernelRun, Place
from envlock.model.snapshot import Snapshot
from envlock.model.trials import IMPORT_STEP
from envlock.model.values import all_of, some_of
from envlock.rules import topics
from envlock.rules.analysis.packages import failed_trials
from envlock.rules.analysis.siblings import disputes
from envlock.rules.topics import LICENSE_FIX

_KINDS = {
    "flaky": (KERNEL_FLAKY, "{device} gives different results from run to run in {kernels}"),
    "wrong": (KERNEL_WRONG, "{device} gives wrong results in {kernels}"),
    "failed": (KERNEL_FAILED, "{device} cannot run {kernels}"),
}
_UNKNOWN_CPU = "the driver's compiler (LLVM) is older than this CPU, and builds nothing for it"
_UNTRIED = "envlock's test has yet to pass on a real card, so this is only a warning"
_FIXES = {
    Cause.UNKNOWN_CPU: "install a PoCL that is built with a newer LLVM, such as conda-forge's",
    Cause.UNLICENSED: LICENSE_FIX,
    Cause.TIMEOUT: "run again with a longer `--timeout`; if the same test stops, it is stuck",
    Cause.NO_MEMORY: "free the device's memory; if `nvidia-smi` shows it idle, reset it or reboot",
    Cause.INTERRUPTED: "run it again; if a signal ended it, give the job more memory or time",
    Cause.UNAVAILABLE: "supply what is missing; `--depth facts` judges the rest without it",
}


def faults(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    # The trial of a framework's import names the package that stops it.
    explained = {trial.package for trial in failed_trials(snapshot) if trial.use == "used"}
    for place, runs in _by_place(snapshot).items():
        if place.backend in explained and any(run.name == IMPORT_STEP for run in runs):
            continue
        correct = [run.name for run in runs if run.status == "ok"]
        for status, (kind, summary) in _KINDS.items():
            if not (bad := [run for run in runs if run.status == status]):
                continue
            unknown_cpu = any(run.cause == Cause.UNKNOWN_CPU for run in bad)
            evidence = [_UNKNOWN_CPU, *_details(bad)] if unknown_cpu else _details(bad)
            if is_untried := all(run.is_untried for run in bad):
                evidence.append(_UNTRIED)
            if correct:
                evidence.append(f"correct: {', '.join(correct)}")
            device = _through(place, topics.device_label(snapshot, place))
            yield kind.finding(
                Severity.WARNING if is_untried else _severity(snapshot, needs, place),
                summary.format(device=device, kernels=some_of([run.name for run in bad])),
                about=topics.device_topic(place.ref),
                evidence=evidence,
                fix=_fix(snapshot, place, bad),
                fault="setup" if _is_framework(place) or unknown_cpu else None,
                variant=(place.backend, [run.name for run in bad]),
            )


def missing_results(snapshot: Snapshot, needs: Needs) -> Iterator[Undetermined]:
    """A planned test that has no result is no pass, where the job needs its device."""
    rejected = {
        run.place
        for run in snapshot.kernels
        if run.is_fault and not run.is_untried
        if _severity(snapshot, needs, run.place) is Severity.ERROR
    }
    places: dict[tuple[str, tuple[str, ...], str], list[Place]] = {}
    for place, runs in snapshot.unreached().items():
        # A framework that fails on the CPU, as it does on import, has no chance on the GPUs.
        if needs.depends_on(snapshot, place) and not rejected & {place, Place(place.backend, None)}:
            key = place.backend, tuple(_details(runs)), _FIXES.get(runs[-1].cause, "")
            places.setdefault(key, []).append(place)
    for (_backend, reasons, fix), alike in places.items():
        devices = _through(alike[0], topics.short_labels(snapshot, alike))
        yield Undetermined(
            f"some planned tests have no result for {devices}", "; ".join(reasons), fix
        )


def untested(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """The job may use a GPU that nothing asks for, and a check should compute something."""
    told = {failure.place for failure in snapshot.failures}
    told |= {run.place for run in snapshot.kernels if run.is_fault}
    for place, runs in snapshot.unreached().items():
        if place in told or needs.depends_on(snapshot, place):
            continue
        # Where envlock lacks a part of its own, the job may well run.
        if runs[-1].cause == Cause.UNAVAILABLE:
            continue
        if place.ref.scope is Scope.GPU or not snapshot.has_computed():
            yield _no_result(snapshot, place, runs)


def stuck_untried(snapshot: Snapshot, _: Needs) -> Iterator[Finding]:
    """An untried test that runs out of time is worth a warning, where nothing else has told."""
    told = {*snapshot.unreached(), *(failure.place for failure in snapshot.failures)}
    for place, runs in snapshot.unreached(untried=True).items():
        if place not in told and any(run.cause == Cause.TIMEOUT for run in runs):
            yield _no_result(snapshot, place, runs)


def _no_result(snapshot: Snapshot, place: Place, runs: Sequence[KernelRun]) -> Finding:
    return PROBE_FAILED.finding(
        Severity.WARNING,
        f"some planned tests have no result for {topics.device_label(snapshot, place)}",
        about=topics.device_topic(place.ref),
        evidence=_details(runs),
        fix=_FIXES.get(runs[-1].cause, ""),
        fault="setup",
    )


def correct_runs(snapshot: Snapshot, _: Needs) -> Iterator[StatusLine]:
    places: dict[tuple[str, str], list[Place]] = {}
    doubted = {run.place for dispute in disputes(snapshot) for run in dispute.doubted}
    for place, runs in _by_place(snapshot).items():
        if place not in doubted and not any(run.is_fault for run in runs):
            for text in _tallies(place, runs):
                places.setdefault((place.backend, text), []).append(place)
    for (_backend, text), alike in places.items():
        yield StatusLine("kernels", f"{text} on {topics.short_labels(snapshot, alike)}")


def skipped_runs(snapshot: Snapshot, _: Needs) -> Iterator[StatusLine]:
    places: dict[tuple[str, str, str], list[Place]] = {}
    for place, runs in _by_place(snapshot).items():
        for reason, names in _by_detail([run for run in runs if run.status == "skipped"]).items():
            what = "all" if set(names) >= set(KERNEL_NAMES) else some_of(names)
            what = f"{place.backend}'s {what}" if _is_framework(place) else what
            places.setdefault((place.backend, what, reason), []).append(place)
    for (_backend, what, reason), alike in places.items():
        text = ": ".join(
            filter(None, [f"{what} on {topics.short_labels(snapshot, alike)}", reason])
        )
        yield StatusLine("kernels", text, ran=False)


def not_run(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine]:
    if "gpu" not in snapshot.not_run and (reason := _why_not_run(snapshot, needs)):
        yield StatusLine("kernels", reason, ran=False)


def _why_not_run(snapshot: Snapshot, needs: Needs) -> str:
    places = [place for place in _by_place(snapshot) if not _is_framework(place)]
    if not places:
        if "kernels" in snapshot.not_run:
            return snapshot.not_run["kernels"]
        if not snapshot.live:
            return "the source records none"
        if needs.depth == "facts":
            return "`--depth facts` leaves them out"
        return "no device was reached"
    reaches_gpu = any(
        place.ref.scope is Scope.GPU or snapshot.device(place.ref).get(OPENCL_TYPE) == "gpu"
        for place in places
    )
    if snapshot.gpus and not reaches_gpu and not needs.device.opencl:
        return "neither CUDA nor OpenCL reaches the GPU; its maker's OpenCL driver would"
    return ""


def _by_place(snapshot: Snapshot) -> dict[Place, list[KernelRun]]:
    places: dict[Place, list[KernelRun]] = {}
    for run in snapshot.runs():
        places.setdefault(run.place, []).append(run)
    return places


def _by_detail(runs: Sequence[KernelRun]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for run in runs:
        names.setdefault(run.detail, []).append(run.name)
    return names


def _details(runs: Sequence[KernelRun]) -> list[str]:
    return [f"{some_of(names)}: {detail}" for detail, names in _by_detail(runs).items() if detail]


def _is_framework(place: Place) -> bool:
    return backend_named(place.backend).is_framework


def _through(place: Place, devices: str) -> str:
    return f"{place.backend} on {devices}" if _is_framework(place) else devices


def _tallies(place: Place, runs: Sequence[KernelRun]) -> Iterator[str]:
    counted = [run for run in runs if _is_framework(place) or run.name in KERNEL_NAMES]
    if correct := [run.name for run in counted if run.status == "ok"]:
        whole = len(correct) == len(counted)
        which = f"{len(correct)} of {len(counted)}" if whole else some_of(correct)
        yield f"{which} correct" + (f" in {place.backend}" if _is_framework(place) else "")
    others = [run for run in runs if run.status == "ok" and run not in counted]
    tensor = [run for run in others if run.name in TENSOR_TESTS]
    for reached, names in _by_detail(tensor).items():
        formats = all_of([TENSOR_TESTS[name].arguments[0] for name in names])
        yield f"tensor cores correct in {formats}" + (f" ({reached})" if reached else "")
    for run in others:
        if run not in tensor:
            yield f"{run.name} correct" + (f" ({run.detail})" if run.detail else "")


def _severity(snapshot: Snapshot, needs: Needs, place: Place) -> Severity:
    if snapshot.is_fallback(place):
        # The host is the real CPU, though not the job's NumPy. The own device is a simulator.
        return Severity.NOTE if snapshot.device(place.ref).get(OPENCL_BUNDLED) else Severity.WARNING
    return error_if(place.ref.scope is not Scope.OPENCL or needs.requires(snapshot, place.ref))


def _fix(snapshot: Snapshot, place: Place, bad: Sequence[KernelRun]) -> str:
    """Return the fix, or "" for the finding's usual one."""
    test, ref = DEVICE_TESTS.get(bad[0].name), place.ref
    if _is_framework(place):
        return f"reinstall {place.backend}, in a build that fits this machine"
    if bad[0].cause in _FIXES:
        return _FIXES[bad[0].cause]
    if test and test.fix and len(bad) == 1:
        return test.fix
    is_pocl = snapshot.device(ref).get(OPENCL_PLATFORM) == POCL
    flags = snapshot.get(env("POCL_EXTRA_BUILD_FLAGS"))
    if is_pocl and flags:
        return "unset POCL_EXTRA_BUILD_FLAGS, which changes how PoCL compiles every kernel"
    if ref.scope is Scope.HOST:
        return "reinstall the NumPy that envlock uses; if the fault stays, test the CPU and memory"
    if snapshot.is_fallback(place):
        return "nothing: the job does not use this device"
    sound = [
        other.device
        for other, runs in _by_place(snapshot).items()
        if other.backend == place.backend and snapshot.lists(other.ref)
        if other.device is not None
        if all(run.status == "ok" or (run.is_untried and not run.is_fault) for run in runs)
    ]
    is_untried = all(run.is_untried for run in bad)
    if not sound:
        return topics.CONFIRM_FIX if is_untried else ""
    if ref.scope is Scope.GPU:
        fix = topics.CONFIRM_FIX if is_untried else "reset or replace the GPU"
        return f"{fix}; until then, `{topics.selecting(snapshot, sound)}`"
    other = topics.opencl_label(snapshot.opencl[sound[0]])
    return f"update that device's driver, or use {other}, where every kernel is correct"


RULES = (faults, missing_results, untested, stuck_untried, correct_runs, skipped_runs, not_run)
