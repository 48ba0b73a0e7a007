"""A PEP 440 specifier allows some versions, and may pin one."""

import re

from envlock.model.values import Version

_PIN = r"""(?x) (?:^|,) \s* ===? \s*
    (?:v(?=\d))? ([^\s,*=][^\s,*]*)  # 2.1.0+cu118 or 1.1.1w, but not 2.1.*
    \s* (?:,|$)"""


def allows(specifier: str, version: Version | str, *, if_unreadable: bool = False) -> bool:
    """Say whether a version meets a specifier. An empty version meets none.

    PEP 440 cannot read some of conda's versions, such as `1.1.1w`. One of those meets an empty
    specifier, and `===` with its own text. For any other, the answer is `if_unreadable`.
    """
    from packaging.specifiers import SpecifierSet
    from packaging.version import parse

    try:
        return SpecifierSet(specifier).contains(parse(str(version)), prereleases=True)
    except ValueError:
        return bool(version) and (if_unreadable or specifier in ("", f"==={version}"))


def exact_version(specifier: str) -> str:
    """Return the one version that a specifier pins, or nothing. After `===` it may be any text."""
    found = re.search(_PIN, specifier)
    return found[1] if found else ""
