"""Addresses lose their credentials here, and tell which index, channel or file they name."""

import re
from typing import Literal
from urllib.parse import unquote

from envlock.model import privacy
from envlock.model.declared import Index, Line

PYPI = Index("", "only")
"""This ties a package of a draft to PyPI, so that the common indexes do not serve it."""
_ADDRESS = re.compile(r"""[A-Za-z]{1,10}://[^\s"'`]+""")
_PYPI = re.compile(r"https?://(pypi\.org|pypi\.python\.org|files\.pythonhosted\.org)(/|$)")
_DEFAULTS = ("pkgs/main", "pkgs/r", "pkgs/free", "pkgs/msys2", "main")
_SUBFOLDER = re.compile(r"/(noarch|(linux|osx|win)-\w+)$")


def without_credentials(text: str) -> str:
    if "://" not in text:
        return text
    return _ADDRESS.sub(lambda address: privacy.without_credentials(address[0]), text)


def indexes(url: str, kind: Literal["only", "extra", "links"], line: Line) -> tuple[Index, ...]:
    """Return the index at an address, or none for PyPI, which is where installers go anyway."""
    url = without_credentials(url)
    return (Index(url, kind, line),) if url and not _PYPI.match(url) else ()


def channel(name: str, line: Line) -> Index:
    """Return a conda channel by its plain name, which for an address is the end of its path."""
    name = _SUBFOLDER.sub("", without_credentials(name).strip().rstrip("/"))
    if "://" in name:
        path = name.partition("://")[2].partition("/")[2]
        found = re.search(r"(?:^|/)(pkgs/\w+|[^/]+/label/[^/]+|[^/]+)$", path)
        name = found[1] if found else name
    return Index("defaults" if name in _DEFAULTS else name, "channel", line)


def file_name(address: str) -> str:
    path = address.partition("#")[0].partition("?")[0].replace("\\", "/")
    return unquote(path.rstrip("/").rpartition("/")[2])
