"""These functions read an environment's files, and take whatever is wrong with one for empty."""

import os
from pathlib import Path


def names_in(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except (OSError, ValueError):
        return []


def exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110


def read_bytes(path: str | Path, size: int) -> bytes:
    """Read the start of a file, or nothing if it is missing, unreadable or no regular file."""
    try:
        if not os.path.isfile(path):  # noqa: PTH113
            return b""
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read(size)
    except (OSError, ValueError):
        return b""


def read_head(path: str | Path, size: int = 65536) -> str:
    """Read the start of a text file, or "" if it is missing, unreadable or no regular file."""
    text = read_bytes(path, size).decode("utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n") if "\r" in text else text
