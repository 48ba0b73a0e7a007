"""The parent's side of an OpenCL worker."""

from __future__ import annotations

import time
from collections.abc import Sequence

from envlock.model.runs import ProbeFailure
from envlock.probes.context import Changes, ProbeContext, Worker
from envlock.probes.opencl.messages import InDriver, Listing
from envlock.probes.opencl.registry import Registration

# pyopencl's caches fail in a home that cannot be written, and its options are not the driver's.
_PLAIN_PYOPENCL = {"PYOPENCL_NO_CACHE": "1", "PYOPENCL_BUILD_OPTIONS": None}
_MIN_TIMEOUT, _MAX_TIMEOUT = 2.0, 30.0


class Session:
    """Use it in one thread: its worker dies with the thread that starts it."""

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
        """Whether vendors' code was running when the listing ended."""
        self.timeout: float | None = None
        """Seconds that the drivers were given, if they had all of them before the deadline."""
        self._start()

    @property
    def failure(self) -> ProbeFailure | None:
        return self._worker.failure

    @property
    def stderr(self) -> str:
        return self._worker.child.stderr

    def listing(self, share: float) -> Listing | None:
        """None after a failure. The drivers get this share of the time that is left."""
        for record in self._worker:
            if isinstance(record, Listing):
                return record
            if isinstance(record, InDriver):
                left = self._context.seconds_left
                seconds = min(max(share * left, _MIN_TIMEOUT), _MAX_TIMEOUT)
                self.in_driver = record.inside
                self.timeout = seconds if record.inside and seconds < left else None
                self._allow(self.timeout)
        return None

    def worker(self, share: float) -> Worker:
        """Give the worker for one job. If an earlier device ended it, a new one takes over."""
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
