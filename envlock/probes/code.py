"""A run's code is a commit, and a digest of each file that the commit does not hold as it is."""

import hashlib
import os
import re
import time
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path

from envlock.model.request import Request
from envlock.model.run import DELETED
from envlock.model.script import Entry
from envlock.probes.checkouts import Checkout, checkout_of, commit_of
from envlock.probes.context import ProbeContext
from envlock.probes.listing import exists, names_in, read_head

_SECONDS = 20
_MAX_HASHED_SIZE = 64 * 2**20
_MAX_OWN_FILES = 2000
_CODE_OR_SETTINGS = re.compile(r"(?i)\.(py|ipynb|sh|m|lua|ya?ml|toml|json|cfg|ini|gin|prototxt)$")
_IMPORTED = re.compile(r"(?m)^[ \t]*(?:from|import) +(\w+(?:\.\w+)*)")
_OUTPUT_OPTION = re.compile(r"(?i)-o$|.*(?<![a-z])(out(put)?|log|save|results?|metrics)(?![a-z])")


def read_code(entry: Entry | None, argv: Sequence[str]) -> tuple[str | None, dict[str, str] | None]:
    """Give the commit and the modified files, each None if it cannot be learned."""
    script = Path(os.path.realpath(entry.path)) if entry and entry.path else None
    here = Path(os.path.realpath(entry.folder if entry else os.curdir))
    # A console script lies in its environment, and the project in the current folder.
    is_own = script is not None and script.suffix in (".py", ".ipynb")
    folder = script.parent if script and is_own else here
    files = _own_modules(folder) if entry else set()
    files |= {*_named_files(argv), *([script] if script and is_own else [])}
    top = checkout_of(folder) or checkout_of(here)
    deadline = time.monotonic() + _SECONDS
    if top is None:
        return None, _digests({_name(file, folder) for file in files}, folder, deadline)
    context = ProbeContext(Request(timeout=_SECONDS))
    try:
        commit, lists = commit_of(top), _lists(context, top, deadline)
    finally:
        context.close()
    if lists is None:
        return commit or None, None
    modified, tracked = lists
    names = ({_name(file, top) for file in files} - tracked) | modified
    return commit or None, _digests(names, top, deadline)


def _lists(context: ProbeContext, top: Path, deadline: float) -> tuple[set[str], set[str]] | None:
    """List the files that may differ from the commit, and all tracked ones, in submodules too."""
    checkout = Checkout(context, top, deadline)
    if not checkout.commit:
        return set(), set()
    changed, watched = checkout.modified(), checkout.tracked()
    if changed is None or watched is None:
        return None
    # A sparse checkout lacks most of the files that git does not watch.
    modified = {*changed, *(name for name in watched if not watched[name] and exists(top / name))}
    tracked = set(watched)
    for name in checkout.submodules():
        if (inner := _lists(context, top / name, deadline)) is None:
            return None
        modified.update(f"{name}/{file}" for file in inner[0])
        tracked.update(f"{name}/{file}" for file in inner[1])
    return modified, tracked


def _own_modules(folder: Path) -> set[Path]:
    """A folder without `__init__.py` may hold outputs, so it counts only if code imports it."""
    files, waiting, seen = set[Path](), [folder], {folder}
    while waiting and len(files) < _MAX_OWN_FILES:
        for file in islice(_modules(waiting.pop()), _MAX_OWN_FILES - len(files)):
            files.add(file)
            for module in _IMPORTED.findall(read_head(file)):
                inner = folder
                for part in module.split("."):
                    if not os.path.isdir(inner := inner / part):  # noqa: PTH112
                        break
                    if inner not in seen:
                        seen.add(inner)
                        waiting.append(inner)
    return files


def _modules(folder: Path) -> Iterator[Path]:
    """Yield the modules that a script in this folder could import, tracked or not."""
    for path in (folder / name for name in sorted(names_in(folder))):
        if path.suffix == ".py":
            yield path
        elif exists(path / "__init__.py") and not path.is_symlink():
            yield from _modules(path)


def _named_files(argv: Sequence[str]) -> Iterator[Path]:
    """Yield the scripts and settings that a command names, unless it names them as its output."""
    for before, word in pairwise(["", *argv]):
        option, _, value = word.rpartition("=")
        is_output = _OUTPUT_OPTION.match(option or (before if before.startswith("-") else ""))
        if _CODE_OR_SETTINGS.search(value) and not is_output and exists(value):
            yield Path(os.path.realpath(value))


def _name(file: Path, top: Path) -> str:
    return (file.relative_to(top) if file.is_relative_to(top) else file).as_posix()


def _digests(names: set[str], top: Path, deadline: float) -> dict[str, str] | None:
    digests = {}
    for name in sorted(names):
        if time.monotonic() > deadline:
            return None
        digests[name] = _digest(top / name)
    return digests


def _digest(path: Path) -> str:
    """Of a huge file, the start and the size count. Of a submodule, its commit."""
    try:
        if path.is_dir() and exists(path / ".git"):
            return commit_of(path)
        if not path.is_file():
            return str(path.readlink()) if path.is_symlink() else DELETED
        digest, size = hashlib.sha256(), path.stat().st_size
        with path.open("rb") as file:
            while file.tell() < _MAX_HASHED_SIZE and (chunk := file.read(2**20)):
                digest.update(chunk)
    except OSError:
        return "unreadable"
    digest.update(str(size).encode() if size > _MAX_HASHED_SIZE else b"")
    return digest.hexdigest()
