"""A fix wants a requirement, and the snapshot says how its package was installed."""

from __future__ import annotations

import re
from contextlib import suppress

from envlock.model.facts import python as facts
from envlock.model.frozen import frozen
from envlock.model.installs import PackageSource, own_index
from envlock.model.pep440 import allows, exact_version
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version

_REQUIREMENT = re.compile(
    r"""(?x) (?P<name>[A-Za-z0-9][\w.-]*) \s*
    (?P<extras>\[[^]]*\])? \s*         # jax[cuda12]
    (?P<specifier>[<>=!~][^;@]*)?      # >=2,<3"""
)


@frozen
class Wanted:
    """A requirement has these parts. Anything else that pip takes has only its text."""

    text: str
    name: str = ""
    extras: str = ""
    specifier: str = ""

    @staticmethod
    def parse(text: str) -> Wanted:
        found = _REQUIREMENT.fullmatch(text)
        if found is None or text.endswith((".whl", ".tar.gz", ".zip")):
            return Wanted(text)
        name, extras, specifier = found.groups("")
        return Wanted(text, facts.package_name(name), extras, specifier.replace(" ", ""))

    @property
    def exactly(self) -> Version | None:
        with suppress(ValueError):
            return Version.parse(exact_version(self.specifier))
        return None

    def takes(self, version: Version | str) -> bool:
        return allows(self.specifier, version)


def source_of(snapshot: Snapshot, name: str) -> PackageSource | None:
    return next((source for source in snapshot.package_sources if source.package == name), None)


def conda_spec(wanted: Wanted, source: PackageSource) -> str:
    channel = source.channel_prefix
    return channel + (source.name or wanted.name) + re.sub(r"\+[\w.]+", "", wanted.specifier)


def is_condas(snapshot: Snapshot, name: str) -> bool:
    source = source_of(snapshot, name)
    return source is not None and source.kind == "conda"


def version_of(snapshot: Snapshot, name: str) -> Version | None:
    return snapshot.get(facts.package(name)) if name else None


def index_for(snapshot: Snapshot, wanted: Wanted) -> str | None:
    """Return the index for the build that is asked for, or else for the kind that is installed."""
    versions = (wanted.exactly, version_of(snapshot, "torch"), version_of(snapshot, wanted.name))
    return next(filter(None, (own_index(wanted.name, each) for each in versions if each)), None)
