"""A header, a compiler or a library belongs to something that can be installed.

The names of the system packages in `owners.csv` are unverified.
"""

import re
from typing import Literal, NamedTuple, cast

from envlock.knowledge.tables import read_table

Kind = Literal["", "c-compiler", "cuda-toolkit", "desktop"]
"""Some kinds of owner have a fix of their own. Servers usually lack a `desktop` library."""


class Owner(NamedTuple):
    """An owner has these packages for each installer. `{release}` stands for Python's."""

    name: str
    kind: Kind
    apt: str
    dnf: str
    pip: str


def owner_of(file: str) -> Owner | None:
    for row in read_table("owners"):
        if re.fullmatch(row["files"], file):
            return Owner(row["owner"], cast(Kind, row["kind"]), row["apt"], row["dnf"], row["pip"])
    return None
