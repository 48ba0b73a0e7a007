"""Write knowledge/releases.csv from the files and the metadata that PyPI holds.

Usage: python -m scripts.write_releases
"""

import re
from functools import cache
from itertools import groupby

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from scripts import corrections, pypi
from scripts.table_files import write_table

PACKAGES = """jax jax-cuda12-plugin jax-cuda13-plugin jaxlib numpy sglang tensorflow tensorflow-cpu
    tensorflow-gpu tensorflow-text tf-keras torch torchaudio torchcodec torchdata torchtext
    torchvision triton vllm xformers""".split()  # noqa: SIM905
_LINUX = {
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "extra": "",
}


def rows_of(package):
    """Return a package's rows, with the oldest release first."""
    rows = {
        Version(version): _unlisted_row(known, Version(version))
        for known in corrections.UNLISTED
        if known.package == package
        for version in known.versions.split()
    }
    rows |= {version: listed_row(package, version) for version in pypi.files_by_release(package)}
    return [rows[version] for version in sorted(rows)]


def listed_row(package, version):
    """Return the row for one release on PyPI."""
    files = pypi.files_by_release(package)[version]
    is_yanked = all(file.is_yanked for file in files)
    files = [file for file in files if is_yanked or not file.is_yanked]
    pythons = {platform: _pythons(files, platform) for platform in pypi.PLATFORMS}
    oldest = next((found[0] for found in pythons.values() if found), _all_pythons()[-1])
    lines = _requirements(package, version, files)
    needs = _needs(lines, oldest)
    spans = {platform: _spans(found) for platform, found in pythons.items()}
    marks = ["source"] if any(not file.tags for file in files) else []
    if is_yanked:
        marks.append("yanked")
    row = _row(package, version, spans, needs, marks, "package-metadata")
    return row | {"cuda_extras": _cuda_extras(lines) if package == "jax" else ""}


def _cuda_extras(lines):
    """List JAX's extras that bring a CUDA build, as `cuda12=12`; `+` marks one that PyPI lacks."""
    extras = {}
    for line in lines:
        build = re.match(r"jaxlib[^;]*(\+)cuda(1\d)|jax[-_]cuda(1\d)[-_]plugin", line)
        if build and (extra := re.search(r"""extra *== *["']([\w-]+)""", line)):
            extras[canonicalize_name(extra[1])] = f"{build[2] or build[3]}{build[1] or ''}"
    return " ".join(f"{name}={cuda}" for name, cuda in sorted(extras.items()))


def _unlisted_row(known, version):
    return _row(known.package, version, known.pythons, {}, ["unlisted"], known.source)


def _row(package, version, pythons, needs, marks, source):
    sources = [source]
    for fix in corrections.CORRECTIONS:
        applies = fix.package == package and version in SpecifierSet(fix.releases)
        if applies and _narrow(needs, Requirement(fix.requirement)):
            sources.append(fix.source)
    return {
        "package": package,
        "version": str(version),
        **{platform: pythons.get(platform, "") for platform in pypi.PLATFORMS},
        "requires": " ".join(f"{name}{needs[name]}" for name in sorted(needs) if name != "numpy"),
        "numpy": str(needs.get("numpy", "")),
        "cuda_extras": "",
        "marks": " ".join(marks),
        "source": " ".join(sources),
    }


def _requirements(package, version, files):
    """Return the requirements of a release's wheel, for Linux if it has one, or of its source."""
    archive = next((file for file in files if file.name.endswith(".tar.gz")), None)
    wheel = next(filter(None, (pypi.wheel_for(files, name) for name in pypi.PLATFORMS)), None)
    if package == "numpy" or not (wheel or archive):
        return []
    lines = pypi.requirements(wheel or archive)
    names_jaxlib = any(line.startswith("jaxlib") and ";" not in line for line in lines)
    if package == "jax" and archive and not names_jaxlib:
        return [*lines, corrections.jaxlib_that_jax_accepts(version, archive)]
    return lines


def _needs(lines, python):
    """Return what a release requires of the table's packages on Linux, with its oldest Python."""
    environment = _LINUX | {"python_version": python, "python_full_version": f"{python}.0"}
    needs = {}
    for line in lines:
        if canonicalize_name(re.match(r"[\w.-]*", line)[0]) not in PACKAGES:
            continue
        need = Requirement(line)
        if need.marker is None or need.marker.evaluate(environment):
            name = canonicalize_name(need.name)
            needs[name] = needs.get(name, SpecifierSet()) & need.specifier
    return needs


def _narrow(needs, fix):
    """Add a requirement, and tell whether the metadata lacked it."""
    stated = needs.get(fix.name, SpecifierSet())
    if fix.name == "numpy" and not any(stated.contains(version) for version in ("2.0", "2.99")):
        return False
    is_pin = str(fix.specifier).startswith("==")
    needs[fix.name] = fix.specifier if is_pin else stated & fix.specifier
    return True


def _pythons(files, platform):
    return [
        python
        for python in _all_pythons()
        if any(
            _serves(tag, python) and SpecifierSet(file.requires_python).contains(f"{python}.99")
            for file in files
            for tag in file.tags_on(platform)
        )
    ]


def _serves(tag, python):
    """Tell whether a wheel's tag fits a CPython that is not free-threaded."""
    major, minor = python.split(".")
    kind, tag_major, tag_minor = tag.interpreter[:2], tag.interpreter[2:3], tag.interpreter[3:]
    if kind not in ("cp", "py") or tag_major != major or tag.abi.endswith("t"):
        return False
    is_open_ended = kind == "py" or tag.abi == "abi3"
    return int(tag_minor or 0) <= int(minor) if is_open_ended else tag_minor == minor


@cache
def _all_pythons():
    """List the Pythons from 2.7 to the newest that any of the packages names in a wheel's tag."""
    newest = max(
        int(tag.interpreter.removeprefix("cp3"))
        for package in PACKAGES
        for files in pypi.files_by_release(package).values()
        for file in files
        for tag in file.tags
        if tag.interpreter.startswith("cp3")
    )
    return ["2.7", *(f"3.{minor}" for minor in range(3, newest + 1))]


def _spans(pythons):
    """Shorten a list of Pythons, as in `2.7 3.5-3.7`."""

    def run_of(pair):
        position, python = pair
        return python[0], int(python[2:]) - position

    runs = [[python for _, python in run] for _, run in groupby(enumerate(pythons), run_of)]
    return " ".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


if __name__ == "__main__":
    write_table("releases", [row for package in PACKAGES for row in rows_of(package)])
