"""Each format's reader fills in a draft, which becomes a declaration."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from envlock.model.declared import Declaration, Dependency, Index, Line, Manager, Platform
from envlock.model.facts.python import in_stack, package_name
from envlock.project.declared.addresses import PYPI
from envlock.project.declared.pythons import allows, chosen_python, full_release, pinned_python
from envlock.project.declared.source import Node, Source, error, quoted

_CONDA_STACK = re.compile(
    r"pytorch-(cpu|gpu|mutex)|cpuonly|libtorch|cuda(-version|\d*)|torchtriton"
)


def matters(name: str) -> bool:
    """Say whether a package belongs to the ML stack, by its name on PyPI or in conda."""
    return in_stack(name) or _CONDA_STACK.fullmatch(name) is not None


def chosen(wanted: Iterable[str], known: Iterable[str]) -> list[str]:
    """Return the normalised names of the extras or groups that are wanted. `*` wants all."""
    names = {package_name(name) for name in wanted}
    return [name for name in map(package_name, known) if name in names or "*" in names]


class Draft:
    def __init__(self, manager: Manager, source: Source, platform: Platform) -> None:
        self.manager, self.source, self.platform = manager, source, platform
        self.files = [source.name]
        self.manifest = source.name
        self.dependencies: list[Dependency] = []
        self.constraints: list[Dependency] = []
        self.indexes: list[Index] = []
        """These serve each of pip's packages that names no index and no address of its own."""
        self.gaps: list[str] = []
        self.visited: set[tuple[str, ...]] = set()
        """These files, extras and groups have been added, and are not added again."""
        self.entries = 0
        """The requirements files have had this many entries, with all that they include."""
        self.installs = 0
        self.requires_python = self.python = self.image = ""
        self.python_line: Line | None = None

    def use_manifest(self, manifest: Source) -> None:
        self.manifest = manifest.name
        self.files.append(manifest.name)

    def choose_python(self, requires_python: str = "") -> None:
        """Take the Python of `.python-version`, or else the machine's, as pip, uv and Poetry do."""
        self.requires_python = requires_python
        if choice := chosen_python(self.source):
            self.python, self.python_line = choice
            self.files.append(self.python_line.file)
        elif self.manager not in ("uv", "poetry") or allows(requires_python, self.platform.python):
            self.python = self.platform.python

    def add_conda(self, dependency: Dependency) -> None:
        """Add a conda package. The one named `python` chooses the Python instead."""
        if dependency.name != "python":
            self.dependencies.append(dependency)
            return
        self.requires_python = ",".join(filter(None, [self.requires_python, dependency.specifier]))
        if python := pinned_python(dependency.specifier):
            self.python, self.python_line = python, dependency.line

    @property
    def full_python(self) -> str:
        """Return the release, of three places, that markers are evaluated for."""
        return full_release(self.python, self.requires_python)

    def holds(
        self,
        marker: str,
        at: Node | Line,
        extras: Collection[str] = (),
        groups: Collection[str] = (),
    ) -> bool:
        if not marker:
            return True
        from envlock.project.declared.markers import evaluate

        try:
            return evaluate(marker, self.platform._replace(python=self.full_python), extras, groups)
        except ValueError:
            line = at if isinstance(at, Line) else at.line
            fix = "write a marker such as `sys_platform == 'linux'`"
            raise error(line, f"{quoted(marker)} is not a valid marker", fix) from None

    def supports(self, markers: Node) -> bool:
        """Say whether any of a list of markers holds, and note a gap if none does."""
        members = markers.one_or_more()
        if not members or any(self.holds(each.text(), each) for each in members):
            return True
        self.lacks_platform(f" with Python {self.full_python.rpartition('.')[0]}")
        return False

    def lacks_platform(self, detail: str = "") -> None:
        self.gaps.append(f"{self.source.name} has no entry for {self.platform.name}{detail}")

    def first_visit(self, *key: str) -> bool:
        is_new = key not in self.visited
        self.visited.add(key)
        return is_new

    def indexed(self) -> list[Dependency]:
        """Return the dependencies, with the common indexes given to those that use them."""
        common = tuple({index[:2]: index for index in reversed(self.indexes)}.values())[::-1]
        found = []
        for each in self.dependencies:
            if each.indexes == (PYPI,):
                each = replace(each, indexes=())
            elif common and not (each.is_conda or each.url or each.indexes):
                each = replace(each, indexes=common)
            found.append(each)
        return found

    def finish(self, *, is_locked: bool = False) -> Declaration:
        return Declaration(
            self.manager,
            tuple(dict.fromkeys(self.files)),
            self.manifest,
            tuple(self.indexed()),
            tuple(self.constraints),
            is_locked,
            self.requires_python,
            self.python,
            self.python_line,
            image=self.image,
            gaps=tuple(dict.fromkeys(self.gaps)),
        )
