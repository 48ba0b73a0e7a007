"""What a rule can say: a finding, a thing that is fine, or a thing that it cannot tell."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Literal

Fault = Literal["machine", "setup"]
ANYTHING = ""
EVERYTHING = "*"
"""This is the topic of a cause that can make any part of the machine fail."""


class Severity(str, Enum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"

    @property
    def order(self) -> int:
        return list(Severity).index(self)

    def __str__(self) -> str:
        return self.value


def error_if(condition: object) -> Severity:
    return Severity.ERROR if condition else Severity.WARNING


@dataclass(frozen=True)
class Finding:
    """A claim, its evidence and the fix."""

    id: str
    severity: Severity
    fault: Fault
    summary: str
    evidence: tuple[str, ...] = ()
    fix: str = ""
    where: str = ""
    """The place in the project's files that asked for it."""
    about: str = ANYTHING
    """A topic such as `gpu`, `gpu:3`, `opencl:0` or `file:PATH`. A cause absorbs only the
    symptoms whose topic is its own, lies inside it or holds it."""
    explains: tuple[str, ...] = ()
    """The ids of the symptoms that were folded into it."""


@dataclass(frozen=True)
class FindingKind:
    id: str
    rank: int
    """Lower ranks are likelier to be the root cause."""
    fault: Fault
    meaning: str
    remedy: str
    explains: tuple[str, ...]

    def finding(
        self,
        severity: Severity,
        summary: str,
        *,
        about: str,
        evidence: Iterable[str] = (),
        fix: str = "",
        where: str = "",
        fault: Fault | None = None,
    ) -> Finding:
        return Finding(
            self.id,
            severity,
            fault or self.fault,
            summary,
            tuple(evidence),
            fix or self.remedy,
            where,
            about,
        )


@dataclass(frozen=True)
class StatusLine:
    """Something that was checked and is fine, or with `ran` false, that was left out."""

    subject: str
    text: str
    ran: bool = True
    unless: tuple[FindingKind, ...] = ()
    """It is dropped beside an error or a warning of one of these kinds."""


@dataclass(frozen=True)
class Undetermined:
    """Something needed that is unknown. It makes the verdict `undetermined`."""

    summary: str
    reason: str = ""
    fix: str = ""


Judgement = Finding | StatusLine | Undetermined
