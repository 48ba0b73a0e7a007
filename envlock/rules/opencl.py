"""These rules judge OpenCL's loader, its vendors, and whether the job has a device to use."""

import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

from envlock.model.facts import opencl as facts
from envlock.model.facts.env import env
from envlock.model.finding_kinds import OPENCL_BROKEN_PLATFORM, OPENCL_NO_PLATFORM
from envlock.model.findings import (
    ANYTHING,
    Finding,
    Judgement,
    Severity,
    StatusLine,
    Undetermined,
    error_if,
)
from envlock.model.needs import Needs
from envlock.model.opencl import OpenCLVendor
from envlock.model.readings import Readings
from envlock.model.snapshot import Snapshot
from envlock.rules.topics import OPENCL, file_topic, opencl_label

_FAULTS = {
    "missing": "cannot be loaded",
    "error": "fails when asked for its devices",
    "crash": "crashes the program that calls it",
    "timeout": "does not answer",
}
_LACKS = {
    "cache": (
        "cannot write its kernel cache, so programs do not get its device",
        'export POCL_CACHE_DIR="$(mktemp -d)"',
    ),
    "linker": (
        "finds no working linker, so a program aborts at its first new kernel",
        "install gcc and binutils, and keep `ld` on PATH",
    ),
}
_SELECTING_VARIABLES = (
    "OCL_ICD_VENDORS",
    "OCL_ICD_FILENAMES",
    "OPENCL_VENDOR_PATH",
    "POCL_DEVICES",
    "RUSTICL_ENABLE",
)
_REGISTER_FIX = "put the driver's `.icd` file in a folder, and set OCL_ICD_VENDORS to that folder"


