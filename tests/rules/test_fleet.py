"""Nodes against each other."""

import itertools
import string
from dataclasses import replace
from functools import partial

import pytest

from envlock.model.facts.gpu import DRAIN_PEERS
from envlock.model.finding_kinds import INTERCONNECT_BROKEN
from envlock.model.findings import FindingKind, Severity, Undetermined
from envlock.model.snapshot import Snapshot
from envlock.render.fleet import as_text, notes
from envlock.rules.fleet.comparison import FleetComparison
from envlock.rules.judge import judge
from tests.support.fleets import ADDRESSES, FAULTS, GIB, PLANTS, changed, healthy, measured
from tests.support.snapshots import needing

A100 = {"gpu.name": "NVIDIA A100-SXM4-80GB", "gpu.compute_capability": "8.0", "gpu.gflops": 8000}
OTHER_BITS = {"kernel": {"digest": "1:9f3c41d07be25a68"}}


def node(seed=99, **change):
    return changed(healthy(seed), **change)


def fleet_of(*others, usual=4, needs=None):
    """`usual` healthy nodes named ok1 and up, and the others as x1 and up."""
    comparison = FleetComparison(needs or needing())
    documents = {f"ok{n + 1}": healthy(n) for n in range(usual)}
    documents |= {f"x{n}": other for n, other in enumerate(others, 1)}
    entries = {
        name: comparison.silent(each)
        if isinstance(each, Undetermined)
        else comparison.judge(replace(Snapshot.from_dict(each), live=False))
        for name, each in documents.items()
    }
    return comparison.fleet(entries)


def states(fleet):
    return {group.nodeset: group.state for group in fleet.groups}


def unlike(fleet, name="x1"):
    found = next(node for node, _ in fleet.nodes if node.name == name)
    return [each.subject for each in found.shortfalls + found.differences]


def without(name):
    snapshot = node()
    for readings in (snapshot["facts"], *snapshot["gpus"]):
        readings.pop(name, None)
    return snapshot


def loading(version, snapshot):
    library = {"name": "libcublas.so.12", "needed_by": "torch", "path": "/l", "version": version}
    return snapshot | {"libraries": [library]}


DIFFERENT = {
    "driver": ["driver.version"],
    "library": ["nccl.version"],
    "gpu count": ["gpu.count"],
    "port": ["infiniband.ports_up"],
    "memory": ["memory.total"],
    "digest": ["kernels.cuda on GPU 5"],
    "slow": ["gpu.gflops on GPU 3"],
    "wrong": [],
}


@pytest.mark.parametrize("kind", DIFFERENT)
def test_an_odd_node_is_shown_by_its_difference(kind):
    state, change = PLANTS[kind]
    fleet = fleet_of(node(**change))
    assert states(fleet) == {"x1": state, "ok[1-4]": "pass"}
    assert unlike(fleet) == DIFFERENT[kind]
    assert fleet.exclude == ("" if state == "odd" else "x1")
    assert fleet.verdict == ("rejected" if state == "rejected" else "pass")


ALIKE = {
    "a little less memory": node(facts={"memory.total": 1990 * GIB}),
    "a little slower": node(gpus={"gpu.gflops": 16000}),
    "faster": node(gpus={"gpu.gflops": 40000}),
    "unknown driver": without("driver.version"),
    "unknown ports": without("infiniband.ports_up"),
    "speed not measured": without("gpu.gflops"),
    "digest of another suite": node(kernel={"digest": "2:ffff"}),
    "its own names": node(facts={"host.name": "x1"}, gpus={"gpu.uuid": "GPU-1"}),
}


@pytest.mark.parametrize("case", ALIKE)
def test_what_is_no_difference(case):
    assert states(fleet_of(ALIKE[case])) == {"ok[1-4],x1": "pass"}


def with_kernels(change):
    snapshot = node()
    return snapshot | {"kernels": change(snapshot["kernels"])}


SHALLOW = with_kernels(lambda runs: [])
DEEP = with_kernels(lambda runs: [*runs, *(run | {"name": "memory"} for run in runs[::6])])
BUSY = with_kernels(lambda runs: [run | {"status": "skipped", "cause": "busy"} for run in runs])
DEPTHS = {
    "one ran no kernels": ([SHALLOW], 4, {"x1": "undetermined", "ok[1-4]": "pass"}, "ran no"),
    "half ran none": ([SHALLOW], 1, {"x1": "undetermined", "ok1": "pass"}, "ran no"),
    "most ran none": ([SHALLOW] * 2, 1, {"ok1": "pass", "x[1-2]": "pass"}, "ok1 (checked more"),
    "all ran none": ([SHALLOW] * 2, 0, {"x[1-2]": "pass"}, "all alike"),
    "most ran more": ([DEEP] * 2, 1, {"ok1": "pass", "x[1-2]": "pass"}, "ok1 (checked less"),
    "one was busy": ([BUSY], 4, {"x1": "pass", "ok[1-4]": "pass"}, "--  kernels  all on"),
}


