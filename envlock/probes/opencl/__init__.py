"""The OpenCL probe is in `devices.py`. Its worker imports this package, for these messages."""

from typing import NamedTuple

from envlock.model.opencl import OpenCLVendor
from envlock.model.readings import Readings

STARTING_LOADER = "listing the platforms"
"""In this step the loader loads every vendor's driver."""


class InDriver(NamedTuple):
    """The worker says whether the time from now on is a vendor's, or that of Python's imports."""

    inside: bool


class DeviceList(NamedTuple):
    devices: list[Readings]
    vendors: list[OpenCLVendor]
    has_loader: bool = True
