"""These functions word the smallest change that fixes a fault in the installed packages."""

import re

from envlock.knowledge.modules import NOT_ON_PYPI, last_with, provider_of, python_change
from envlock.knowledge.packages import BUILDS_WITH_TORCH, companion_release
from envlock.model.binaries import LIBRARY_PATH
from envlock.model.facts import python as python_facts
from envlock.model.facts.env import env
from envlock.model.facts.frameworks import TORCH
from envlock.model.facts.python import PYTHON_VERSION
from envlock.model.packages import Installed, MissingImport, PackageFault
from envlock.model.pep440 import allows
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version, all_of
from envlock.rules.analysis.installer import (
    install,
    left_behind,
    reinstall,
    shell_join,
    uninstall,
)
from envlock.rules.analysis.manifest_fixes import comes_back, managed

_FIRST_PYTHON_WITHOUT_NUMPY_1 = Version.parse("3.13")
NEWER_CXX_RUNTIME = (
    "install a newer libstdc++, such as conda-forge's `libstdcxx-ng`, or load a newer GCC"
)
ANOTHER_NAME = "give that file another name"
GPU_VARIANT = re.compile(r"-(gpu|rocm|cuda\d*x?|cu\d+)$")


def install_fix(snapshot: Snapshot, *requirements: str) -> str:
    return f"run `{install(snapshot, *requirements)}`{left_behind(snapshot, *requirements)}"


def fresh_copy(snapshot: Snapshot, package: Installed) -> str:
    if not package.version:
        return f"build {package.name} again, with this Python and its packages"
    return f"run `{reinstall(snapshot, package.pin)}`"


def newer(snapshot: Snapshot, package: Installed) -> str:
    return install_fix(snapshot, f"{package.name}>{package.version.partition('+')[0]}")


def numpy_1_or(snapshot: Snapshot, for_numpy_2: str) -> str:
    """Offer NumPy 1 ahead of a fix that keeps NumPy 2, where this Python can have it."""
    python = snapshot.get(PYTHON_VERSION)
    if python and python >= _FIRST_PYTHON_WITHOUT_NUMPY_1:
        return for_numpy_2
    return f"{install_fix(snapshot, 'numpy<2')}; or, to keep NumPy 2, {for_numpy_2}"


def _for_numpy_2(snapshot: Snapshot, built: Installed) -> str:
    """Ask for the first later release that takes this NumPy, if the table of releases has one."""
    from envlock.knowledge.releases import releases

    numpy = snapshot.get(python_facts.package("numpy"))
    up_to_own = f"<={built.version.partition('+')[0]}"
    for release in releases(built.name) if numpy and numpy.major > 1 else ():
        takes_numpy = allows(release.numpy, str(numpy))
        if release.is_offered and takes_numpy and not allows(up_to_own, release.version):
            return install_fix(snapshot, f"{built.name}>={release.version}")
    return newer(snapshot, built)


def for_numpy(snapshot: Snapshot, package: Installed, held_by: tuple[str, ...] = ()) -> str:
    rebuild = _for_numpy_2(snapshot, package) if package.version else "build it again"
    if held_by:
        return f"{rebuild}; {all_of(held_by)} would not take NumPy 1"
    return numpy_1_or(snapshot, rebuild)


def for_framework(snapshot: Snapshot, fault: PackageFault) -> str:
    package = fault.package
    if fault.other and (release := companion_release(package.name, fault.other.version)):
        return fresh_copy(snapshot, Installed(package.name, release))
    if not package.version:
        return fresh_copy(snapshot, package)
    fix = build_for(snapshot, package, str(fault.other))
    if fault.wants and "==" in fault.wants:
        return f"{fix}; or, to go back, {install_fix(snapshot, fault.wants)}"
    return fix


def build_for(snapshot: Snapshot, package: Installed, framework: str) -> str:
    """Say how to get an extension that is compiled against the installed framework."""
    flags = ["--no-cache-dir", "--no-build-isolation", "--no-binary", package.name]
    build = reinstall(snapshot, *flags, package.pin)
    return f"install its build for {framework}, or compile it here with `{build}`"


def for_runtime(snapshot: Snapshot, fault: PackageFault) -> str:
    if fault.lacks[0].startswith("GLIBC_"):
        copy = fresh_copy(snapshot, fault.package)
        return f"{copy}, which gets a build for this glibc; or use a container with a newer system"
    folder = fault.library.rpartition("/")[0]
    if folder in (snapshot.get(env(LIBRARY_PATH)) or "").split(":"):
        return f"take {folder} out of {LIBRARY_PATH}, or put a newer libstdc++ ahead of it"
    return NEWER_CXX_RUNTIME


