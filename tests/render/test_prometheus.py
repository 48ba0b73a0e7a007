import json
import os
import subprocess
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from envlock.model.result import Result
from envlock.model.runs import KernelRun
from envlock.render import prometheus
from envlock.render.text import plain
from tests import standin
from tests.support.command import envlock
from tests.support.fleets import ADDRESSES, changed, measured, plant_two_kinds, with_network
from tests.support.needs import need_program
from tests.support.results import HOSTILE, PRIVATE, PRIVATE_TEXT, PRIVATE_WORDS, finding, saying
from tests.support.snapshots import snapshot_of


def parsed(text):
    """Samples by name, from the official parser, with node_exporter's further conditions."""
    families = list(text_string_to_metric_families(text))
    samples = [sample for family in families for sample in family.samples]
    assert all(family.type == "gauge" and family.documentation for family in families)
    assert all(sample.timestamp is None for sample in samples)
    assert len({(sample.name, *sorted(sample.labels.items())) for sample in samples}) == len(
        samples
    )
    assert text.endswith("\n")
    return {
        family.name.removeprefix("envlock_"): [(s.labels, s.value) for s in family.samples]
        for family in families
    }


def test_a_machine_with_one_bad_gpu(tmp_path):
    env = standin.machine(tmp_path, ["T4", standin.card("T4", wrong="matmul")], "580.65.06")
    assert envlock("check", "-o", "envlock.prom", env=env).code == 1
    metrics = parsed(Path("envlock.prom").read_text())
    assert {labels["verdict"]: value for labels, value in metrics["verdict"]} == {
        "pass": 0,
        "rejected": 1,
        "undetermined": 0,
    }
    assert (metrics["gpus"], metrics["machine_faults"]) == ([({}, 2)], [({}, 1)])
    assert ({"id": "kernel-wrong", "severity": "error", "fault": "machine"}, 1) in metrics[
        "findings"
    ]
    assert [labels for labels, value in metrics["kernel_correct"] if not value] == [
        {"backend": "cuda", "device": "1", "kernel": "matmul"}
    ]
    assert metrics["info"][0][0]["driver"] == "580.65.06"
    assert metrics["gpu_memory_bytes"][1] == ({"device": "1"}, 15360 * 2**20)


def test_a_fleet():
    planted = plant_two_kinds("nodes", 8, 4)
    Path("nodes/silent.json").touch()
    os.utime("nodes/a100-1.json", (86400, 86400))
    assert envlock("fleet", "--from", "nodes", "-o", "fleet.prom").code == 3
    metrics = parsed(Path("fleet.prom").read_text())

    def nodes(name):
        return {labels["node"] for labels, value in metrics[f"fleet_{name}"] if value}

    assert nodes("node_excluded") == {*planted, "silent"}
    assert nodes("node_stale") == {"a100-1"}
    assert ({"node": "a100-1"}, 86400) in metrics["fleet_node_taken_timestamp_seconds"]
    assert ({"state": "degraded"}, len(planted)) in metrics["fleet_nodes"]
    about = {"node": "a100-4", "kind": "8 x NVIDIA A100-SXM4-80GB", "state": "pass"}
    assert (about, 1) in metrics["fleet_node_info"]
    lost = next(name for name, fault in planted.items() if fault == "lost GPU")
    assert ({"node": lost, "pci_address": ADDRESSES[2]}, 1) in metrics["fleet_faulty_gpu"]
    assert ({"node": lost, "name": "gpu.count"}, 1) in metrics["fleet_shortfall"]
    assert ({"node": lost}, 7) in metrics["fleet_gpus"]
    rate = json.loads(Path("nodes/h100-2.json").read_text())["gpus"][6]["gpu.memory_bandwidth"]
    sample = {"node": "h100-2", "device": "6"}, rate
    assert sample in metrics["fleet_gpu_memory_bandwidth_bytes_per_second"]


def test_promtool_finds_no_fault_in_a_fleet_with_every_gauge():
    plant_two_kinds("nodes", 8, 4)
    ports = {
        f"{kind}.{n}": 8 for kind in ("infiniband", "roce", "efa") for n in ("gbps", "ports_up")
    }
    node = changed(measured(), ports | {"infiniband.ports_up": 7}, gpus={"gpu.name": 'a"\\'})
    Path("nodes/alone.json").write_text(json.dumps(with_network(node, 44e9)))
    text = envlock("fleet", "--from", "nodes", "--format", "prometheus").out
    metrics = parsed(text)
    assert metrics["fleet_network_bandwidth_bytes_per_second"] == [({"node": "alone"}, 44e9)]
    assert [count for _, count in metrics["fleet_kind_notes"]] == [0, 0, 1]
    lint = [need_program("promtool"), "check", "metrics"]
    for exposition in (text, envlock("check", "--depth", "facts", "--format", "prometheus").out):
        done = subprocess.run(lint, input=exposition, capture_output=True, text=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_what_is_unknown_or_skipped_is_not_zero():
    snapshot = snapshot_of(kernels=[KernelRun("cuda", 0, "copy", "skipped")])
    metrics = parsed(prometheus.render(Result("pass", (), snapshot)))
    assert set(metrics) == {"verdict", "machine_faults", "info"}


def test_findings_of_one_kind_are_one_series_and_only_machine_errors_are_faults():
    findings = (*[finding("gpu-busy", "error")] * 2, finding("gpu-unhealthy", "warning"))
    metrics = parsed(prometheus.render(Result("rejected", findings, snapshot_of())))
    assert [(labels["id"], value) for labels, value in metrics["findings"]] == [
        ("gpu-busy", 2),
        ("gpu-unhealthy", 1),
    ]
    assert metrics["machine_faults"] == [({}, 0)]


def test_a_device_named_script_stays_text():
    ((labels, _),) = parsed(prometheus.render(saying(HOSTILE)))["gpu_info"]
    assert labels["model"] == plain(HOSTILE)


@given(st.text('a\\"\n\r{},=#n ', min_size=1, max_size=20))
def test_any_name_comes_back_from_the_parser(name):
    ((labels, _),) = parsed(prometheus.render(saying(name)))["gpu_info"]
    assert labels["model"] == plain(name)


def test_it_is_safe_to_share():
    text = prometheus.render(saying(PRIVATE_TEXT, PRIVATE))
    assert "~/a" in text
    assert [word for word in PRIVATE_WORDS if word in text] == []
