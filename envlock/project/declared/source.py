"""A dependency file is read and parsed once, and each of its values knows its line."""

import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from envlock.model.declared import Line
from envlock.model.errors import InputError
from envlock.project.declared.addresses import without_credentials
from envlock.project.declared.places import Place, toml_lines
from envlock.project.files import STDIN, TOML_ENCODINGS, read_bytes, read_text, shown
from envlock.project.syntax import parse_toml

MAX_LOCK_MEGABYTES = 20
MAX_MEGABYTES = 1
MAX_ENTRIES = 10_000
MAX_LENGTH = 10_000
MAX_DIGITS = 4000
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
LOCK_FIX = "restore the lock from version control, or have its tool write it again"
_T = TypeVar("_T")


class Source:
    def __init__(self, path: Path, name: str, megabytes: int) -> None:
        self.path, self.name = path, name
        self.text = read_text(path, megabytes=megabytes, encodings=TOML_ENCODINGS)
        # Python refuses such a number, and `packaging` converts one only when it compares.
        if b"0" * (MAX_DIGITS + 1) in self.text.encode(errors="replace").translate(_AS_ZEROS):
            message = f"it has a number over the limit of {MAX_DIGITS:,} digits"
            raise InputError(message, where=name, fix="check that it is the right file")
        self.numbers: dict[Place, int] = {}
        self._derived: dict[object, Any] = {}

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def toml(self) -> "Node":
        return Node(parse_toml(self.text, self.name), self)

    def derive(self, parse: Callable[["Source"], _T]) -> _T:
        """Return what `parse` makes of the file, and keep it for the next platform or variant."""
        if parse not in self._derived:
            self._derived[parse] = parse(self)
        result: _T = self._derived[parse]
        return result

    def line(self, number: int) -> Line:
        text = self.lines[number - 1][:MAX_LENGTH]
        return Line(self.name, number, without_credentials(text))

    def line_of(self, place: Place) -> Line:
        """Return the line of a value, or for a missing one that of the table that lacks it."""
        self.numbers = self.numbers or toml_lines(self.text)
        while place and place not in self.numbers:
            place = place[:-1]
        return self.line(min(self.numbers.get(place, 1), len(self.lines)))


class Node:
    """A value in a TOML or YAML file raises InputError if it is used as another type.

    A missing value is false, and reads as an empty one of any type.
    """

    __slots__ = ("place", "source", "value")

    def __init__(self, value: Any, source: Source, place: Place = ()) -> None:
        self.value, self.source, self.place = value, source, place

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> "Node":
        return Node(self._as(dict, "a table of keys").get(key), self.source, (*self.place, key))

    @property
    def line(self) -> Line:
        return self.source.line_of(self.place)

    @property
    def is_table(self) -> bool:
        return isinstance(self.value, dict)

    def items(self) -> list[tuple[str, "Node"]]:
        return [(key, self[key]) for key in self._as(dict, "a table of keys")]

    def members(self) -> list["Node"]:
        if len(values := self._as(list, "a list")) > MAX_ENTRIES:
            check_size(self.line, count=len(values))
        return [Node(value, self.source, (*self.place, at)) for at, value in enumerate(values)]

    def one_or_more(self) -> list["Node"]:
        return [self] if self and not isinstance(self.value, list) else self.members()

    def text(self) -> str:
        return self._as(str, "a string")

    def texts(self) -> list[str]:
        return [member.text() for member in self.members()]

    def flag(self) -> bool:
        return self._as(bool, "true or false")

    def number(self) -> int:
        return self._as(int, "a whole number")

    def required(self) -> "Node":
        if self.value in (None, ""):
            raise error(self.line, f"`{self._label}` is missing", "add it, or restore the file")
        return self

    @property
    def _label(self) -> str:
        return ".".join(key for key in self.place if isinstance(key, str))

    def _as(self, kind: type[_T], described: str) -> _T:
        if isinstance(self.value, kind):
            return self.value
        if self.value is None:
            return kind()
        subject = f"`{self._label}`" if self.place else "the file"
        if self.place and isinstance(self.place[-1], int):
            subject = f"an entry of {subject}"
        raise error(self.line, f"{subject} is not {described}", f"write it as {described}")


def error(line: Line, message: str, fix: str) -> InputError:
    return InputError(without_credentials(message), where=str(line), fix=fix)


def check_size(line: Line, text: str = "", count: int = 0) -> None:
    """Refuse a requirement that is too long, or one too many, before time is spent on it."""
    if len(text) > MAX_LENGTH or count > MAX_ENTRIES:
        limit = f"{MAX_ENTRIES:,} entries" if count > MAX_ENTRIES else f"{MAX_LENGTH:,} characters"
        raise error(line, f"it is over the limit of {limit}", "check that it is the right file")


def quoted(text: str) -> str:
    """Quote a file's words for a message, on one short line and without credentials."""
    plain = re.sub(r"[\s\x00-\x1f]+", " ", without_credentials(text[:MAX_LENGTH])).strip()
    return f"`{plain[:100]}`"


def exists(path: Path) -> bool:
    """Say whether there is something other than a folder at a path, however odd the path."""
    try:
        return path.exists() and not path.is_dir()
    except (OSError, ValueError):
        return False


def load(path: Path) -> Source:
    """Return a file, which is decoded and parsed again only if it has changed."""
    name = shown(path)
    if exists(path) and not path.is_file():
        fix = "name a regular file; save a command's output to one first"
        raise InputError("it is a pipe or a device, not a regular file", where=name, fix=fix)
    megabytes = MAX_LOCK_MEGABYTES if "lock" in path.name.lower() else MAX_MEGABYTES
    path = path.absolute() if str(path) == STDIN else path
    return _load(path, name, megabytes, hash(read_bytes(path, megabytes=megabytes)))


def beside(source: Source, name: str) -> Source | None:
    path = source.path.parent / name
    return load(path) if exists(path) else None


@lru_cache(maxsize=256)
def _load(path: Path, name: str, megabytes: int, _digest: int) -> Source:
    return Source(path, name, megabytes)
