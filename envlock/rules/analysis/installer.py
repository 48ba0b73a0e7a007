"""These functions spell the commands that change the target's packages, in its own installer.

Each returns one shell line. A package is changed by the tool that installed it, and comes again
from where it came. Where uv, Poetry or pixi keeps the environment, the change goes into the
project, since the next sync would undo any other. The system's Python is never changed: the line
makes an environment over it.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from envlock.knowledge.frameworks import spec_of
from envlock.knowledge.packages import BUILT_AGAINST_TORCH
from envlock.model.facts import python as facts
from envlock.model.facts.frameworks import FRAMEWORKS, JAX, TORCH
from envlock.model.facts.host import USER_HOME, USER_NAME
from envlock.model.installs import PackageSource, conda_pin, own_index, pip_pin
from envlock.model.pep440 import allows
from envlock.model.privacy import unmasked
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version, all_of
from envlock.rules.analysis import managers
from envlock.rules.analysis.hardware import is_windows
from envlock.rules.analysis.manifest_fixes import after_sync, drop, managed, record
from envlock.rules.analysis.wanted import (
    Wanted,
    conda_spec,
    index_for,
    is_condas,
    source_of,
    version_of,
)

Command = list[str]

_CONDA_TOOLS = ("conda", "mamba", "micromamba")
_OLDEST_CUDA_OF_JAX = 12
"""The newest jax has no extra for an older CUDA."""


class Pin(NamedTuple):
    """A pin is exactly one build of a package."""

    name: str
    version: Version
    source: PackageSource | None = None


def install(snapshot: Snapshot, *requirements: str) -> str:
    """Return the command that installs requirements, which are written as for pip.

    With an option among them, all go to pip as they are. A package from git or a path stays with
    that source, unless another version is asked for.
    """
    if any(text.startswith("-") for text in requirements):
        return _line(snapshot, [_pip(snapshot, "install", requirements)])
    wanted = _with_companions(snapshot, [*map(Wanted.parse, requirements)])
    if project := managed(snapshot):
        return record(snapshot, project, wanted)
    for_conda: list[str] = []
    for_pip: list[str] = []
    indexes = []
    for each in wanted:
        source, version = source_of(snapshot, each.name), version_of(snapshot, each.name)
        if source and source.kind == "conda" and not each.extras:
            for_conda.append(conda_spec(each, source))
        elif source and source.kind != "conda" and version and each.takes(version):
            for_pip += _pip_pin(snapshot, Pin(each.name, version, source))
        else:
            for_pip.append(each.text)
            indexes.append(index_for(snapshot, each))
    by_pip = _pip(snapshot, "install", for_pip, _index_options(snapshot, indexes))
    return _line(snapshot, [_conda(snapshot, "install", for_conda), by_pip])


def reinstall(snapshot: Snapshot, *requirements: str) -> str:
    """Return the command that writes these packages' files afresh, and changes no other.

    A requirement that the installed version meets gets that very build again.
    """
    if any(text.startswith("-") for text in requirements):
        arguments = [word for text in requirements for word in _own_pin(snapshot, text)]
        return _line(snapshot, [_pip(snapshot, "install", arguments, _afresh(snapshot))])
    pins, others = [], []
    for each in map(Wanted.parse, requirements):
        # A package whose files are gone has no known version, and its metadata still gives one.
        version = version_of(snapshot, each.name) or _stated_version(snapshot, each.name)
        if version and each.takes(version):
            pins.append(Pin(each.name, version, source_of(snapshot, each.name)))
        else:
            others.append(each)
    project = managed(snapshot)
    if project is None or (pins and all(pin.name in project.unlocked for pin in pins)):
        return _line(snapshot, _pinning(snapshot, pins, others, ["--force-reinstall"]))
    names = [(pin.source and pin.source.name) or pin.name for pin in pins]
    if project.manager == "poetry":
        again = [_line(snapshot, _removal(snapshot, names)), managers.sync(project)]
    else:
        again = [managers.reinstall(project, names)]
    return managers.joined(*(again if names else ()), record(snapshot, project, others))


def upgrade_together(snapshot: Snapshot, *packages: str) -> str:
    """Return the command that writes the newest of these packages afresh, with all they need."""
    return install(snapshot, _reinstall_option(snapshot), "--upgrade", *packages)


def uninstall(snapshot: Snapshot, *packages: str) -> str:
    """Return the command that removes these packages, and no other."""
    project = managed(snapshot)
    declared = [name for name in packages if project and name in project.declared]
    others = [name for name in packages if name not in declared]
    removal = drop(snapshot, project, declared) if project else ""
    return managers.joined(removal, _line(snapshot, _removal(snapshot, others)))


def restore(snapshot: Snapshot, pins: Sequence[Pin], unwanted: Sequence[str]) -> str:
    """Return the command that removes some packages and installs exact builds of others."""
    if (project := managed(snapshot)) is None:
        return _line(snapshot, [*_removal(snapshot, unwanted), *_pinning(snapshot, pins)])
    synced = after_sync(project)
    synced |= {
        pin.name: str(pin.version) for pin in pins if pin.source and pin.source.location == "."
    }
    pending = [pin for pin in pins if synced.get(pin.name) != str(pin.version)]
    outside = [pin for pin in pending if pin.name in project.unlocked]
    moved, wanted = [], []
    for pin in (pin for pin in pending if pin not in outside):
        text = " ".join(_pip_pin(snapshot, pin)).removeprefix("-e ")
        is_allowed = allows(project.declared.get(pin.name, ""), pin.version)
        is_plain = not (pin.source or own_index(pin.name, pin.version))
        if project.manager == "uv" and is_allowed and is_plain and version_of(snapshot, pin.name):
            moved.append(f"--upgrade-package={text}")
        else:
            wanted.append(Wanted.parse(text))
    declared = [name for name in unwanted if name in project.declared]
    extraneous = [name for name in unwanted if name in project.unlocked]
    return managers.joined(
        drop(snapshot, project, declared),
        record(snapshot, project, wanted),
        managers.sync(project, *moved) if moved or pending != pins else "",
        _line(snapshot, [*_removal(snapshot, extraneous), *_pinning(snapshot, outside)]),
    ) or (managers.sync(project, is_exact=True) if unwanted else "")


def install_from(snapshot: Snapshot, index: str, *requirements: str) -> str:
    """Return the command that replaces packages with an index's builds, whatever their version."""
    names = [Wanted.parse(text).name for text in requirements]
    if project := managed(snapshot):
        return record(snapshot, project, [*map(Wanted.parse, requirements)], index)
    again = ["--force-reinstall"]
    if _is_uv(snapshot):
        again = [f"--reinstall-package={name}" for name in names]
    # pip would write over conda's files, and leave its libraries to be loaded first.
    removal = _removal(snapshot, [name for name in names if is_condas(snapshot, name)])
    command = _pip(snapshot, "install", [*requirements, "--index-url", index], again)
    return _line(snapshot, [*removal, command])


