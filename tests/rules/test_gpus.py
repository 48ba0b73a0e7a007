import pytest

from envlock.model.gpu_use import visible_entries
from envlock.model.request import DeviceChoice
from envlock.model.runs import KernelRun
from envlock.rules.judge import judge
from tests.support.snapshots import GTX_1080, H100, judge_saved, needing, raised, snapshot_of

ONE, TWO = "gpu.count>=1", "gpu.count>=2"
FULL = H100 | {"gpu.memory_free": 2**29, "gpu.processes": 1}
HELD = H100 | {"gpu.compute_mode": "exclusive", "gpu.processes": 1}
KEPT_BACK = H100 | {"gpu.hidden_by": "permissions"}
HIDING = {"env.CUDA_VISIBLE_DEVICES": "-1"}
NOT_GIVEN = {"job.scheduler": "slurm", "job.has_gpus": False}

# The snapshot, then the findings with no need and with a need for one GPU.
CASES = {
    "a sound GPU": (snapshot_of(gpus=[H100]), [], []),
    "no GPU": (snapshot_of(gpus=[]), [], ["error[no-gpu]"]),
    "nothing known": (snapshot_of(), [], []),
    "a job on a machine with no GPU": (snapshot_of(NOT_GIVEN, gpus=[]), [], ["error[no-gpu]"]),
    "a job kept from the machine's GPUs": (
        snapshot_of(NOT_GIVEN, gpus=[], hidden_gpus=[KEPT_BACK]),
        ["warning[device-hidden]"],
        ["error[device-hidden]"],
    ),
    "a job that reaches GPUs it was not given": (
        snapshot_of(NOT_GIVEN, gpus=[H100]),
        ["warning[device-hidden]"],
        ["warning[device-hidden]"],
    ),
    "a job with its share": (
        snapshot_of(NOT_GIVEN | {"job.has_gpus": True}, gpus=[H100], hidden_gpus=[KEPT_BACK]),
        [],
        [],
    ),
    "full": (snapshot_of(gpus=[FULL]), ["warning[gpu-busy]"], ["error[gpu-busy]"]),
    "one of two is held": (
        snapshot_of(gpus=[HELD, H100]),
        ["warning[gpu-busy]"],
        ["warning[gpu-busy]"],
    ),
    "full of this job": (snapshot_of(gpus=[FULL | {"gpu.used_by_job": True}]), [], []),
    "a paste from a running job": (snapshot_of(gpus=[FULL, HELD], origin="tool"), [], []),
    "a paste that hides what nvidia-smi lists": (
        snapshot_of(HIDING, gpus=[H100], origin="tool"),
        ["warning[device-hidden]"],
        ["error[device-hidden]"],
    ),
    "a paste that names more GPUs than it lists": (
        snapshot_of({"env.CUDA_VISIBLE_DEVICES": "2,3"}, gpus=[H100], origin="tool"),
        [],
        [],
    ),
    "pasted ECC errors": (
        snapshot_of(gpus=[H100 | {"gpu.ecc_errors": 2}], origin="tool"),
        ["error[gpu-unhealthy]"],
        ["error[gpu-unhealthy]"],
    ),
    "the same, on a GPU that the job may not use": (
        snapshot_of(
            {"env.CUDA_VISIBLE_DEVICES": "1"},
            gpus=[H100 | {"gpu.ecc_errors": 2}, H100],
            origin="tool",
        ),
        ["warning[gpu-unhealthy]"],
        ["warning[gpu-unhealthy]"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_severity_follows_need(case):
    snapshot, without_need, with_need = CASES[case]
    assert raised(judge(snapshot, needing())) == without_need
    assert raised(judge(snapshot, needing(ONE))) == with_need
    assert raised(judge_saved(snapshot, needing(skip=frozenset({"gpu"})))) == []


@pytest.mark.parametrize(
    ("scheduler", "option"),
    [("slurm", "--gres=gpu:2"), ("pbs", "-l select=1:ngpus=2"), ("lsf", "-gpu num=2")],
)
@pytest.mark.parametrize("hidden", [[], [KEPT_BACK]])
def test_the_fix_asks_the_scheduler(scheduler, option, hidden):
    snapshot = snapshot_of(NOT_GIVEN | {"job.scheduler": scheduler}, gpus=[], hidden_gpus=hidden)
    (finding,) = judge(snapshot, needing(TWO)).findings
    assert finding.fix == f"submit the job with `{option}`"


def test_too_few_gpus_is_an_unmet_requirement():
    assert raised(judge(snapshot_of(gpus=[H100]), needing(TWO))) == ["error[requirement-unmet]"]


def test_busy_gpus_are_one_finding_whose_fix_selects_the_rest():
    gpus = [gpu | {"gpu.selector": str(n + 4)} for n, gpu in enumerate([FULL, H100, HELD, H100])]
    (finding,) = judge(snapshot_of(gpus=gpus), needing(TWO)).findings
    assert (finding.summary, finding.fix) == ("2 GPUs are busy", "export CUDA_VISIBLE_DEVICES=5,7")


def test_a_mild_or_hidden_fault_does_not_explain_wrong_numbers():
    snapshot = snapshot_of(
        gpus=[H100 | {"gpu.link_width": 8, "gpu.max_link_width": 16}],
        hidden_gpus=[KEPT_BACK | {"gpu.lost": True}],
        kernels=[KernelRun("cuda", 0, "matmul", "wrong")],
    )
    expected = ["error[kernel-wrong]", "warning[gpu-unhealthy]", "warning[gpu-unhealthy]"]
    assert raised(judge(snapshot, needing())) == expected


def test_the_slices_of_one_card_give_one_finding():
    sick = H100 | {"gpu.index": 0, "gpu.mig": "1g.10gb", "gpu.ecc_errors": 1}
    snapshot = snapshot_of(gpus=[sick], hidden_gpus=[sick | {"gpu.hidden_by": "MIG"}] * 6)
    assert raised(judge(snapshot, needing())) == ["error[gpu-unhealthy]"]


@pytest.mark.parametrize(("number", "findings"), [(1, []), (2, ["error[no-gpu]"])])
def test_the_device_option_on_a_saved_snapshot(number, findings):
    needs = needing(device=DeviceChoice(cuda=(number,)))
    assert raised(judge_saved(snapshot_of(gpus=[H100, H100]), needs)) == findings


@pytest.mark.parametrize(
    ("gpus", "line"),
    [
        ([], "none, and none is required"),
        (
            [H100 | {"gpu.processes": 0}] * 2,
            "2 x H100 80GB HBM3, 79.6 GiB each, compute capability 9.0, idle",
        ),
        ([H100, GTX_1080], "1 x H100 80GB HBM3 + 1 x GeForce GTX 1080, compute capability 9.0/6.1"),
        ([{}], "1 x GPU"),
    ],
)
def test_the_line_for_sound_gpus(gpus, line):
    checked = judge(snapshot_of(gpus=gpus), needing()).checked
    assert [line.text for line in checked if line.subject == "GPUs"] == [line]


@pytest.mark.parametrize(
    ("value", "entries"),
    [
        ("0,2,-1,1", ["0", "2"]),
        (" 1, +02,3gpu", ["1", "2", "3"]),
        ("GPU-8932f937,MIG-GPU-8932f937/1/2", ["GPU-8932f937", "MIG-GPU-8932f937/1/2"]),
        ("0,,1", ["0"]),
        ("NoDevFiles", []),
        ("all", []),
    ],
)
def test_visible_entries(value, entries):
    assert visible_entries(value) == entries
