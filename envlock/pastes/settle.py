"""One value for each fact, out of all that a text claims."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from envlock.model.facts import Fact
from envlock.model.facts.registry import VERSION
from envlock.model.readings import Provenance, Readings
from envlock.pastes.paste import Claim, Claims, Rank, refines
from envlock.pastes.text import Hit

Cite = Callable[[Hit], Provenance]


def settle(claims: Claims, cite: Cite, remarks: list[str]) -> Readings:
    """Tool output outranks prose, and the first of equals wins; a remark names what lost."""
    readings = Readings()
    for fact in claims:
        others = claims.in_order(fact)
        chosen = claims.best(fact) or others[0]
        readings[fact] = chosen.value
        source = readings.provenance[fact.name] = replace(
            cite(chosen.hit),
            origin="prose" if chosen.rank is Rank.PROSE else "tool",
            precision="prefix" if fact.kind is VERSION else "exact",
        )
        if rival := next((claim for claim in others if _contradicts(claim, chosen)), None):
            remarks.append(_conflict(fact, chosen, source, rival, cite(rival.hit)))
    return readings


def _contradicts(claim: Claim, chosen: Claim) -> bool:
    if claim.rank is Rank.HINT and chosen.rank is not Rank.HINT:
        return False
    same = str(claim.value).lower() == str(chosen.value).lower() or claim.value == chosen.value
    return not (same or refines(chosen.value, claim.value))


def _conflict(
    fact: Fact[Any], chosen: Claim, at: Provenance, rival: Claim, rival_at: Provenance
) -> str:
    why = "the first" if chosen.rank == rival.rank else "the more direct statement"
    return (
        f"{fact.name} is {fact.show(chosen.value)} on line {at.line} and "
        f"{fact.show(rival.value)} on line {rival_at.line}; {why} was taken"
    )
