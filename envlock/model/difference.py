"""A comparison lists the ways in which two setups differ."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from envlock.model.facts import Level


@dataclass(frozen=True)
class Difference:
    name: str
    """The name is a fact's, `kernels.BACKEND` or `data.PATH`."""
    old: str
    new: str | None
    """The new value is None where that side does not know it, which is no difference."""
    level: Level
    why: str
    devices: str = ""
    """The devices read `GPU 0, 1`, and are empty for the host."""
    values: tuple[Any, Any] = field(default=(None, None), compare=False)
    """A fact has its old and new values here, which `old` and `new` only show."""
    kernels: tuple[str, ...] = ()
    """These kernels gave other bits."""

    @property
    def subject(self) -> str:
        return f"{self.name} on {self.devices}" if self.devices else self.name


class Comparison(NamedTuple):
    differences: tuple[Difference, ...]
    """The gravest difference comes first."""
    unknown: tuple[Difference, ...]
    """The old side states these, and the new side does not know them."""
    digests: int
    """Both sides have this many kernel digests."""
    sampled: tuple[str, ...] = ()
    """The data at these paths shows no change, and only a part of it was compared."""
    unpaired: int = 0
    """This many kernel digests are on one side only."""

    @property
    def same_bits(self) -> bool | None:
        changed = any(difference.kernels for difference in self.differences)
        return not changed if self.digests else None
