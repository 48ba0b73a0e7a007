"""Device tests run here as a worker runs them, but in this process."""

import contextlib

from envlock.model.device_tests import KERNEL_NAMES
from envlock.model.readings import Readings
from envlock.model.runs import DevicePlan
from envlock.probes.backends import Finished, Job
from envlock.probes.backends.worker import run_jobs
from envlock.probes.channel import WorkerStep


def records(device, names=KERNEL_NAMES):
    job = Job(DevicePlan("opencl", 3, tuple(names)), Readings(), ())
    return [
        message.record for message in run_jobs(lambda _: contextlib.nullcontext([device]), [job])
    ]


def run_tests(device, names=KERNEL_NAMES):
    """Give the runs and readings alone."""
    *results, last = records(device, names)
    assert last == Finished()
    return [record for record in results if not isinstance(record, WorkerStep)]
