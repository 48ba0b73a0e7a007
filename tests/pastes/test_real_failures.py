"""Real programs fail, and what they print is pasted."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.pastes.reading import faults, judged
from tests.support import downloads
from tests.support.command import ENVLOCK
from tests.support.needs import CACHE, ROOT, need_program, need_shared

LIBRARY = """\
import hub

def name():
    from hub import gone

def keyword():
    hub.fetch("a", resume=True)

def attribute():
    return hub.gone

def passing(**options):
    hub.fetch("a", **options)

def version():
    raise ImportError(f"hub>=2.0 is required, but found hub=={hub.version}")
"""
CALLS = {
    "lib.name()": ["error[package-conflict]"],
    "lib.keyword()": ["error[package-conflict]"],
    "lib.attribute()": ["error[package-conflict]"],
    "lib.version()": ["error[package-conflict]"],
    "import never_made": ["error[package-missing]"],
    "lib.passing(resume=True)": [],
    "lib.hub.fetch('a', resume=True)": [],
    "lib.nmae()": [],
    "undefined('CUDA error: no kernel image is available')": [],
}
RUNNERS = {
    "python": ["train.py"],
    "IPython": ["-m", "IPython", "--colors=nocolor", "--HistoryManager.enabled=False", "train.py"],
    "Rich": ["-c", "import rich.traceback as t; t.install(width=400); import train"],
    "pytest": ["-m", "pytest", "-p", "no:cacheprovider", "--tb=short", "train.py"],
}


def output(*command, **options):
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options
    )
    assert done.returncode, done.stdout
    return done.stdout


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("call", CALLS)
def test_the_frames_tell_a_conflict_from_a_bug(call, runner, monkeypatch):
    site = Path("site-packages").absolute()
    site.mkdir()
    (site / "hub.py").write_text("version = '1.4.0'\ndef fetch(url): ...\n")
    (site / "lib.py").write_text(LIBRARY)
    Path("train.py").write_text(f"import lib\n{call}\n")
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.setenv("IPYTHONDIR", "ipython")
    monkeypatch.setenv("COLUMNS", "400")
    text = output(sys.executable, *RUNNERS[runner])
    assert faults(text) == CALLS[call], text
    assert not judged(text).ok


HANDLERS = {
    "log and finish": "logging.exception('no extension'); print('Done in 3 s')",
    "log what it uses instead": "logging.exception('no extension, using Python'); print('3 rows')",
    "print and fall back": "traceback.print_exc(); print('Falling back to Python')",
}


@pytest.mark.parametrize("handler", HANDLERS)
@pytest.mark.parametrize("call", ["import never_made", "ctypes.CDLL('libnever.so.1')"])
def test_an_exception_that_was_caught_rejects_nothing(call, handler):
    source = f"try:\n    {call}\nexcept Exception:\n    {HANDLERS[handler]}\n"
    Path("train.py").write_text(f"import ctypes, logging, traceback\n{source}")
    command = [sys.executable, "-u", "train.py"]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True
    )
    result = judged(done.stdout)
    assert result.verdict == "undetermined" and "outlived" in result.gaps[0].summary, done.stdout


def test_a_failed_test_never_passes():
    Path("train.py").write_text("def test_sum():\n    assert 1 + 1 == 3\n")
    text = output(sys.executable, *RUNNERS["pytest"])
    assert "test_sum" in judged(text).snapshot.failure.text


def test_a_comma_that_nvcc_splits_at_is_named_and_blames_no_locale():
    Path("a,b.cu").write_text("__global__ void f() {}\n")
    result = judged(output(need_program("nvcc"), "-c", "a,b.cu"))
    assert (result.verdict, result.findings) == ("undetermined", ())
    assert any("a comma split" in line.text for line in result.checked)


SYMBOLS = {
    "_ZN3c105ErrorD1Ev": "another PyTorch",
    "PyGone_New": "another Python",
    "__cudaPopCallConfiguration": "another release of CUDA",
    "_ZSt12__throw_gonev": "too old to have",
    "some_call": "other libraries",
}


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="it needs gcc")
@pytest.mark.parametrize("symbol", SYMBOLS)
def test_a_symbol_that_the_loader_misses_is_traced_to_its_owner(symbol):
    Path("ops.c").write_text(f"void {symbol}(void);\nvoid f(void) {{ {symbol}(); }}\n")
    subprocess.run(["gcc", "-shared", "-fPIC", "ops.c", "-o", "ops.so"], check=True)
    (finding,) = judged(output(sys.executable, "-c", "import ops")).findings
    assert (finding.severity.value, SYMBOLS[symbol] in finding.summary) == ("error", True)


@pytest.mark.skipif(not shutil.which("gcc"), reason="it needs gcc")
@pytest.mark.parametrize(("header", "owner"), [("Python.h", "python3-dev"), ("nccl.h", "NCCL")])
def test_a_header_that_gcc_misses_is_traced_to_its_owner(header, owner):
    Path("ops.c").write_text(f"#include <{header}>\n")
    (finding,) = judged(output("gcc", "-nostdinc", "-I.", "-c", "ops.c")).findings
    assert (finding.id, owner in finding.fix) == ("compiler-missing", True)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs bash and Linux's signals")
@pytest.mark.parametrize(
    ("number", "suspect"), [(4, "cpu-unsupported"), (7, "shm-too-small"), (9, "host-memory-low")]
)
def test_a_signal_that_the_shell_reports_is_decoded(number, suspect):
    text = output("bash", "-c", f"ulimit -c 0; sh -c 'kill -{number} $$'; exit 1")
    assert (faults(text), judged(text).verdict) == ([f"warning[{suspect}]"], "undetermined")


RANKS = """
import os, sys, torch.distributed as dist
dist.init_process_group("gloo")
if dist.get_rank() == 1:
    exec(sys.argv[1])
