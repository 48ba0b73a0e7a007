"""`envlock fleet --slurm` against a real Slurm."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from envlock.fleet.slurm import gpus_in
from envlock.model.nodesets import fold_for_slurm
from tests.support.cluster import cluster
from tests.support.command import ENVLOCK, environment, envlock
from tests.support.fleets import groups_of

pytestmark = pytest.mark.slow

QUICK = ("--depth", "facts", "--skip", "gpu", "--format", "json")


def fleet(site, *arguments, env=None, inside=()):
    prefix = (*site.prefix, *inside)
    return envlock("fleet", "--slurm", *arguments, prefix=prefix, env=site.env | (env or {}))


def reason(ran, node):
    return ": ".join(ran.json["nodes"][node]["undetermined"][0].values())


def wait_until_free(site):
    site.wait_for(lambda: not site.run("squeue", "--noheader").out, "the queue to empty")


@pytest.fixture(scope="module")
def running(drivers):
    nodes = {
        "n1": drivers.node(gpus=2),
        "n2": drivers.node(gpus=2),
        "n3": drivers.node(
            ["H100"], "570.86.15", gpus=1, setup="mount -t tmpfs -o size=64m x /dev/shm"
        ),
        "n4": drivers.node(gpus=2),
        "n5": drivers.node(gpus=2, setup=f"mount -t tmpfs x {sys.prefix}/bin"),
    }
    with cluster(nodes) as site:
        yield site


@pytest.fixture
def site(running):
    yield running
    wait_until_free(running)


def test_finds_the_odd_node_and_waits_for_no_hung_one(site, drivers):
    noisy = "echo 'Welcome {to} 0: envlock-answer'; printf 'no line end'; echo warning >&2"
    command = f"{noisy}; [ $(hostname) != n4 ] || sleep 600; {ENVLOCK}"
    options = ("--timeout", 20, "--remote-command", command, "--format", "json")
    ran = fleet(site, "--nodes", "n[1-4]", *options, env=drivers.env)
    assert groups_of(ran) == {"n4": "undetermined", "n3": "degraded", "n[1-2]": "pass"}
    assert "did not answer" in reason(ran, "n4")
    differences = {
        d["name"]: (d["value"], d["usual"]) for d in ran.json["nodes"]["n3"]["differences"]
    }
    assert differences["driver.version"] == ("570.86.15", "580.65.06")
    assert differences["gpu.count"] == ("1", "2")
    assert differences["shm.size"][0] == "64 MiB"
    assert any(
        line["subject"] == "kernels" and line["ran"] for line in ran.json["groups"][-1]["checked"]
    )
    assert (ran.code, ran.json["exclude"]) == (3, "n[3-4]")
    wait_until_free(site)
    others = site.run(
        "srun", "--nodes=3", f"--exclude={ran.json['exclude']}", "printenv", "SLURMD_NODENAME"
    )
    assert sorted(others.out.split()) == ["n1", "n2", "n5"]


def test_the_matrix_rejects_a_node_and_one_without_envlock_is_undetermined(site, drivers):
    Path("envlock.toml").write_text('[require]\ngpu.count = ">=2"\n')
    Path("json.py").write_text("raise SystemExit('the project ran')")
    ran = fleet(site, "--depth", "facts", "--format", "json", env=drivers.env)
    assert groups_of(ran) == {"n3": "rejected", "n5": "undetermined", "n[1-2,4]": "pass"}
    assert ran.json["nodes"]["n3"]["findings"][0]["id"] == "requirement-unmet"
    assert "envlock is not on this node" in reason(ran, "n5")
    assert (ran.code, ran.json["exclude"]) == (1, "n[3,5]")


def test_asks_for_every_gpu_of_each_node(site):
    ran = fleet(
        site, "-w", "n[2-3]", *QUICK, "--remote-command", "echo $SLURM_GPUS_ON_NODE GPUs; :"
    )
    assert ["2 GPUs" in reason(ran, "n2"), "1 GPUs" in reason(ran, "n3")] == [True, True]


def test_like_nodes_are_probed_at_once_in_one_job(site):
    command = "echo of $SLURM_JOB_NODELIST; :"
    ran = fleet(site, "-w", "n[1-2,4]", *QUICK, "--remote-command", command)
    assert "of n[1-2,4]" in reason(ran, "n1")


def test_inside_an_allocation_it_checks_that_allocation_with_one_task_a_node(site):
    salloc = (
        "salloc",
        "--quiet",
        "--nodelist=n[1-2]",
        "--ntasks-per-node=2",
        "--gpus-per-task=1",
        "--ntasks=4",
    )
    ran = fleet(site, *QUICK, inside=salloc)
    assert (ran.code, groups_of(ran), ran.json["exclude"]) == (0, {"n[1-2]": "pass"}, "")
    command = "echo $SLURM_GPUS_ON_NODE GPUs, $SLURM_STEP_NUM_TASKS task; :"
    ran = fleet(site, "-w", "n[2-3]", *QUICK, "--remote-command", command, inside=salloc)
    assert "2 GPUs, 1 task" in reason(ran, "n2")
    assert "not in this allocation" in reason(ran, "n3")


def test_drained_busy_and_unknown_nodes_hold_up_no_other():
    with cluster() as site:
        site.run("scontrol", "update", "NodeName=n2", "State=drain", "Reason=bad fan")
        site.run("sbatch", "--exclusive", "-w", "n3", "-o", os.devnull, "--wrap", "sleep 600")
        site.wait_for(lambda: site.state("n3")[0] == "allocated", "the job")
        ran = fleet(site, "--nodes", "n[1-3],n9", *QUICK)
    assert (ran.code, ran.json["nodes"]["n1"]["state"]) == (3, "pass")
    assert "drained: bad fan" in reason(ran, "n2")
    assert "allocated" in reason(ran, "n3")
    assert "no such node" in reason(ran, "n9")


def test_a_partition_is_taken_in_turns_where_it_limits_a_job():
    with cluster(settings=["PartitionName=small Nodes=n[1-3] MaxNodes=2"]) as site:
        ran = fleet(site, "--srun-options", "-p small", *QUICK)
        misspelt = fleet(site, "--nodes", "n1", "--srun-options", "-p smal", *QUICK)
    assert misspelt.code == 2 and "did you mean `small`?" in misspelt.err
    assert (ran.code, groups_of(ran)) == (0, {"n[1-3]": "pass"})


@pytest.mark.parametrize(
    "variable", ["SLURM_STDOUTMODE", "SLURM_STDERRMODE", "SRUN_OUTPUT", "SRUN_ERROR"]
)
def test_an_inherited_output_file_diverts_no_answer(site, tmp_path, variable):
    # An srun before 23.02 ignores the last two, so the task checks that srun was not given them.
    command = f'[ -z "${variable}" ] && {ENVLOCK}'
    diverted = tmp_path / "diverted"
    ran = fleet(site, "-w", "n1", *QUICK, "--remote-command", command, env={variable: diverted})
    assert (ran.code, groups_of(ran), diverted.exists()) == (0, {"n1": "pass"}, False)


def test_a_node_whose_daemon_is_dead_holds_up_no_other():
    with cluster(settings=["MessageTimeout=3"]) as site:
        site.stop_slurmd("n2")
        ran = fleet(site, *QUICK)
    assert (ran.code, groups_of(ran)) == (3, {"n2": "undetermined", "n[1,3]": "pass"})
    assert "cannot start a task" in reason(ran, "n2")


def test_a_refusal_from_srun_is_passed_on(site):
    ran = fleet(site, "-w", "n1", "--srun-options=--constraint=none", *QUICK)
    assert ran.code == 3
    assert "Invalid feature" in reason(ran, "n1")


def test_an_interrupt_gives_the_nodes_back(site):
    argv = [*site.prefix, ENVLOCK, "fleet", "--slurm", "--remote-command", "sleep 600; :"]
    with subprocess.Popen(argv, env=environment(site.env)) as process:
        site.wait_for(lambda: site.state("n1")[0] == "allocated", "the job")
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130


def test_slurm_reads_folded_names_as_they_were_meant(site):
    names = ["n9", "n10", "n011", "n012", "r1-n1", "r1-n2", "r2-n1", "a1.lab", "a2.lab", "login"]
    assert sorted(
        site.run("scontrol", "show", "hostnames", fold_for_slurm(names)).out.split()
    ) == sorted(names)


def test_without_slurm_it_says_so():
    ran = envlock("fleet", "--slurm", env={"PATH": Path(ENVLOCK).parent})
    assert ran.code == 2
    assert "not on PATH" in ran.err


@pytest.mark.parametrize(
    ("gres", "count"),
    [("(null)", 0), ("gpu", 1), ("gpu:8(S:0-1)", 8), ("gpu:a100:4(S:0,1),gpu:t4:2,shard:64", 6)],
)
def test_gpus_in(gres, count):
    assert gpus_in(gres) == count
