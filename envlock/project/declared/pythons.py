"""The Python that an installer would use is worked out here.

pip uses `.python-version`, or else the machine's Python; uv and Poetry do too, if the project
allows it. conda, pixi and Docker use the one that the files pin.
"""

import re
from functools import lru_cache

from packaging.specifiers import SpecifierSet

from envlock.model.declared import Line
from envlock.project.declared.source import (
    MAX_LENGTH,
    Node,
    Source,
    beside,
    check_size,
    error,
    quoted,
)

_LIKELIEST = sorted(range(5, 20), key=lambda minor: (abs(minor - 12), minor))
_RELEASE = re.compile(r"(?:c?python[@-]?|==)?([23]\.\d{1,2}(?:\.\d{1,2})?)(?![\d.])")


def chosen_python(source: Source) -> tuple[str, Line] | None:
    """Return the release in the `.python-version` beside a file. pyenv's names give none."""
    if file := beside(source, ".python-version"):
        for number, text in enumerate(file.lines, 1):
            if text.strip() and not text.lstrip().startswith("#"):
                found = _RELEASE.match(text.strip())
                return (found[1], file.line(number)) if found else None
    return None


def pinned_python(specifier: str) -> str:
    """Return the release that a specifier pins to two places or more, or else an empty string."""
    found = re.search(r"(?:==|~=(?=\d+\.\d+\.\d))(\d+\.\d+)(\.\d+)?", specifier)
    if found:
        return found[1] + (found[2] or "") if found[0].startswith("==") else found[1]
    found = re.fullmatch(r">=(\d\.)(\d{1,2})[.\d]*,<\1(\d{1,2})(?:\.0)?(?:a0)?", specifier)
    return found[1] + found[2] if found and int(found[3]) == int(found[2]) + 1 else ""


def python_range(node: Node) -> str:
    if len(node.text()) > MAX_LENGTH:
        check_size(node.line, node.text())
    try:
        SpecifierSet(node.text())
    except ValueError:
        message = f"{quoted(node.text())} is not a range of Pythons"
        raise error(node.line, message, 'write one such as ">=3.10"') from None
    return node.text().replace(" ", "")


@lru_cache(maxsize=256)
def full_release(python: str, allowed: str) -> str:
    """Return an allowed release of three places: of `python`, or else the one nearest to 3.12."""
    specifier = SpecifierSet(allowed)
    found = re.match(r"(\d+\.\d+)(\.\d+)?", python)
    series = [found[1]] if found else [*(f"3.{minor}" for minor in _LIKELIEST), "2.7"]
    patches = [found[2]] if found and found[2] else [f".{patch}" for patch in range(30, -1, -1)]
    releases = [each + patch for each in series for patch in patches]
    return next((release for release in releases if release in specifier), releases[0])


def allows(allowed: str, python: str) -> bool:
    return full_release(python, allowed) in SpecifierSet(allowed)
