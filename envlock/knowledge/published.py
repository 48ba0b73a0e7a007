"""The frameworks' CUDA builds come from two kinds of table.

`wheels.csv` holds what a script read in PyPI's wheels. Each framework's own table holds what
sources say of the builds elsewhere. Where both describe one build, the wheel is believed.

`releases` is one release or a range, and `1.8` takes in its patches. Only some of conda-forge's
builds are listed, and JAX's builds before 0.4.13 have no architectures.
"""

from functools import cache

from envlock.knowledge.frameworks import Wheel
from envlock.knowledge.tables import Row, is_verified, read_table, rows_starting, version_in
from envlock.model.values import Version

SOURCED_TABLES = {"torch": "pytorch", "tensorflow": "tensorflow", "jax": "jax"}
_CHANNELS = ("pypi", "index", "conda", "conda-forge")
PIP_SOURCES = frozenset({"pypi", "index"})


def published_builds(framework: str, version: Version, platform: str) -> list[Wheel]:
    """Return the builds of one release from every channel, with the oldest CUDA first."""
    if framework not in SOURCED_TABLES:
        return []
    found = [
        _build(row, version, platform, tuple(row["channels"].split()))
        for row in read_table(SOURCED_TABLES[framework])
        if platform in row["platforms"].split() and _spans(row["releases"], version)
    ]
    for row in rows_starting("wheels", framework):
        if row["platform"] == platform and _spans(row["releases"], version):
            found = _with_wheel(found, _build(row, version, platform, ("pypi",)))
    return sorted(found, key=lambda build: (build.cuda, _CHANNELS.index(build.sources[0])))


def pip_wheels(framework: str, version: Version, platform: str) -> list[Wheel]:
    """Return the builds of one release that pip can install."""
    return [b for b in published_builds(framework, version, platform) if _is_for_pip(b)]


def _spans(cell: str, version: Version) -> bool:
    """Tell whether a release lies in `1.8`, `1.8.1` or `1.3.1-1.7`. Each end takes its patches."""
    first, last = _ends(cell)
    numbers = (*version.parts, 0, 0)
    return first <= numbers and numbers[: len(last)] <= last


@cache
def _ends(cell: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    first, _, last = cell.partition("-")
    return Version.parse(first).parts, Version.parse(last or first).parts


def _build(row: Row, version: Version, platform: str, channels: tuple[str, ...]) -> Wheel:
    sass = [f"sm_{number}" for number in row["sass"].split()]
    ptx = [f"compute_{number}" for number in row["ptx"].split() if number != "none"]
    verified = all(row[column] and is_verified(row, column) for column in ("sass", "ptx"))
    cuda, cudnn = Version.parse(row["cuda"]), version_in(row, "cudnn")
    return Wheel(version, cuda, cudnn, (*sass, *ptx), verified, platform, channels)


def _with_wheel(sourced: list[Wheel], read: Wheel) -> list[Wheel]:
    """Put PyPI's wheel in the place of pip's build for its CUDA, or beside the others."""
    for same in sourced:
        if _is_for_pip(same) and same.cuda.first(len(read.cuda.parts)) == read.cuda:
            channels = tuple(dict.fromkeys((*read.sources, *same.sources)))
            merged = read._replace(cudnn=read.cudnn or same.cudnn, sources=channels)
            return [merged if build is same else build for build in sourced]
    return [*sourced, read]


def _is_for_pip(build: Wheel) -> bool:
    return not PIP_SOURCES.isdisjoint(build.sources)
