"""A stack is the releases and builds that a declaration would install on one platform."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from envlock.knowledge.frameworks import spec_of
from envlock.knowledge.packages import BUILT_AGAINST_TORCH
from envlock.knowledge.releases import Release, releases
from envlock.model.declared import Declaration, Dependency, Platform
from envlock.model.facts.frameworks import FRAMEWORKS, Framework
from envlock.model.pep440 import exact_version
from envlock.model.values import Version
from envlock.rules.fit import resolver
from envlock.rules.fit.offers import Offer, names_a_source, offer_for, provided_package

_LISTED_IN_FULL = ("torch", "tensorflow", "tensorflow-gpu")


class Pick(NamedTuple):
    """An installer would take this release of one package."""

    name: str
    """The name is PyPI's, where conda has another."""
    version: str
    """The version has no local tag, and is empty where it cannot be told."""
    dependency: Dependency
    """For a package that only another requires, this has that one's line."""
    release: Release | None = None
    required_by: str = ""
    is_pinned: bool = True
    """A package that is not pinned gets the newest release that fits the rest."""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


class PlannedFramework(NamedTuple):
    framework: Framework
    pick: Pick
    offer: Offer

    def __str__(self) -> str:
        tag = f"+{self.offer.tag}" if self.offer.tag and self.pick.version else ""
        return f"{self.pick}{tag}"


class Stack(NamedTuple):
    declaration: Declaration
    platform: Platform
    picks: dict[str, Pick]
    frameworks: list[PlannedFramework]


def framework_of(name: str) -> Framework | None:
    """Return the framework that a package provides, if it provides one."""
    patterns = ((framework, spec_of(framework.name).provided_by) for framework in FRAMEWORKS)
    return next((each for each, names in patterns if re.fullmatch("|".join(names), name)), None)


@lru_cache(maxsize=64)
def stack_of(declaration: Declaration, platform: Platform) -> Stack:
    """Work out what an installer would get. Only the tables' packages are resolved."""
    wanted = _merged(declaration)
    candidates = {name: _candidates(name, each) for name, each in wanted.items()}
    candidates = {name: found for name, found in candidates.items() if found}
    picked = None
    if not declaration.is_locked:
        usable = {
            name: _usable(found, wanted[name], declaration, platform) or found
            for name, found in candidates.items()
        }
        installs = partial(has_wheel, declaration=declaration, platform=platform)
        picked = resolver.resolve(usable, lambda each: each.package == "triton" or installs(each))
        picked = picked or resolver.resolve(candidates)
        candidates = usable
    picked = picked or {name: found[0] for name, found in candidates.items()}
    # What the project pins outside the tables is not replaced by a release that they hold.
    outside = wanted.keys() - candidates.keys()
    if platform.system != "linux" and "triton" not in wanted:
        outside.add("triton")
    picked = {name: release for name, release in picked.items() if name not in outside}
    picks = {name: _pick(name, each, picked.get(name)) for name, each in wanted.items()}
    _add_required(picks, picked)
    return Stack(declaration, platform, picks, _frameworks(picks, declaration, platform))


def has_wheel(release: Release, declaration: Declaration, platform: Platform) -> bool:
    """Tell whether a release has a wheel for the Python in use, or for one that is allowed."""
    pythons = release.pythons.get(platform.name, ())
    if declaration.python:
        return minor_of(declaration.python) in pythons
    return any(resolver.allows_python(declaration.requires_python, each) for each in pythons)


def compiled_for_torch(stack: Stack) -> list[str]:
    return [name for name in stack.picks if BUILT_AGAINST_TORCH.fullmatch(name)]


def minor_of(python: str) -> str:
    return ".".join(python.split(".")[:2])


def _merged(declaration: Declaration) -> dict[str, Dependency]:
    """Join the lines about each package. pip runs after conda, and replaces what it must."""
    by_name: dict[str, list[Dependency]] = {}
    for dependency in declaration.dependencies:
        by_name.setdefault(provided_package(dependency), []).append(dependency)
    merged = {}
    for name, lines in by_name.items():
        lines += [each for each in declaration.constraints if each.name == name]
        for_pip = [each for each in lines if not each.is_conda and (each.specifier or each.url)]
        for_conda = [each for each in lines if each.is_conda]
        if for_conda and not any(exact_version(each.specifier) or each.url for each in for_pip):
            lines = for_conda
        else:
            lines = [each for each in lines if each.is_override] or [
                each for each in lines if not each.is_conda
            ]
        first = max(lines, key=lambda each: (bool(each.url or each.build), bool(each.specifier)))
        merged[name] = replace(
            first,
            specifier=",".join(dict.fromkeys(each.specifier for each in lines if each.specifier)),
            extras=tuple(extra for each in lines for extra in each.extras),
        )
    return merged


