"""The solver chooses among published builds. It reads no snapshot, and writes no sentence."""

from collections.abc import Sequence

from envlock.knowledge import archs, cuda
from envlock.knowledge.frameworks import Wheel, spec_of
from envlock.model.facts.frameworks import Framework
from envlock.model.values import Version


def solve(
    framework: Framework,
    capabilities: Sequence[Version],
    driver_cuda: Version | None,
    *,
    installed: Version | None = None,
    windows: bool = False,
    cpu_arch: str | None = None,
) -> list[Wheel]:
    """Return the builds that run on all these GPUs and start on the driver, the best first.

    The installed release is best, and else the newest; then comes a CUDA that the driver supports
    in full, and then the newest CUDA. What is given as None rules nothing out.
    """

    def preference(wheel: Wheel) -> tuple[object, ...]:
        same = installed is not None and wheel.version.first(2) == installed.first(2)
        return same, wheel.version, driver_cuda is None or wheel.cuda <= driver_cuda, wheel.cuda

    spec = spec_of(framework.name)
    fitting = [
        wheel
        for wheel in spec.wheels(installed)
        if spec.covers(cpu_arch)
        and not (windows and spec.has_left_windows(wheel.version))
        and (driver_cuda is None or cuda.runs_on(wheel.cuda, driver_cuda))
        and all(_has_machine_code(wheel, capability) for capability in capabilities)
    ]
    return sorted(fitting, key=preference, reverse=True)


def _has_machine_code(wheel: Wheel, gpu: Version) -> bool:
    if wheel.archs:
        return any(name.startswith("sm_") for name in archs.fitting(wheel.archs, gpu))
    return not (cuda.has_dropped(wheel.cuda, gpu) or cuda.predates(wheel.cuda.first(1), gpu))
