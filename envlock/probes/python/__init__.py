"""The target Python, its packages, and where they came from."""

from __future__ import annotations

import os
import re

from envlock.model.facts import python as facts
from envlock.model.readings import ALL_PACKAGES, PACKAGE_SOURCES
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version
from envlock.probes.context import ProbeContext
from envlock.probes.python import conda, origins
from envlock.probes.target import Target, find_target, read_head


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    readings = snapshot.facts
    if (target := find_target(context)) is None:
        readings[facts.PYTHON_VERSION] = None
        readings.complete |= {ALL_PACKAGES, PACKAGE_SOURCES}
        return
    readings[facts.PYTHON_PATH] = str(target.python)
    if not (target.version or target.fault):
        readings[facts.PYTHON_VERSION] = Unknown(f"{target.python} does not state its version")
        return
    readings[facts.PYTHON_VERSION] = target.version or Unknown(f"{target.python} is broken")
    readings[facts.PYTHON_PREFIX] = str(target.prefix)
    readings[facts.PYTHON_KIND] = target.kind
    readings[facts.PYTHON_INSTALLER] = _installer(target)
    readings[facts.PYTHON_FAULT] = target.fault or None
    if target.fault:
        readings[facts.PYTHON_WANTED] = target.wanted or None
        return
    own = context.request.root.absolute() / ".venv"
    unused = os.access(own / "pyvenv.cfg", os.F_OK) and own.resolve() != target.prefix.resolve()
    readings[facts.PYTHON_UNUSED_VENV] = str(own) if unused else None

    versions = {name: distribution.version for name, distribution in target.distributions.items()}
    found = origins.of_distributions(target, context.request.root)
    if target.kind == "conda":
        conda.add_packages(target, versions, found)
    for name, version in versions.items():
        readings[facts.package(name)] = _version(version)
    snapshot.package_sources += found.values()
    readings.complete |= {ALL_PACKAGES, PACKAGE_SOURCES}
    # What the matrix asks about is stated, so that a report shows that it is absent.
    for name in context.request.facts:
        if name.startswith("package."):
            readings.values.setdefault(name, None)


def _version(text: str) -> Version | Unknown:
    try:
        # Old installers wrote a local tag's `+` as `_` in the folder's name.
        return Version.parse(re.sub(r"_(?=cu\d|cpu|rocm)", "+", text))
    except ValueError as error:
        return Unknown(str(error))


def _installer(target: Target) -> str:
    if target.kind == "conda":
        return conda.manager(target)
    if target.fault and target.kind == "venv":
        made_by_uv = re.search(r"^uv *=", read_head(target.prefix / "pyvenv.cfg"), re.MULTILINE)
        return "uv" if made_by_uv else "pip"
    return "pip" if "pip" in target.distributions or target.kind == "system" else "uv"