def left_behind(snapshot: Snapshot, *requirements: str) -> str:
    """Name what is built against a framework that these requirements move to another release.

    The words are to follow the command, and are empty where nothing is left behind.
    """
    wanted = [*map(Wanted.parse, requirements)]
    for framework, version in _moved(snapshot, wanted):
        moving = {each.name for each in wanted} | set(spec_of(framework).companions)
        if names := sorted(_built_against(snapshot, framework) - moving):
            built = f"{'are' if names[1:] else 'is'} built against {framework} {version}"
            return f"; {all_of(names)} {built}, and must then be replaced or compiled again"
    return ""


def activation(snapshot: Snapshot, venv: str) -> str:
    scripts = "Scripts" if is_windows(snapshot) else "bin"
    return shell_join([".", f"{venv}/{scripts}/activate"])


def shell_join(command: Iterable[str]) -> str:
    """Quote a command for a shell, which must still expand the `~` of a masked path."""
    return " ".join(
        f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word)
        for word in command
    )


def for_this_user(snapshot: Snapshot, text: str) -> str:
    return unmasked(text, snapshot.get(USER_HOME) or "~", snapshot.get(USER_NAME) or "<user>")


def _own_pin(snapshot: Snapshot, text: str) -> list[str]:
    """Put its git address or its path for an exact requirement of an installed package."""
    wanted = Wanted.parse(text)
    source, version = source_of(snapshot, wanted.name), wanted.exactly
    if (
        source
        and version
        and source.kind != "conda"
        and version == version_of(snapshot, wanted.name)
    ):
        return _pip_pin(snapshot, Pin(wanted.name, version, source))
    return [text]


def _stated_version(snapshot: Snapshot, name: str) -> Version | None:
    try:
        return Version.parse(snapshot.facts.formerly(f"package.{name}"))
    except ValueError:
        return None


