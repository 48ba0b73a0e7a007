import json
import os
import pty
import re
import subprocess

import pytest

from envlock.cli.options import COMMANDS
from tests import standin
from tests.support.command import ENVLOCK, check, environment, envlock
from tests.support.needs import need_program
from tests.support.opencl import HANGING_KERNEL, platforms

QUICK = ("--depth", "facts", "--skip", "gpu")
OLD_CARD = json.dumps({"facts": {"gpu.count": 1}, "gpus": [{"gpu.compute_capability": "2.0"}]})


@pytest.mark.parametrize(
    ("requirement", "code", "verdict"),
    [
        ("gpu.count=1", 0, "pass"),
        ("gpu.compute_capability>=3.0", 1, "rejected"),
        ("cudnn.version>=8", 3, "undetermined"),
    ],
)
def test_exit_status_follows_the_verdict_and_report_exits_0(requirement, code, verdict):
    arguments = ("--from", "-", "--require", requirement)
    ran = envlock("check", *arguments, stdin=OLD_CARD)
    assert (ran.code, ran.err) == (code, "")
    assert ran.out.splitlines()[-1].startswith(verdict)
    report = envlock("report", *arguments, stdin=OLD_CARD)
    assert (report.code, report.out.split()[2]) == (0, verdict)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--require", "gpu.cuont>=1"], "did you mean `gpu.count`?"),
        (["--require", "gpu.count"], "FACT OP VALUE"),
        (["--match", "result"], "did you mean `results`?"),
        (["--ignore", "untestd"], "did you mean `untested`?"),
        (["--skip", "cpu"], "--skip"),
        (["--depth", "deep"], "`facts`, `full`, `kernels`"),
        (["--device", "gpu0"], "cuda:0"),
        (["--timeout", "nan"], "--timeout"),
        (["--format", "yaml"], "--format"),
        (["--matrix", "deepcll"], "did you mean `deepcl`?"),
        (["--lock", "none.lock"], "none.lock"),
        (["--from", "."], "not a folder"),
        (["--from", "/bin/sh"], "binary file"),
        (["--from", "/dev/zero"], "binary file"),
        (["--python", "nothing"], "--python"),
        (["--python", "python", "--from", "-"], "--from for another"),
        ([*QUICK, "-o", "/dev/null/x.json"], "null/x.json"),
        (["--no-such-option"], "--no-such-option"),
    ],
    ids=" ".join,
)
def test_bad_usage_exits_2_with_the_fix(arguments, message):
    ran = envlock("check", *arguments)
    assert (ran.code, ran.out) == (2, "")
    assert message in ran.err


def test_a_source_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "huge.log").open("w") as file:
        file.truncate(100_000_001)
    ran = envlock("check", "--from", "huge.log")
    assert ran.code == 2 and "limit of 100 MB" in ran.err


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("--matrix", "a = {" + "a." * 400_000 + "a = 1}"),
        ("--matrix", "[" + "a." * 400_000 + "a]"),
        ("--lock", "a = " + "[" * 9_000_000),
        ("--from", '{"facts": ' + '{"a": ' * 1_000_000),
    ],
    ids=["inline key", "table", "lists", "objects"],
)
def test_deep_nesting_is_refused_under_a_cap_on_memory_and_time(tmp_path, option, text):
    (tmp_path / "input").write_text(text)
    cap = [need_program("prlimit"), "--as=500000000", "--cpu=20"]
    ran = envlock("check", option, "input", prefix=cap)
    assert ran.code == 2 and "limit of 20 levels" in ran.err


