"""Short ways to describe a machine and its builds, and to judge them by the build rules alone."""

from envlock.model.binaries import Binary
from envlock.model.findings import Finding, StatusLine
from envlock.model.runs import KernelRun
from envlock.model.values import Version
from envlock.rules import builds, cudnn, matlab, toolkit
from tests.support.snapshots import needing, snapshot_of

RULES = (*builds.RULES, *cudnn.RULES, *matlab.RULES, *toolkit.RULES)
TORCH_130 = {
    "torch.version": "2.14.1+cu130",
    "torch.cuda": "13.0",
    "torch.archs": "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120",
}
TORCH_CPU = {"torch.version": "2.13.0+cpu", "torch.cuda": None, "torch.hip": None}
TORCH_RAN = [KernelRun("torch", 0, "convolution float32", "ok")]


def gpu(what, name=None):
    """From a compute capability, a gfx target, or several capabilities that a name could mean."""
    named = {"gpu.name": name} if name else {}
    if what.startswith("gfx"):
        return named | {"gpu.vendor": "amd", "gpu.gfx": what}
    key = "gpu.possible_capabilities" if " " in what else "gpu.compute_capability"
    return named | {"gpu.vendor": "nvidia", key: what}


def binary(archs="", path="libnet.so", *, toolkit=None, isa=None, **fields):
    names = archs.split()
    return Binary(
        path,
        sass=tuple(name for name in names if name.startswith("sm_")),
        ptx=tuple(name for name in names if name.startswith("compute_")),
        gfx=tuple(name for name in names if name.startswith("gfx")),
        toolkit=toolkit and Version.parse(toolkit),
        ptx_version=isa and Version.parse(isa),
        **fields,
    )


def extension(archs="", package="flash-attn", **fields):
    return binary(archs, f"{package}/_C.so", role="extension", package=package, **fields)


def judgements(facts=None, gpus=None, needs=None, **records):
    """`gpus` holds descriptions for `gpu`, or what it returns."""
    if gpus is not None:
        gpus = [gpu(each) if isinstance(each, str) else each for each in gpus]
    snapshot = snapshot_of(facts, gpus=gpus, **records)
    return [each for rule in RULES for each in rule(snapshot, needs or needing())]


def findings(*arguments, **options):
    return [
        judgement
        for judgement in judgements(*arguments, **options)
        if isinstance(judgement, Finding)
    ]


def said(*arguments, **options):
    """`severity[id]` of each finding, in one string."""
    return " ".join(
        f"{finding.severity}[{finding.id}]" for finding in findings(*arguments, **options)
    )


def fix(*arguments, **options):
    return findings(*arguments, **options)[0].fix


def checked(*arguments, **options):
    found = judgements(*arguments, **options)
    return {each.subject: each.text for each in found if isinstance(each, StatusLine)}
