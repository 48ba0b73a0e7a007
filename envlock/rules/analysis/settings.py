"""These functions find the variables that a library would refuse, or that slow it down."""

import re
import shlex
from collections.abc import Iterator
from typing import Literal, NamedTuple

from envlock.knowledge import allocator, variables
from envlock.knowledge.workload import device_of, keeps_jax_on_cpu, variable, vendors_of
from envlock.model.facts.frameworks import JAX, TORCH, Framework
from envlock.model.facts.gpu import GPU_COUNT
from envlock.model.facts.python import package
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version

_JAX_OWN = {"cpu": "", "cuda": "nvidia", "rocm": "amd", "gpu": ""}
_JAX_OTHERS = ("tpu", "oneapi", "sycl", "metal", "mps", "neuron", "proxy", "interpreter")
_JAX_STRICT = Version.parse("0.4"), Version.parse("0.10")
"""These releases, and those between them, stop at any listed platform that does not start."""


class Fault(NamedTuple):
    variable: str
    package: str
    framework: Framework | None
    effect: Literal["refused", "cpu", "ignored"]
    reason: str
    fix: str = ""
    on_gpu: bool = False
    """The fault shows only when a GPU starts."""
    is_certain: bool = True


def faults(snapshot: Snapshot) -> list[Fault]:
    finders = (_formats, _switches, _allocator, _jax_platforms, _jax_fractions)
    return [fault for find in finders for fault in find(snapshot)]


def nccl_settings(snapshot: Snapshot) -> dict[str, str]:
    """Return the variables that take a fast path from NCCL, whether the node has it or not."""
    values = ((row, variable(snapshot, row.variable) or "") for row in variables.SLOW_NCCL)
    return {row.variable: text for row, text in values if re.fullmatch(row.pattern, text.strip())}


def turns_off_infiniband(snapshot: Snapshot) -> bool:
    return "NCCL_IB_DISABLE" in nccl_settings(snapshot)


def _formats(snapshot: Snapshot) -> Iterator[Fault]:
    for row in variables.FORMATS:
        value, version = variable(snapshot, row.variable), snapshot.get(row.framework.version)
        if value is not None and version and not row.accepts(value):
            yield Fault(
                row.variable,
                row.framework.name,
                row.framework,
                "ignored" if row.is_ignored else "refused",
                f"it takes {row.wanted}",
                on_gpu=row.on_gpu,
                is_certain=not row.is_open,
            )


def _switches(snapshot: Snapshot) -> Iterator[Fault]:
    for row in variables.SWITCHES:
        value = variable(snapshot, row.variable) or ""
        if snapshot.get(package(row.package)) and re.fullmatch(row.pattern, value):
            yield Fault(row.variable, row.package, row.framework, "cpu", "", on_gpu=True)
    if snapshot.get(JAX.version) and (name := keeps_jax_on_cpu(snapshot)):
        yield Fault(name, JAX.name, JAX, "cpu", "", on_gpu=True)


def _allocator(snapshot: Snapshot) -> Iterator[Fault]:
    torch = snapshot.get(TORCH.version)
    names = (variables.CUDA_ALLOCATOR, variables.ALLOCATOR)
    given = {name: value for name in names if (value := variable(snapshot, name)) is not None}
    if not given or torch is None or torch < allocator.FIRST_WITH_SETTINGS:
        return
    (name, value), *others = given.items()
    reads_both = torch >= allocator.FIRST_WITH_SHORT_NAME
    if name == variables.ALLOCATOR and not reads_both:
        fix = f"export {variables.CUDA_ALLOCATOR}={shlex.quote(value)}"
        reason = f"torch {torch.first(2)} reads only {variables.CUDA_ALLOCATOR}"
        if value:
            yield Fault(name, "torch", TORCH, "ignored", reason, fix, True)
        return
    is_known = torch.first(2) <= allocator.NEWEST_KNOWN
    refusals = [r for r in allocator.refusals(value, torch) if is_known or not r.is_unknown_option]
    if not refusals:
        return
    refused = {refusal.entry for refusal in refusals}
    kept = ",".join(entry for entry in allocator.entries(value) if entry not in refused)
    rest = f"export {name}={shlex.quote(kept)}" if kept else f"unset {name}"
    reason = "; ".join(dict.fromkeys(refusal.reason for refusal in refusals))
    is_certain = is_known and not (others and reads_both)
    fix = f"correct it, or run `{rest}`"
    yield Fault(name, "torch", TORCH, "refused", reason, fix, True, is_certain)


def _jax_fractions(snapshot: Snapshot) -> Iterator[Fault]:
    old, new = variables.MEMORY_FRACTIONS
    if snapshot.get(JAX.version) and variable(snapshot, old) and variable(snapshot, new):
        # Releases from before the second variable do not mind it.
        reason, fix = f"{new} is set too, and it takes only one", f"unset {old}"
        yield Fault(old, JAX.name, JAX, "refused", reason, fix, True, is_certain=False)


def _jax_platforms(snapshot: Snapshot) -> Iterator[Fault]:
    if (jax := snapshot.get(JAX.version)) is None:
        return
    is_strict = _JAX_STRICT[0] <= jax.first(2) <= _JAX_STRICT[1]
    listed = variable(snapshot, "JAX_PLATFORMS")
    default = (variable(snapshot, "JAX_PLATFORM_NAME") or "").lower()
    found = {
        "JAX_PLATFORMS": listed and _why_not_listed(snapshot, listed.split(",")),
        "JAX_PLATFORM_NAME": default and _why_not_started(snapshot, default),
    }
    for name, why in found.items():
        if why:
            yield Fault(name, JAX.name, JAX, "refused", why[0], is_certain=why[1] and is_strict)


def _why_not_listed(snapshot: Snapshot, platforms: list[str]) -> tuple[str, bool] | None:
    if "gpu" in platforms:
        return "`gpu` asks for both `cuda` and `rocm`, so name only one of them", True
    # JAX passes over `cuda` on a machine without such a GPU, and goes on to the others.
    passes_over = not snapshot.gpus and set(platforms) != {"cuda"}
    tried = [platform for platform in platforms if not (platform == "cuda" and passes_over)]
    return next(filter(None, (_why_not_started(snapshot, platform) for platform in tried)), None)


def _why_not_started(snapshot: Snapshot, platform: str) -> tuple[str, bool] | None:
    """Say why JAX cannot start a platform, and whether that is certain."""
    if platform == "tpu":
        has_library = any(snapshot.get(package(name)) for name in ("libtpu", "libtpu-nightly"))
        return None if has_library else ("`tpu` needs libtpu, which is not installed", False)
    if platform == "cpu" or platform.lower() in _JAX_OTHERS:
        return None
    if platform not in _JAX_OWN:
        # A plug-in can bring any name, but hardly one of JAX's own with a slip in it.
        is_slip = re.sub(r"[\W\d]", "", platform.lower()) in ("", *_JAX_OWN)
        return f"`{platform}` is none of its platforms, such as `cuda` and `cpu`", is_slip
    vendors, wanted = vendors_of(snapshot, JAX), _JAX_OWN[platform]
    if not vendors or (wanted and wanted not in vendors):
        return f"it has no plug-in for `{platform}`", bool(wanted)
    if device_of(snapshot, JAX) == "cpu" and snapshot.get(GPU_COUNT) == 0:
        # This may be a login node, from which the job goes to a GPU.
        return f"`{platform}` needs a GPU, and the job has none", False
    return None
