"""pixi's manifest, which is `pixi.toml` or a table of `pyproject.toml`, is read here."""

from dataclasses import replace

from envlock.model.declared import Declaration, Dependency, Index, Platform, Selection
from envlock.model.errors import nearest
from envlock.model.facts.python import package_name
from envlock.project.declared.addresses import channel, indexes
from envlock.project.declared.draft import Draft
from envlock.project.declared.matchspec import package_at, subdir, to_specifier
from envlock.project.declared.pyproject import PyProject, by_name
from envlock.project.declared.requirement import located, parse_requirement
from envlock.project.declared.source import Node, Source, error, quoted


def read(source: Source, platform: Platform, selection: Selection) -> Declaration:
    draft, top = Draft("pixi", source, platform), _top(source)
    workspace = top["workspace"] or top["project"]
    names, has_default = _features(top, selection.environment or "default")
    features = [top["feature"][name] for name in names]
    for table in (*features, workspace):
        platforms = [
            each["platform"] if each.is_table else each for each in table["platforms"].members()
        ]
        if platforms and subdir(platform) not in (each.text() for each in platforms):
            draft.lacks_platform()
    channels = _channels([*features, workspace])
    applying = [*features, top] if has_default else features
    tables = [table for feature in applying for table in _for_platform(feature, platform)]
    for name, entry in _entries(tables, "dependencies"):
        draft.add_conda(_conda(draft, name, entry, channels))
    project = PyProject(source) if top.place else None
    if project:
        draft.requires_python = draft.requires_python or project.requires_python
        project.add(draft, names)
        project.add_groups(draft, names)
    for name, entry in _entries(tables, "pypi-dependencies"):
        if project and name == project.name:
            project.add(draft, entry["extras"].texts() if entry.is_table else ())
        else:
            _add_pypi(draft, _pypi(name, entry))
    for options in (table["pypi-options"] for table in (*features, top, workspace)):
        for url in options["extra-index-urls"].members():
            draft.indexes += indexes(url.text(), "extra", url.line)
        for link in options["find-links"].members():
            draft.indexes += indexes((link["url"] or link["path"]).text(), "links", link.line)
        draft.indexes += indexes(options["index-url"].text(), "only", options["index-url"].line)
    return draft.finish()


def environments(source: Source) -> list[str]:
    return [name for name, _ in _top(source)["environments"].items()]


def _top(source: Source) -> Node:
    return source.toml["tool"]["pixi"] or source.toml


def _features(top: Node, name: str) -> tuple[list[str], bool]:
    """Return an environment's features, and say whether the default feature is one too."""
    environment = top["environments"][name]
    if not environment and name != "default":
        fix = nearest(name, {"default", *environments(top.source)})
        raise error(environment.line, f"there is no environment named {quoted(name)}", fix)
    if environment.is_table:
        return environment["features"].texts(), not environment["no-default-feature"].flag()
    return environment.texts(), True


def _channels(tables: list[Node]) -> tuple[Index, ...]:
    entries = [entry for table in tables for entry in table["channels"].members()]
    entries.sort(key=lambda entry: -entry["priority"].number() if entry.is_table else 0)
    found: dict[str, Index] = {}
    for entry in entries:
        index = channel((entry["channel"] if entry.is_table else entry).text(), entry.line)
        found.setdefault(index.url, index)
    return tuple(found.values())


def _for_platform(feature: Node, platform: Platform) -> list[Node]:
    """Return a feature and its targets that apply, the most specific last."""
    system = subdir(platform).partition("-")[0]
    families = [system] if system == "win" else ["unix", system]
    return [feature, *(feature["target"][name] for name in (*families, subdir(platform)))]


def _entries(tables: list[Node], key: str) -> list[tuple[str, Node]]:
    """Return the packages of all features. Within one, a target's entry replaces the plain one."""
    found: dict[tuple[object, str], Node] = {}
    for table in tables:
        feature = table.place[:-2] if table.place[-2:-1] == ("target",) else table.place
        found |= {(feature, name): entry for name, entry in by_name(table[key]).items()}
    return [(name, entry) for (_, name), entry in found.items()]


def _conda(draft: Draft, name: str, entry: Node, channels: tuple[Index, ...]) -> Dependency:
    line = entry.line
    if not entry.is_table:
        version, _, build = entry.text().partition(" ")
        if not build[:1].isalpha() and not build.startswith("*"):
            version, build = entry.text(), ""
    elif package := package_at((entry["url"] or entry["path"]).text(), line):
        return package
    else:
        version, build = entry["version"].text(), entry["build"].text()
        channels = (channel(entry["channel"].text(), line),) if entry["channel"] else channels
    specifier = to_specifier(draft, name, version, line)
    return Dependency(name, specifier, (), True, build, channels, line=line)


def _add_pypi(draft: Draft, added: Dependency) -> None:
    """Add a package. Its index also serves the same name in the standard tables."""
    draft.dependencies = [
        replace(each, indexes=added.indexes)
        if each.name == added.name and not (each.is_conda or each.indexes)
        else each
        for each in (*draft.dependencies, added)
    ]


def _pypi(name: str, entry: Node) -> Dependency:
    version = (entry["version"] if entry.is_table else entry).text().strip()
    version = "" if version == "*" else f"=={version}" if version[:1].isdigit() else version
    dependency, _ = parse_requirement(f"{name} {version}", entry.line)
    if not entry.is_table:
        return dependency
    dependency = replace(
        dependency,
        extras=tuple(map(package_name, entry["extras"].texts())),
        indexes=indexes(entry["index"].text(), "only", entry["index"].line),
    )
    address = entry["url"] or entry["path"] or entry["git"]
    return located(dependency, address.text()) if address else dependency
