"""One way in which two setups differ."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from envlock.model.facts import Level


@dataclass(frozen=True)
class Difference:
    name: str
    """A fact, `kernels.BACKEND` or `data.PATH`."""
    old: str
    new: str | None
    """None where the new side does not know, which is no difference."""
    level: Level
    why: str
    devices: str = ""
    """It reads `GPU 0, 1`, and is empty for the host."""
    values: tuple[Any, Any] = field(default=(None, None), compare=False)
    """A fact has its old and new values here, which `old` and `new` only show."""
    kernels: tuple[str, ...] = ()
    """These kernels gave other bits."""

    @property
    def subject(self) -> str:
        return f"{self.name} on {self.devices}" if self.devices else self.name


@dataclass(frozen=True)
class Comparison:
    differences: tuple[Difference, ...]
    """The gravest first."""
    unknown: tuple[Difference, ...]
    """What the old side states and the new side does not know."""
    digests: int
    """How many kernel digests both sides have."""
    sampled: tuple[str, ...] = ()
    """The paths of data that shows no change, and of which only a part was compared."""
    unpaired: int = 0
    """This many kernel digests are on one side only."""

    @property
    def same_bits(self) -> bool | None:
        changed = any(difference.kernels for difference in self.differences)
        return not changed if self.digests else None
