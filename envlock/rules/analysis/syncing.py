"""An environment is shown as a sync by its manager would leave it."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement

from envlock.knowledge.modules import provider_of
from envlock.model.declared import Declaration, Dependency
from envlock.model.facts import python as facts
from envlock.model.installs import PackageSource
from envlock.model.packages import Installed, PackageScan
from envlock.model.pep440 import allows, exact_version
from envlock.model.projects import UNTOLD, Change, Project, ProjectState, Sync
from envlock.model.readings import ALL_PACKAGES, Provenance
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version, some_of
from envlock.rules.analysis.lock_comparison import (
    Files,
    Key,
    by_extra,
    changes_for,
    installed_builds,
    key_of,
    keyed,
    specifiers_of,
    version_under,
)

_BUILDS = re.compile(r"(py|lib)?torch|tensorflow|jax|cupy|nvidia-|cud(a|nn)|nccl")
"""A change to a package whose name starts so outdates what was read of the frameworks' builds."""
_PLANNED = Provenance(origin="planned", precision="exact")


def after_start(
    snapshot: Snapshot, state: ProjectState, files: Files, project: Project
) -> Snapshot:
    """Return the snapshot as the command will find it, after its sync and its own additions."""
    sync, gaps = project.sync or Sync(), list(state.gaps)
    manifest = files.manifest(sync.selection)
    lock = files.locked(sync.selection) if project.sync else None
    basis = (lock or manifest if project.sync else None) or Declaration("uv", (), "")
    python, now = sync.python or basis.python, snapshot.get(facts.PYTHON_VERSION)
    is_chosen = bool(sync.python or basis.python_line)
    is_other = is_chosen and not f"{now}.".startswith(f"{python}.")
    is_new = bool(project.sync) and (state.environment == "missing" or not now or is_other)
    installed = {} if is_new else installed_builds(snapshot, files)

    future = keyed(lock.dependencies) if lock else {}
    if project.sync and files.is_member:
        gaps.append("what a sync installs for a member of a workspace is not followed")
        future = {key: each for key, each in future.items() if is_new or key in installed}
    elif project.sync and manifest and (sync.relocks or not lock):
        if edits := _past_lock(manifest, future, snapshot):
            gaps.append(f"{manifest.manifest} is not locked as it is now, so more may change")
        future |= edits
    everything = {key: Dependency(key[0]) for key in future if "*" in sync.upgrades}
    future |= everything | keyed(_parsed(sync.upgrades))
    added = {}
    for key, each in keyed(_parsed(project.added)).items():
        held = (
            exact_version(future[key].specifier) if key in future else version_under(installed, key)
        )
        if not allows(each.specifier, held, if_unreadable=True):
            added[key] = each
    gaps += [f"what {some_of(name for name, _ in added)} needs is not known"] if added else []
    future |= added

    changes = changes_for(installed, future)
    changes |= {key: replace(changes[key], is_added=True) for key in added.keys() & changes.keys()}
    for key in installed.keys() - future.keys() if lock and not gaps else ():
        if sync.is_exact or key[1]:
            changes[key] = Change(key[0], installed[key].version, "")
    coming = {change.name for change in changes.values() if not change.installed}
    if project.sync and files.own_name and snapshot[facts.package(files.own_name)] is None:
        coming.add(files.own_name)
    state = replace(
        state,
        declared=specifiers_of(manifest),
        extras=state.extras or by_extra(files, sync.selection.extras),
        options=state.options
        or tuple(w for e in sync.selection.extras if e != "*" for w in ("--extra", e)),
        lock=lock.files[0] if lock else state.lock,
        changes=tuple(changes.values()),
        is_planned=bool(changes or coming or is_new),
        is_new=is_new,
        python_from="command" if sync.python else "project" if is_chosen else "",
        gaps=(*gaps, *basis.gaps),
    )
    if is_new or any(_BUILDS.match(name) for name, _ in changes):
        python = python or (str(now) if now and not basis.requires_python else "")
        plan = replace(basis, dependencies=tuple(future.values()), python=python)
        snapshot = _planned(snapshot, replace(plan, is_locked=is_new and not state.gaps), is_new)
    if is_new and project.manager == "pixi":
        _apply(snapshot, Change("python", "", python or UNTOLD), Dependency("", is_conda=True))
    for key, change in changes.items():
        _apply(snapshot, change, future.get(key, Dependency(change.name, is_conda=key[1])))
    if snapshot.package_scans and state.is_planned:
        changed = {name for name, _ in changes}
        snapshot.package_scans[0], doubted = _still_true(snapshot.package_scans[0], changed, coming)
        doubt = f"whether the sync brings {some_of(doubted)}"
        state = replace(state, gaps=(*state.gaps, doubt) if doubted else state.gaps)
        snapshot.trials = []
    snapshot.facts[facts.PYTHON_MANAGER] = project.manager if project.manifest else None
    snapshot.projects = [replace(state, environment="target")]
    return snapshot


