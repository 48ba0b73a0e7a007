"""Write knowledge/wheels.csv from the GPU code in the frameworks' wheels on PyPI.

Usage: python -m scripts.write_wheels

A first run fetches the main library of several hundred wheels, one at a time.

A row gives what the framework's own kernels hold, so `envlock inspect` can list more. For PyTorch
that is the list in its build's header; for the others, the commonest set among the source files.
JAX compiles most kernels as it runs, and its rows give those that come compiled.
"""

import re
from itertools import groupby

from packaging.specifiers import SpecifierSet

from envlock.formats.gpu_code import ordered
from scripts import pypi
from scripts.table_files import write_table
from scripts.wheel_contents import contents

LINUX, ARM, WINDOWS = "linux-x86_64", "linux-aarch64", "windows-x86_64"
PACKAGES = (
    ("jax", "jax-cuda12-pjrt", "", (LINUX, ARM)),
    ("jax", "jax-cuda13-pjrt", "", (LINUX, ARM)),
    ("tensorflow", "tensorflow-gpu", ">=1,<2.1", (LINUX, WINDOWS)),
    ("tensorflow", "tensorflow", ">=2.1", (LINUX,)),
    ("tensorflow", "tensorflow", ">=2.1,<2.11", (WINDOWS,)),
    ("torch", "torch", "", (LINUX, ARM, WINDOWS)),
)
"""Each framework's GPU code is in these releases of this package, on these platforms."""
_JAX_BOUND_TO_ITS_MACHINE_CODE = SpecifierSet("<=0.4.30")
"""Their PTX is of no use on a GPU after Hopper: XLA writes `sm_90a` there, which ptxas refuses."""
_STATED_CUDA = r"""(?mx) (?:
      ^cuda \b [^=\n]* = \s* '                   # torch/version.py
    | \b cuda_version (?:_number)? ['"]? \s* [,:=] \s* '  # TensorFlow's build_info.py
    | TF_CUDA_VERSION \s+ "
) (\d+\.\d+)"""


def rows_of(framework, package, releases, platform):
    """Return a row for each run of releases whose wheels hold the same GPU code."""
    builds = {
        version: build_in(package, version, platform)
        for version, files in pypi.files_by_release(package).items()
        if version in SpecifierSet(releases) and pypi.wheel_for(files, platform)
    }
    rows = []
    for build, run in groupby(builds, builds.get):
        if build:
            span = _span(list(run), list(builds))
            start = {"framework": framework, "releases": span, "platform": platform}
            rows.append(start | build)
    return rows


def build_in(package, version, platform):
    """Return the cells that describe one release's wheel, or None if it is a CPU build."""
    wheel = pypi.wheel_for(pypi.files_by_release(package)[version], platform)
    found = contents(wheel)
    if not found["units"]:
        return None
    archs = _torch_archs(found) if package == "torch" else _commonest(found["units"])
    stated = re.search(_STATED_CUDA, found["settings"])
    cuda, cudnn, source = stated[1] if stated else found["toolkit"], "", "pypi-wheel"
    if package == "torch":
        compiled = re.search(r'"CUDNN_VERSION", "([\d.]+)"', found["settings"])
        cudnn = _required_cudnn(wheel) or (compiled[1] if compiled else "")
    elif plugin := re.fullmatch(r"(jax-cuda(\d+))-pjrt", package):
        files = pypi.files_by_release(f"{plugin[1]}-plugin")[version]
        cuda, cudnn = plugin[2], _required_cudnn(pypi.wheel_for(files, LINUX))
        if version in _JAX_BOUND_TO_ITS_MACHINE_CODE:
            archs, source = ordered(archs, "sm_"), f"{source} reports"
    sass, ptx = (_numbers(archs, prefix) for prefix in ("sm_", "compute_"))
    return {"cuda": cuda, "sass": sass, "ptx": ptx or "none", "cudnn": cudnn, "source": source}


def _torch_archs(found):
    """Return what torch's own kernels hold. Those of libraries linked in can outnumber them."""
    flags = re.search(r"NVCC_FLAGS_EXTRA .*", found["settings"])
    listed = ordered(re.findall(r"code=(\w+)", flags[0])) if flags else ()
    if not listed:
        # Release 1.0 states no list, and only its own kernels come with PTX.
        return _commonest({unit: n for unit, n in found["units"].items() if "compute_" in unit})
    if " ".join(listed) not in found["units"]:
        raise ValueError(f"no source file was built for exactly {listed}")
    return listed


def _commonest(units):
    return max(units, key=units.get).split()


def _numbers(archs, prefix):
    return " ".join(name.removeprefix(prefix) for name in ordered(archs, prefix))


def _required_cudnn(wheel):
    """Return the cuDNN that a wheel asks pip for, or the lowest, to three places."""
    lines = "\n".join(pypi.requirements(wheel))
    found = re.search(r"(?m)^nvidia[-_]cudnn[^;\n]*?[=>~]=(\d+(\.\d+){1,2})", lines)
    return found[1] if found else ""


def _span(run, versions):
    """Name a run of releases. An end that takes in its whole minor release goes by that alone."""
    first, last = run[0], run[-1]
    split_minors = {version.release[:2] for version in versions if version not in run}
    ends = [
        end.base_version if end.release[:2] in split_minors or not end.major else _minor(end)
        for end in (first, last)
    ]
    return "-".join(dict.fromkeys(ends))


def _minor(version):
    return f"{version.major}.{version.minor}"


def main():
    rows = [
        row
        for framework, package, releases, platforms in PACKAGES
        for platform in platforms
        for row in rows_of(framework, package, releases, platform)
    ]
    write_table("wheels", rows)


if __name__ == "__main__":
    main()
