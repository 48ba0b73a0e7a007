"""Every read from a file, or from a part of one, is bounded and checked."""

from __future__ import annotations

import math
import os
import stat
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

MAX_READ_SIZE = 64 * 2**20
"""No table or piece of code is held in memory past this size, whatever a header says."""
_CHUNK = 2**20
_MAX_STRING_LENGTH = 4096


class FormatError(ValueError):
    """A file is cut, damaged or of a kind that is not read. The text follows `it`."""

    @staticmethod
    def of(error: OSError | FormatError) -> FormatError:
        if isinstance(error, FormatError):
            return error
        if isinstance(error, FileNotFoundError):
            return FormatError("does not exist")
        return FormatError(f"cannot be opened: {(error.strerror or str(error)).lower()}")


class Unsupported(FormatError):
    """A file may well be valid, but is in a form that is not read."""


class ForeignFile(FormatError):
    """A file is not compiled code at all."""


def damaged(why: str) -> FormatError:
    return FormatError(f"is damaged: {why}")


class ByteSource:
    """A source has `size` bytes. Each read names `what` it wants, for the error message."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, start: int = 0) -> None:
        self._fetch = fetch
        self._start = start
        self.size = size

    @classmethod
    def of(cls, data: bytes) -> ByteSource:
        return cls(lambda offset, size: data[offset : offset + size], len(data))

    def part(self, offset: int, size: int, what: str) -> ByteSource:
        self.require(offset, size, what)
        return ByteSource(self._fetch, size, self._start + offset)

    def require(self, offset: int, size: int, what: str) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise FormatError(f"is cut short or damaged: {what} would lie past the end")

    def read(self, offset: int, size: int, what: str) -> bytes:
        self.require(offset, size, what)
        if size > MAX_READ_SIZE:
            raise damaged(f"{what} would take {size:,} bytes")
        data = self._fetch(self._start + offset, size)
        if len(data) != size:
            raise FormatError(f"is cut short: it ends inside {what}")
        return data

    def peek(self, offset: int, size: int) -> bytes:
        """Read up to `size` bytes, or fewer near the end."""
        size = min(size, self.size - offset)
        return self.read(offset, size, "its data") if size > 0 else b""

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def table(self, layout: str, offset: int, count: int, what: str) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(layout, self.read(offset, count * struct.calcsize(layout), what))

    def string(self, offset: int, what: str) -> str:
        """Read the text up to the next zero byte."""
        self.require(offset, 1, what)
        for size in (128, MAX_READ_SIZE // 1024):
            text, ended, _ = self.peek(offset, size).partition(b"\0")
            if ended:
                return text.decode(errors="replace")
        raise damaged(f"{what} has no end")

    def skip_zeros(self, offset: int) -> int:
        """Return the offset of the next byte that is not padding, or of the end."""
        size = 16
        while chunk := self.peek(offset, size):
            if rest := chunk.lstrip(b"\0"):
                return offset + len(chunk) - len(rest)
            offset, size = offset + len(chunk), min(size * 16, _CHUNK)
        return self.size

    def find(self, *needles: bytes) -> int | None:
        """Return the offset of one of the needles, in the first chunk that holds any."""
        overlap = max(map(len, needles))
        for offset in range(0, self.size, _CHUNK):
            chunk = self.peek(offset, _CHUNK + overlap)
            for needle in needles:
                if (found := chunk.find(needle)) >= 0:
                    return offset + found
        return None

    def find_string(self, needle: bytes) -> str | None:
        """Return the whole C string around the first `needle`."""
        if (found := self.find(needle)) is None:
            return None
        start = max(0, found - _MAX_STRING_LENGTH)
        before = self.peek(start, found - start).rpartition(b"\0")[2]
        if needle.startswith(b"\0"):
            before, found = b"", found + 1
        after = self.peek(found, _MAX_STRING_LENGTH).partition(b"\0")[0]
        return (before + after).decode(errors="replace")


@contextmanager
def open_source(path: Path) -> Iterator[ByteSource]:
    """Open an ordinary file for scattered reads, or raise OSError or FormatError."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        raise ForeignFile("is a folder" if stat.S_ISDIR(mode) else "is not an ordinary file")
    with path.open("rb", buffering=0) as file:
        if sys.platform == "linux":
            # Read-ahead would fetch ten times the bytes that the scattered headers take.
            with suppress(OSError):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)

        def read_at(offset: int, size: int) -> bytes:
            if sys.platform == "win32":
                file.seek(offset)
                return file.read(size)
            return os.pread(file.fileno(), size, offset)

        def fetch(offset: int, size: int) -> bytes:
            data = read_at(offset, size)
            while len(data) < size and (more := read_at(offset + len(data), size - len(data))):
                data += more
            return data

        yield ByteSource(fetch, os.fstat(file.fileno()).st_size)


def describe(error: OSError | FormatError) -> str:
    """Say why a file could not be read, in a sentence about `it`."""
    return f"it {FormatError.of(error)}"


def decode_head(head: bytes) -> CharsetMatch:
    """Decode the start of a file that may be text, for a caller that looks only at its ASCII."""
    from charset_normalizer import from_bytes

    # Latin-1 takes any bytes, and no match is too garbled, so there is always one.
    return from_bytes(head, threshold=math.inf, cp_isolation=["utf_8", "utf_16", "latin_1"])[0]
