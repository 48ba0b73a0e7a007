"""The cuDNN that a framework would load must suit its build and the GPUs."""

from collections.abc import Iterator

from envlock.knowledge import cuda
from envlock.model.binaries import Library
from envlock.model.facts.frameworks import CUDNN_VERSION
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.facts.python import package
from envlock.model.finding_kinds import CUDNN_MISMATCH
from envlock.model.findings import Finding, Severity, error_if
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.analysis import installer
from envlock.rules.analysis.builds import Build, framework_builds
from envlock.rules.analysis.hardware import nvidia_groups
from envlock.rules.topics import GPUS

_FIRST_WITH_COMPATIBLE_MINORS = 7
_FIRST_WHEEL = Version.parse("8.5")


def cudnn_fits(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    if snapshot[GPU_COUNT] == 0 and not needs.gpus:
        return
    for build in framework_builds(snapshot):
        loaded = _loaded(snapshot, build)
        if loaded and not (build.cpu_only or build.hip or _has_convolved(snapshot, build)):
            found = _other_version(snapshot, build, loaded) or _dropped(snapshot, build, loaded)
            if found:
                yield found


def _has_convolved(snapshot: Snapshot, build: Build) -> bool:
    return any(
        (run.backend, run.status) == (build.package, "ok") and run.name.startswith("convolution")
        for run in snapshot.kernels
        if run.device is not None
    )


def _copy(snapshot: Snapshot, build: Build) -> Library | None:
    paths = {file.path for file in build.files}
    own = (library for library in snapshot.libraries if library.binary in paths)
    return next((library for library in own if library.name.startswith("libcudnn.so")), None)


def _loaded(snapshot: Snapshot, build: Build) -> Version | None:
    if build.files:
        copy = _copy(snapshot, build)
        return copy.version if copy else None
    if build.spec.pins_cudnn and not (_is_probed(snapshot) or _stated(snapshot, build)):
        # collect_env lists the system's cuDNN, which wheels with their own do not use.
        return snapshot.get(package(f"nvidia-cudnn-cu{build.cuda.major}")) if build.cuda else None
    return snapshot.get(CUDNN_VERSION)


def _is_probed(snapshot: Snapshot) -> bool:
    return snapshot.origin(CUDNN_VERSION) == "probed"


def _stated(snapshot: Snapshot, build: Build) -> Version | None:
    return snapshot.get(build.framework.cudnn) if build.framework else None


def _other_version(snapshot: Snapshot, build: Build, loaded: Version) -> Finding | None:
    stated = _stated(snapshot, build)
    wheel = build.spec.wheel_of(build.version, build.cuda) if build.version and build.cuda else None
    built = stated or (wheel.cudnn if wheel else None)
    if built is None or _serves(loaded, built, build):
        return None
    exact = build.spec.pins_cudnn or loaded.major != built.major
    verb = "is built for" if stated else "is usually built for"
    copy = _copy(snapshot, build)
    return CUDNN_MISMATCH.finding(
        error_if(stated and exact and (copy.certain if copy else _is_probed(snapshot))),
        f"{build.name} {verb} cuDNN {built.first(2)}, and would load {loaded.first(3)}",
        # Where a better copy is passed over, `library-shadowed` about the same file is the cause.
        about=build.topic if copy and copy.better else GPUS,
        evidence=[
            "cuDNN must have the same major version, and a minor version at least as high",
            *([f"the loader picks {copy.path}"] if copy and copy.path else []),
        ],
        fix=_install(snapshot, build, f">={built.first(2)},<{built.major + 1}", built),
    )


def _serves(loaded: Version, built: Version, build: Build) -> bool:
    if loaded.major != built.major or 1 in (len(loaded.parts), len(built.parts)):
        return loaded.major == built.major
    if build.spec.pins_cudnn and built.major < _FIRST_WITH_COMPATIBLE_MINORS:
        return loaded.minor == built.minor
    return loaded.minor >= built.minor


def _dropped(snapshot: Snapshot, build: Build, loaded: Version) -> Finding | None:
    oldest = cuda.oldest_gpu_for_cudnn(loaded)
    for group in nvidia_groups(snapshot):
        newest = group.capabilities[-1]
        # A CUDA that has dropped the GPU too is the cause, and is reported as such.
        if oldest and newest < oldest and not (build.cuda and cuda.has_dropped(build.cuda, newest)):
            limit = cuda.first_cudnn_without(newest) or loaded
            return CUDNN_MISMATCH.finding(
                Severity.WARNING,
                f"cuDNN {loaded.first(3)}, which {build.name} would load, has dropped {group}",
                about=build.topic,
                evidence=[f"it supports compute capability {oldest} or more"],
                fix=_install(snapshot, build, f"<{limit}", limit),
            )
    return None


def _install(snapshot: Snapshot, build: Build, constraint: str, near: Version) -> str:
    if build.cuda and near >= _FIRST_WHEEL:
        wheel = f"nvidia-cudnn-cu{build.cuda.major}"
        # Where conda brought cuDNN and no wheel did, the framework would not look in a wheel.
        is_condas = snapshot.get(package("cudnn")) and snapshot[package(wheel)] is None
        return (
            f"run `{installer.install(snapshot, ('cudnn' if is_condas else wheel) + constraint)}`"
        )
    return f"install cuDNN {constraint}, and take other copies out of the library path"


RULES = (cudnn_fits,)
