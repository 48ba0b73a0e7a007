"""A folder's entries are the files at any depth in it.

The quick fingerprint covers a bounded list of names, with the sizes and pieces of some files. A
folder that it does not list to its end also gets a wide one, with larger bounds. Both miss a change
in what they did not read. The full fingerprint covers every byte.
"""

import contextlib
import hashlib
import math
import os
import time
import unicodedata
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from envlock.model.data import DataProblem
from envlock.model.matrix import DataNeed
from envlock.probes.context import Progress
from envlock.probes.data import digests, noatime, paths
from envlock.probes.data.digests import SMALL_BYTES, Digest, Throttle
from envlock.probes.data.messages import SCRATCH_PREFIX, DataError, Messages

# What tools leave among data. It differs from one copy to the next.
_IGNORED = frozenset(
    """.DS_Store .cache .git .gitattributes .gitignore .gitkeep .ipynb_checkpoints .keep
    Thumbs.db __MACOSX __pycache__ desktop.ini lock.mdb lost+found""".split()  # noqa: SIM905
)
_IGNORED_PREFIXES = ("._", ".nfs", ".fuse_hidden", SCRATCH_PREFIX)
_NEVER_TEXT = frozenset(
    """.bmp .flac .gz .h5 .jpeg .jpg .mp3 .mp4 .npy .npz .parquet .png .pt .safetensors .tar
    .tfrecord .tif .wav .webp .zip""".split()  # noqa: SIM905
)
_SIZES, _SAMPLES, _PIECES = 512, 64, 4
_WIDE_TIMEOUT = 10
"""The limit is in seconds. On a network file system, each link or name can cost a round trip."""


class _Limits(NamedTuple):
    """Locks hold the fingerprints that these limits give, so others need another fingerprint."""

    folders: int
    names: int
    names_in_one: int


_QUICK, _WIDE = _Limits(256, 30_000, 10_000), _Limits(4096, 250_000, 250_000)


def read(path: Path, need: DataNeed, full: bool) -> Messages:
    folder = _Folder(path)
    outline = folder.outline(_QUICK)
    size, samples = folder.sample(outline)
    small = outline.complete and outline.count <= _SIZES and size <= SMALL_BYTES
    yield {"entries": outline.count, "counted_all": outline.complete}
    yield {"fingerprint": outline.digest.short}
    if not outline.complete:
        yield {"wide_fingerprint": _wide_fingerprint(path, math.inf if full else _WIDE_TIMEOUT)}
    if full or small or need.sha256:
        yield from _read_all(folder, need)
    elif not outline.complete and outline.count < (wanted := need.min_entries or 1):
        count = sum(1 for _ in islice(folder.files(), wanted))
        yield {"entries": count, "counted_all": count < wanted}
    # The run may not read every file, so a few bad ones among good ones prove nothing.
    mostly = 2 * sum(name in folder.problems for name in samples) >= len(samples)
    for _, problem in sorted(folder.problems.items())[:3]:
        yield replace(problem, certain=mostly)


def _wide_fingerprint(path: Path, timeout: float) -> str:
    """Return the wide fingerprint, or "" where the listing takes too long."""
    folder = _Folder(path, time.monotonic() + timeout)
    outline = folder.outline(_WIDE)
    if time.monotonic() > folder.deadline:
        return ""
    folder.sample(outline)
    return outline.digest.short


@dataclass
class _Outline:
    """An outline is as much of a folder as a fixed effort shows, in any order of listing."""

    digest: Digest = field(default_factory=Digest)
    files: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    """The extras are whichever files come first in folders that are too large to list."""
    count: int = 0
    complete: bool = True


