"""A result is the judgement of one machine."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from envlock.model import codec
from envlock.model.findings import Finding, Severity, StatusLine, Undetermined
from envlock.model.privacy import mask_for, masked, only_stack, without_package_sources
from envlock.model.run import Answer
from envlock.model.snapshot import Snapshot
from envlock.model.values import count_of

FORMAT = "envlock-result"
VERSION = 1
FLEET_FORMAT = "envlock-fleet"
"""The document that holds the results of many machines has this format."""
QUOTED_VERDICT = "envlock-verdict"
"""A pasted line in which envlock did not pass the machine has this signature."""

Verdict = Literal["pass", "rejected", "undetermined"]
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "rejected": 1, "undetermined": 3}


class Change(NamedTuple):
    """These lines go from a file, and these come, in its own format."""

    file: str
    remove: tuple[str, ...] = ()
    add: tuple[str, ...] = ()


class Proposal(NamedTuple):
    """A proposal is a stack that fits every machine that was judged."""

    packages: dict[str, str]
    python: str
    """All of the packages have wheels for the Pythons of this specifier."""
    command: str
    changes: tuple[Change, ...] = ()
    notes: tuple[str, ...] = ()


class Fit(NamedTuple):
    """`envlock fit` adds these to its result."""

    files: tuple[str, ...]
    machines: dict[str, Verdict]
    proposals: tuple[Proposal, ...]

    def to_dict(self) -> dict[str, Any]:
        machines = [{"name": name, "verdict": verdict} for name, verdict in self.machines.items()]
        return {**codec.encode(self), "machines": machines}


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    findings: tuple[Finding, ...]
    """Findings are sorted by severity, with the likeliest root cause first."""
    snapshot: Snapshot = field(repr=False)
    checked: tuple[StatusLine, ...] = field(default=(), repr=False)
    gaps: tuple[Undetermined, ...] = ()
    named: frozenset[str] = field(default=frozenset(), repr=False)
    """The project names these facts."""
    fit: Fit | None = field(default=None, repr=False)
    machine: str | None = field(default=None, repr=False)
    """The snapshot was compared with this named machine of the lock."""
    answer: Answer | None = field(default=None, repr=False)
    """The snapshot is a run's record, and this is what explains its end."""

    @property
    def ok(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.ok

    def count(self, severity: Severity) -> int:
        return sum(finding.severity is severity for finding in self.findings)

    @property
    def tally(self) -> str:
        """Count the findings, as in `1 error, 2 warnings`."""
        counts = [(self.count(severity), severity.value) for severity in Severity]
        parts = [count_of(count, noun) for count, noun in counts if count]
        return ", ".join([*parts, f"{len(self.gaps)} unknown"] if self.gaps else parts)

    @property
    def causes(self) -> tuple[str, ...]:
        """Say in a line each what keeps the verdict from a pass."""
        if self.verdict != "rejected":
            return tuple(f"unknown: {gap.summary}" for gap in self.gaps)
        gravest = (each for each in self.findings if each.severity is self.findings[0].severity)
        return tuple(f"{each.severity}[{each.id}]: {each.summary}" for each in gravest)

    def to_dict(self, *, all_packages: bool = False) -> dict[str, Any]:
        """Return the JSON document, which is safe to share."""
        snapshot = self.snapshot if all_packages else only_stack(self.snapshot, self.named)
        document = {
            "format": FORMAT,
            "version": VERSION,
            "verdict": self.verdict,
            **({"blame": self.answer.blame, "answer": self.answer.text} if self.answer else {}),
            "findings": [finding_as_dict(finding) for finding in self.findings],
            "undetermined": codec.encode(self.gaps),
            "checked": [{"subject": c.subject, "text": c.text, "ran": c.ran} for c in self.checked],
            **(self.fit.to_dict() if self.fit else {}),
            **({"machine": self.machine} if self.machine else {}),
            "snapshot": without_package_sources(snapshot).to_dict(),
        }
        shared: dict[str, Any] = masked(document, mask_for(self.snapshot))
        return shared


def finding_as_dict(finding: Finding) -> dict[str, Any]:
    plain: dict[str, Any] = codec.encode(finding)
    del plain["about"], plain["variant"], plain["formerly"]
    return plain | {"severity": finding.severity.value}


class Rejected(Exception):
    """The verdict was not a pass. `result` holds the findings."""

    def __init__(self, result: Result, message: str = "") -> None:
        super().__init__(result, message)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[1] or self.result.verdict)
