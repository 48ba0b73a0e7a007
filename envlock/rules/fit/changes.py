"""These functions write a solution as a change to the project, in its own format."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envlock.knowledge.frameworks import spec_of, tensorflow
from envlock.knowledge.releases import builds
from envlock.model.declared import Declaration, Dependency, Line
from envlock.model.result import Change, Proposal
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version, all_of, some_of
from envlock.rules.analysis import fixes, hardware, installer, managers
from envlock.rules.analysis.hardware import Host
from envlock.rules.fit import resolver
from envlock.rules.fit.offers import CONDA_CUDA, is_makers_index, provided_package
from envlock.rules.fit.proposals import Choice, Solution, keeps_python
from envlock.rules.fit.stack import PlannedFramework, Stack, compiled_for_torch, framework_of

_COMES_WITH_A_BUILD = re.compile(
    r"""(?x) nvidia-(cu(blas|da|dnn|fft|file|rand|solver|sparse)|nccl|nvjitlink|nvshmem|nvtx).*
    | cuda-(cudart|cupti|libraries|nvrtc|nvtx|runtime) | lib(torch|cublas|cufft|cusolver|cusparse)
    | cpuonly | pytorch-mutex | cudnn | (pytorch-)?triton | jax-cuda\d+-\w+
    | tensorflow-estimator"""
)
"""The old build's own requirements, which a frozen list repeats, would hold the new one back."""
_FOLLOW_TENSORFLOW = ("keras", "tensorboard", "tensorflow-addons", "tensorflow-probability")


class _Pin(NamedTuple):
    name: str
    version: str
    """The version has its local tag, if the build is on the makers' index."""
    requirement: str

    @property
    def is_tagged(self) -> bool:
        return "+" in self.version


class _Edit(NamedTuple):
    """An edit holds what each format's writer needs."""

    manifest: Declaration
    pins: list[_Pin]
    index_url: str
    replaced: list[Dependency]
    python: str
    """The project moves to this Python. It is empty where the Python stays."""
    any_python: str
    pythons: list[str]

    @property
    def requirements(self) -> list[str]:
        return [pin.requirement for pin in self.pins]

    @property
    def for_pip(self) -> list[str]:
        return [
            *self.requirements,
            *(["--extra-index-url", self.index_url] if self.index_url else []),
        ]

    @property
    def as_lines(self) -> list[str]:
        return [
            *([f"--extra-index-url {self.index_url}"] if self.index_url else []),
            *self.requirements,
        ]


def proposal_for(
    solution: Solution,
    stack: Stack,
    manifest: Declaration,
    machine: Snapshot,
    hosts: Sequence[Host],
) -> Proposal:
    """Write a solution against the manifest, which for a lock is the file that people edit."""
    pins, index = _pins(solution, stack)
    direct = {each.name for each in manifest.dependencies if not each.is_conda}
    # Triton comes with torch, and is named only where the project names it.
    named = [p for p in pins if p.name != "triton" or p.name in direct]
    replaced = [
        dependency
        for dependency in (*manifest.dependencies, *manifest.constraints)
        if _is_replaced(dependency, solution, pins)
        # Another file's bare requirement takes the new build too.
        and (dependency.specifier or dependency.url or dependency.line.file == manifest.manifest)
    ]
    python = "" if keeps_python(stack, solution) else solution.python
    edit = _Edit(manifest, named, index, replaced, python, solution.python, solution.pythons)
    if manifest.manager in ("uv", "poetry", "pixi"):
        added, command = _for_manager(edit)
    elif manifest.manager == "conda":
        added, command = _for_conda(edit)
    elif manifest.manager == "docker":
        added, command = _for_docker(edit)
    else:
        added, command = _for_pip(edit, machine)
    last = Version.parse(solution.pythons[-1])
    return Proposal(
        {pin.name: pin.version for pin in pins if pin.name != "scipy"},
        f">={solution.pythons[0]},<{last.major}.{last.minor + 1}",
        command,
        tuple(_changes(edit, added)),
        tuple(_notes(solution, stack, edit, hosts)),
    )


