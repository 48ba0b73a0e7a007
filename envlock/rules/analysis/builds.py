"""A build is one view of anything that holds GPU code, from its files, facts or the tables."""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from envlock.knowledge.cuda import runs_on
from envlock.knowledge.frameworks import FrameworkSpec, spec_of
from envlock.model.binaries import Binary, Role
from envlock.model.facts.frameworks import (
    FRAMEWORKS,
    JAX,
    NCCL_VERSION,
    TENSORFLOW,
    TORCH,
    Framework,
)
from envlock.model.facts.host import CPU_ARCH
from envlock.model.facts.python import package
from envlock.model.frozen import frozen
from envlock.model.installs import build_tag, release_stage
from envlock.model.needs import Needs
from envlock.model.readings import Provenance
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version, count_of
from envlock.rules.analysis.hardware import has_run, is_windows
from envlock.rules.topics import file_topic

_JAX_LIBRARIES = ("flax", "optax", "dm-haiku", "equinox")


@frozen
class Build:
    name: str
    role: Role
    package: str = ""
    files: tuple[Binary, ...] = ()
    framework: Framework | None = None
    version: Version | None = None
    archs: tuple[str, ...] = ()
    """The list is empty where it is unknown, or may be incomplete."""
    archs_guessed: bool = False
    cuda: Version | None = None
    cuda_guessed: bool = False
    hip: Version | None = None
    cpu_only: bool = False
    found_gpu: bool | None = None
    """The framework itself gave this answer, in a paste or at full depth."""
    required: bool = True
    """An extension is required only where the script uses it or the matrix names it."""
    is_planned: bool = False
    where: str = ""
    """The project's files ask for a planned build in this place."""

    @property
    def topic(self) -> str:
        return file_topic(self.files[0].path if self.files else self.package)

    @property
    def sass(self) -> list[str]:
        return [name for name in self.archs if name.startswith("sm_")]

    @property
    def ptx(self) -> list[str]:
        return [name for name in self.archs if name.startswith("compute_")]

    @property
    def gfx(self) -> list[str]:
        return [name for name in self.archs if name.startswith(("gfx", "amdgcn"))]

    @property
    def family(self) -> str:
        """Name the framework that this build is, or is built against; empty for none."""
        if self.framework:
            return self.package
        needed = [name for file in self.files for name in file.needs]
        for framework in FRAMEWORKS:
            spec = spec_of(framework.name)
            if self.package in spec.companions or any(n.startswith(spec.libraries) for n in needed):
                return framework.name
        # A paste gives an extension no needs, and only PyTorch's are described in pastes.
        return TORCH.name if self.role == "extension" and not needed else ""

    @property
    def spec(self) -> FrameworkSpec:
        return spec_of(self.family)

    @property
    def holds(self) -> str:
        """Say what the build holds for NVIDIA GPUs."""
        ptx = f"PTX {', '.join(self.ptx)}" if self.ptx else "no PTX"
        return f"{', '.join(self.sass)}, and {ptx}" if self.sass else f"only {ptx}"

    @property
    def caveats(self) -> list[str]:
        """Return evidence that says how far a finding about the build can be trusted."""
        caveats = []
        if any(file.local for file in self.files):
            caveats.append("the file was read on this machine, not on the one that is judged")
        if not self.required:
            caveats.append(f"this matters only if the run imports {self.package or 'it'}")
        return caveats


def builds_of(snapshot: Snapshot, needs: Needs) -> list[Build]:
    """Return every build in a snapshot, with the frameworks first."""
    builds = framework_builds(snapshot)
    main = main_frameworks(snapshot, needs, builds)
    frameworks = (replace(build, required=build.package in main) for build in builds)
    return [*frameworks, *_file_builds(snapshot, needs)]


def framework_builds(snapshot: Snapshot) -> list[Build]:
    return [build for framework in FRAMEWORKS if (build := _framework_build(snapshot, framework))]