def _moved(snapshot: Snapshot, wanted: Sequence[Wanted]) -> list[tuple[str, Version]]:
    """List the frameworks, with their versions, whose release the requirements rule out."""
    installed = {
        f.name: version_of(snapshot, f.name) or snapshot.get(f.version) for f in FRAMEWORKS
    }
    return [
        (each.name, version)
        for each in wanted
        if (version := installed.get(each.name))
        and not (each.takes(version) or each.exactly == version)
    ]


def _with_companions(snapshot: Snapshot, wanted: list[Wanted]) -> list[Wanted]:
    """Name a moving framework's companions too, so that the installer finds those that fit it."""
    named = {each.name for each in wanted}
    names = [name for moved, _ in _moved(snapshot, wanted) for name in spec_of(moved).companions]
    rising = {each.name for each in wanted if _goes_to_newest(snapshot, each)}
    # A companion's newest release brings its own torch, which the other companions must follow.
    if not rising.isdisjoint(companions := spec_of(TORCH.name).companions):
        names += companions
    added = [n for n in dict.fromkeys(names) if n not in named and version_of(snapshot, n)]
    # jax refuses a jaxlib that is newer than itself, and no installer is told so.
    if "jaxlib" in rising and JAX.name not in named and (jax := version_of(snapshot, JAX.name)):
        cuda = snapshot.get(JAX.cuda)
        extra = f"[cuda{max(cuda.major, _OLDEST_CUDA_OF_JAX)}]" if cuda else ""
        added.append(f"jax{extra}>{jax}")
    return [*wanted, *map(Wanted.parse, added)]


def _goes_to_newest(snapshot: Snapshot, wanted: Wanted) -> bool:
    """Say whether a requirement rules out the installed release, and has no upper bound."""
    version = version_of(snapshot, wanted.name)
    return bool(version and not wanted.takes(version) and wanted.takes("9999"))


def _built_against(snapshot: Snapshot, framework: str) -> set[str]:
    libraries = spec_of(framework).libraries
    found = {
        file.package
        for file in snapshot.binaries
        if file.role == "extension" and any(need.startswith(libraries) for need in file.needs)
    }
    if framework == "torch":
        installed = (name for name, value in snapshot.facts.values.items() if value is not None)
        names = (name.removeprefix("package.") for name in installed if name.startswith("package."))
        found |= set(filter(BUILT_AGAINST_TORCH.fullmatch, names))
    return found


def _index_options(snapshot: Snapshot, indexes: Iterable[str | None]) -> list[str]:
    distinct = dict.fromkeys(filter(None, indexes))
    options = [word for index in distinct for word in ("--extra-index-url", index)]
    # uv would take every package that PyTorch's index has from there alone, in its few versions.
    return (
        [*options, "--index-strategy=unsafe-best-match"]
        if options and _is_uv(snapshot)
        else options
    )


def _pinning(
    snapshot: Snapshot,
    pins: Sequence[Pin],
    others: Sequence[Wanted] = (),
    conda_options: Sequence[str] = (),
) -> list[Command]:
    for_conda, for_pip, rebuilt = [], [], []
    indexes = []
    extensions = _built_against(snapshot, "torch") if any(pin.source for pin in pins) else ()
    for pin in pins:
        if pin.source and pin.source.kind == "conda":
            for_conda.append(conda_pin(pin.version, pin.source))
        elif pin.source and pin.name in extensions and not pin.source.location.endswith(".whl"):
            rebuilt += _pip_pin(snapshot, pin)
        else:
            for_pip += _pip_pin(snapshot, pin)
            indexes.append(None if pin.source else own_index(pin.name, pin.version))
    for each in others:
        if (source := source_of(snapshot, each.name)) and source.kind == "conda":
            for_conda.append(conda_spec(each, source))
        else:
            for_pip.append(each.text)
            indexes.append(index_for(snapshot, each))
    # An isolated build would get another torch, and a cached one was made for an earlier one.
    against_this_torch = ["--no-build-isolation", "--no-cache-dir"]
    return [
        _conda(snapshot, "install", for_conda, conda_options),
        _pip(snapshot, "install", for_pip, _afresh(snapshot) + _index_options(snapshot, indexes)),
        _pip(snapshot, "install", rebuilt, _afresh(snapshot) + against_this_torch),
    ]


