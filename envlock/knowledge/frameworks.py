"""What the frameworks' own published builds were made with."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from envlock.knowledge.tables import Row, is_verified, read_table, version_in
from envlock.model.values import Version

LAST_TENSORFLOW_FOR_WINDOWS_GPUS = Version.parse("2.10")


@dataclass(frozen=True)
class Wheel:
    """One published CUDA build of a framework."""

    version: Version
    cuda: Version
    cudnn: Version | None
    archs: tuple[str, ...] = ()
    verified: bool = False
    """A source gives `archs`, and says whether there is any PTX."""


@cache
def torch_wheels() -> tuple[Wheel, ...]:
    """For Linux on x86_64, from the oldest."""
    return tuple(map(_torch_wheel, read_table("pytorch")))


def torch_wheel(version: Version, cuda: Version) -> Wheel | None:
    wanted = (version.first(2), cuda.first(2))
    return next((wheel for wheel in torch_wheels() if (wheel.version, wheel.cuda) == wanted), None)


@cache
def tensorflow_wheels() -> tuple[Wheel, ...]:
    """From the oldest."""
    return tuple(
        Wheel(
            Version.parse(row["tensorflow"]), Version.parse(row["cuda"]), version_in(row, "cudnn")
        )
        for row in read_table("tensorflow")
    )


def tensorflow_wheel(version: Version) -> Wheel | None:
    return next((wheel for wheel in tensorflow_wheels() if wheel.version == version.first(2)), None)


def jax_wheels(version: Version) -> list[Wheel]:
    """A release's builds, from the oldest CUDA. `cudnn` is the oldest that each takes."""
    return [
        Wheel(version, Version.parse(row["cuda_major"]), version_in(row, "cudnn_min"))
        for row in read_table("jax")
        if Version.parse(row["jax_from"]) <= version <= Version.parse(row["jax_to"])
    ]


def _torch_wheel(row: Row) -> Wheel:
    sass = [f"sm_{number}" for number in row["sass"].split()]
    ptx = [f"compute_{number}" for number in row["ptx"].split() if number != "none"]
    verified = is_verified(row, "sass") and bool(row["ptx"])
    version, cuda = Version.parse(row["torch"]), Version.parse(row["cuda"])
    return Wheel(version, cuda, version_in(row, "cudnn"), (*sass, *ptx), verified)
