"""One worker lists every OpenCL platform. If it fails, each vendor is tried alone."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from envlock.model.opencl import OpenCLVendor
from envlock.model.runs import ProbeFailure
from envlock.probes.context import Changes, ProbeContext, Worker
from envlock.probes.opencl import STARTING_LOADER, DeviceList, InDriver
from envlock.probes.opencl.registry import Registration, registrations, showing_only
from envlock.probes.threads import in_parallel

# pyopencl's caches fail in a home that cannot be written, and its options are not the driver's.
_PLAIN_PYOPENCL = {"PYOPENCL_NO_CACHE": "1", "PYOPENCL_BUILD_OPTIONS": None}
_MIN_TIMEOUT, _MAX_TIMEOUT = 2.0, 30.0


class OpenCLSession:
    """A session drives one OpenCL worker, from one thread: the worker dies with that thread."""

    def __init__(
        self,
        context: ProbeContext,
        registered: Sequence[Registration],
        env: Changes,
        *,
        own: bool = False,
    ) -> None:
        self._context, self._registered, self._own = context, registered, own
        self._env = {**_PLAIN_PYOPENCL, **env}
        self.in_driver = False
        """Vendors' code was running when the listing ended."""
        self.timeout: float | None = None
        """The drivers were given this many seconds, if all came before the deadline."""
        self._start()

    @property
    def failure(self) -> ProbeFailure | None:
        return self._worker.failure

    @property
    def stderr(self) -> str:
        return self._worker.child.stderr

    def listing(self, share: float) -> DeviceList | None:
        """List the devices in this share of the time left, or return None after a failure."""
        for record in self._worker:
            if isinstance(record, DeviceList):
                return record
            if isinstance(record, InDriver):
                left = self._context.seconds_left
                seconds = min(max(share * left, _MIN_TIMEOUT), _MAX_TIMEOUT)
                self.in_driver = record.inside
                self.timeout = seconds if record.inside and seconds < left else None
                self._allow(self.timeout)
        return None

    def worker(self, share: float) -> Worker:
        """Return the worker for one job. If an earlier device ended it, a new one takes over."""
        if self.failure:
            self._start()
            self.listing(share)
        self._allow(share * self._context.seconds_left)
        return self._worker

    def close(self) -> None:
        self._worker.child.end()

    def _start(self) -> None:
        target = "envlock.probes.opencl.worker:serve"
        arguments = self._registered, self._own
        self._worker = self._context.worker("opencl", target, *arguments, env=self._env)

    def _allow(self, seconds: float | None) -> None:
        deadline = self._context.deadline
        self._worker.child.deadline = deadline if seconds is None else time.monotonic() + seconds


class Discovery(NamedTuple):
    session: OpenCLSession
    listing: DeviceList | None
    """The listing is None when the session failed."""
    culprits: Sequence[OpenCLVendor] = ()
    """The culprits are the vendors that had to be left out."""


def discover(context: ProbeContext, env: Changes) -> Discovery:
    """List the devices in up to three rounds, each of which leaves time for those after it."""
    registered = registrations(context.machine)
    together = OpenCLSession(context, registered, env)
    listing = together.listing(share=1 / 3 if registered else 1)
    if listing or not registered or not _is_vendors_fault(together):
        return Discovery(together, listing)

    culprits: dict[Registration, OpenCLVendor] = {}
    try_alone = partial(_try_alone, context, env, culprits)
    in_parallel([partial(try_alone, vendor) for vendor in registered], context.deadline)
    found = [culprits[registration] for registration in registered if registration in culprits]
    # A loader asks for devices as it starts only when it has several platforms to sort.
    if len(found) == 1 and together.failure and together.failure.step == STARTING_LOADER:
        found = [replace(found[0], stops_loader=True)]
    working = [registration for registration in registered if registration not in culprits]
    # With no culprit the first try may only have been slow, so the real setup gets a second.
    only_working = showing_only(working, context.scratch_folder()) if found else {}
    rest = OpenCLSession(context, working, {**env, **only_working})
    return Discovery(rest, rest.listing(share=1), found)


def _try_alone(
    context: ProbeContext,
    env: Changes,
    culprits: dict[Registration, OpenCLVendor],
    registration: Registration,
) -> None:
    only_this = showing_only([registration], context.scratch_folder())
    session = OpenCLSession(context, [registration], {**env, **only_this})
    session.listing(share=1 / 2)
    session.close()
    if (failure := session.failure) and _is_vendors_fault(session):
        hung = failure.kind == "timeout"
        culprits[registration] = OpenCLVendor(
            registration.icd,
            registration.library,
            state="timeout" if hung else "crash",
            detail=f"it gave no answer in {session.timeout:.0f} s" if hung else failure.detail,
            stops_loader=failure.step == STARTING_LOADER,
        )


def _is_vendors_fault(session: OpenCLSession) -> bool:
    if session.failure is None or not session.in_driver:
        return False
    hung = session.failure.kind == "timeout" and session.timeout is not None
    return hung or session.failure.proves_fault
