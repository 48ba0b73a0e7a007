"""Readers record claims about a text, and the best claim becomes each fact's value.

Tool output outranks package lists, which outrank prose. Of two equally trusted lines that disagree,
the first is taken, and the output says so.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

from envlock.model.binaries import Binary
from envlock.model.facts import Fact
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.facts.registry import VERSION
from envlock.model.frozen import frozen
from envlock.model.readings import Precision, Provenance, Readings
from envlock.model.values import Version
from envlock.pastes.text import Hit, Text

Cite = Callable[[Hit], Provenance]


class Rank(IntEnum):
    """A rank says how far a claim is trusted. The lowest number wins."""

    TOOL = 0
    LIST = 1
    """A package list, or a log's aside, may be about another environment."""
    PROSE = 2
    HINT = 3
    """A hint is indirect, such as part of a file's name."""


@frozen
class Claim:
    value: Any
    hit: Hit
    rank: Rank
    is_machines: bool = False
    """The claim counts the machine's GPUs, of which the job may get fewer."""


class Claims(dict[Fact[Any], list[Claim]]):
    """The table holds all that the text says of one host or one device."""

    def add(self, fact: Fact[Any], raw: Any, hit: Hit, rank: Rank = Rank.TOOL) -> None:
        """Record a claim. None means absent, and a value not of the fact's kind is ignored."""
        if raw == "":
            return
        try:
            value = None if raw is None else fact.kind.read(raw)
        except ValueError:
            return
        if fact.choices and isinstance(value, str):
            value = value.lower()
        self.setdefault(fact, []).append(Claim(value, hit, rank))

    def add_text(self, fact: Fact[str], text: str, hit: Hit) -> None:
        """Record a variable's value, which may be empty."""
        self.setdefault(fact, []).append(Claim(text, hit, Rank.TOOL))

    def add_machine_count(self, count: int, hit: Hit, rank: Rank) -> None:
        self.setdefault(GPU_COUNT, []).append(Claim(count, hit, rank, is_machines=True))

    def best(self, fact: Fact[Any]) -> Claim | None:
        """Return the first of the most trusted claims, or a later one that refines it."""
        chosen = None
        for claim in self.in_order(fact):
            if chosen is None or refines(claim.value, chosen.value):
                chosen = claim
        return chosen

    def in_order(self, fact: Fact[Any]) -> list[Claim]:
        return sorted(self.get(fact, ()), key=lambda claim: (claim.rank, claim.hit.start))

    def value(self, fact: Fact[Any]) -> Any:
        claim = self.best(fact)
        return claim.value if claim else None


@dataclass
class GpuList:
    """A list holds the GPUs that one tool, or one sentence, names."""

    devices: list[Claims] = field(default_factory=list)
    whole: Hit | None = None
    """The text shows here that there are no others."""
    is_machines: bool = False
    """nvidia-smi and people list the machine; a framework lists what the job can see."""


class Paste:
    def __init__(self, raw: str) -> None:
        self.text = Text(raw)
        self.host = Claims()
        self.gpu_lists: list[GpuList] = []
        self.opencl: list[Claims] = []
        self.binaries: list[Binary] = []
        self._taken: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def find(self, cues: str, pattern: str, *, wrapped: bool = False) -> list[Hit]:
        """Return the matches of a tool's output, and keep them from being read as prose."""
        hits = (self.text.find_wrapped if wrapped else self.text.find)(cues, pattern)
        for hit in hits:
            self.take(hit.start, hit.end)
        return hits

    def exclude_from_prose(self, cues: str, pattern: str) -> None:
        """Pass over output that states nothing of the machine, though as prose it would."""
        self.find(cues, pattern)

    def state(
        self,
        cues: str,
        pattern: str,
        *facts: Fact[Any],
        rank: Rank = Rank.TOOL,
        wrapped: bool = False,
        convert: Callable[[str], Any] = str,
    ) -> None:
        """Claim the pattern's groups as the values of the host's `facts`."""
        for hit in self.find(cues, pattern, wrapped=wrapped):
            for group, fact in enumerate(facts, 1):
                self.host.add(fact, hit[group] and convert(hit[group]), hit, rank)

    def take(self, start: int, end: int) -> None:
        """Mark a span as a program's output, so that it is not read as prose."""
        position = start
        while position < end:
            line_start, line_end = self.text.line_span(position)
            self._taken[line_start].append((start, end))
            position = line_end + 1

    def is_taken(self, hit: Hit) -> bool:
        spans = self._taken.get(self.text.line_span(hit.start)[0], ())
        return any(start < hit.end and hit.start < end for start, end in spans)


def refines(value: Any, coarse: Any) -> bool:
    """Say whether a version adds detail, as 11.0.221 does to 11.0, or 2.1+cu121 to 2.1."""
    if not (isinstance(value, Version) and isinstance(coarse, Version)):
        return False
    if value.parts == coarse.parts:
        return value.suffix != coarse.suffix and value.suffix.startswith(coarse.suffix)
    return not coarse.suffix and value.parts[: len(coarse.parts)] == coarse.parts


def resolve(claims: Claims, cite: Cite, remarks: list[str]) -> Readings:
    """Pick each fact's best claim, and add a remark where another claim contradicts it."""
    readings = Readings()
    # A fact that is derived from another cites the same words, and so shares its origin.
    prose = {claim.hit for own in claims.values() for claim in own if claim.rank is Rank.PROSE}
    for fact in claims:
        others = claims.in_order(fact)
        chosen = claims.best(fact) or others[0]
        readings[fact] = chosen.value
        precision: Precision = "prefix" if fact.kind is VERSION else "exact"
        source = readings.provenance[fact.name] = replace(
            cite(chosen.hit),
            origin="prose" if chosen.hit in prose else "tool",
            precision="at-most" if chosen.is_machines else precision,
        )
        if rival := next((claim for claim in others if _contradicts(claim, chosen)), None):
            why = "the first" if chosen.rank == rival.rank else "the more direct statement"
            remarks.append(
                f"{fact.name} is {fact.show(chosen.value)} on line {source.line} and "
                f"{fact.show(rival.value)} on line {cite(rival.hit).line}; {why} was taken"
            )
    return readings


def _contradicts(claim: Claim, chosen: Claim) -> bool:
    if claim.rank is Rank.HINT and chosen.rank is not Rank.HINT:
        return False
    same = str(claim.value).lower() == str(chosen.value).lower() or claim.value == chosen.value
    return not (same or refines(chosen.value, claim.value))
