"""These functions tell which build of a framework's release an installer would really get."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from envlock.knowledge.frameworks import Wheel, spec_of
from envlock.knowledge.frameworks.cupy import cuda_of_package
from envlock.knowledge.published import pip_wheels
from envlock.knowledge.releases import builds, releases
from envlock.model.declared import Declaration, Dependency, Index, Platform
from envlock.model.facts.python import package_name, pypi_name
from envlock.model.installs import build_tag
from envlock.model.pep440 import exact_version
from envlock.model.values import Version
from envlock.rules.fit.resolver import allows, pinned_release

CONDA_CUDA = ("pytorch-cuda", "cudatoolkit", "cuda-version", "cuda-toolkit", "cuda")
"""These conda packages choose the CUDA, and the first that is named decides."""
_VARIANT = re.compile(r"/(cu\d{2,3}|cpu|xpu|rocm\d[\d.]*)(?=/|$)")
_ALL_VARIANTS = re.compile(r"(?:pytorch|torch)[^?]*/whl(?:/torch(?:_stable\.html)?)?/?$")
_CONDA_BUILD_CUDA = re.compile(
    r"""(?x) cu(?:da)?_? (?: (\d{1,2})\.(\d) | (1\d|[7-9])(\d) )  # cuda11.8, cuda118, cu92"""
)
_ALSO_PROVIDES = {"pytorch-gpu": "torch", "pytorch-cpu": "torch", "torchtriton": "triton"}
"""Asking conda for one of these brings the package that PyPI has under the other name."""
_CHANNELS = {"pytorch": "conda", "conda-forge": "conda-forge"}


class Offer(NamedTuple):
    """An installer gets one of these wheels, or a build with no CUDA, or what cannot be told."""

    origin: str
    """The build comes from here, as in `PyPI's wheel`."""
    wheels: Sequence[Wheel] = ()
    tag: str = ""
    """The installed version has this local tag, such as `cu118`."""
    doubt: str = ""
    """The build cannot be told, for this reason."""
    is_listed: bool = True
    """The tables show that the build is published. One that they lack has only its CUDA."""
    needs_index: bool = False
    """PyPI lacks the build, and the project names no other place for it."""


def offer_for(
    framework: str,
    version: str,
    dependency: Dependency,
    declaration: Declaration,
    platform: Platform,
) -> Offer:
    """Return what an installer gets for one release of a package that provides a framework."""
    published = builds(framework, version, platform.name)
    number = Version.parse(version)
    if dependency.is_conda:
        return _from_conda(number, published, dependency, declaration, platform)
    if framework == "jax":
        return _jax(version, declaration, platform)
    if framework == "cupy":
        return _cupy(number, dependency)
    tag = exact_version(dependency.specifier).partition("+")[2] or _variant_of(dependency.url)
    if tag:
        has_place = dependency.url or dependency.indexes or declaration.is_locked
        tagged = _tagged(number, published, tag, "the wheel with that tag")
        return tagged._replace(needs_index=not has_place)
    if dependency.url and "pythonhosted" not in dependency.url:
        return Offer(dependency.url, doubt="only its files would show what it is built for")
    if spec_of(framework).index_url and (offer := _from_index(number, published, dependency)):
        return offer
    if provided_package(dependency) not in (
        spec_of(framework).gpu_package(number),
        f"{framework}-gpu",
    ):
        return Offer("PyPI's wheel")
    # PyPI's wheel for Linux always has CUDA, so a release without one is not in the tables.
    if not any("pypi" in wheel.sources for wheel in builds(framework, version, Platform().name)):
        return Offer("PyPI's wheel", doubt="the tables do not hold PyPI's wheel of that release")
    return Offer("PyPI's wheel", [wheel for wheel in published if "pypi" in wheel.sources])


def provided_package(dependency: Dependency) -> str:
    """Return PyPI's name for the package that a requirement brings."""
    return _ALSO_PROVIDES.get(dependency.name) or pypi_name(dependency.name)


