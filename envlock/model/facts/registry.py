"""A fact has a name, a type and a lock level. `FACTS` registers them all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from typing import Any, Generic, NamedTuple, TypeVar

from envlock.model.frozen import frozen
from envlock.model.values import Release, Unknown, Version, format_size, parse_size

T = TypeVar("T")


class Scope(Enum):
    HOST = "host"
    GPU = "gpu"
    OPENCL = "opencl"


class Level(IntEnum):
    """A level says what a changed fact can do. `--match` rejects its own level and those below."""

    WARN = 0
    RUNS = 1
    RESULTS = 2
    EXACT = 3

    def __str__(self) -> str:
        return self.name.lower()


@frozen
class Kind(Generic[T]):
    """A kind says how a type of value is read from JSON or TOML, written there, and shown."""

    name: str
    read: Callable[[Any], T]
    write: Callable[[T], Any] = lambda value: value
    show: Callable[[T], str] = str


def _text(raw: Any) -> str:
    if isinstance(raw, bool) or not isinstance(raw, str | int | float):
        raise ValueError("it must be text")
    return str(raw)


def _count(raw: Any) -> int:
    text = _text(raw).strip().removesuffix(".0")
    if not (text.isascii() and text.isdigit() and len(text) <= 20):
        raise ValueError(f"`{raw}` is not a whole number")
    return int(text)


def _flag(raw: Any) -> bool:
    if not isinstance(raw, bool):
        raise ValueError("it must be true or false")
    return raw


def _names(raw: Any) -> tuple[str, ...]:
    if isinstance(raw, list | tuple):
        return tuple(map(_text, raw))
    return tuple(_text(raw).replace(",", " ").split())


def _show_rate(rate: int) -> str:
    if rate < 1e9:
        return f"{rate / 1e6:.1f} MB/s"
    return f"{rate / 1e9:,.{0 if rate >= 1e11 else 1}f} GB/s"


NAME: Kind[str] = Kind("name", _text)
TEXT: Kind[str] = Kind("text", _text)
"""Unlike a name, text is matched whole."""
NAMES: Kind[tuple[str, ...]] = Kind("list", _names, list, " ".join)
COUNT: Kind[int] = Kind("count", _count)
SIZE: Kind[int] = Kind("size", lambda raw: parse_size(_text(raw)), show=format_size)
RATE: Kind[int] = Kind(
    "rate",
    lambda raw: parse_size(_text(raw).strip().removesuffix("/s")),
    show=_show_rate,
)
"""A rate is in bytes a second."""
FLAG: Kind[bool] = Kind("flag", _flag, show=lambda value: str(value).lower())
VERSION: Kind[Version] = Kind("version", lambda raw: Version.parse(_text(raw)), str)
RELEASE: Kind[Release] = Kind("release", lambda raw: Release.parse(_text(raw)), str)


class Reading(NamedTuple):
    """A reading is what a probe learned of one fact."""

    name: str
    value: Any


@dataclass(frozen=True, eq=False)
class Fact(Generic[T]):
    name: str
    kind: Kind[T]
    help: str
    lock: Level | None = None
    """None keeps the fact out of locks."""
    major: Level | None = None
    """A change in a version's first `major_places` numbers has this level."""
    major_places: int = 1
    ignore_if_added: bool = False
    """The arrival of such a tool changes nothing, since the locked run did without it."""
    private: bool = False
    """A private fact is left out of everything that people share."""
    slack: float = 0.0
    choices: tuple[str, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)

    @property
    def scope(self) -> Scope:
        subject, _, rest = self.name.partition(".")
        per_device = subject in ("gpu", "opencl") and rest != "count"
        return Scope(subject) if per_device else Scope.HOST

    def usual_name(self, name: str) -> str:
        return self.aliases.get(name.lower(), name)

    def known(self, value: T) -> Reading:
        return Reading(self.name, value)

    def absent(self) -> Reading:
        return Reading(self.name, None)

    def unknown(self, reason: str) -> Reading:
        return Reading(self.name, Unknown(reason))

    def show(self, value: T | Unknown | None) -> str:
        if isinstance(value, Unknown):
            return "unknown"
        return "absent" if value is None else self.kind.show(value)


FACTS: dict[str, Fact[Any]] = {}


def declare(name: str, kind: Kind[T], help: str, **options: Any) -> Fact[T]:
    """Register a fact. A `gpu.` or `opencl.` name other than `count` belongs to each device."""
    fact = FACTS[name] = Fact(name, kind, help, **options)
    return fact
