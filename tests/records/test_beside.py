"""With `--record`, a command meets the same signals, terminal and streams as without it."""

import json
import os
import platform
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from envlock.launch.ranks import path_for_rank
from tests import standin
from tests.support.cluster import Node, cluster
from tests.support.command import ENVLOCK, check, envlock
from tests.support.mounts import private_mounts
from tests.support.records import (
    QUICK,
    Terminal,
    ending,
    record,
    recorded,
    recording,
    script,
    wait_until,
)

PIPE = subprocess.PIPE
# The wake-up pipe gets a byte for each delivery, where Python's handlers would merge two.
COUNTER = """
import os, select, signal
reader, writer = os.pipe()
os.set_blocking(writer, False)
signal.set_wakeup_fd(writer)
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(number, lambda *_: None)
print("waiting", flush=True)
while (number := os.read(reader, 1)[0]) != signal.SIGUSR2:
    print("got", signal.Signals(number).name, flush=True)
print("done", flush=True)
raise SystemExit(0)
"""


def started(argv, **pipes):
    return subprocess.Popen(argv, stdout=PIPE, text=True, start_new_session=True, **pipes)


def test_input_output_and_status_are_the_commands_own():
    ran = recorded("sh", "-c", 'cat; echo "$ENVLOCK_RECORD"; echo oh >&2; exit 7', stdin="in\n")
    assert (ran.returncode, ran.stdout) == (7, f"in\n{Path('run.json').absolute()}\n")
    assert "\npass\noh\n" in ran.stderr
    assert (ending()["status"], ending()["errors"]) == (7, ["oh"])


def test_the_record_is_there_at_the_launch_and_lists_every_package():
    ran = recorded("sh", "-c", 'cp "$ENVLOCK_RECORD" early.json')
    early, late = record("early.json"), record()
    assert (ran.returncode, early["blame"], late["blame"]) == (0, "unknown", "none")
    assert "package.hypothesis" in early["snapshot"]["facts"]
    run = late["snapshot"]["run"]
    assert early["snapshot"]["run"]["started"] == run["started"] <= run["ended"]


def test_each_signal_arrives_once_whether_it_is_sent_to_envlock_or_to_its_group():
    with started(recording(*script(COUNTER))) as process:
        assert process.stdout.readline() == "waiting\n"
        for name in ("SIGTERM", "SIGUSR1", "SIGINT", "SIGHUP"):
            for send in (os.killpg, os.kill):
                send(process.pid, getattr(signal, name))
                assert process.stdout.readline() == f"got {name}\n"
                time.sleep(0.2)
        process.send_signal(signal.SIGUSR2)
        assert (process.stdout.read(), process.wait(60)) == ("done\n", 0)


@pytest.mark.parametrize("wrapper", [(), ("timeout", "100")], ids=["plain", "in another group"])
def test_envlock_dies_of_the_signal_that_the_command_died_of(wrapper):
    with started(recording(*wrapper, "sh", "-c", "echo up; exec sleep 100")) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait(60) in (-signal.SIGTERM, *([143] if wrapper else []))
    assert (ending()["stopped_by"], ending()["probed_again"]) == ("SIGTERM", False)
    assert record()["blame"] == "neither"


def test_the_command_inherits_what_it_would_without_a_record():
    report = "grep SigBlk /proc/self/status; trap; ls /proc/self/fd; kill -PIPE $$"
    plain = subprocess.run(["nohup", ENVLOCK, "run", *QUICK, "bash", "-c", report], stdout=PIPE)
    ran = recorded("bash", "-c", report, prefix=["nohup"])
    assert (ran.returncode, ran.stdout) == (-signal.SIGPIPE, plain.stdout.decode())
    assert "SIGHUP" in ran.stdout


