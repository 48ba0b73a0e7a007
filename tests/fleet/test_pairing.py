"""The rounds of `fleet --network`, and their verdicts, on networks that are only described."""

import itertools
import json
import random
from pathlib import Path

import pytest

from envlock.commands.fleet_network import NetworkTest
from envlock.fleet import wire
from envlock.fleet.folder import SavedFleet
from envlock.model import codec
from envlock.model.findings import Finding, Undetermined
from envlock.model.needs import Needs
from envlock.model.network import Exchange, Side
from envlock.model.snapshot import Snapshot
from envlock.rules.network import all_reduces
from tests.support.command import envlock
from tests.support.fleets import changed, healthy

HANG = Side("timeout", detail="it hung", seconds=60)
CPU = {"format": "envlock-snapshot", "version": 1, "facts": {"torch.version": "2.7.0+cpu"}}


def with_faults(faults):
    def side(node, partner):
        own = {faults.get(node), faults.get(partner)}
        if faults.get(node) == "absent":
            return Undetermined("SSH cannot reach it")
        return HANG if own & {"cut", "absent"} else Side("ok", 1e8 if "slow" in own else 1e9)

    return side


def run(nodes, side):
    """Give what is said of each node that does not simply pass, and the order of each round."""
    if isinstance(nodes, int):
        nodes = {f"n{number}": CPU for number in range(nodes)}
    test, orders = NetworkTest(None), []
    for name, snapshot in nodes.items():
        named = snapshot | {"facts": {"host.name": name} | snapshot["facts"]}
        test.enter(name, json.dumps(named), is_rejected=False)

    def ask(command, timeout, deliver):
        for pair in orders[-1].pairs:
            for node, partner in itertools.permutations((pair.first, pair.second)):
                seen = side(node, partner)
                deliver(node, json.dumps(codec.encode(seen)) if isinstance(seen, Side) else seen)

    results = test.run(lambda nodes: ask, lambda order: orders.append(order) or "", lambda _: None)
    said = {node: verdict(Snapshot.from_dict(json.loads(text))) for node, text in results}
    return {node: word for node, word in said.items() if word}, orders


def verdict(snapshot):
    judgements = list(all_reduces(snapshot, Needs()))
    words = [f"{item.severity} {item.variant}" for item in judgements if isinstance(item, Finding)]
    return " ".join(words) or ("unknown" if isinstance(judgements[0], Undetermined) else "")


SAID = {"cut": "error cut", "slow": "warning slow", "absent": "unknown"}


@pytest.mark.parametrize("fault", SAID)
@pytest.mark.parametrize("count", range(3, 10))
def test_one_fault_is_placed_wherever_it_is(count, fault):
    for node in (f"n{number}" for number in range(count)):
        assert run(count, with_faults({node: fault}))[0] == {node: SAID[fault]}


@pytest.mark.parametrize("count", [6, 7, 8])
def test_two_faults_are_placed_wherever_they_are(count):
    for numbers in itertools.combinations(range(count), 2):
        for kinds in itertools.product(("cut", "slow"), repeat=2):
            faults = {f"n{number}": kind for number, kind in zip(numbers, kinds, strict=True)}
            assert run(count, with_faults(faults))[0] == {n: SAID[f] for n, f in faults.items()}


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_no_sound_node_is_blamed_however_many_others_are_broken(count):
    for kinds in itertools.product((None, *SAID), repeat=count):
        faults = {f"n{number}": kind for number, kind in enumerate(kinds) if kind}
        said = run(count, with_faults(faults))[0]
        assert {node for node, word in said.items() if word.endswith(("cut", "slow"))} <= set(
            faults
        )
        assert {node for node, kind in faults.items() if kind != "slow"} <= set(said)