def _variant_of(address: str) -> str:
    """Return the folder of PyTorch's index, or of a mirror of it, that an address lies in."""
    found = _VARIANT.search(address)
    return found[1] if found else ""


def is_makers_index(index: Index) -> bool:
    return index.kind != "channel" and bool(
        _variant_of(index.url) or _ALL_VARIANTS.search(index.url) or "jax-releases" in index.url
    )


def names_a_source(dependency: Dependency) -> bool:
    """Tell whether pip is given a place besides PyPI to look for a package."""
    return bool(dependency.url) or any(index.kind != "channel" for index in dependency.indexes)


def _tagged(version: Version, published: list[Wheel], tag: str, origin: str) -> Offer:
    build = build_tag(Version.parse(f"{version.first(4)}+{tag}"))
    if build.cuda is None:
        doubt = "" if build.hip or build.device else f"its tag +{tag} names no kind of GPU"
        return Offer(origin, tag=tag, doubt=doubt)
    is_release = build.variant and not version.suffix.strip(".post0123456789")
    wheels = [w for w in published if is_release and w.cuda == build.cuda and "index" in w.sources]
    return Offer(origin, wheels or [Wheel(version, build.cuda)], tag, is_listed=bool(wheels))


def _from_index(version: Version, published: list[Wheel], dependency: Dependency) -> Offer | None:
    """Return the build from PyTorch's index, or None where the installer takes PyPI's."""
    offers = []
    for index in filter(is_makers_index, dependency.indexes):
        if variant := _variant_of(index.url):
            offer = _tagged(version, published, variant, f"the wheel from the {variant} index")
            if offer.is_listed or index.kind == "only":
                offers.append(offer)
        elif any("index" in wheel.sources for wheel in published):
            doubt = "pip takes the build whose tag sorts last there, which is often ROCm's"
            return Offer(index.url, doubt=doubt)
    # Of several builds of one release, pip takes the one whose tag sorts last.
    return max(offers, key=lambda offer: offer.tag, default=None)


def _jax(version: str, declaration: Declaration, platform: Platform) -> Offer:
    """JAX gets CUDA through an extra, a plug-in, or a tag on jaxlib."""
    if any(each.name.startswith("jax-rocm") for each in declaration.dependencies):
        return Offer("the plug-in for ROCm", doubt="the tables hold no build for ROCm")
    asked = [(each, _jax_cuda(each, version)) for each in declaration.dependencies]
    dependency, build = next((pair for pair in asked if pair[1]), (None, ""))
    if dependency is None:
        return Offer("PyPI's wheel, since no extra that this release has asks for CUDA")
    if platform.system != "linux":
        return Offer("PyPI's wheel, since its CUDA builds are for Linux")
    major = Version.parse(build.removesuffix("+"))
    published = pip_wheels("jax", Version.parse(version), platform.name)
    wheels = [wheel for wheel in published if wheel.cuda.major == major.major]
    plugins = [release.version for release in releases(f"jax-cuda{major}-plugin")]
    return Offer(
        f"its build for CUDA {major}",
        wheels or [Wheel(Version.parse(version), major)],
        is_listed=bool(wheels) and (build.endswith("+") or version in plugins),
        needs_index=build.endswith("+")
        and not (names_a_source(dependency) or declaration.is_locked),
    )


def _jax_cuda(dependency: Dependency, version: str) -> str:
    """Return the CUDA that a requirement asks JAX for, written as in `Release.cuda_extras`."""
    if plugin := re.fullmatch(spec_of("jax").cuda_packages, dependency.name):
        return plugin[1]
    if dependency.name == "jaxlib" and (tag := re.search(r"\+cuda(1\d)", dependency.specifier)):
        return f"{tag[1]}+"
    if dependency.name != "jax":
        return ""
    # An installer only warns of an extra that the release lacks, and goes on without it.
    own = pinned_release(dependency.specifier) or version
    known = [each for each in releases("jax") if Version.parse(each.version) <= Version.parse(own)]
    offered = dict(extra.split("=") for each in known[-1:] for extra in each.cuda_extras)
    return next(filter(None, (offered.get(package_name(e)) for e in dependency.extras)), "")


