from pathlib import Path

import pytest

from envlock.model.installs import Install
from envlock.model.needs import Needs
from envlock.model.opencl import OpenCLVendor
from envlock.model.request import DeviceChoice
from envlock.project.matrix import parse_matrix
from envlock.rules.judge import judge
from tests.support.snapshots import GTX_1080, H100, needing, raised, snapshot_of

CLOVER = {"opencl.id": "1.0", "opencl.platform": "Clover", "opencl.type": "gpu"}
POCL = {"opencl.id": "0.0", "opencl.platform": "PoCL", "opencl.type": "cpu"}
TITAN_X = {"gpu.name": "Titan X", "gpu.possible_capabilities": ["5.2", "6.1"]}
UNMET = ["error[requirement-unmet]"]


def with_matrix(text, **options):
    return Needs(parse_matrix(text, "envlock.toml", Path()), **options)


def pasted(*gpus):
    snapshot = snapshot_of(gpus=list(gpus), origin="tool")
    del snapshot.facts.values["gpu.count"]
    return snapshot


CASES = {
    "met": (snapshot_of(gpus=[H100]), "gpu.memory>=80 GB", "pass"),
    "one GPU of two falls short": (
        snapshot_of(gpus=[H100, GTX_1080]),
        "gpu.memory>=80 GB",
        "rejected",
    ),
    "a GPU constraint needs a GPU": (snapshot_of(gpus=[]), "gpu.name!=T4", "rejected"),
    "unknown": (snapshot_of({"os.name": "x"}), "gpu.count>=1", "undetermined"),
    "absent": (snapshot_of({"matlab.release": None}), "matlab.release>=R2014b", "rejected"),
    "a shown GPU is at least one": (pasted(H100), "gpu.count>=1", "pass"),
    "a shown GPU may have a twin": (pasted(H100), "gpu.count>=2", "undetermined"),
    "every card of the name fits": (pasted(TITAN_X), "gpu.compute_capability>=5", "pass"),
    "some card of the name fits": (pasted(TITAN_X), "gpu.compute_capability>=6", "undetermined"),
    "no card of the name fits": (pasted(TITAN_X), "gpu.compute_capability>=7", "rejected"),
    "the default device is the first GPU": (
        snapshot_of(opencl=[POCL, CLOVER]),
        "opencl.type=gpu",
        "pass",
    ),
    "envlock's own device meets nothing": (
        snapshot_of({"opencl.count": 0}, opencl=[POCL | {"opencl.own": True}]),
        "opencl.type=cpu",
        "rejected",
    ),
    "a hung vendor may hold the default": (
        snapshot_of(opencl=[POCL], opencl_vendors=[OpenCLVendor("a.icd", state="timeout")]),
        "opencl.type=gpu",
        "undetermined",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_verdict(case):
    snapshot, requirement, verdict = CASES[case]
    assert judge(snapshot, needing(requirement)).verdict == verdict


def test_the_fix_selects_a_large_enough_subset():
    gpus = [card | {"gpu.selector": str(n + 4)} for n, card in enumerate([H100, GTX_1080, H100])]
    two, three = (
        judge(snapshot_of(gpus=gpus), needing("gpu.memory>=40 GB", f"gpu.count>={n}"))
        for n in (2, 3)
    )
    assert raised(two) == raised(three) == UNMET
    assert two.findings[0].fix == "export CUDA_VISIBLE_DEVICES=4,6"
    assert "CUDA_VISIBLE_DEVICES" not in three.findings[0].fix


@pytest.mark.parametrize(
    ("requirement", "gpus", "said"),
    [
        ("jax.version=true", None, "install 'jax[cuda1"),
        ("jax.version=true", [GTX_1080], "install 'jax[cuda12]"),
        ("jax.version=true", [], "install jax`"),
        ("torch.version=2.5", [H100], "torch==2.5"),
        ("torch.version=true", [{"gpu.vendor": "amd"}], "install PyTorch"),
        ("cupy.version=true", [], "install CuPy"),
    ],
)
def test_the_fix_installs_a_framework_that_is_absent(requirement, gpus, said):
    absent = {requirement.partition("=")[0]: None, "python.version": "3.12.3"}
    (finding,) = judge(snapshot_of(absent, gpus=gpus), needing(requirement)).findings
    assert said in finding.fix


def test_the_fix_names_an_installation_that_fits():
    installs = [Install("matlab", "R2013b", "/a", True), Install("matlab", "R2015a", "/opt/my lab")]
    snapshot = snapshot_of({"matlab.release": "R2013b"}, installs=installs)
    (finding,) = judge(snapshot, needing("matlab.release>=R2014b")).findings
    assert finding.fix == """export PATH='/opt/my lab/bin':"$PATH\""""


def test_skipping_the_gpu_judges_the_rest():
    needs = needing("gpu.count>=1", "os.name=Ubuntu", skip=frozenset({"gpu"}))
    assert judge(snapshot_of({"os.name": "Ubuntu"}), needs).verdict == "pass"
    assert raised(judge(snapshot_of({"os.name": "Debian"}), needs)) == UNMET


BROKEN = '[[broken]]\nopencl.platform = "Clover"\nreason = "no Clover"'


def test_a_broken_row_rejects_and_names_a_device_that_passes():
    snapshot = snapshot_of(opencl=[POCL, CLOVER])
    (finding,) = judge(snapshot, with_matrix(BROKEN)).findings
    assert (finding.id, finding.summary) == ("known-broken", "no Clover")
    assert "--device opencl:0.0" in finding.fix
    assert judge(snapshot, with_matrix(BROKEN, device=DeviceChoice(opencl="0.0"))).ok


def test_a_broken_row_needs_all_its_facts_on_one_gpu():
    row = with_matrix('[[broken]]\ngpu.name = "H100"\ngpu.memory = "<10 GB"')
    assert judge(snapshot_of(gpus=[H100, GTX_1080]), row).ok
    assert judge(snapshot_of(gpus=[{"gpu.name": "H100"}]), row).ok
    assert not judge(snapshot_of(gpus=[H100, H100 | {"gpu.memory": 10**9}]), row).ok


ROWS = """
[[tested]]
os.name = "CentOS"
gpu.name = "K80"
[[tested]]
os.name = "Ubuntu"
toolkit.version = "7.5"
gpu.name = "A100"
"""


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("warn", ["warning[untested]"]), ("reject", ["error[untested]"]), ("allow", [])],
)
def test_untested_shows_only_the_nearest_rows_differences(setting, expected):
    needs = with_matrix(f'untested = "{setting}"\n{ROWS}')
    result = judge(snapshot_of({"os.name": "Ubuntu"}, gpus=[H100]), needs)
    assert raised(result) == expected
    for finding in result.findings:
        assert "row 2" in finding.where
        assert finding.evidence == (
            "gpu.name is NVIDIA H100 80GB HBM3 on GPU 0; the row has A100",
            "unknown, so not compared: toolkit.version",
        )


def test_a_row_that_may_match_is_not_untested():
    snapshot = snapshot_of({"os.name": "Ubuntu"})
    assert judge(snapshot, with_matrix(ROWS)).findings == ()
    assert judge(snapshot, with_matrix(f'untested = "reject"\n{ROWS}')).verdict == "undetermined"
