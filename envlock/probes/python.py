"""The Python probe records the target Python, its packages, and where they came from."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from envlock.about import DISTRIBUTION
from envlock.model.facts import python as facts
from envlock.model.facts.python import package_name
from envlock.model.installs import PackageSource
from envlock.model.privacy import without_credentials
from envlock.model.projects import Project, ProjectState
from envlock.model.readings import ABSENT, ALL_PACKAGES, IMPORT_PATH, PACKAGE_SOURCES
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version
from envlock.probes.children import timeout
from envlock.probes.context import ProbeContext
from envlock.probes.distributions import Distribution, not_imported
from envlock.probes.listing import exists, read_head
from envlock.probes.target import Target, python_in, venv_settings
from envlock.probes.target_search import find_target

_CHANNEL = re.compile(rb'"channel": *"([^"]*)"')
_PUBLIC = re.compile(r"https://(conda\.anaconda\.org|repo\.anaconda\.com)/")
_EGG_INFO_RECORD = f".egg-info{os.sep}direct_url.json"
_PLATFORM = re.compile(r"/(noarch|(linux|osx|win)-\w+)/?$")


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    readings = snapshot.facts
    target = find_target(context)
    if project := _project(context, target):
        snapshot.projects.append(project)
    if target is None and project and project.runner:
        readings[facts.PYTHON_VERSION] = Unknown(f"`{project.runner}` has no environment yet")
        return
    if target is None:
        readings[facts.PYTHON_VERSION] = None
        readings.complete |= {ALL_PACKAGES, PACKAGE_SOURCES, IMPORT_PATH}
        return
    readings[facts.PYTHON_PATH] = str(target.python)
    if not (target.version or target.fault):
        if not context.seconds_left:
            snapshot.failures.append(timeout("python"))
        readings[facts.PYTHON_VERSION] = Unknown(f"{target.python} does not state its version")
        return
    readings[facts.PYTHON_VERSION] = target.version or Unknown(f"{target.python} is broken")
    if target.stated and str(target.stated) != str(target.version):
        readings.set_formerly(facts.PYTHON_VERSION.name, str(target.stated))
    readings[facts.PYTHON_PREFIX] = str(target.prefix)
    readings[facts.PYTHON_KIND] = target.kind
    readings[facts.PYTHON_INSTALLER] = _installer(context, target)
    is_kept = project and project.environment == "target" and project.manager != "conda"
    has_manifest = any(each.manifest for each in context.request.projects)
    readings[facts.PYTHON_MANAGER] = (
        project.manager if project and is_kept and has_manifest else None
    )
    readings[facts.PYTHON_IS_FALLBACK] = target.is_fallback
    readings[facts.PYTHON_FAULT] = target.fault or None
    if target.fault:
        readings[facts.PYTHON_WANTED] = target.wanted or None
        return
    own = context.request.root.absolute() / ".venv"
    unused = os.access(own / "pyvenv.cfg", os.F_OK) and own.resolve() != target.prefix.resolve()
    readings[facts.PYTHON_UNUSED_VENV] = str(own) if unused else None

    readings[facts.PYTHON_STALE_METADATA] = _stale_metadata(target) or None
    _add_packages(context, target, snapshot)
    # What the matrix asks about is stated, so that a report shows that it is absent.
    for name in context.request.facts:
        if name.startswith("package."):
            readings.values.setdefault(name, None)


def _project(context: ProbeContext, target: Target | None) -> ProjectState | None:
    """Say how the target stands to the project. Of several managers, its maker counts."""
    projects = context.request.projects
    if target and (around := [each for each in projects if _is_in(target, each)]):
        keeper = next((each for each in around if _is_kept_by(target, each)), None)
        return keeper and ProjectState(keeper.manager, prefix=str(target.prefix))
    for project in projects:
        if project.prefix and python_in(project.prefix):
            return ProjectState(project.manager, environment="unused", prefix=str(project.prefix))
    return ProjectState(projects[0].manager, environment="missing") if projects else None


def _is_in(target: Target, project: Project) -> bool:
    if project.prefix is None:
        # Outside any project, `uv run` takes a Python as it is.
        return project.manager == "uv" and not project.sync
    found, own = Path(os.path.realpath(target.prefix)), Path(os.path.realpath(project.prefix))
    return found.parent == own.parent if project.manager == "pixi" else found == own


def _is_kept_by(target: Target, project: Project) -> bool:
    """People also fill a `.venv` with pip, in a project that has another manager's files."""
    if project.runner or project.manager in ("pixi", "conda"):
        return True
    is_maker = ("uv" if project.manager == "uv" else "virtualenv") in venv_settings(target.prefix)
    installers = (read_head(each.info / "INSTALLER") for each in target.distributions.values())
    return bool(project.lock) and (
        is_maker or any(name.lower().startswith(project.manager) for name in installers)
    )