def _pip_pin(snapshot: Snapshot, pin: Pin) -> list[str]:
    source = pin.source and replace(
        pin.source, location=for_this_user(snapshot, pin.source.location)
    )
    return pip_pin(pin.name, pin.version, source)


def _removal(snapshot: Snapshot, packages: Sequence[str]) -> list[Command]:
    for_conda, for_pip = [], []
    for name in packages:
        source = source_of(snapshot, facts.package_name(name))
        if source and source.kind == "conda":
            for_conda.append(source.name or source.package)
        else:
            for_pip.append(name)
    # Without `--force`, conda also removes all that depends on them.
    return [
        _conda(snapshot, "remove", for_conda, ["--force"]),
        _pip(snapshot, "uninstall", for_pip, [] if _is_uv(snapshot) else ["--yes"]),
    ]


def _is_uv(snapshot: Snapshot) -> bool:
    return snapshot.get(facts.PYTHON_INSTALLER) == "uv"


def _reinstall_option(snapshot: Snapshot) -> str:
    return "--reinstall" if _is_uv(snapshot) else "--force-reinstall"


def _afresh(snapshot: Snapshot) -> list[str]:
    return ["--no-deps", _reinstall_option(snapshot)]


def _usable(path: str | None) -> str | None:
    """No shell finds a path with a masked name, so the command acts on the active environment."""
    return None if path and "<user>" in path else path


def _pip(
    snapshot: Snapshot, verb: str, arguments: Sequence[str], options: Sequence[str] = ()
) -> Command:
    """Return a command of pip or uv, which is empty if it has nothing to do."""
    python = _usable(snapshot.get(facts.PYTHON_PATH))
    if _is_uv(snapshot):
        start = ["uv", "pip", verb, *(["--python", python] if python else [])]
    else:
        start = [python, "-m", "pip", verb] if python else ["pip", verb]
    return [*start, *options, *arguments] if arguments else []


def _conda(
    snapshot: Snapshot, verb: str, arguments: Sequence[str], options: Sequence[str] = ()
) -> Command:
    """Return a command of conda or its like, which is empty if it has nothing to do."""
    installer = snapshot.get(facts.PYTHON_INSTALLER)
    prefix = _usable(snapshot.get(facts.PYTHON_PREFIX))
    tool = installer if installer and installer in _CONDA_TOOLS else "conda"
    place = ["--yes", "--prefix", prefix] if prefix else ["--yes"]
    return [tool, verb, *place, *options, *dict.fromkeys(arguments)] if arguments else []


def _line(snapshot: Snapshot, commands: Iterable[Command]) -> str:
    """Join commands. An environment that has no pip first gets the one that its Python carries."""
    steps = [command for command in commands if command]
    if steps and snapshot.get(facts.PYTHON_KIND) == "system" and not managed(snapshot):
        return _over_system(snapshot, steps)
    is_environment = snapshot.get(facts.PYTHON_KIND) in ("venv", "conda")
    by_pip = next((step for step in steps if step[1:3] == ["-m", "pip"]), None)
    if by_pip and is_environment and snapshot[facts.package("pip")] is None:
        steps.insert(0, [by_pip[0], "-m", "ensurepip"])
    return " && ".join(map(shell_join, steps))


def _over_system(snapshot: Snapshot, steps: list[Command]) -> str:
    """Return the line that gives the run an environment, in place of a change to the system's.

    One that is made here sees the system's packages, as an image's or a notebook's must. What it
    installs hides those, and it cannot remove them.
    """
    project, python = snapshot.project, snapshot.get(facts.PYTHON_PATH) or "python3"
    if project and project.environment == "missing" and project.manifest:
        return managers.sync(project)
    if project and project.manager in ("pixi", "conda") and project.prefix:
        return (
            "pixi shell"
            if project.manager == "pixi"
            else shell_join(["conda", "activate", project.prefix])
        )
    if own := snapshot.get(facts.PYTHON_UNUSED_VENV) or (project and project.prefix):
        return activation(snapshot, own)
    # Debian's Python cannot give an environment a pip of its own.
    has_pip = _is_uv(snapshot) or version_of(snapshot, "pip") is not None
    make = [python, "-m", "venv", "--system-site-packages"]
    if has_pip:
        make.append("--without-pip")
    installs = [step for step in steps if "uninstall" not in step]
    inside = [["python" if word == python else word for word in step] for step in installs]
    return " && ".join(
        [shell_join([*make, ".venv"]), activation(snapshot, ".venv"), *map(shell_join, inside)]
    )
