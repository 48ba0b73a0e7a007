"""The check of `run` gets what the real `env` and `taskset` give their command."""

import os
import sys
from pathlib import Path

import pytest

from envlock.project.command import as_it_will_run
from envlock.project.wrappers import inside_wrappers, wrapped
from tests import standin
from tests.support.command import envlock
from tests.support.installs import UV
from tests.support.needs import need_program

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="taskset")


@pytest.fixture(autouse=True)
def uv_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{UV.parent}")


def test_the_variables_and_cpus_are_taken_on_and_given_back(monkeypatch):
    monkeypatch.setenv("GONE", "1")
    before = dict(os.environ), os.sched_getaffinity(0)
    cpu = max(before[1])
    words = ["env", "-u", "GONE", "A=x\ny=z", "nohup", need_program("taskset"), "-c", str(cpu)]
    with inside_wrappers([*words, "python", "-V"]) as command:
        assert command == ["python", "-V"] and os.sched_getaffinity(0) == {cpu}
        assert (os.environ["A"], os.environ.get("GONE")) == ("x\ny=z", None)
    assert (dict(os.environ), os.sched_getaffinity(0)) == before


@pytest.mark.parametrize("line", ["taskset -c 99999 python", "env -S python", "env A=1"])
def test_a_wrapper_that_fails_or_is_not_understood_is_left_in_the_command(line):
    with inside_wrappers(line.split()) as command:
        assert command == line.split()


@pytest.mark.parametrize(
    "start", ["numactl -N 0 --membind=0,1 -l -C0-3,8", "numactl --physcpubind 0-3", "taskset 0xf"]
)
def test_a_wrappers_options_end_at_its_command(start):
    assert wrapped([*start.split(), "python", "-u"]) == ["python", "-u"]


@pytest.mark.parametrize("runner", ["uv run", "env B=2 uv run --no-sync nice"])
def test_what_is_set_behind_a_runner_is_taken_on_too(runner):
    Path("pyproject.toml").write_text('[project]\nname = "a"\nversion = "1"\n')
    Path("train.py").touch()
    with as_it_will_run([*runner.split(), "env", "A=1", "python", "train.py"]) as (_, command):
        assert os.environ["A"] == "1"
    assert command.entry.path == str(Path("train.py").absolute()) and "A" not in os.environ


def test_what_is_set_behind_a_runner_does_not_steer_it():
    Path("pyproject.toml").write_text('[project]\nname = "a"\nversion = "1"\n')
    with as_it_will_run(["uv", "run", "env", "UV_NO_SYNC=1", "python"]) as (_, command):
        assert command.project.sync


def test_a_gpu_that_is_hidden_behind_uv_run_holds_back_the_run(tmp_path):
    command = ["uv", "run", "env", "CUDA_VISIBLE_DEVICES=", "python", "-V"]
    env = standin.machine(tmp_path, ["T4"])
    ran = envlock("run", "--depth", "facts", "--require", "gpu.count>=1", "--", *command, env=env)
    assert ran.code == 125 and "CUDA_VISIBLE_DEVICES" in ran.err
