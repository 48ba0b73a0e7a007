"""NVLinks, and what a GPU does under load, through the stand-in driver."""

import pytest

from envlock.probes.gpus import watch
from tests import standin
from tests.standin import card
from tests.standin.probing import column, judged, probed, statuses
from tests.support.snapshots import raised

LINK, ILL = ["warning[interconnect-broken]"], ["warning[gpu-unhealthy]"]


def linked(**changes):
    return card("H100", **{"nvlinks": 18} | changes)


def not_read(result):
    return [line.text for line in result.checked if line.subject == "GPUs" and not line.ran]


def v100s(*up):
    return [card("V100", nvlinks=6, nvlinks_down=6 - links) for links in up]


BRIDGED = {"name": "NVIDIA H100 PCIe", "nvlinks_down": 6}
# The cards, the links that each has up, and the findings.
BOARDS = {
    "sound": ([linked(), linked()], [18, 18], []),
    "old errors": ([linked(), linked(nvlink_replays=900)], [18, 18], []),
    "one link down": ([linked(), linked(nvlinks_down=1)], [18, 17], LINK),
    "every link down": ([linked(), linked(nvlinks_down=18)], [18, 0], LINK),
    "links that sleep": ([linked(), linked(nvlinks_asleep=4)], [18, 18], []),
    "bridges that use some": ([linked(**BRIDGED)] * 2, [12, 12], []),
    "a third card without a bridge": (
        [linked(**BRIDGED), linked(**BRIDGED), linked(**BRIDGED | {"nvlinks_down": 18})],
        [12, 12, 0],
        [],
    ),
    "cards with no bridges": ([linked(**BRIDGED | {"nvlinks_down": 18})] * 2, [0, 0], []),
    "one GPU of a board": ([linked(nvlinks_down=18)], [0], []),
    "half of a V100 board": (v100s(4, 4, 5, 5), [4, 4, 5, 5], []),
    "and one of those with no link": (v100s(4, 0, 5, 5), None, LINK),
    "a whole V100 board": (v100s(6, 4, 6, 6, 6, 6, 6, 6), None, LINK),
    "other models": ([linked(), card("A100", nvlinks=12), "T4"], [18, 12, 0], []),
    "MIG mode": ([card("A100", nvlinks=12), card("MIG", nvlinks=12, nvlinks_down=12)], None, []),
}


@pytest.mark.parametrize("case", BOARDS)
def test_nvlinks_are_compared_with_a_twins(tmp_path, case):
    gpus, up, findings = BOARDS[case]
    snapshot = probed(standin.machine(tmp_path, gpus), depth="facts")
    assert up is None or column(snapshot.gpus, "gpu.nvlinks_up") == up
    result = judged(snapshot)
    assert (raised(result), result.verdict) == (findings, "pass")
    assert all(f.fault == "machine" and f.summary.startswith("GPU 1 ") for f in result.findings)


def test_a_board_whose_links_are_all_down_gets_a_note(tmp_path):
    env = standin.machine(tmp_path, [linked(nvlinks_down=18)] * 2)
    (finding,) = judged(probed(env, depth="facts")).findings
    assert (finding.severity, finding.summary) == ("note", "2 GPUs have NVLinks, and none is up")


def test_a_job_with_one_gpu_gets_a_note_unless_it_requires_the_links(tmp_path):
    env = standin.machine(tmp_path, [linked(), linked(nvlinks_down=2)])
    snapshot = probed(env | {"CUDA_VISIBLE_DEVICES": "1"}, depth="facts")
    assert raised(judged(snapshot)) == ["note[interconnect-broken]"]
    assert judged(snapshot, "gpu.nvlinks_up>=18").verdict == "rejected"


def test_blackwell_gives_its_counters_as_fields(tmp_path):
    gpus = [linked(nvlink_replays=2), linked(capability="10.0", nvlink_replays=3)]
    snapshot = probed(standin.machine(tmp_path, gpus), depth="facts")
    assert sorted(column(snapshot.gpus, "gpu.nvlink_errors")) == [36, 54]


def test_full_depth_sees_what_only_load_shows(tmp_path):
    gpus = [
        linked(under_load={"throttle": 0x4, "corrected_errors": 15}),
        linked(under_load={"throttle": 0x48, "temperature": 91, "ecc_errors": 2}),
        linked(under_load={"nvlink_replays": 1, "nvlinks_down": 1}),
        linked(under_load={"throttle": 0x48}, held_by=1),
    ]
    snapshot = probed(standin.machine(tmp_path, gpus), depth="full", timeout=280)
    assert column(snapshot.gpus, "gpu.slowdown") == [None] * 4
    assert column(snapshot.gpus, "gpu.new_corrected_errors") == [3, 0, 0, None]
    result = judged(snapshot)
    ours = [f for f in result.findings if f.about.startswith(("gpu-health", "nvlink"))]
    assert (raised(ours), result.verdict) == (ILL + LINK, "pass")
    assert [(f.summary.replace(f" ({gpus[0].name})", ""), f.evidence[0]) for f in ours] == [
        (
            "GPU 1 had 2 uncorrected ECC errors under load",
            "it also cut its clocks under load at up to 91 C, because it is too hot",
        ),
        (
            "GPU 2 lost 1 NVLink under load",
            "it also had 17 replays or recoveries on its NVLinks under load",
        ),
    ]


def test_the_default_depth_claims_nothing_of_load(tmp_path):
    (gpu,) = probed(standin.machine(tmp_path, [linked(under_load={"throttle": 0x48})])).gpus
    assert not [name for name in gpu.values if "load" in name or "new_" in name]


# The call, how it goes wrong, and what is then said to be unread.
BREAKS = [
    ("nvmlEventSetCreate", 999, ["the new Xids"]),
    ("nvmlDeviceRegisterEvents", 4, ["the new Xids"]),
    ("nvmlDeviceRegisterEvents", 3, []),
    ("nvmlDeviceRegisterEvents", "hang", ["the NVLinks", "the new Xids"]),
    ("nvmlEventSetWait_v2", 999, ["the new Xids"]),
    ("nvmlDeviceGetNvLinkState", 999, ["the NVLinks"]),
    ("nvmlDeviceGetNvLinkState", "crash", ["the NVLinks", "the new Xids"]),
    ("nvmlDeviceGetNvLinkErrorCounter", 999, ["the NVLink errors"]),
]


@pytest.mark.parametrize(("call", "fault", "unread"), BREAKS)
def test_a_watch_that_fails_costs_only_its_own_facts(tmp_path, monkeypatch, call, fault, unread):
    if fault == "hang":
        monkeypatch.setattr(watch, "_REPLY_SECONDS", 0.5)
    snapshot = probed(standin.machine(tmp_path, [card("T4", nvlinks=4)], faults={call: fault}))
    assert set(statuses(snapshot)[0].values()) == {"ok"}
    result = judged(snapshot, "gpu.count=1")
    assert (result.verdict, raised(result)) == ("pass", [])
    assert [text.partition(" of GPU 0")[0] for text in not_read(result)] == unread