def _stale_metadata(target: Target) -> tuple[str, ...]:
    """List the stale metadata that misleads. Debian ships two kinds for one version."""
    current = target.distributions
    return tuple(
        str(stale.info)
        for stale in target.stale
        if stale.info.parent == current[stale.name].info.parent
        and stale.version != current[stale.name].version
    )


def _add_packages(context: ProbeContext, target: Target, snapshot: Snapshot) -> None:
    readings, root = snapshot.facts, context.request.root.absolute()
    sources = _direct_sources(target, root)
    editable = {name: root / each.location for name, each in sources.items() if each.is_editable}
    _add_checkouts(context, sources, editable)
    stated = _versions(target, target.distributions, sources)
    doubts = dict(not_imported(target.path, target.distributions, editable))
    for name, version in stated.items():
        is_doubted = name in doubts
        readings[facts.package(name)] = Unknown(doubts[name]) if is_doubted else _version(version)
    is_same = target.former_distributions == target.distributions
    former = stated if is_same else _versions(target, target.former_distributions, {})
    for name, version in stated.items():
        if name in doubts or former.get(name) != version:
            was = _version(former.get(name, ""))
            readings.set_formerly(
                f"package.{name}", str(was) if isinstance(was, Version) else ABSENT
            )
    snapshot.package_sources += sources.values()
    readings.complete |= {ALL_PACKAGES, PACKAGE_SOURCES, IMPORT_PATH}


def _versions(
    target: Target, distributions: Mapping[str, Distribution], sources: dict[str, PackageSource]
) -> dict[str, str]:
    """Return the version that each package states, and add conda's packages to `sources`."""
    versions = {name: distribution.version for name, distribution in distributions.items()}
    if target.kind == "conda":
        _add_conda_packages(target.prefix, distributions, versions, sources)
    return versions


def _add_checkouts(
    context: ProbeContext, sources: dict[str, PackageSource], editable: Mapping[str, Path]
) -> None:
    """Add each editable package's commit. Committing the lock would change the project's own."""
    folders = {name: path for name, path in editable.items() if name != DISTRIBUTION}
    if not folders:
        return
    from envlock.probes.checkouts import checkout_of, states_of

    own = checkout_of(context.request.root)
    found = ((name, checkout_of(folder)) for name, folder in folders.items() if exists(folder))
    tops = {name: top for name, top in found if top and top != own}
    states = states_of(context, dict.fromkeys(tops.values()))
    for name, top in tops.items():
        sources[name] = replace(sources[name], commit=states[top][0], changes=states[top][1])


def _version(text: str) -> Version | Unknown:
    try:
        # Old installers wrote a local tag's `+` as `_` in the folder's name.
        return Version.parse(re.sub(r"_(?=cu\d|cpu|rocm)", "+", text))
    except ValueError as error:
        return Unknown(str(error))


def _installer(context: ProbeContext, target: Target) -> str:
    """Name the tool that made the environment. Where either could serve, uv must be on PATH."""
    if target.kind == "conda":
        return _conda_manager(target)
    made_by_uv = "uv" in venv_settings(target.prefix)
    has_pip = "pip" in target.distributions
    if target.fault or (made_by_uv and not has_pip):
        return "uv" if made_by_uv else "pip"
    return "uv" if (made_by_uv or not has_pip) and context.machine.which("uv") else "pip"