def _pins(solution: Solution, stack: Stack) -> tuple[list[_Pin], str]:
    """List the frameworks, and then the project's other packages that move with them."""
    pins: list[_Pin] = []
    index, tags = "", {}
    for name, (wheel, release) in solution.choices.items():
        spec = spec_of(name)
        old = next(each for each in stack.frameworks if each.framework.name == name)
        if variant := spec.index_url and _variant(Choice(wheel, release), old, stack):
            index = f"{spec.index_url}/{variant}"
            tags = dict.fromkeys((name, *spec.companions), f"+{variant}")
        if wheel is None:
            pins += _for_cpu(old, solution, stack, tags.get(name, ""))
            continue
        version = (release.version if release else str(wheel.version or "")) + tags.get(name, "")
        package = spec.requirement(wheel).partition("==")[0]
        if name == "tensorflow" and _shares_cuda(stack):
            package = package.partition("[")[0]
        requirement = f"{package}=={version}" if release else package
        pins.append(_Pin(package.partition("[")[0], version, requirement))
    for name, release in solution.picked.items():
        if (name in stack.picks or name == "numpy") and not framework_of(name):
            pick = stack.picks.get(name)
            is_named = pick and (pick.dependency.specifier or not pick.required_by)
            version = release.version + tags.get(name, "")
            if name == "numpy":
                pins.append(_Pin(name, version, f"numpy{solution.numpy}"))
            elif is_named or name in tags:
                pins.append(_Pin(name, version, f"{name}=={version}"))
    if solution.scipy:
        pins.append(_Pin("scipy", "", f"scipy{solution.scipy}"))
    return pins, index


def _variant(choice: Choice, old: PlannedFramework, stack: Stack) -> str:
    """Return the folder of the makers' index that has a build, or "" to take PyPI's."""
    (wheel, release), platform = choice, stack.platform
    if wheel is None:
        published = builds(old.framework.name, release.version, platform.name) if release else []
        has_tags = platform.cpu_arch == "x86_64" and platform.system != "macos"
        needs_tag = any("pypi" in each.sources for each in published)
        return "cpu" if needs_tag or (has_tags and old.offer.tag) else ""
    has_index = "index" in wheel.sources and any(map(is_makers_index, old.pick.dependency.indexes))
    return fixes.cuda_variant(wheel.cuda) if has_index or "pypi" not in wheel.sources else ""


def _for_cpu(old: PlannedFramework, solution: Solution, stack: Stack, tag: str) -> Iterator[_Pin]:
    """Pin the framework's packages under the names and the extras that the project has."""
    for name, release in sorted(solution.picked.items()):
        if framework_of(name) is old.framework:
            extras = stack.picks[name].dependency.extras if name in stack.picks else ()
            package = f"{name}[{','.join(dict.fromkeys(extras))}]" if extras else name
            yield _Pin(name, release.version + tag, f"{package}=={release.version}{tag}")


def _shares_cuda(stack: Stack) -> bool:
    """TensorFlow's extra pins NVIDIA's wheels exactly, and so clashes with another framework's."""
    return any(e.offer.wheels and e.framework.name != "tensorflow" for e in stack.frameworks)


def _is_replaced(dependency: Dependency, solution: Solution, pins: list[_Pin]) -> bool:
    name, framework = provided_package(dependency), framework_of(provided_package(dependency))
    if framework:
        return framework.name in solution.choices
    if name in solution.dropped or any(pin.name == name for pin in pins):
        return True
    # An older TensorFlow, and whatever compiles, still need conda's toolkit.
    wheel = tf.wheel if (tf := solution.choices.get("tensorflow")) else None
    brings_cuda = wheel is None or wheel.version >= tensorflow.FIRST_WITH_CUDA_WHEELS
    is_cuda = name in CONDA_CUDA or _COMES_WITH_A_BUILD.fullmatch(name)
    return bool(is_cuda and brings_cuda and (dependency.specifier or dependency.is_conda))


