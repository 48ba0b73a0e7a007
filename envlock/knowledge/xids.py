"""NVIDIA's catalogue gives each Xid, the driver's number for a GPU's error, an action."""

from typing import NamedTuple

from envlock.knowledge.tables import read_table

REBOOT, RESET, NVLINK, POWER = "reboot", "reset", "nvlink", "power"
HARDWARE = (REBOOT, RESET, POWER, NVLINK)
"""After these, the GPU may be unfit for any work. The gravest comes first."""
CONTAINED, APPLICATION = "contained", "application"
"""After these, only the program that met the error must start again."""
IGNORE, UNLISTED = "ignore", "unlisted"


class Entry(NamedTuple):
    action: str
    meaning: str


def entry_of(number: str) -> Entry:
    for row in read_table("xids"):
        if number in row["xids"].split():
            return Entry(row["action"], row["meaning"])
    return Entry(UNLISTED, "an error that envlock does not know")


def pattern_for(action: str) -> str:
    """Return a pattern that matches the numbers which have this action."""
    rows = (row for row in read_table("xids") if action in (row["action"], UNLISTED))
    numbers = "|".join(number for row in rows for number in row["xids"].split())
    return rf"(?!(?:{numbers})\b)\d{{1,6}}" if action == UNLISTED else numbers
