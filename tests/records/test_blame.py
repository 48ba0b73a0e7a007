"""After a failure, the machine, the setup or neither is blamed, then and from the record."""

import re
import signal
import sys
from pathlib import Path

import pytest

from envlock.model.run import Ending, RunRecord
from envlock.model.secrets import Secrets
from envlock.pastes.crash import read_crash
from envlock.probes.host.cgroups import Cgroups
from envlock.probes.machine import Machine
from tests import standin
from tests.support import downloads
from tests.support.cluster import Node, cluster
from tests.support.command import ENVLOCK, check, envlock
from tests.support.needs import ROOT
from tests.support.records import QUICK, ending, memory_limit, record, recorded, script
from tests.support.snapshots import judge_saved, needing, raised, snapshot_of


def answer(ran):
    """Give the blame and the findings, which the run, the record and `check --from` must share."""
    kept, later = record(), check("--from", "run.json")
    assert (kept["blame"], kept["answer"]) == (later.json["blame"], later.json["answer"])
    assert ran.stderr.endswith(f"envlock: {kept['answer']}\n")
    errors = [each for each in kept["findings"] if each["severity"] == "error"]
    assert errors == [each for each in later.json["findings"] if each["severity"] == "error"]
    assert later.code == bool(errors)
    return kept["blame"], [each["id"] for each in errors]


LOSSES = {
    "lost": ("1.lost=15", ()),
    "no longer listed": ("-1.gpus=1", ()),
    "new ECC errors": ("0.ecc_errors=2", ()),
    "new ECC errors that it contains": ("1.ecc_errors=2", ()),
    "another takes its number": ("0.lost=15", ("--device", "cuda:0")),
}


@pytest.mark.parametrize("case", LOSSES)
def test_a_gpu_that_goes_during_the_run_is_the_machines_fault(tmp_path, case):
    loss, options = LOSSES[case]
    env = standin.machine(tmp_path, gpus=["H100" if "contains" in case else "T4"] * 2)
    command = script(f"""
import pathlib
machine = pathlib.Path({env["LD_LIBRARY_PATH"]!r}, "machine")
machine.write_text("{loss}\\n" + machine.read_text())
raise RuntimeError("CUDA error: unspecified launch failure")
""")
    ran = recorded(*command, env=env, options=options)
    assert (ran.returncode, answer(ran)) == (1, ("machine", ["gpu-unhealthy"]))
    assert envlock("check", "--from", "run.json", "--format", "blame").out == "machine\n"
    assert "most often through a bug" not in ran.stderr


BUSY = 'raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")'


@pytest.mark.parametrize(("holder", "blame"), [(1, "machine"), (None, "setup")])
def test_a_busy_gpu_is_the_machines_if_another_process_holds_it(tmp_path, holder, blame):
    env = standin.machine(tmp_path, gpus=[standin.card("T4", mode="exclusive", held_by=holder)])
    assert answer(recorded(*script(BUSY), env=env, options=())) == (blame, ["gpu-busy"])


def test_the_second_probe_has_the_variables_that_env_gave(tmp_path):
    env = standin.machine(tmp_path, gpus=["T4", "T4"])
    ran = recorded("env", "CUDA_VISIBLE_DEVICES=1", *script("1 / 0"), env=env, options=())
    assert answer(ran) == ("neither", [])
    assert len(record()["snapshot"]["gpus"]) == 1 and not ending().get("changes")


def test_the_same_error_on_a_sound_gpu_is_nobodys(tmp_path):
    command = script('raise RuntimeError("CUDA error: unspecified launch failure")')
    worn = standin.card("H100", ecc_errors=2)
    ran = recorded(*command, env=standin.machine(tmp_path, gpus=[worn]), options=())
    assert answer(ran) == ("neither", [])
    assert "a kernel failed, most often through a bug" in ran.stderr


@pytest.mark.parametrize("depth", ["facts", "kernels"])
def test_a_package_that_a_function_imports_is_the_setups_fault(depth):
    command = script("def evaluate():\n    import sklearn.metrics\nprint('loss: 0.5')\nevaluate()")
    ran = recorded(*command, options=("--skip", "gpu", "--depth", depth))
    assert answer(ran) == ("setup", ["package-missing"])
    (finding,) = record()["findings"]
    assert "train.py" in finding["where"] and "scikit-learn" in finding["fix"]