@pytest.mark.parametrize("how", ["--signal=USR1 --batch", "--signal=USR1"])
def test_slurms_warning_signal_arrives_once(how):
    run = shlex.join(recording(*script(COUNTER)))
    launch = "exec" if "--batch" in how else "srun --unbuffered"
    Path("job.sh").write_text(f"#!/bin/sh\n{launch} {run}\n")
    log = Path("job.log")
    with cluster({"n1": Node()}) as site:
        job = site.run("sbatch", "--parsable", "--output", log, "job.sh").out.strip()
        site.wait_for(lambda: log.exists() and "waiting" in log.read_text(), "the run")
        site.run("scancel", *how.split(), job)
        site.wait_for(lambda: "got" in log.read_text(), "the signal")
        site.run("scancel", *how.replace("USR1", "USR2").split(), job)
        site.wait_for(lambda: record()["blame"] == "none", "the end")
    assert log.read_text().count("got SIGUSR1") == 1


BAR = r"""
import os, signal, sys
print("start", sys.stdin.isatty(), sys.stdout.isatty(), sys.stderr.isatty(), flush=True)
for n in range(200):
    os.write(2, b"\r\x1b[32m%3d%%|%s|\x1b[0m" % (n, b"#" * (os.get_terminal_size(2).columns - 6)))
    os.write(1, b"\rstep %d\n" % n)
print("hello", input("name? "), flush=True)
signal.signal(signal.SIGWINCH, lambda *_: os.write(2, b"<%d>" % os.get_terminal_size(2).columns))
try:
    print("training", flush=True)
    while True:
        signal.pause()
except KeyboardInterrupt:
    os.system("sleep 0.3")  # A second Ctrl-C would end the checkpoint.
    print("saved", flush=True)
    raise
"""


def test_a_progress_bar_input_a_new_size_and_ctrl_c_on_a_terminal():
    shown = []
    for argv in ([ENVLOCK, "run", *QUICK, *script(BAR)], recording(*script(BAR))):
        with Terminal(argv) as terminal:
            terminal.read_until("start")
            shown.append(terminal.read_until("name? "))
            terminal.type("Ada\n")
            assert b"hello Ada" in terminal.read_until("training")
            terminal.resize(61)
            terminal.read_until("<61>")
            terminal.type("\x03")
            assert b"Traceback" not in terminal.read_until("saved")
            assert terminal.process.wait(60) == -signal.SIGINT
    assert shown[0] == shown[1] and b"True True True" in shown[1] and b"#" * 91 in shown[1]
    assert ending()["signal"] == ending()["stopped_by"] == "SIGINT"


def test_ctrl_z_and_fg_in_a_shell():
    run = recording(*script("print('up'); print('heard', input())"))
    with Terminal(["bash", "--norc", "-i"]) as terminal:
        terminal.type(shlex.join(run) + "\n")
        terminal.read_until("up\r\n")
        terminal.type("\x1a")
        terminal.read_until("Stopped")
        terminal.read_until("ready> ")
        terminal.type("fg\nthis\n")
        terminal.read_until("heard this")
        terminal.read_until("ready> ")
    assert record()["blame"] == "none"


def test_a_gigabyte_of_errors_passes_whole_and_in_bounded_memory():
    flood = "head -c 1000000000 /dev/zero >&2; echo; read _; echo ' end' >&2; exit 3"
    with subprocess.Popen(recording("sh", "-c", flood), stdin=PIPE, stdout=PIPE, stderr=PIPE) as p:
        while p.stderr.readline() != b"pass\n":
            pass
        for _ in range(1000):
            assert p.stderr.read(10**6) == bytes(10**6)
        family = [psutil.Process(p.pid), *psutil.Process(p.pid).children()]
        assert sum(each.memory_info().rss for each in family) < 100 * 10**6
        assert p.communicate(b"\n")[1].startswith(b" end\n") and p.returncode == 3
    assert ending()["errors"] == ["end"] and Path("run.json").stat().st_size < 10**5


def test_output_and_errors_in_one_file_keep_their_order():
    both = "for n in $(seq 500); do echo out $n; echo err $n >&2; done"
    with Path("log").open("w") as log:
        subprocess.run(recording("sh", "-c", both), stdout=log, stderr=log, check=True)
    expected = "".join(f"out {n}\nerr {n}\n" for n in range(1, 501))
    assert Path("log").read_text().endswith(f"pass\n{expected}")


