"""LevelDB's files share their coding of numbers, checksums and entries, and one error type."""

import contextlib
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO, Literal

import google_crc32c

Opener = Callable[[str], BinaryIO]
"""An opener opens one of the store's files by name."""
TaggedEntry = tuple[bytes, int, bytes]
"""An entry is a key, its negated tag and a value, so that a key's newest entry sorts first.

A tag is a sequence number, followed by a byte that is 1 for a value and 0 for a deletion.
"""
ErrorCause = Literal["incomplete", "cut", "damaged", "unsupported"]
TAG_SIZE = 8


class LevelDBError(Exception):
    def __init__(self, cause: ErrorCause, file: str, detail: str) -> None:
        super().__init__(f"{file} {detail}")
        self.cause = cause
        self.file = file
        self.detail = detail


@contextlib.contextmanager
def parsing(file: str) -> Iterator[None]:
    """Blame `file` for bytes that make no sense."""
    try:
        yield
    except ValueError as error:
        raise LevelDBError("damaged", file, str(error)) from None
    except (IndexError, struct.error):
        raise LevelDBError("damaged", file, "holds a record that ends too soon") from None


def checksum(data: bytes) -> int:
    """Return the CRC-32C, rotated and offset as LevelDB stores it."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """Return the number at `at`, and where it ends."""
    if data[at] < 0x80:
        return data[at], at + 1
    number = 0
    for place in range(10):
        number |= (data[at + place] & 0x7F) << 7 * place
        if data[at + place] < 0x80:
            return number, at + place + 1
    raise ValueError("holds a number that does not end")


def counted(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """Return the start and the end of the bytes whose length is at `at`."""
    length, start = varint(data, at)
    if start + length > len(data):
        raise IndexError
    return start, start + length
