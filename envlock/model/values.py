"""A fact's value may be a version, a release, a size or unknown. Helpers put values in words."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NoReturn

from envlock.model.frozen import frozen

_VERSION = re.compile(r"[vV]?(\d{1,18}(?:\.\d{1,18})*)(?!\d)(.*)", re.ASCII)
_RELEASE = re.compile(r"R?((?:19|20)\d\d) ?([ab])", re.IGNORECASE | re.ASCII)
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?) *(?:([kmgtp])(i?)b?|b|bytes)?", re.IGNORECASE)
_MAX_NAMED = 3


@frozen
class Unknown:
    """An unknown stands for a fact that could not be learned. It is neither true nor false."""

    reason: str = ""

    def __bool__(self) -> NoReturn:
        raise TypeError("an unknown fact has no truth value")


UNKNOWN = Unknown()


@dataclass(frozen=True, order=True)
class Version:
    """A version is dotted numbers and any suffix. Order and equality use the numbers alone."""

    _significant: tuple[int, ...] = field(repr=False)
    parts: tuple[int, ...] = field(compare=False, repr=False)
    suffix: str = field(compare=False, repr=False)
    text: str = field(compare=False)

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(text: str) -> Version:
        found = _VERSION.fullmatch(text.strip())
        if not found:
            raise ValueError(f"`{text}` is not a version, such as 12.4")
        parts = significant = tuple(map(int, found[1].split(".")))
        while significant[-1:] == (0,):
            significant = significant[:-1]
        return Version(significant, parts, found[2], found[1] + found[2])

    @staticmethod
    def of_cuda(number: int) -> Version:
        """Return the version that CUDA gives as one number: 11040 is 11.4."""
        return Version.parse(f"{number // 1000}.{number % 1000 // 10}")

    @property
    def major(self) -> int:
        return self.parts[0]

    @property
    def minor(self) -> int:
        return self.parts[1] if len(self.parts) > 1 else 0

    def first(self, count: int) -> Version:
        """Return the first `count` numbers as a version: 12.4.131 to two places is 12.4."""
        numbers = self.text.removesuffix(self.suffix).split(".")
        return Version.parse(".".join(numbers[:count]))

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, order=True)
class Release:
    """A MATLAB release is a year and its half, such as R2014b."""

    year: int
    half: str

    @staticmethod
    def parse(text: str) -> Release:
        found = _RELEASE.fullmatch(text.strip())
        if not found:
            raise ValueError(f"`{text}` is not a MATLAB release, such as R2014b")
        return Release(int(found[1]), found[2].lower())

    def __str__(self) -> str:
        return f"R{self.year}{self.half}"


def parse_size(text: str) -> int:
    """Return a size in bytes. GB is 10^9 of them, and GiB is 2^30."""
    found = _SIZE.fullmatch(text.strip())
    if not found:
        raise ValueError(f"`{text}` is not a size, such as 24 GB or 512 MiB")
    power = "kmgtp".index(found[2].lower()) + 1 if found[2] else 0
    unit: int = (1024 if found[3] else 1000) ** power
    whole, _, fraction = found[1].partition(".")
    return int(whole + fraction) * unit // int(10 ** len(fraction))


def format_size(size: int) -> str:
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if size >= 1024**power:
            return f"{size / 1024**power:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} bytes"


def count_of(count: int, noun: str, plural: str = "") -> str:
    """Return a count with its noun, as in `1 GPU` and `2 GPUs`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def all_of(names: Sequence[str]) -> str:
    """Join names as in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def some_of(names: Iterable[str]) -> str:
    """Join the first few distinct names, as in `a, b, c and 4 more`."""
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _MAX_NAMED
    return all_of([*distinct[:_MAX_NAMED], f"{more:,} more"] if more > 2 else distinct)