def for_library(snapshot: Snapshot, package: Installed | None, libraries: tuple[str, ...]) -> str:
    """OpenCV's usual wheel needs a desktop's libraries, which servers and containers lack."""
    if package and re.fullmatch(r"opencv-(contrib-)?python", package.name):
        headless = reinstall(snapshot, f"{package.name}-headless=={package.version}")
        return _without(snapshot, package, headless)
    names = all_of(libraries) or "the library"
    return f"install the system's package with {names}, or add its folder to {LIBRARY_PATH}"


def for_overlap(snapshot: Snapshot, pair: tuple[Installed, Installed]) -> str:
    """Removing either package takes the other's files too, so the one that stays is reinstalled."""
    cuda = snapshot.get(TORCH.cuda)

    def merit(package: Installed) -> tuple[bool, ...]:
        name = package.name
        is_torchs = bool(cuda and name.endswith(f"-cu{cuda.major}"))
        is_gpu = bool(GPU_VARIANT.search(name)) and not re.search(r"-cu\d+$", name)
        is_plain = name.startswith("nvidia-") and not GPU_VARIANT.search(name)
        return is_torchs, is_gpu or is_plain, "contrib" in name, "headless" in name

    other, kept = sorted(pair, key=merit)
    fix = _without(snapshot, other, reinstall(snapshot, kept.pin))
    return f"keep one of them; for {kept.name}, {fix}"


def _without(snapshot: Snapshot, package: Installed, command: str) -> str:
    """Say how to remove a package before a command."""
    if first := comes_back(snapshot, package.name):
        return f"{first}, then run `{command}`"
    removal = uninstall(snapshot, package.name)
    return f"run `{command if command.startswith(removal) else f'{removal} && {command}'}`"


def for_module(snapshot: Snapshot, module: str) -> str:
    """Say how to get a module that no installed package provides."""
    top, package = module.partition(".")[0], provider_of(module)
    if fix := with_name(snapshot, top):
        return fix
    if top != "distutils" and (change := python_change(top)):
        return f"Python {change[1]} {change[0]} it; use a Python that has it, or do without it"
    if top in NOT_ON_PYPI:
        return f"install it from {NOT_ON_PYPI[top]}; PyPI does not have it"
    flags = ["--no-build-isolation"] if package in BUILDS_WITH_TORCH else []
    return f"if it comes from the package {package}, {install_fix(snapshot, *flags, package)}"


def with_name(snapshot: Snapshot, name: str) -> str:
    """Say how to get the releases that still have a module or a name, if the tables know them."""
    requirement = last_with(name, snapshot.get(PYTHON_VERSION))
    moves_torch = ", with its older torch" if requirement.startswith("torchvision") else ""
    return install_fix(snapshot, requirement) + moves_torch if requirement else ""


def for_import(snapshot: Snapshot, missing: MissingImport) -> str:
    package = missing.package
    if missing.declared and not (package or missing.is_own or missing.lies_in):
        return _as_declared(snapshot, missing)
    if missing.requirement:
        return install_fix(snapshot, missing.requirement)
    if missing.module.startswith(".") and missing.lies_in:
        return "start the script with `python -m`, from the folder above its package"
    if missing.lies_in:
        export = f"export PYTHONPATH={shell_join([missing.lies_in])}"
        return f"start the script with `python -m`, or run `{export}`"
    if missing.is_own:
        hides = f"; the project's module hides {package}, so it may need another name"
        return "correct the import, or restore or build that part" + (hides if package else "")
    if package and missing.doubt == "part":
        return with_name(snapshot, missing.module) or for_name(package)
    if package:
        again = fresh_copy(snapshot, package)
        return f"{package} is installed without it; restore its folder, or {again}"
    return for_module(snapshot, missing.module)


def _as_declared(snapshot: Snapshot, missing: MissingImport) -> str:
    """The whole file is installed, since its other pins keep the installer from moving those."""
    if provider_of(missing.module) in BUILDS_WITH_TORCH:
        return install_fix(snapshot, "--no-build-isolation", missing.declared)
    if missing.listed_in and not managed(snapshot):
        return f"run `{install(snapshot, '-r', missing.listed_in)}`, which lists {missing.declared}"
    return install_fix(snapshot, missing.declared)


def for_pair(provider: Installed, older: str, update: str) -> str:
    """Offer an older provider of a name, if one is known, and an update of what asks for it."""
    if older:
        return f"{older}; or, to keep {provider}, {update}"
    name = provider.name or "the other package"
    return f"{update}, or install the release of {name} that it was made for"


def for_name(package: Installed) -> str:
    return f"correct the import, or install the release of {package.name} that it was written for"
