"""The names of well-known container images tell which framework they hold."""

import re

from envlock.model.declared import Dependency, Index, Line
from envlock.model.installs import PYTORCH_INDEX

_PYTORCH = re.compile(r"pytorch/pytorch:(\d\.\d{1,2})(\.\d+)?-cuda(\d+)\.?(\d*)\b.*")
_TENSORFLOW = re.compile(
    r"tensorflow/tensorflow:(\d\.\d{1,2})(\.\d+(?:rc\d)?)?(-gpu)?(-py3|-jupyter)*"
)
_WITHOUT_FRAMEWORK = re.compile(
    r"""( (nvcr\.io/)?nvidia/(cuda|cudagl|opengl) | python | ubuntu | debian | centos | rockylinux
    | fedora | almalinux | alpine | scratch | continuumio/.* | condaforge/.* | mambaorg/micromamba
    | ghcr\.io/(astral-sh/uv|prefix-dev/pixi) )(:.*)?""",
    re.VERBOSE,
)
# PyTorch's pull request 134274 moved its images from conda's build to the wheel, after 2.4.0.
_LAST_FROM_CONDA = (2, 4)
_FIRST_WITH_ONE_WHEEL = (2, 1)


def contents(image: str, line: Line) -> list[Dependency] | None:
    """Return the framework that an image holds, if any, or None for an unknown image."""
    name = re.sub(r"^(docker\.io/)?(library/)?", "", image.partition("@")[0])
    if found := _PYTORCH.fullmatch(name):
        version = f"=={found[1]}{found[2] or '.*'}"
        if _series(found[1]) <= _LAST_FROM_CONDA:
            build, channel = f"*cuda{found[3]}.{found[4]}*", Index("pytorch", "channel", line)
            return [Dependency("pytorch", version, (), True, build, (channel,), line=line)]
        tag = f"cu{found[3]}{found[4]}"
        index = Index(f"{PYTORCH_INDEX}/{tag}", "only", line)
        version = f"=={found[1]}{found[2] or '.0'}+{tag}"
        return [Dependency("torch", version, indexes=(index,), line=line)]
    if found := _TENSORFLOW.fullmatch(name):
        for_gpu = "tensorflow" if _series(found[1]) >= _FIRST_WITH_ONE_WHEEL else "tensorflow-gpu"
        package = for_gpu if found[3] else "tensorflow-cpu"
        return [Dependency(package, f"=={found[1]}{found[2] or '.*'}", line=line)]
    return [] if _WITHOUT_FRAMEWORK.fullmatch(name) else None


def _series(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