@pytest.mark.parametrize("case", DEPTHS)
def test_no_node_is_listed_under_the_evidence_of_another(case):
    others, usual, expected, said = DEPTHS[case]
    fleet = fleet_of(*others, usual=usual)
    assert states(fleet) == expected
    assert said in as_text(fleet)


def test_a_gpu_in_use_is_not_called_slow():
    assert unlike(fleet_of(node(gpus={"gpu.gflops": 900, "gpu.processes": 1}))) == []


def test_another_model_passes_and_is_measured_against_its_own_kind():
    small = {"memory.total": 500 * GIB, "infiniband.ports_up": 2}
    others = [node(n, facts=small, gpus=A100, keep=4) for n in range(3)]
    others[2]["gpus"][0]["gpu.gflops"] = 3000
    fleet = fleet_of(*others, usual=5)
    assert states(fleet) == {"x3": "degraded", "x[1-2]": "pass", "ok[1-5]": "pass"}
    assert fleet.exclude == "x3"


def test_other_bits_from_another_driver_do_not_blame_the_gpu():
    fleet = fleet_of(node(**PLANTS["driver"][1], **OTHER_BITS))
    assert (states(fleet)["x1"], unlike(fleet)) == (
        "odd",
        ["driver.version", "kernels.cuda on GPU 0, 1, 2, 3, 4, 5, 6, 7"],
    )


def test_a_hidden_gpu_is_a_difference():
    hidden = node() | {"hidden_gpus": [{"gpu.hidden_by": "CUDA_VISIBLE_DEVICES"}]}
    assert unlike(fleet_of(hidden)) == ["the count of hidden GPUs"]


def test_another_copy_of_a_library_is_a_difference():
    copies = [loading(version, node(n)) for n, version in enumerate(["12.1", "12.8", "12.8"])]
    assert unlike(fleet_of(*copies, usual=0)) == ["libcublas.so.12"]


def test_slow_gpus_fold_whatever_their_figures():
    slow = [node(gpus={"gpu.gflops": speed}, on=[3]) for speed in (9000, 9100)]
    group = fleet_of(*slow).groups[0]
    assert (group.nodeset, group.varied) == ("x[1-2]", True)


def test_with_no_two_nodes_alike_the_most_typical_is_the_measure():
    nodes = [node(facts={"os.kernel": f"6.8.{n}"}) for n in range(5)]
    nodes[0]["facts"]["nccl.version"] = "2.21.5"
    fleet = fleet_of(*nodes, usual=0)
    assert [node.name for node, _ in fleet.nodes if "nccl.version" in unlike(fleet, node.name)] == [
        "x1"
    ]


def test_of_two_nodes_the_one_that_lacks_a_gpu_is_the_odd_one():
    assert states(fleet_of(node(keep=7), node(), usual=0)) == {"x1": "degraded", "x2": "pass"}


def test_of_two_nodes_with_other_bits_neither_is_blamed():
    fleet = fleet_of(node(**OTHER_BITS), usual=1)
    assert (fleet.counts["odd"], fleet.exclude) == (1, "")


def test_strict_rejects_an_odd_node():
    fleet = fleet_of(node(**PLANTS["driver"][1]), needs=needing(strict=True))
    assert (fleet.verdict, fleet.exclude) == ("rejected", "x1")


def test_a_finding_on_every_node_is_one_group_whatever_its_figures():
    nodes = [node(facts={"shm.free": n * GIB}) for n in range(1, 4)]
    fleet = fleet_of(*nodes, usual=0, needs=needing("shm.free>=2 TiB"))
    assert states(fleet) == {"x[1-3]": "rejected"}


def test_a_finding_is_known_by_its_data_and_not_by_its_words(monkeypatch):
    hot, narrow = node(), node()
    hot["gpus"][0]["gpu.slowdown"] = "it is too hot"
    narrow["gpus"][0] |= {"gpu.link_width": 4, "gpu.max_link_width": 16}
    expected = {"x[1,3]": "degraded", "x2": "degraded", "ok[1-4]": "pass"}
    assert states(fleet_of(hot, narrow, hot)) == expected
    make, letters = FindingKind.finding, itertools.cycle(string.ascii_lowercase)
    for words in (lambda: "the same", lambda: next(letters)):
        monkeypatch.setattr(
            FindingKind,
            "finding",
            lambda kind, severity, _, words=words, **rest: make(kind, severity, words(), **rest),
        )
        assert states(fleet_of(hot, narrow, hot)) == expected


