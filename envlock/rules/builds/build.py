"""One view of anything that holds GPU code, from its files, its facts or the tables."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

from envlock.knowledge import frameworks as wheels
from envlock.model.binaries import Binary, Role
from envlock.model.facts.frameworks import CUPY, FRAMEWORKS, JAX, TENSORFLOW, TORCH, Framework
from envlock.model.facts.host import CPU_ARCH, OS_SYSTEM
from envlock.model.facts.python import package
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version, count_of
from envlock.rules.topics import file_topic

_CUDA_PACKAGES = {
    TORCH: r"nvidia-cuda-runtime(?:-cu\d+)?|pytorch-cuda",
    JAX: r"jax-cuda(\d\d)-(?:plugin|pjrt)",
    CUPY: r"cupy-cuda(\d\d)x",
}
"""Packages that give away a framework's CUDA: by their name, or else by their version."""


@dataclass(frozen=True)
class Build:
    name: str
    role: Role
    package: str = ""
    files: tuple[Binary, ...] = ()
    framework: Framework | None = None
    version: Version | None = None
    archs: tuple[str, ...] = ()
    """Empty where they are unknown, or where the list may be incomplete."""
    archs_guessed: bool = False
    cuda: Version | None = None
    cuda_guessed: bool = False
    hip: Version | None = None
    cpu_only: bool = False
    required: bool = True
    """False for an extension, which the run may never import."""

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
    def uses_torch(self) -> bool:
        """A paste gives an extension no needs, and only PyTorch's are described in pastes."""
        if self.framework:
            return self.framework is TORCH
        needed = [name for file in self.files for name in file.needs]
        linked = any(re.match(r"(lib)?(torch|c10)", name) for name in needed)
        return linked or (self.role == "extension" and not needed)

    @property
    def holds(self) -> str:
        """What it holds for NVIDIA GPUs, in words."""
        ptx = f"PTX {', '.join(self.ptx)}" if self.ptx else "no PTX"
        return f"{', '.join(self.sass)}, and {ptx}" if self.sass else f"only {ptx}"

    @property
    def caveats(self) -> list[str]:
        """Evidence that says how far a finding about it can be trusted."""
        said = []
        if any(file.local for file in self.files):
            said.append("the file was read on this machine, not on the one that is judged")
        if not self.required:
            said.append(f"this matters only if the run imports {self.package or 'it'}")
        return said


def builds_of(snapshot: Snapshot, needs: Needs) -> list[Build]:
    """Frameworks first."""
    return [*framework_builds(snapshot), *_file_builds(snapshot, needs)]


def framework_builds(snapshot: Snapshot) -> list[Build]:
    return [build for framework in FRAMEWORKS if (build := _framework_build(snapshot, framework))]


def is_named(needs: Needs, *prefixes: str) -> bool:
    """Whether the matrix asks for a fact, or for one of a family such as `torch.`."""
    rows = (requirement for row in needs.matrix.tested for requirement in row.requirements)
    wanted = [
        requirement for requirement in (*needs.matrix.require, *rows) if not requirement.holds(None)
    ]
    return any(
        requirement.fact.name.startswith(prefix)
        if prefix.endswith(".")
        else requirement.fact.name == prefix
        for requirement in wanted
        for prefix in prefixes
    )


def found_on_disk(snapshot: Snapshot, product: str) -> bool:
    """Whether envlock found it on the disk. One that a person states bears on their question."""
    return any(install.product == product for install in snapshot.installs)


def tagged_cuda(version: Version) -> Version | None:
    """12.1 for `+cu121`, 9.2 for `+cu92`, and 11 for `+cuda11.cudnn86`."""
    if found := re.search(r"[+.]cu(\d{1,2})(\d)(?!\d)", version.suffix):
        return Version.parse(f"{found[1]}.{found[2]}")
    found = re.search(r"\+cuda(1\d)(?!\d)", version.suffix)
    return Version.parse(found[1]) if found else None


def is_tagged_cpu(version: Version) -> bool:
    return "+cpu" in version.suffix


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
    if not (cuda or hip or build.gfx):
        build = _with_platform(snapshot, framework, build)
    return _with_published_archs(snapshot, build) if framework is TORCH and not archs else build


def _with_platform(snapshot: Snapshot, framework: Framework, build: Build) -> Build:
    """Tell a CUDA, ROCm or CPU build from its version, its packages and the tables."""
    version = build.version
    if version is None:
        return build
    if cuda := tagged_cuda(version):
        return replace(build, cuda=cuda)
    if rocm := re.search(r"\+rocm(\d{1,3}(\.\d{1,3})?)", version.suffix):
        return replace(build, hip=Version.parse(rocm[1]))
    if not build.files and _is_cpu_build(snapshot, framework, version):
        return replace(build, cpu_only=True)
    if framework is TENSORFLOW:
        wheel = wheels.tensorflow_wheel(version)
        return replace(build, cuda=wheel.cuda if wheel else None, cuda_guessed=True)
    return replace(
        build, cuda=min(_cudas_among(snapshot, framework), default=None), cuda_guessed=True
    )


def _is_cpu_build(snapshot: Snapshot, framework: Framework, version: Version) -> bool:
    if snapshot.get(framework.cuda_available):
        return False
    if framework is TENSORFLOW and snapshot.get(OS_SYSTEM) == "windows":
        return version.first(2) > wheels.LAST_TENSORFLOW_FOR_WINDOWS_GPUS or (
            snapshot[framework.cuda] is None
        )
    return is_tagged_cpu(version) or snapshot[framework.cuda] is None


def _cudas_among(snapshot: Snapshot, framework: Framework) -> Iterator[Version]:
    for name, value in snapshot.facts.values.items():
        found = re.fullmatch(rf"package\.(?:{_CUDA_PACKAGES[framework]})", name)
        if found and isinstance(value, Version):
            yield Version.parse(found[1]) if found.groups() else value.first(2)


def _with_published_archs(snapshot: Snapshot, build: Build) -> Build:
    version, cuda = build.version, build.cuda
    # `a0` marks a build from source, such as NVIDIA's containers hold.
    if not (version and cuda) or version.suffix.startswith("a0"):
        return build
    wheel = wheels.torch_wheel(version, cuda)
    if wheel is None or snapshot.get(CPU_ARCH) not in (None, "x86_64"):
        return build
    official = re.fullmatch(r"\+cu\d+", version.suffix) and snapshot.get(OS_SYSTEM) != "windows"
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
            required = is_named(needs, package(name).name)
            build = replace(build, name=f"{name} {version or ''}".strip(), required=required)
        elif len(files) > 1:
            build = replace(
                build, name=f"{first.path} (with {count_of(len(files) - 1, 'more file')})"
            )
        yield replace(build, archs=_archs_in(files))


def _group(file: Binary) -> Hashable:
    """A package is judged as a whole, since it loads some files only for some GPUs."""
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