def _past_lock(
    manifest: Declaration, locked: Mapping[Key, Dependency], snapshot: Snapshot
) -> dict[Key, Dependency]:
    """Return what a manifest asks for and its lock does not give. conda may serve pip's names."""
    by_conda = {each.package for each in snapshot.package_sources if each.kind == "conda"}
    edits = {}
    for each in (*manifest.dependencies, *(c for c in manifest.constraints if key_of(c) in locked)):
        if found := locked.get(key_of(each)) or locked.get((each.name, True)):
            pin = exact_version(found.specifier)
            is_met = each.url or found.url or allows(each.specifier, pin, if_unreadable=True)
        else:
            is_met = not each.is_conda and each.name in by_conda
        if not is_met:
            edits[key_of(each)] = each
    return edits


def _planned(machine: Snapshot, declaration: Declaration, is_new: bool) -> Snapshot:
    """Replace the frameworks' builds. An environment that stays keeps its Python and packages."""
    from envlock.rules.fit.planning import planned_snapshot

    snapshot = planned_snapshot(machine, declaration)
    readings, kept = snapshot.facts, ("python.", "package.")
    if not is_new:
        readings.values = {k: v for k, v in readings.values.items() if not k.startswith(kept)}
        readings.provenance = {k: v for k, v in readings.provenance.items() if k in readings.values}
        readings.values |= {k: v for k, v in machine.facts.values.items() if k.startswith(kept)}
        readings.complete |= machine.facts.complete & {ALL_PACKAGES}
        snapshot.package_sources = machine.package_sources
    return snapshot


def _apply(snapshot: Snapshot, change: Change, dependency: Dependency) -> None:
    """Change a package's fact and its source, and those of what conda installs under its name."""
    own = [each for each in snapshot.package_sources if change.name in (each.package, each.name)]
    value: Version | Unknown | None = Unknown("the sync will choose its release")
    with suppress(ValueError):
        value = Version.parse(change.version) if change.version else None
    for name in {change.name, *(each.package for each in own)}:
        snapshot.facts[facts.package(name)] = value
        snapshot.facts.provenance[facts.package(name).name] = _PLANNED
    sources = own or [PackageSource(change.name, "conda")]
    moved = [replace(each, revision=dependency.build) for each in sources if dependency.is_conda]
    snapshot.package_sources = [
        each for each in snapshot.package_sources if each not in own
    ] + moved


def _still_true(
    scan: PackageScan, changed: set[str], coming: set[str]
) -> tuple[PackageScan, list[str]]:
    """Drop what a scan says of packages that change. Name the modules that may yet come."""

    def stay(*packages: Installed | None) -> bool:
        return not any(package and package.name in changed for package in packages)

    # A package's name does not always say which modules it has.
    unexplained = coming - {provider_of(each.module) for each in scan.missing}
    missing = [
        each
        for each in scan.missing
        if stay(each.importer, each.package) and provider_of(each.module) not in coming
    ]
    doubted = [each for each in missing if unexplained and not (each.is_own or each.package)]
    rest = replace(
        scan,
        faults=tuple(each for each in scan.faults if stay(each.package, each.other)),
        unmet=tuple(each for each in scan.unmet if stay(each.package, each.needs)),
        missing=tuple(each for each in missing if each not in doubted),
    )
    return rest, [each.module for each in doubted if each.use == "used"]


def _parsed(texts: Iterable[str]) -> list[Dependency]:
    found = []
    for text in texts:
        with suppress(InvalidRequirement):
            parsed = Requirement(text)
            name = facts.package_name(parsed.name)
            found.append(Dependency(name, str(parsed.specifier), tuple(parsed.extras)))
    return found
