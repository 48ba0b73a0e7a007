"""RDMA ports, from files laid out as the kernel's are."""

import pytest

from envlock.model.request import Request
from envlock.model.snapshot import Snapshot
from envlock.probes.context import ProbeContext
from envlock.probes.host import rdma
from envlock.probes.machine import Machine
from tests.support.files import write
from tests.support.snapshots import H100, judge_saved, needing, raised, snapshot_of

UP = {
    "link_layer": "InfiniBand",
    "state": "4: ACTIVE",
    "phys_state": "5: LinkUp",
    "rate": "400 Gb/sec (4X NDR)",
    "counters/link_downed": "0",
    "counters/symbol_error": "65535",
    "counters/port_rcv_errors": "N/A (no PMA)",
    "../../board_id": "MT_0000000838",
    "../../fw_ver": "28.39.1002",
}
DOWN = {"state": "1: DOWN", "phys_state": "2: Polling", "rate": "10 Gb/sec (4X SDR)"}
ROCE = {"link_layer": "Ethernet", "../../board_id": "MT_0000000359", "rate": "100 Gb/sec (4X EDR)"}
EFA = {"link_layer": "Unknown", "driver": "efa", "rate": "100 Gb/sec (4X EDR)"}


def adapters(*ports):
    """Each port is a device, and a card of its own unless it names one."""
    files = {"/dev/infiniband/uverbs0": ""}
    for n, changes in enumerate(ports):
        port, device = UP | changes, f"/sys/class/infiniband/mlx5_{n}"
        driver, bus = port.pop("driver", "mlx5_core"), port.pop("card", n)
        files[f"{device}/device/uevent"] = f"DRIVER={driver}\nPCI_SLOT_NAME=0000:{bus:02x}:00.{n}\n"
        files |= {f"{device}/ports/1/{k}": f"{v}\n" for k, v in port.items() if v is not None}
    return files


def look(root, *ports, later=None, gpus=2, facts=None):
    context = ProbeContext(Request(), Machine(write(root, adapters(*ports)), {}, "linux"))
    snapshot = snapshot_of(facts, gpus=[H100] * gpus)
    rdma.probe(context, snapshot)
    if later:
        write(root, adapters(later))
        rdma.read_again(context, snapshot)
    return Snapshot.from_dict(snapshot.to_dict())


def test_each_kind_is_counted_with_its_rate(tmp_path):
    iwarp = ROCE | {"../../node_type": "4: RNIC"}
    snapshot = look(tmp_path, {}, {}, DOWN | {"card": 0}, ROCE, EFA, EFA, iwarp)
    facts = snapshot.to_dict()["facts"]
    assert {
        kind: [facts[f"{kind}.{name}"] for name in ("ports", "ports_up", "gbps")]
        for kind in ("infiniband", "roce", "efa")
    } == {"infiniband": [3, 2, 800], "roce": [1, 1, 100], "efa": [2, 2, 200]}
    first = snapshot.rdma_ports[0]
    assert (first.name, first.firmware) == ("mlx5_0:1", "28.39.1002")
    assert first.errors == {"link_downed": 0, "symbol_error": 65535}
    (line,) = (each for each in judge_saved(snapshot, needing()).checked if each.subject == "links")
    assert line.text.startswith("InfiniBand: 2 of 3 ports active, at 400 Gb/s; RoCE: 1 of 1 port")


# The ports, and the words of the last one's finding.
MACHINES = {
    "sound, with old errors": ([{}, {}], None),
    "one card of three is down": ([{}, {}, DOWN], "most cards of its model have more ports active"),
    "and on RoCE": ([ROCE, ROCE, ROCE | DOWN], "RoCE port mlx5_2:1 is down"),
    "a spare card": ([{}, DOWN], None),
    "no cables at all": ([DOWN, DOWN], None),
    "second ports without cables": ([{}, {}, DOWN | {"card": 0}, DOWN | {"card": 1}], None),
    "a card for management": ([{}, {}, ROCE | DOWN], None),
    "a virtual function": ([{}, {}, DOWN | {"../../device/physfn": ""}], None),
    "it was up": ([DOWN | {"counters/link_downed": "1"}], "is down, and has been up before"),
    "it was turned off": (
        [DOWN | {"counters/link_downed": "1", "phys_state": "3: Disabled"}],
        None,
    ),
    "no subnet manager": ([{"state": "2: INIT"}], "no subnet manager"),
    "one is slow": ([{}, {}, {"rate": "100 Gb/sec (1X NDR)"}], "runs at 100 Gb/s, where most"),
    "another model is slower": ([{}, {}, {"rate": "2.5 Gb/sec", "../../board_id": "X"}], None),
    "unreadable": ([{}, {}, {"state": None}], None),
}


@pytest.mark.parametrize("case", MACHINES)
def test_a_port_is_compared_with_its_like(tmp_path, case):
    ports, words = MACHINES[case]
    result = judge_saved(look(tmp_path, *ports), needing())
    assert raised(result) == (["warning[interconnect-broken]"] if words else [])
    assert all(words in each.summary and each.fault == "machine" for each in result.findings)


@pytest.mark.parametrize("job", [{"gpus": 1}, {"facts": {"env.NCCL_IB_DISABLE": "1"}}])
def test_a_port_that_the_run_does_not_use_is_a_note(tmp_path, job):
    result = judge_saved(look(tmp_path, {}, {}, DOWN, **job), needing())
    assert raised(result) == ["note[interconnect-broken]"]


@pytest.mark.parametrize(("name", "fact"), [("state", "ports_up"), ("rate", "gbps")])
def test_what_cannot_be_read_is_unknown(tmp_path, name, fact):
    snapshot = look(tmp_path, {}, {name: None})
    assert judge_saved(snapshot, needing(f"infiniband.{fact}>=1")).verdict == "undetermined"


@pytest.mark.parametrize(
    ("counter", "after", "warns"),
    [
        ("counters/link_downed", 1001, True),
        ("counters/link_downed", 0, False),
        ("counters/symbol_error", 1120, False),
        ("counters/symbol_error", 1121, True),
        ("counters/link_error_recovery", 1006, True),
        ("hw_counters/roce_slow_restart", 1003, False),
        ("hw_counters/rx_drops", 9000, False),
    ],
)
def test_only_a_rise_in_a_counter_is_judged(tmp_path, counter, after, warns):
    snapshot = look(tmp_path, {counter: 1000}, later={counter: after})
    assert sum(snapshot.rdma_ports[0].new_errors.values()) == max(0, after - 1000)
    assert bool(judge_saved(snapshot, needing()).findings) == warns
