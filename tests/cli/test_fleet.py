"""`envlock fleet --from`, its formats, and its usage."""

import json
import os
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from envlock.commands.fleet import judge_fleet
from envlock.model.nodesets import expand
from envlock.project.options import Options
from envlock.rules.fleet.comparison import FleetComparison
from tests import standin
from tests.support.command import envlock
from tests.support.fleets import (
    ADDRESSES,
    FAULTS,
    PLANTS,
    changed,
    groups_of,
    healthy,
    plant,
    plant_two_kinds,
)
from tests.support.junit import valid_junit


def save(**nodes):
    Path("nodes").mkdir(exist_ok=True)
    for name, snapshot in nodes.items():
        Path("nodes", f"{name}.json").write_text(json.dumps(snapshot))


def fleet(*arguments, **options):
    return envlock("fleet", "--from", "nodes", *arguments, **options)


def test_finds_every_planted_node_and_no_other():
    planted = plant("nodes", 60, each=2)
    ran = fleet("--format", "json")
    found = {name: n["state"] for name, n in ran.json["nodes"].items() if n["state"] != "pass"}
    assert found == {name: PLANTS[kind][0] for name, kind in planted.items()}
    assert (ran.code, len(ran.json["groups"])) == (1, len(PLANTS) + 1)


@pytest.mark.parametrize(("h100", "a100"), [(8, 4), (40, 24)])
def test_of_two_kinds_exactly_the_planted_nodes_are_excluded(h100, a100):
    planted = plant_two_kinds("nodes", h100, a100)
    document = fleet("--format", "json").json
    assert set(expand(document["exclude"])) == set(planted)
    for name, node in document["nodes"].items():
        state = (
            "degraded"
            if name in planted
            else "odd"
            if int(name[5:]) == 1 and "h" in name
            else "pass"
        )
        gpus = FAULTS[planted[name]][1] if name in planted else []
        assert node["state"] == state
        assert [gpu["pci_address"] for gpu in node["faulty_gpus"]] == [ADDRESSES[n] for n in gpus]
        assert any(each["degraded"] for each in node["findings"] + node["differences"]) == (
            name in planted
        )
        assert name[:4].upper() in document["kinds"][node["kind"]]["name"]
        saved = json.loads(Path("nodes", f"{name}.json").read_text())
        assert node["measurements"]["host"]["memory.total"] == saved["facts"]["memory.total"]
        speeds = [gpu["gpu.tensor_tflops"] for gpu in node["measurements"]["gpus"]]
        assert speeds == [gpu["gpu.tensor_tflops"] for gpu in saved["gpus"]]


def test_what_check_saves_of_a_faulty_node_degrades_it(tmp_path):
    Path("nodes").mkdir()
    sound = standin.machine(tmp_path / "sound", ["H100"] * 2)
    worn = standin.machine(tmp_path / "worn", ["H100", standin.card("H100", remap_pending=True)])
    nodes = {"n1": sound, "n2": sound, "n3": worn, "n4": sound | {"NCCL_P2P_LEVEL": "LOC"}}
    for name, env in nodes.items():
        envlock("check", "--depth", "facts", "-o", f"nodes/{name}.json", env=env)
    ran = fleet("--format", "json")
    assert groups_of(ran) == {"n3": "degraded", "n4": "degraded", "n[1-2]": "pass"}
    saved = json.loads(Path("nodes/n3.json").read_text())["snapshot"]
    faulty = {"gpu": 1, "pci_address": saved["gpus"][1]["gpu.pci_address"]}
    assert ran.json["nodes"]["n3"]["faulty_gpus"] == [faulty]
    assert abs(saved["taken"] - time.time()) < 3600


def days_ago(days):
    return int(time.time() - days * 86400 - 60)


def test_a_result_that_is_older_than_the_others_is_stale_and_odd():
    save(n1=healthy(), n2=healthy(), n3=healthy(), old=healthy())
    save(copied=healthy() | {"taken": days_ago(30)})
    os.utime("nodes/old.json", (days_ago(9), days_ago(9)))
    ran = fleet("--format", "json")
    assert (ran.code, groups_of(ran)) == (0, {"copied,old": "odd", "n[1-3]": "pass"})
    assert (ran.json["stale"], ran.json["exclude"]) == ("copied,old", "")
    assert ran.json["nodes"]["old"]["differences"][0]["value"] == "9 days"
    assert "note: 2 results are stale, over a day old: copied,old" in fleet().out
    assert fleet("--format", "junit").out.count('name="stale"') == 2


