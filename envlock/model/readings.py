"""`Readings` holds the facts of one host or one device, each with its origin and precision."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar, get_args

from envlock.model.facts import Fact, Reading, lookup
from envlock.model.facts.env import LATER_NUMERIC, RECORDED
from envlock.model.facts.python import in_stack
from envlock.model.frozen import frozen
from envlock.model.values import UNKNOWN, Unknown

T = TypeVar("T")

ALL_PACKAGES = "packages"
STACK_PACKAGES = "stack-packages"
VARIABLES = "variables"
MORE_VARIABLES = "more-variables"
PACKAGE_SOURCES = "origins"
IMPORT_PATH = "import-path"
"""Packages were read as Python would find them. The first release of envlock overlooks eggs and
some folders, and believes any metadata, so its snapshots and locks lack this."""
ABSENT = "absent"


Origin = Literal["probed", "tool", "prose", "planned"]
"""A fact was probed by envlock, printed by a tool, stated by a person, or planned by a project."""
ORIGINS: tuple[Origin, ...] = get_args(Origin)
"""The most trusted origin comes first."""
Precision = Literal["exact", "prefix", "at-most"]
"""A `prefix` is a version that may be cut short, as 8.9 for 8.9.2. A count that is `at-most` is
the machine's, and the job may get fewer."""


@frozen
class Provenance:
    """A fact that envlock did not probe, or that its first release reads otherwise, has this
    record. The defaults suit files without them."""

    line: int = 0
    """The fact stood on this line of a text. A lock keeps no line, and gives 0."""
    text: str = ""
    origin: Origin = "tool"
    precision: Precision = "prefix"
    formerly: str = ""
    """The first release gives a package this version instead, or `absent`."""


_PROBED = Provenance(origin="probed", precision="exact")


@dataclass
class Readings:
    values: dict[str, Any] = field(default_factory=dict)
    """Each name has a value, None for absent, or an `Unknown`. A newer release's facts stay raw."""
    provenance: dict[str, Provenance] = field(default_factory=dict)
    complete: set[str] = field(default_factory=set)
    """These families are listed in full, so a member that is left out is absent."""

    @classmethod
    def of(cls, readings: Iterable[Reading]) -> Readings:
        return cls(dict(readings))

    def __getitem__(self, fact: Fact[T]) -> T | Unknown | None:
        if fact.name in self.values:
            value: T | Unknown | None = self.values[fact.name]
            return value
        return None if self._is_listed(fact.name) else UNKNOWN

    def __setitem__(self, fact: Fact[T], value: T | Unknown | None) -> None:
        self.values[fact.name] = value

    def get(self, fact: Fact[T]) -> T | None:
        """Return the value, for code that treats absent and unknown alike."""
        value = self.values.get(fact.name)
        return None if isinstance(value, Unknown) else value

    def origin(self, fact: Fact[Any]) -> Origin | None:
        """Say how a fact was learned. An unknown fact has no origin."""
        is_unknown = isinstance(self[fact], Unknown)
        return None if is_unknown else self.provenance.get(fact.name, _PROBED).origin

    def precision(self, fact: Fact[Any]) -> Precision:
        return self.provenance.get(fact.name, _PROBED).precision

    def formerly(self, name: str) -> str:
        return self.provenance.get(name, _PROBED).formerly

    def set_formerly(self, name: str, version: str) -> None:
        self.provenance[name] = replace(self.provenance.get(name, _PROBED), formerly=version)

    @property
    def is_probed(self) -> bool:
        """Say whether envlock probed any of these facts, as it does for a device that it lists."""
        return any(self.provenance.get(name, _PROBED).origin == "probed" for name in self.values)

    def update(self, readings: Iterable[Reading]) -> None:
        self.values.update(readings)

    def merge(self, other: Readings) -> None:
        """Take each fact of `other`, unless it is known here and the other's is less trusted."""
        for name, value in list(other.values.items()):
            if self._distrust(name) >= other._distrust(name):
                self.values[name] = value
                self.provenance.pop(name, None)
                if name in other.provenance:
                    self.provenance[name] = other.provenance[name]
        self.complete |= other.complete

    def items(self) -> Iterator[tuple[Fact[Any], Any]]:
        for name, value in self.values.items():
            if (fact := lookup(name)) is not None:
                yield fact, value

    def encode(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Return the plain values, and the reasons for what is unknown."""
        plain, unknown = {}, {}
        for name, value in sorted(self.values.items()):
            if isinstance(value, Unknown):
                unknown[name] = value.reason
            else:
                fact = lookup(name)
                plain[name] = value if value is None or fact is None else fact.kind.write(value)
        return plain, unknown

    @classmethod
    def decode(cls, plain: Mapping[str, Any], unknown: Mapping[str, str]) -> Readings:
        values: dict[str, Any] = {name: Unknown(reason) for name, reason in unknown.items()}
        for name, raw in plain.items():
            fact = lookup(name)
            try:
                value = raw if raw is None or fact is None else fact.kind.read(raw)
            except ValueError as error:
                raise ValueError(f"`{name}`: {error}") from None
            values[name if fact is None else fact.name] = value
        return cls(values)

    def _distrust(self, name: str) -> int:
        if name not in self.values:
            return 0 if self._is_listed(name) else len(ORIGINS) + 1
        if isinstance(self.values[name], Unknown):
            return len(ORIGINS)
        return ORIGINS.index(self.provenance.get(name, _PROBED).origin)

    def _is_listed(self, name: str) -> bool:
        family, _, member = name.partition(".")
        if family == "package":
            whole = ALL_PACKAGES in self.complete
            return whole or (STACK_PACKAGES in self.complete and in_stack(member))
        if family != "env" or member not in RECORDED:
            return False
        return (MORE_VARIABLES if member in LATER_NUMERIC else VARIABLES) in self.complete
