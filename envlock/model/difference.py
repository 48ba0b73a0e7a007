"""A comparison lists the ways in which two setups differ."""

from dataclasses import field
from typing import Any, NamedTuple

from envlock.model.facts import Level
from envlock.model.frozen import frozen
from envlock.model.numerics import Contrast


@frozen
class Difference:
    name: str
    """The name is a fact's, `kernels.BACKEND`, `numerics.FRAMEWORK` or `data.PATH`."""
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
    operations: tuple[tuple[str, float | None], ...] = ()
    """These operations of a framework gave other bits, each by about this share of its result."""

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
    numerics: tuple[Contrast, ...] = ()
    """Both sides have these fingerprints."""
    unpaired_operations: int = 0
    """This many operations could not be compared: one side lacks them, or they do not repeat."""
    unrecorded: tuple[str, ...] = ()
    """One side is an experiment tracker's folder, which does not hold these."""

    @property
    def operations(self) -> int:
        """Count the frameworks' operations that were compared."""
        return sum(contrast.compared for contrast in self.numerics)

    @property
    def same_kernels(self) -> bool | None:
        changed = any(difference.kernels for difference in self.differences)
        return not changed if self.digests else None

    @property
    def same_numerics(self) -> bool | None:
        return not any(each.changed for each in self.numerics) if self.numerics else None

    @property
    def same_bits(self) -> bool | None:
        """Say whether all that was compared, of kernels and of operations, gave the same bits."""
        known = [same for same in (self.same_kernels, self.same_numerics) if same is not None]
        return all(known) if known else None
