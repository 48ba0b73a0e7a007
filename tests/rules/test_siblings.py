"""GPUs of one model are compared in their bits and their speed."""

import pytest

from envlock.model.errors import InputError
from envlock.model.runs import KernelRun
from envlock.rules import kernels, siblings, speed
from envlock.rules.judge import judge
from tests.support.snapshots import GTX_1080, H100, needing, raised, snapshot_of

GB = 10**9
SLICE = H100 | {"gpu.mig": "1g.10gb"}

# The GPUs, their digests, and the start of each summary.
BITS = {
    "alike": ([H100] * 3, "1:a 1:a 1:a", []),
    "one of three": ([H100] * 3, "1:b 1:a 1:a", ["GPU 0 ("]),
    "two of five": ([H100] * 5, "1:a 1:b 1:a 1:c 1:a", ["GPU 1 (", "GPU 3 ("]),
    "no majority": ([H100] * 2, "1:a 1:b", ["GPUs 0, 1 are of one model"]),
    "two models": ([H100, GTX_1080], "1:a 1:b", []),
    "a slice and a whole card": ([H100, SLICE], "1:a 1:b", []),
    "two versions of the kernel": ([H100] * 2, "1:a 2:b", []),
    "unnamed cards": ([{}, {}], "1:a 1:b", []),
    "GPUs that the source does not list": ([], "1:a 1:b", []),
}


@pytest.mark.parametrize("backend", ["cuda", "torch"])
@pytest.mark.parametrize("case", BITS)
def test_bits(case, backend):
    gpus, digests, expected = BITS[case]
    runs = [KernelRun(backend, n, "matmul", "ok", each) for n, each in enumerate(digests.split())]
    found = list(siblings.unlike_bits(snapshot_of(gpus=gpus, kernels=runs), needing()))
    assert raised(found) == ["warning[kernel-wrong]"] * len(expected)
    assert all(each.summary.startswith(start) for each, start in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    ("digests", "lines"), [("1:a 1:b 1:a", ["1 of 1 correct on GPUs 0, 2"]), ("1:a 1:b", [])]
)
def test_a_gpu_whose_bits_are_doubted_is_not_called_correct(digests, lines):
    runs = [KernelRun("cuda", n, "matmul", "ok", each) for n, each in enumerate(digests.split())]
    snapshot = snapshot_of(gpus=[H100] * len(runs), kernels=runs)
    assert [line.text for line in kernels.correct_runs(snapshot, needing())] == lines


def test_cards_that_only_opencl_reaches_are_compared_too():
    device = {"opencl.device": "gfx90a", "opencl.type": "gpu"}
    devices = [device | {"opencl.id": f"0.{n}"} for n in range(3)]
    runs = [KernelRun("opencl", n, "train", "ok", f"1:{n // 2}") for n in range(3)]
    (finding,) = siblings.unlike_bits(snapshot_of(opencl=devices, kernels=runs), needing())
    assert finding.summary.startswith("opencl:0.2 (gfx90a) computes other bits")


def tensor(tflops, gpu=H100, **more):
    sized = {"gpu.multiprocessors": 132, "gpu.max_clock": 1980, "gpu.tensor_tflops": tflops}
    return gpu | sized | {f"gpu.{name}": value for name, value in more.items()}


def copies(gbs, lanes=16):
    return H100 | {"gpu.upload_bandwidth": gbs * GB, "gpu.max_link_width": lanes}


def memory(percent):
    return H100 | {
        "gpu.memory_bandwidth": 33 * percent * GB,
        "gpu.memory_bandwidth_percent": percent,
    }


SPEEDS = {
    "75% of its one sibling": ([tensor(640), tensor(480)], {1: "75% of its siblings' speed"}),
    "90%": ([tensor(640), tensor(576), tensor(640)], {}),
    "one that is faster": ([tensor(640), tensor(800), tensor(640)], {}),
    "another model": ([tensor(640), tensor(480, name="NVIDIA H100 PCIe")], {}),
    "in use": ([tensor(640), tensor(100, processes=1)], {}),
    "under MPS": ([tensor(640), tensor(100, mps=True)], {}),
    "a slice": ([tensor(640, SLICE), tensor(100, SLICE)], {}),
    "no tensor cores": (
        [GTX_1080 | {"gpu.gflops": each} for each in (400, 300)],
        {1: "75% of its siblings' speed in plain arithmetic"},
    ),
    "alone, at half of its peak": ([tensor(535)], {}),
    "alone, with its clock stuck": ([tensor(107)], {0: "10% of its peak in tensor cores"}),
    "sold with slow tensor cores": ([tensor(90, name="NVIDIA H20")], {}),
    "newer than the table": ([tensor(1, compute_capability="15.0")], {}),
    "memory at 75% of a sibling's": ([memory(88), memory(66)], {1: "75% of its siblings' speed"}),
    "memory at 66% of its peak": ([memory(66)], {}),
    "memory at 20% of its peak": ([memory(20)], {0: "20% of its peak in memory"}),
    "copies to a far socket": ([copies(50), copies(38)], {}),
    "copies at half the rate": ([copies(50), copies(25)], {1: "50% of its siblings' speed"}),
    "a slot with fewer lanes": ([copies(24), copies(6, lanes=4)], {}),
}


@pytest.mark.parametrize("case", SPEEDS)
def test_speed(case):
    gpus, expected = SPEEDS[case]
    found = list(speed.slow_gpus(snapshot_of(gpus=gpus), needing()))
    assert raised(found) == ["warning[gpu-unhealthy]"] * len(expected)
    for finding, (position, text) in zip(found, expected.items(), strict=True):
        assert finding.summary.startswith(f"GPU {position} (") and text in finding.summary


def test_a_slow_gpu_is_not_among_those_whose_speed_is_ok():
    snapshot = snapshot_of(gpus=[tensor(640), tensor(480), tensor(630)])
    (line,) = speed.measured_speeds(snapshot, needing())
    assert line.text == "GPUs 0, 2 at least: tensor cores 630 TFLOP/s"


@pytest.mark.parametrize(
    ("asked", "verdict"), [(">=20 GB/s", "pass"), (">=20GB", "pass"), (">=24 GiB/s", "rejected")]
)
def test_a_matrix_can_require_a_rate(asked, verdict):
    needs = needing(f"gpu.upload_bandwidth{asked}")
    assert judge(snapshot_of(gpus=[copies(25)]), needs).verdict == verdict


def test_a_rate_needs_a_unit_and_the_depth_that_measures_it():
    with pytest.raises(InputError, match="has no unit"):
        needing("gpu.upload_bandwidth>=20")
    (gap,) = judge(snapshot_of(gpus=[H100]), needing("gpu.upload_bandwidth>=20 GB/s")).gaps
    assert "--depth full" in gap.fix
