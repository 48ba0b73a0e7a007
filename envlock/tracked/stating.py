"""A tracker's values become facts, each of which names the file that it came from."""

from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

from envlock.model.facts import Fact
from envlock.model.frozen import frozen
from envlock.model.readings import Precision, Provenance, Readings
from envlock.model.values import Unknown


@frozen
class Stating:
    """One file states facts of the host, or of one device."""

    readings: Readings
    file: str

    def value(self, fact: Fact[Any], raw: object, precision: Precision = "exact") -> None:
        """Record a value. One that is missing, empty or not of the fact's kind stays unknown."""
        if raw not in (None, ""):
            with suppress(ValueError):
                self._set(fact, fact.kind.read(raw), precision)

    def absent(self, *facts: Fact[Any]) -> None:
        for fact in facts:
            self._set(fact, None, "exact")

    def unknown(self, fact: Fact[Any], reason: str) -> None:
        self._set(fact, Unknown(reason), "exact")

    def _set(self, fact: Fact[Any], value: object, precision: Precision) -> None:
        self.readings[fact] = value
        self.readings.provenance[fact.name] = Provenance(0, self.file, "tool", precision)


def utc_time(seconds: float | None) -> str | None:
    """Write seconds since 1970 as a run record does."""
    if seconds is not None:
        with suppress(OverflowError, OSError, ValueError):
            return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    return None