def test_closed_streams_do_not_end_the_command():
    closing = "sh", "-c", '"$@" <&- >&- 2>&-', "sh"
    assert recorded("sh", "-c", "seq 100000 >&2; exit 4", prefix=closing).returncode == 4
    assert ending()["errors"][-1] == "100000"


def test_a_reader_that_leaves_ends_the_command_as_usual():
    with started(recording("yes"), stderr=subprocess.STDOUT) as process:
        while process.stdout.readline() != "y\n":
            pass
        process.stdout.close()
        assert process.wait(60) == -signal.SIGPIPE


def test_a_killed_envlock_leaves_a_record_and_the_run_goes_on():
    goes_on = "echo up; read _; seq 200000 >&2 && echo finished"
    with started(recording("sh", "-c", goes_on), stdin=PIPE, stderr=PIPE) as process:
        process.stdout.readline()
        process.kill()
        process.wait()
        out, err = process.communicate("\n")
    assert out == "finished\n" and err.endswith("199999\n200000\n")
    later = check("--from", "run.json").json
    assert (later["verdict"], later["blame"]) == ("pass", "unknown")


def test_what_the_command_leaves_running_neither_holds_envlock_nor_loses_its_errors():
    leaves = "exec 3<&0; (read _ <&3; echo late >&2) &"
    with started(recording("sh", "-c", leaves), stdin=PIPE, stderr=PIPE) as process:
        assert process.wait(60) == 0
        assert process.communicate("\n")[1].endswith("late\n")


def test_a_full_disk_costs_the_record_and_never_the_run():
    with private_mounts() as mounts:
        mounts.tmpfs("disk", "size=1m")
        mounts.run("""echo '{{"format": "envlock-result"}}' > {}""", "disk/run.json")
        mounts.fill("disk")
        command = "sh", "-c", "echo trained; exit 9"
        ran = recorded(*command, file="disk/run.json", prefix=mounts.prefix)
        assert (ran.returncode, ran.stdout) == (9, "trained\n")
        assert ran.stderr.count("No space left on device") == 1
        assert mounts.run("ls -A {}", "disk") == "filler"

        # The disk fills during the run, and it holds the log too.
        mounts.run("rm {}", "disk/filler")
        fills = "cat /dev/zero > disk/filler; seq 100000 >&2; echo trained"
        logged = (*mounts.prefix, "sh", "-c", '"$@" 2> disk/log', "sh")
        ran = recorded("sh", "-c", fills, file="disk/run.json", prefix=logged)
        assert (ran.returncode, ran.stdout) == (0, "trained\n")
        assert check("--from", "disk/run.json", prefix=mounts.prefix).json["blame"] == "unknown"


def test_a_run_that_is_held_back_or_cannot_start_has_a_record():
    ran = recorded("touch", "started", options=(*QUICK, "--require", "os.name=Plan 9"))
    assert (ran.returncode, Path("started").exists()) == (125, False)
    read = check("--from", "run.json")
    assert record()["blame"] == read.json["blame"] == "setup"
    assert read.code == 3 and "Plan 9" in read.json["undetermined"][0]["reason"]
    proved = check("--from", "run.json", "--require", "os.name=Plan 9")
    assert (proved.code, proved.json["undetermined"]) == (1, [])
    older = record()
    del older["snapshot"]["run"]["ending"]["held_for"]
    assert check("--from", "-", stdin=json.dumps(older)).code == 3
    Path("job").write_text("#!/no/such/shell\n")
    Path("job").chmod(0o755)
    assert (recorded("./job").returncode, ending()["status"]) == (126, 126)
    assert "cannot start" in ending()["held_for"][0]


def test_a_folder_is_no_record():
    ran = envlock(*recording("touch", "started", file=".")[1:])
    assert (ran.code, Path("started").exists()) == (125, False)
    assert "--record" in ran.err


def test_a_file_of_another_kind_is_never_replaced():
    ran = recorded(*script("print('trained')"), file="train.py")
    assert (ran.returncode, ran.stdout) == (125, "") and "is no record" in ran.stderr
    assert Path("train.py").read_text() == "print('trained')"
    Path("empty").touch()
    assert recorded("true", file="empty").returncode == 0 and record("empty")["blame"] == "none"


