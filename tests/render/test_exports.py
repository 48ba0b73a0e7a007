import json
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml
from packaging.requirements import Requirement

from envlock.model.installs import PackageSource
from envlock.project.lock import format_lock
from tests.support.cluster import Node, cluster
from tests.support.command import environment, envlock
from tests.support.machines import TRAINER, lock_of, machine
from tests.support.needs import need
from tests.support.snapshots import H100

KINDS = ("requirements", "conda", "dockerfile", "slurm")
ODD = """a "b" 'c' $(touch x) `d` ${E} \\ # f: g\\"""
GIT_PIN = f"trainer @ git+https://git.example/trainer.git@{'a' * 40}"


@pytest.fixture
def export(tmp_path):
    def run(kind, snapshot=None):
        (tmp_path / "envlock.lock").write_text(format_lock(lock_of(snapshot or machine())))
        return envlock("export", kind)

    return run


def body(text):
    return [line for line in text.splitlines() if not line.startswith("# ")]


@pytest.mark.parametrize("kind", KINDS)
def test_each_opens_with_what_it_cannot_carry(kind, export):
    lines = export(kind).out.removeprefix("#!/bin/sh\n").splitlines()
    assert lines[:5] == [
        "# This file cannot carry:",
        "#   - the GPU: 2 x NVIDIA H100 80GB HBM3",
        "#   - the driver: 570.133.07",
        "#   - MATLAB: none is recorded",
        "#   - the data: data/train",
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_a_name_cannot_leave_its_comment(kind, export):
    hostile = machine(gpus=[H100 | {"gpu.name": "x\nRUN evil\r#SBATCH --evil\\"}] * 2)
    assert body(export(kind, hostile).out) == body(export(kind).out)


def test_requirements_name_the_frameworks_own_index(export):
    assert body(export("requirements").out) == [
        "--extra-index-url https://download.pytorch.org/whl/cu126",
        "numpy==2.1.3",
        "torch==2.7.0+cu126",
        "tqdm==4.67.1",
        GIT_PIN,
    ]


def test_a_value_cannot_become_an_option_of_pip(export):
    origin = replace(TRAINER, location="https://x.example/a --index-url ${SECRET};\n-r b")
    requirement = Requirement(
        body(export("requirements", machine(package_sources=[origin])).out)[-1]
    )
    assert not {" ", "$", ";"} & set(requirement.url)
    refused = export("requirements", machine({"package.tqdm": "1 --hash=x"}))
    assert (refused.code, refused.out) == (2, "")


def test_local_packages_are_found_from_the_next_users_home(export):
    editable = machine(package_sources=[PackageSource("trainer", "editable", "~/my src")])
    assert body(export("requirements", editable).out)[-1] == "-e '${HOME}/my src'"
    assert "#   - the local package" in export("dockerfile", editable).out


def test_conda_values_stay_text(export):
    document = yaml.safe_load(export("conda", machine({"env.XLA_FLAGS": ODD})).out)
    assert document["variables"] == {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "XLA_FLAGS": ODD}
    assert document["dependencies"][:2] == ["python=3.12.3", "pip"]
    assert GIT_PIN in document["dependencies"][2]["pip"]


def test_dockers_own_parser_takes_the_dockerfile(export):
    need(sys.platform == "linux", "needs the dockerfile package, which is built for Linux")
    import dockerfile

    commands = dockerfile.parse_string(export("dockerfile", machine({"env.XLA_FLAGS": ODD})).out)
    by_kind = {}
    for command in commands:
        by_kind.setdefault(command.cmd.upper(), []).append(command.value)
    assert set(by_kind) == {"ARG", "FROM", "ENV", "RUN", "COPY"}
    assert by_kind["ARG"] == [("BASE_IMAGE=python:3.12.3-slim",)]
    assert by_kind["FROM"] == [("${BASE_IMAGE}",)]
    variables = {value[0]: value[1] for value in by_kind["ENV"]}
    assert variables["NVIDIA_REQUIRE_CUDA"] == '"cuda>=12.0"'
    assert json.loads(variables["XLA_FLAGS"].replace("\\$", "$")) == ODD
    assert "$" not in variables["XLA_FLAGS"].replace("\\$", "")
    assert by_kind["RUN"][-1][-3:] == ("torch==2.7.0+cu126", "tqdm==4.67.1", GIT_PIN)


def test_slurm_values_stay_text(export, tmp_path):
    script = export("slurm", machine({"env.XLA_FLAGS": ODD})).out
    assert script.endswith('exec envlock run -- "$@"\n')
    shown = script.replace("envlock run -- ", "")
    printed = subprocess.check_output(["sh", "-c", shown, "sh", "printenv", "XLA_FLAGS"], text=True)
    assert printed == ODD + "\n"
    assert not (tmp_path / "x").exists()


def test_sbatch_takes_the_script_where_the_gpus_exist(export, tmp_path):
    with cluster({"n1": Node(gpus=2)}) as site:
        for count, accepted in ((2, True), (4, False)):
            script = tmp_path / "job.sh"
            script.write_text(export("slurm", machine({"cpu.count": 1}, gpus=[H100] * count)).out)
            command = [*site.prefix, "sbatch", "--test-only", script, "true"]
            done = subprocess.run(command, env=environment(site.env), capture_output=True)
            assert (done.returncode == 0) is accepted, done.stderr


def test_a_report_exports_too_and_says_what_it_lacks(tmp_path):
    (tmp_path / "snapshot.json").write_text(json.dumps(machine().to_dict()))
    report = envlock("report", "--from", "snapshot.json").out
    text = envlock("export", "requirements", "--from", "-", stdin=report).out
    assert "the packages that its source leaves out" in text
    assert body(text)[1:] == ["numpy==2.1.3", "torch==2.7.0+cu126"]
