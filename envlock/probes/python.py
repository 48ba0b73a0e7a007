"""The Python probe records the target Python, its packages, and where they came from."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from envlock.model.facts import python as facts
from envlock.model.facts.python import package_name
from envlock.model.installs import PackageSource
from envlock.model.privacy import without_credentials
from envlock.model.readings import ALL_PACKAGES, PACKAGE_SOURCES
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, Version
from envlock.probes.context import ProbeContext
from envlock.probes.target import Target, find_target, read_head

_CHANNEL = re.compile(rb'"channel": *"([^"]*)"')
_PUBLIC = re.compile(r"https://(conda\.anaconda\.org|repo\.anaconda\.com)/")
_PLATFORM = re.compile(r"/(noarch|(linux|osx|win)-\w+)/?$")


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
    sources = _direct_sources(target, context.request.root)
    if target.kind == "conda":
        _add_conda_packages(target, versions, sources)
    for name, version in versions.items():
        readings[facts.package(name)] = _version(version)
    snapshot.package_sources += sources.values()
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
        return _conda_manager(target)
    if target.fault and target.kind == "venv":
        made_by_uv = re.search(r"^uv *=", read_head(target.prefix / "pyvenv.cfg"), re.MULTILINE)
        return "uv" if made_by_uv else "pip"
    return "pip" if "pip" in target.distributions or target.kind == "system" else "uv"


def _direct_sources(target: Target, project: Path) -> dict[str, PackageSource]:
    """Read the sources of packages that came from no index, in `direct_url.json` (PEP 610)."""
    found = {}
    for name, distribution in target.distributions.items():
        record = f"{distribution.info}{os.sep}direct_url.json"
        if os.access(record, os.F_OK):
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                found[name] = _direct_source(name, json.loads(read_head(Path(record))), project)
    return found


def _direct_source(name: str, record: dict[str, Any], project: Path) -> PackageSource:
    address, inside = without_credentials(record["url"]), str(record.get("subdirectory") or "")
    if (vcs := record.get("vcs_info")) and vcs["vcs"] == "git":
        return PackageSource(name, "git", address, str(vcs["commit_id"]), subdirectory=inside)
    if not address.startswith("file:"):
        return PackageSource(name, "url", address, subdirectory=inside)
    path = Path(re.sub(r"^file:(//(localhost)?)?(/(?=\w:))?", "", unquote(address)), inside)
    for root in (project.absolute(), project.resolve()):
        if path.is_relative_to(root):
            path = path.relative_to(root)
    editable = record.get("dir_info", {}).get("editable")
    return PackageSource(name, "editable" if editable else "path", path.as_posix())


def _add_conda_packages(
    target: Target, versions: dict[str, str], sources: dict[str, PackageSource]
) -> None:
    """Add conda's packages. Where pip has replaced one that conda still lists, pip's wins."""
    installed = {package.info.name: name for name, package in target.distributions.items()}
    for record in sorted((target.prefix / "conda-meta").glob("*-*-*.json")):
        spelt, version, build = record.stem.rsplit("-", 2)
        name = package_name(spelt)
        channel, provided = _read_conda_record(record)
        kept = [installed[folder] for folder in provided if folder in installed]
        if provided and not kept:
            continue
        if name in kept or name not in versions:
            versions[name] = version
            kept.append(name)
        for package in kept:
            own_name = "" if package == spelt else spelt
            sources[package] = PackageSource(package, "conda", channel, build, own_name)


def _conda_manager(target: Target) -> str:
    history = read_head(target.prefix / "conda-meta" / "history")
    found = re.search(r"^# cmd: \S*?(micromamba|mamba)(\.exe)? ", history, re.MULTILINE)
    return found[1] if found else "conda"


def _read_conda_record(record: Path) -> tuple[str, set[str]]:
    """Read a package's channel and Python distributions. Parsing the JSON would be slower."""
    try:
        text = record.read_bytes()
    except OSError:
        return "", set()
    channel = found[1].decode(errors="replace") if (found := _CHANNEL.search(text)) else ""
    channel = _PLATFORM.sub("", _PUBLIC.sub("", without_credentials(channel)))
    folders = re.findall(rb'site-packages/([^/"]+\.(?:dist|egg)-info)[/"]', text)
    return channel, {folder.decode(errors="replace") for folder in folders}
