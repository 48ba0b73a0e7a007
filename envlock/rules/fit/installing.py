"""These rules find what would stop an installer: no wheel, or pins that exclude each other."""

import re
from collections.abc import Iterator, Sequence

from envlock.knowledge.packages import TOLERATES_NUMPY
from envlock.knowledge.releases import releases
from envlock.model import finding_kinds as kinds
from envlock.model.declared import Platform
from envlock.model.findings import Finding, Judgement, Severity, StatusLine, Undetermined, error_if
from envlock.model.values import Version, some_of
from envlock.rules.fit import ceilings, resolver
from envlock.rules.fit.offers import is_makers_index
from envlock.rules.fit.stack import Pick, PlannedFramework, Stack, framework_of, has_wheel, minor_of
from envlock.rules.topics import package_topic

_PLATFORM_TAGS = {"linux": "linux", "windows": "win", "macos": "macosx"}
_CPU_TAGS = {"x86_64": "x86_64|amd64|universal2", "aarch64": "aarch64|arm64|universal2"}
_UNSTATED = "its metadata does not say so, and it cannot be imported beside NumPy 2"


def installing(stack: Stack, main: Sequence[PlannedFramework]) -> Iterator[Judgement]:
    for_pip = [pick for pick in stack.picks.values() if not pick.dependency.is_conda]
    lacking = [
        *(found for pick in for_pip for found in _without_wheel(pick, stack)),
        *_locked_without_wheels(stack),
    ]
    # The wrong Python is one cause, however many packages it leaves without a wheel.
    errors = [f for f in lacking if isinstance(f, Finding) and f.severity is Severity.ERROR]
    yield from list(_refused_python(stack)) or errors[:1] or lacking
    yield from (found for planned in stack.frameworks for found in _unpublished(planned))
    yield from _shared_cudnn(stack)
    yield from _conflicts(stack)
    yield from _numpy(stack)
    yield from (found for planned in main for found in _scipy(stack, planned))


def python_span(pythons: Sequence[str]) -> str:
    return f"Python {' to '.join(dict.fromkeys([pythons[0], pythons[-1]]))}"


def _refused_python(stack: Stack) -> Iterator[Finding]:
    declaration, allowed = stack.declaration, stack.declaration.requires_python
    # Poetry looks for another Python by itself, and the machine may have one.
    python = declaration.python or (
        stack.platform.python if declaration.manager == "poetry" else ""
    )
    if python and not resolver.allows_python(allowed, python):
        yield kinds.WHEEL_MISSING.finding(
            error_if(declaration.python),
            f"the project needs Python {allowed}, and the one here is {python}",
            about=package_topic("python"),
            fix=f"make its environment with a Python {allowed}; `--python VERSION` judges that",
            where=str(declaration.python_line or declaration.manifest),
        )


def _unpublished(planned: PlannedFramework) -> Iterator[Judgement]:
    _, pick, offer = planned
    if pick.dependency.name == "pytorch" and not pick.dependency.is_conda:
        yield kinds.WHEEL_MISSING.finding(
            Severity.ERROR,
            "`pytorch` is conda's name, and pip cannot install it",
            about=package_topic(pick.name),
            fix="write `torch`",
            where=str(pick.dependency.line),
            variant="name",
        )
    elif offer.needs_index:
        # A README often gives the option, so this is no error.
        yield kinds.WHEEL_MISSING.finding(
            Severity.WARNING,
            f"PyPI lacks that build of {planned}, and the project names no index for it",
            about=package_topic(pick.name),
            fix="name the makers' index with `--extra-index-url` or `-f`, on a line of its own",
            where=str(pick.dependency.line),
            variant="index",
        )
    elif pick.release and not pick.release.is_listed and not pick.dependency.is_conda:
        text = f"whether its source still has {pick}, which PyPI does not list"
        yield StatusLine("project", text, ran=False)


