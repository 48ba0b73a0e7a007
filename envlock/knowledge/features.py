"""Each feature of NVIDIA's GPUs starts at one architecture. Shared memory comes and goes."""

import re
from typing import NamedTuple

from envlock.knowledge.tables import read_table
from envlock.model.values import Version


class Feature(NamedTuple):
    name: str
    lowest: Version
    instead: str
    """This is what to do on a GPU that lacks it."""


def feature_in(message: str) -> Feature | None:
    """Return the first feature of the table that a message names."""
    for row in read_table("features"):
        if re.search(row["words"], message, re.IGNORECASE):
            return Feature(row["feature"], Version.parse(row["lowest_cc"]), row["instead"])
    return None


def with_shared_memory(size: int) -> list[str]:
    """List the compute capabilities that give one block this many bytes."""
    rows = read_table("shared_memory")
    return [row["cc"] for row in rows if int(row["kib_per_block"]) * 1024 >= size]
