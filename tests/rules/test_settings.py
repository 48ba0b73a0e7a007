from dataclasses import replace

import pytest

from envlock.model.facts.env import RECORDED
from envlock.model.run_setup import RunSetup
from envlock.model.runs import KernelRun
from envlock.model.trials import Trial
from envlock.rules.judge import judge
from envlock.rules.limits import few_addresses
from tests.support.runs import findings, script
from tests.support.snapshots import H100, needing, raised, snapshot_of

GIB = 2**30
TORCH = {"torch.version": "2.14.1", "torch.cuda": "13.0"}
CPU_TORCH = TORCH | {"torch.cuda": None, "torch.hip": None}
JAX = {"jax.version": "0.10.2", "jax.cuda": "12"}
CPU_JAX = JAX | {"jax.cuda": None, "jax.hip": None}
LOGIN = {"gpus": None, "not_run": {"gpu": "--skip gpu"}}
USES_TORCH, USES_JAX = script(), script("jax.jit", uses=("jax",))
GROUP = script("torch.distributed.init_process_group")
ALLOC, BAD = "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:true"
NCCL, GLOO = "NCCL_SOCKET_IFNAME=ib0", "GLOO_SOCKET_IFNAME=ib0"
FORMED = Trial("group", "Gloo", "torch", "used", status="ok")
FAILED = replace(FORMED, status="failed", detail="it went wrong")


def machine(settings, facts, run, gpus=(H100,), **records):
    """Each interface variable that is given matches no interface."""
    given = dict(setting.split("=", 1) for setting in settings.split())
    recorded = {f"env.{name}": value for name, value in given.items() if name in RECORDED}
    others = {name: value for name, value in given.items() if name not in RECORDED}
    setup = RunSetup(others, unmatched=tuple(name for name in given if name.endswith("IFNAME")))
    scripts = [run] if run else []
    return snapshot_of(facts | recorded, gpus=gpus, scripts=scripts, run_setups=[setup], **records)


def torch(version):
    return TORCH | {"torch.version": version}


CASES = {
    "a bad allocator value": (machine(BAD, TORCH, USES_TORCH), "error"),
    "the same with no script": (machine(BAD, TORCH, None), "warning"),
    "the same for a script without torch": (machine(BAD, TORCH, USES_JAX), "note"),
    "the same on a login node": (machine(BAD, TORCH, USES_TORCH, **LOGIN), "warning"),
    "the same with no GPU": (machine(BAD, TORCH, USES_TORCH, gpus=()), "note"),
    "the same in a CPU build": (machine(BAD, CPU_TORCH, USES_TORCH), ""),
    "the script sets it too": (machine(BAD, TORCH, script(sets=(ALLOC,))), "warning"),
    "torch ran on the GPU with it": (
        machine(BAD, TORCH, USES_TORCH, kernels=[KernelRun("torch", 0, "matmul float32", "ok")]),
        "",
    ),
    "an option from a later torch": (
        machine(f"{ALLOC}=expandable_segments:True", torch("2.0.1+cu118"), USES_TORCH),
        "error",
    ),
    "that torch's first build": (
        machine(f"{ALLOC}=expandable_segments:True", torch("2.1.0a0+b5021ba"), USES_TORCH),
        "",
    ),
    "a misspelt option": (machine(f"{ALLOC}=expandable_segment:True", TORCH, USES_TORCH), "error"),
    "a torch newer than the table": (machine(f"{ALLOC}=new:True", torch("2.99"), USES_TORCH), ""),
    "a bad value on that torch": (machine(BAD, torch("2.99"), USES_TORCH), "warning"),
    "the short name": (machine("PYTORCH_ALLOC_CONF=no:1", TORCH, USES_TORCH), "error"),
    "the short name, unread": (
        machine("PYTORCH_ALLOC_CONF=no:1", torch("2.8.0"), USES_TORCH),
        "note",
    ),
    "the long name wins": (
        machine(f"PYTORCH_ALLOC_CONF=no:1 {ALLOC}=backend:native", TORCH, USES_TORCH),
        "",
    ),
    "a bad debug level": (machine("TORCH_DISTRIBUTED_DEBUG=1", CPU_TORCH, USES_TORCH), "error"),
    "JAX on the CPU beside a GPU": (machine("JAX_PLATFORMS=cpu", JAX, USES_JAX), "warning"),
    "the CPU listed first": (machine("JAX_PLATFORMS=cpu,cuda", JAX, None), "warning"),
    "the older variable": (machine("JAX_PLATFORM_NAME=cpu", JAX, USES_JAX), "warning"),
    "the GPU is left to torch": (machine("JAX_PLATFORMS=cpu", JAX | TORCH, None), "note"),
    "JAX on a login node's CPU": (machine("JAX_PLATFORMS=cpu", JAX, USES_JAX, **LOGIN), "note"),
    "JAX on the CPU with no GPU": (machine("JAX_PLATFORMS=cpu", JAX, USES_JAX, gpus=()), ""),
    "cuda on a GPU": (machine("JAX_PLATFORMS=cuda", JAX, USES_JAX), ""),
    "cuda on a login node": (machine("JAX_PLATFORMS=cuda", JAX, USES_JAX, **LOGIN), ""),
    "cuda without its plug-in": (machine("JAX_PLATFORMS=cuda,cpu", CPU_JAX, USES_JAX), "error"),
    "gpu in the list": (machine("JAX_PLATFORMS=gpu", JAX, USES_JAX), "error"),
    "gpu as the name": (machine("JAX_PLATFORM_NAME=gpu", JAX, USES_JAX), ""),
    "a plug-in's platform": (machine("JAX_PLATFORMS=METAL", CPU_JAX, USES_JAX), ""),
    "no JAX": (machine("JAX_PLATFORMS=gpu", TORCH, None), ""),
    "a percentage": (machine("XLA_PYTHON_CLIENT_MEM_FRACTION=80%", JAX, USES_JAX), "warning"),
    "unified memory": (machine("XLA_PYTHON_CLIENT_MEM_FRACTION=4.0", JAX, USES_JAX), ""),
    "a no that means yes": (machine("XLA_PYTHON_CLIENT_PREALLOCATE=FALSE", JAX, USES_JAX), "note"),
    "TensorFlow's allocator": (
        machine("TF_GPU_ALLOCATOR=async", {"tensorflow.version": "2.22.0"}, None),
        "note",
    ),
    "Triton's interpreter": (
        machine(
            "TRITON_INTERPRET=1",
            TORCH | {"package.triton": "3.8"},
            script("triton.jit", uses=("triton",)),
        ),
        "warning",
    ),
    "the same where torch only requires Triton": (
        machine("TRITON_INTERPRET=1", TORCH | {"package.triton": "3.8"}, script(uses=("triton",))),
        "note",
    ),
    "JAX is required and never called": (
        machine("JAX_PLATFORMS=gpu", JAX, script(uses=("jax",))),
        "warning",
    ),
    "no interface for NCCL": (machine(NCCL, TORCH, GROUP), "error"),
    "only a launcher": (machine(NCCL, TORCH, script(launcher="torch.distributed.run")), "warning"),
    "no group": (machine(NCCL, TORCH, USES_TORCH), "note"),
    "no script and one GPU": (machine(NCCL, TORCH, None), "note"),
    "no script and two GPUs": (machine(NCCL, TORCH, None, gpus=[H100] * 2), "warning"),
    "a login node has other interfaces": (machine(NCCL, TORCH, GROUP, **LOGIN), "note"),
    "NCCL's interface on the CPU": (machine(NCCL, CPU_TORCH, GROUP), "note"),
    "Gloo's interface on the CPU": (machine(GLOO, CPU_TORCH, GROUP), "error"),
    "Gloo's interface on a GPU": (machine(GLOO, TORCH, GROUP), "warning"),
    "the group formed": (machine(GLOO, CPU_TORCH, GROUP, trials=[FORMED]), ""),
    "the group did not": (machine(GLOO, CPU_TORCH, GROUP, trials=[FAILED]), "error"),
}


