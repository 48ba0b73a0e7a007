"""These functions read an environment's files, and take whatever is wrong with one for empty."""

import os
import re
from pathlib import Path

MODULE_FILE = re.compile(r"(\w+)(?:\.([\w-]+))?\.(so|pyd)|(\w+)\.pyc?")
"""Python imports a file that is named like this. Only a compiled module's name can have a tag."""


def names_in(folder: str | Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except (OSError, ValueError):
        return []


def importable_in(folder: str) -> list[str]:
    """List a folder of the import path, which may be a zip file or lie inside one."""
    if os.path.isdir(folder):  # noqa: PTH112
        return names_in(folder)
    places = (place for place in (Path(folder), *Path(folder).parents) if exists(place))
    if (file := next(places, None)) is None or read_bytes(file, 2) != b"PK":
        return []
    import zipfile

    try:
        with zipfile.ZipFile(file) as archive:
            inside = "".join(f"{part}/" for part in Path(folder).relative_to(file).parts)
            names = (name[len(inside) :] for name in archive.namelist() if name.startswith(inside))
            return list({name.partition("/")[0] for name in names})
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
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
