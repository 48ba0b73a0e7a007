"""An environment is compared with its manager's lock."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from envlock.model.declared import Declaration, Dependency, Selection
from envlock.model.facts import python as facts
from envlock.model.pep440 import allows, exact_version
from envlock.model.projects import UNTOLD, Change, ProjectState
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown

Key = tuple[str, bool]
"""A key is a name, and whether it is conda's. One name may stand for two packages."""


class Files(NamedTuple):
    """These are the parts of a project that a comparison reads."""

    locked: Callable[[Selection], Declaration | None]
    manifest: Callable[[Selection], Declaration | None]
    parts: Mapping[tuple[str, ...], Selection]
    """Each of these options selects an extra or a group."""
    conda_records: Iterable[str]
    """The environment has these files in `conda-meta`."""
    own_name: str
    """A sync installs the project itself under this name, if it is a package."""
    is_member: bool
    """The lock is that of a workspace, and is read for the workspace's root."""


def compared(
    snapshot: Snapshot, state: ProjectState, files: Files, base: Selection
) -> ProjectState:
    """Say where an environment disagrees with the lock, for the extras and groups that it has."""
    manifest = files.manifest(base._replace(extras=("*",), groups=("*",)))
    state = replace(state, declared=specifiers_of(manifest))
    if (default := files.locked(base)) is None:
        return state
    installed, expected = installed_builds(snapshot, files), keyed(default.dependencies)
    core = keyed((files.locked(base._replace(default_groups=False)) or default).dependencies)
    chosen, possible = [], [expected]
    if changes_for(installed, expected) or installed.keys() - expected.keys():
        read = ((option, files.locked(selection)) for option, selection in files.parts.items())
        parts = {option: keyed(each.dependencies) for option, each in read if each}
        possible += parts.values()
        own: dict[Key, Dependency] = {}
        # Of extras that conflict, the one that the environment is nearest to is taken.
        for option in sorted(parts, key=lambda each: len(changes_for(installed, parts[each]))):
            added = {key: each for key, each in parts[option].items() if each != expected.get(key)}
            is_there = added and added.keys() <= installed.keys()
            if is_there and all(own.get(key, each) == each for key, each in added.items()):
                is_fork = added.keys() <= expected.keys()
                if not (is_fork and changes_for(installed, added)):
                    own |= added
                    chosen.append(option)
        expected = expected | own

    def is_needed(key: Key) -> bool:
        if key not in installed:
            return key in core and not files.is_member
        return not any(key in each and _is_met(installed[key], each[key]) for each in possible)

    changes = changes_for(
        installed, {key: each for key, each in expected.items() if is_needed(key)}
    )
    return replace(
        state,
        lock=default.files[0],
        options=state.options + tuple(word for option in chosen for word in option),
        extras=by_extra(files, [name for option in chosen for name in files.parts[option].extras]),
        unlocked=tuple(name for name, _ in sorted(installed.keys() - expected.keys())),
        changes=tuple(changes.values()),
        gaps=state.gaps + default.gaps,
    )


class _Build(NamedTuple):
    version: str
    conda_build: str = ""


def installed_builds(snapshot: Snapshot, files: Files) -> dict[Key, _Build]:
    sources = snapshot.package_sources
    skipped = {each.package for each in sources if each.kind == "conda"} | {files.own_name}
    found = {}
    for fact, value in snapshot.facts.items():
        family, _, name = fact.name.partition(".")
        if family == "package" and value is not None and name not in skipped:
            found[name, False] = _Build(UNTOLD if isinstance(value, Unknown) else str(value))
    for record in files.conda_records:
        name, *build = record.removesuffix(".json").rsplit("-", 2)
        if record.endswith(".json") and len(build) == 2 and name != "python":
            found[facts.package_name(name), True] = _Build(*build)
    return found


def changes_for(
    installed: Mapping[Key, _Build], wanted: Mapping[Key, Dependency]
) -> dict[Key, Change]:
    return {
        key: Change(
            each.name, version_under(installed, key), exact_version(each.specifier) or UNTOLD
        )
        for key, each in wanted.items()
        if key not in installed or not _is_met(installed[key], each)
    }


def _is_met(build: _Build, dependency: Dependency) -> bool:
    """A folder's or a repository's version may be computed as it is built, so it says nothing."""
    if build.version == UNTOLD or (dependency.url and not dependency.wheels):
        return True
    if not (pin := exact_version(dependency.specifier)):
        return False
    is_build = dependency.build in ("", build.conda_build) or "*" in dependency.build
    is_release = allows(f"=={pin}", build.version, if_unreadable=True)
    return is_build and is_release and ("+" in pin) == ("+" in build.version)


def version_under(installed: Mapping[Key, _Build], key: Key) -> str:
    return installed[key].version if key in installed else ""


def specifiers_of(manifest: Declaration | None) -> dict[str, str]:
    found: dict[str, list[str]] = {}
    for each in manifest.dependencies if manifest else ():
        found.setdefault(each.name, []).append(each.specifier)
    return {name: ",".join(filter(None, texts)) for name, texts in found.items()}


def by_extra(files: Files, extras: Iterable[str]) -> dict[str, str]:
    def names(*chosen: str) -> set[str]:
        return set(specifiers_of(files.manifest(Selection(chosen))))

    return {name: extra for extra in extras if extra != "*" for name in names(extra) - names()}


def key_of(dependency: Dependency) -> Key:
    return dependency.name, dependency.is_conda


def keyed(dependencies: Iterable[Dependency]) -> dict[Key, Dependency]:
    return {key_of(each): each for each in dependencies}
