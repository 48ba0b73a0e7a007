"""Packages are found by their metadata, and then held against the files that Python would import.

Folder listings answer for most packages, so that few RECORD files are read.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from envlock.model.facts.python import package_name
from envlock.model.frozen import frozen
from envlock.model.values import Version
from envlock.probes.listing import (
    MODULE_FILE,
    exists,
    importable_in,
    names_in,
    read_bytes,
    read_head,
)

_NAME_AND_VERSION = re.compile(r"(.+?)-(\d[^-]*)")
_STATED_VERSION = re.compile(r"(?m)^Version: *(\S+)")
_RECORDED_FILE = re.compile(r"(?m)^([^,\n]+),sha256=([\w-]+),(\d{1,15})$")
_RECORDED_CODE = re.compile(
    r"(?m)^(\w+)(/[^,\n]*\.(?:py|so|pyd)|(?:\.[\w-]+)?\.(?:py|so|pyd))(?:\.\d+)*,"
)
_MAX_RECORD_LENGTH = 8 * 2**20
_MAX_HASHED_FILES = 64
_MAX_HASHED_SIZE = 2**18


@frozen
class Distribution:
    name: str
    """The name is normalised."""
    version: str
    info: Path
    """The `.dist-info`, `.egg-info` or `EGG-INFO` lies beside the folders that the package
    installed. For a zipped package, it lies inside the zip file."""


def distributions_in(folder: Path) -> list[Distribution]:
    """List the metadata in one entry of the import path, by its name on disk."""
    names = importable_in(str(folder))
    found = [_described(folder, name) for name in sorted(names) if name.endswith("-info")]
    if "EGG-INFO" in names and (named := _NAME_AND_VERSION.match(folder.name.removesuffix(".egg"))):
        found.append(Distribution(package_name(named[1]), named[2], folder / "EGG-INFO"))
    return [distribution for distribution in found if distribution]


def _described(folder: Path, entry: str) -> Distribution | None:
    stem, _, ending = entry.rpartition(".")
    # pip puts `~` before what it is about to remove.
    if ending not in ("dist-info", "egg-info") or stem.startswith("~"):
        return None
    info = folder / entry
    if named := _NAME_AND_VERSION.match(stem):
        return Distribution(package_name(named[1]), named[2], info)
    text = read_head(info / "PKG-INFO") or read_head(info / "METADATA") or read_head(info)
    stated = _STATED_VERSION.search(text)
    return Distribution(package_name(stem), stated[1], info) if stated else None


def is_plain(distribution: Distribution) -> bool:
    """Say whether the first release of envlock reads this kind of metadata."""
    info = distribution.info
    is_named = _NAME_AND_VERSION.match(info.stem) or exists(info / "PKG-INFO")
    return bool(info.name != "EGG-INFO" and is_named)


def current_of(rivals: Sequence[Distribution]) -> Distribution:
    """Of one package's several sets of metadata in a folder, choose the one for the files there.

    Python itself takes whichever the file system lists first.
    """
    records = [_hashes(rival) for rival in rivals]
    shared = set.intersection(*records)
    ranks = [
        (_agreement(rival.info.parent, record - shared), bool(record), *_recency(rival))
        for rival, record in zip(rivals, records, strict=True)
    ]
    return rivals[ranks.index(max(ranks))]


def _hashes(distribution: Distribution) -> set[tuple[str, str, str]]:
    rows = _RECORDED_FILE.findall(read_head(distribution.info / "RECORD", _MAX_RECORD_LENGTH))
    return {row for row in rows if "-info/" not in row[0] and not row[0].startswith("..")}


def _agreement(folder: Path, rows: set[tuple[str, str, str]]) -> float:
    """Return the share of the recorded files that are as recorded, or a half if none can tell."""
    import base64
    import hashlib

    small = sorted(row for row in rows if int(row[2]) <= _MAX_HASHED_SIZE)
    sample = small[:: len(small) // _MAX_HASHED_FILES + 1]
    matches = 0
    for name, recorded, _ in sample:
        digest = hashlib.sha256(read_bytes(folder / name, _MAX_HASHED_SIZE + 1)).digest()
        matches += base64.urlsafe_b64encode(digest).decode().rstrip("=") == recorded
    return matches / len(sample) if sample else 0.5


def _recency(distribution: Distribution) -> tuple[int, tuple[int, ...]]:
    written, numbers = 0, tuple[int, ...]()
    with suppress(OSError):
        # Unpacking an image writes all in one go, and in no useful order.
        written = int(distribution.info.stat().st_mtime) // 60
    with suppress(ValueError):
        numbers = Version.parse(distribution.version).parts
    return written, numbers


def not_imported(
    path: Sequence[Path], distributions: Mapping[str, Distribution], editable: Mapping[str, Path]
) -> Iterator[tuple[str, str]]:
    """Yield each package whose metadata is not about what Python would import, with the reason.

    `editable` gives the source folder of each package that is installed that way.
    """
    by_folder: dict[Path, list[Distribution]] = {}
    for distribution in distributions.values():
        by_folder.setdefault(distribution.info.parent, []).append(distribution)
    copies: dict[str, Path] = {}
    for folder in path:
        modules = _modules_in(folder)
        # The standard library outranks its own backports, and that changes nothing.
        if "os" in modules:
            continue
        unowned = dict(modules)
        for distribution in by_folder.get(folder, ()):
            module, is_gone = _main_module(distribution, folder, modules)
            unowned.pop(module, None)
            copy, source = copies.get(module), editable.get(distribution.name)
            if copy and _is_copy(copy, module, folder / modules.get(module, module), source):
                yield distribution.name, f"Python imports {copy} instead, which has no metadata"
            elif source and not exists(source):
                yield distribution.name, f"its source folder {source} is gone"
            elif is_gone:
                yield distribution.name, f"its files are gone from {folder}"
        copies = {name: folder / entry for name, entry in unowned.items()} | copies


def _modules_in(folder: Path) -> dict[str, str]:
    """Map what may be a module in a folder to its name on disk."""
    modules = {}
    for entry in names_in(folder):
        if "." not in entry:
            modules[entry] = entry
        elif not entry.endswith("-info") and MODULE_FILE.fullmatch(entry):
            modules.setdefault(entry.partition(".")[0], entry)
    return modules


def _main_module(
    distribution: Distribution, folder: Path, modules: Mapping[str, str]
) -> tuple[str, bool]:
    """Name the module that holds most of a package's code, and say whether that code is gone."""
    usual = distribution.name.replace("-", "_")
    if usual in modules:
        return usual, False
    rows = _RECORDED_CODE.findall(read_head(f"{distribution.info}{os.sep}RECORD"))
    counts = Counter(top for top, _ in rows if not top.startswith(("__", "_editable")))
    if not counts:
        stated = read_head(f"{distribution.info}{os.sep}top_level.txt").split()
        return (usual if usual in stated or not stated else stated[0]), False
    module = usual if usual in counts else counts.most_common(1)[0][0]
    # Packages share a folder such as `nvidia`, so the files' own folders are what tells.
    inner = {rest.rpartition("/")[0] for top, rest in rows if top == module} - {""}
    is_there = module in modules and (not inner or _any_folder(folder, module, inner))
    return module, not is_there


def _any_folder(folder: Path, module: str, inner: set[str]) -> bool:
    # An image may be made smaller by deleting tests, which leaves the package whole.
    needed = [name for name in inner if "/test" not in name]
    return not needed or any(exists(f"{folder}{os.sep}{module}{name}") for name in needed)


def _is_copy(copy: Path, module: str, own: Path, source: Path | None) -> bool:
    """A folder without `__init__.py` gives way to a real package later on the path."""
    real = Path(os.path.realpath(copy))
    if real == Path(os.path.realpath(own)):
        return False
    if source and real.is_relative_to(os.path.realpath(source)):
        return False
    return copy.name != module or exists(copy / "__init__.py")