def test_a_bug_is_nobodys_whatever_was_logged_before_or_edited_since():
    command = script("""
import sys, traceback
try:
    import apex
except ImportError:
    traceback.print_exc()
print("OSError: [Errno 28] No space left on device", file=sys.stderr)
open(__file__, "w").write("import half_written")
1 / 0
""")
    ran = recorded(*command, options=("--skip", "gpu"))
    assert answer(ran) == ("neither", [])
    assert ending()["errors"][-1] == "ZeroDivisionError: division by zero"


HANDLERS = {
    "pass": "neither",
    "sys.exit(1)": "setup",
    "raise RuntimeError('install it')": "setup",
}


@pytest.mark.parametrize("handler", HANDLERS)
def test_an_import_error_that_was_printed_counts_unless_the_script_went_on(handler):
    command = script(f"""
import sys, traceback
try:
    import apex
except ImportError:
    traceback.print_exc()
    {handler}
sys.exit("the loss diverged")
""")
    assert answer(recorded(*command))[0] == HANDLERS[handler]


def test_a_part_that_an_installed_package_lacks_is_not_fixed_by_installing_it():
    recorded(*script("import importlib\nimportlib.import_module('numpy.linalgg')"))
    (finding,) = record()["findings"]
    assert re.search(r"numpy\.linalgg, which numpy \S+ does not have", finding["summary"])
    assert (finding["where"], finding["fix"][:18]) == ("train.py:2", "correct the import")


RANK_1 = """
import signal, torch.distributed as dist
signal.signal(signal.SIGTERM, signal.SIG_IGN)  # So rank 0 lives to complain of its peer.
dist.init_process_group("gloo")
if dist.get_rank() == 1:
    import einopz
dist.barrier()
"""