def test_a_folder_that_is_old_throughout_is_flagged_and_keeps_its_verdict():
    save(n1=healthy() | {"taken": days_ago(3)}, n2=healthy() | {"taken": days_ago(3.1)})
    ran = fleet("--strict", "--format", "json")
    assert (ran.code, groups_of(ran), ran.json["stale"]) == (0, {"n[1-2]": "pass"}, "n[1-2]")


def test_a_time_that_cannot_be_is_no_crash():
    save(future=healthy() | {"taken": 10**18}, past=healthy() | {"taken": -(10**18)})
    save(damaged=healthy() | {"taken": 10**400})
    document = fleet("--format", "json").json
    assert (document["stale"], document["nodes"]["damaged"]["state"]) == ("past", "undetermined")


def test_text_gives_the_difference_the_exclusion_and_the_verdict_last():
    save(
        n1=healthy(1),
        n2=healthy(2),
        n3=changed(healthy(), keep=7),
        n4=changed(healthy(), keep=7),
        n5=healthy(5),
    )
    ran = fleet()
    assert ran.code == 0
    assert ran.out.startswith("degraded: n[3-4] (2 nodes)\n  gpu.count is 7, not 8")
    assert "pass: n[1-2,5] (3 nodes, the majority)\n" in ran.out
    assert ran.out.endswith("--exclude='n[3-4]'\npass: 2 degraded, 3 pass (5 nodes)\n")
    assert fleet("--format", "exclude").out == "n[3-4]\n"
    assert fleet("--strict").code == 1


def test_text_fits_one_screen_when_every_node_differs():
    save(**{f"n{n}": changed(healthy(), {"os.kernel": f"6.{n}"}) for n in range(50)})
    lines = fleet().out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 120
    assert "and 32 more groups, of 32 nodes" in lines


def test_junit_has_a_suite_for_each_node():
    planted = plant("nodes", 4, kinds=["wrong", "cut short", "driver"])
    assert fleet("-o", "fleet.xml").code == 1
    suites = {suite.get("name"): suite for suite in valid_junit(Path("fleet.xml").read_text())}
    outcomes = {
        kind: (
            suites[name].get("failures"),
            suites[name].get("errors"),
            suites[name][1].get("name"),
        )
        for name, kind in planted.items()
    }
    assert len(suites) == 4
    assert outcomes == {
        "wrong": ("1", "0", "kernel-wrong"),
        "cut short": ("0", "1", "undetermined"),
        "driver": ("0", "0", "odd-node"),
    }


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such file names")
def test_names_stay_text():
    device = "<script>alert(1)</script>\x1b[2J"
    save(
        n1=healthy(),
        n2=healthy(),
        **{"<script>$(x)\x1b": changed(healthy(), gpus={"gpu.name": device})},
    )
    text = fleet("--strict").out
    assert "\x1b" not in text
    assert "is <script>alert(1)</script>\\x1b[2J, not" in text
    assert "--exclude='<script>$(x)\\x1b'" in text
    differences = fleet("--format", "json").json["nodes"]["<script>$(x)\x1b"]["differences"]
    assert differences[0]["value"] == device
    suite = ElementTree.fromstring(fleet("--format", "junit").out)[0]
    assert suite.get("name") == "<script>$(x)\\x1b"
    assert "<script>alert(1)</script>" in "".join(suite.itertext())


