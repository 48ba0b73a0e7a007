"""The CUDA toolkit must suit the GPUs, the driver, gcc and PyTorch, but only to compile."""

from collections.abc import Iterator

from envlock.knowledge import cuda
from envlock.knowledge.frameworks import tensorflow
from envlock.model import finding_kinds as kinds
from envlock.model.facts.frameworks import TENSORFLOW, TORCH
from envlock.model.facts.host import GCC_VERSION, OS_SYSTEM, TOOLKIT_VERSION
from envlock.model.facts.python import package
from envlock.model.findings import Finding, Judgement, Severity, StatusLine, error_if
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.analysis import fixes
from envlock.rules.analysis.builds import (
    builds_of,
    found_on_disk,
    framework_builds,
    has_started,
    is_named,
)
from envlock.rules.analysis.hardware import driver_of, nvidia_groups
from envlock.rules.topics import file_topic

_TOPIC = "toolkit"
_COMPILING_PACKAGES = ("deepspeed", "flashinfer-python", "nvdiffrast")
"""These packages call nvcc to build PyTorch extensions as they run."""


def toolkit_fits(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    toolkit = snapshot.get(TOOLKIT_VERSION)
    if toolkit is None:
        return
    checks = (_unknown_architectures, _newer_than_driver, _newer_gcc, _other_than_torch)
    findings = [finding for check in checks for finding in check(snapshot, needs, toolkit)]
    yield from findings
    gcc = snapshot.get(GCC_VERSION)
    if not findings and gcc and cuda.newest_gcc(toolkit) and _uses_gcc(snapshot):
        yield StatusLine("nvcc", f"{toolkit.first(2)} takes gcc {gcc}")


def tensorflow_lacks_its_cuda(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """Judge a TensorFlow from before CUDA's wheels, which loads the toolkit's own libraries."""
    version, toolkit = snapshot.get(TENSORFLOW.version), snapshot.get(TOOLKIT_VERSION)
    is_served = snapshot.get(TENSORFLOW.cuda_available) or snapshot.get(package("cudatoolkit"))
    # Of a probed TensorFlow, the loader's own search tells.
    is_probed = snapshot.origin(TENSORFLOW.version) == "probed"
    is_for_cpu = snapshot[TENSORFLOW.cuda] is None
    if is_probed or is_served or is_for_cpu or not (version and toolkit):
        return
    wheel = tensorflow.SPEC.wheel_of(version, None)
    places = 1 if toolkit.major >= cuda.FIRST_MINOR_COMPATIBLE else 2
    is_old = version < tensorflow.FIRST_WITH_CUDA_WHEELS
    if is_old and wheel and wheel.cuda.first(places) != toolkit.first(places):
        yield kinds.LIBRARY_MISSING.finding(
            Severity.WARNING,
            f"the published tensorflow {version} loads CUDA {wheel.cuda}'s libraries, "
            f"and the toolkit is {toolkit.first(2)}",
            about=file_topic(TENSORFLOW.name),
            fix=f"install CUDA {wheel.cuda}, or the TensorFlow that is built for your CUDA",
        )


def _is_required(needs: Needs) -> bool:
    """Tell whether the project cannot do without a toolkit, and so compiles something."""
    return any(e.fact is TOOLKIT_VERSION and not e.holds(None) for e in needs.matrix.require)


def _compiling_packages(snapshot: Snapshot) -> list[str]:
    return [name for name in _COMPILING_PACKAGES if snapshot.get(package(name))]


def _severity(snapshot: Snapshot, needs: Needs, toolkit: Version) -> Severity:
    """Return an unproven fault's severity. A toolkit that nothing compiles with is a leftover."""
    if is_named(needs, TOOLKIT_VERSION.name) or _compiling_packages(snapshot):
        return Severity.WARNING
    builds = framework_builds(snapshot)
    unrelated = [b.cpu_only or b.hip or (b.cuda and b.cuda.major != toolkit.major) for b in builds]
    unused = found_on_disk(snapshot, "cuda") and not needs.matrix.binaries
    return Severity.NOTE if unused or (builds and all(unrelated)) else Severity.WARNING


def _unknown_architectures(snapshot: Snapshot, needs: Needs, toolkit: Version) -> Iterator[Finding]:
    for group in nvidia_groups(snapshot):
        dropped = all(cuda.has_dropped(toolkit, gpu) for gpu in group.capabilities)
        if not (dropped or all(cuda.predates(toolkit, gpu) for gpu in group.capabilities)):
            continue
        proven = dropped and _is_required(needs)
        older = "nvcc refuses its architecture, though code or PTX for older GPUs may run on it"
        yield kinds.ARCH_UNKNOWN_TO_TOOLKIT.finding(
            Severity.ERROR if proven else _severity(snapshot, needs, toolkit),
            f"CUDA {toolkit.first(2)} cannot compile for {group}",
            about=_TOPIC,
            evidence=["the toolkit has dropped this GPU" if dropped else older],
            fix=f"compile with {fixes.toolkits_for(group.capabilities[-1]) or 'an older CUDA'}",
        )


def _newer_than_driver(snapshot: Snapshot, needs: Needs, toolkit: Version) -> Iterator[Finding]:
    driver = driver_of(snapshot)
    if driver is None or cuda.runs_on(toolkit, driver.cuda) or has_started(snapshot, toolkit):
        return
    built = [build.cuda for build in builds_of(snapshot, needs) if build.cuda]
    if any(not cuda.runs_on(version, driver.cuda) for version in built):
        return
    update = fixes.driver_update(snapshot, toolkit)
    proven = driver.proven and _is_required(needs)
    yield kinds.DRIVER_TOO_OLD.finding(
        Severity.ERROR if proven else _severity(snapshot, needs, toolkit),
        f"the driver is too old for programs that are compiled with CUDA {toolkit.first(2)}",
        about=_TOPIC,
        evidence=[str(driver)],
        fix=fixes.either(update, f"compile with {fixes.older_cuda(driver)}"),
    )


def _uses_gcc(snapshot: Snapshot) -> bool:
    """Tell whether nvcc takes the gcc on PATH. Debian's and Ubuntu's own nvcc picks another."""
    packaged = any(
        install.product == "cuda" and install.active and install.path in ("/usr", "/usr/lib/cuda")
        for install in snapshot.installs
    )
    return snapshot.get(OS_SYSTEM) in (None, "linux") and not packaged


def _newer_gcc(snapshot: Snapshot, needs: Needs, toolkit: Version) -> Iterator[Finding]:
    gcc, newest = snapshot.get(GCC_VERSION), cuda.newest_gcc(toolkit)
    if not (gcc and newest and _uses_gcc(snapshot)) or cuda.within(gcc, newest):
        return
    later = cuda.first_toolkit_for_gcc(gcc)
    # Never an error: a build can name another compiler than the one on PATH.
    yield kinds.HOST_COMPILER_UNSUPPORTED.finding(
        _severity(snapshot, needs, toolkit),
        f"nvcc {toolkit.first(2)} refuses gcc {gcc}",
        about=_TOPIC,
        evidence=[f"it takes gcc up to {newest}"],
        fix=fixes.either(
            f"install g++-{newest} and pass `-ccbin g++-{newest}` to nvcc",
            f"use CUDA {later} or later" if later else "",
        ),
    )


def _other_than_torch(snapshot: Snapshot, needs: Needs, toolkit: Version) -> Iterator[Finding]:
    torch = next((build for build in framework_builds(snapshot) if build.framework is TORCH), None)
    if not (torch and torch.cuda) or torch.cuda_guessed or torch.cuda.major == toolkit.major:
        return
    compiling = _compiling_packages(snapshot)
    proven = _is_required(needs) and is_named(needs, "torch.", package("torch").name)
    suspected = compiling or is_named(needs, TOOLKIT_VERSION.name)
    who = [f"{name} compiles extensions as it runs" for name in compiling]
    yield kinds.TOOLKIT_MISMATCH.finding(
        error_if(proven) if suspected else Severity.NOTE,
        f"nvcc {toolkit.first(2)} cannot build extensions for {torch.name}",
        about=_TOPIC,
        evidence=[
            f"torch is built for CUDA {torch.cuda.first(2)}",
            *(who or ["torch itself brings its own CUDA, and does not use nvcc"]),
        ],
        fix=f"to compile extensions, install CUDA {torch.cuda.first(2)} and set CUDA_HOME to it",
    )


RULES = (toolkit_fits, tensorflow_lacks_its_cuda)
