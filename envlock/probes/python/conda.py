"""A conda environment's packages, from `conda-meta`."""

from __future__ import annotations

import re
from pathlib import Path

from envlock.model.facts.python import package_name
from envlock.model.installs import PackageSource
from envlock.model.privacy import without_credentials
from envlock.probes.target import Target, read_head

_CHANNEL = re.compile(rb'"channel": *"([^"]*)"')
_PUBLIC = re.compile(r"https://(conda\.anaconda\.org|repo\.anaconda\.com)/")
_PLATFORM = re.compile(r"/(noarch|(linux|osx|win)-\w+)/?$")


def add_packages(
    target: Target, versions: dict[str, str], origins: dict[str, PackageSource]
) -> None:
    """Where pip has replaced a package that conda still lists, pip's is the one that runs."""
    installed = {
        distribution.info.name: name for name, distribution in target.distributions.items()
    }
    for record in sorted((target.prefix / "conda-meta").glob("*-*-*.json")):
        spelt, version, build = record.stem.rsplit("-", 2)
        name = package_name(spelt)
        channel, provided = _read(record)
        kept = [installed[folder] for folder in provided if folder in installed]
        if provided and not kept:
            continue
        if name in kept or name not in versions:
            versions[name] = version
            kept.append(name)
        for package in kept:
            own_name = "" if package == spelt else spelt
            origins[package] = PackageSource(package, "conda", channel, build, own_name)


def manager(target: Target) -> str:
    history = read_head(target.prefix / "conda-meta" / "history")
    found = re.search(r"^# cmd: \S*?(micromamba|mamba)(\.exe)? ", history, re.MULTILINE)
    return found[1] if found else "conda"


def _read(record: Path) -> tuple[str, set[str]]:
    """Its channel, and the Python distributions that it installed. Parsing the JSON is slower."""
    try:
        text = record.read_bytes()
    except OSError:
        return "", set()
    channel = found[1].decode(errors="replace") if (found := _CHANNEL.search(text)) else ""
    channel = _PLATFORM.sub("", _PUBLIC.sub("", without_credentials(channel)))
    folders = re.findall(rb'site-packages/([^/"]+\.(?:dist|egg)-info)[/"]', text)
    return channel, {folder.decode(errors="replace") for folder in folders}
