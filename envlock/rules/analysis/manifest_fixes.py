"""These functions put a change of packages into the project whose manager keeps the target."""

from collections.abc import Sequence
from dataclasses import replace

from envlock.model.facts import python as facts
from envlock.model.installs import own_index
from envlock.model.projects import ProjectState
from envlock.model.snapshot import Snapshot
from envlock.rules.analysis import managers
from envlock.rules.analysis.wanted import (
    Wanted,
    conda_spec,
    index_for,
    is_condas,
    source_of,
    version_of,
)


def managed(snapshot: Snapshot) -> ProjectState | None:
    manager = snapshot.get(facts.PYTHON_MANAGER)
    return (snapshot.project or ProjectState(manager)) if manager else None


def comes_back(snapshot: Snapshot, package: str) -> str:
    """Say what to do first where a manager would bring a removed package back, or else nothing."""
    project = managed(snapshot)
    if not (project and project.lock) or package in (*project.declared, *project.unlocked):
        return ""
    show = {
        "uv": "uv tree --invert --package",
        "poetry": "poetry show",
        "pixi": "pixi tree --invert",
    }
    return f"take out what requires {package}, which `{show[project.manager]} {package}` shows"


def after_sync(project: ProjectState) -> dict[str, str]:
    """Return the versions that a sync would bring. A planned snapshot already has them."""
    return {} if project.is_planned else {each.name: each.version for each in project.changes}


def record(snapshot: Snapshot, project: ProjectState, wanted: list[Wanted], index: str = "") -> str:
    """Record requirements in the project. Where its lock already meets them, a sync is enough."""
    synced = after_sync(project)
    if not wanted:
        return ""
    if not index and all(each.name in synced and each.takes(synced[each.name]) for each in wanted):
        return managers.sync(project)
    condas = {each.name: s for each in wanted if (s := source_of(snapshot, each.name))}
    condas = {name: source for name, source in condas.items() if source.kind == "conda"}
    for_conda = [
        conda_spec(each, replace(condas[each.name], location=""))
        for each in wanted
        if each.name in condas and not index
    ]
    wanted = [each for each in wanted if index or each.name not in condas]
    indexes = {each.name: index or index_for(snapshot, each) for each in wanted}
    torch = version_of(snapshot, "torch")
    old_index = own_index("torch", torch) if torch and "torch" in indexes else None
    # The managers keep the old pin of a package that is named alone.
    texts = [
        f"{each.text}>0" if each.name in project.declared and not each.specifier else each.text
        for each in wanted
    ]
    for_pip = texts and managers.add(
        project.manager,
        texts,
        index=next(filter(None, indexes.values()), ""),
        from_index=[name for name, found in indexes.items() if found],
        in_place_of=[each.name or each.package for each in condas.values() if index],
        extra=next(filter(None, (project.extras.get(name) for name in indexes)), ""),
        old_index=old_index or "",
        manifest=project.manifest,
    )
    by_conda = managers.step("pixi add", [*dict.fromkeys(for_conda)])
    return managers.joined(managers.beside(project.manifest, [by_conda]), for_pip or "")


def drop(snapshot: Snapshot, project: ProjectState, packages: Sequence[str]) -> str:
    for_conda = [name for name in packages if is_condas(snapshot, name)]
    start = "pixi remove --pypi" if project.manager == "pixi" else f"{project.manager} remove"
    others = managers.step(start, [name for name in packages if name not in for_conda])
    return managers.beside(project.manifest, [managers.step("pixi remove", for_conda), others])