def test_silent_nodes_are_never_the_majority():
    fleet = fleet_of(*[Undetermined("it is down")] * 3, usual=1)
    assert [(g.nodeset, g.typical) for g in fleet.groups] == [("x[1-3]", False), ("ok1", True)]
    assert (fleet.verdict, fleet.exclude) == ("undetermined", "x[1-3]")


def test_a_rejection_outranks_an_unknown():
    assert fleet_of(Undetermined("it is down"), node(**PLANTS["wrong"][1])).verdict == "rejected"


def test_no_user_name_or_uuid_is_kept():
    detail = "GPU-0a1b2c3d-1111-2222-3333-444455556666 at /scratch/ada/x"
    wrong = node(facts={"user.name": "ada"}, kernel={"status": "wrong", "detail": detail})
    said = repr(fleet_of(wrong))
    assert "/scratch/<user>/x" in said
    assert "0a1b2c3d" not in said


def only(*nodes, **options):
    return fleet_of(*nodes, usual=0, **options)


def blamed(fleet, name="x1"):
    return list(next(node for node, _ in fleet.nodes if node.name == name).faulty_gpus)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_smaller_kind_degrades_beside_a_harmless_difference(fault):
    change, gpus = FAULTS[fault]
    faulty = change(measured(9, "a100"))
    faulty["facts"] |= {"os.kernel": "6.9.0", "package.scipy": "9.0"}
    fleet = only(faulty, *(measured(n, "a100") for n in range(2)), *map(measured, range(4)))
    assert states(fleet) == {"x1": "degraded", "x[2-3]": "pass", "x[4-7]": "pass"}
    assert [address for _, address in blamed(fleet)] == [ADDRESSES[n] for n in gpus]
    assert (fleet.verdict, fleet.exclude) == ("pass", "x1")


SMALL_HOST = {"cpu.count": 48, "memory.total": 500 * GIB}
CPU_ONLY = {"format": "envlock-snapshot", "version": 1}


def without_gpus(host):
    facts = {name: value for name, value in node()["facts"].items() if name.startswith("cpu.")}
    return CPU_ONLY | {"facts": facts | {"gpu.count": 0} | host}


KINDS = {
    "half the GPUs on a smaller host": ([node(facts=SMALL_HOST, keep=4)] * 2, "pass"),
    "half the GPUs on the same host": ([node(keep=4)] * 2, "degraded"),
    "seven GPUs on another host": ([node(facts={"cpu.count": 96}, keep=7)] * 2, "degraded"),
    "no GPU on another host": ([without_gpus(SMALL_HOST)] * 2, "pass"),
    "no GPU on the same host": ([without_gpus({})] * 2, "degraded"),
    "no GPU, and cards on the bus": (
        [without_gpus({"cpu.count": 9, "pci.gpus": 8})] * 2,
        "degraded",
    ),
    "more nodes without GPUs than with": ([without_gpus({})] * 5, "pass"),
    "alone of its model": ([node(gpus=A100)], "odd"),
}


@pytest.mark.parametrize("case", KINDS)
def test_what_is_another_kind(case):
    nodes, state = KINDS[case]
    found = states(fleet_of(*nodes))
    assert found.pop("ok[1-4]") == "pass"
    assert list(found.values()) == [state]


def test_a_model_is_one_kind_under_the_names_of_old_and_new_drivers():
    fleet = fleet_of(node(gpus={"gpu.name": "H100 80GB HBM3"}, keep=7))
    assert (len(fleet.kinds), fleet.exclude) == (1, "x1")


def test_two_sound_kinds_pass_under_strict():
    nodes = [measured(n, model) for model in ("h100", "a100") for n in range(2)]
    assert only(*nodes, needs=needing(strict=True)).counts["pass"] == 4


def test_bits_are_voted_on_among_the_nodes_of_each_driver():
    newer = [node(n, **PLANTS["driver"][1], **OTHER_BITS) for n in range(3)]
    newer[0] = changed(newer[0], kernel={"digest": "1:77"})
    assert states(fleet_of(*newer)) == {"x1": "degraded", "x[2-3]": "odd", "ok[1-4]": "pass"}


def test_another_driver_does_not_explain_one_gpu_of_eight():
    fleet = fleet_of(node(**PLANTS["driver"][1], **PLANTS["digest"][1]))
    assert (fleet.exclude, blamed(fleet)) == ("x1", [(5, ADDRESSES[5])])


