"""`envlock fleet --ssh` against real SSH servers."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests import standin
from tests.support.cluster import cluster
from tests.support.command import ENVLOCK, environment, envlock
from tests.support.fleets import groups_of

pytestmark = pytest.mark.slow

NOISE = """
echo '{"format": "envlock-snapshot", "facts": {"gpu.count": 0}}'
printf '\\377\\033[1mno line end'
echo 'module: command not found' >&2
cat >/dev/null
"""


@pytest.fixture(scope="module")
def site(drivers, tmp_path_factory):
    hostile = tmp_path_factory.mktemp("home")
    (hostile / "json.py").write_text("raise SystemExit('the folder ran')")
    nodes = {
        "n1": drivers.node(login=f"cd {hostile}"),
        "n2": drivers.node(login=NOISE),
        "n3": drivers.node(driver="570.86.15"),
        "n4": drivers.node(login="sleep 600"),
        "n5": drivers.node(setup=f"mount -t tmpfs x {sys.prefix}/bin"),
        "n6": drivers.node(["H100", standin.card("H100", wrong="matmul")]),
        "fast": drivers.node(["H100"]),
        "slow": drivers.node([standin.card("H100", gflops=100)]),
        "n7": drivers.node(login="sleep 600 &"),
    }
    with cluster(nodes, slurm=False, ssh=True) as site:
        yield site


def fleet(site, nodes, *arguments, **options):
    arguments = ("--nodes", nodes, "--format", "json", *arguments)
    return envlock("fleet", "--ssh", *arguments, prefix=site.prefix, env=site.env, **options)


def gap(ran, node):
    return ran.json["nodes"][node]["undetermined"][0]


def test_groups_nodes_through_banners_noise_and_failures(site):
    ran = fleet(site, "n[1-6],gone[1-2]", "--timeout", 24)
    assert groups_of(ran) == {
        "n6": "rejected",
        "gone[1-2]": "undetermined",
        "n4": "undetermined",
        "n5": "undetermined",
        "n3": "odd",
        "n[1-2]": "pass",
    }
    assert (ran.code, ran.json["exclude"]) == (1, "gone[1-2],n[4-6]")
    assert "Connection refused" in gap(ran, "gone1")["reason"]
    assert "did not answer" in gap(ran, "n4")["summary"]
    assert gap(ran, "n5")["summary"] == "envlock is not on this node"
    assert ran.json["nodes"]["n6"]["findings"][0]["id"] == "kernel-wrong"
    differences = {d["name"]: d["value"] for d in ran.json["nodes"]["n3"]["differences"]}
    assert differences == {"driver.version": "570.86.15", "driver.cuda": "12.8"}


def test_a_refused_login_names_no_user_and_is_saved_without_its_address(site):
    node = "no-such-user@n1"
    reason = gap(fleet(site, node, "--save", "saved"), node)["reason"]
    assert reason.startswith("<user>@127.0.0.1: Permission denied")
    saved = json.loads(Path(f"saved/{node}.json").read_text())
    assert saved["reason"].startswith("<user>@<host>: Permission denied")


def test_nodes_look_at_the_projects_paths_and_the_callers_environment(site, tmp_path):
    Path("envlock.toml").write_text(
        "[require]\npackage.pytest = true\nenv.SSH_CONNECTION = true\n"
        '[[data]]\npath = "it\'s $here"\n'
    )
    Path("below").mkdir()
    missing = fleet(site, "n1", "--depth", "facts", cwd="below")
    assert [item["id"] for item in missing.json["nodes"]["n1"]["findings"]] == ["data-unreadable"]
    Path("it's $here").write_text("data")
    assert fleet(site, "n1", "--depth", "facts", cwd="below").code == 0


def test_nodes_are_held_to_the_lock(site):
    lock = site.run(
        "ssh",
        "n1",
        ENVLOCK,
        "lock",
        "--match",
        "exact",
        "-o",
        Path.cwd() / "envlock.lock",
        "--python",
        sys.prefix,
    )
    assert lock.code == 0, lock.err
    ran = fleet(site, "n[2-3]")
    assert (ran.code, groups_of(ran)) == (1, {"n3": "rejected", "n2": "pass"})
    assert ran.json["nodes"]["n3"]["findings"][0]["id"] == "lock-drift"


def test_full_depth_finds_a_gpu_far_slower_than_its_twin(site):
    ran = fleet(site, "fast,slow", "--depth", "full")
    assert (ran.code, groups_of(ran)) == (0, {"slow": "degraded", "fast": "pass"})
    slower = [item["name"] for item in ran.json["nodes"]["slow"]["differences"]]
    assert slower == ["gpu.gflops", "gpu.tensor_tflops"]


def test_a_terminal_shows_progress(site):
    ours, theirs = os.openpty()
    argv = [*site.prefix, ENVLOCK, "fleet", "--ssh", "--nodes", "n4,gone"]
    env = environment(site.env | {"TERM": "xterm"})
    with subprocess.Popen(argv, env=env, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"1 of 2 nodes" not in shown:
            shown += os.read(ours, 1000)
        process.send_signal(signal.SIGINT)
    os.close(ours)
    assert process.returncode == 130


def test_a_connection_that_stays_open_is_not_waited_for(site):
    ran = fleet(site, "n7", "--depth", "facts", "--timeout", 900, timeout=120)
    assert (ran.code, groups_of(ran)) == (0, {"n7": "pass"})


def test_a_remote_command_replaces_the_callers_interpreter(site):
    ran = fleet(
        site, "n1", "--depth", "facts", "--remote-command", f"CUDA_VISIBLE_DEVICES=1 {ENVLOCK}"
    )
    assert "1 x H100" in json.dumps(ran.json["groups"][0]["checked"])


def test_a_nodes_own_error_is_passed_on(site):
    ran = fleet(site, "n1", "--python", "no/such/python")
    assert ran.code == 3
    assert f"`{Path.cwd()}/no/such/python` is not a Python that runs" in gap(ran, "n1")["reason"]