class _Folder:
    """A folder's names are relative to its root, with `/` between their parts."""

    def __init__(self, root: Path, deadline: float = math.inf) -> None:
        self.root = root
        self.deadline = deadline
        self.problems: dict[str, DataProblem] = {}

    @contextlib.contextmanager
    def catching(self, name: str) -> Iterator[None]:
        """Record a problem with a file or subfolder. One with the root ends the check."""
        try:
            yield
        except (OSError, DataError) as error:
            failure = paths.failure(error, self.root / name)
            if not name:
                raise failure from None
            self.problems[name] = failure.problem

    def outline(self, limits: _Limits) -> _Outline:
        found, waiting, names = _Outline(), deque([""]), 0
        for _ in range(limits.folders):
            if not waiting or names >= limits.names or time.monotonic() > self.deadline:
                break
            folder = waiting.popleft()
            entries = list(islice(self._entries(folder), limits.names_in_one + 1))
            names += len(entries)
            files = [name for name in entries if not name.endswith("/")]
            found.count += len(files)
            if len(entries) > limits.names_in_one:
                found.digest.add(b"too many", _portable(folder))
                found.extras += files[:8]
                found.complete = False
                continue
            found.files += sorted(files, key=_portable)
            waiting += sorted((name for name in entries if name.endswith("/")), key=_portable)
        # Folders that were listed count only by their files, since copies often drop empty ones.
        found.digest.add(*map(_portable, (*found.files, *waiting)))
        found.complete &= not waiting
        return found

    def sample(self, outline: _Outline) -> tuple[int, list[str]]:
        """Add some sizes and pieces to the digest. Return the sizes' sum and the files opened."""
        sizes = []
        for name in digests.spread(outline.files, _SIZES):
            with self.catching(name):
                sizes.append((self.root / name).stat().st_size)
        outline.digest.add(*(b"%d" % size for size in sizes))
        samples = [(name, outline.digest) for name in digests.spread(outline.files, _SAMPLES)]
        samples += [(name, Digest()) for name in outline.extras]
        for name, digest in samples:
            with self.catching(name):
                _reject_placeholder(self.root / name)
                digests.add_pieces(self.root / name, digest, _PIECES)
        return sum(sizes), [name for name, _ in samples]

    def files(self) -> Iterator[str]:
        waiting = [""]
        while waiting:
            for name in self._entries(waiting.pop()):
                if name.endswith("/"):
                    waiting.append(name)
                else:
                    yield name

    def _entries(self, folder: str) -> Iterator[str]:
        """Yield the names in one folder. Those of subfolders end in `/`."""
        with self.catching(folder):
            for entry in noatime.scan(self.root / folder):
                if time.monotonic() > self.deadline:
                    return
                if entry.name in _IGNORED or entry.name.startswith(_IGNORED_PREFIXES):
                    continue
                name = folder + entry.name
                if entry.is_symlink():
                    yield from self._link(name)
                elif entry.is_dir():
                    yield f"{name}/"
                elif entry.is_file():
                    yield name

    def _link(self, name: str) -> Iterator[str]:
        link = self.root / name
        if not os.path.isdir(link):  # noqa: PTH112 (Path.is_dir raises where access is denied)
            yield name
        elif not any(link.samefile(above) for above in link.parents):
            yield f"{name}/"


def _read_all(folder: _Folder, need: DataNeed) -> Messages:
    """Hash every file. The digest is that of `sha256sum`'s list, in the order of the names."""
    names = sorted(folder.files(), key=_portable)
    yield {"entries": len(names), "counted_all": True}
    listing, throttle, label = hashlib.sha256(), Throttle(), f"hashing {need.path}"
    for done, name in enumerate(names):
        with folder.catching(name):
            _reject_placeholder(folder.root / name)
            sha256 = yield from digests.sha256_of(folder.root / name, f"{label}/{name}")
            listing.update(b"%s  ./%s\n" % (sha256.encode(), _portable(name)))
        if throttle.is_due():
            yield Progress(label, done, len(names))
    sha256 = listing.hexdigest()
    yield {"sha256": sha256 if need.sha256 else ""}
    if not folder.problems:
        yield {"full_fingerprint": digests.shorten(sha256)}


def _reject_placeholder(path: Path) -> None:
    """Reject a failed download. A folder of texts may hold pages or empty files on purpose."""
    is_binary = path.suffix.lower() in _NEVER_TEXT
    paths.reject_placeholder(path, pages=is_binary)
    if is_binary and not path.stat().st_size:
        raise DataError("empty", f"{path} has no bytes", path)


def _portable(name: str) -> bytes:
    """Encode a name alike everywhere, though macOS can store an accent apart from its letter."""
    return os.fsencode(unicodedata.normalize("NFC", name))