def test_the_other_nodes_settle_a_tie_between_two_siblings():
    fleet = only(node(keep=2, on=[1], **OTHER_BITS), node(keep=2))
    assert (fleet.exclude, blamed(fleet)) == ("x1", [(1, ADDRESSES[1])])


def test_a_slot_that_is_narrow_on_every_board_excludes_only_a_gpu_that_is_narrower():
    wired = {"gpu.link_width": 8, "gpu.upload_bandwidth": 26 * 10**9}
    nodes = [changed(measured(n), gpus=wired, on=[3]) for n in range(4)]
    nodes[0]["gpus"][3]["gpu.link_width"] = 4
    fleet = only(*nodes)
    assert states(fleet) == {"x1": "degraded", "x[2-4]": "pass"}
    assert "uses 8 of its 16 PCIe lanes" in fleet.groups[-1].findings[0].summary


@pytest.mark.parametrize("fault", ["pending remap", "slowdown", "bits of one GPU"])
def test_damage_is_not_excused_by_being_common(fault):
    assert only(*(FAULTS[fault][0](measured(n)) for n in range(3))).exclude == "x[1-3]"


def failing_tensor_test(snapshot):
    run = {"backend": "cuda", "device": 0, "name": "tensor-f16", "status": "wrong", "detail": "off"}
    return snapshot | {"kernels": [*snapshot["kernels"], run]}


SHARED = {fault: change for fault, (change, _) in FAULTS.items()} | {
    "Xid": partial(changed, gpus={"gpu.xids": ["79"]}, on=[1]),
    "recovery action": partial(changed, gpus={"gpu.recovery_action": DRAIN_PEERS}, on=[1]),
    "NVLink errors": partial(changed, gpus={"gpu.new_nvlink_errors": 900}, on=[1]),
    "NVLink lost under load": partial(changed, gpus={"gpu.nvlinks_dropped": 1}, on=[1]),
    "tensor test": failing_tensor_test,
}
# By fault: whether it excludes the nodes that have it, when they are 2 of 3, 5 of 6, and 3 of 3.
COMMON = {
    "Xid": (True, True, True),
    "recovery action": (True, True, True),
    "NVLink errors": (True, True, True),
    "NVLink lost under load": (True, True, True),
    "pending remap": (True, True, True),
    "bits of one GPU": (True, True, True),
    "tensor test": (True, True, False),
    "narrow link": (True, False, False),
    "slow GPU": (True, False, False),
    "NVLink": (True, False, False),
    "NCCL": (True, False, False),
    "port": (False, False, False),
    # Where every node has these, nothing shows that they are faults.
    "lost GPU": (True, False),
    "slow node": (False, False),
}


@pytest.mark.parametrize("fault", COMMON)
def test_a_fault_of_most_nodes_excludes_them_or_is_noted(fault):
    for (faulty, count), excludes in zip([(2, 3), (5, 6), (3, 3)], COMMON[fault], strict=False):
        nodes = [SHARED[fault](measured(n)) if n < faulty else measured(n) for n in range(count)]
        fleet = only(*nodes)
        assert fleet.exclude == (f"x[1-{faulty}]" if excludes else "")
        assert [note.nodes for note in fleet.kinds[0].shared] == ([] if excludes else [faulty])


def test_a_node_that_lacks_a_gpu_does_not_show_how_its_slot_is_wired():
    wired = [changed(measured(n), gpus={"gpu.link_width": 8}, on=[7]) for n in range(3)]
    assert only(changed(measured(), keep=7), *wired).exclude == "x1"


def test_a_tie_of_bits_is_noted():
    digests = [node(kernel={"digest": f"1:{n}"}) for n in range(3)]
    (note,) = notes(only(*digests))
    assert note.startswith("on every node, the bits of matmul differ, and no majority")


def test_an_ignored_warning_does_not_degrade():
    needs = needing()
    needs = replace(needs, matrix=replace(needs.matrix, ignore={"gpu-unhealthy": ""}))
    assert fleet_of(node(gpus={"gpu.remap_pending": True}), needs=needs).exclude == ""


def test_a_node_whose_nvlinks_are_all_down_is_found_by_its_peers():
    assert only(changed(measured(), gpus={"gpu.nvlinks_up": 0}), measured()).exclude == "x1"


XIDS = {
    "cured": ({}, "odd"),
    "the driver does not say": ({"gpu.recovery_action": None}, "degraded"),
    "cured, beside another fault": ({"gpu.remap_pending": True}, "degraded"),
    "raised again": ({"gpu.xids": ["48"]}, "degraded"),
}


