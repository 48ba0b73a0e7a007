"""These functions give the commands that take a setup back to its lock."""

import shlex
from dataclasses import replace

from envlock.model.difference import Difference
from envlock.model.facts import lookup
from envlock.model.facts import python as facts
from envlock.model.facts.frameworks import FRAMEWORKS
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.facts.host import USER_HOME, USER_NAME
from envlock.model.installs import conda_pin, own_index, pip_pin
from envlock.model.privacy import unmasked
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version
from envlock.rules.topics import selecting

_CONDA_TOOLS = ("conda", "mamba", "micromamba")
_FRAMEWORKS = {framework.name: framework for framework in FRAMEWORKS}
_PROVIDERS = {"cudnn": "nvidia-cudnn", "nccl": "nvidia-nccl"} | {name: name for name in _FRAMEWORKS}
_MAX_CHANGES_TO_SYSTEM = 5
"""With more changes, the wrong Python is being judged, and other programs rely on this one."""


def undo_fact(difference: Difference, now: Snapshot, locked: Snapshot) -> str:
    """Return the command that undoes a difference, or "" if none does."""
    subject, _, rest = difference.name.partition(".")
    if subject == "env" and (fact := lookup(difference.name)):
        value = locked.get(fact)
        if value is None:
            return f"unset {rest}"
        return f"export {rest}={shlex.quote(_for_this_user(value, now))}"
    if difference.name == GPU_COUNT.name and 0 < len(locked.gpus) < len(now.gpus):
        return selecting(now, range(len(locked.gpus)))
    if subject == "data":
        return "restore the data that was locked, or accept this data with `envlock lock`"
    if subject == "python":
        return "rebuild the environment from `envlock export conda` or `envlock export dockerfile`"
    if subject not in _PROVIDERS:
        return ""
    names = {
        name.removeprefix("package.")
        for name in locked.facts.values.keys() | now.facts.values.keys()
        if name.startswith(f"package.{_PROVIDERS[subject]}")
    }
    if subject in _FRAMEWORKS:
        names.add(subject)
    changed = [name for name in names if str(_version(locked, name)) != str(_version(now, name))]
    return undo_packages(sorted(changed), now, locked)


def _version(snapshot: Snapshot, package: str) -> Version | Unknown | None:
    """Return a package's version. A paste may give only its framework's."""
    version = snapshot[facts.package(package)]
    framework = _FRAMEWORKS.get(package)
    return snapshot[framework.version] if framework and isinstance(version, Unknown) else version


def undo_packages(names: list[str], now: Snapshot, locked: Snapshot) -> str:
    """Return one shell line. Dependencies are left alone, since the lock pins them too."""
    if names and (own := now.get(facts.PYTHON_UNUSED_VENV)):
        return f"activate the project's environment: `. {shlex.quote(own)}/bin/activate`"
    if names and now.get(facts.PYTHON_KIND) == "system" and len(names) > _MAX_CHANGES_TO_SYSTEM:
        return "activate the locked environment, or make one from `envlock export requirements`"
    was, installed = (
        {source.package: source for source in side.package_sources} for side in (locked, now)
    )
    pip_add: list[str] = []
    pip_drop: list[str] = []
    conda_add: list[str] = []
    conda_drop: list[str] = []
    for name in names:
        version, source = _version(locked, name), was.get(name)
        if isinstance(version, Unknown):
            continue
        if version is None:
            current = installed.get(name)
            if current and current.kind == "conda":
                conda_drop.append(current.name or name)
            else:
                pip_drop.append(name)
        elif source and source.kind == "conda":
            provider = facts.package(source.name or name)
            conda_add.append(conda_pin(locked.get(provider) or version, source))
        else:
            index = own_index(name, version)
            pip_add += ["--extra-index-url", index] if index and index not in pip_add else []
            here = source and replace(source, location=_for_this_user(source.location, now))
            pip_add += pip_pin(name, version, here)
    commands = [*_conda(now, conda_add, conda_drop), *_pip(now, pip_add, pip_drop)]
    return " && ".join(map(shlex.join, commands))


def _pip(now: Snapshot, add: list[str], drop: list[str]) -> list[list[str]]:
    python = now.get(facts.PYTHON_PATH) or "python"
    if now.get(facts.PYTHON_INSTALLER) == "uv":
        install = ["uv", "pip", "install", "--python", python, "--no-deps", "--reinstall"]
        remove = ["uv", "pip", "uninstall", "--python", python]
    else:
        install = [python, "-m", "pip", "install", "--no-deps", "--force-reinstall"]
        remove = [python, "-m", "pip", "uninstall", "--yes"]
    return [start + rest for start, rest in ((remove, drop), (install, add)) if rest]


def _conda(now: Snapshot, add: list[str], drop: list[str]) -> list[list[str]]:
    installer, prefix = now.get(facts.PYTHON_INSTALLER), now.get(facts.PYTHON_PREFIX)
    tool = installer if installer in _CONDA_TOOLS else "conda"
    place = ["--yes", "--prefix", prefix] if prefix else ["--yes"]
    steps = (("remove", drop), ("install", add))
    return [[tool, verb, *place, *dict.fromkeys(rest)] for verb, rest in steps if rest]


def _for_this_user(text: str, now: Snapshot) -> str:
    return unmasked(text, now.get(USER_HOME) or "~", now.get(USER_NAME) or "<user>")
