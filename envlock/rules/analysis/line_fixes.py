"""These functions word the fix for an error line, from its details and the rest of the text.

A signature names one with `fix_by`. Each returns nothing where it knows no better than that.
"""

import re
import sys
from collections.abc import Callable

from envlock.knowledge import features
from envlock.knowledge.modules import NOT_ON_PYPI, is_well_known, provider_of
from envlock.knowledge.owners import owner_of
from envlock.knowledge.packages import BUILT_AGAINST_TORCH
from envlock.knowledge.signatures import signatures
from envlock.model.facts.frameworks import JAX
from envlock.model.finding_kinds import PACKAGE_CONFLICT
from envlock.model.packages import Installed
from envlock.model.snapshot import ErrorLine, Snapshot
from envlock.model.values import all_of
from envlock.rules.analysis import listed, package_fixes, system_fixes
from envlock.rules.analysis.hardware import is_windows
from envlock.rules.analysis.installer import install, reinstall, upgrade_together
from envlock.rules.analysis.package_fixes import install_fix

_PYTHONS_OWN = re.compile(r"_(?:bz2|ctypes|curses|lzma|sqlite3|ssl|tkinter)|tkinter")
_EXTENSION = re.compile(r"_(?:cuda|cpp|ext|extensions?|C|ops|kernels?)$")


def fix_for(snapshot: Snapshot, line: ErrorLine) -> str:
    signature = signatures()[line.signature]
    better = FIXES[signature.fix_by](snapshot, line) if signature.fix_by else ""
    return better or signature.fix_with(line.details)


def _package(snapshot: Snapshot, module: str) -> Installed:
    """An extension's name is rarely its package's, and PyPI may have a stranger's under it."""
    name = provider_of(module)
    version = listed.version(snapshot, name)
    is_guess = _EXTENSION.search(module) and not (version or is_well_known(name))
    return Installed("" if is_guess else name, str(version or ""))


def _upgrade(snapshot: Snapshot, package: Installed) -> str:
    if package.version:
        return package_fixes.newer(snapshot, package)
    return f"run `{install(snapshot, '--upgrade', package.name)}`"


def _torch_extension(snapshot: Snapshot, line: ErrorLine) -> str:
    package = _package(snapshot, line.details.get("package", ""))
    name = package.name
    if name in ("", "torch"):
        return ""
    if fix := listed.matching(snapshot, name, "torch"):
        return fix
    if name in listed.COMPANIONS:
        both = upgrade_together(snapshot, "torch", name)
        return f"install the two together, from one index: `{both}`"
    if name in NOT_ON_PYPI:
        return f"compile it again here, from {NOT_ON_PYPI[name]}"
    if not (is_well_known(name) or BUILT_AGAINST_TORCH.fullmatch(name) or package.version):
        return ""
    torch = _package(snapshot, "torch")
    which = str(torch) if torch.version else "this torch"
    return package_fixes.build_for(snapshot, Installed(name, ""), which)


def _torch_extension_if_known(snapshot: Snapshot, line: ErrorLine) -> str:
    name = provider_of(line.details.get("package", ""))
    is_known = BUILT_AGAINST_TORCH.fullmatch(name) or name in listed.COMPANIONS
    return _torch_extension(snapshot, line) if is_known else ""


def _numpy_1(snapshot: Snapshot, line: ErrorLine) -> str:
    package = _package(snapshot, line.details.get("package", ""))
    if package.version:
        return package_fixes.for_numpy(snapshot, package)
    newer = f"install a release of {package.name or 'the package'} that is built for NumPy 2"
    return package_fixes.numpy_1_or(snapshot, newer)


def _numpy(snapshot: Snapshot, line: ErrorLine) -> str:
    """A package that is built for a NumPy runs on the later ones of its major version."""
    numpy = listed.version(snapshot, "numpy")
    has_banner = any(
        each.signature.endswith(("numpy-1", "numpy-2")) for each in snapshot.error_lines
    )
    if has_banner or (numpy and numpy.major > 1):
        return _numpy_1(snapshot, line)
    if numpy:
        return install_fix(snapshot, f"numpy>{numpy},<2")
    return f"beside NumPy 2, {install_fix(snapshot, 'numpy<2')}; otherwise upgrade NumPy 1"


def _fresh_copy(snapshot: Snapshot, line: ErrorLine, detail: str = "package") -> str:
    package = _package(snapshot, line.details.get(detail, ""))
    return f"run `{reinstall(snapshot, package.pin)}`" if package.name else ""


