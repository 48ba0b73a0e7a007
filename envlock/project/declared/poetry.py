"""A `pyproject.toml` is read here as `poetry install` reads it, in Poetry 1's tables or 2's."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion

from envlock.model.declared import Declaration, Dependency, Index, Platform, Selection
from envlock.model.facts.python import package_name
from envlock.project.declared.addresses import PYPI, indexes
from envlock.project.declared.draft import Draft, chosen, matters
from envlock.project.declared.pyproject import PyProject, by_name
from envlock.project.declared.source import Node, Source, error, quoted
from envlock.project.declared.specifiers import poetry_ranges


def read(source: Source, platform: Platform, selection: Selection) -> Declaration:
    draft = Draft("poetry", source, platform)
    python = source.toml["tool"]["poetry"]["dependencies"]["python"]
    draft.choose_python(PyProject(source).requires_python or python_specifier(python))
    add_selected(draft, source, selection)
    _add_sources(draft, source.toml["tool"]["poetry"]["source"])
    return draft.finish()


def choices(source: Source) -> tuple[list[str], list[str]]:
    extras = [*PyProject(source).extras, *by_name(source.toml["tool"]["poetry"]["extras"])]
    return extras, [name for name, is_optional in _groups(source).items() if is_optional]


def selected_groups(source: Source, selection: Selection) -> list[str]:
    groups = _groups(source)
    defaults = [name for name in groups if selection.default_groups and not groups[name]]
    return chosen([*defaults, *selection.groups], groups)


def add_selected(draft: Draft, source: Source, selection: Selection) -> None:
    tool, groups = source.toml["tool"]["poetry"], selected_groups(source, selection)
    add_main(draft, source, selection.extras)
    tables = by_name(tool["group"])
    for name in groups:
        if name in tables and draft.first_visit(source.name, "table", name):
            groups += chosen(tables[name]["include-groups"].texts(), tables)
            _add_table(draft, tables[name]["dependencies"])
    PyProject(source).add_groups(draft, groups)
    if "dev" in groups:
        _add_table(draft, tool["dev-dependencies"])


def add_main(draft: Draft, source: Source, wanted: Iterable[str]) -> None:
    tool, project = source.toml["tool"]["poetry"], PyProject(source)
    extras, start = chosen(wanted, choices(source)[0]), len(draft.dependencies)
    project.add(draft, extras)
    if not project.table["dependencies"]:
        lists = by_name(tool["extras"])
        optional = {package_name(n) for e in extras if e in lists for n in lists[e].texts()}
        _add_table(draft, tool["dependencies"], extras, optional)
    # Poetry 2's own table adds sources and ranges to the standard one, and no packages.
    details = by_name(tool["dependencies"])
    for position, plain in enumerate(draft.dependencies[start:], start):
        if plain.name in details and not (plain.indexes or plain.url):
            for entry in applying(draft, details[plain.name], extras)[:1]:
                more = _dependency(draft, plain.name, entry)
                both = ",".join(filter(None, dict.fromkeys([plain.specifier, more.specifier])))
                draft.dependencies[position] = replace(
                    more, specifier=both, extras=plain.extras, line=plain.line
                )


def applying(draft: Draft, entries: Node, extras: Collection[str]) -> list[Node]:
    """Return those of a package's constraints that apply to this platform and Python."""
    return [
        entry
        for entry in entries.one_or_more()
        if not entry.is_table
        or (
            draft.holds(entry["markers"].text(), entry, extras)
            and admits(entry["python"], draft.full_python)
            and (
                not entry["platform"]
                or draft.holds(f"sys_platform == {entry['platform'].text()!r}", entry)
            )
        )
    ]


def admits(constraint: Node, version: str) -> bool:
    """Say whether a range of Poetry's, which may be missing, allows a version."""
    if not constraint:
        return True
    try:
        specifiers = map(SpecifierSet, _ranges(constraint))
        return any(each.contains(version, prereleases=True) for each in specifiers)
    except InvalidVersion:
        return False


def python_specifier(constraint: Node) -> str:
    """Return the range of Pythons. PEP 440 has no alternatives, so it spans them all."""
    first, *others = _ranges(constraint)
    if not others:
        return first
    lower = [clause for clause in first.split(",") if clause.startswith(">")]
    return ",".join([*lower, *(each for each in others[-1].split(",") if each.startswith("<"))])


def _ranges(constraint: Node) -> list[str]:
    text = constraint.text()
    if constraint.place[-1] in ("python", "python-versions") and re.fullmatch(r"\d\.\d+", text):
        text += ".*"
    try:
        return poetry_ranges(text)
    except ValueError:
        fix = 'write one such as "^2.1", ">=2.1,<3" or "*"'
        raise error(constraint.line, f"{quoted(text)} is not a range of Poetry's", fix) from None


def _groups(source: Source) -> dict[str, bool]:
    """Say of each group whether it is optional."""
    tool = source.toml["tool"]["poetry"]
    groups = dict.fromkeys(PyProject(source).groups, False)
    if tool["dev-dependencies"]:
        groups["dev"] = False
    return groups | {name: each["optional"].flag() for name, each in by_name(tool["group"]).items()}


def _add_table(
    draft: Draft, table: Node, extras: Collection[str] = (), optional: Collection[str] = ()
) -> None:
    for name, entries in by_name(table).items():
        for entry in applying(draft, entries, extras) if name != "python" else ():
            if name in optional or not (entry.is_table and entry["optional"].flag()):
                draft.dependencies.append(_dependency(draft, name, entry))


def _dependency(draft: Draft, name: str, entry: Node) -> Dependency:
    specifier, *others = _ranges(entry["version"] if entry.is_table else entry)
    if others and matters(name):
        draft.gaps.append(f"{entry.line} allows alternative versions of {name}")
    dependency = Dependency(name, "" if others else specifier, line=entry.line)
    if not entry.is_table:
        return dependency
    dependency = replace(dependency, extras=tuple(map(package_name, entry["extras"].texts())))
    if address := entry["url"] or entry["path"] or entry["file"] or entry["git"]:
        from envlock.project.declared.requirement import located

        return located(dependency, address.text())
    if not (wanted := entry["source"].text().lower()):
        return dependency
    for source in entry.source.toml["tool"]["poetry"]["source"].members():
        if source["name"].text().lower() == wanted:
            only = indexes(source["url"].text(), "only", source["url"].line)
            return replace(dependency, indexes=only or (PYPI,))
    if wanted == "pypi":
        return replace(dependency, indexes=(PYPI,))
    fix = "add it as a [[tool.poetry.source]], with this name and a url"
    raise error(entry.line, f"there is no source named {quoted(wanted)}", fix)


def _add_sources(draft: Draft, sources: Node) -> None:
    """A primary source replaces PyPI unless that is listed too. A supplemental one comes last."""
    has_pypi = any(not indexes(s["url"].text(), "only", s.line) for s in sources.members())
    supplemental: list[Index] = []
    for source in sources.members():
        priority = source["priority"].text() or ("secondary" if source["secondary"].flag() else "")
        url = source["url"]
        if priority == "supplemental":
            supplemental += indexes(url.text(), "extra", url.line)
        elif priority != "explicit":
            is_extra = has_pypi or priority == "secondary" or draft.indexes
            draft.indexes += indexes(url.text(), "extra" if is_extra else "only", url.line)
    # PyPI has no version with a local tag, so only such a pin gets as far as a supplemental source.
    draft.dependencies = [
        replace(each, indexes=(*draft.indexes, *supplemental))
        if "+" in each.specifier and not (each.indexes or each.url)
        else each
        for each in draft.dependencies
    ]
