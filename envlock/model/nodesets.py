"""Slurm and ClusterShell share a notation for node names: `gpu[001-004,007]`."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from envlock.model.errors import InputError

MAX_NODES = 100_000
_NUMBER = re.compile(r"([0-9]{1,18})")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_PATTERN = re.compile(r"(?:\[[^][]*\]|[^\s,])+")
# A leading dash would be an option to ssh, and a slash a file to srun.
_NAME = re.compile(r"\w[\w.:@-]{0,252}", re.ASCII)
_HOW = "write names and rising ranges, in quotes: 'gpu[001-016,020],login1'"


def expand(text: str, where: str = "--nodes") -> list[str]:
    """List each name once, in the order given. Commas, spaces and line ends separate names."""
    names: list[str] = []
    for pattern in _PATTERN.findall(text):
        try:
            names += _names(pattern, MAX_NODES - len(names))
        except OverflowError:
            message = f"it names more than the limit of {MAX_NODES:,} nodes"
            raise InputError(message, where=where, fix="check its ranges") from None
        except ValueError:
            raise InputError(f"`{pattern}` is not a set of nodes", where=where, fix=_HOW) from None
    if not names:
        raise InputError("it names no node", where=where, fix=_HOW)
    return list(dict.fromkeys(names))


def fold(names: Iterable[str]) -> str:
    """Return the short form of these names."""
    alike = defaultdict(list)
    for name in sorted(set(names), key=natural):
        parts = _NUMBER.split(name)
        alike[tuple(parts[::2])].append(parts)
    return ",".join(folded for family in alike.values() for folded in _fold_family(family))


def fold_for_slurm(names: Iterable[str]) -> str:
    """Slurm 22.05 takes brackets only at the end of a name."""
    ordered = sorted(set(names), key=natural)
    runs = itertools.groupby(ordered, lambda name: (name.rstrip("0123456789"), name[-1].isdigit()))
    return ",".join(fold(run) for _, run in runs)


def natural(name: str) -> list[tuple[str, int, str]]:
    """Return a sort key that puts n2 before n10."""
    parts = [*_NUMBER.split(name), ""]
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [(text, len(number), number) for text, number in pairs]


def _names(pattern: str, room: int) -> list[str]:
    parts = re.split(r"\[([^][]*)\]", pattern)
    choices = [_numbers(part, room) if n % 2 else [part] for n, part in enumerate(parts)]
    if math.prod(map(len, choices)) > room:
        raise OverflowError
    names = ["".join(choice) for choice in itertools.product(*choices)]
    if not all(map(_NAME.fullmatch, names)):
        raise ValueError
    return names


def _numbers(ranges: str, room: int) -> list[str]:
    numbers: list[str] = []
    for piece in ranges.split(","):
        found = _RANGE.fullmatch(piece.strip())
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise ValueError
        if len(numbers) + len(span) > room:
            raise OverflowError
        numbers += [str(number).zfill(len(found[1])) for number in span]
    return numbers


def _fold_family(family: list[list[str]]) -> list[str]:
    """Fold names that differ only in their numbers, on the number that leaves the fewest."""
    places = range(len(family[0]) - 2, 0, -2)
    return min((_fold_on(family, place) for place in places), key=len, default=family[0])


def _fold_on(family: list[list[str]], place: int) -> list[str]:
    around = defaultdict(list)
    for parts in family:
        around["".join(parts[:place]), "".join(parts[place + 1 :])].append(parts[place])
    return [
        f"{before}[{_ranges(numbers)}]{after}" if numbers[1:] else f"{before}{numbers[0]}{after}"
        for (before, after), numbers in around.items()
    ]


def _ranges(numbers: Sequence[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
