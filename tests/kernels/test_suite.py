import importlib
import subprocess
import sys

import numpy as np
import pytest

from envlock.kernels import arithmetic
from envlock.kernels.arithmetic import OPERATIONS
from envlock.kernels.device import DeviceError, OutOfMemory
from envlock.model.device_tests import DEVICE_TESTS, KERNEL_NAMES
from envlock.probes.backends import CLOSING
from envlock.probes.backends.cuda import CudaDevice
from envlock.probes.backends.host import HostDevice
from envlock.probes.backends.opencl import EMBEDDED_PROFILE, FULL_PROFILE
from envlock.probes.channel import WorkerStep
from tests.kernels.running import records, run_tests


@pytest.fixture(params=["host", "pocl"])
def sound_device(request, sound_device):
    return request.getfixturevalue("pocl_device") if request.param == "pocl" else sound_device


def runs_on(device):
    return {run.name: run for run in run_tests(device)}


def statuses(device):
    return [run.status for run in runs_on(device).values()]


def output_of(name, device, accuracy=None):
    module = importlib.import_module(DEVICE_TESTS[name].module)
    with np.errstate(all="ignore"):
        trial = (
            module.trial(accuracy or device.accuracy) if module is arithmetic else module.trial()
        )
        return trial.output(device), np.errstate(all="ignore")(trial.fault)


def exact_output(accuracy):
    """The rounded exact answers stand in for the output, so that no CPU's own error counts."""
    device, inputs = HostDevice(), []
    device.launch = lambda kernel, groups, size, arguments: inputs.extend(arguments[:2])
    _, fault = output_of("arithmetic", device, accuracy)
    x, y = (buffer.astype(float) for buffer in inputs)
    with np.errstate(all="ignore"):
        exact = [x + y, x * y, y / x, np.sqrt(x), np.exp(y), np.log(x), np.tanh(y)]
    return np.concatenate(exact).astype(np.float32), fault


def test_each_kernel_is_announced_and_correct(sound_device):
    _, *found, closing, _ = records(sound_device)
    assert closing == WorkerStep(CLOSING)
    assert found[::2] == [WorkerStep(name) for name in KERNEL_NAMES]
    assert [(run.name, run.device, run.status) for run in found[1::2]] == [
        (name, 3, "ok") for name in KERNEL_NAMES
    ]


def test_integer_digests_are_the_same_on_every_machine(sound_device):
    """If the inputs change, so must the test's version, or every lock would show drift."""
    runs = runs_on(sound_device)
    assert runs["copy"].digest == "1:dbe7b71c0bda2706"
    assert runs["reduce"].digest == "1:a1bb4fbd7b802da0"


@pytest.mark.parametrize("size", [1, 7])
def test_the_group_size_changes_no_bit(sound_device, device_with, size):
    def launch(kernel, groups, group_size, arguments):
        assert group_size <= size
        sound_device.launch(kernel, groups, group_size, arguments)

    small = device_with(largest_group=lambda kernel: size, launch=launch)
    assert runs_on(small) == runs_on(sound_device)


@pytest.mark.parametrize("sound_device", ["pocl"], indirect=True)
def test_reduce_uses_the_largest_group(sound_device, device_with):
    sizes = {}
    runs_on(device_with(launch=lambda kernel, groups, size, _: sizes.update({kernel: size})))
    assert sizes["reduce"] == sound_device.largest_group("reduce") > sizes["matmul"]


def test_a_launch_that_does_nothing_cannot_pass_on_old_memory(sound_device, device_with):
    runs_on(sound_device)
    assert statuses(device_with(launch=lambda *_: None)) == ["ok"] + ["wrong"] * 5


def test_a_download_that_does_nothing_is_wrong(device_with):
    assert statuses(device_with(download=lambda *_: None)) == ["wrong"] * 6


@pytest.mark.parametrize("bad_run", range(3))
def test_one_bit_in_one_run_is_flaky(sound_device, device_with, bad_run):
    downloads = []

    def download(buffer, array):
        sound_device.download(buffer, array)
        array.view(np.uint32)[-1] ^= len(downloads) % 3 == bad_run
        downloads.append(buffer)

    runs = runs_on(device_with(download=download)).values()
    assert [(run.status, run.digest) for run in runs] == [("flaky", None)] * 6


def test_the_payload_of_a_nan_does_not_count(sound_device, device_with):
    payloads = iter(range(1, 100))

    def download(buffer, array):
        sound_device.download(buffer, array)
        if array.dtype == np.float32:
            array.view(np.uint32)[np.isnan(array)] = 0xFFC00000 + next(payloads)

    assert runs_on(device_with(download=download)) == runs_on(sound_device)


@pytest.mark.parametrize(("error", "status"), [(DeviceError, "failed"), (OutOfMemory, "skipped")])
def test_buffers_are_freed_after_an_error(sound_device, device_with, error, status):
    held = set()

    def allocate(size):
        held.add(id(buffer := sound_device.allocate(size)))
        return buffer

    def launch(*_):
        raise error("refused")

    device = device_with(
        allocate=allocate, free=lambda buffer: held.remove(id(buffer)), launch=launch
    )
    assert statuses(device) == ["ok", *[status] * 5]
    assert not held


@pytest.mark.parametrize("accuracy", [CudaDevice.accuracy, FULL_PROFILE, EMBEDDED_PROFILE])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_arithmetic_is_held_to_the_bound_of_its_api(accuracy, operation):
    output, fault = exact_output(accuracy)
    assert fault(output) is None
    row = OPERATIONS.index(operation)
    bits = output.view(np.uint32).reshape(len(OPERATIONS), -1)[row]
    bits[100] += int(accuracy.ulps[row]) + 3
    assert fault(output).startswith(f"{operation}(")
    assert fault(output).endswith("(1 of 4,099 are wrong)")


def test_opencl_may_divide_less_exactly_than_cuda():
    output, by_opencl = exact_output(FULL_PROFILE)
    _, by_cuda = exact_output(CudaDevice.accuracy)
    output.view(np.uint32).reshape(len(OPERATIONS), -1)[2, 100:200] += 1
    assert by_opencl(output) is None
    assert by_cuda(output).startswith("divide(")


@pytest.mark.parametrize("special", [np.isnan, np.isinf])
def test_nan_and_infinity_must_survive(sound_device, special):
    output, fault = output_of("arithmetic", sound_device)
    output[special(output)] = np.finfo(np.float32).max
    assert fault(output).startswith("add(")


@pytest.mark.parametrize("name", ["matmul", "convolution", "train"])
def test_half_precision_is_wrong(sound_device, name):
    output, fault = output_of(name, sound_device)
    assert fault(output.astype(np.float16).astype(np.float32))


def test_training_lowers_the_loss_and_is_wrong_if_it_does_not(sound_device):
    output, fault = output_of("train", sound_device)
    history = output.reshape(16, -1)
    assert history[-1, -1] < history[0, -1] / 10
    history[1:] = history[0]
    assert fault(output).startswith("the loss at step 16")


def test_the_parent_needs_no_numpy():
    script = "import sys, envlock.kernels, envlock.probes.devices; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pyopencl"} & set(modules)
