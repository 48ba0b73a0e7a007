"""These functions give the commands that take a setup back to its lock."""

import shlex
from collections.abc import Iterator

from envlock.model.difference import Difference
from envlock.model.facts import lookup
from envlock.model.facts import python as facts
from envlock.model.facts.frameworks import FRAMEWORKS
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.facts.host import CPU_CORES
from envlock.model.installs import PackageSource
from envlock.model.projects import ProjectState
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version, all_of, count_of
from envlock.rules.analysis import managers
from envlock.rules.analysis.installer import Pin, activation, for_this_user, restore, shell_join
from envlock.rules.topics import selecting

_FRAMEWORKS = {framework.name: framework for framework in FRAMEWORKS}
_CONDA_SWITCHES = ("libblas", "libcblas", "liblapack", "-openmp-mutex")
"""The builds of these packages choose conda's BLAS and OpenMP, by their normalised names."""
_PROVIDERS = {"cudnn": "nvidia-cudnn", "nccl": "nvidia-nccl"} | {name: name for name in _FRAMEWORKS}


def undo_fact(difference: Difference, now: Snapshot, locked: Snapshot) -> str:
    """Return the command that undoes a difference, or "" if none does."""
    subject, _, rest = difference.name.partition(".")
    if subject == "env" and (fact := lookup(difference.name)):
        value = locked.get(fact)
        if value is None:
            return f"unset {rest}"
        return f"export {rest}={shlex.quote(for_this_user(now, value))}"
    if difference.name == GPU_COUNT.name and 0 < len(locked.gpus) < len(now.gpus):
        return selecting(now, range(len(locked.gpus)))
    if difference.name == CPU_CORES.name and (cores := locked.get(CPU_CORES)):
        return f"give the job {count_of(cores, 'CPU')}, or set OMP_NUM_THREADS and lock again"
    if subject in ("blas", "openmp"):
        return _undo_libraries(difference, now, locked)
    if subject == "data":
        return "restore the data that was locked, or accept this data with `envlock lock`"
    manager, python = now.get(facts.PYTHON_MANAGER), locked.get(facts.PYTHON_VERSION)
    if subject == "python" and now.project and now.project.environment == "missing":
        return managers.sync(now.project)
    if subject == "python" and now.project and now.project.python_from == "command":
        return f"give `{now.project.runner}` the option `--python {python}`"
    if subject == "python" and manager and python and now.project:
        pin = {"uv": "uv python pin ", "poetry": "poetry env use ", "pixi": "pixi add python="}
        moving = managers.beside(now.project.manifest, [f"{pin[manager]}{python}"])
        return f"{moving} && {managers.sync(now.project)}"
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


def _undo_libraries(difference: Difference, now: Snapshot, locked: Snapshot) -> str:
    before, after = (set(value or ()) for value in difference.values)
    if any(entry.startswith("preload:") for entry in after - before):
        return "take that library out of LD_PRELOAD"
    was, installed = (
        {each.package: each.revision for each in side.package_sources} for side in (locked, now)
    )
    swapped = [name for name in _CONDA_SWITCHES if was.get(name) != installed.get(name)]
    return undo_packages(swapped, now, locked) if swapped else ""


def _version(snapshot: Snapshot, package: str) -> Version | Unknown | None:
    """Return a package's version. A paste may give only its framework's."""
    version = snapshot[facts.package(package)]
    framework = _FRAMEWORKS.get(package)
    return snapshot[framework.version] if framework and isinstance(version, Unknown) else version


def undo_packages(names: list[str], now: Snapshot, locked: Snapshot) -> str:
    """Return one shell line. Dependencies are left alone, since the lock pins them too."""
    project = now.project or ProjectState("")
    own = now.get(facts.PYTHON_UNUSED_VENV)
    if names and own and not (project.runner or now.get(facts.PYTHON_MANAGER)):
        return f"activate the project's environment: `{activation(now, own)}`"
    is_system = now.get(facts.PYTHON_KIND) == "system" and not now.get(facts.PYTHON_MANAGER)
    if names and is_system and not project.manifest:
        return "activate the locked environment, or make one from `envlock export requirements`"
    if added := [each.name for each in project.changes if each.is_added and each.name in names]:
        asked = [f"{name}=={found}" for name in added if (found := locked.get(facts.package(name)))]
        change = f"ask for {all_of(asked)}" if asked else f"leave out {all_of(added)}"
        rest = undo_packages([name for name in names if name not in added], now, locked)
        return f"{change} in `--with` or the script's own metadata" + (rest and f"; then\n{rest}")
    was, installed = (
        {source.package: source for source in side.package_sources} for side in (locked, now)
    )
    by_git: list[str] = []
    pins, unwanted = [], []
    for name in names:
        version, source, current = _version(locked, name), was.get(name), installed.get(name)
        if source and current and source.commit and current.commit:
            by_git += _checkout(source, current)
            if str(version) == str(_version(now, name)):
                continue
        if version is None:
            unwanted.append(name)
        elif not isinstance(version, Unknown):
            provider = locked.get(facts.package(source.name)) if source and source.name else None
            pins.append(Pin(name, provider or version, source))
    return managers.joined(*dict.fromkeys(by_git), restore(now, pins, unwanted))


def _checkout(locked: PackageSource, current: PackageSource) -> Iterator[str]:
    """Yield the commands that take a checkout back. A lock cannot bring back changes."""
    git = ["git", "-C", current.location]
    if current.is_modified and not locked.changes:
        yield shell_join([*git, "stash"])
    if locked.commit != current.commit:
        yield shell_join([*git, "switch", "--detach", "--", locked.commit])
