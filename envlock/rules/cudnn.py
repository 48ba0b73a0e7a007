"""The cuDNN that a framework would load, against the one that it was built for and the GPUs."""

from __future__ import annotations

from collections.abc import Iterator

from envlock.knowledge import cuda
from envlock.knowledge import frameworks as wheels
from envlock.model.binaries import Library
from envlock.model.facts.frameworks import CUDNN_VERSION, JAX, TENSORFLOW, TORCH
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.facts.python import package
from envlock.model.finding_kinds import CUDNN_MISMATCH
from envlock.model.findings import Finding, Severity, error_if
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.builds.build import Build, framework_builds
from envlock.rules.builds.hardware import nvidia_groups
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
            yield from [found] if found else []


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
    if not _is_probed(snapshot) and build.framework is TORCH and not snapshot.get(TORCH.cudnn):
        # collect_env lists the system's cuDNN, which PyTorch's wheels do not use.
        return snapshot.get(package(f"nvidia-cudnn-cu{build.cuda.major}")) if build.cuda else None
    return snapshot.get(CUDNN_VERSION)


def _is_probed(snapshot: Snapshot) -> bool:
    return snapshot.origin(CUDNN_VERSION) == "probed"


def _published(build: Build) -> Version | None:
    version, toolkit = build.version, build.cuda
    if version is None or toolkit is None:
        return None
    if build.framework is JAX:
        fit = [wheel for wheel in wheels.jax_wheels(version) if wheel.cuda.major == toolkit.major]
        return fit[0].cudnn if fit else None
    wheel = wheels.torch_wheel(version, toolkit) if build.framework is TORCH else None
    wheel = wheels.tensorflow_wheel(version) if build.framework is TENSORFLOW else wheel
    return wheel.cudnn if wheel else None


def _other_version(snapshot: Snapshot, build: Build, loaded: Version) -> Finding | None:
    stated = snapshot.get(build.framework.cudnn) if build.framework else None
    built = stated or _published(build)
    if built is None or _serves(loaded, built, build):
        return None
    # TensorFlow and JAX record only the oldest cuDNN that they ask pip for.
    exact = build.framework is TORCH or loaded.major != built.major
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
        fix=_install(build, f">={built.first(2)},<{built.major + 1}", built),
    )


def _serves(loaded: Version, built: Version, build: Build) -> bool:
    if loaded.major != built.major or 1 in (len(loaded.parts), len(built.parts)):
        return loaded.major == built.major
    if build.framework is TORCH and built.major < _FIRST_WITH_COMPATIBLE_MINORS:
        return loaded.minor == built.minor
    return loaded.minor >= built.minor


def _dropped(snapshot: Snapshot, build: Build, loaded: Version) -> Finding | None:
    oldest = cuda.oldest_gpu_for_cudnn(loaded)
    for cards in nvidia_groups(snapshot):
        newest = cards.capabilities[-1]
        # A CUDA that has dropped the GPU too is the cause, and is reported as such.
        if oldest and newest < oldest and not (build.cuda and cuda.has_dropped(build.cuda, newest)):
            limit = cuda.first_cudnn_without(newest) or loaded
            return CUDNN_MISMATCH.finding(
                Severity.WARNING,
                f"cuDNN {loaded.first(3)}, which {build.name} would load, has dropped {cards}",
                about=build.topic,
                evidence=[f"it supports compute capability {oldest} or more"],
                fix=_install(build, f"<{limit}", limit),
            )
    return None


def _install(build: Build, constraint: str, near: Version) -> str:
    if build.cuda and near >= _FIRST_WHEEL:
        return f"run `pip install 'nvidia-cudnn-cu{build.cuda.major}{constraint}'`"
    return f"install cuDNN {constraint}, and take other copies out of the library path"


RULES = (cudnn_fits,)