@pytest.mark.parametrize("case", CASES)
def test_setting_invalid(case):
    snapshot, severity = CASES[case]
    assert raised(findings(snapshot)) == ([f"{severity}[setting-invalid]"] if severity else [])


@pytest.mark.parametrize("setting", ["JAX_PLATFORMS=cpu", "XLA_PYTHON_CLIENT_MEM_FRACTION=80%"])
def test_jax_on_the_cpu_rejects_a_job_that_needs_a_gpu(setting):
    found = findings(machine(setting, JAX, USES_JAX), needing("gpu.count>=1"))
    assert raised(found) == ["error[setting-invalid]"]


def test_the_allocators_fix_keeps_the_sound_settings():
    (found,) = findings(machine(f"{BAD},max_split_size_mb:64", TORCH, None))
    assert f"export {ALLOC}=max_split_size_mb:64" in found.fix


def test_the_kernels_that_a_setting_fails_are_folded_into_it():
    failed = KernelRun("torch", 0, "start", "failed")
    result = judge(machine(BAD, TORCH, None, kernels=[failed]), needing())
    assert raised(result) == ["error[setting-invalid]"]


def test_a_setting_does_not_hide_a_faulty_gpu():
    failed = [KernelRun("torch", 0, "start", "failed"), KernelRun("cuda", 0, "copy", "failed")]
    assert "error[kernel-failed]" in raised(
        judge(machine(BAD, TORCH, None, kernels=failed), needing())
    )


@pytest.mark.parametrize(("on_gpu", "severity"), [(False, "error"), (True, "warning")])
def test_a_group_that_fails_for_no_known_reason(on_gpu, severity):
    snapshot = machine("", TORCH, GROUP, trials=[replace(FAILED, on_gpu=on_gpu)])
    assert raised(findings(snapshot)) == [f"{severity}[interconnect-broken]"]


def test_a_needed_group_without_a_result_is_no_pass():
    snapshot = machine("", TORCH, GROUP, trials=[replace(FORMED, status="unfinished")])
    assert judge(snapshot, needing()).verdict == "undetermined"


LIMITS = {
    "below what CUDA starts in": (4, TORCH, None, {}, "warning"),
    "below the GPU's memory": (32, TORCH, USES_TORCH, {}, "warning"),
    "the same with no script": (32, TORCH, None, {}, "note"),
    "above it": (200, TORCH, USES_TORCH, {}, ""),
    "a CPU build": (4, CPU_TORCH, USES_TORCH, {}, ""),
    "no GPU": (4, TORCH, USES_TORCH, {"gpus": ()}, ""),
    "a login node": (4, TORCH, USES_TORCH, LOGIN, "note"),
    "so tight that another rule names it": (1, TORCH, USES_TORCH, {}, ""),
}


@pytest.mark.parametrize("case", LIMITS)
def test_few_addresses(case):
    size, facts, run, others, severity = LIMITS[case]
    snapshot = machine("", facts | {"limit.address_space": size * GIB}, run, **others)
    expected = [f"{severity}[limit-too-low]"] if severity else []
    assert raised(few_addresses(snapshot, needing())) == expected
