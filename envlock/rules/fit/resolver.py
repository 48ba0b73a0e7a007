"""The resolver picks releases that go together, among the packages that the tables hold."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envlock.knowledge.releases import Release, releases
from envlock.model import pep440
from envlock.model.facts.python import package_name

Candidates = Mapping[str, Sequence[Release]]
"""Each package may take these releases, the preferred one first."""


@cache
def allows(specifier: str, version: str) -> bool:
    """Tell whether a version meets a specifier. A local tag names a build, and is set aside."""
    clauses = ",".join(clause.partition("+")[0] for clause in specifier.split(","))
    return pep440.allows(clauses, version.partition("+")[0])


def pinned_release(specifier: str) -> str:
    """Return the release that a specifier pins, without its local tag. Mere text is none."""
    version = pep440.exact_version(specifier).partition("+")[0]
    return version if version[:1].isdecimal() else ""


def allows_python(specifier: str, python: str) -> bool:
    """Tell whether a specifier allows a Python, or some patch release of one such as `3.9`."""
    if python.count(".") > 1:
        return allows(specifier, python)
    bounds = (clause.version.removesuffix(".*") for clause in SpecifierSet(specifier))
    named = [bound for bound in bounds if bound.startswith(f"{python}.")]
    return any(allows(specifier, version) for version in (python, f"{python}.99", *named))


def requirements_of(release: Release) -> dict[str, str]:
    return dict(map(_parts, release.requires))


def resolve(
    wanted: Candidates, is_usable: Callable[[Release], bool] = lambda release: True
) -> dict[str, Release] | None:
    """Pick a release of each package and a usable one of all that they require, or return None.

    Like an installer, it settles pins first, and then a package before the ones that it requires.
    """

    def search(open_: Candidates, picked: dict[str, Release]) -> dict[str, Release] | None:
        if not all(open_.values()):
            return None
        if not open_:
            return picked
        required = {name for found in open_.values() for name in requirements_of(found[0])}
        name = min(open_, key=lambda name: (len(open_[name]) > 1, name in required))
        for release in open_[name]:
            rest = {other: [each] for other, each in picked.items()} | dict(open_)
            for other, specifier in requirements_of(release).items():
                if releases(other):
                    found = (
                        rest[other] if other in rest else filter(is_usable, releases(other)[::-1])
                    )
                    rest[other] = [each for each in found if allows(specifier, each.version)]
            chosen = picked | {name: release}
            if all(rest.values()):
                left = {other: found for other, found in rest.items() if other not in chosen}
                if whole := search(left, chosen):
                    return whole
        return None

    return search(wanted, {})


def conflicts(picked: Mapping[str, Release]) -> Iterable[tuple[Release, str, str]]:
    """Yield each release with a package, and its specifier, that the picks do not meet."""
    for release in picked.values():
        for name, specifier in requirements_of(release).items():
            if name in picked and not allows(specifier, picked[name].version):
                yield release, name, specifier


@cache
def _parts(text: str) -> tuple[str, str]:
    requirement = Requirement(text)
    return package_name(requirement.name), str(requirement.specifier)
