"""Each package's files are compared with its RECORD, by size, and with other packages' files.

Stripped libraries, edited files, and removed tests and headers pass. A file that has the size in
any owner's RECORD is whole.
"""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import combinations
from pathlib import Path

from envlock.formats.elf import Elf
from envlock.formats.python_source import parse_module, read_code
from envlock.formats.source import ForeignFile, FormatError, open_source
from envlock.model.packages import PackageFault
from envlock.probes.packages.inventory import Inventory, Package

_SHARED_BY_ACCIDENT = {"test", "tests", "docs", "examples", "benchmarks", "scripts"}


def damaged(package: Package, names: Iterable[str], inventory: Inventory) -> Iterator[PackageFault]:
    """Yield the faults among some of a package's files, which they list by absolute path."""
    gone, short = [], []
    for name, size in _unexpected(package, names):
        path = package.path_of(name)
        if size is None:
            # An image can keep only the `.pyc` files.
            if not os.access(f"{path}c", os.F_OK):
                gone.append(path)
            continue
        owners = (
            owner for owner in (*inventory.owners(path), *inventory.stale) if name in owner.files
        )
        is_another = any(owner.files[name][1] == str(size) for owner in owners)
        if not is_another and _is_cut(path, size, int(package.files[name][1])):
            short.append(path)
    if gone:
        yield PackageFault("gone", package.installed, tuple(gone))
    if short:
        yield PackageFault("cut-short", package.installed, tuple(short))


def overlapping(inventory: Inventory) -> Iterator[PackageFault]:
    """Yield each pair of packages that installed different code at one path."""
    pairs: dict[tuple[Package, Package], None] = {}
    for top, packages in inventory.providers.items():
        if top not in _SHARED_BY_ACCIDENT:
            pairs |= dict.fromkeys(combinations(packages, 2))
    for first, second in pairs:
        shared = first.files.keys() & second.files.keys() if first.root == second.root else ()
        differing = {name for name in shared if first.files[name] != second.files[name]}
        differing = {name for name in differing if name.split("/")[0] not in _SHARED_BY_ACCIDENT}
        # The parts of a namespace package each bring an `__init__.py`, and stray files lie on top.
        sources = (n for n in differing if re.fullmatch(r".*/(?!__init__)[^/]*\.py", n))
        if names := [*sorted(differing.intersection(first.compiled)), *sorted(sources)]:
            paths = tuple(map(first.path_of, names))
            yield PackageFault("overlap", first.installed, paths, other=second.installed)


def _unexpected(package: Package, names: Iterable[str]) -> Iterator[tuple[str, int | None]]:
    """Yield each file that is smaller than it was installed, with its size; None if it is gone."""
    start = package.root + os.sep
    for name in names:
        _, recorded = package.files[name]
        try:
            size = os.stat(start + name).st_size  # noqa: PTH116
            if recorded and size < int(recorded):
                yield name, size
        except (FileNotFoundError, NotADirectoryError):
            yield name, None
        except (OSError, ValueError):
            continue


def _is_cut(path: str, size: int, recorded: int) -> bool:
    """Tell a file that was cut from one that was stripped or edited."""
    try:
        if path.endswith(".py"):
            code = read_code(path)
            ends_abruptly = 2 * size < recorded and not code.endswith(b"\n")
            return ends_abruptly or bool(parse_module(code).line)
        with open_source(Path(path)) as source:
            return not Elf(source).dynamic
    except ForeignFile:
        return 2 * size < recorded
    except FormatError:
        return True
    except OSError:
        return False