def broken_vendors(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    no_device = snapshot.opencl_in_use(needs.device.opencl) is None
    for vendor in snapshot.opencl_vendors:
        if vendor.state not in _FAULTS:
            continue
        # A driver that is only left behind costs a job with another device nothing.
        in_the_way = no_device or vendor.state in ("crash", "timeout")
        name = f"the OpenCL driver {_name(vendor)}"
        yield OPENCL_BROKEN_PLATFORM.finding(
            error_if(_needs_device(needs) and in_the_way and vendor.state != "timeout"),
            f"{name} {_FAULTS[vendor.state]}",
            about=OPENCL if in_the_way else file_topic(vendor.icd),
            evidence=_vendor_evidence(vendor),
            fix=_vendor_fix(vendor),
            fault="setup" if vendor.state == "timeout" else None,
            variant=(vendor.icd, vendor.state),
        )
        if vendor.state == "timeout" and needs.opencl:
            fix = "run again with a longer `--timeout`"
            yield Undetermined("cannot tell whether OpenCL starts", f"{name} did not answer", fix)


def no_device(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    chosen = needs.device.opencl
    listed = snapshot.get(facts.OPENCL_COUNT) is not None
    if not (listed and _needs_device(needs)) or snapshot.opencl_in_use(chosen) is not None:
        return
    if snapshot.get(facts.OPENCL_COUNT) == 0:
        ignored = list(_ignored_variables(snapshot))
        yield OPENCL_NO_PLATFORM.finding(
            Severity.ERROR,
            "the job uses OpenCL, and there is no OpenCL device",
            about=OPENCL,
            evidence=[*_why_no_device(snapshot), *ignored],
            fix=_REGISTER_FIX if ignored else "",
        )
    elif (devices := _devices(snapshot)) and all(device.get(facts.OPENCL_ID) for device in devices):
        yield OPENCL_NO_PLATFORM.finding(
            Severity.ERROR,
            f"`--device opencl:{chosen}` names no device",
            about=OPENCL,
            evidence=[f"there is {opencl_label(device)}" for device in devices],
            fix="name one of these, or leave `--device` out to use the default",
            where="--device",
        )


def unasked_device(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """Whoever pastes clinfo wants a working device, whether or not a matrix says so."""
    if snapshot.get(facts.OPENCL_COUNT) == 0 and _is_from_text(snapshot) and not needs.opencl:
        summary = "no OpenCL platform offers a device"
        yield OPENCL_NO_PLATFORM.finding(Severity.WARNING, summary, about=ANYTHING)
    position = snapshot.opencl_in_use(needs.device.opencl)
    if position is None or facts.OPENCL_PLATFORM.name in needs.matrix.fact_names():
        return
    # Simple kernels do run on Clover, so this only warns. On a probed device the kernels tell.
    device = snapshot.opencl[position]
    if device.get(facts.OPENCL_PLATFORM) == "Clover" and not device.is_probed:
        yield OPENCL_BROKEN_PLATFORM.finding(
            Severity.WARNING,
            "programs get their OpenCL device from Clover, on which many kernels fail",
            about=ANYTHING,
            evidence=["Clover stops at OpenCL 1.1, and Mesa removed it in 25.2"],
            fix="use the OpenCL driver of the GPU's maker, or Mesa's Rusticl with RUSTICL_ENABLE",
        )


def pocl_lacks(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """Only warn, since the run may have another home or PATH, or its kernels ready built."""
    position = snapshot.opencl_in_use(needs.device.opencl)
    if position is None or not needs.opencl:
        return
    lacking = snapshot.opencl[position].get(facts.OPENCL_LACKS) or ()
    for name, (fault, fix) in _LACKS.items():
        if name in lacking:
            yield OPENCL_BROKEN_PLATFORM.finding(
                Severity.WARNING, f"PoCL {fault}", about=f"pocl:{name}", fix=fix, fault="setup"
            )


def devices_found(snapshot: Snapshot, needs: Needs) -> Iterator[StatusLine]:
    if (reason := snapshot.not_run.get("opencl")) and "gpu" not in needs.skip:
        yield StatusLine("OpenCL", reason, ran=False)
    position = snapshot.opencl_in_use(needs.device.opencl)
    if position is None:
        return
    device, count = snapshot.opencl[position], len(_devices(snapshot))
    version = device.get(facts.OPENCL_VERSION)
    role = "chosen from" if needs.device.opencl else "the default of"
    parts = [
        opencl_label(device),
        version and f"OpenCL {version}",
        count > 1 and f"{role} {count} devices",
        any(vendor.stops_loader for vendor in snapshot.opencl_vendors)
        and "without the broken driver",
    ]
    yield StatusLine("OpenCL", ", ".join(part for part in parts if part))


def _needs_device(needs: Needs) -> bool:
    """Say whether the job needs a device. A count that 0 meets asks for none."""
    named = [
        requirement
        for requirement in needs.matrix.constraints()
        if requirement.fact.name.startswith("opencl.")
    ]
    content = bool(named) and all(
        requirement.fact is facts.OPENCL_COUNT and requirement.holds(0) for requirement in named
    )
    return needs.opencl and (needs.device.opencl is not None or not content)


def _is_from_text(snapshot: Snapshot) -> bool:
    return snapshot.origin(facts.OPENCL_COUNT) in ("tool", "prose")


def _devices(snapshot: Snapshot) -> list[Readings]:
    return [device for device in snapshot.opencl if not device.get(facts.OPENCL_BUNDLED)]


def _name(vendor: OpenCLVendor) -> str:
    return vendor.platform or (vendor.library or vendor.icd).rpartition("/")[2]


def _vendor_evidence(vendor: OpenCLVendor) -> Iterator[str]:
    yield f"{vendor.icd} registers {vendor.library or 'it'}"
    if vendor.detail:
        yield vendor.detail
    if vendor.stops_loader:
        yield "the loader starts every driver, so this stops every OpenCL program, on any device"


def _vendor_fix(vendor: OpenCLVendor) -> str:
    if not vendor.icd.endswith(".icd"):
        return f"reinstall that driver, or take it out of {vendor.icd}"
    old, new = shlex.quote(vendor.icd), shlex.quote(f"{vendor.icd}.off")
    return f"reinstall that driver, or unregister it: `sudo mv {old} {new}`"


def _why_no_device(snapshot: Snapshot) -> Iterator[str]:
    for vendor in snapshot.opencl_vendors:
        if vendor.state == "empty":
            yield f"{_name(vendor)} is installed, and offers no device"
    for name in _SELECTING_VARIABLES:
        if value := snapshot.get(env(name)):
            yield f"{name} is {value}"


def _ignored_variables(snapshot: Snapshot) -> Iterator[str]:
    """Name the settings that gave no driver, and that only some loaders follow."""
    if _is_from_text(snapshot):
        return
    sources = [vendor.icd for vendor in snapshot.opencl_vendors]
    if snapshot.get(env("OCL_ICD_FILENAMES")) and "OCL_ICD_FILENAMES" not in sources:
        yield "the loader took no driver from OCL_ICD_FILENAMES, which ocl-icd up to 2.3.3 ignores"
    if chosen := snapshot.get(env("OCL_ICD_VENDORS")):
        if re.search(r"\.(icd|so[.\d]*)$", chosen) and not sources:
            yield "the loader took no driver from that file; Khronos's loader takes only a folder"
    elif (path := snapshot.get(env("OPENCL_VENDOR_PATH"))) and not any(
        PurePosixPath(source).parent == PurePosixPath(path) for source in sources
    ):
        yield "the loader took no driver from OPENCL_VENDOR_PATH, which Khronos's loader ignores"


RULES = (broken_vendors, no_device, unasked_device, pocl_lacks, devices_found)
