"""A setup is what should be the same on every node. The most typical one is the standard."""

from __future__ import annotations

import hashlib
import pickle
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator

from envlock.model.difference import Difference
from envlock.model.facts import Level
from envlock.model.frozen import frozen
from envlock.model.lock import locked_part
from envlock.model.snapshot import Snapshot
from envlock.rules.analysis.settings import nccl_settings
from envlock.rules.differences import compare

_SHOWN_FIRST = ("gpu.count", "gpu.name", "driver.version")
"""These facts are shown first, since they explain the differences that come with them."""


@frozen
class Setup:
    locked: Snapshot
    libraries: dict[str, str]
    """The run would load these versions of its libraries. Locks hold only a few of them."""
    settings: dict[str, str]
    """These variables take a fast path from NCCL. Locks hold none of them."""

    @staticmethod
    def of(snapshot: Snapshot, opencl: int | None) -> Setup:
        libraries = {
            library.name: str(library.version) if library.path else "absent"
            for library in snapshot.libraries
            if (library.version or not library.path) and not library.from_driver
        }
        return Setup(locked_part(snapshot, opencl), libraries, nccl_settings(snapshot))

    def traits(self) -> list[str]:
        """List all that the setup says, as lines that are equal where two setups agree."""
        locked = self.locked
        parts = enumerate([locked.facts, *locked.gpus, *locked.opencl])
        return [
            *(f"{n} {name} {value}" for n, part in parts for name, value in part.values.items()),
            *(f"{run.backend} {run.device} {run.name} {run.digest}" for run in locked.kernels),
            *(
                f"{each.place} {each.version} {name} {value}"
                for each in locked.numerics
                for name, value in (each.digests | each.settings).items()
            ),
            *map(repr, [*locked.package_sources, *locked.data, *self.libraries.items()]),
            *map(repr, self.settings.items()),
            repr(sorted(locked.facts.complete)),
            repr([sorted(part.provenance.items()) for part in locked.readings]),
        ]

    def differences_from(self, usual: Setup) -> list[Difference]:
        found = [*compare(usual.locked, self.locked).differences, *self._libraries(usual)]
        found += self._settings(usual)
        return sorted(
            found, key=lambda difference: (*_SHOWN_FIRST, difference.name).index(difference.name)
        )

    def _libraries(self, usual: Setup) -> Iterator[Difference]:
        for name, version in sorted(self.libraries.items()):
            if (other := usual.libraries.get(name, version)) != version:
                yield Difference(name, other, version, Level.RESULTS, "another copy is loaded")

    def _settings(self, usual: Setup) -> Iterator[Difference]:
        for name in sorted(self.settings.keys() | usual.settings.keys()):
            old, new = (side.settings.get(name, "absent") for side in (usual, self))
            if old != new:
                why = "the ranks of one job should agree on NCCL's settings"
                yield Difference(f"env.{name}", old, new, Level.EXACT, why)


class Setups:
    """Each distinct setup is kept once, and compressed, since in the worst case all differ."""

    def __init__(self) -> None:
        self._packed: dict[bytes, bytes] = {}

    def add(self, setup: Setup) -> bytes:
        """Store a setup, and return the key that equal setups share."""
        text = "\n".join(sorted(setup.traits()))
        key = hashlib.sha256(text.encode(errors="backslashreplace")).digest()
        if key not in self._packed:
            self._packed[key] = zlib.compress(pickle.dumps(setup), 1)
        return key

    def __getitem__(self, key: bytes) -> Setup:
        setup: Setup = pickle.loads(zlib.decompress(self._packed[key]))
        return setup

    def most_typical(
        self, nodes: Counter[bytes], among: Collection[bytes], merit: Callable[[bytes], int]
    ) -> bytes:
        """Of `among`, return the setup that differs least from all the nodes.

        On a tie, the one with more GPUs wins, and then the one with more `merit`.
        """
        votes: Counter[str] = Counter()
        for key, count in nodes.items():
            votes.update(dict.fromkeys(self[key].traits(), count))
        total = nodes.total()

        def score(key: bytes) -> tuple[int, int, int]:
            setup = self[key]
            agreement = sum(2 * votes[trait] - total for trait in set(setup.traits()))
            return agreement, len(setup.locked.gpus), merit(key)

        return max(among, key=score)