def _cxx_runtime(snapshot: Snapshot, line: ErrorLine) -> str:
    if re.search(r"conda|mamba|miniforge|/envs/", line.details.get("library", "")):
        return (
            "run `conda install -c conda-forge libstdcxx-ng`, since that copy is the environment's"
        )
    return package_fixes.NEWER_CXX_RUNTIME


def _library(snapshot: Snapshot, line: ErrorLine) -> str:
    library = line.details.get("library", "")
    if owner := owner_of(library):
        fix = system_fixes.for_owner(snapshot, owner)
        is_for_desktops = line.details.get("package") == "cv2" and owner.kind == "desktop"
        return f"{fix}, or use opencv-python-headless" if is_for_desktops else fix
    if is_windows(snapshot) and not re.match(r"cu|nv|zlibwapi", library):
        return (
            "install Microsoft's Visual C++ Redistributable, and the CUDA and cuDNN that the "
            "package was built for; a DLL that is elsewhere needs its folder on PATH"
        )
    return ""


def _part(snapshot: Snapshot, line: ErrorLine) -> str:
    part = line.details.get("part", "C++ compiler")
    owner = owner_of(part) or owner_of(part.lower())
    return system_fixes.for_owner(snapshot, owner) if owner else ""


def _name(snapshot: Snapshot, line: ErrorLine) -> str:
    asker, owner = (_package(snapshot, line.details.get(part, "")) for part in ("asker", "owner"))
    older = package_fixes.with_name(snapshot, line.details.get("name", ""))
    if not asker.name or asker.name.endswith("-modules"):
        if owner.name in sys.stdlib_module_names:
            return "correct the name, or use the Python that the code was written for"
        if older or owner.name:
            return older or package_fixes.for_name(owner)
        return (
            "correct the name, or install the release of its package that the code was written for"
        )
    update = _upgrade(snapshot, asker)
    if not older and owner.name in sys.stdlib_module_names:
        return f"{update}, or use the Python that it was made for"
    return package_fixes.for_pair(owner, older, update)


def _module(snapshot: Snapshot, line: ErrorLine) -> str:
    module = line.details.get("module", "")
    if _PYTHONS_OWN.fullmatch(module):
        return "this Python was built without it; install its system package, or another Python"
    if _EXTENSION.search(module):
        return "it is a compiled extension; install the package that builds it, against this torch"
    return package_fixes.for_module(snapshot, module) if module else ""


def _version(snapshot: Snapshot, line: ErrorLine) -> str:
    name, wanted = line.details.get("package", ""), line.details.get("wanted", "")
    if name == "python":
        return f"use a Python{' of ' + wanted if wanted else ' that it supports'}"
    if not name or name in NOT_ON_PYPI:
        return package_fixes.for_module(snapshot, name) if name else ""
    if wanted or signatures()[line.signature].finding != PACKAGE_CONFLICT.id:
        return install_fix(snapshot, name + wanted)
    if "found" in line.details:
        return f"install the version of {name} that the line asks for"
    return _upgrade(snapshot, _package(snapshot, name))


def _shared_memory(snapshot: Snapshot, line: ErrorLine) -> str:
    needed = line.details.get("needed", "")
    if not (needed.isascii() and needed.isdigit()):
        return ""
    enough = features.with_shared_memory(int(needed[:18]))
    other = f"; compute capabilities {all_of(enough)} have enough" if enough else ""
    return f"lower the kernel's block sizes or `num_stages`{other}"


def _jax_cuda(snapshot: Snapshot, line: ErrorLine) -> str:
    jax = snapshot.get(JAX.version)
    return install_fix(snapshot, "jax[cuda12]" + (f"=={jax}" if jax else ""))


FIXES: dict[str, Callable[[Snapshot, ErrorLine], str]] = {
    "cxx_runtime": _cxx_runtime,
    "fresh_copy": _fresh_copy,
    "jax_cuda": _jax_cuda,
    "library": _library,
    "module": _module,
    "name": _name,
    "numpy": _numpy,
    "numpy_1": _numpy_1,
    "old_protobuf": lambda snapshot, _: install_fix(snapshot, "protobuf==3.20.*"),
    "own_files": lambda snapshot, line: _fresh_copy(snapshot, line, "owner"),
    "part": _part,
    "shared_memory": _shared_memory,
    "torch_extension": _torch_extension,
    "torch_extension_if_known": _torch_extension_if_known,
    "version": _version,
    "xformers": lambda snapshot, _: listed.matching(snapshot, "xformers", "torch"),
}
