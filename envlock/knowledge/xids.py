"""NVIDIA's catalogue gives each Xid, the driver's number for a GPU's error, an action."""

from typing import NamedTuple

from envlock.knowledge.tables import read_table

REBOOT, RESET, NVLINK, POWER = "reboot", "reset", "nvlink", "power"
HARDWARE = (REBOOT, RESET, POWER, NVLINK)
"""After these, the GPU may be unfit for any work. The gravest comes first."""
CONTAINED, APPLICATION = "contained", "application"
"""After these, only the program that met the error must start again."""
IGNORE, FOLLOWS, UNLISTED = "ignore", "follows", "unlisted"


class Entry(NamedTuple):
    action: str
    meaning: str


def entry_of(number: str) -> Entry:
    for row in read_table("xids"):
        if number in row["xids"].split():
            return Entry(row["action"], row["meaning"])
    return Entry(UNLISTED, "an error that envlock does not know")


def numbers_for(action: str) -> list[str]:
    rows = (row for row in read_table("xids") if row["action"] == action)
    return [number for row in rows for number in row["xids"].split()]
