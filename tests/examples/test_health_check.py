"""The Slurm health check, against a real Slurm."""

import shlex
import subprocess
import sys

import pytest

from tests import standin
from tests.support.cluster import Node, cluster
from tests.support.command import environment
from tests.support.needs import ROOT

pytestmark = pytest.mark.slow

SCRIPT = (sys.executable, "-I", str(ROOT / "examples/slurm/health_check.py"))
BROKEN = [standin.card("T4", wrong="matmul")]
OURS = "envlock: kernel-wrong: GPU 0 (Tesla T4) gives wrong results in matmul"
IDLE = ("idle", "none")


@pytest.fixture(scope="module")
def shared_site():
    with cluster({"n1": Node(gpus=1), "cpu1": Node()}) as site:
        yield site


@pytest.fixture
def site(shared_site):
    yield shared_site
    shared_site.run("scontrol", "update", "NodeName=n1", "State=UNDRAIN")
    shared_site.wait_for(lambda: shared_site.state("n1") == IDLE, "n1 to return")


def take_out(site, reason):
    assert (
        site.run("scontrol", "update", "NodeName=n1", "State=DRAIN", f"Reason={reason}").code == 0
    )


def health_check(site, env, node="n1", script=SCRIPT):
    ran = site.run(*script, env=env | {"SLURMD_NODENAME": node})
    assert ran.code == 0
    assert "the check failed" not in ran.err, ran.err
    return site.state(node)


def test_slurm_runs_it_drains_a_broken_node_and_gets_it_back_once_fixed(tmp_path):
    driver = tmp_path / "driver"
    driver.symlink_to(standin.machine(tmp_path, BROKEN)["LD_LIBRARY_PATH"])
    # slurmd passes on neither the test cluster's address nor the stand-in's. Here it starts a
    # check every two seconds, so the lock keeps them from piling up.
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(
        f"#!/bin/sh\n. {tmp_path}/site || exit 0\n"
        f"exec flock -n {wrapper} env -u PATH LD_LIBRARY_PATH={driver} {shlex.join(SCRIPT)}\n"
    )
    wrapper.chmod(0o755)
    with cluster({"n1": Node(gpus=1)}, health_check=wrapper) as site:
        (tmp_path / "site").write_text(f"export SLURM_CONF={site.env['SLURM_CONF']}\n")
        site.wait_for(lambda: site.state("n1") == ("drained", OURS), "n1 to drain")
        fixed = tmp_path / "fixed"
        fixed.symlink_to(standin.machine(tmp_path, ["T4"])["LD_LIBRARY_PATH"])
        fixed.replace(driver)
        site.wait_for(lambda: site.state("n1") == IDLE, "n1 to return")


def test_a_driver_that_does_not_start_drains_and_a_new_cause_replaces_ours(site, tmp_path):
    take_out(site, OURS)
    env = standin.machine(tmp_path, library="595.45.04", faults={"cuInit": 803})
    state, reason = health_check(site, env)
    assert (state, reason.split(": ")[:2]) == ("drained", ["envlock", "driver-mismatch"])


@pytest.mark.parametrize("gpus", [["T4"], BROKEN], ids=["sound", "broken"])
def test_a_node_that_someone_else_took_out_is_left_alone(site, tmp_path, gpus):
    take_out(site, "new fan, not envlock: ours")
    assert health_check(site, standin.machine(tmp_path, gpus)) == (
        "drained",
        "new fan, not envlock: ours",
    )


def test_an_administrator_who_drains_during_the_probe_wins(site, tmp_path):
    take_out(site, OURS)
    env = standin.machine(tmp_path, [standin.card("T4", context_seconds=2)])
    variables = environment(site.env | env | {"SLURMD_NODENAME": "n1"})
    with subprocess.Popen([*site.prefix, *SCRIPT], env=variables):
        site.wait_for(lambda: standin.calls(env), "the probe to start")
        take_out(site, "new fan")
    assert site.state("n1") == ("drained", "new fan")


def quick_copy(tmp_path):
    copy = tmp_path / "health_check.py"
    source = (ROOT / "examples/slurm/health_check.py").read_text()
    copy.write_text(source.replace("PROBE_SECONDS = 40", "PROBE_SECONDS = 3"))
    return (*SCRIPT[:-1], copy)


UNPROVEN = {
    "a setup error": ({}, {"CUDA_VISIBLE_DEVICES": ""}),
    "a timeout": ({"faults": {"cuInit": "hang"}}, {}),
    "health that cannot be read": ({"faults": {"nvmlInitWithFlags": "crash"}}, {}),
    "a busy GPU": ({"gpus": ["T4", standin.card("T4", mode="exclusive", held_by=1)]}, {}),
}


@pytest.mark.parametrize("case", UNPROVEN)
def test_without_proof_it_neither_drains_nor_resumes(site, tmp_path, case):
    machine, variables = UNPROVEN[case]
    env = standin.machine(tmp_path, **machine) | variables
    script = quick_copy(tmp_path) if case == "a timeout" else SCRIPT
    assert health_check(site, env, script=script) == IDLE
    take_out(site, OURS)
    assert health_check(site, env, script=script) == ("drained", OURS)


def test_a_warning_does_not_drain_and_nor_does_having_no_gpu(site, tmp_path):
    assert (
        health_check(site, standin.machine(tmp_path, [standin.card("H100", remap_pending=True)]))
        == IDLE
    )
    assert health_check(site, {}, node="cpu1") == IDLE


def test_beside_a_job_it_runs_no_kernel_and_resumes_nothing(tmp_path):
    with cluster({"n1": Node(gpus=1)}) as site:
        site.run("sbatch", "--nodelist=n1", "--output=/dev/null", "--wrap=sleep 300")
        site.wait_for(
            lambda: site.run("squeue", "-h", "--format=%T").out == "RUNNING\n", "the job to start"
        )
        state, reason = health_check(
            site, standin.machine(tmp_path, [standin.card("T4", ecc_errors=3)])
        )
        assert (state, reason.split(": ")[1]) == ("draining", "gpu-unhealthy")
        sound = standin.machine(tmp_path, ["T4"])
        assert health_check(site, sound) == (state, reason)
        names = {call.name for call in standin.calls(sound)}
        assert "cuInit" in names and not any("Ctx" in name for name in names)


def test_a_device_name_stays_text_in_the_reason(site, tmp_path):
    name = '<script>" State=DOWN $(touch x)|'
    _, reason = health_check(
        site, standin.machine(tmp_path, [standin.card("T4", name=name, wrong="matmul")])
    )
    assert site.state("n1")[0] == "drained"
    assert "<script>  State=DOWN $(touch x)" in reason


def test_its_own_failure_exits_0_so_that_a_prolog_drains_nothing(site):
    ran = site.run(*SCRIPT, env={"SLURMD_NODENAME": "no-such-node"})
    assert (ran.code, "nothing is changed" in ran.err) == (0, True)