def _without_wheel(pick: Pick, stack: Stack) -> Iterator[Judgement]:
    declaration, platform, release = stack.declaration, stack.platform, pick.release
    dependency, python = pick.dependency, minor_of(declaration.python)
    if release is None or dependency.url or has_wheel(release, declaration, platform):
        return
    # The tables give what a release requires on x86-64, and Triton came later to Arm.
    if pick.name == "triton" and not dependency.specifier:
        return
    if python and Version.parse(python) > _newest_python(platform) and not pick.is_pinned:
        summary = f"cannot tell which {pick.name} Python {python} would get"
        yield Undetermined(summary, "that Python is newer than the tables", "update envlock")
        return
    pythons = release.pythons.get(platform.name, ())
    # The makers' index has wheels for platforms that PyPI lacks.
    is_elsewhere = "+" in dependency.specifier or any(map(is_makers_index, dependency.indexes))
    # A framework's own source archive only says that it cannot be installed so.
    is_built = release.has_source and (pick.name == "jax" or not framework_of(pick.name))
    is_pure = is_built and release.is_source_only
    if not pythons and (is_elsewhere or is_pure or not release.is_listed):
        return
    wanted = f"Python {python or declaration.requires_python}" if pythons else platform.name
    evidence = [f"it has wheels for {python_span(pythons)}"] if pythons else []
    if is_built:
        evidence.append("the installer would build it from source, which often fails")
    if pythons and python and declaration.python_line is None:
        evidence.append(f"`--python {pythons[-1]}` judges it for that Python")
    if pick.required_by:
        evidence.append(f"{pick.required_by} requires it")
    yield kinds.WHEEL_MISSING.finding(
        error_if(not is_built),
        f"{pick} has no wheel for {wanted}",
        about=package_topic(pick.name),
        evidence=evidence,
        fix=f"use {python_span(pythons)}, or another release" if pythons else "use another release",
        where=str(dependency.line),
    )


def _newest_python(platform: Platform) -> Version:
    pythons = releases("torch")[-1].pythons
    return Version.parse(pythons.get(platform.name, pythons["linux-x86_64"])[-1])


def _locked_without_wheels(stack: Stack) -> Iterator[Finding]:
    """Judge the packages outside the tables by the wheels that a lock or an address names."""
    python = minor_of(stack.declaration.python)
    if not python:
        return
    lacking = [
        pick
        for pick in stack.picks.values()
        if pick.dependency.wheels
        and (pick.release is None or pick.dependency.url)
        and not any(_suits(name, python, stack.platform) for name in pick.dependency.wheels)
    ]
    if lacking:
        yield kinds.WHEEL_MISSING.finding(
            error_if(any(pick.dependency.url for pick in lacking)),
            f"no wheel of {some_of(map(str, lacking))} is for Python {python} on this platform",
            about=package_topic("*"),
            evidence=["the installer fails, unless it can build them from source"],
            where=str(lacking[0].dependency.line),
        )


def _suits(wheel: str, python: str, platform: Platform) -> bool:
    *_, interpreters, abi, platforms = ["", "", *wheel.removesuffix(".whl").split("-")]
    major, _, minor = python.partition(".")
    own = f"(?:{_PLATFORM_TAGS.get(platform.system)}).*(?:{_CPU_TAGS.get(platform.cpu_arch)})"
    if platforms != "any" and not re.search(own, platforms):
        return False
    for kind, number in re.findall(rf"(cp|py){major}(\d*)", interpreters):
        is_floor = kind == "py" or abi == "abi3"
        if not (number and minor) or number == minor or (is_floor and int(number) < int(minor)):
            return True
    return False


def _conflicts(stack: Stack) -> Iterator[Finding]:
    """A lock is already resolved, and conda's packages have requirements of their own."""
    picks = stack.picks
    picked = {n: p.release for n, p in picks.items() if p.release and not p.dependency.is_conda}
    for release, name, specifier in (
        () if stack.declaration.is_locked else resolver.conflicts(picked)
    ):
        owner, other = picks[release.package], picks[name]
        if other.dependency.is_override or owner.dependency.url:
            continue
        yield kinds.PACKAGE_CONFLICT.finding(
            error_if(owner.is_pinned and other.dependency.specifier),
            f"{owner} needs {name}{specifier}, and the project gets {other}",
            about=package_topic(owner.name),
            evidence=[f"{name} is asked for in {other.dependency.line}"],
            where=str(owner.dependency.line),
        )


