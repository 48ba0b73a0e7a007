"""These records say what the run's libraries would look for once it starts, and not find."""

from dataclasses import field
from typing import Literal

from envlock.model.frozen import frozen

Part = Literal[
    "C compiler",
    "C++ compiler",
    "Python.h",
    "ninja",
    "Triton",
    "nvcc",
    "ptxas",
    "libdevice",
    "NVVM",
    "cache",
]
Obstacle = Literal["absent", "read-only", "noexec", "full"]
Hardware = Literal["any", "cpu", "gpu", "nvidia"]


@frozen
class Lack:
    """A library that compiles during the run would miss this part."""

    toolchain: str
    part: Part
    place: str
    """The place is the cache's folder, or the names or folders that were searched."""
    obstacle: Obstacle = "absent"
    variables: tuple[str, ...] = ()
    """These variables can choose the part. The first is the one to set."""
    chosen_by: str = ""
    """This one of them is set, and did choose it."""
    hardware: Hardware = "any"
    """The library asks for the part when it compiles for this hardware."""
    is_cached: bool = False
    """The library has earlier results in its cache, and may get by with them."""


@frozen
class RunSetup:
    variables: dict[str, str] = field(default_factory=dict)
    """These variables are set, and are judged although they are no facts. Addresses are hidden."""
    toolchains: tuple[str, ...] = ()
    """These toolchains are installed and switched on, and their parts were looked for."""
    lacks: tuple[Lack, ...] = ()
    unmatched: tuple[str, ...] = ()
    """These variables ask for a network interface that is not there with an address."""
    interfaces: tuple[str, ...] = ()
    """These interfaces have an address. They are listed beside an unmatched variable."""
