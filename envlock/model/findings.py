"""A rule yields findings, status lines, and what it cannot determine."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple

from envlock.model.frozen import frozen
from envlock.model.script import Use

Fault = Literal["machine", "setup"]
ANYTHING = ""
EVERYTHING = "*"
"""A cause that can make any part of the machine fail has this topic."""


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


def severity_for(use: Use, *, proven: bool = True) -> Severity:
    """A fault is an error in what the run uses, a warning in what it may use, and else a note."""
    return Severity.NOTE if use == "unused" else error_if(proven and use == "used")


@dataclass(frozen=True)
class Finding:
    """A finding is a claim, its evidence and the fix."""

    id: str
    severity: Severity
    fault: Fault
    summary: str
    evidence: tuple[str, ...] = ()
    fix: str = ""
    where: str = ""
    """This place in the project's files asked for what is lacking."""
    about: str = ANYTHING
    """The topic reads `gpu`, `gpu:3`, `opencl:0` or `file:PATH`. A cause absorbs only the symptoms
    whose topic is its own, lies inside it or holds it."""
    explains: tuple[str, ...] = ()
    """The symptoms with these ids were folded into the finding."""
    variant: str = field(default="", repr=False)
    """The variant tells apart findings of one id and topic, whatever their words and figures."""
    formerly: str = field(default="", repr=False)
    """A release gave this case another id, and ignoring that one still ignores it."""


class FindingKind(NamedTuple):
    id: str
    rank: int
    """Lower ranks are likelier to be the root cause."""
    fault: Fault
    meaning: str
    confirm: str
    """These commands, for Linux, show the fault. Words in capitals are for the user to fill in."""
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
        variant: object = "",
        formerly: str = "",
    ) -> Finding:
        fault, fix, lines = fault or self.fault, fix or self.remedy, tuple(evidence)
        return Finding(
            self.id, severity, fault, summary, lines, fix, where, about, (), str(variant), formerly
        )


def is_machine_fault(finding: Finding) -> bool:
    """Say whether a finding breaks the machine for any project. A busy GPU does not."""
    return finding.severity is Severity.ERROR and finding.fault == "machine"


@frozen
class StatusLine:
    """A status line names what was checked and is fine, or with `ran` false, what was left out."""

    subject: str
    text: str
    ran: bool = True
    unless: tuple[FindingKind, ...] = ()
    """The line is dropped beside an error or a warning of one of these kinds."""


@frozen
class Undetermined:
    """Something that is needed is unknown, which makes the verdict `undetermined`."""

    summary: str
    reason: str = ""
    fix: str = ""


Judgement = Finding | StatusLine | Undetermined
