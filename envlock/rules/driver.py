"""These rules say whether the GPU's driver is there, and starts."""

import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

from envlock.model import finding_kinds as kinds
from envlock.model.facts import driver
from envlock.model.facts import gpu as facts
from envlock.model.facts.host import OS_CONTAINER
from envlock.model.findings import Finding, Severity, StatusLine, error_if
from envlock.model.gpu_use import why_broken
from envlock.model.needs import Needs
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.rules.analysis.hardware import has_windows_driver, uses_driver
from envlock.rules.topics import GPUS, LICENSE_FIX, card_label

_DRIVER = "driver"
"""The GPUs still run beside a fault with this topic, so it explains nothing of theirs."""
_MISMATCHES = (driver.CUDA_DRIVER_MISMATCH, driver.CUDA_COMPAT_NOT_SUPPORTED)
_NOT_READY = (driver.CUDA_SYSTEM_NOT_READY, driver.CUDA_NOT_LICENSED)
_OWN_CAUSES = (0, driver.CUDA_STUB_LIBRARY, driver.CUDA_NO_DEVICE, *_NOT_READY)
"""These answers of cuInit never point to a mismatch or to a missing part."""


def driver_mismatch(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    status = snapshot.get(driver.DRIVER_CUDA_STATUS)
    module, library = snapshot.get(driver.DRIVER_VERSION), snapshot.get(driver.DRIVER_LIBRARY)
    nvml_refuses = snapshot.get(driver.DRIVER_NVML_STATUS) == driver.NVML_VERSION_MISMATCH
    # Forward-compatibility packages pair unequal versions on purpose.
    suspect = status not in _OWN_CAUSES and _versions_differ(snapshot) and not _is_compat(snapshot)
    if not (status in _MISMATCHES or nvml_refuses or suspect):
        return
    if status == 0:
        yield kinds.DRIVER_MISMATCH.finding(
            Severity.WARNING,
            "NVML does not match the loaded kernel module, though CUDA starts",
            about=_DRIVER,
            evidence=["nvidia-smi and NCCL need NVML"],
        )
        return
    evidence = [
        snapshot.get(driver.DRIVER_ERROR),
        nvml_refuses and "NVML says: Driver/library version mismatch",
        library and f"libcuda is {library}",
        module and f"the kernel module is {module}",
    ]
    proven = status is not None or nvml_refuses
    yield kinds.DRIVER_MISMATCH.finding(
        error_if(proven and uses_driver(snapshot, needs)),
        "NVIDIA's libraries do not match its loaded kernel module",
        about=GPUS,
        evidence=[line for line in evidence if line],
        fix=_mismatch_fix(snapshot, module, library),
        fault="setup" if _is_compat(snapshot) else None,
    )


def fabric_not_ready(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    status = snapshot.get(driver.DRIVER_CUDA_STATUS)
    if status != driver.CUDA_SYSTEM_NOT_READY:
        return
    version = snapshot.get(driver.DRIVER_VERSION)
    yield kinds.FABRIC_NOT_READY.finding(
        error_if(uses_driver(snapshot, needs)),
        "CUDA does not start, because the NVSwitch fabric is not ready",
        about=GPUS,
        evidence=_error(snapshot),
        fix=kinds.fabric_manager_fix(f"version {version}") if version else "",
    )


def not_licensed(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    status = snapshot.get(driver.DRIVER_CUDA_STATUS)
    if status == driver.CUDA_NOT_LICENSED:
        yield kinds.DRIVER_MISSING.finding(
            error_if(uses_driver(snapshot, needs)),
            "CUDA does not start, because the vGPU has no license",
            about=GPUS,
            evidence=_error(snapshot),
            fix=LICENSE_FIX,
        )


def stub_library(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    if not _is_stub(snapshot):
        return
    path = snapshot.get(driver.DRIVER_LIBRARY_PATH)
    folder = shlex.quote(str(PurePosixPath(path).parent)) if path else "the toolkit's stubs folder"
    yield kinds.LIBRARY_SHADOWED.finding(
        error_if(needs.gpus),
        "programs load the toolkit's stub libcuda, which serves for linking only",
        about=GPUS,
        evidence=[*([f"libcuda is {path}"] if path else []), *_error(snapshot)],
        fix=f"take {folder} out of LD_LIBRARY_PATH and /etc/ld.so.conf.d",
    )


def cuda_does_not_start(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    status = snapshot.get(driver.DRIVER_CUDA_STATUS)
    if status in (None, *_OWN_CAUSES, *_MISMATCHES) or _is_stub(snapshot):
        return
    # With no GPU from NVML, or a broken one, the cause lies deeper and has a finding of its own.
    if not _nvidia(snapshot.gpus) or any(map(why_broken, snapshot.gpus)):
        return
    if any(map(why_broken, snapshot.hidden_gpus)):
        fix = "a GPU outside this job is lost or needs a reset, which can stop CUDA for all: reboot"
    elif status in driver.CUDA_MPS_ERRORS:
        fix = "restart nvidia-cuda-mps-control, or unset CUDA_MPS_PIPE_DIRECTORY"
    elif snapshot.get(OS_CONTAINER):
        fix = "restart the container; if that does not help, run `nvidia-modprobe -u` on the host"
    else:
        fix = "reboot, or on Linux run `sudo rmmod nvidia_uvm; sudo modprobe nvidia_uvm`"
    yield kinds.DRIVER_MISSING.finding(
        Severity.ERROR,
        "the driver lists the GPUs, but CUDA does not start",
        about=GPUS,
        evidence=_error(snapshot),
        fix=fix,
        variant=status,
    )


def driver_missing(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    status = snapshot.get(driver.DRIVER_CUDA_STATUS)
    nvml = snapshot.get(driver.DRIVER_NVML_STATUS)
    other_cause = status in (*_MISMATCHES, *_NOT_READY) or _is_stub(snapshot)
    count = snapshot.get(facts.GPU_COUNT)
    if snapshot.gpus or count or other_cause:
        return
    if nvml in (driver.NVML_VERSION_MISMATCH, *driver.NVML_GPU_FAULTS):
        return
    cards = [gpu for gpu in snapshot.hidden_gpus if gpu.get(facts.GPU_HIDDEN_BY) == facts.BY_DRIVER]
    if not needs.gpus:
        # Many desktops have AMD graphics, and servers keep cards aside for virtual machines.
        cards = [card for card in _nvidia(cards) if card.get(facts.GPU_KERNEL_DRIVER) != "vfio-pci"]
    if cards:
        summary, fix = _missing_part(snapshot, cards)
        evidence = [*map(_binding, cards), *_error(snapshot)]
    elif (
        nvml == driver.NVML_DRIVER_NOT_LOADED
        and snapshot.get(facts.PCI_GPUS) is None
        and needs.gpus
    ):
        summary, fix, evidence = "NVIDIA's kernel module is not loaded", "", _error(snapshot)
    else:
        return
    yield kinds.DRIVER_MISSING.finding(
        error_if(needs.gpus),
        summary,
        about=GPUS,
        evidence=dict.fromkeys(evidence),
        fix=fix,
        fault="setup" if _left_out_of_container(snapshot) else None,
        variant=(status, nvml, [card.get(facts.GPU_KERNEL_DRIVER) for card in cards]),
    )


def driver_checked(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine]:
    version, cuda = snapshot.get(driver.DRIVER_VERSION), snapshot.get(driver.DRIVER_CUDA)
    supports = f"for CUDA up to {cuda}" if cuda else ""
    nvml = snapshot.get(driver.DRIVER_NVML_STATUS)
    if not (version or cuda):
        return
    if nvml == driver.NVML_DRIVER_NOT_LOADED and not snapshot.gpus:
        library = " ".join(map(str, filter(None, ["libcuda", snapshot.get(driver.DRIVER_LIBRARY)])))
        installed = ", ".join(filter(None, [f"{library} is installed", supports]))
        text = f"{installed}; its kernel module is not loaded"
        yield StatusLine("driver", text, ran=False, unless=(kinds.DRIVER_MISSING,))
    elif snapshot.get(driver.DRIVER_CUDA_STATUS) in (None, 0, driver.CUDA_NO_DEVICE):
        text = ", ".join(map(str, filter(None, [version, supports])))
        faults = kinds.DRIVER_MISMATCH, kinds.DRIVER_MISSING, kinds.DRIVER_TOO_OLD
        yield StatusLine("driver", text, unless=faults)


def _error(snapshot: Snapshot) -> list[str]:
    return [error] if (error := snapshot.get(driver.DRIVER_ERROR)) else []


def _nvidia(gpus: list[Readings]) -> list[Readings]:
    return [gpu for gpu in gpus if gpu.get(facts.GPU_VENDOR) in ("nvidia", None)]


def _versions_differ(snapshot: Snapshot) -> bool:
    module, library = snapshot.get(driver.DRIVER_VERSION), snapshot.get(driver.DRIVER_LIBRARY)
    # Windows, and WSL with it, numbers its driver apart from libcuda.
    if not (module and library) or has_windows_driver(snapshot):
        return False
    # A paste may give 535.104 for 535.104.05, and TensorFlow writes 384.81.0 for 384.81.
    places = min(len(module.parts), len(library.parts))
    return module.parts[:places] != library.parts[:places]


def _library_folders(snapshot: Snapshot) -> tuple[str, ...]:
    return PurePosixPath(snapshot.get(driver.DRIVER_LIBRARY_PATH) or "").parent.parts


def _is_compat(snapshot: Snapshot) -> bool:
    return bool({"compat", "cuda-compat"} & set(_library_folders(snapshot)))


def _is_stub(snapshot: Snapshot) -> bool:
    status = snapshot.get(driver.DRIVER_CUDA_STATUS)
    # Stubs from before CUDA 11.1 have no code of their own.
    in_stubs = bool(status) and _library_folders(snapshot)[-1:] == ("stubs",)
    return status == driver.CUDA_STUB_LIBRARY or in_stubs


def _mismatch_fix(snapshot: Snapshot, module: Version | None, library: Version | None) -> str:
    path = snapshot.get(driver.DRIVER_LIBRARY_PATH)
    if path and _is_compat(snapshot):
        folder = shlex.quote(str(PurePosixPath(path).parent))
        return f"take {folder} out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, or update the driver"
    if module and library and library > module:
        return f"reboot to load the kernel module of driver {library}"
    if module and library and library < module:
        stale = shlex.quote(path) if path else f"libcuda {library}"
        return f"remove {stale}, so that programs load the libcuda of driver {module}"
    return ""


def _left_out_of_container(snapshot: Snapshot) -> bool:
    has_driver = snapshot.get(driver.DRIVER_VERSION) is not None
    no_libcuda = snapshot[driver.DRIVER_CUDA_STATUS] is None and not _error(snapshot)
    return bool(snapshot.get(OS_CONTAINER)) and has_driver and no_libcuda


def _binding(card: Readings) -> str:
    module = card[facts.GPU_KERNEL_DRIVER]
    if module is None:
        return f"{card_label(card)} has no driver"
    return card_label(card) + (f" is bound to {module}" if isinstance(module, str) else " is there")


def _missing_part(snapshot: Snapshot, cards: list[Readings]) -> tuple[str, str]:
    """Return the summary and the fix."""
    modules = {card.get(facts.GPU_KERNEL_DRIVER) for card in cards}
    version = snapshot.get(driver.DRIVER_VERSION)
    if modules == {"vfio-pci"}:
        return "the GPU is set aside for virtual machines", "unbind it from vfio-pci, and reboot"
    if not _nvidia(cards):
        return "AMD's compute driver is not loaded", "install the amdgpu driver, and reboot"
    if _left_out_of_container(snapshot):
        options = "`--gpus all` (Apptainer: `--nv`), and `compute` in NVIDIA_DRIVER_CAPABILITIES"
        return "NVIDIA's driver is not passed into this container", f"start it with {options}"
    if "nouveau" in modules:
        fix = "install NVIDIA's driver, blacklist nouveau, and reboot"
        return "the GPU is driven by nouveau, which has no CUDA", fix
    if version and snapshot[driver.DRIVER_CUDA_STATUS] is None:
        fix = f"install the libcuda of driver {version} again, and run `sudo ldconfig`"
        return "NVIDIA's kernel module is loaded, but libcuda does not load", fix
    if version:
        fix = "`sudo dmesg | grep NVRM` says why; the card may need another driver branch"
        return f"driver {version} is loaded, but does not run the GPU", fix
    if snapshot.get(driver.DRIVER_CUDA_STATUS) is not None:
        fix = "run `sudo modprobe nvidia`; if it fails, rebuild it for this kernel, or sign it"
        return "NVIDIA's driver is installed, but its kernel module is not loaded", fix
    return "the machine has an NVIDIA GPU, but not its driver", ""


RULES = (
    driver_mismatch,
    fabric_not_ready,
    not_licensed,
    stub_library,
    cuda_does_not_start,
    driver_missing,
    driver_checked,
)