def _cupy(version: Version, dependency: Dependency) -> Offer:
    if toolkit := cuda_of_package(dependency.name):
        return Offer("PyPI's wheel", [Wheel(version, toolkit)])
    return Offer("PyPI", doubt="it is built for whichever toolkit the machine has")


def _from_conda(
    version: Version,
    published: list[Wheel],
    dependency: Dependency,
    declaration: Declaration,
    platform: Platform,
) -> Offer:
    named = {each.name: each for each in declaration.dependencies if each.is_conda}
    is_cpu = "cpu" in dependency.build or dependency.name.endswith("-cpu")
    is_torch = dependency.name.startswith("pytorch")
    is_for_cuda = "cuda" in dependency.build or dependency.name.endswith("-gpu")
    if (
        is_cpu
        or (is_torch and "cpuonly" in named and not is_for_cuda)
        or platform.system == "macos"
    ):
        return Offer("conda's build for the CPU")
    sources = _conda_sources(dependency, is_makers=is_torch and "pytorch-cuda" in named)
    wheels = [wheel for wheel in published if sources.intersection(wheel.sources)]
    origin = "conda-forge's build" if sources == {"conda-forge"} else "conda's build"
    stated = _CONDA_BUILD_CUDA.search(dependency.build)
    chooser = next((named[name] for name in CONDA_CUDA if name in named), None)
    if stated:
        toolkit = Version.parse(".".join(filter(None, stated.groups())))
        wheels = [wheel for wheel in wheels if wheel.cuda == toolkit]
        return Offer(origin, wheels or [Wheel(version, toolkit)], is_listed=bool(wheels))
    if chooser and (pinned := re.fullmatch(r"==(\d+\.\d+)[\d.*]*", chooser.specifier)):
        toolkit = Version.parse(pinned[1])
        wheels = [wheel for wheel in wheels if _takes_toolkit(wheel, toolkit)]
        if not wheels and is_torch:
            doubt = (
                f"the tables hold no build of it for CUDA {toolkit}, so conda may pick the CPU's"
            )
            return Offer(origin, doubt=doubt, is_listed=False)
        return Offer(origin, wheels or [Wheel(version, toolkit)], is_listed=bool(wheels))
    wheels = [w for w in wheels if chooser is None or allows(chooser.specifier, str(w.cuda))]
    if wheels and (chooser or is_for_cuda):
        return Offer(origin, wheels)
    doubt = "no CUDA is pinned beside it, so conda's solver may pick any build, or the CPU's"
    return Offer(origin, doubt=doubt, is_listed=bool(wheels))


def _conda_sources(dependency: Dependency, *, is_makers: bool) -> set[str]:
    """Return the channels that could supply a package. conda tries them in order."""
    channels = [index.url.rstrip("/").rpartition("/")[2] for index in dependency.indexes]
    if not dependency.name.startswith("pytorch"):
        channels = [channel for channel in channels if channel != "pytorch"]
    known = [_CHANNELS[channel] for channel in channels if channel in _CHANNELS]
    # Only the makers' builds have names such as `py3.8_cuda12.1_cudnn8.9.2_0`.
    if re.match(r"py\d\.\d+_cuda", dependency.build) or known[:1] == ["conda"]:
        return {"conda"}
    if re.match(r"cuda\d{3}", dependency.build):
        return {"conda-forge"}
    return {"conda"} if is_makers and "conda" in known else set(known)


def _takes_toolkit(wheel: Wheel, toolkit: Version) -> bool:
    """conda-forge's builds for CUDA 11.2 or later take any later toolkit of the same major."""
    is_open = "conda-forge" in wheel.sources and wheel.cuda >= Version.parse("11.2")
    is_later = wheel.cuda.major == toolkit.major and wheel.cuda <= toolkit
    return wheel.cuda == toolkit or (is_open and is_later)