BAD_FILES = {
    "empty": (b"", "it is empty"),
    "binary": (b"\x7fELF\0\0", "binary file"),
    "shell error": (b"bash: envlock: command not found\n", "command not found"),
    "other JSON": (b"[1, 2]", "says nothing of a machine"),
    "bad value": (b'{"facts": {"gpu.count": "many"}}', "not a whole number"),
    "newer": (b'{"format": "envlock-snapshot", "version": 99}', "format version 99"),
    "too large": (b" " * 10_000_001, "limit of 10 MB"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_one_undetermined_node(case):
    save(n1=healthy())
    Path("nodes/n2.json").write_bytes(BAD_FILES[case][0])
    group, usual = judge_fleet(Options(), {"--from": "nodes"}).groups
    assert (group.nodeset, group.state, usual.state) == ("n2", "undetermined", "pass")
    assert BAD_FILES[case][1] in str(group.example.gaps)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_names_come_from_files():
    save(**{"n1.lab": healthy(), "n2": healthy(), ".hidden": {}})
    Path("nodes/n4.TXT").write_text(json.dumps(healthy()), encoding="utf-16")
    Path("nodes/n3.lab").write_text(json.dumps(healthy()), encoding="utf-8-sig")
    Path("nodes/folder").mkdir()
    os.mkfifo("nodes/pipe")
    states = {name: n["state"] for name, n in fleet("--format", "json").json["nodes"].items()}
    passing = dict.fromkeys(["n1.lab", "n2", "n3.lab", "n4"], "pass")
    assert states == passing | {"pipe": "undetermined"}


def test_nodes_chooses_among_the_files_and_misses_those_without_one():
    save(n1=healthy(), n2=healthy(), other=changed(healthy(), keep=1))
    ran = fleet("--nodes", "n[1-3]", "--format", "json")
    assert (ran.code, groups_of(ran)) == (3, {"n3": "undetermined", "n[1-2]": "pass"})


def test_reads_what_check_and_report_write():
    Path("nodes").mkdir()
    envlock("check", "--depth", "facts", "--skip", "gpu", "-o", "nodes/n1.json")
    envlock("report", "--depth", "facts", "--skip", "gpu", "-o", "nodes/n2.md")
    assert groups_of(fleet("--skip", "gpu", "--format", "json")) == {"n[1-2]": "pass"}


def test_what_lies_beside_the_snapshots_is_no_healthy_node():
    save(n1=healthy(1), n2=healthy(2))
    Path("nodes/README.md").write_text("Snapshots of our Ubuntu 22.04 nodes")
    Path("nodes/notes.txt").write_text("Ubuntu 22.04")
    for output in ("nodes/fleet.json", "nodes/fleet.html"):
        fleet("-o", output)
    assert groups_of(fleet("--format", "json")) == {"notes": "undetermined", "n[1-2]": "pass"}


def test_two_files_for_one_node_are_refused():
    save(n1=healthy(1))
    Path("nodes/n1.md").touch()
    ran = fleet()
    assert ran.code == 2 and "n1.json and n1.md" in ran.err


def test_equal_files_are_judged_once(monkeypatch):
    save(n1=healthy(1), n2=healthy(1), n3=healthy(3))
    judged, judge = [], FleetComparison.judge
    monkeypatch.setattr(FleetComparison, "judge", lambda *given: judged.append(1) or judge(*given))
    assert len(judge_fleet(Options(), {"--from": "nodes"}).nodes) == 3
    assert len(judged) == 2


def test_a_bug_that_one_snapshot_sets_off_costs_only_that_node(monkeypatch):
    save(n1=healthy(), n2=changed(healthy(), keep=0))
    judge = FleetComparison.judge
    monkeypatch.setattr(
        FleetComparison, "judge", lambda comparison, node: node.gpus[0] and judge(comparison, node)
    )
    broken, usual = judge_fleet(Options(), {"--from": "nodes"}).groups
    assert (broken.state, usual.state) == ("undetermined", "pass")
    assert "IndexError" in broken.example.gaps[0].reason


def test_only_ssh_needs_clustershell(tmp_path):
    save(n1=healthy(), n2=healthy())
    Path("ClusterShell.py").write_text("raise ImportError")
    assert "n[1-2]" in fleet(env={"PYTHONPATH": tmp_path}).out
    ran = envlock("fleet", "--ssh", "--nodes", "n1", env={"PYTHONPATH": tmp_path, "PATH": ""})
    assert ran.code == 2
    assert "pip install ClusterShell" in ran.err and str(Path(sys.executable).parent) in ran.err


USAGE = {
    "": "one of --slurm, --ssh, --kubernetes and --from",
    "--ssh --slurm": "one of --slurm, --ssh, --kubernetes and --from",
    "--ssh": "--nodes",
    "--ssh --nodes n[2-1]": "not a set of nodes",
    "--from nowhere": "cannot list it",
    "--from .": "holds no file",
    "--from . --srun-options=-N1": "only with --slurm",
    "--from . --format yaml": "--format",
}


@pytest.mark.parametrize("arguments", USAGE)
def test_bad_usage(arguments):
    ran = envlock("fleet", *arguments.split(), env={"PATH": ""})
    assert ran.code == 2
    assert USAGE[arguments] in ran.err
