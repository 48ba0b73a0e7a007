from dataclasses import replace

import pytest

from envlock.knowledge.toolchains import TOOLCHAINS
from envlock.model.findings import StatusLine, Undetermined
from envlock.model.run_setup import Lack, RunSetup
from envlock.model.trials import Trial
from envlock.rules.toolchains import compile_trials
from tests.support.runs import findings, script
from tests.support.snapshots import H100, needing, raised, snapshot_of

CUDA = {"torch.version": "2.14.1", "torch.cuda": "13.0", "jax.version": "0.10.2", "jax.cuda": "12"}
CPU_BUILD = {"torch.cuda": None, "torch.hip": None}
ROCM = {"facts": {"torch.cuda": None, "torch.hip": "6.4"}, "gpus": [{"gpu.vendor": "amd"}]}
GPU, LOGIN = {"gpus": [H100]}, {"not_run": {"gpu": "--skip gpu"}}
CXX = Lack("torch.compile", "C++ compiler", "g++", variables=("CXX", "PATH"), hardware="cpu")
CC = Lack("torch.compile", "C compiler", "gcc", variables=("CC", "PATH"), hardware="gpu")
TRITON_CC = replace(CC, toolchain="Triton")
HEADER = Lack("torch.compile", "Python.h", "/usr/include/python3.12", hardware="cpu")
CACHE = Lack("torch.compile", "cache", "/c", "read-only", ("TORCHINDUCTOR_CACHE_DIR",))
NVCC = Lack("DeepSpeed", "nvcc", "/usr/local/cuda/bin", hardware="nvidia")
LIBDEVICE = Lack("JAX", "libdevice", "the toolkit", hardware="nvidia")
COMPILES, DEEPSPEED = script("torch.compile"), script(uses=("torch", "deepspeed"))
PASSED = Trial("compile", "torch.compile", "torch", "used", status="ok")
FAILED = replace(PASSED, status="failed", error="CppCompileError", detail="it went wrong")


def machine(run, *lacks, facts=None, gpus=(), variables=None, **records):
    setup = RunSetup(variables or {}, tuple(toolchain.name for toolchain in TOOLCHAINS), lacks)
    scripts = [run] if run else []
    facts = CUDA | (facts or {})
    return snapshot_of(facts, gpus=gpus, scripts=scripts, run_setups=[setup], **records)


CASES = {
    "no g++ for the CPU": (machine(COMPILES, CXX, CC), "error"),
    "no gcc for a GPU": (machine(COMPILES, CXX, CC, **GPU), "error"),
    "a GPU needs no g++": (machine(COMPILES, CXX, **GPU), ""),
    "a CPU build beside a GPU": (machine(COMPILES, CC, facts=CPU_BUILD, **GPU), ""),
    "compiled under a condition": (machine(script(may_call=("torch.compile",)), CXX), "warning"),
    "not compiled": (machine(script(), CXX, CC, TRITON_CC, **GPU), ""),
    "a name that only starts alike": (machine(script("torch.compiler.disable"), CXX), ""),
    "imports that cannot be followed": (machine(script(is_dynamic=True), LIBDEVICE, **GPU), ""),
    "no script": (machine(None, CC, TRITON_CC, **GPU), "note"),
    "one cause for two users": (
        machine(script("torch.compile", "triton.jit"), CC, TRITON_CC, **GPU),
        "error",
    ),
    "a login node": (machine(COMPILES, CXX, CC, **LOGIN), "warning"),
    "a CPU build on a login node": (machine(COMPILES, CXX, facts=CPU_BUILD, **LOGIN), "error"),
    "Triton without a GPU": (machine(script("triton.jit"), replace(TRITON_CC, hardware="any")), ""),
    "vLLM without gcc": (machine(script(uses=("torch", "vllm")), TRITON_CC, **GPU), "warning"),
    "a warm cache": (machine(COMPILES, replace(CC, is_cached=True), **GPU), "warning"),
    "the script chooses a compiler": (machine(replace(COMPILES, sets=("CXX",)), CXX), "note"),
    "the script may replace a bad one": (
        machine(replace(COMPILES, sets=("CXX",)), replace(CXX, chosen_by="CXX")),
        "warning",
    ),
    "errors are suppressed": (
        machine(COMPILES, CXX, variables={"TORCHDYNAMO_SUPPRESS_ERRORS": "1"}),
        "warning",
    ),
    "an optimizer makes the cache": (machine(script("torch.optim.SGD"), CACHE), "warning"),
    "and loads nothing from it": (
        machine(script("torch.optim.SGD"), replace(CACHE, obstacle="noexec")),
        "",
    ),
    "no Python.h": (machine(COMPILES, HEADER), "error"),
    "a torch that needs none": (machine(COMPILES, HEADER, facts={"torch.version": "2.1.2"}), ""),
    "DeepSpeed without nvcc": (machine(DEEPSPEED, NVCC, **GPU), "warning"),
    "DeepSpeed on the CPU": (machine(DEEPSPEED, NVCC), ""),
    "DeepSpeed on ROCm": (machine(DEEPSPEED, NVCC, **ROCM), ""),
    "JAX without libdevice": (
        machine(script("jax.jit", uses=("jax",)), LIBDEVICE, **GPU),
        "warning",
    ),
    "JAX is only required": (machine(script(uses=("jax",)), LIBDEVICE, **GPU), ""),
    "JAX is kept on the CPU": (
        machine(
            script("jax.jit", uses=("jax", "torch")),
            LIBDEVICE,
            facts={"env.JAX_PLATFORMS": "cpu"},
            **GPU,
        ),
        "",
    ),
    "a trial outranks the disk": (machine(COMPILES, HEADER, trials=[PASSED]), ""),
    "a trial has its own cache": (machine(COMPILES, CACHE, trials=[PASSED]), "error"),
    "a failed trial": (machine(COMPILES, trials=[FAILED]), "error"),
    "a failed trial and its cause": (machine(COMPILES, CXX, trials=[FAILED]), "error"),
    "a failed trial on a GPU": (
        machine(COMPILES, trials=[replace(FAILED, on_gpu=True)], **GPU),
        "warning",
    ),
    "a failed trial with another compiler than the script's": (
        machine(replace(COMPILES, sets=("CXX",)), trials=[FAILED]),
        "warning",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_compiler_missing(case):
    snapshot, severity = CASES[case]
    found = [finding for finding in findings(snapshot) if finding.id == "compiler-missing"]
    assert raised(found) == ([f"{severity}[compiler-missing]"] if severity else [])


ENDS = {
    "passed": (PASSED, StatusLine, True),
    "needed and unfinished": (replace(PASSED, status="unfinished"), Undetermined, None),
    "perhaps needed": (replace(PASSED, status="unfinished", use="maybe"), StatusLine, False),
    "left out by design": (replace(PASSED, status="unsupported"), StatusLine, False),
}


@pytest.mark.parametrize("case", ENDS)
def test_each_trial_is_accounted_for(case):
    trial, kind, ran = ENDS[case]
    (judgement,) = compile_trials(machine(COMPILES, trials=[trial]), needing(depth="full"))
    assert isinstance(judgement, kind) and getattr(judgement, "ran", None) is ran


@pytest.mark.parametrize(
    ("system", "fix"),
    [
        ("Ubuntu", "sudo apt install python3.12-dev"),
        ("Fedora", "sudo dnf install python3.12-devel"),
    ],
)
def test_the_fix_is_in_the_systems_own_installer(system, fix):
    facts = {"os.name": system, "python.version": "3.12.3"}
    assert [finding.fix for finding in findings(machine(COMPILES, HEADER, facts=facts))] == [fix]