def _direct_sources(target: Target, project: Path) -> dict[str, PackageSource]:
    """Read the sources of packages that came from no index, in `direct_url.json` (PEP 610)."""
    found = {}
    for name, distribution in target.distributions.items():
        record = f"{distribution.info}{os.sep}direct_url.json"
        if os.access(record, os.F_OK):
            if source := read_direct_url(distribution, project):
                found[name] = source
        elif record.endswith(_EGG_INFO_RECORD) and (folder := _developed_in(distribution)):
            found[name] = PackageSource(name, "develop", _from_project(folder, project))
    return found


def read_direct_url(distribution: Distribution, root: Path) -> PackageSource | None:
    """Read a package's `direct_url.json`. A location inside `root` is relative to it."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        record = json.loads(read_head(distribution.info / "direct_url.json"))
        return _direct_source(distribution.name, record, root)
    return None


def _developed_in(distribution: Distribution) -> Path | None:
    """Return the source folder of a package that `setup.py develop` put on the path."""
    info = distribution.info
    if info.parent.name in ("site-packages", "dist-packages") or "-" in info.stem:
        return None
    # An egg-link names the same folder, and is not there when PYTHONPATH does its job.
    files = (top / name for top in info.parents[:3] for name in ("setup.py", "pyproject.toml"))
    return next((file.parent for file in files if exists(file)), None)


def _from_project(path: Path, project: Path) -> str:
    for root in (project, project.resolve()):
        if path.is_relative_to(root):
            return path.relative_to(root).as_posix()
    return path.as_posix()


def _direct_source(name: str, record: dict[str, Any], project: Path) -> PackageSource:
    address, inside = without_credentials(record["url"]), str(record.get("subdirectory") or "")
    if (vcs := record.get("vcs_info")) and vcs["vcs"] == "git":
        return PackageSource(name, "git", address, str(vcs["commit_id"]), subdirectory=inside)
    if not address.startswith("file:"):
        return PackageSource(name, "url", address, subdirectory=inside)
    path = Path(re.sub(r"^file:(//(localhost)?)?(/(?=\w:))?", "", unquote(address)), inside)
    editable = record.get("dir_info", {}).get("editable")
    return PackageSource(name, "editable" if editable else "path", _from_project(path, project))


def _add_conda_packages(
    prefix: Path,
    distributions: Mapping[str, Distribution],
    versions: dict[str, str],
    sources: dict[str, PackageSource],
) -> None:
    """Add conda's packages. Where pip has replaced one that conda still lists, pip's wins."""
    installed = {package.info.name: name for name, package in distributions.items()}
    for record in sorted((prefix / "conda-meta").glob("*-*-*.json")):
        spelt, version, build = record.stem.rsplit("-", 2)
        name = package_name(spelt)
        channel, provided = _read_conda_record(record)
        kept = [installed[folder] for folder in provided if folder in installed]
        if provided and not kept:
            continue
        if name in kept or name not in versions:
            versions[name] = version
            kept.append(name)
        for package in kept:
            own_name = "" if package == spelt else spelt
            sources[package] = PackageSource(package, "conda", channel, build, own_name)


def _conda_manager(target: Target) -> str:
    history = read_head(target.prefix / "conda-meta" / "history")
    found = re.search(r"^# cmd: \S*?(micromamba|mamba)(\.exe)? ", history, re.MULTILINE)
    return found[1] if found else "conda"


def _read_conda_record(record: Path) -> tuple[str, set[str]]:
    """Read a package's channel and Python distributions. Parsing the JSON would be slower."""
    try:
        text = record.read_bytes()
    except OSError:
        return "", set()
    channel = found[1].decode(errors="replace") if (found := _CHANNEL.search(text)) else ""
    channel = _PLATFORM.sub("", _PUBLIC.sub("", without_credentials(channel)))
    folders = re.findall(rb'site-packages/([^/"]+\.(?:dist|egg)-info)[/"]', text)
    return channel, {folder.decode(errors="replace") for folder in folders}
