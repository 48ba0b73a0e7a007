"""A fingerprint holds the bits that one of the user's frameworks computes on one device."""

from dataclasses import field
from typing import Literal, NamedTuple

from envlock.model.frozen import frozen
from envlock.model.runs import Place

VERSION = 1
"""Fingerprints compare only within one version of the operations."""
NUMPY = "numpy"
RANDOM_NUMBERS = "random numbers"
"""A run on a GPU still draws its first weights and its batches on the CPU."""
AUTOTUNING = "autotuning"
"""This setting is `True` where a framework picks its kernels by timing them."""


@frozen
class Operation:
    name: str
    status: Literal["ok", "unrepeatable", "failed"] = "ok"
    """An operation is unrepeatable if a second process gave other bits."""
    digest: str = ""
    sketch: tuple[float, ...] = ()
    """The sketch is the result's length, then random projections. It is empty if not finite."""
    detail: str = ""


@frozen
class Fingerprint:
    framework: str
    device: int | None = None
    """The device is a position among the job's GPUs, and None is the CPU."""
    version: int = VERSION
    repeated: bool = False
    """A second process ran the operations too."""
    settings: dict[str, str] = field(default_factory=dict)
    operations: tuple[Operation, ...] = ()
    cause: str = ""
    """A fingerprint that is not whole has a `Cause`, which `detail` puts in words."""
    detail: str = ""

    @property
    def place(self) -> Place:
        return Place(self.framework, self.device)

    @property
    def device_name(self) -> str:
        return "the CPU" if self.device is None else f"GPU {self.device}"

    @property
    def label(self) -> str:
        return f"{self.framework} on {self.device_name}"

    @property
    def digests(self) -> dict[str, str]:
        """Give the digest of each operation that can be compared."""
        return {each.name: each.digest for each in self.operations if each.status == "ok"}

    @property
    def unrepeatable(self) -> list[str]:
        return [each.name for each in self.operations if each.status == "unrepeatable"]


class Contrast(NamedTuple):
    """A contrast sets two fingerprints of one framework, device and version side by side."""

    old: Fingerprint
    new: Fingerprint
    compared: int
    changed: dict[str, float | None]
    """These operations differ, each by about this share of its result, if that is known."""