def _changes(edit: _Edit, added: list[str]) -> Iterator[Change]:
    manifest = edit.manifest
    lines = [_entry(dependency, manifest) for dependency in edit.replaced]
    if manifest.manager in ("pip", "conda"):
        indexes = (index for dependency in edit.replaced for index in dependency.indexes)
        lines += [index.line for index in indexes if is_makers_index(index)]
    adding = {manifest.manifest: added}
    if edit.python and manifest.manager != "docker" and (chosen := manifest.python_line):
        lines.append(chosen)
        adding.setdefault(chosen.file, [edit.python])
    removing: dict[str, list[str]] = {}
    for line in sorted({line for line in lines if line.text}):
        removing.setdefault(line.file, []).append(line.text.strip())
    for file in adding | removing:
        old, new = removing.get(file, []), adding.get(file, [])
        remove = tuple(dict.fromkeys(text for text in old if text not in new))
        if (add := tuple(text for text in new if text not in old)) or remove:
            yield Change(file, remove, add)


def _entry(dependency: Dependency, manifest: Declaration) -> Line:
    """Cut a line down to one package's entry, where TOML or a command lists several on it."""
    line, name = dependency.line, re.escape(dependency.name).replace(r"\-", "[-_.]")
    if line.file.endswith((".toml", ".py")):
        quoted = re.search(
            rf"""(?i)(?:^|[\[,])\s*((["']){name}(?![\w.-]).*?\2)(?!\s*=)""", line.text
        )
        return line._replace(text=f"{quoted[1]},") if quoted else line
    if manifest.manager == "docker" and line.file == manifest.manifest and not _is_image(line):
        return line._replace(text=dependency.name + dependency.specifier)
    return line


def _is_image(line: Line) -> bool:
    return line.text.lstrip().upper().startswith("FROM")


def _for_pip(edit: _Edit, machine: Snapshot) -> tuple[list[str], str]:
    is_toml = edit.manifest.manifest.endswith(".toml")
    added = [f"{json.dumps(text)}," for text in edit.requirements] if is_toml else edit.as_lines
    if not edit.python:
        return added, installer.install(machine, *edit.requirements)
    folder = f".venv-{edit.python}"
    is_windows = hardware.is_windows(machine)
    start = ["py", f"-{edit.python}"] if is_windows else [f"python{edit.python}"]
    python = f"{folder}/{'Scripts' if is_windows else 'bin'}/python"
    steps = [[*start, "-m", "venv", folder], [python, "-m", "pip", "install", *edit.for_pip]]
    return added, " && ".join(map(installer.shell_join, steps))


def _for_conda(edit: _Edit) -> tuple[list[str], str]:
    """PyTorch's own conda channel ends at 2.5, so the new build is a wheel in every case."""
    file = edit.manifest.manifest
    python = [f"python={edit.python}"] if edit.python else []
    if not edit.manifest.python:
        python = [f"python={edit.any_python}"]
    if _is_yaml(edit.manifest):
        has_pip = any(each.name == "pip" for each in edit.manifest.dependencies)
        section = [] if _has_pip_section(edit.manifest) else ["pip:"]
        added = [f"- {text}" for text in (*python, *([] if has_pip else ["pip"]), *section)]
        added += [f"    - {text}" for text in edit.as_lines]
        return added, installer.shell_join(["conda", "env", "update", "--prune", "--file", file])
    create = ["conda", "create", "--prefix", "./.conda", "--file", file]
    install = ["conda", "run", "--prefix", "./.conda", "pip", "install", *edit.for_pip]
    return python, " && ".join(map(installer.shell_join, (create, install)))


def _is_yaml(manifest: Declaration) -> bool:
    return manifest.manifest.lower().endswith((".yml", ".yaml"))


def _has_pip_section(manifest: Declaration) -> bool:
    return _is_yaml(manifest) and any(not each.is_conda for each in manifest.dependencies)


def _for_docker(edit: _Edit) -> tuple[list[str], str]:
    """The wheels bring their CUDA, so an image that held the old build gives way to Python's."""
    manifest = edit.manifest
    held = any(_is_image(each.line) for each in edit.replaced)
    added = [f"FROM python:{edit.any_python}"] if held else []
    added.append(f"RUN {installer.shell_join(['pip', 'install', *edit.for_pip])}")
    return added, installer.shell_join(["docker", "build", "--file", manifest.manifest, "."])


