"""Each generation of NVIDIA's tensor cores has these number formats, through these instructions."""

import re
from typing import NamedTuple

from envlock.model.facts.gpu import GPU_COMPUTE_CAPABILITY, GPU_NAME
from envlock.model.readings import Readings

_NONE_IN_TURING = re.compile(
    r"""(?x) GTX\ 16 | \bMX\ ?\d | CMP\ 30HX   # TU116 and TU117, in consumers' cards
           | \bT\d{3,4}\b                      # and in workstations', from T400 to T2000"""
)


class Instruction(NamedTuple):
    """An `mma.sync` adds an m x k matrix times a k x n matrix to an m x n matrix."""

    format: str
    m: int
    n: int
    k: int
    target: int
    """PTX has it from this architecture on: 80 is sm_80."""
    version: str
    """This version of PTX brought it."""

    @property
    def shape(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"


INSTRUCTIONS = (
    Instruction("f16", 16, 8, 16, 80, "7.0"),
    Instruction("f16", 16, 8, 8, 75, "6.5"),
    Instruction("f16", 8, 8, 4, 70, "6.4"),
    Instruction("bf16", 16, 8, 16, 80, "7.0"),
    Instruction("tf32", 16, 8, 8, 80, "7.0"),
    Instruction("f64", 8, 8, 4, 80, "7.0"),
    Instruction("int8", 16, 8, 32, 80, "7.0"),
    Instruction("int8", 8, 8, 16, 75, "6.5"),
    Instruction("e4m3", 16, 8, 32, 89, "8.4"),
    Instruction("e5m2", 16, 8, 32, 89, "8.4"),
)
"""The rows follow the notes on `mma` in the PTX ISA. A format's newest instruction comes first."""
FORMATS = tuple(dict.fromkeys(instruction.format for instruction in INSTRUCTIONS))


def instructions_of(gpu: Readings) -> dict[str, Instruction]:
    """Return the newest instruction for each format that a GPU's tensor cores have."""
    if (capability := gpu.get(GPU_COMPUTE_CAPABILITY)) is None:
        return {}
    architecture = 10 * capability.major + capability.minor
    if architecture == 75 and _NONE_IN_TURING.search(gpu.get(GPU_NAME) or ""):
        return {}
    newest: dict[str, Instruction] = {}
    for instruction in INSTRUCTIONS:
        if instruction.target <= architecture:
            newest.setdefault(instruction.format, instruction)
    return newest
