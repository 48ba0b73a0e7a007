"""A proposal is the nearest stack that fits: a framework's build, its companions and a Python."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, product
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from envlock.knowledge.frameworks import Wheel, spec_of
from envlock.knowledge.packages import companion_release
from envlock.knowledge.releases import Release, builds, releases
from envlock.model.values import Version
from envlock.rules.analysis.hardware import Host
from envlock.rules.analysis.solver import is_proven, nearest_first, solve
from envlock.rules.fit import ceilings, resolver
from envlock.rules.fit.offers import provided_package
from envlock.rules.fit.stack import Pick, PlannedFramework, Stack, framework_of, minor_of

_NOT_PROPOSED = {("tensorflow", "2.14"), ("tensorflow", "2.16")}
"""With `and-cuda`, 2.14 needs a TensorRT that cannot be resolved, and 2.16 does not find the
libraries that it brings (tensorflow/tensorflow#63362)."""
_MAX_CHOICES = 30
_MAX_TRIED = 200


class Choice(NamedTuple):
    """A choice is one build of a release. One for the CPU has no wheel in the tables."""

    wheel: Wheel | None
    release: Release | None


class Solution(NamedTuple):
    choices: dict[str, Choice]
    """Each framework that moves gets this build."""
    picked: dict[str, Release]
    """These releases replace the project's, or come with those that do."""
    pythons: list[str]
    """All of them have wheels for these Pythons."""
    python: str
    """This is the one of those to use: the project's own, or the nearest to it."""
    numpy: str = ""
    """The project must add this bound on NumPy."""
    dropped: tuple[str, ...] = ()
    """These companions have no release for the new build."""
    scipy: str = ""
    """The project must add this bound on SciPy."""


def solutions(
    stack: Stack, moving: Sequence[PlannedFramework], hosts: Sequence[Host]
) -> list[Solution]:
    """Return the nearest stack and, if that needs another Python, the nearest that does not."""
    found: list[Solution] = []
    fallback: list[Solution] = []
    for choices in islice(_combinations(stack, moving, hosts), _MAX_TRIED):
        if (solution := _complete(stack, choices, hosts)) is None:
            continue
        if solution.dropped:
            fallback = fallback or [solution]
        elif keeps_python(stack, solution):
            return [*found, solution]
        else:
            found = found or [solution]
    return found or fallback


def keeps_python(stack: Stack, solution: Solution) -> bool:
    declaration = stack.declaration
    is_same = minor_of(declaration.python) in ("", solution.python)
    return is_same and resolver.allows_python(declaration.requires_python, solution.python)


def _combinations(
    stack: Stack, moving: Sequence[PlannedFramework], hosts: Sequence[Host]
) -> Iterator[dict[str, Choice]]:
    """Yield a build of each framework, the nearest together first."""
    names = [planned.framework.name for planned in moving]
    if not moving[1:]:
        yield from ({names[0]: choice} for choice in _choices(stack, moving[0], hosts))
        return
    ranked = [list(enumerate(islice(_choices(stack, e, hosts), _MAX_CHOICES))) for e in moving]
    for combination in sorted(product(*ranked), key=lambda each: sum(rank for rank, _ in each)):
        yield {name: choice for name, (_, choice) in zip(names, combination, strict=True)}


def _choices(stack: Stack, planned: PlannedFramework, hosts: Sequence[Host]) -> Iterator[Choice]:
    """Yield the builds that are proven to fit: the project's own, if it does, and the nearest."""
    name, offer = planned.framework.name, planned.offer
    # People choose jax, and jaxlib follows it.
    chosen = stack.picks.get(name)
    version = (chosen if chosen and chosen.is_pinned else planned.pick).version
    near = Version.parse(version) if version else None
    if not (offer.wheels or offer.doubt or any(host.capabilities for host in hosts)):
        # With no NVIDIA GPU to serve, a project without CUDA is given none.
        offered = [each for each in releases(planned.pick.name) if each.is_offered]
        if offer.tag in ("", "cpu"):
            yield from (Choice(None, release) for release in nearest_first(offered, near))
        return
    own = {wheel.cuda for wheel in offer.wheels}
    proven = (
        choice
        for choice in solve(name, hosts, near)
        if is_proven(name, choice.wheel)
        # JAX's older builds lie on a page of links, and need a CUDA from the machine.
        and (name != "jax" or "pypi" in choice.wheel.sources)
        and (name, str(choice.wheel.version.first(2))) not in _NOT_PROPOSED
    )
    for release, choices in groupby(proven, key=lambda choice: choice.release):
        is_own = release is None or release.version == version
        ranked = sorted(choices, key=lambda choice: not (is_own and choice.wheel.cuda in own))
        yield from (Choice(*choice) for choice in ranked)


def _complete(stack: Stack, choices: dict[str, Choice], hosts: Sequence[Host]) -> Solution | None:
    """Add to the frameworks' builds the companions, the Pythons and the NumPy that go with them."""
    platforms = {host.platform for host in hosts}
    fixed = {c.release.package: [c.release] for c in choices.values() if c.release}
    companions = _companions(stack, fixed)
    dropped = tuple(
        n for n, found in companions.items() if not resolver.resolve(fixed | {n: found})
    )
    wanted = fixed | {name: found for name, found in companions.items() if name not in dropped}
    picked = None if "jax" in dropped else resolver.resolve(wanted)
    if picked is None or not _shares_cuda(choices, wanted, platforms):
        return None
    named = [picked[name] for name in wanted]
    staying = [
        pick
        for name, pick in stack.picks.items()
        if pick.release and _stays(pick, choices) and name not in (*picked, *dropped)
    ]
    pythons = [
        python
        for python in _pythons(named or releases("numpy")[-1:], platforms)
        if all(_installs_on(pick, python, platforms) for pick in staying)
    ]
    if not pythons:
        return None
    solution = Solution(choices, picked, pythons, _nearest_python(stack, pythons), "", dropped)
    bounded = [*named, *(pick.release for pick in staying if pick.release and pick.is_pinned)]
    jax = picked.get("jax")
    if jax and ceilings.is_old_jax(jax.version) and not ceilings.holds_scipy_back(stack):
        solution = solution._replace(scipy=ceilings.SCIPY_FOR_OLD_JAX)
    return _with_numpy(stack, solution, bounded, platforms)


def _tightest(specifiers: Iterable[str]) -> str:
    """Join specifiers, keeping of the clauses with one operator only the one that binds."""
    clauses = {clause for specifier in specifiers for clause in SpecifierSet(specifier)}
    by_version = sorted(clauses, key=lambda clause: Version.parse(clause.version))
    lower = [clause for clause in by_version if clause.operator == ">="]
    upper = [clause for clause in by_version if clause.operator == "<"]
    others = [clause for clause in by_version if clause not in (*lower, *upper)]
    return ",".join(map(str, [*lower[-1:], *others, *upper[:1]]))


def _stays(pick: Pick, choices: dict[str, Choice]) -> bool:
    """Tell whether the project goes on asking for a package, whichever build it moves to."""
    if framework := framework_of(pick.name):
        return framework.name not in choices
    return pick.name not in ("numpy", "triton") and bool(pick.dependency.specifier)


def _installs_on(pick: Pick, python: str, platforms: set[str]) -> bool:
    """Tell whether a requirement that stays as it is allows a release for this Python."""
    specifier = pick.dependency.specifier
    allowed = (each for each in releases(pick.name) if resolver.allows(specifier, each.version))
    return any(each.has_source or python in _pythons([each], platforms) for each in allowed)


def _companions(stack: Stack, fixed: dict[str, list[Release]]) -> dict[str, list[Release]]:
    """List the project's packages that move with the frameworks, each nearest its own first."""
    required = {name for (each,) in fixed.values() for name in resolver.requirements_of(each)}

    def is_tied(release: Release) -> bool:
        return any(resolver.requirements_of(release).get(name) for name in fixed)

    companions = {}
    for name in dict.fromkeys(map(provided_package, stack.declaration.dependencies)):
        own = stack.picks[name].release
        tied = [r for r in releases(name) if r.is_offered and (name in required or is_tied(r))]
        is_free = own and own.is_offered and own not in tied
        if tied and not (framework_of(name) or is_free):
            # Later releases of torchvision also take this torch, but may not be on its index.
            paired = (companion_release(name, each.version) for each in fixed.get("torch", ()))
            near = next(paired, "") or (own.version if own else "")
            companions[name] = nearest_first(tied, Version.parse(near) if near else None)
    for jaxlib in fixed.get("jaxlib", ()):
        companions["jax"] = [each for each in releases("jax") if each.version == jaxlib.version]
    return companions


def _shares_cuda(
    choices: dict[str, Choice], wanted: resolver.Candidates, platforms: set[str]
) -> bool:
    """vLLM and its like are only on PyPI, built for the major CUDA of PyPI's torch."""
    choice, own = choices.get("torch"), ("torch", "triton", *spec_of("torch").companions)
    others = (found[0] for name, found in wanted.items() if name not in own)
    if choice is None or choice.wheel is None:
        return True
    if not any("torch" in resolver.requirements_of(each) for each in others):
        return True
    published = (w for name in platforms for w in builds("torch", str(choice.wheel.version), name))
    return all(w.cuda.major == choice.wheel.cuda.major for w in published if "pypi" in w.sources)


def _pythons(picked: Sequence[Release], platforms: set[str]) -> list[str]:
    lists = [release.pythons.get(platform, ()) for release in picked for platform in platforms]
    common = [python for python in lists[0] if all(python in each for each in lists)]
    return [python for python in common if python.startswith("3.")]


def _nearest_python(stack: Stack, pythons: list[str]) -> str:
    """Pick the project's Python, or the nearest that it allows. With none to go by, the oldest
    suits its other pins best."""
    declaration = stack.declaration
    own = Version.parse(declaration.python or "3.0").minor

    numpy = stack.picks.get("numpy")
    pinned = numpy.release if numpy and numpy.is_pinned and not declaration.python else None

    def distance(python: str) -> tuple[bool, bool, int]:
        is_allowed = resolver.allows_python(declaration.requires_python, python)
        lacks_numpy = bool(pinned and python not in _pythons([pinned], {stack.platform.name}))
        return not is_allowed, lacks_numpy, abs(Version.parse(python).minor - own)

    return min(pythons, key=distance)


def _with_numpy(
    stack: Stack, solution: Solution, bounded: Sequence[Release], platforms: set[str]
) -> Solution | None:
    """Bound NumPy, unless the project's own requirement already suits the new stack."""
    numpy, bound = stack.picks.get("numpy"), _tightest(each.numpy for each in bounded)
    own = numpy.dependency.specifier if numpy else ""
    offered = [release for release in releases("numpy") if release.is_offered]

    def usable(specifier: str, python: str) -> list[Release]:
        allowed = (release for release in offered if resolver.allows(specifier, release.version))
        return [release for release in allowed if python in _pythons([release], platforms)]

    fitting = usable(bound, solution.python)
    if any(release in fitting for release in usable(own, solution.python)):
        newest = (release for each in solution.pythons for release in usable(own, each)[-1:])
        is_stated = not any(each.admits_numpy_2 for each in bounded)
        if is_stated or all(resolver.allows(bound, release.version) for release in newest):
            return solution
    if not fitting:
        return None

    def shared(release: Release) -> list[str]:
        return [each for each in solution.pythons if each in _pythons([release], platforms)]

    best = max(reversed(fitting), key=lambda release: len(shared(release)))
    return solution._replace(
        picked=solution.picked | {"numpy": best},
        pythons=shared(best),
        numpy=bound or f">={fitting[0].version}",
    )
