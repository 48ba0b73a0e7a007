"""`fleet --network` with real Gloo, between hosts in network namespaces."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support import downloads
from tests.support.cluster import Node, cluster
from tests.support.command import ENVLOCK, environment, envlock
from tests.support.fleets import groups_of
from tests.support.needs import need_program

pytestmark = pytest.mark.downloads
NODES = ("n1", "n2", "n3", "n4")
QUICK = ("--depth", "facts", "--skip", "gpu", "--format", "json")
FABRIC = {"GLOO_SOCKET_IFNAME": "fabric0"}
MEGABITS = 200
SMALL = "PartitionName=small Nodes=ALL MaxNodes=3"


def limit(site, node, megabits):
    shape = ("tbf", "rate", f"{megabits}mbit", "burst", "256k", "latency", "200ms")
    ran = site.run(need_program("tc"), "qdisc", "replace", "dev", f"fabric-{node}", "root", *shape)
    assert ran.code == 0, ran.err


@pytest.fixture(scope="module")
def site():
    with cluster(dict.fromkeys(NODES, Node()), ssh=True, wired=True, settings=[SMALL]) as site:
        # The links set the pace, as on a real cluster, and not this machine's load.
        for node in NODES:
            limit(site, node, MEGABITS)
        yield site


@contextlib.contextmanager
def cut(site, node):
    """The switch drops the node's packets, and its link stays up."""
    port = (need_program("ip"), "link", "set", "dev", f"fabric-{node}")
    assert site.run(*port, "nomaster").code == 0
    try:
        yield
    finally:
        site.run(*port, "master", "fabric")


def command(transport, nodes):
    python = ("--python", downloads.torch_alone())
    return ("fleet", transport, "--network", "-w", nodes, *python, *QUICK)


def fleet(site, transport, *arguments, nodes="n[1-4]", env=FABRIC, inside=()):
    arguments = (*command(transport, nodes), *arguments)
    return envlock(*arguments, prefix=(*site.prefix, *inside), env=site.env | env, timeout=900)


def blamed(ran):
    found = ((name, f) for name, node in ran.json["nodes"].items() for f in node["findings"])
    return {name: finding for name, finding in found if finding["id"] == "interconnect-broken"}


def exchanges(node):
    return json.loads(Path(f"saved/{node}.json").read_text())["exchanges"]


@pytest.mark.parametrize("transport", ["--slurm", "--ssh"] * 5)
def test_a_sound_cluster_passes(site, transport):
    ran = fleet(site, transport, "--save", "saved")
    assert (ran.code, groups_of(ran), blamed(ran)) == (0, {"n[1-4]": "pass"}, {})
    assert "Gloo sums correctly over 2 ranks" in json.dumps(ran.json["groups"][0]["checked"])
    for node in NODES:
        # No more than the fabric carries, so the job's variable chose the interface.
        assert 0 < exchanges(node)[0]["bandwidth"] < 1.1 * MEGABITS * 1e6 / 8
        measured = ran.json["nodes"][node]["measurements"]["host"]["network.bandwidth"]
        assert measured == round(exchanges(node)[0]["bandwidth"])


def test_a_fleet_that_is_slow_throughout_fails_only_a_stated_need(site):
    for need, code in {"1 MB/s": 0, "1 GB/s": 1}.items():
        ran = fleet(site, "--ssh", "--require", f"network.bandwidth>={need}", nodes="n[1-2]")
        assert ran.code == code
    assert ran.json["nodes"]["n1"]["findings"][0]["summary"].startswith("network.bandwidth is ")


def test_pairs_meet_inside_an_allocation_and_under_a_partitions_limit(site):
    held = fleet(site, "--slurm", nodes="n[1-2]", inside=("salloc", "-Q", "--nodelist=n[1-2]"))
    assert (held.code, groups_of(held)) == (0, {"n[1-2]": "pass"})
    site.wait_for(lambda: not site.run("squeue", "--noheader").out, "the queue to empty")
    limited = fleet(site, "--slurm", "--srun-options", "-p small", "--save", "saved")
    assert (limited.code, [exchanges(node)[0]["status"] for node in NODES]) == (0, ["ok"] * 4)


