"""Each MATLAB release bundles one CUDA, and supports a range of GPUs."""

from functools import cache
from typing import NamedTuple

from envlock.knowledge.cuda import within
from envlock.knowledge.tables import Row, is_verified, read_table
from envlock.model.values import Release, Version


class Matlab(NamedTuple):
    release: Release
    cuda: Version
    cuda_verified: bool
    oldest_gpu: Version
    oldest_gpu_verified: bool
    newest_gpu: Version | None
    """The limit is a prefix: 8 takes all of 8.x. Newer GPUs run through PTX."""
    ptx_is_opt_in: bool

    def is_newer(self, capability: Version) -> bool:
        return self.newest_gpu is not None and not within(capability, self.newest_gpu)


@cache
def matlabs() -> tuple[Matlab, ...]:
    """Return the releases in the table, from the oldest."""
    return tuple(map(_matlab, read_table("matlab")))


def matlab_of(release: Release) -> Matlab | None:
    return next((matlab for matlab in matlabs() if matlab.release == release), None)


def releases_for(capability: Version) -> list[Release]:
    """Return the releases that have machine code for a GPU."""
    fit = (matlab for matlab in matlabs() if matlab.oldest_gpu <= capability and matlab.newest_gpu)
    return [matlab.release for matlab in fit if not matlab.is_newer(capability)]


def _matlab(row: Row) -> Matlab:
    return Matlab(
        Release.parse(row["release"]),
        Version.parse(row["toolkit"]),
        is_verified(row, "toolkit"),
        Version.parse(row["min_cc"]),
        is_verified(row, "min_cc"),
        Version.parse(row["max_cc"].removesuffix(".x")) if row["max_cc"] else None,
        row["jit_for_newer_gpus"] == "opt-in",
    )
