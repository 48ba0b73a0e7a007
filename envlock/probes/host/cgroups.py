"""Linux control groups, of either version, put limits on this process."""

import math
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from envlock.probes.machine import Machine
from envlock.probes.mounts import mounts

_NO_LIMIT = 2**60
"""Version 1 states a number above this for a group without a limit."""


class MemoryEvents(NamedTuple):
    kills: int
    """The kernel has killed this many of the group's processes, for any want of memory."""
    hits: dict[int, int]
    """Each limit, in bytes, has been reached this many times."""

    def since(self, earlier: "MemoryEvents") -> tuple[int, int | None]:
        """Count the later kills, and give the least limit that was reached meanwhile."""
        reached = [limit for limit, n in self.hits.items() if n > earlier.hits.get(limit, 0)]
        kills = max(0, self.kills - earlier.kills)
        return kills, min(reached, default=None) if kills else None


class Cgroups:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._mounts = [mount for mount in mounts(machine) if mount.type in ("cgroup", "cgroup2")]
        lines = (machine.text_or_none("/proc/self/cgroup") or "").splitlines()
        rows = (line.split(":", 2) for line in lines if line.count(":") >= 2)
        # Version 2 is listed with no controller's name.
        self._groups = {name: path for _, names, path in rows for name in names.split(",")}

    def memory_limits(self) -> Iterator[int]:
        for folder in self._folders("memory"):
            for name in ("memory.max", "memory.limit_in_bytes"):
                yield from self._numbers(folder / name)
            # Version 1 also states the least limit above, which a container cannot see.
            yield from self._counters(folder / "memory.stat", "hierarchical_memory_limit")

    def memory_events(self) -> MemoryEvents:
        kills: list[int] = []
        hits: dict[int, int] = {}
        for folder in self._folders("memory"):
            for name in ("memory.events", "memory.oom_control"):
                kills += self._counters(folder / name, "oom_kill")
            counts = self._counters(folder / "memory.events", "oom")
            for name in ("memory.failcnt", "memory.memsw.failcnt"):
                counts += self._numbers(folder / name)
            for name in ("memory.max", "memory.limit_in_bytes"):
                for limit in self._numbers(folder / name):
                    if limit < _NO_LIMIT:
                        hits[limit] = hits.get(limit, 0) + sum(counts)
        # The groups above the nearest also count the kills of other jobs.
        return MemoryEvents(kills[0] if kills else 0, hits)

    def cpu_limits(self) -> Iterator[int]:
        for folder in self._folders("cpu"):
            names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            numbers = [number for name in names for number in self._numbers(folder / name)]
            # With no quota (`max` or -1), only the period is a number.
            if len(numbers) == 2 and all(numbers):
                yield math.ceil(numbers[0] / numbers[1])

    def _numbers(self, path: PurePosixPath) -> list[int]:
        words = (self._machine.text_or_none(str(path)) or "").split()
        return [int(word) for word in words if word.isdecimal()]

    def _counters(self, path: PurePosixPath, name: str) -> list[int]:
        lines = (self._machine.text_or_none(str(path)) or "").splitlines()
        rows = (line.partition(" ") for line in lines)
        return [int(value) for key, _, value in rows if key == name and value.isdecimal()]

    def _folders(self, controller: str) -> Iterator[PurePosixPath]:
        """Yield the process's own group and those above it, since any can hold the limit."""
        for mount in self._mounts:
            key = "" if mount.type == "cgroup2" else controller
            if key not in self._groups or (key and key not in mount.options):
                continue
            group, top = PurePosixPath(self._groups[key]), PurePosixPath(mount.point)
            inside = group.is_relative_to(mount.root) and ".." not in group.parts
            below = group.relative_to(mount.root) if inside else PurePosixPath()
            yield from (top / level for level in (below, *below.parents))