def _candidates(name: str, dependency: Dependency) -> list[Release]:
    """List the releases that a requirement allows, the newest first."""
    if dependency.url and not dependency.specifier:
        return []
    is_exact = bool(exact_version(dependency.specifier))
    return [
        release
        for release in reversed(releases(name))
        if resolver.allows(dependency.specifier, release.version)
        and (is_exact or not release.is_yanked)
    ]


def _usable(
    found: Sequence[Release], dependency: Dependency, declaration: Declaration, platform: Platform
) -> list[Release]:
    """Leave out what an installer passes over: releases for other Pythons, or not on its index."""
    is_on_pypi = not (dependency.is_conda or dependency.indexes)
    found = [
        release
        for release in found
        if (has_wheel(release, declaration, platform) or (is_on_pypi and release.is_source_only))
        and (release.is_listed or not is_on_pypi)
    ]
    framework = framework_of(provided_package(dependency))
    if framework is None or not ((dependency.indexes or dependency.extras) and found[1:]):
        return found
    return [
        release
        for release in found
        if offer_for(framework.name, release.version, dependency, declaration, platform).is_listed
    ] or found


def _pick(name: str, dependency: Dependency, release: Release | None) -> Pick:
    exact = resolver.pinned_release(dependency.specifier)
    # conda's `=1.12` and pip's `==2.1.*` leave only the patch release open.
    is_series = re.search(r"==\d+\.\d+[\d.]*\*|~=\d+\.\d+\.\d", dependency.specifier)
    if release is None and not exact and dependency.is_conda and is_series:
        exact = is_series[0].strip("=~.*")
    version = release.version if release else exact
    return Pick(name, version, dependency, release, is_pinned=bool(exact or is_series))


def _add_required(picks: dict[str, Pick], picked: dict[str, Release]) -> None:
    """Add what only other packages require, and mark what their pins hold in place."""
    for release in picked.values():
        if (owner := picks.get(release.package)) is None:
            continue
        for name, specifier in resolver.requirements_of(release).items():
            is_held = owner.is_pinned and bool(exact_version(specifier) or "<=" in specifier)
            if name in picks and is_held and not picks[name].is_pinned:
                picks[name] = picks[name]._replace(is_pinned=True, required_by=str(owner))
            elif name in picked and name not in picks:
                indirect = replace(
                    owner.dependency, name=name, specifier="", extras=(), build="", url=""
                )
                if indirect.is_conda and name == "torch":
                    indirect = replace(indirect, name="pytorch")
                version = picked[name].version
                picks[name] = Pick(name, version, indirect, picked[name], str(owner), is_held)


def _frameworks(
    picks: dict[str, Pick], declaration: Declaration, platform: Platform
) -> list[PlannedFramework]:
    planned = []
    for framework in FRAMEWORKS:
        patterns = spec_of(framework.name).provided_by
        names = (name for pattern in patterns for name in picks if re.fullmatch(pattern, name))
        if (name := next(names, None)) is not None:
            offer = _offer(framework, picks[name], declaration, platform)
            planned.append(PlannedFramework(framework, picks[name], offer))
    return planned


def _offer(framework: Framework, pick: Pick, declaration: Declaration, platform: Platform) -> Offer:
    dependency, has_table = pick.dependency, bool(releases(framework.name))
    if not pick.version and has_table:
        if dependency.url:
            return Offer(dependency.url, doubt="only its files would show what it is built for")
        return Offer("", doubt=f"the tables hold no release that is {dependency.specifier}")
    try:
        version = str(Version.parse(pick.version or "0"))
    except ValueError:
        return Offer("", doubt="the tables do not hold that release")
    offer = offer_for(framework.name, version, dependency, declaration, platform)
    # A release's neighbours in the tables do not show that it exists.
    if offer.is_listed and offer.wheels and pick.release is None and pick.name in _LISTED_IN_FULL:
        return Offer(offer.origin, doubt="the tables do not hold that release")
    is_unlisted = pick.release and not (pick.release.is_listed or dependency.is_conda)
    if is_unlisted and not (names_a_source(dependency) or declaration.is_locked):
        return offer._replace(needs_index=True)
    return offer