@pytest.mark.parametrize("command", [["no-such-program"], ["--require", "no.such.fact", "true"]])
def test_an_earlier_record_does_not_pass_for_a_run_that_got_none(command):
    assert recorded("true").returncode == 0 and record()
    ran = recorded(command[-1], options=(*QUICK, *command[:-1]))
    assert ran.returncode in (125, 127) and not Path("run.json").exists()


NODES = {
    "torchrun --nnodes 2 --node_rank=1 train.py": "run.rank1.json",
    "accelerate launch --num_machines 2 --machine_rank 0 train.py": "run.rank0.json",
    "torchrun --nnodes=1:4 --rdzv-backend c10d train.py": f"run.{platform.node()}.json",
    "torchrun --nnodes 1 --node-rank 0 train.py": "run.json",
    "srun torchrun --nnodes 2 --rdzv-backend c10d train.py": "run.json",
    "deepspeed --num_nodes 2 train.py": "run.json",
}


@pytest.mark.parametrize("line", NODES)
def test_the_file_of_a_launcher_that_is_started_on_each_node(line):
    assert path_for_rank(Path("run.json"), {}, line.split()) == Path(NODES[line])


RANKS = {
    "alone": ({}, "run.json"),
    "a batch script": ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, "run.json"),
    "one rank": ({"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}, "run.json"),
    "torchrun": ({"RANK": "9", "LOCAL_RANK": "1", "WORLD_SIZE": "16"}, "run.rank9.json"),
    "Open MPI": ({"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4"}, "run.rank2.json"),
    "torchrun in srun": (
        {"RANK": "9", "WORLD_SIZE": "16", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"},
        "run.rank9-1.json",
    ),
    "an indexed job": ({"JOB_COMPLETION_INDEX": "3"}, "run.rank3.json"),
    "only a local rank": ({"LOCAL_RANK": "1"}, "run.rank1.json"),
    "no number": ({"RANK": "../x", "WORLD_SIZE": "2"}, "run.json"),
}


@pytest.mark.parametrize("case", RANKS)
def test_a_ranks_file(case):
    environ, name = RANKS[case]
    assert path_for_rank(Path("runs/run.json"), environ) == Path("runs", name)


def test_each_task_of_srun_keeps_its_own_record():
    with cluster({"n1": Node(), "n2": Node()}) as site:
        site.run("srun", "-N2", "-n3", *recording("sh", "-c", "exit $SLURM_PROCID"))
    files = sorted(Path().glob("run*.json"))
    assert [(file.name, ending(file)["status"]) for file in files] == [
        (f"run.rank{n}.json", n) for n in range(3)
    ]


def test_windows_launcher_passes_errors_on_and_keeps_their_end():
    code = """
import os, sys
from envlock.launch.simple import SimpleLauncher
launcher = SimpleLauncher()
launcher.start(sys.executable, ["python", "-c", "exit('x ' * 10**6 + '\\\\nlast')"], {**os.environ})
print(*launcher.wait())
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (ran.stdout, len(ran.stderr)) == ("1 b'last\\n' 0\n", 2 * 10**6 + 6)


def test_a_request_to_stop_ends_the_probe_after_a_failure(tmp_path):
    env = standin.machine(tmp_path, gpus=["T4"])
    hangs = f"echo -1.cuInit=hang >> {env['LD_LIBRARY_PATH']}/machine; exit 5"
    argv = recording("sh", "-c", hangs, options=("--depth", "facts"))
    with started(argv, env=os.environ | {"LD_LIBRARY_PATH": env["LD_LIBRARY_PATH"]}) as process:
        wait_until(lambda: Path("run.json").exists() and ending())
        calls = len(standin.calls(env))
        wait_until(lambda: len(standin.calls(env)) > calls)
        process.terminate()
        assert process.wait(20) == 5
    assert (record()["blame"], ending()["probed_again"]) == ("unknown", False)