def test_a_cut_link_is_blamed_on_its_node_and_a_saved_fleet_agrees(site):
    with cut(site, "n3"):
        ran = fleet(site, "--slurm", "--timeout", 40, "--save", "saved", nodes="n[1-4],gone")
    assert groups_of(ran) == {"n3": "rejected", "gone": "undetermined", "n[1-2,4]": "pass"}
    assert (ran.code, ran.json["exclude"]) == (1, "gone,n3")
    assert {name: finding["fault"] for name, finding in blamed(ran).items()} == {"n3": "machine"}
    assert [exchange["status"] for exchange in exchanges("n3")] == ["failed", "failed"]
    again = envlock("fleet", "--from", "saved", *QUICK)
    assert (again.code, groups_of(again)) == (1, groups_of(ran))
    assert blamed(again)["n3"]["summary"] == blamed(ran)["n3"]["summary"]
    assert "with n4: " in blamed(ran)["n3"]["evidence"][0]
    assert re.findall(r"\bn[1-4]\b|203\.0\.113|198\.51\.100", json.dumps(exchanges("n3"))) == []
    assert again.json["nodes"]["gone"]["undetermined"] == ran.json["nodes"]["gone"]["undetermined"]


def test_a_slowed_link_is_blamed_on_its_node(site):
    limit(site, "n2", MEGABITS // 10)
    try:
        ran = fleet(site, "--ssh")
    finally:
        limit(site, "n2", MEGABITS)
    ((node, finding),) = blamed(ran).items()
    assert (node, finding["fault"], finding["severity"]) == ("n2", "machine", "warning")
    assert "slow" in finding["summary"]
    assert (groups_of(ran), ran.json["exclude"]) == ({"n2": "degraded", "n[1,3-4]": "pass"}, "n2")


@pytest.mark.parametrize("transport", ["--slurm", "--ssh"])
def test_ctrl_c_ends_the_ranks_and_saves_no_pass(site, transport):
    def ranks():
        processes = psutil.process_iter(["cmdline", "environ"])
        ours = (p for p in processes if (p.info["environ"] or {}).get("GLOO_RUN") == mark)
        return [p for p in ours if "rank_script" in " ".join(p.info["cmdline"] or ())]

    # The ranks would wait longer than the test does.
    argv = [ENVLOCK, *command(transport, "n[1-2]"), "--timeout", "600", "--save", "saved"]
    env = environment(site.env | FABRIC | {"GLOO_RUN": (mark := str(Path.cwd()))})
    with (
        cut(site, "n2"),
        subprocess.Popen([*site.prefix, *argv], env=env, start_new_session=True) as caller,
    ):
        site.wait_for(lambda: len(ranks()) == 2, "the ranks")
        os.killpg(caller.pid, signal.SIGINT)
        assert caller.wait() == 130
        site.wait_for(lambda: not ranks(), "the ranks to end")
    site.wait_for(lambda: not site.run("squeue", "--noheader").out, "the queue to empty")
    saved = envlock("fleet", "--from", "saved", *QUICK)
    assert saved.code == 3 and "stopped before its all-reduces" in saved.out


def test_a_variable_that_stops_every_pair_blames_no_machine(site):
    ran = fleet(site, "--ssh", nodes="n[1-2]", env={"GLOO_SOCKET_IFNAME": "ib7"})
    assert (ran.code, groups_of(ran), blamed(ran)) == (3, {"n[1-2]": "undetermined"}, {})
    assert "ib7" in ran.json["nodes"]["n1"]["undetermined"][0]["reason"]


def test_wrong_sums_are_blamed_on_their_node(site, tmp_path):
    """On n1, one value changes on its way into the real all-reduce."""
    (tmp_path / "sitecustomize.py").write_text(
        "import socket, sys\n"
        "if socket.gethostname() == 'n1' and 'rank_script' in ' '.join(sys.orig_argv):\n"
        "    import torch.distributed as group\n"
        "    real = group.all_reduce\n"
        "    group.all_reduce = lambda values: (values[7:8].add_(1), real(values))\n"
    )
    ran = fleet(site, "--slurm", nodes="n[1-3]", env=FABRIC | {"PYTHONPATH": tmp_path})
    assert (ran.code, groups_of(ran)) == (1, {"n1": "rejected", "n[2-3]": "pass"})
    assert "1 of 2,097,152 sums are wrong" in blamed(ran)["n1"]["evidence"][0]


def test_an_untested_network_is_no_pass(site):
    alone = fleet(site, "--ssh", nodes="n1")
    assert alone.code == 3 and "no other node" in alone.out
    arguments = ("fleet", "--ssh", "--network", "-w", "n[1-2]", *QUICK)
    without_torch = envlock(*arguments, prefix=site.prefix, env=site.env)
    assert without_torch.code == 3 and "no PyTorch" in without_torch.out
