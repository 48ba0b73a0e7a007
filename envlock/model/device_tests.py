"""`DEVICE_TESTS` registers every device test, in the order in which they run."""

from typing import Literal, NamedTuple

from envlock.model.facts import Fact, Scope
from envlock.model.facts.gpu import GPU_GFLOPS
from envlock.model.facts.opencl import OPENCL_GFLOPS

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
    """A measurement gives one of these facts, the one of its device's scope, in place of a run."""
    fix: str = ""
    """This fix replaces the usual one where this test alone fails."""

    def fact(self, scope: Scope) -> Fact[int] | None:
        return next((fact for fact in self.measures if fact.scope is scope), None)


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
        measures=(GPU_GFLOPS, OPENCL_GFLOPS),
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
)
DEVICE_TESTS = {test.name: test for test in _TESTS}
KERNEL_NAMES = tuple(test.name for test in _TESTS if test.depth == "kernels")
"""These tests run at the default depth."""
