"""`DEVICE_TESTS` registers every device test, in the order in which they run."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from envlock.model.facts import Fact, Scope
from envlock.model.facts import gpu as facts
from envlock.model.facts.opencl import OPENCL_GFLOPS
from envlock.model.readings import Readings
from envlock.model.tensor_cores import FORMATS, instructions_of

_DEVICES = (Scope.GPU, Scope.OPENCL)


class DeviceTest(NamedTuple):
    name: str
    module: str
    """A worker imports this module for its `run`."""
    version: int = 1
    """Raise it with any change to the source, the PTX or the inputs that can change the digest."""
    depth: Literal["kernels", "full"] = "kernels"
    scopes: tuple[Scope, ...] = (*_DEVICES, Scope.HOST)
    needs_idle: bool = False
    """Such a test is skipped on a GPU that other processes may be using."""
    between_gpus: bool = False
    """Such a test runs last, among the whole GPUs that have passed every other test."""
    measures: tuple[Fact[int], ...] = ()
    """A measurement gives those of these facts that have its device's scope, in place of a run."""
    fix: str = ""
    """This fix replaces the usual one where this test alone fails."""

    arguments: tuple[str, ...] = ()
    """`run` gets these after the device."""
    applies: Callable[[Readings], bool] = lambda device: True
    """A device that fails this is not owed the test."""
    needs_whole: bool = False
    """Such a test is skipped on a part of a card, whose other parts others may be using."""
    uses_bus: bool = False
    """Such a test runs with those between GPUs, on one GPU at a time, since GPUs share links."""
    is_untried: bool = False
    """The test has yet to pass on a real card. It runs after the others, under a time limit of its
    own, and neither its faults nor a missing result count for more than a warning."""

    @property
    def runs_late(self) -> bool:
        return self.between_gpus or self.uses_bus

    def facts(self, scope: Scope) -> list[Fact[int]]:
        return [fact for fact in self.measures if fact.scope is scope]

    def fact(self, scope: Scope) -> Fact[int] | None:
        """Return the fact that shows a measurement to have been made."""
        return next(iter(self.facts(scope)), None)


def _has_format(format: str, gpu: Readings) -> bool:
    return format in instructions_of(gpu)


TENSOR_TESTS = {
    f"tensor-{format}": DeviceTest(
        f"tensor-{format}",
        "envlock.kernels.tensor",
        scopes=(Scope.GPU,),
        arguments=(format,),
        applies=partial(_has_format, format),
        is_untried=True,
    )
    for format in FORMATS
}
_speed_test = partial(
    DeviceTest,
    depth="full",
    scopes=(Scope.GPU,),
    needs_idle=True,
    needs_whole=True,
    is_untried=True,
)

_TESTS = (
    DeviceTest("copy", "envlock.kernels.copy"),
    DeviceTest("arithmetic", "envlock.kernels.arithmetic"),
    DeviceTest("reduce", "envlock.kernels.reduce"),
    DeviceTest("matmul", "envlock.kernels.matmul"),
    DeviceTest("convolution", "envlock.kernels.convolution"),
    DeviceTest("train", "envlock.kernels.train"),
    DeviceTest(
        "speed",
        "envlock.kernels.speed",
        depth="full",
        scopes=_DEVICES,
        needs_idle=True,
        measures=(facts.GPU_GFLOPS, OPENCL_GFLOPS),
    ),
    DeviceTest("memory", "envlock.kernels.memory", depth="full", scopes=_DEVICES, needs_idle=True),
    DeviceTest(
        "peer-copy",
        "envlock.kernels.peer_copy",
        depth="full",
        scopes=(Scope.GPU,),
        needs_idle=True,
        between_gpus=True,
        fix="turn off PCIe ACS or the IOMMU; until then, `export NCCL_P2P_DISABLE=1`",
    ),
    *TENSOR_TESTS.values(),
    _speed_test(
        "tensor-speed", "envlock.kernels.tensor_speed", measures=(facts.GPU_TENSOR_TFLOPS,)
    ),
    _speed_test(
        "memory-speed",
        "envlock.kernels.memory_speed",
        measures=(facts.GPU_MEMORY_BANDWIDTH, facts.GPU_MEMORY_BANDWIDTH_PERCENT),
    ),
    _speed_test(
        "host-speed",
        "envlock.kernels.host_speed",
        uses_bus=True,
        measures=(facts.GPU_UPLOAD_BANDWIDTH, facts.GPU_DOWNLOAD_BANDWIDTH),
    ),
    _speed_test(
        "peer-speed",
        "envlock.kernels.peer_speed",
        between_gpus=True,
        measures=(facts.GPU_PEER_BANDWIDTH, facts.GPU_BEST_PEER_BANDWIDTH),
    ),
)
DEVICE_TESTS = {test.name: test for test in _TESTS}
KERNEL_NAMES = tuple(
    test.name for test in _TESTS if test.depth == "kernels" and test.name not in TENSOR_TESTS
)
"""These tests run on every device at the default depth."""
UNTRIED = frozenset(test.name for test in _TESTS if test.is_untried)
MEASURED = frozenset(fact for test in _TESTS for fact in test.measures)
