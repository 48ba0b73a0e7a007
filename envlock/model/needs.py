"""`Needs` is all that is asked of a machine. Severity follows from it."""

from collections.abc import Sequence
from dataclasses import field
from functools import cached_property

from envlock.model.backends import BACKENDS, DeviceRef, backend_named
from envlock.model.constraints import Requirement
from envlock.model.facts import Level, Scope
from envlock.model.facts.gpu import GPU_COUNT, GPU_VENDOR
from envlock.model.facts.opencl import OPENCL_ID
from envlock.model.frozen import frozen
from envlock.model.lock import Lock
from envlock.model.matrix import Matrix
from envlock.model.request import Depth, DeviceChoice
from envlock.model.runs import Place
from envlock.model.script import Entry
from envlock.model.snapshot import Snapshot

GPU_FACTS = ("gpu.", "driver.", "opencl.")
_MAX_GPUS = 1024


@frozen
class Needs:
    matrix: Matrix = field(default_factory=Matrix)
    """The matrix includes `--require` and `--ignore`."""
    lock: Lock | None = None
    """The lock has the level of `--match`, if that was given."""
    machines: tuple[Lock, ...] = ()
    """The lock holds these several machines. `lock` is None until the nearest is known."""
    lock_left_out: bool = False
    """The project has a lock, and it does not apply."""
    device: DeviceChoice = DeviceChoice()
    depth: Depth = "kernels"
    skip: frozenset[str] = frozenset()
    strict: bool = False
    entry: Entry | None = None
    """The entry comes from `--script`, the command of `run` or the matrix, in that order."""
    has_command: bool = False

    def covers(self, name: str) -> bool:
        """Say whether a fact is judged, as all are but those that `--skip gpu` leaves out."""
        return "gpu" not in self.skip or not name.startswith(GPU_FACTS)

    @cached_property
    def gpus(self) -> int:
        """Count the GPUs that the job cannot do without."""
        if "gpu" in self.skip:
            return 0
        counts = [_fewest_gpus(self.matrix.require), len(self.device.cuda or ())]
        if self.matrix.untested == "reject" and self.matrix.tested:
            counts.append(min(_fewest_gpus(row.requirements) for row in self.matrix.tested))
        if self.lock and self.lock.match is not Level.WARN:
            locked = len(self.lock.snapshot.gpus)
            counts.append(locked if self.lock.match >= Level.RESULTS else min(locked, 1))
        return max(counts)

    @cached_property
    def opencl(self) -> bool:
        """Say whether the job cannot do without OpenCL."""
        named = any(name.startswith("opencl.") for name in self.matrix.fact_names())
        locked = bool(self.lock and self.lock.snapshot.opencl and self.lock.match > Level.WARN)
        return "gpu" not in self.skip and (named or locked or self.device.opencl is not None)

    @property
    def uses_opencl(self) -> bool:
        """A lock that only warns shows that the job uses OpenCL, though it demands nothing."""
        locks = (self.lock,) if self.lock else self.machines
        return self.opencl or any(lock.snapshot.opencl for lock in locks)

    def opencl_used(self, snapshot: Snapshot, *, among: Sequence[Snapshot] = ()) -> int | None:
        """Give the position of the OpenCL device that the job uses, if it uses one.

        `among` are setups that are compared with each other. Where none of them has a GPU, the
        default device is all that they could compute on; and a lock among them holds only the
        device that its job used, without its number.
        """
        locks = [side for side in among if side.opencl and not side.opencl[0].get(OPENCL_ID)]
        no_gpus = among and not any(side.gpus for side in among)
        if not (self.uses_opencl or locks or no_gpus) or snapshot.opencl_cut_short:
            return None
        is_lock = any(side is snapshot for side in locks)
        return snapshot.opencl_in_use(None if is_lock else self.device.opencl)

    def requires(self, snapshot: Snapshot, ref: DeviceRef) -> bool:
        """Say whether the job cannot do without this device. It uses every GPU that it gets."""
        if ref.scope is Scope.OPENCL:
            return self.opencl and ref.position == snapshot.opencl_in_use(self.device.opencl)
        return ref.scope is Scope.GPU and self.gpus > 0

    def depends_on(self, snapshot: Snapshot, place: Place) -> bool:
        """Say whether the job needs what the tests in this place would show to work."""
        ref = place.ref
        if backend_named(place.backend).is_framework or self.requires(snapshot, ref):
            return True
        # OpenCL is the only way to a card that no other back end of envlock's serves.
        vendors = {snapshot.gpus[position].get(GPU_VENDOR) for position in snapshot.cards(ref)}
        return self.gpus > 0 and bool(vendors - {backend.vendor for backend in BACKENDS})


def _fewest_gpus(requirements: tuple[Requirement, ...]) -> int:
    least = int(any(requirement.fact.scope is Scope.GPU for requirement in requirements))
    counts = [requirement for requirement in requirements if requirement.fact is GPU_COUNT]
    fitting = (n for n in range(least, _MAX_GPUS) if all(asked.holds(n) for asked in counts))
    return next(fitting, _MAX_GPUS)