def main_frameworks(snapshot: Snapshot, needs: Needs, builds: list[Build]) -> set[str]:
    """Name the frameworks that the run cannot do without.

    A project often lists a second one to load data or write logs. So of planned ones, those count
    that the script or the matrix names; else those that are pinned; else all that are for a GPU.
    Beside JAX and one of its libraries for training, TensorFlow only loads the data.
    """
    trains_with_jax = any(build.framework is JAX for build in builds) and any(
        snapshot.facts.values.get(package(name).name) is not None for name in _JAX_LIBRARIES
    )

    def weight(build: Build) -> tuple[bool, ...]:
        name = build.package
        may_train = not (name == TENSORFLOW.name and trains_with_jax)
        is_for_gpu = may_train and not build.cpu_only
        is_asked = is_required(snapshot, needs, name) or is_named(needs, f"{name}.")
        version = build.framework.version if build.framework else package(name)
        is_pinned = is_for_gpu and snapshot.facts.precision(version) == "exact"
        return is_asked, is_pinned, is_for_gpu, may_train

    most = max((weight(build) for build in builds if build.is_planned), default=())
    kept = (build for build in builds if not build.is_planned or weight(build) == most)
    return {build.package for build in kept if not is_left_out(snapshot, needs, build.package)}


def is_named(needs: Needs, *prefixes: str) -> bool:
    """Tell whether the matrix asks for a fact, or for one of a family such as `torch.`."""
    rows = (needs.matrix.require, *(row.requirements for row in needs.matrix.tested))
    names = [need.fact.name for row in rows for need in row if not need.holds(None)]
    families = tuple(prefix for prefix in prefixes if prefix.endswith("."))
    return any(name in prefixes or name.startswith(families) for name in names)


def is_required(snapshot: Snapshot, needs: Needs, name: str) -> bool:
    """Tell whether the run cannot do without a package."""
    return snapshot.use_of(name) == "used" or is_named(needs, package(name).name)


def is_left_out(snapshot: Snapshot, needs: Needs, name: str) -> bool:
    """Tell whether the script is known not to use a package, and the matrix does not ask for it."""
    return snapshot.use_of(name) == "unused" and not is_named(needs, package(name).name, f"{name}.")


def unused_topics(snapshot: Snapshot, needs: Needs) -> set[str]:
    """Return the topics of the frameworks and extensions that the script leaves out."""
    places = [(framework.name, framework.name) for framework in FRAMEWORKS]
    places += [(file.package, file.path) for file in snapshot.binaries if file.package]
    return {file_topic(path) for name, path in places if is_left_out(snapshot, needs, name)}


def found_on_disk(snapshot: Snapshot, product: str) -> bool:
    """Tell whether envlock found a product on disk. One that a person states is likely in use."""
    return any(install.product == product for install in snapshot.installs)


def has_started(snapshot: Snapshot, wanted: Version) -> bool:
    """Tell whether a framework with at least this CUDA found a GPU, whatever the tables say."""
    return any(
        runs_on(wanted, build.cuda) and (build.found_gpu or has_run(snapshot, build.package))
        for build in framework_builds(snapshot)
        if build.cuda
    )


def framework_found_gpu(snapshot: Snapshot) -> bool:
    return any(snapshot.get(framework.cuda_available) for framework in FRAMEWORKS)


def has_torch(snapshot: Snapshot) -> bool:
    return bool(snapshot.get(TORCH.version) or snapshot.get(package("torch")))


def has_nccl(snapshot: Snapshot) -> bool:
    return snapshot.get(NCCL_VERSION) is not None


def uses_gpu(file: Binary) -> bool:
    return bool(file.uses_gpu or file.sass or file.ptx or file.relocatable_ptx or file.gfx)


