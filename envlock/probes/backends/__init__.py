"""Each back end is one file here, which only workers import. This file has their messages."""

from typing import NamedTuple

from envlock.model.device_tests import DEVICE_TESTS, DeviceTest
from envlock.model.readings import Readings
from envlock.model.runs import DevicePlan, Place, ProbeFailure

OPENING = "opening the device"
"""In this step a worker makes the context and compiles the kernels."""
CLOSING = "closing the device"


class Job(NamedTuple):
    """A worker gets one job for each device."""

    plan: DevicePlan
    facts: Readings
    cards: tuple[Readings, ...]
    """The cards are the GPUs that the device is, or could be."""
    timeout: float = 0
    """An untried test may take this many seconds. With 0 it has no limit of its own."""

    @property
    def place(self) -> Place:
        return self.plan.place

    @property
    def tests(self) -> list[DeviceTest]:
        return [DEVICE_TESTS[name] for name in self.plan.tests]


class DeviceRecord(NamedTuple):
    """A worker sends each step, run, reading or `Finished` with the device that it is about."""

    place: Place
    record: object


class Finished(NamedTuple):
    """A worker's last record about a device says whether it was cut short."""

    failure: ProbeFailure | None = None
