"""Each package's requirements are evaluated for the target Python, with markers and extras."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache

from packaging.markers import UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envlock.knowledge.packages import ALWAYS_ENFORCED, ENFORCED
from envlock.model.facts.python import package_name
from envlock.model.packages import Installed, UnmetRequirement
from envlock.probes.packages.inventory import Inventory, Package

_NAME = re.compile(r"[\w.-]+")
_EXTRA = re.compile(r"""\bextra *== *["']([^"']*)""")
_FOR_DEVELOPERS = re.compile(r"dev|test|doc|lint|quality|bench|example")


class Requirements:
    def __init__(self, inventory: Inventory) -> None:
        self._packages = inventory.packages
        self._python = python = inventory.target.version
        assert python
        self._markers = {"python_version": str(python.first(2)), "python_full_version": str(python)}
        self._parse = cache(_parse)
        self._applies = cache(self._evaluate)
        self.of: dict[str, list[Requirement]] = {name: [] for name in self._packages}
        """Each package has what it needs, also for the extras that others ask of it."""
        waiting = [(name, "") for name in self._packages]
        seen = set(waiting)
        while waiting:
            name, extra = waiting.pop()
            for requirement in self._under(self._packages[name], extra):
                self.of[name].append(requirement)
                asked = {(requirement.name, package_name(e)) for e in requirement.extras} - seen
                waiting += asked if requirement.name in self._packages else ()
                seen |= asked

    def unmet(self) -> Iterator[UnmetRequirement]:
        for name, package in self._packages.items():
            for requirement in dict.fromkeys([*self.of[name], *self._enforced_extras(package)]):
                if (needed := self._packages.get(requirement.name)) is None:
                    found = Installed(requirement.name)
                elif _allows(requirement.specifier, (found := needed.installed).version):
                    continue
                yield UnmetRequirement(package.installed, found, str(requirement.specifier))
            for text in package.stated("Requires-Python"):
                if not _allows_python(text, str(self._python)):
                    python = Installed("python", str(self._python))
                    yield UnmetRequirement(package.installed, python, text)

    def closure(self, names: Iterable[str]) -> set[str]:
        """Return these packages, and the installed ones that they need in turn."""
        return self._spread(names, lambda name: (needed.name for needed in self.of[name]))

    def dependents(self, names: Iterable[str]) -> set[str]:
        """Return these packages, those that insist on one, and those that need them."""
        # Before 0.4.30 jax names jaxlib only in its extras, and cannot be imported without it.
        named = set(names)
        named |= {name for name in ALWAYS_ENFORCED if not named.isdisjoint(ENFORCED[name].split())}
        needing: dict[str, list[str]] = {}
        for name, requirements in self.of.items():
            for requirement in requirements:
                needing.setdefault(requirement.name, []).append(name)
        return self._spread(named, lambda name: needing.get(name, ()))

    def optional(self, name: str) -> Iterator[str]:
        """Name what a package's extras would add, apart from its developers' tools."""
        for line in self._packages[name].requirements:
            if (extra := _EXTRA.search(line)) and not _FOR_DEVELOPERS.search(extra[1]):
                yield _name_in(line)

    def on(self, name: str, other: str) -> str:
        """Return what a package requires of another's version, as in `torch==2.0.1`."""
        wanted = (r for r in self.of.get(name, ()) if r.name == other and r.specifier)
        return next((f"{other}{requirement.specifier}" for requirement in wanted), "")

    def against(self, other: str, version: str) -> list[str]:
        """Name the packages whose requirements leave out a version of another."""
        wanted = ((name, r) for name, all in self.of.items() for r in all if r.name == other)
        return sorted({name for name, found in wanted if not _allows(found.specifier, version)})

    def _spread(self, names: Iterable[str], step: Callable[[str], Iterable[str]]) -> set[str]:
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) in self._packages and name not in found:
                found.add(name)
                waiting += step(name)
        return found

    def _under(self, package: Package, extra: str) -> Iterator[Requirement]:
        for line in package.requirements:
            extras = list(map(package_name, _EXTRA.findall(line))) or [""]
            if extra in extras and (found := self._parse(line)) and self._applies(line, extra):
                yield found

    def _enforced_extras(self, package: Package) -> Iterator[Requirement]:
        """Yield the optional requirements that a package checks, wherever they are installed."""
        checked = set(ENFORCED.get(package.name, "").split()) & self._packages.keys()
        checked -= {requirement.name for requirement in self.of[package.name]}
        if not checked:
            return
        # An extra's pin chooses one build, and the import takes others too.
        ranges = [line for line in package.requirements if "==" not in line.partition(";")[0]]
        for line in (*_published(package.installed), *ranges):
            if _name_in(line) in checked and (found := self._parse(line)):
                checked.remove(found.name)
                yield found

    def _evaluate(self, line: str, extra: str) -> bool:
        requirement = self._parse(line)
        with suppress(UndefinedEnvironmentName, ValueError):
            marker = requirement and requirement.marker
            return not marker or marker.evaluate(self._markers | {"extra": extra})
        return False


def _parse(line: str) -> Requirement | None:
    try:
        requirement = Requirement(line)
        hash(requirement)  # Only this reads its numbers, which may be too long for Python.
    except (ValueError, RecursionError):
        return None
    requirement.name = package_name(requirement.name)
    return requirement


def _published(package: Installed) -> tuple[str, ...]:
    """Return a release's requirements from the table, which has those that only its code states."""
    from envlock.knowledge.releases import releases

    return next((r.requires for r in releases(package.name) if r.version == package.version), ())


def _name_in(line: str) -> str:
    return package_name(found[0]) if (found := _NAME.match(line)) else ""


def _allows(specifier: SpecifierSet, version: str) -> bool:
    """A version that cannot be read proves nothing."""
    try:
        return not specifier or specifier.contains(Version(version), prereleases=True)
    except ValueError:
        return True


@cache
def _allows_python(text: str, python: str) -> bool:
    """Where only the feature release is known, any of its patch releases may be the one."""
    try:
        candidates = [python] if python.count(".") > 1 else [python, f"{python}.99"]
        return any(_allows(SpecifierSet(text), candidate) for candidate in candidates)
    except ValueError:
        return True
