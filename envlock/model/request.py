"""A request tells the probes what to look at."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal

from envlock.model.errors import InputError
from envlock.model.frozen import frozen
from envlock.model.matrix import BinaryNeed, DataNeed
from envlock.model.numerics import Fingerprint
from envlock.model.projects import Project
from envlock.model.script import Entry

Depth = Literal["facts", "kernels", "full"]
DEFAULT_TIMEOUTS: dict[Depth, float] = {"facts": 45, "kernels": 45, "full": 600}
"""Timeouts are in seconds. Slurm kills a health check at 60."""


@frozen
class DeviceChoice:
    """A job that `--device` does not narrow gets every GPU and the default OpenCL device."""

    cuda: tuple[int, ...] | None = None
    """GPUs are numbered as the job would count them, after CUDA_VISIBLE_DEVICES."""
    opencl: str | None = None
    """An OpenCL device is named `PLATFORM.DEVICE`, as in `0.1`."""

    @staticmethod
    def parse(text: str) -> DeviceChoice:
        plain = text.lower().replace(" ", "")
        if found := re.fullmatch(r"cuda:(\d{1,4}(?:,\d{1,4})*)", plain, re.ASCII):
            return DeviceChoice(cuda=tuple(dict.fromkeys(map(int, found[1].split(",")))))
        if found := re.fullmatch(r"opencl:(\d{1,4})\.(\d{1,4})", plain, re.ASCII):
            return DeviceChoice(opencl=f"{int(found[1])}.{int(found[2])}")
        fix = "write cuda:0, cuda:0,1 or opencl:PLATFORM.DEVICE, as in opencl:0.0"
        raise InputError(f"`{text}` does not name a device", where="--device", fix=fix)


@frozen
class Request:
    depth: Depth = "kernels"
    timeout: float = DEFAULT_TIMEOUTS["kernels"]
    python: str | None = None
    device: DeviceChoice = DeviceChoice()
    skip: frozenset[str] = frozenset()
    """The subjects that can be skipped are `gpu` and `data`."""
    root: Path = Path()
    """The paths of `binaries` and `data` start from this folder."""
    facts: frozenset[str] = frozenset()
    """A package's absence, or whether a variable is set, is recorded only if it is named here."""
    binaries: tuple[BinaryNeed, ...] = ()
    data: tuple[DataNeed, ...] = ()
    uses_opencl: bool = False
    """The job uses OpenCL, so a card's OpenCL device is tested even where CUDA has tested it."""
    entry: Entry | None = None
    projects: tuple[Project, ...] = ()
    """The run lies in these projects, one for each of its managers."""
    is_for_plan: bool = False
    """A planned stack will replace the installed one, so only the machine and Python matter."""
    is_bare: bool = False
    """envlock has none of its compiled libraries, as in the reporter."""
    repeats: bool = False
    """The fingerprints will be compared later, so a second process must show which bits repeat."""
    locked_numerics: tuple[Fingerprint, ...] = ()
    """A fingerprint that contradicts these is repeated in any case."""
