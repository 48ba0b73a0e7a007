"""Linux control groups, of either version, put limits on this process."""

import math
from collections.abc import Iterator
from pathlib import PurePosixPath

from envlock.probes.machine import Machine, mounts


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
            for line in (self._machine.text_or_none(f"{folder}/memory.stat") or "").splitlines():
                name, _, value = line.partition(" ")
                if name == "hierarchical_memory_limit" and value.isdecimal():
                    yield int(value)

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