def _framework_build(snapshot: Snapshot, framework: Framework) -> Build | None:
    name = framework.name
    version = snapshot.get(framework.version) or snapshot.get(package(name))
    files = tuple(b for b in snapshot.binaries if (b.role, b.package) == ("framework", name))
    archs = snapshot.get(framework.archs) or _archs_in(files)
    cuda, hip = snapshot.get(framework.cuda), snapshot.get(framework.hip)
    if not (version or archs or cuda or hip):
        return None
    title = f"{name} {version}" if version else name
    build = Build(title, "framework", name, files, framework, version, archs, cuda=cuda, hip=hip)
    build = replace(build, found_gpu=snapshot.get(framework.cuda_available))
    if version and not (cuda or hip or build.gfx):
        build = _with_platform(snapshot, build, version, no_cuda=snapshot[framework.cuda] is None)
    if snapshot.origin(framework.cuda) == "planned":
        # The planner has looked the architectures up, on the build's own platform and channel.
        where = snapshot.facts.provenance.get(framework.cuda.name, Provenance()).text
        return replace(build, is_planned=True, where=where)
    return _with_published_archs(snapshot, build, version) if version and not archs else build


def _with_platform(snapshot: Snapshot, build: Build, version: Version, *, no_cuda: bool) -> Build:
    """Tell a CUDA, ROCm or CPU build from its version, its packages and the tables."""
    spec, tag = build.spec, build_tag(version)
    if tag.cuda or tag.hip:
        return replace(build, cuda=tag.cuda, hip=tag.hip)
    dropped = spec.one_build_per_release and is_windows(snapshot) and spec.has_left_windows(version)
    if (no_cuda or dropped or tag.device == "cpu") and not (build.files or build.found_gpu):
        return replace(build, cpu_only=True)
    wheel = spec.wheel_of(version, None)
    cuda = wheel.cuda if wheel else min(_cudas_among(snapshot, spec), default=None)
    return replace(build, cuda=cuda, cuda_guessed=True)


def _cudas_among(snapshot: Snapshot, spec: FrameworkSpec) -> Iterator[Version]:
    for name, value in snapshot.facts.values.items():
        found = re.fullmatch(rf"package\.(?:{spec.cuda_packages})", name)
        if found and isinstance(value, Version):
            yield Version.parse(found[1]) if found.groups() else value.first(2)


def _with_published_archs(snapshot: Snapshot, build: Build, version: Version) -> Build:
    wheel = build.spec.wheel_of(version, build.cuda) if build.cuda else None
    if not (wheel and wheel.archs and build.spec.covers(snapshot.get(CPU_ARCH))):
        return build
    # `a0` marks a build from source, such as NVIDIA's containers hold.
    if release_stage(version) == "a0":
        return build
    tag = build_tag(version)
    official = tag.cuda and version.suffix == f"+{tag.variant}" and not is_windows(snapshot)
    return replace(build, archs=wheel.archs, archs_guessed=not (official and wheel.verified))


def _file_builds(snapshot: Snapshot, needs: Needs) -> Iterator[Build]:
    groups: dict[Hashable, list[Binary]] = {}
    for file in snapshot.binaries:
        if file.role != "framework" and not (file.missing or file.error):
            groups.setdefault(_group(file), []).append(file)
    for files in groups.values():
        first = files[0]
        cuda = min(filter(None, (file.toolkit for file in files)), default=None)
        build = Build(first.path, first.role, first.package, tuple(files), cuda=cuda)
        if first.role == "extension":
            name = first.package or first.path
            version = snapshot.get(package(name))
            required = is_required(snapshot, needs, name)
            build = replace(build, name=f"{name} {version or ''}".strip(), required=required)
        elif len(files) > 1:
            more = count_of(len(files) - 1, "more file")
            build = replace(build, name=f"{first.path} (with {more})")
        yield replace(build, archs=_archs_in(files))


def _group(file: Binary) -> Hashable:
    """Return a file's group. A package is one, since it loads some files only for some GPUs."""
    if file.role == "extension":
        return file.role, file.package or file.path
    code = (_archs_in([file]), file.units, file.toolkit, file.ptx_version)
    return file.role, file.pattern, file.alternatives or code


def _archs_in(files: Iterable[Binary]) -> tuple[str, ...]:
    names: list[str] = []
    for file in files:
        if file.opaque:
            return ()
        names += [*file.sass, *file.ptx, *file.relocatable_ptx, *file.gfx]
    return tuple(dict.fromkeys(names))
