"""The scripts that write tables list PyPI's files here, and read wheels without fetching them.

What is read is kept in `ENVLOCK_TABLES_CACHE`, or else in `~/.cache/envlock-tables`.
"""

import io
import json
import os
import re
import tarfile
import tempfile
from collections import defaultdict
from contextlib import suppress
from email.parser import HeaderParser
from functools import cache
from importlib.metadata import Distribution
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

import requests
from packaging.utils import InvalidSdistFilename, parse_sdist_filename, parse_wheel_filename
from remotezip import RemoteZip

INDEX = "https://pypi.org/simple"
PLATFORMS = {
    "linux-x86_64": ("manylinux", "x86_64"),
    "linux-aarch64": ("manylinux", "aarch64"),
    "windows-x86_64": ("win", "amd64"),
    "macos-aarch64": ("macosx", ("arm64", "universal2")),
    "macos-x86_64": ("macosx", ("x86_64", "intel", "universal2")),
}
"""A wheel's tag for each platform starts and ends like this."""
_TIMEOUT = 300
_SESSION = requests.Session()


class File(NamedTuple):
    """A file is a wheel or, without tags, a source archive."""

    name: str
    url: str
    size: int
    requires_python: str
    is_yanked: bool
    tags: frozenset

    def tags_on(self, platform):
        start, end = PLATFORMS[platform]
        return [
            tag
            for tag in self.tags
            if tag.platform == "any"
            or (tag.platform.startswith(start) and tag.platform.endswith(end))
        ]


@cache
def files_by_release(package):
    """Return the files of each final release of a package, with the oldest release first."""
    address = f"{INDEX}/{package}/"
    accept = {"Accept": "application/vnd.pypi.simple.v1+json"}
    reply = _SESSION.get(address, headers=accept, timeout=_TIMEOUT)
    reply.raise_for_status()
    found = defaultdict(list)
    for entry in reply.json()["files"]:
        name, url = entry["filename"], urljoin(address, entry["url"])
        with suppress(InvalidSdistFilename):
            version, tags = _parse(name)
            python, is_yanked = entry.get("requires-python") or "", bool(entry.get("yanked"))
            if not version.is_prerelease:
                found[version].append(File(name, url, entry["size"], python, is_yanked, tags))
    return dict(sorted(found.items()))


def wheel_for(files, platform):
    """Return the platform's wheel for the newest Python, or None."""
    wheels = [file for file in files if file.tags_on(platform)]

    def age(file):
        python = max((t.interpreter[2:3], int(t.interpreter[3:] or 0)) for t in file.tags)
        return not file.is_yanked, python, file.name

    return max(wheels, key=age, default=None)


def open_wheel(file):
    return RemoteZip(file.url, session=_SESSION, timeout=_TIMEOUT)


def requirements(file):
    """Return the `Requires-Dist` lines of a wheel or a source archive."""

    def from_wheel():
        with open_wheel(file) as wheel:
            names = [name for name in wheel.namelist() if name.endswith(".dist-info/METADATA")]
            text = wheel.read(min(names, key=len)).decode(errors="replace")
        return HeaderParser().parsestr(text).get_all("Requires-Dist", [])

    def from_source():
        with tempfile.TemporaryDirectory() as folder:
            texts = source_texts(file, r"[^/]+/[^/]+\.egg-info/(PKG-INFO|requires\.txt)")
            for name, text in texts.items():
                Path(folder, Path(name).name).write_text(text, encoding="utf-8")
            return (texts and Distribution.at(folder).requires) or []

    return remembered("requirements", file, from_wheel if file.tags else from_source)


def source_texts(file, pattern):
    """Return the text of each member of a source archive whose name matches a pattern."""
    reply = _SESSION.get(file.url, timeout=_TIMEOUT)
    reply.raise_for_status()
    with tarfile.open(fileobj=io.BytesIO(reply.content)) as archive:
        return {
            member.name: archive.extractfile(member).read().decode(errors="replace")
            for member in archive
            if re.fullmatch(pattern, member.name)
        }


def remembered(kind, file, read):
    """Return what `read` gives for a file. A file on PyPI never changes, so the answer is kept."""
    root = os.environ.get("ENVLOCK_TABLES_CACHE") or Path.home() / ".cache/envlock-tables"
    path = Path(root, kind, f"{file.name}.json")
    if not path.exists():
        text = json.dumps(read())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return json.loads(path.read_text())


def _parse(name):
    if name.endswith(".whl"):
        _, version, _, tags = parse_wheel_filename(name)
        return version, tags
    return parse_sdist_filename(name)[1], frozenset()