dist.barrier()
"""
ENDS = {
    "import never_made": ["error[package-missing]"],
    "{}['lr']": [],
    "os.kill(os.getpid(), 9)": ["warning[host-memory-low]"],
}


@pytest.mark.downloads
@pytest.mark.parametrize("end", ENDS)
def test_under_the_real_torchrun_the_rank_that_failed_first_counts(end, monkeypatch):
    Path("train.py").write_text(RANKS)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launcher = "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    text = output(downloads.torch_alone(), "-m", *launcher, "--nproc-per-node=2", "train.py", end)
    assert faults(text) == ENDS[end], text
    assert not re.search("peer|ChildFailed", judged(text).snapshot.failure.text)


UNSHOWN = {
    # The text is a shell's word for a signal, or that of a module that was never installed.
    "library-cut-short",
    "swig-crashes-on-a-warning",
    "two-opencvs-one-removed",
    # Only the files show for which Python it was built, or who wrote over whom.
    "regex-for-another-python",
}


@pytest.mark.downloads
@pytest.mark.parametrize("listing", ["shared", "own"])
def test_a_broken_environments_error_gives_the_live_checks_finding(listing):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the recipes are for Python 3.11")
    script = runpy.run_path(str(need_shared("score_environments.py")))
    own = ROOT / "tests/probes/packages/environments.toml"
    recipes = (own if listing == "own" else need_shared("environments.toml")).read_text()
    cache = downloads.once("scored", listing, [CACHE, recipes], lambda _: None)
    broken = {n: case for n, case in script["tomllib"].loads(recipes).items() if "culprit" in case}
    differing = {}
    for name, case in broken.items():
        folder = script["build"](name, case, cache)
        run = "ulimit -c 0; .venv/bin/python train.py; exit $?"
        pasted = judged(output("bash", "-c", run, cwd=folder))
        _, live = script["verdict"](ENVLOCK, folder, "--depth", "full", "--script", "train.py")
        assert not pasted.ok, name
        found = [each.id for each in pasted.findings if each.severity.value == "error"]
        if name not in UNSHOWN and found not in [[each["id"]] for each in live]:
            differing[name] = found, [each["id"] for each in live]
    assert len(broken) >= 8 and differing == {}
