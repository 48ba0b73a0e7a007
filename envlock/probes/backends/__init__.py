"""Each back end is one file here, which only workers import. These are the workers' messages."""

from __future__ import annotations

from typing import NamedTuple

from envlock.model.device_tests import DEVICE_TESTS, DeviceTest
from envlock.model.readings import Readings
from envlock.model.runs import DevicePlan, Place, ProbeFailure

OPENING = "opening the device"
"""This step makes the context and compiles the kernels."""


class Job(NamedTuple):
    """A worker gets this for each device."""

    plan: DevicePlan
    facts: Readings
    cards: tuple[Readings, ...]
    """These are the GPUs that the device is, or could be."""

    @property
    def place(self) -> Place:
        return self.plan.place

    @property
    def tests(self) -> list[DeviceTest]:
        return [DEVICE_TESTS[name] for name in self.plan.tests]


class DeviceRecord(NamedTuple):
    """A step, run, reading or `Finished`, with the device that it is about."""

    place: Place
    record: object


class Finished(NamedTuple):
    """The last record about a device."""

    failure: ProbeFailure | None = None
