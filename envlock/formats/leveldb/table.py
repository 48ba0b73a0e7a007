"""A table has sorted blocks of entries, an index of them, and a footer that finds the index."""

import struct
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from typing import BinaryIO

import cramjam

from envlock.formats.leveldb.coding import (
    TAG_SIZE,
    LevelDBError,
    Opener,
    TaggedEntry,
    checksum,
    parsing,
    varint,
)
from envlock.formats.leveldb.manifest import TableInfo

FOOTER_SIZE = 48
TRAILER = struct.Struct("<BI")
_MAGIC = bytes.fromhex("57fb808b247547db")
_PLAIN, _SNAPPY, _ZSTD = range(3)
_ZSTD_MAGIC = bytes.fromhex("28b52ffd")
_MAX_UNPACKED_SIZE = 2**30
"""The limit holds for one block, and for the keys in it."""


class Table:
    def __init__(self, name: str, info: TableInfo, opener: Opener) -> None:
        self.name = name
        self.info = info
        self._opener = opener

    def check_footer(self) -> None:
        with self._opener(self.name) as file, parsing(self.name):
            self._index_handle(file)

    def forward(self, first: bytes) -> Iterator[TaggedEntry]:
        with self._opener(self.name) as file, parsing(self.name):
            index = _index(self)
            for position in range(bisect_left(index, (first,)), len(index)):
                entries = self._block(file, index[position][2])
                yield from entries[bisect_left(entries, (first,)) :]

    def backward(self, before: bytes | None) -> Iterator[TaggedEntry]:
        with self._opener(self.name) as file, parsing(self.name):
            index = _index(self)
            end = len(index) if before is None else bisect_left(index, (before,)) + 1
            for position in reversed(range(min(end, len(index)))):
                entries = self._block(file, index[position][2])
                kept = None if before is None else bisect_left(entries, (before,))
                yield from reversed(entries[:kept])

    def read_index(self) -> list[TaggedEntry]:
        """Return each block's handle, under a key at or past the block's last one."""
        with self._opener(self.name) as file:
            return self._block(file, self._index_handle(file))

    def _index_handle(self, file: BinaryIO) -> bytes:
        file.seek(max(0, self.info.size - FOOTER_SIZE))
        footer = file.read(FOOTER_SIZE)
        if len(footer) < FOOTER_SIZE or not footer.endswith(_MAGIC):
            raise ValueError("does not end as a table does")
        _, at = varint(footer, 0)
        _, at = varint(footer, at)
        return footer[at:]

    def _block(self, file: BinaryIO, handle: bytes) -> list[TaggedEntry]:
        start, at = varint(handle, 0)
        size, _ = varint(handle, at)
        if start + size + TRAILER.size > self.info.size:
            raise ValueError("points to a block past its end")
        file.seek(start)
        stored = file.read(size + TRAILER.size)
        packing, stated = TRAILER.unpack_from(stored, size)
        if checksum(stored[: size + 1]) != stated:
            raise ValueError(f"fails its checksum in the block at byte {start:,}")
        try:
            return _entries(self._unpack(stored[:size], packing))
        except cramjam.DecompressionError:
            raise ValueError(f"has a block at byte {start:,} that does not unpack") from None

    def _unpack(self, block: bytes, packing: int) -> bytes:
        if packing == _PLAIN:
            return block
        if packing == _SNAPPY:
            size, unpack_into = varint(block, 0)[0], cramjam.snappy.decompress_raw_into
        elif packing == _ZSTD and block.startswith(_ZSTD_MAGIC):
            size, unpack_into = _zstd_size(block), cramjam.zstd.decompress_into
        else:
            raise LevelDBError("unsupported", self.name, "has a compression that is not LevelDB's")
        if size > _MAX_UNPACKED_SIZE:
            raise LevelDBError("unsupported", self.name, "has a block of more than 1 GiB")
        unpacked = bytearray(size)
        unpack_into(block, unpacked)
        return bytes(unpacked)


# A store can have a hundred thousand tables, and only the few in use need their index.
_index = lru_cache(maxsize=32)(Table.read_index)


def _zstd_size(frame: bytes) -> int:
    flags = frame[4]
    single_segment = flags >> 5 & 1
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    width = (single_segment, 2, 4, 8)[flags >> 6]
    return int.from_bytes(frame[start : start + width], "little") + (256 if width == 2 else 0)


def _entries(block: bytes) -> list[TaggedEntry]:
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    entries = []
    at, key, key_bytes = 0, b"", 0
    while at < end:
        shared, fresh, size = block[at], block[at + 1], block[at + 2]
        if shared | fresh | size < 0x80:
            at += 3
        else:
            shared, at = varint(block, at)
            fresh, at = varint(block, at)
            size, at = varint(block, at)
        key = key[:shared] + block[at : at + fresh]
        at += fresh + size
        key_bytes += shared
        if len(key) != shared + fresh or len(key) < TAG_SIZE or key_bytes > _MAX_UNPACKED_SIZE:
            raise ValueError("holds a malformed key")
        tag = int.from_bytes(key[-TAG_SIZE:], "little")
        entries.append((key[:-TAG_SIZE], -tag, block[at - size : at]))
    if at != end:
        raise IndexError
    return entries