def _shared_cudnn(stack: Stack) -> Iterator[Finding]:
    """torch pins NVIDIA's wheels exactly, and another framework's extra may need other ones."""
    for_pip = [each for each in stack.frameworks if not each.pick.dependency.is_conda]
    named = {each.framework.name: each for each in for_pip if each.offer.wheels}
    torch = named.pop("torch", None)
    if torch is None or stack.declaration.is_locked or stack.platform.system != "linux":
        return
    own = torch.offer.wheels[0]
    for name, other in named.items():
        wheel, asked = other.offer.wheels[0], stack.picks.get(name, other.pick).dependency.extras
        brings_wheels = any("cuda" in extra and "local" not in extra for extra in asked)
        if not (brings_wheels and own.cudnn and wheel.cudnn and own.cuda.major == wheel.cuda.major):
            continue
        if own.cudnn.major != wheel.cudnn.major or own.cudnn.first(2) < wheel.cudnn.first(2):
            yield kinds.PACKAGE_CONFLICT.finding(
                error_if(torch.pick.is_pinned and other.pick.is_pinned and own.cuda.major > 11),
                f"{torch} pins cuDNN {own.cudnn}, and {other} needs {wheel.cudnn}",
                about=package_topic(name),
                fix="take releases for the same cuDNN, or one framework's build for the CPU",
                where=str(other.pick.dependency.line),
                variant="cudnn",
            )


def _numpy(stack: Stack) -> Iterator[Finding]:
    """Report a NumPy that a framework cannot use, where its metadata would let it in."""
    numpy = stack.picks.get("numpy")
    if numpy and (not numpy.version or numpy.dependency.is_conda):
        return
    is_pinned = bool(numpy and numpy.is_pinned)
    for planned in stack.frameworks:
        pick, is_tolerant = planned.pick, planned.framework.name in TOLERATES_NUMPY
        if numpy and (is_pinned or is_tolerant):
            version = numpy.version
        elif is_tolerant or pick.dependency.is_conda or stack.declaration.is_locked:
            continue
        else:
            version = ceilings.open_numpy(stack, planned)
        bound = pick.release.numpy if pick.release else ""
        if not version or resolver.allows(bound, version):
            continue
        # A package outside the tables may hold NumPy back, so this is no error.
        yield kinds.ABI_MISMATCH.finding(
            Severity.NOTE if is_tolerant and not is_pinned else Severity.WARNING,
            f"{pick} needs numpy{bound}, and the project {_gets(is_pinned)} numpy {version}",
            about=package_topic("numpy"),
            evidence=[] if is_pinned or is_tolerant else [_UNSTATED],
            fix=f"ask for `numpy{bound}`",
            where=str((numpy or pick).dependency.line),
        )


def _scipy(stack: Stack, planned: PlannedFramework) -> Iterator[Finding]:
    jax, scipy = stack.picks.get("jax"), stack.picks.get("scipy")
    if planned.framework.name != "jax" or not (jax and ceilings.is_old_jax(jax.version)):
        return
    if jax.dependency.is_conda or (scipy and scipy.dependency.is_conda):
        return
    if ceilings.may_get_new_scipy(stack, planned):
        is_pinned, bound = bool(scipy and scipy.version), ceilings.SCIPY_FOR_OLD_JAX
        got = scipy if is_pinned else "a later one"
        yield kinds.PACKAGE_CONFLICT.finding(
            Severity.WARNING,
            f"{jax} needs scipy{bound}, and the project {_gets(is_pinned)} {got}",
            about=package_topic("scipy"),
            evidence=["it uses `scipy.linalg.tril`, which SciPy 1.13 removed"],
            fix=f"ask for `scipy{bound}`",
            where=str((scipy or jax).dependency.line),
        )


def _gets(is_pinned: bool) -> str:
    return "gets" if is_pinned else "may get"