def test_a_failure_inside_envlock_exits_3(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/tomli_w.py").write_text("raise RuntimeError('a broken install')")
    ran = envlock("lock", *QUICK, env={"PYTHONPATH": tmp_path / "lib"})
    assert ran.code == 3 and "a broken install" in ran.err


@pytest.mark.parametrize("name", ["report.md", "report.json"])
def test_a_report_is_judged_as_the_machine_was(tmp_path, name):
    gpus = standin.machine(tmp_path, gpus=["H100", "T4"])
    (tmp_path / "envlock.toml").write_text('[require]\ngpu.memory = ">=40 GB"\n')
    live = check(env=gpus)
    assert live.raised == ["error[requirement-unmet]"]
    assert envlock("report", "-o", name, env=gpus).code == 0
    (tmp_path / "envlock.lock").write_text("not applied without --lock")
    assert check("--from", name).json["findings"] == live.json["findings"]


def test_an_ignored_finding_stays_as_a_note_and_strict_rejects_a_warning(tmp_path):
    (tmp_path / "envlock.toml").write_text('[[tested]]\nos.name = "Plan 9"\n')
    assert (check(*QUICK).code, check(*QUICK, "--strict").code) == (0, 1)
    ignored = check(*QUICK, "--strict", "--ignore", "untested")
    assert (ignored.code, ignored.json["findings"][0]["severity"]) == (0, "note")


def on_terminal(*arguments, env):
    screen, terminal = pty.openpty()
    streams = {"stdout": terminal, "stderr": terminal}
    with subprocess.Popen([ENVLOCK, *arguments], env=environment(env), **streams):
        os.close(terminal)
        shown = b""
        with os.fdopen(screen, "rb", buffering=0) as reader, pytest.raises(OSError):
            while True:
                shown += reader.read(4096)
    return shown.decode()


def test_colour_and_progress_show_only_on_a_terminal():
    plain = {"TERM": "xterm", "NO_COLOR": None}
    assert "\x1b[1;32mpass" in on_terminal("check", *QUICK, env=plain)
    assert "\x1b[1;32m" not in on_terminal("check", *QUICK, env=plain | {"NO_COLOR": "1"})
    slow = platforms("pocl") | HANGING_KERNEL | plain
    assert re.search(r"0:00:0\d", on_terminal("check", "--timeout", "3", env=slow))
    piped = envlock("check", "--timeout", "3", env=slow)
    assert "\x1b" not in piped.out and piped.err == ""


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name):
    ran = envlock(name, "--help")
    assert ran.code == 0 and ran.out.startswith(f"Usage: envlock {name}")


@pytest.mark.parametrize("protocol", ["bash_complete", "complete_bash"], ids=["now", "released"])
def test_the_shell_completes_commands_and_options(protocol):
    def completions(*words):
        asked = {"COMP_WORDS": " ".join(words), "COMP_CWORD": len(words) - 1}
        lines = envlock(env=asked | {"_ENVLOCK_COMPLETE": protocol}).out.split()
        return [line.removeprefix("plain,") for line in lines]

    assert completions("envlock", "ch") == ["check"]
    assert completions("envlock", "check", "--str") == ["--strict"]
    assert completions("envlock", "check", "--depth", "fu") == ["full"]
    assert completions("envlock", "check", "--format", "js") == ["json"]
    assert completions("envlock", "facts", "gpu.cou") == ["gpu.count"]
    assert completions("envlock", "explain", "kernel-w") == ["kernel-wrong"]
    assert completions("envlock", "export", "doc") == ["dockerfile"]


def test_installed_completion_works_in_bash_and_keeps_the_start_up_file(tmp_path):
    need_program("bash")
    (tmp_path / ".bashrc").write_text("# mine: \xe9\n", encoding="utf-8")
    script = """envlock --install-completion; envlock --install-completion; . ~/.bashrc
        COMP_WORDS=(envlock check --dep) COMP_CWORD=2; _envlock_completion envlock
        echo "${COMPREPLY[@]}" """
    path = f"{os.path.dirname(ENVLOCK)}{os.pathsep}{os.environ['PATH']}"  # noqa: PTH120
    env = environment({"HOME": tmp_path, "PATH": path})
    assert subprocess.check_output(["bash", "-c", script], env=env).endswith(b"\n--depth\n")
    kept, _, added = (tmp_path / ".bashrc").read_text(encoding="utf-8").partition("\n")
    assert kept == "# mine: \xe9" and added.count("source ") == 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "Commands:"),
        (["chek"], "did you mean `check`?"),
        (["check", "--stric"], "--strict"),
        (["check", "--timeout", "soon"], "'soon'"),
        (["check", "issue.txt"], "`--from issue.txt`"),
        (["check", "--strict", "train.py"], "`--script train.py`"),
        (["check", "gpu"], "extra argument"),
        (["diff"], "Missing argument"),
    ],
)
def test_bad_usage_exits_2_and_says_why(arguments, said):
    ran = envlock(*arguments)
    assert (ran.code, ran.out) == (2, "") and said in ran.err


def test_the_log_names_the_cause_where_the_result_goes_to_a_file():
    options = ("check", "--depth", "facts", "--skip", "gpu", "-o", "envlock.xml")
    cause, verdict = envlock(*options, "--require", "os.name=Plan 9").err.splitlines()
    assert cause.startswith("error[requirement-unmet]") and "Plan 9" in cause
    assert verdict == "rejected; wrote envlock.xml"
    assert envlock(*options).err == "pass; wrote envlock.xml\n"