@pytest.mark.parametrize("count", [40, 2000])
def test_rounds_do_not_grow_with_the_nodes(count):
    chosen = random.Random(0).sample(range(count), count // 10)
    faults = {f"n{number}": ("cut", "slow")[number % 2] for number in chosen}
    said, orders = run(count, with_faults(faults))
    assert said == {node: SAID[fault] for node, fault in faults.items()}
    assert len(orders) <= 3 and len(run(count, with_faults({}))[1]) == 1


def test_a_fault_of_one_path_warns_both_ends():
    def side(*pair):
        return HANG if set(pair) == {"n0", "n1"} else Side("ok", 1e9)

    assert run(4, side)[0] == {"n0": "warning path", "n1": "warning path"}


def test_a_wait_for_a_partner_that_was_not_there_yet_is_no_fault():
    def side(node, partner):
        is_late = "n0" in (node, partner)
        return Side("timeout", seconds=60 if node != "n0" else 5) if is_late else Side("ok", 1e9)

    assert run(6, side)[0] == {"n0": "unknown"}


def test_gpu_nodes_meet_their_own_kind_with_a_rank_for_each_gpu_and_nccl_only_warns():
    other = changed(healthy(), gpus={"gpu.name": "NVIDIA A100"})
    nodes = {"n0": healthy(), "n1": other, "n2": changed(healthy(), keep=7), "n3": other}
    busy = changed(healthy(), gpus={"gpu.memory_free": 2**20}, on=[4])
    twin = healthy() | {"facts": healthy()["facts"] | {"host.name": "twin"}}
    nodes |= {"n4": healthy(), "n5": healthy(), "busy": busy, "a": twin, "b": twin, "cpu": CPU}
    said, orders = run(nodes, with_faults({"n5": "cut"}))
    assert said == {"n5": "warning cut"} | dict.fromkeys(("busy", "a", "b", "cpu"), "unknown")
    first = {(pair.first, pair.second, pair.library, pair.ranks_each) for pair in orders[0].pairs}
    assert first == {("n0", "n2", "NCCL", 7), ("n4", "n5", "NCCL", 8), ("n1", "n3", "NCCL", 8)}


def test_only_the_networks_variables_go_to_the_nodes(monkeypatch):
    monkeypatch.setenv("NCCL_IB_HCA", "mlx5")
    monkeypatch.setenv("HF_TOKEN", "secret")
    (order,) = run(2, with_faults({}))[1]
    assert order.variables["NCCL_IB_HCA"] == "mlx5" and "HF_TOKEN" not in order.variables
    assert wire.decode(wire.encode(wire.Request(), {}, order))[2] == order


ERRORS = {
    "No route to host, remote=[10.1.2.3]:51090$1": "No route to host, remote=[<address>]:51090$1",
    "trying to connect to (Mate.lab.example, 20001).": "trying to connect to (<partner 1>, 20001).",
    "Connect to fe80::1%ib0<4> from own failed": "Connect to <address>%ib0<4> from <host> failed",
    "closed by [::ffff:10.0.0.7]:22, 10.0.0.8.": "closed by [<address>]:22, <address>.",
    "ssh: connect to host jump.example port 22": "ssh: connect to host <host> port 22",
    "Could not resolve hostname far.example: no": "Could not resolve hostname <host>: no",
    "<user>@far.example: Permission denied": "<user>@<host>: Permission denied",
    "c10::Error at pair.cc:152, 12:30:45, NCCL 2.26.2, teammate": None,
}


@pytest.mark.parametrize("error", ERRORS)
def test_a_saved_node_names_no_host_or_address(error):
    saved, expected = SavedFleet("saved"), ERRORS[error] or error
    saved.write("own", Snapshot(exchanges=[Exchange("failed", "mate", detail=error)]))
    (exchange,) = json.loads(Path("saved/own.json").read_text())["exchanges"]
    assert (exchange["partner"], exchange["detail"]) == ("<partner 1>", expected)
    if "partner" not in expected:
        saved.write("own", Undetermined("SSH cannot reach it", error))
        assert json.loads(Path("saved/own.json").read_text())["reason"] == expected


def test_a_partner_is_named_as_the_caller_names_it():
    nodes = {f"n{n}": CPU | {"facts": CPU["facts"] | {"host.name": f"h{n}.lab"}} for n in (0, 1)}
    test = NetworkTest(None)
    for name, snapshot in nodes.items():
        test.enter(name, json.dumps(snapshot), is_rejected=False)

    def ask(command, timeout, deliver):
        for name in nodes:
            deliver(name, json.dumps(codec.encode(Side("failed", detail="h0.lab refuses h1"))))

    for _, text in test.run(lambda _: ask, lambda _: "", lambda _: None):
        assert json.loads(text)["exchanges"][0]["detail"] == "n0 refuses n1"


def test_a_rejected_node_owes_no_test():
    assert verdict(Snapshot(exchanges=[Exchange("skipped")])) == ""


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--from", ".", "--network"), "goes only with --slurm or --ssh"),
        (("--from", ".", "--save", "more"), "saved already"),
        (("--ssh", "-w", "n1", "--save", "file"), "cannot write there"),
        (("--ssh", "-w", "n1", "--save", ""), "names no folder"),
    ],
)
def test_bad_input_is_refused_before_any_node_is_asked(options, words):
    Path("file").touch()
    ran = envlock("fleet", *options, env={"PATH": Path.cwd()})
    assert ran.code == 2 and words in ran.err
