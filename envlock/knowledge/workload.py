"""These queries say what a run compiles with, whether it forms groups, and where it computes."""

from typing import Literal

from envlock.knowledge.toolchains import NUMBA, XLA, Toolchain
from envlock.model.facts.env import env
from envlock.model.facts.frameworks import TORCH, Framework
from envlock.model.facts.gpu import GPU_VENDOR
from envlock.model.run_setup import RunSetup
from envlock.model.script import Script, Use
from envlock.model.snapshot import Snapshot

Device = Literal["cpu", "gpu", "elsewhere"]
"""A GPU build that is judged with `--skip gpu` will run elsewhere."""

_GROUP_CALLS = (
    "torch.distributed.init_process_group",
    "torch.distributed.device_mesh.init_device_mesh",
    "torch.distributed.init_device_mesh",
)
_WORK = {"jax": ("jax.", "flax.", "optax."), "numba": ("numba.cuda.",)}
_FORMS_GROUPS = ("deepspeed", "vllm")
_SPREADS_OVER_GPUS = ("accelerate", "lightning", "pytorch-lightning")


def setup_of(snapshot: Snapshot) -> RunSetup:
    return snapshot.run_setups[0] if snapshot.run_setups else RunSetup()


def variable(snapshot: Snapshot, name: str) -> str | None:
    """Return a variable's value, whether the run's setup holds it or a fact does."""
    return setup_of(snapshot).variables.get(name, snapshot.get(env(name)))


def use_of(snapshot: Snapshot, toolchain: Toolchain) -> Use:
    """Say whether the run compiles with a toolchain. Being installed is no sign that it does."""
    script = snapshot.script
    if script is None or toolchain.name not in setup_of(snapshot).toolchains:
        return "unused"
    if toolchain.needs_gpu and device_of(snapshot, toolchain.framework) == "cpu":
        return "unused"
    if toolchain is XLA:
        return work_of(script, toolchain.package)
    use = _call_of(script, toolchain.calls)
    return "maybe" if use == "unused" and set(toolchain.may_follow) & set(script.uses) else use


def use_of_groups(snapshot: Snapshot) -> Use:
    """Say whether the run forms a process group."""
    script, has_several = snapshot.script, len(gpus_for(snapshot, TORCH)) > 1
    if script is None:
        return "maybe" if has_several else "unused"
    if (use := _call_of(script, _GROUP_CALLS)) != "unused":
        return use
    packages = _FORMS_GROUPS + (_SPREADS_OVER_GPUS if has_several else ())
    return "maybe" if script.launcher or set(packages) & set(script.uses) else "unused"


def import_of(script: Script, package: str) -> Use:
    """Go by the imports that were seen, and not by those that could not be followed."""
    return script.use_of(package) if package in script.uses + script.may_use else "unused"


def work_of(script: Script, package: str) -> Use:
    """Say whether the script computes with a package, which another may merely require."""
    calls = _WORK.get(package, (f"{package}.",))
    return "unused" if script.call_of(*calls) == "unused" else import_of(script, package)


def _call_of(script: Script, names: tuple[str, ...]) -> Use:
    """Match whole names, since `torch.compiler.disable` starts as `torch.compile` does."""
    if set(names) & set(script.calls):
        return "used"
    return "maybe" if set(names) & set(script.may_call) else "unused"


def vendors_of(snapshot: Snapshot, framework: Framework | None) -> list[str]:
    """List the makers whose GPUs a build may be for."""
    if framework is None:
        return ["nvidia"]
    builds = {"nvidia": framework.cuda, "amd": framework.hip}
    stated = [vendor for vendor, fact in builds.items() if snapshot.get(fact)]
    return stated or [vendor for vendor, fact in builds.items() if snapshot[fact] is not None]


def gpus_for(snapshot: Snapshot, framework: Framework | None) -> list[int]:
    """Give the positions of the job's GPUs that a framework's build can use."""
    vendors = vendors_of(snapshot, framework)
    return [n for n, gpu in enumerate(snapshot.gpus) if gpu.get(GPU_VENDOR) in vendors]


def device_of(snapshot: Snapshot, framework: Framework | None) -> Device:
    """Say where a framework's build would compute, if no variable interferes."""
    if gpus_for(snapshot, framework):
        return "gpu"
    return "elsewhere" if "gpu" in snapshot.not_run and vendors_of(snapshot, framework) else "cpu"


def target_of(snapshot: Snapshot, toolchain: Toolchain) -> Device:
    """Say what a toolchain compiles for in this run."""
    if toolchain is NUMBA or (toolchain is XLA and keeps_jax_on_cpu(snapshot)):
        return "cpu"
    return device_of(snapshot, toolchain.framework)


def keeps_jax_on_cpu(snapshot: Snapshot) -> str:
    """Name the variable that makes the CPU JAX's default device, if one does."""
    if chosen := (variable(snapshot, "JAX_PLATFORM_NAME") or "").lower():
        return "JAX_PLATFORM_NAME" if chosen == "cpu" else ""
    first = (variable(snapshot, "JAX_PLATFORMS") or "").partition(",")[0]
    return "JAX_PLATFORMS" if first == "cpu" else ""
