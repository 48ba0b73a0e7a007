"""A back end is a way to reach a device. `BACKENDS` registers them all."""

from functools import cache
from typing import NamedTuple

from envlock.model.facts import Fact, Scope
from envlock.model.facts.driver import DRIVER_CUDA_STATUS
from envlock.model.facts.frameworks import FRAMEWORK_NAMES


class DeviceRef(NamedTuple):
    """A reference is a position in one of a snapshot's lists of devices. The host has none."""

    scope: Scope
    position: int | None = None


class Backend(NamedTuple):
    name: str
    scope: Scope
    """The back end's device numbers refer to the snapshot's list of this scope."""
    module: str = ""
    """A worker imports this module for its `open_devices`."""
    vendor: str = ""
    """The back end runs on each of the job's GPUs that this vendor made."""
    status: Fact[int] | None = None
    """This fact is 0 once the back end's driver has started."""
    unset: tuple[str, ...] = ()
    """These variables are meant for the user's code, and are kept from the worker."""
    fallback: str = ""
    """A back end with this label runs where no device has computed, and is never locked."""
    is_framework: bool = False
    """A framework is the user's, so its faults are the setup's and not the machine's."""

    def ref(self, position: int | None) -> DeviceRef:
        return DeviceRef(Scope.HOST if position is None else self.scope, position)


CUDA = Backend(
    "cuda",
    Scope.GPU,
    "envlock.probes.backends.cuda",
    vendor="nvidia",
    status=DRIVER_CUDA_STATUS,
    unset=("CUDA_DISABLE_JIT", "CUDA_DISABLE_PTX_JIT", "CUDA_FORCE_JIT", "CUDA_FORCE_PTX_JIT"),
)
OPENCL = Backend("opencl", Scope.OPENCL, "envlock.probes.backends.opencl")
BACKENDS = (
    CUDA,
    OPENCL,
    Backend("host", Scope.HOST, "envlock.probes.backends.host", fallback="the host, through NumPy"),
)


@cache
def backend_named(name: str) -> Backend:
    """Return a back end. An unregistered name is a framework, or a later release's back end."""
    unregistered = Backend(name, Scope.GPU, is_framework=name in FRAMEWORK_NAMES)
    return next((backend for backend in BACKENDS if backend.name == name), unregistered)
