"""The standard tables of `pyproject.toml` are read here, as pip reads them."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from envlock.model.declared import Declaration, Dependency, Platform, Selection
from envlock.model.facts.python import package_name
from envlock.project.declared.draft import Draft, chosen
from envlock.project.declared.pythons import python_range
from envlock.project.declared.source import Node, Source, error, exists, load, quoted
from envlock.project.syntax import MAX_DEPTH


def read(source: Source, platform: Platform, selection: Selection) -> Declaration:
    draft, project = Draft("pip", source, platform), PyProject(source)
    draft.choose_python(project.requires_python)
    project.add(draft, selection.extras)
    project.add_groups(draft, selection.groups)
    return draft.finish()


def choices(source: Source) -> tuple[Iterable[str], Iterable[str]]:
    project = PyProject(source)
    return project.extras, project.groups


def add_folder(draft: Draft, folder: Path, extras: Collection[str]) -> bool:
    """Add what pip installs with the project in a folder, and say whether there is one."""
    if exists(folder / "pyproject.toml"):
        source = load(folder / "pyproject.toml")
        if source.toml["tool"]["poetry"]:
            from envlock.project.declared.poetry import add_main

            draft.files.append(source.name)
            add_main(draft, source, extras)
            return True
        if source.toml["project"]:
            draft.files.append(source.name)
            project = PyProject(source)
            draft.requires_python = draft.requires_python or project.requires_python
            project.add(draft, extras)
            return True
    from envlock.project.declared.setuptools import add_setup

    return add_setup(draft, folder, extras) or exists(folder / "pyproject.toml")


def by_name(table: Node) -> dict[str, Node]:
    return {package_name(name): value for name, value in table.items()}


class PyProject:
    def __init__(self, source: Source) -> None:
        self.source, self.table = source, source.toml["project"]
        self.name = package_name(self.table["name"].text())
        self.requires_python = python_range(self.table["requires-python"])
        self.dynamic = source.toml["tool"]["setuptools"]["dynamic"]
        self.extras = by_name(self.dynamic["optional-dependencies"])
        self.extras |= by_name(self.table["optional-dependencies"])
        self.groups = by_name(source.toml["dependency-groups"])

    def add(self, draft: Draft, extras: Iterable[str]) -> None:
        """Add the project's dependencies, and those of some extras and of the extras they name."""
        pending = ["", *chosen(extras, self.extras)]
        for extra in pending:
            if not draft.first_visit(self.source.name, "extra", extra):
                continue
            entries = self.extras[extra] if extra else self._main(draft, extras)
            if entries.is_table and entries.place[0] == "tool":
                self._add_files(draft, entries["file"])
                continue
            for dependency in applying(draft, entries.members(), (extra,)):
                if dependency.name == self.name:
                    pending += filter(self.extras.__contains__, dependency.extras)
                else:
                    draft.dependencies.append(dependency)

    def add_groups(self, draft: Draft, groups: Iterable[str]) -> None:
        for name in chosen(groups, self.groups):
            self._add_group(draft, (name,))

    def add_entries(self, draft: Draft, entries: Iterable[Node]) -> None:
        for dependency in applying(draft, entries):
            if dependency.name == self.name:
                self.add(draft, dependency.extras)
            else:
                draft.dependencies.append(dependency)

    def _add_group(self, draft: Draft, chain: tuple[str, ...]) -> None:
        if not draft.first_visit(self.source.name, "group", chain[-1]):
            return
        for entry in self.groups[chain[-1]].members():
            if not entry.is_table:
                self.add_entries(draft, [entry])
                continue
            name = package_name(entry["include-group"].required().text())
            if name not in self.groups:
                raise error(entry.line, f"there is no group {quoted(name)}", "correct the name")
            if name in chain or len(chain) > MAX_DEPTH:
                message = f"the groups form a circle, or nest too deep, at {quoted(name)}"
                raise error(entry.line, message, "remove this entry, or another one in the circle")
            self._add_group(draft, (*chain, name))

    def _main(self, draft: Draft, extras: Iterable[str]) -> Node:
        if "dependencies" not in self.table["dynamic"].texts():
            return self.table["dependencies"]
        hooks = self.source.toml["tool"]["hatch"]["metadata"]["hooks"]
        if files := hooks["requirements_txt"]["files"]:
            self._add_files(draft, files)
        elif not self.dynamic["dependencies"] and not self.source.toml["tool"]["poetry"]:
            from envlock.project.declared.setuptools import add_setup

            if not add_setup(draft, self.source.path.parent, tuple(extras)):
                draft.gaps.append(f"{self.source.name} leaves its dependencies to its build tool")
        return self.dynamic["dependencies"]

    def _add_files(self, draft: Draft, names: Node) -> None:
        from envlock.project.declared.pip import Pip

        folder = self.source.path.parent
        for name in names.one_or_more():
            if not exists(path := Path(os.path.normpath(folder / name.text()))):
                raise error(name.line, f"{quoted(name.text())} is not there", "correct the path")
            Pip(draft, folder).add_file(load(path))


def applying(
    draft: Draft, entries: Iterable[Node], extras: Collection[str] = ()
) -> list[Dependency]:
    """Return those of a list of PEP 508 requirements whose markers hold."""
    found = []
    for entry in entries:
        from envlock.project.declared.requirement import parse_requirement

        dependency, marker = parse_requirement(entry.text(), entry.line)
        if draft.holds(marker, entry, extras):
            found.append(dependency)
    return found
