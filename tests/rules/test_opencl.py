import pytest

from envlock.model.findings import StatusLine, Undetermined
from envlock.model.opencl import OpenCLVendor
from envlock.model.request import DeviceChoice
from envlock.model.values import Unknown
from envlock.rules.opencl import RULES
from tests.support.snapshots import needing, raised, snapshot_of

CPU = {"opencl.id": "0.0", "opencl.type": "cpu", "opencl.device": "Xeon"}
GPU = {"opencl.id": "1.0", "opencl.type": "gpu", "opencl.device": "Pitcairn"}
OPENCL = needing("opencl.count>=1")
NO_PLATFORM = ["error[opencl-no-platform]"]


def said(snapshot, needs):
    return [each for rule in RULES for each in rule(snapshot, needs)]


def choosing(device):
    return needing(device=DeviceChoice(opencl=device))


DEVICES = {
    "none, and none needed": (snapshot_of(opencl=[]), needing(), []),
    "none": (snapshot_of(opencl=[]), OPENCL, NO_PLATFORM),
    "none, as required": (snapshot_of(opencl=[]), needing("opencl.count=0"), []),
    "none, on a login node": (
        snapshot_of(opencl=[]),
        needing("opencl.count>=1", skip=frozenset({"gpu"})),
        [],
    ),
    "only envlock's own": (
        snapshot_of({"opencl.count": 0}, opencl=[CPU | {"opencl.own": True}]),
        choosing("0.0"),
        NO_PLATFORM,
    ),
    "the text does not say": (snapshot_of(), OPENCL, []),
    "the probe did not finish": (snapshot_of({"opencl.count": Unknown("late")}), OPENCL, []),
    "counted and not listed": (snapshot_of({"opencl.count": 2}), choosing("0.0"), []),
    "the chosen one is there": (snapshot_of(opencl=[CPU, GPU]), choosing("0.0"), []),
    "the chosen one is not": (snapshot_of(opencl=[CPU, GPU]), choosing("0.1"), NO_PLATFORM),
    "listed without numbers": (snapshot_of(opencl=[{"opencl.type": "cpu"}]), choosing("0.0"), []),
}


@pytest.mark.parametrize("case", DEVICES)
def test_whether_the_job_has_a_device(case):
    snapshot, needs, expected = DEVICES[case]
    assert raised(said(snapshot, needs)) == expected


@pytest.mark.parametrize(
    ("state", "alone", "beside_another"),
    [
        ("ok", None, None),
        ("empty", None, None),
        ("missing", "error", "warning"),
        ("error", "error", "warning"),
        ("crash", "error", "error"),
        ("timeout", "warning", "warning"),
    ],
)
def test_a_broken_vendor_rejects_only_when_it_is_in_the_jobs_way(state, alone, beside_another):
    vendors = [OpenCLVendor("/etc/OpenCL/vendors/a.icd", "liba.so", state=state)]
    for devices, needs, severity in [
        (None, OPENCL, alone),
        ([CPU], OPENCL, beside_another),
        ([CPU], needing(), alone and "warning"),
    ]:
        judgements = said(snapshot_of(opencl=devices, opencl_vendors=vendors), needs)
        assert raised(judgements) == ([f"{severity}[opencl-broken-platform]"] if severity else [])
        undetermined = any(isinstance(judgement, Undetermined) for judgement in judgements)
        assert undetermined == (state == "timeout" and needs.opencl)


def test_the_fix_quotes_the_file():
    vendors = [OpenCLVendor("/opt/my cl/$(a).icd", state="missing")]
    (finding,) = said(snapshot_of(opencl_vendors=vendors), needing())
    assert "sudo mv '/opt/my cl/$(a).icd' '/opt/my cl/$(a).icd.off'" in finding.fix


@pytest.mark.parametrize(
    ("needs", "text"),
    [
        (needing(), "opencl:1.0 (Pitcairn), the default of 2 devices"),
        (choosing("0.0"), "opencl:0.0 (Xeon), chosen from 2 devices"),
    ],
)
def test_the_device_in_use_is_named(needs, text):
    assert said(snapshot_of(opencl=[CPU, GPU]), needs) == [StatusLine("OpenCL", text)]


EMPTY = [OpenCLVendor("/opt/cl/a.icd", "liba.so", state="empty")]
LISTED = [OpenCLVendor("OCL_ICD_FILENAMES", "liba.so", state="empty")]
# The variable, its value, the vendors, and the loader that would ignore it.
VARIABLES = {
    "a list that was not read": ("OCL_ICD_FILENAMES", "liba.so", EMPTY, "ocl-icd"),
    "a list that was read": ("OCL_ICD_FILENAMES", "liba.so", LISTED, None),
    "a file that was not read": ("OCL_ICD_VENDORS", "/opt/cl/a.icd", [], "Khronos"),
    "a file that was read": ("OCL_ICD_VENDORS", "/opt/cl/a.icd", EMPTY, None),
    "an empty folder": ("OCL_ICD_VENDORS", "/opt/cl", [], None),
    "a path that was not read": ("OPENCL_VENDOR_PATH", "/opt/other", EMPTY, "Khronos"),
    "a path that was read": ("OPENCL_VENDOR_PATH", "/opt/cl/", EMPTY, None),
}


@pytest.mark.parametrize("case", VARIABLES)
def test_a_variable_that_the_loader_ignores_is_named(case):
    name, value, vendors, loader = VARIABLES[case]
    snapshot = snapshot_of({f"env.{name}": value}, opencl=[], opencl_vendors=vendors)
    (finding,) = said(snapshot, OPENCL)
    assert (loader or f"{name} is {value}") in finding.evidence[-1]
    assert ("set OCL_ICD_VENDORS" in finding.fix) == bool(loader)