@pytest.mark.downloads
def test_under_the_real_torchrun_the_rank_that_failed_first_counts():
    script(RANK_1)
    launcher = "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    command = downloads.torch_cpu(), "-m", *launcher, "--nproc-per-node=2", "train.py"
    ran = recorded(*command, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert ran.stderr.index("[rank1]: ModuleNotFoundError") < ran.stderr.index("[rank0]: Traceback")
    assert answer(ran) == ("setup", ["package-missing"])


def test_what_the_run_ignored_stays_ignored():
    command = script("import no_such_module")
    assert answer(recorded(*command, options=(*QUICK, "--ignore", "package-missing"))) == (
        "neither",
        [],
    )


HUNGRY = "kept = [bytearray(b'x') * 2**20 for _ in range(1000)]"
LAUNCHES = {
    "itself": ([sys.executable, "train.py"], -signal.SIGKILL),
    "a shell's": (["bash", "-c", f"{sys.executable} train.py; exit 1"], 1),
}


@pytest.mark.parametrize("case", LAUNCHES)
def test_a_real_kill_by_a_memory_limit_is_named(case):
    script(HUNGRY)
    command, status = LAUNCHES[case]
    with memory_limit(250) as prefix:
        ran = recorded(*command, prefix=prefix)
    assert (ran.returncode, answer(ran)) == (status, ("setup", ["host-memory-low"]))
    assert "the job's memory limit of 250 MiB killed 1 process" in ran.stderr


def test_another_kill_under_a_memory_limit_is_only_decoded():
    with memory_limit(250) as prefix:
        ran = recorded("sh", "-c", "kill -KILL $$", prefix=prefix)
    assert answer(ran) == ("neither", []) and "ended by SIGKILL, which comes from" in ran.stderr


def test_a_limit_on_a_files_size_is_named():
    ran = recorded("sh", "-c", "ulimit -c 0; ulimit -f 1; exec head -c 9999 /dev/zero > big")
    assert (ran.returncode, answer(ran)) == (-signal.SIGXFSZ, ("setup", ["limit-too-low"]))


def test_version_2_counts_the_nearest_groups_kills_and_the_limit_above_it(tmp_path):
    def events(own, job):
        files = {
            "proc/self/cgroup": "0::/job/step",
            "proc/self/mountinfo": "1 1 0:1 / /cg rw - cgroup2 none rw",
            "cg/memory.events": f"oom 9\noom_kill {90 + own + job}",
            "cg/job/memory.max": "4096",
            "cg/job/memory.events": f"max 7\noom {job}\noom_kill {own}",
            "cg/job/step/memory.max": "max",
            "cg/job/step/memory.events": f"oom 0\noom_kill {own}",
        }
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        return Cgroups(Machine(tmp_path)).memory_events()

    before = events(1, 1)
    found = [events(*counts).since(before) for counts in ((3, 2), (2, 1), (1, 2))]
    assert found == [(2, 4096), (1, None), (0, None)]


def traceback(error, prefix=""):
    lines = ["Traceback (most recent call last):", '  File "a.py", line 3, in f', "    g()", error]
    return "".join(f"{prefix}{line}\n" for line in lines)


MISSING = traceback("ModuleNotFoundError: No module named 'einops'")
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
LAUNCHER = traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
BECAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"
KILLED_WORKER = traceback("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed. ")
POOL = "BrokenProcessPool: A process in the process pool was terminated abruptly"
PEER = traceback("RuntimeError: Connection closed by peer", "[rank0]: ")
RANK_MISSING = traceback("ModuleNotFoundError: No module named 'einops'", "[rank1]: ")
RESTART = "E0101 api.py:874] failed (exitcode: 1) local_rank: 1 (pid: 9) of binary: python\n"
FULL = "OSError: [Errno 28] No space left on device\n"
BAR = "\r 20%|##        | 1/5 [00:07<00:28,  7.01s/it, loss=0.41]"
CRASHES = {
    "a module, and wandb's summary": (MISSING + "wandb:  train/loss 0.41\n", {}, "setup"),
    "a module, and output that Hydra held": (
        MISSING + "Set the environment variable HYDRA_FULL_ERROR=1 for a trace.\nloss: 0.4\n",
        {},
        "setup",
    ),
    "a module, and a bar that closes": (BAR + MISSING + BAR + "\n", {}, "setup"),
    "the GPU's, and a bar that closes": (BAR + traceback(ECC) + BAR + "\n", {}, "machine"),
    "a module, and a bar that goes on": (MISSING + BAR * 9 + "\n", {}, "neither"),
    "a module in a thread": ("Exception in thread T:\n" + MISSING + "no data\n", {}, "neither"),
    "a module as a cause": (MISSING + BECAUSE + traceback("ValueError: get it"), {}, "setup"),
    "a module, and then a peer's complaint": (RANK_MISSING + PEER + LAUNCHER, {}, "setup"),
    "a module in an earlier attempt": (RANK_MISSING + RESTART + PEER + LAUNCHER, {}, "neither"),
    "a module that was printed before a peer left": (MISSING + PEER + LAUNCHER, {}, "neither"),
    "a module before a class of any name": (MISSING + traceback("Diverged: nan"), {}, "neither"),
    "a module amid other output": (MISSING.replace("g()", "g()\nEpoch: 3"), {}, "setup"),
    "a full disk before the script's own class": (FULL + traceback("Diverged"), {}, "neither"),
    "a full disk before a wrong shape": (
        FULL + traceback("RuntimeError: mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)"),
        {},
        "neither",
    ),
    "a full disk before a library gave up": (FULL + traceback("RuntimeError: no"), {}, "setup"),
    "an error of the GPU's": (traceback(ECC), {}, "machine"),
    "output that -m held": (
        traceback(ECC).replace("a.py", "runpy.py") + "loss: 0.4\n",
        {},
        "machine",
    ),
    "one rank's, under torchrun": (
        traceback(ECC, "[rank1]: ") + "step 9 loss: 0.41\n" + LAUNCHER,
        {},
        "machine",
    ),
    "one that the run outlived": (traceback(ECC) + "loss: 0.4\n", {"signal": "SIGSEGV"}, "neither"),
    "a module, under torchrun": (MISSING + LAUNCHER, {}, "setup"),
    "a module, in other words": (MISSING + BECAUSE + traceback("ImportError: get it"), {}, "setup"),
    "a module for -m": ("/usr/bin/python3: No module named einops\n", {}, "setup"),
    "a module before a bug": (MISSING + traceback("KeyError: 'lr'"), {}, "neither"),
    "a module before a crash": (MISSING, {"signal": "SIGSEGV"}, "neither"),
    "a module that was only logged": ("WARNING: failed to load\n" + MISSING, {}, "neither"),
    "a module long before an exit": (MISSING + "loss: 0.4\nthe loss diverged\n", {}, "neither"),
    "a full disk": (traceback("OSError: [Errno 28] No space left on device"), {}, "setup"),
    "a batch that is too large": (traceback("RuntimeError: CUDA out of memory."), {}, "neither"),
    "a worker killed for memory": (KILLED_WORKER, {"memory_kills": 1}, "setup"),
    "a pool's, killed for memory": (traceback(POOL), {"memory_kills": 1}, "setup"),
    "a worker killed by someone": (KILLED_WORKER, {}, "neither"),
    "a neighbour killed for memory": (traceback("KeyError: 1"), {"memory_kills": 1}, "neither"),
    "a step killed for memory": (
        "slurmstepd: error: Detected 1 oom_kill event in S\n",
        {},
        "setup",
    ),
    "a library's own demand": (
        traceback("ImportError: This tokenizer requires sentencepiece. Please install it."),
        {},
        "setup",
    ),
    "a version that is refused": (
        traceback("ImportError: peft>=0.9 is required, but found peft==0.5.0"),
        {},
        "setup",
    ),
    "an error's words in a source line": (
        traceback("NameError: name 'g' is not defined").replace("g()", f"g({ECC!r})"),
        {},
        "neither",
    ),
    "a rank's bug, and NCCL's complaint": (
        traceback("KeyError: 1", "[rank1]: ") + "NCCL WARN Call to ibv_poll_cq failed\n" + LAUNCHER,
        {},
        "neither",
    ),
    "no second look": (traceback("KeyError: 1"), {"probed_again": False}, "unknown"),
}


@pytest.mark.parametrize("case", CRASHES)
def test_the_end_of_the_errors(case):
    text, more, blame = CRASHES[case]
    crash = read_crash(text.encode(), Secrets().mask, exited="signal" not in more)
    read = {name: getattr(crash, name) for name in ("missing_module", "child_signal", "lost_child")}
    run = RunRecord(ending=Ending(1, **{"probed_again": True, **read, **more}))
    snapshot = snapshot_of({"os.system": "linux"}, run=run, error_lines=crash.error_lines)
    assert judge_saved(snapshot, needing()).answer.blame == blame


def test_an_unmet_requirement_makes_no_run_fail():
    run = RunRecord(ending=Ending(1, probed_again=True))
    result = judge_saved(snapshot_of({"cpu.count": 2}, run=run), needing("cpu.count>=4"))
    assert (raised(result), result.answer.blame) == (["error[requirement-unmet]"], "neither")


def test_only_a_record_has_a_blame():
    ran = envlock("check", "--from", ROOT / "tests/samples/result-1.json", "--format", "blame")
    assert ran.code == 2 and "run --record" in ran.err


def test_the_first_format_of_a_record_is_read():
    later = check("--from", ROOT / "tests/samples/record-1.json")
    assert (later.json["blame"], later.raised) == ("setup", ["error[package-missing]"])


def test_the_manuals_batch_script_moves_to_another_node(tmp_path):
    page = (ROOT / "docs/crash.md").read_text()
    Path("job.sh").write_text(re.search(r"(?s)```bash\n(#!.*?)```", page)[1])
    script(f"""
import os
if not os.path.exists("nodes"):
    print({ECC!r}, file=__import__("sys").stderr)
print(os.environ["SLURMD_NODENAME"], file=open("nodes", "a"))
raise SystemExit(open("nodes").read().count("n") == 1)
""")
    nodes = dict.fromkeys(("n1", "n2"), Node(gpus=1))
    with cluster(nodes) as site:
        path = f"{Path(ENVLOCK).parent}:/usr/bin:/bin"
        env = standin.machine(tmp_path, gpus=["T4"]) | {"PATH": path}
        site.run("sbatch", "job.sh", env=env)
        site.wait_for(lambda: not site.run("squeue", "--noheader").out, "both attempts")
    assert sorted(Path("nodes").read_text().split()) == ["n1", "n2"]
    assert [record(file)["blame"] for file in sorted(Path("runs").iterdir())] == ["machine", "none"]
