"""A text lists packages without their metadata, so the table of releases supplies that."""

from collections.abc import Iterator

from envlock.knowledge.releases import Release, releases
from envlock.model.facts.frameworks import FRAMEWORKS
from envlock.model.facts.python import package
from envlock.model.packages import Installed, UnmetRequirement
from envlock.model.pep440 import allows
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.analysis.package_fixes import install_fix
from envlock.rules.analysis.wanted import Wanted

COMPANIONS = ("torchvision", "torchaudio", "torchtext", "torchcodec", "xformers", "vllm")
"""Each release of these is compiled against one feature release of torch."""


def version(snapshot: Snapshot, name: str) -> Version | None:
    stated = (snapshot.get(framework.version) for framework in FRAMEWORKS if framework.name == name)
    return (snapshot.get(package(name)) or next(stated, None)) if name else None


def unmet(snapshot: Snapshot, names: list[str]) -> Iterator[UnmetRequirement]:
    """Yield what these packages' releases require and the text's versions do not meet."""
    for name in names:
        own = version(snapshot, name)
        release = _release(name, own) if own else None
        numpy = [f"numpy{release.numpy}"] if release and release.numpy else []
        # A requirement may name one build of a release, as `torch==1.10.0+cu102` does.
        requires = [text.partition("+")[0] for text in release.requires] if release else []
        for wanted in map(Wanted.parse, [*requires, *numpy]):
            other = version(snapshot, wanted.name)
            if other and _is_published(other) and not _meets(wanted, other):
                pair = Installed(name, str(own)), Installed(wanted.name, str(other))
                yield UnmetRequirement(*pair, wanted.specifier)


def is_other_build(requirement: UnmetRequirement) -> bool:
    """Say whether a compiled companion is beside another feature release of its torch."""
    if requirement.package.name not in COMPANIONS or requirement.needs.name != "torch":
        return False
    series = Version.parse(requirement.needs.version).first(2)
    return not any(allows(requirement.specifier, f"{series}.{patch}") for patch in range(4))


def matching(snapshot: Snapshot, name: str, other: str) -> str:
    """Say how to get the release of a package that goes with another's, if the table has one."""
    found = matching_requirement(snapshot, name, other)
    return install_fix(snapshot, found) if found else ""


def matching_requirement(snapshot: Snapshot, name: str, other: str) -> str:
    from envlock.rules.analysis.solver import nearest_first

    kept, own = version(snapshot, other), version(snapshot, name)
    if kept is None or not _is_published(kept):
        return ""
    offered = [release for release in releases(name) if release.is_offered]
    for release in nearest_first(offered, own):
        bounds = [w for w in map(Wanted.parse, release.requires) if w.name == other and w.specifier]
        if bounds and _meets(bounds[0], kept):
            return "" if own == Version.parse(release.version) else f"{name}=={release.version}"
    return ""


def _release(name: str, own: Version) -> Release | None:
    public = str(own).partition("+")[0]
    # A release is yanked, among other reasons, for wrong requirements.
    return next((r for r in releases(name) if r.version == public and not r.is_yanked), None)


def _is_published(other: Version) -> bool:
    """A nightly or a maker's own build comes with companions that the table does not know."""
    return not other.suffix or other.suffix.startswith("+")


def _meets(wanted: Wanted, other: Version) -> bool:
    """A version from prose may be cut short, as 2.4 for 2.4.1."""
    public = str(other).partition("+")[0]
    patches = [f"{public}.{patch}" for patch in range(40)] if len(other.parts) < 3 else []
    return any(map(wanted.takes, [public, *patches]))
