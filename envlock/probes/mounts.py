"""Linux's mount table says which file system holds a path."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from envlock.probes.machine import Machine


class Mount(NamedTuple):
    point: str
    type: str
    root: str
    """The root is the folder of the file system that is seen at `point`."""
    options: frozenset[str]


def mounts(machine: Machine) -> list[Mount]:
    """List Linux's mounts in order. Reading the table touches none, so a dead one cannot hang."""
    found = []
    for line in (machine.text_or_none("/proc/self/mountinfo") or "").split("\n"):
        head, _, tail = line.partition(" - ")
        place, system = head.split(" "), tail.split(" ")
        if len(place) >= 6 and len(system) >= 3:
            options = frozenset(f"{place[5]},{system[2]}".split(","))
            found.append(Mount(_unescape(place[4]), system[0], _unescape(place[3]), options))
    return found


def mount_of(path: str, table: list[Mount]) -> Mount | None:
    """Return the mount that holds an absolute path without links."""
    holding = [mount for mount in table if PurePosixPath(path).is_relative_to(mount.point)]
    return max(reversed(holding), key=lambda mount: len(mount.point), default=None)


def _unescape(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), text)
