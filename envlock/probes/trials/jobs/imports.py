"""This job makes one of the script's imports, after the variables that the script sets first."""

from __future__ import annotations

import os


def attempt(statement: str, settings: list[tuple[str, str, bool]]) -> None:
    for name, value, overrides in settings:
        if overrides or name not in os.environ:
            os.environ[name] = value
    exec(statement, {})
