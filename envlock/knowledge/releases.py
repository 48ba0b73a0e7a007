"""These look-ups give the published releases of the frameworks and their companions."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from envlock.knowledge.frameworks import Wheel
from envlock.knowledge.published import published_builds
from envlock.knowledge.tables import Row, rows_starting
from envlock.model.values import Version

PLATFORMS = ("linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-aarch64", "macos-x86_64")


class Release(NamedTuple):
    """PyPI holds this release, or once did."""

    package: str
    version: str
    pythons: Mapping[str, tuple[str, ...]]
    """Each platform, such as `linux-x86_64`, has wheels for these Pythons, oldest first."""
    requires: tuple[str, ...] = ()
    """On Linux x86-64, it has these requirements on other packages of the table."""
    numpy: str = ""
    """It works only with the NumPy of this specifier, whether or not its metadata says so."""
    has_source: bool = False
    """Without a wheel, pip would build it from source."""
    is_yanked: bool = False
    is_listed: bool = True
    """A release that PyPI did not list when the table was made is known from other sources, and
    its `pythons` lacks each platform that they do not give."""
    cuda_extras: tuple[str, ...] = ()
    """Each of JAX's extras brings a major CUDA, as in `cuda12=12`. With a `+`, the build lies on
    the makers' page of links."""
    admits_numpy_2: bool = False
    """Its metadata lets an installer take NumPy 2, which `numpy` rules out."""

    @property
    def is_source_only(self) -> bool:
        """pip takes such a release on any Python, and only then finds out whether it builds."""
        return self.has_source and not any(self.pythons.values())

    @property
    def is_offered(self) -> bool:
        """Tell whether pip would pick this release from PyPI by itself."""
        return self.is_listed and not self.is_yanked


@cache
def releases(package: str) -> tuple[Release, ...]:
    """Return a package's final releases, oldest first. A package outside the table has none."""
    return tuple(map(_release, rows_starting("releases", package)))


def builds(framework: str, version: str, platform: str) -> list[Wheel]:
    """Return the CUDA builds of one release, from every source, with the oldest CUDA first.

    JAX's builds go by the version of jaxlib. conda-forge has more builds than the tables know.
    """
    return published_builds(framework, Version.parse(version), platform)


def _release(row: Row) -> Release:
    marks = row["marks"].split()
    is_listed = "unlisted" not in marks
    pythons = {name: _pythons(row[name]) for name in PLATFORMS if is_listed or row[name]}
    requires = tuple(row["requires"].split())
    has_source, is_yanked = "source" in marks, "yanked" in marks
    package, version, numpy = row["package"], row["version"], row["numpy"]
    marked = has_source, is_yanked, is_listed
    extras = tuple(row["cuda_extras"].split())
    admits = "numpy-2" in row["source"].split()
    return Release(package, version, pythons, requires, numpy, *marked, extras, admits)


@cache
def _pythons(cell: str) -> tuple[str, ...]:
    """Spell out a list such as `2.7 3.5-3.7`."""
    spans = [(span.split("-")[0], span.split("-")[-1]) for span in cell.split()]
    return tuple(
        f"{first[0]}.{minor}"
        for first, last in spans
        for minor in range(int(first[2:]), int(last[2:]) + 1)
    )
