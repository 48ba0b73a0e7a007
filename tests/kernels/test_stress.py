import numpy as np
import pytest

from envlock.kernels.device import DeviceError, OutOfMemory
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.probes.planner import record_run
from tests.kernels.running import run_tests

MIB = 2**20


@pytest.fixture
def sound_device(pocl_device):
    return pocl_device


def outcome(device, size=MIB):
    device.memory_to_test = lambda: size
    (run,) = run_tests(device, ["memory"])
    return run.status, run.detail


def test_sound_memory(device_with):
    assert outcome(device_with()) == ("ok", "1 MiB tested")


@pytest.mark.parametrize("stuck_at", [0, 1])
def test_a_stuck_bit_is_found_whichever_way_it_is_stuck(sound_device, device_with, stuck_at):
    def launch(kernel, groups, size, arguments):
        words = np.empty(5, np.uint32)
        sound_device.download(arguments[0], words)
        words[4] = words[4] >> 1 << 1 | stuck_at
        sound_device.upload(arguments[0], words)
        sound_device.launch(kernel, groups, size, arguments)

    expected = "wrong", "1 of the words in 1 MiB did not read back as written"
    assert outcome(device_with(launch=launch)) == expected


def test_two_buffers_at_one_address_are_found(sound_device, device_with):
    shared = sound_device.allocate(128 * MIB)
    aliasing = device_with(
        allocate=lambda size: shared if size > MIB else sound_device.allocate(size),
        free=lambda _: None,
    )
    status, detail = outcome(aliasing, 256 * MIB)
    assert (status, detail.split()[0]) == ("wrong", f"{2 * 32 * MIB:,}")


def test_a_kernel_that_does_not_run_is_no_pass(device_with):
    assert outcome(device_with(launch=lambda *_: None))[0] == "wrong"


@pytest.mark.parametrize(
    ("room", "expected"),
    [(200 * MIB, "128 MiB tested"), (MIB, "the driver has no memory to give (full)")],
)
def test_a_full_device_is_tested_as_far_as_it_goes(sound_device, device_with, room, expected):
    sizes = []

    def allocate(size):
        sizes.append(size)
        if sum(sizes) > room:
            raise OutOfMemory("full")
        return sound_device.allocate(size)

    status, detail = outcome(device_with(allocate=allocate), 2**40)
    assert (status, detail) == ("ok" if room > MIB else "skipped", expected)


def test_speed_counts_two_operations_for_each_term(device_with, monkeypatch):
    clock = [0.0]

    def launch(kernel, groups, size, arguments):
        clock[0] += 2 * int(arguments[-1]) ** 3 / 50e9

    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    assert run_tests(device_with(launch=launch), ["speed"]) == [("opencl.gflops", 50)]


def test_a_device_that_fails_has_no_speed(device_with):
    def launch(*_):
        raise DeviceError("lost")

    snapshot = Snapshot(opencl=[Readings() for _ in range(4)])
    (run,) = run_tests(device_with(launch=launch), ["speed"])
    record_run(snapshot, run)
    assert (snapshot.kernels, snapshot.opencl[3].values) == ([], {"opencl.gflops": Unknown("lost")})
    assert outcome(device_with(launch=launch)) == ("failed", "lost")
