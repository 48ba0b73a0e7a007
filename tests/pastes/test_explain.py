import re
import sys
from pathlib import Path

import pytest

from envlock.model.finding_kinds import KINDS
from envlock.render import explanation
from tests.support.command import envlock, shell

CASES = {
    ("arch-not-built",): ["no machine code", "fix: rebuild", "no kernel image"],
    ("error[DRIVER_MISSING]",): ["not installed"],
    ("cudaErrorInsufficientDriver",): ["error 35", "driver-too-old", "fix: update the driver"],
    ("8",): ["before 10.1, error 8): invalid device function", "profiler already stopped"],
    ("79",): ["Xid 79: fallen off the bus", "cudaErrorInvalidGraphicsContext"],
    ("nvml", "error", "18"): ["driver-mismatch"],
    ("--", "-1001"): ["CL_PLATFORM_NOT_FOUND_KHR", "opencl-no-platform"],
    ("invalid", "device", "function"): ["error 8)", "error 98)", "arch-not-built"],
    ("ImportError: libcudnn.so.8: cannot open shared object file",): ["libcudnn.so.8 was not"],
    ("E cuda_dnn.cc] Unable to register cuDNN factory",): ["Healthy runs print this too"],
    ("CUDNN_STATUS_NOT_INITIALIZED",): ["names no fault"],
    ("CUDA error: invalid resource handle",): ["cudaErrorInvalidResourceHandle"],
    ("ImportError: numpy>=1.22 is required, but found numpy==1.19.5",): ["'numpy>=1.22'"],
    ("No module named 'triton.ops'",): ["package-conflict", "'triton<3.2'"],
    ("a.so: undefined symbol: _ZN3c105ErrorD1Ev",): ["abi-mismatch", "another PyTorch"],
    ("ValueError: This GPU does not support bf16",): ["compute capability 8.0 or later"],
    ("Illegal instruction (core dumped)",): ["SIGILL", "cpu-unsupported", "`lscpu`"],
    ("exitcode: -9",): ["SIGKILL", "host-memory-low", "dmesg"],
    ("signal", "7"): ["SIGBUS", "/dev/shm"],
    ("SIGKILL",): ["host-memory-low"],
    ("KeyError: 'lr'",): ["does not prove why", "`nvidia-smi`"],
    ("OSError: [WinError 126] No cudnn64_8.dll",): ["PATH"],
    (): list(KINDS),
}


@pytest.mark.parametrize("words", CASES, ids=" ".join)
def test_explain(words):
    ran = envlock("explain", *words)
    assert ran.code == 0
    assert [phrase for phrase in CASES[words] if phrase not in " ".join(ran.out.split())] == []


@pytest.mark.parametrize("query", ["cuda 79", "803"])
def test_a_number_that_is_no_xid_gets_none(query):
    assert "Xid" not in envlock("explain", query).out


def test_the_text_can_come_from_stdin():
    ran = envlock("explain", "-", stdin="loading\n\x1b[31mError 802: system not yet initialized\n")
    assert "fabric-not-ready" in ran.out
    assert "\x1b" not in ran.out


@pytest.mark.parametrize(
    ("word", "hint"),
    [
        ("driver-mising", "`driver-missing`"),
        ("cudaErrorNoDevce", "`cudaErrorNoDevice`"),
        ("", "ids"),
    ],
)
def test_an_unknown_word_gets_a_hint(word, hint):
    ran = envlock("explain", word)
    assert (ran.code, ran.out) == (2, "")
    assert hint in ran.err


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_every_finding_says_how_to_confirm_it_and_how_to_fix_it(kind):
    _, confirm, fix = re.split(r"\n  (?:confirm|fix): ", explanation.of_kind(kind))
    assert commands_in(confirm)
    assert kind.remedy and fix.startswith(kind.remedy)


def commands_in(text):
    return re.findall(r"`([^`]+)`", text)


CONFIRMATIONS = sorted({line for kind in KINDS.values() for line in commands_in(kind.confirm)})
# Other programs need a GPU, root, a service or a package, so only their lines' syntax is checked.
_ON_ANY_LINUX = r"envlock|python(?!.*(torch|install))|ldd|LD_DEBUG|df|du|ls |lscpu|findmnt|namei"


@pytest.mark.parametrize("line", CONFIRMATIONS)
def test_a_confirmation_works_when_it_is_pasted(line):
    assert shell(f"set -n\n{line}").returncode == 0
    if code := re.search(r"python -c '(.*?)'", line):
        compile(code[1], "confirmation", "exec")
    if sys.platform != "linux" or not re.match(_ON_ANY_LINUX, line):
        return
    Path("envlock.toml").write_text("[[tested]]\ncpu.count = 1")
    Path("requirements.txt").write_text("torch==2.5.1")
    if "envlock.lock" in line:
        envlock("lock", "--depth", "facts")
    filled = {"FILE": "/bin/sh", "FOLDER": ".", "MODULE": "ssl", "PACKAGE": "pytest"}
    ran = shell(re.sub("|".join(filled), lambda word: filled[word[0]], line))
    assert ran.returncode != 127
    assert not re.search(r"(?i)usage:|(invalid|unknown|unrecognized|no such) option", ran.stdout)
    assert not (line.startswith("envlock") and ran.returncode == 2), ran.stdout
