"""Nodes against each other."""

import itertools
import string
from dataclasses import replace

import pytest

from envlock.model.findings import FindingKind, Undetermined
from envlock.model.snapshot import Snapshot
from envlock.rules.fleet.comparison import FleetComparison
from tests.support.fleets import GIB, PLANTS, changed, healthy
from tests.support.snapshots import needing

A100 = {"gpu.name": "NVIDIA A100-SXM4-80GB", "gpu.compute_capability": "8.0", "gpu.gflops": 8000}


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


def test_a_gpu_in_use_is_not_called_slow():
    assert unlike(fleet_of(node(gpus={"gpu.gflops": 900, "gpu.processes": 1}))) == []


def test_another_model_is_odd_and_is_measured_against_its_own_kind():
    small = {"memory.total": 500 * GIB, "infiniband.ports_up": 2}
    others = [node(n, facts=small, gpus=A100, keep=4) for n in range(3)]
    others[2]["gpus"][0]["gpu.gflops"] = 3000
    fleet = fleet_of(*others, usual=5)
    assert states(fleet) == {"x3": "degraded", "x[1-2]": "odd", "ok[1-5]": "pass"}
    assert fleet.exclude == "x3"


def test_other_bits_from_another_driver_do_not_blame_the_gpu():
    fleet = fleet_of(node(**PLANTS["driver"][1], **PLANTS["digest"][1]))
    assert (states(fleet)["x1"], unlike(fleet)) == (
        "odd",
        ["driver.version", "kernels.cuda on GPU 5"],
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
    fleet = fleet_of(node(**PLANTS["digest"][1]), usual=1)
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
    expected = {"x[1,3]": "odd", "x2": "odd", "ok[1-4]": "pass"}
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
