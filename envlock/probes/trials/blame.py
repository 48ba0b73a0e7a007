"""An exception's frames and fields name the package that raised it, and the one it is about."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from envlock.model.facts.python import package_name
from envlock.model.packages import Installed
from envlock.model.trials import Trial
from envlock.probes.packages.inventory import Inventory, Package

_NAME_ERROR = re.compile(r"(?:cannot import name|has no attribute) '(\w+)'|`np\.(\w+)` was removed")
_MODULE = re.compile(r"^(?:partially initialized )?module '([\w.]+)'")
_COMPILED = re.compile(r"(/\S+\.so[.\d]*): ")


def blamed(
    inventory: Inventory, first: list[str], trial: Trial, causes: list[dict[str, Any]]
) -> Trial:
    """Complete a failed trial. `causes` starts with the exception that tells most.

    The project's own modules lie in the `first` folders.
    """
    cause, message = causes[0], causes[0]["message"]
    files = [file for found in reversed(causes) for file in found["files"]]
    frames = list(filter(None, map(inventory.owner, files)))
    module = cause["module"] or "".join(_MODULE.findall(message))
    lacks = module if cause["type"] == "ModuleNotFoundError" else ""
    if module and (named := _NAME_ERROR.search(message)):
        lacks = f"{module}.{named[1] or named[2]}"
    path = cause["path"] or "".join(_COMPILED.findall(message)[:1])
    asked = path, cause["lacking_file"]
    own = [file for file in (*files, *asked) if _is_in(first, file) and not inventory.owner(file)]
    if own and (frames or own[-1] in asked):
        return replace(
            trial, raised_by=_installed(frames[-1] if frames else None), hidden_by=own[0]
        )
    about = inventory.owner(path) or _provider(inventory, module, lacks)
    if about is None and not lacks:
        about = _mentioned(inventory, message, frames)
    # Where a package refuses what another asks of it, the one that asked is the one outside.
    outside = [package for package in frames if package is not (about or frames[-1])]
    is_own_fault = lacks and about and not (outside or _is_asked(trial, lacks))
    raised_by = outside[-1] if outside else about if is_own_fault else None
    if about is None and frames:
        about, raised_by = (None, frames[-1]) if lacks else (frames[-1], raised_by)
    if about and lacks and lacks == module and about.lists(module):
        trial = replace(trial, is_gone=True)
    return replace(trial, raised_by=_installed(raised_by), about=_installed(about), lacks=lacks)


def _provider(inventory: Inventory, module: str, lacks: str) -> Package | None:
    """Return the package that a module would be in, unless the whole of it is missing."""
    providers = inventory.providers.get(module.partition(".")[0], [])
    return providers[0] if len(providers) == 1 and (lacks != module or "." in module) else None


def _mentioned(inventory: Inventory, message: str, frames: list[Package]) -> Package | None:
    """Return a package that the message names, and that the one which raised it requires."""
    required = package_name(" ".join(frames[-1].requirements)) if frames else ""
    for word in map(package_name, re.findall(r"[A-Za-z][\w-]+", message)):
        package = inventory.packages.get(word)
        if package and package not in frames and re.search(rf"(^| ){word}\b", required):
            return package
    return None


def _is_in(folders: list[str], file: str) -> bool:
    """Say whether a file is a top-level module in one of these folders."""
    return file.endswith(".py") and str(Path(file.removesuffix("__init__.py")).parent) in folders


def _is_asked(trial: Trial, lacks: str) -> bool:
    """Say whether the trial's own statement names what is lacking."""
    return lacks.rpartition(".")[2] in re.findall(r"\w+", trial.name)


def _installed(package: Package | None) -> Installed | None:
    return package.installed if package else None
