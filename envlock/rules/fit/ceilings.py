"""A ceiling is an upper bound that a framework needs, and that its metadata does not state."""

from collections.abc import Sequence

from envlock.knowledge.releases import releases
from envlock.rules.fit import resolver
from envlock.rules.fit.stack import PlannedFramework, Stack, minor_of

SCIPY_FOR_OLD_JAX = "<1.13"
_OLD_JAX = ">=0.2.12,<0.4.24"
"""Importing these releases, or before 0.4 their `jax.scipy`, looks up `scipy.linalg.tril`."""
_SCIPY_WITHOUT_TRIL = [f"1.{minor}.{patch}" for minor in range(13, 30) for patch in range(5)]
"""SciPy is not in the tables, so a range is tried against these numbers."""
_ITS_PYTHON, _ITS_NUMPY = ">=3.9", ">=1.22.4"
"""SciPy 1.13.0 needs these."""


def is_old_jax(version: str) -> bool:
    return bool(version) and resolver.allows(_OLD_JAX, version)


def holds_scipy_back(stack: Stack) -> bool:
    """Tell whether the project asks for a SciPy before 1.13, which keeps NumPy 2 out too."""
    scipy = stack.picks.get("scipy")
    specifier = scipy.dependency.specifier if scipy else ""
    if pinned := resolver.pinned_release(specifier):
        return resolver.allows(SCIPY_FOR_OLD_JAX, pinned)
    return not any(resolver.allows(specifier, each) for each in _SCIPY_WITHOUT_TRIL)


def may_get_new_scipy(stack: Stack, planned: PlannedFramework) -> bool:
    if holds_scipy_back(stack):
        return False
    pythons = [p for p in _pythons(stack, planned) if resolver.allows(_ITS_PYTHON, p)]
    numpy = _newest_numpy(stack, pythons)
    return bool(numpy) and resolver.allows(_ITS_NUMPY, numpy)


def open_numpy(stack: Stack, planned: PlannedFramework) -> str:
    """Return the newest NumPy that an installer may take beside a framework, or "" if unknown."""
    if holds_scipy_back(stack):
        return ""
    return _newest_numpy(stack, _pythons(stack, planned))


def _newest_numpy(stack: Stack, pythons: Sequence[str]) -> str:
    own = stack.picks.get("numpy")
    picked = (pick.release for pick in stack.picks.values() if pick.release)
    stated = (release.numpy for release in picked if not release.admits_numpy_2)
    bounds = [own.dependency.specifier if own else "", *stated]
    for release in reversed(releases("numpy")):
        has_wheel = not set(pythons).isdisjoint(release.pythons.get(stack.platform.name, ()))
        if has_wheel and all(resolver.allows(bound, release.version) for bound in bounds):
            return release.version
    return ""


def _pythons(stack: Stack, planned: PlannedFramework) -> list[str]:
    """List the Pythons that the framework may be installed on."""
    declaration, release = stack.declaration, planned.pick.release
    pythons = release.pythons.get(stack.platform.name, ()) if release else ()
    if own := minor_of(declaration.python):
        return [own] if own in pythons or (release and not release.is_listed) else []
    return [each for each in pythons if resolver.allows_python(declaration.requires_python, each)]
