"""These records say what was planned on a device, and what came of it or of a probe."""

from __future__ import annotations

from typing import Literal, NamedTuple

from envlock.model.backends import BACKENDS, DeviceRef, backend_named
from envlock.model.device_tests import UNTRIED
from envlock.model.facts import Scope
from envlock.model.frozen import frozen

KernelStatus = Literal["ok", "wrong", "flaky", "failed", "skipped"]
FailureKind = Literal["timeout", "crash", "error"]


class Cause:
    """A run's `cause` says why it was skipped or failed, so that no rule reads its `detail`."""

    BUSY = "busy"
    NOT_OURS = "not-ours"
    """The device is another rank's, or is hidden from the job."""
    BROKEN = "broken"
    """The facts already show that the GPU or its driver does not work."""
    UNSUPPORTED = "unsupported"
    """The device, its driver or the framework has no way to run the test."""
    BY_DESIGN = (BUSY, NOT_OURS, BROKEN, UNSUPPORTED)
    """A skip for one of these causes is a result. Any other leaves the test without one."""

    TIMEOUT = "timeout"
    NO_MEMORY = "no-memory"
    INTERRUPTED = "interrupted"
    UNAVAILABLE = "unavailable"
    """Something that envlock needs to run the test is missing."""

    UNKNOWN_CPU = "unknown-cpu"
    UNLICENSED = "unlicensed"


class Skip(NamedTuple):
    cause: str
    reason: str


TIMED_OUT = Skip(Cause.TIMEOUT, "time ran out")
NOT_REPORTED = Skip(Cause.INTERRUPTED, "no result came back")


class Place(NamedTuple):
    """A place is a back end on one device."""

    backend: str
    device: int | None

    @property
    def ref(self) -> DeviceRef:
        return backend_named(self.backend).ref(self.device)

    def skipped(self, name: str, skip: Skip) -> KernelRun:
        return KernelRun(*self, name, "skipped", detail=skip.reason, cause=skip.cause)


@frozen
class DevicePlan:
    """These tests are owed a result on one device. The plan is recorded before any starts."""

    backend: str
    device: int | None
    tests: tuple[str, ...]

    @property
    def place(self) -> Place:
        return Place(self.backend, self.device)

    def holds(self, run: KernelRun) -> bool:
        return run.place == self.place and run.name in self.tests


@frozen
class KernelRun:
    """A run is one kernel on one device."""

    backend: str
    """The name is a registered back end's, or at full depth a framework's, such as `torch`."""
    device: int | None
    """The device is a position in the list that the back end's scope names. None is the CPU."""
    name: str
    status: KernelStatus
    digest: str | None = None
    """The digest is `VERSION:HEX` of the output's bits, and compares only within one version."""
    detail: str = ""
    """The detail says what was wrong, the driver's error, or why the kernel was skipped."""
    cause: str = ""

    @property
    def place(self) -> Place:
        return Place(self.backend, self.device)

    @property
    def is_result(self) -> bool:
        return self.status != "skipped" or self.cause in Cause.BY_DESIGN

    @property
    def is_fault(self) -> bool:
        return self.status not in ("ok", "skipped")

    @property
    def is_untried(self) -> bool:
        """Say whether the test has yet to pass on a real card, so that the run proves nothing."""
        return self.name in UNTRIED


_GPU_LISTINGS = ("devices", "nvml")
_FAULT_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS")


@frozen
class ProbeFailure:
    """A probe did not finish. What it had learned by then is kept."""

    probe: str
    """The probe is named by its subject, such as `nvml`, `cuda`, `opencl` or `data`."""
    kind: FailureKind
    step: str = ""
    detail: str = ""
    device: int | None = None
    """The probe was working on this device, numbered as in `KernelRun`."""
    signal: str = ""
    """This signal ended the process, if one did."""

    @property
    def place(self) -> Place:
        return Place(self.probe, self.device)

    @property
    def scope(self) -> Scope:
        """The probe was looking at devices of this kind, or else at the host."""
        scopes = {backend.name: backend.scope for backend in BACKENDS}
        return (scopes | dict.fromkeys(_GPU_LISTINGS, Scope.GPU)).get(self.probe, Scope.HOST)

    @property
    def proves_fault(self) -> bool:
        """Only a crash proves a fault. A timeout proves nothing, an exception is envlock's own, and
        other signals come from outside, as SIGKILL does when the job's memory runs out."""
        return self.kind == "crash" and self.signal in ("", *_FAULT_SIGNALS)

    @property
    def skip(self) -> Skip:
        """The tests that the worker did not reach are skipped for this reason."""
        if self.kind == "timeout":
            return TIMED_OUT
        return Skip(
            Cause.INTERRUPTED, "the worker ended early" if self.proves_fault else self.detail
        )