@pytest.mark.parametrize("case", XIDS)
def test_a_logged_xid_degrades_until_the_driver_asks_for_nothing(case):
    facts, state = XIDS[case]
    logged = {"logged_xids": [{"address": ADDRESSES[2][:-2], "number": 48}]}
    fleet = only(changed(measured(), gpus=facts, on=[2]) | logged, measured(1), measured(2))
    assert states(fleet) == {"x1": state, "x[2-3]": "pass"}


@pytest.mark.parametrize(("fault", "exclude"), [("machine", "x[1-3]"), ("setup", "")])
def test_a_network_fault_degrades_where_it_is_placed_on_the_machine(monkeypatch, fault, exclude):
    slow = INTERCONNECT_BROKEN.finding(Severity.WARNING, "slow", about="between-nodes", fault=fault)
    monkeypatch.setattr(
        "envlock.rules.fleet.comparison.judge", lambda node, needs: judge(node, needs, [slow])
    )
    assert only(*map(healthy, range(3))).exclude == exclude


def test_a_lost_gpu_gets_the_address_that_its_peers_have_there():
    lost = node()
    lost["gpus"][2] = {"gpu.vendor": "nvidia", "gpu.index": 2, "gpu.lost": True}
    lost["kernels"] = [run for run in lost["kernels"] if run["device"] != 2]
    fleet = fleet_of(lost)
    assert (states(fleet)["x1"], blamed(fleet)) == ("rejected", [(2, ADDRESSES[2])])


def test_a_board_with_other_addresses_has_no_gpu_blamed():
    assert blamed(fleet_of(node(gpus={"gpu.pci_address": "0000:01:00.0"}, on=[0]))) == []


def setting(variables, **change):
    return node(**change) | {"run_setups": [{"variables": variables}]}


NO_RDMA = {"facts": {"infiniband.ports": 0, "infiniband.ports_up": 0}}
SETTINGS = {
    "no peer copies": ({"NCCL_P2P_DISABLE": "1"}, {}, "degraded"),
    "sockets": ({"NCCL_NET": "Socket"}, {}, "degraded"),
    "no GPUDirect": ({"NCCL_NET_GDR_LEVEL": "LOC"}, {}, "degraded"),
    "turned on": ({"NCCL_IB_DISABLE": "0", "NCCL_NET": "IB"}, {}, None),
    "no RDMA to lose": ({"NCCL_IB_DISABLE": "1"}, NO_RDMA, "odd"),
    "no peer to lose": ({"NCCL_P2P_DISABLE": "1"}, {"keep": 1}, "odd"),
}


@pytest.mark.parametrize("case", SETTINGS)
def test_a_variable_degrades_where_it_takes_away_a_path(case):
    variables, change, state = SETTINGS[case]
    fleet = only(setting(variables, **change), node(**change), node(**change))
    assert states(fleet).get("x1") == state


def test_a_variable_that_every_node_has_is_mentioned():
    nodes = [setting({"NCCL_P2P_DISABLE": "1"}, gpus=gpus) for gpus in ({}, {}, A100)]
    fleet = only(*nodes)
    assert fleet.exclude == ""
    assert ["env.NCCL_P2P_DISABLE is 1" in note for note in notes(fleet)] == [True, True]
    assert only(nodes[0], needs=needing(strict=True)).verdict == "pass"


def test_a_port_that_is_down_on_every_node_is_mentioned():
    counted = only(*[node(facts={"infiniband.ports_up": 7})] * 3)
    assert list(notes(counted)) == ["on every node, 1 of 8 InfiniBand ports is down"]
    ports = [
        {"device": f"mlx5_{n}", "number": "1", "kind": "RoCE", "state": state}
        for n, state in enumerate(["ACTIVE", "DOWN"])
    ]
    named = only(*[node() | {"rdma_ports": ports}] * 3, node())
    assert list(notes(named)) == ["on 3 of 4 nodes, 1 of 2 RoCE ports is down (mlx5_1:1)"]
    assert (counted.exclude, named.exclude, list(notes(fleet_of()))) == ("", "", [])


def test_a_slower_port_degrades_and_one_that_is_down_is_named_once():
    rates = [{"infiniband.gbps": gbps} for gbps in (3000, 2800, 3200, 3200, 3200)]
    rates[1]["infiniband.ports_up"] = 7
    fleet = only(*(node(facts=facts) for facts in rates))
    assert [unlike(fleet, x) for x in ("x1", "x2")] == [
        ["infiniband.gbps"],
        ["infiniband.ports_up"],
    ]
