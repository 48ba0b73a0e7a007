"""Every fact is declared in one of this package's files; import its constant from there."""

from typing import Any

from envlock.model.errors import InputError, nearest
from envlock.model.facts import driver, env, frameworks, gpu, host, opencl, python
from envlock.model.facts.registry import FACTS, Fact, Level, Reading, Scope

__all__ = ["FACTS", "SUBJECTS", "Fact", "Level", "Reading", "Scope", "find_fact", "lookup"]

SUBJECTS = (host, driver, python, frameworks, gpu, opencl)
_MEANT = {
    "cuda": "`toolkit.version` (nvcc's), `torch.cuda` (PyTorch's) or `driver.cuda`",
    "nvcc": "`toolkit.version`",
    "pytorch": "`torch.version`",
    "matlab": "`matlab.release`",
    "os": "`os.system` or `os.name`",
    "gpu": "`gpu.count` or `gpu.name`",
    "gpu.cc": "`gpu.compute_capability`",
    "vram": "`gpu.memory`",
    "memory": "`memory.total` or `gpu.memory`",
    "ram": "`memory.total`",
}


def lookup(name: str) -> Fact[Any] | None:
    if (fact := FACTS.get(name)) is not None:
        return fact
    family, _, member = name.partition(".")
    if member and family.lower() == "package":
        return python.package(member)
    if member and family.lower() == "env":
        return env.env(member.upper() if member.upper() in env.RECORDED else member)
    return FACTS.get(name.lower().replace("-", "_"))


def find_fact(name: str, *, where: str = "") -> Fact[Any]:
    if (fact := lookup(name)) is not None:
        return fact
    word = name.lower().removesuffix(".version")
    if meant := _MEANT.get(word) or (f"`{word}.version`" if f"{word}.version" in FACTS else ""):
        fix = f"did you mean {meant}?"
    else:
        fix = nearest(name, FACTS, "`envlock facts` lists the names; a package is `package.NAME`")
    raise InputError(f"unknown fact `{name}`", where=where, fix=fix)