def _for_manager(edit: _Edit) -> tuple[list[str], str]:
    manifest = edit.manifest
    manager = manifest.manager
    old = (index for each in edit.replaced for index in each.indexes if is_makers_index(index))
    command = managers.add(
        manager,
        edit.requirements,
        index=edit.index_url,
        from_index=[pin.name for pin in edit.pins if pin.is_tagged],
        in_place_of=[*dict.fromkeys(each.name for each in edit.replaced if each.is_conda)],
        extra=next(iter(manifest.selection.extras), ""),
        old_index=next((index.url for index in old), ""),
        manifest=manifest.manifest,
    )
    # uv and Poetry solve for every Python that the project allows, so the older ones must go.
    older = f"3.{Version.parse(edit.pythons[0]).minor - 1}"
    allows_older = manager != "pixi" and resolver.allows_python(manifest.requires_python, older)
    moving = managers.use_python(manager, edit.any_python, manifest=manifest.manifest)
    steps = [moving] if edit.python or allows_older else []
    is_table = manager == "pixi" or any(
        _entry(each, manifest).text.lower().startswith(each.name) for each in edit.replaced
    )
    added = [_as_key(text) if is_table else f"{json.dumps(text)}," for text in edit.requirements]
    return added, " && ".join([*steps, command])


def _as_key(requirement: str) -> str:
    name, extra, specifier = re.split(r"(?:\[(.*)\])?(?=[=<>]|$)", requirement, maxsplit=1)
    version = json.dumps(specifier or "*")
    extras = json.dumps((extra or "").split(","))
    value = f"{{ version = {version}, extras = {extras} }}" if extra else version
    return f"{name} = {value}"


def _notes(solution: Solution, stack: Stack, edit: _Edit, hosts: Sequence[Host]) -> Iterator[str]:
    """Say what a version cannot fix."""
    declaration = stack.declaration
    if solution.dropped:
        yield f"{all_of(solution.dropped)} must go: no release of it goes with this build"
    if torch := solution.choices.get("torch"):
        gpus = ";".join(map(str, sorted({gpu for host in hosts for gpu in host.capabilities})))
        how = f"CUDA {torch.wheel.cuda}'s nvcc" if torch.wheel else "a C++ compiler"
        how += f" and `{spec_of('torch').arch_variable}='{gpus}'`" if gpus else ""
        settled = (*solution.picked, *solution.dropped)
        if built := [name for name in compiled_for_torch(stack) if name not in settled]:
            yield f"{some_of(built)} must be built again for this torch, with {how}"
        sources = [
            each.name or each.line.text for each in declaration.dependencies if _is_source(each)
        ]
        sources = [name for name in sources if name not in built and not framework_of(name)]
        if sources and torch.wheel:
            yield f"any CUDA code in {some_of(sources)} must be built with {how}"
    if (tf := solution.choices.get("tensorflow")) and tf.release:
        new = Version.parse(tf.release.version)
        old = next(each.pick for each in stack.frameworks if each.framework.name == "tensorflow")
        if old.version.startswith("1.") and new.major > 1:
            yield "code for TensorFlow 1 must be ported, or run through `tf.compat.v1`"
        if tf.wheel and (new < tensorflow.FIRST_WITH_CUDA_WHEELS or _shares_cuda(stack)):
            yield f"this TensorFlow needs CUDA {tf.wheel.cuda} and cuDNN installed beside it"
        pinned = [n for n in _FOLLOW_TENSORFLOW if n in stack.picks and stack.picks[n].is_pinned]
        if pinned and old.version != tf.release.version:
            yield f"the pins of {all_of(pinned)} must follow TensorFlow's release"
    if _has_pip_section(edit.manifest):
        yield "the indented lines go into the `pip:` section that the file has"
    if any(_is_image(each.line) for each in edit.replaced) and declaration.manager == "docker":
        yield "Python's image has no conda and no nvcc; install them, if a later step needs them"
    if declaration.is_locked and declaration.manager == "pip":
        yield f"make {declaration.files[0]} again afterwards, with the tool that wrote it"
    if edit.python:
        yield f"it needs Python {edit.python}, and the other pins may have no wheels for that"
        is_allowed = resolver.allows_python(declaration.requires_python, edit.python)
        if declaration.manager == "pip" and not is_allowed:
            yield f"the project allows only Python {declaration.requires_python}; widen that"


def _is_source(dependency: Dependency) -> bool:
    """Tell whether a package, other than the project itself, is built from a folder or from git."""
    return bool(dependency.url.strip("./")) and not dependency.wheels
