import json
import signal
import subprocess

import pytest

from tests.support.command import ENVLOCK, envlock
from tests.support.installs import uv_install, uv_venv, wheel
from tests.support.packages import list_packages, venv

RUN = ("run", "--depth", "facts", "--skip", "gpu")


def test_input_output_arguments_and_status_are_the_commands_own(tmp_path):
    script = 'cat; echo "$@"; exit 7'
    ran = envlock(*RUN, "-o", "result", "--", "sh", "-c", script, "sh", "--strict", stdin="in\n")
    assert (ran.code, ran.out) == (7, "in\n--strict\n")
    assert ran.err.splitlines()[-1] == "pass"
    assert json.loads((tmp_path / "result").read_text())["verdict"] == "pass"


def test_it_becomes_the_command_and_gets_its_signals():
    script = 'trap "exit 42" TERM; echo $$; while :; do sleep 0.1; done'
    with subprocess.Popen([ENVLOCK, *RUN, "sh", "-c", script], stdout=subprocess.PIPE) as process:
        pid = int(process.stdout.readline())
        process.send_signal(signal.SIGTERM)
        assert (pid, process.wait(60)) == (process.pid, 42)


def test_the_command_inherits_no_ignored_signal():
    ran = envlock(*RUN, "sh", "-c", "kill -PIPE $$; echo survived")
    assert (ran.code, ran.out) == (-signal.SIGPIPE, "")


@pytest.mark.parametrize(
    "requirement", ["os.name=Plan 9", "torch.cuda_available=true", "no.fact=1"]
)
def test_anything_but_a_pass_holds_the_command_back(tmp_path, requirement):
    arguments = (*RUN, "--require", requirement, "--", "touch", "started")
    assert (envlock(*arguments).code, (tmp_path / "started").exists()) == (125, False)
    warned = envlock(*arguments, env={"ENVLOCK_WARN_ONLY": "1"})
    assert (warned.code, (tmp_path / "started").exists()) == (0, True)
    assert requirement.partition("=")[0] in warned.err


def test_a_command_that_cannot_start(tmp_path):
    missing = envlock(*RUN, "--", "no-such-command")
    assert missing.code == 127 and "command not found: no-such-command" in missing.err
    (tmp_path / "train.sh").touch()
    assert envlock(*RUN, "--", "./train.sh").code == 126


def test_a_python_that_is_the_command_is_the_target(tmp_path):
    python = venv(tmp_path / "other", pip=False)
    list_packages(python, only_there="1.0")
    assert envlock(*RUN, "--require", "package.only-there=1", python, "-c", "pass").code == 0


def test_a_console_scripts_python_is_the_target_whatever_is_active(tmp_path):
    python = uv_venv("a")
    files = {"launch.py": "def main(): print('started')"}
    uv_install(python, wheel("w", "only_there", "1", files, scripts="torchrun = launch:main"))
    command = ("--require", "package.only-there=1", "--", "a/bin/torchrun", "missing.py")
    ran = envlock(*RUN, *command, env={"VIRTUAL_ENV": uv_venv("b").parents[1]})
    assert (ran.code, ran.out) == (0, "started\n")
    assert envlock(*RUN, "--python", "b", *command).code == 125


def test_a_python_that_cannot_be_asked_does_not_hold_its_script_back(tmp_path):
    old, script = tmp_path / "python2", tmp_path / "train.py"
    old.write_text('#!/bin/sh\n[ "$1" = -I ] && exit 2\necho started\n')
    script.write_text(f"#!{old}\n")
    for file in (old, script):
        file.chmod(0o755)
    assert envlock(*RUN, "--", script).out == "started\n"
