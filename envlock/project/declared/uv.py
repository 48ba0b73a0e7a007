"""A `pyproject.toml` is read here as `uv sync` reads it, with `uv.toml` and its workspace."""

import os
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Literal

from envlock.model.declared import Declaration, Dependency, Index, Platform, Selection
from envlock.project.declared import pyproject
from envlock.project.declared.addresses import PYPI, indexes
from envlock.project.declared.draft import Draft, chosen
from envlock.project.declared.pyproject import PyProject, applying, by_name
from envlock.project.declared.source import Node, Source, beside, error, exists, load, quoted

MAX_MEMBERS = 200
choices = pyproject.choices


def read(source: Source, platform: Platform, selection: Selection) -> Declaration:
    draft, project = Draft("uv", source, platform), PyProject(source)
    draft.choose_python(project.requires_python)
    tool = source.toml["tool"]["uv"]
    settings = tool
    if file := beside(source, "uv.toml"):
        settings = file.toml
        draft.files.append(file.name)
    draft.indexes = _common_indexes(settings)
    draft.supports(tool["environments"])

    groups = selected_groups(source, selection, [*project.groups, "dev"])
    project.add(draft, selection.extras)
    project.add_groups(draft, groups)
    if "dev" in groups:
        project.add_entries(draft, tool["dev-dependencies"].members())
    members = _add_members(draft, project, selection)
    _override(draft, applying(draft, tool["override-dependencies"].members()))
    draft.constraints += applying(draft, tool["constraint-dependencies"].members())

    tools = [*(member.source.toml["tool"]["uv"] for member in members), tool]
    sources = {name: entry for each in tools for name, entry in by_name(each["sources"]).items()}
    named = [index for each in (settings, *reversed(tools)) for index in each["index"].members()]
    draft.dependencies = [
        _sourced(draft, each, sources[each.name], named, groups) if each.name in sources else each
        for each in draft.dependencies
    ]
    return draft.finish()


def selected_groups(manifest: Source | None, selection: Selection, known: list[str]) -> list[str]:
    """Return the groups that are asked for, with the project's default ones."""
    defaults = ["dev"]
    if manifest and (stated := manifest.toml["tool"]["uv"]["default-groups"]):
        defaults = ["*"] if stated.value == "all" else stated.texts()
    return chosen([*selection.groups, *(defaults if selection.default_groups else ())], known)


def without_conflicts(source: Source, option: str, selection: Selection) -> tuple[str, Selection]:
    """Turn off the default groups that conflict with a variant, or uv would refuse it."""
    if not (manifest := beside(source, "pyproject.toml")):
        return option, selection
    defaults = selected_groups(manifest, Selection(), list(PyProject(manifest).groups))
    dropped: list[str] = []
    for conflict in manifest.toml["tool"]["uv"]["conflicts"].members():
        extras, groups = ([m[key].text() for m in conflict.members()] for key in ("extra", "group"))
        if chosen(selection.extras, extras) or chosen(selection.groups, groups):
            dropped += [name for name in chosen(groups, defaults) if name not in selection.groups]
    if not dropped:
        return option, selection
    kept = (*selection.groups, *(name for name in defaults if name not in dropped))
    option += "".join(f" --no-group {name}" for name in dict.fromkeys(dropped))
    return option, selection._replace(groups=kept, default_groups=False)


def _common_indexes(settings: Node) -> list[Index]:
    """Return the indexes in uv's order, which has the default one last."""
    found: list[Index] = []
    default = settings["index-url"]
    for index in settings["index"].members():
        if index["default"].flag():
            default = index["url"]
        elif not index["explicit"].flag():
            kind: Literal["links", "extra"] = (
                "links" if index["format"].text() == "flat" else "extra"
            )
            found += indexes(index["url"].text(), kind, index["url"].line)
    for url in settings["extra-index-url"].members():
        found += indexes(url.text(), "extra", url.line)
    for url in settings["find-links"].members():
        found += indexes(url.text(), "links", url.line)
    return [*found, *indexes(default.text(), "only", default.line)]


def _add_members(draft: Draft, project: PyProject, selection: Selection) -> list[PyProject]:
    """Put the dependencies of the workspace's members in place of their names, and return them."""
    members = _members(project.source.toml["tool"]["uv"]["workspace"])
    if not project.table:
        draft.dependencies += [Dependency(name, extras=selection.extras) for name in members]
    used = []
    for dependency in draft.dependencies:  # The list grows as members are added.
        if member := members.get(dependency.name):
            used.append(member)
            draft.files.append(member.source.name)
            member.add(draft, dependency.extras)
    draft.dependencies = [each for each in draft.dependencies if each.name not in members]
    return used


def _override(draft: Draft, overrides: list[Dependency]) -> None:
    """An override replaces every requirement of its package, but installs nothing by itself."""
    asked, replaced = {each.name for each in draft.dependencies}, {each.name for each in overrides}
    draft.dependencies = [each for each in draft.dependencies if each.name not in replaced]
    for each in overrides:
        target = draft.dependencies if each.name in asked else draft.constraints
        target.append(replace(each, is_override=True))


def _members(workspace: Node) -> dict[str, PyProject]:
    folder = workspace.source.path.parent

    def matching(patterns: Node) -> set[Path]:
        try:
            texts = [os.path.normpath(text) for text in patterns.texts()]
            globs = (folder.glob(text) for text in texts if text != ".")
            return {path for paths in globs for path in islice(paths, MAX_MEMBERS)}
        except (NotImplementedError, OSError, ValueError):
            fix = "list relative patterns, such as `packages/*`"
            raise error(patterns.line, "the workspace's folders cannot be listed", fix) from None

    folders = sorted(matching(workspace["members"]) - matching(workspace["exclude"]))
    paths = [each / "pyproject.toml" for each in folders]
    projects = [PyProject(load(path)) for path in paths if exists(path)]
    return {project.name: project for project in projects}


def _sourced(
    draft: Draft, dependency: Dependency, sources: Node, named: list[Node], groups: list[str]
) -> Dependency:
    """Give a dependency the first of its sources that applies to this platform and selection."""
    from envlock.project.declared.requirement import located

    extras = [key[2] for key in draft.visited if key[:2] == (sources.source.name, "extra")]
    for source in sources.one_or_more():
        if (
            (source["extra"] and not chosen([source["extra"].text()], extras))
            or (source["group"] and not chosen([source["group"].text()], groups))
            or not draft.holds(source["marker"].text(), source, extras)
        ):
            continue
        if not source["index"]:
            address = source["url"] or source["path"] or source["git"]
            return located(dependency, address.text())
        name = source["index"].text()
        for index in named:
            if index["name"].text() == name:
                only = indexes(index["url"].text(), "only", index["url"].line)
                return replace(dependency, indexes=only or (PYPI,))
        fix = "add it as a [[tool.uv.index]], with this name and a url"
        raise error(source.line, f"there is no index named {quoted(name)}", fix)
    return dependency
