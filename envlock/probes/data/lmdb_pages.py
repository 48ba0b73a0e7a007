"""LMDB's library does not tell whether a file is whole, so a little of its layout is read here.

A valid file can be shorter than its header says, but only by pages that are on the free list.
"""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_MAGIC = struct.pack("=I", 0xBEEFC0DE)
_PAGE_HEADERS = (16, 24)
"""A page's header has these sizes in LMDB 0.9 and 1.0, on 64-bit machines."""
_META = struct.Struct("=4s20xI36xQ48xQQ")
_NODE = struct.Struct("=IHH")
_WORD = struct.Struct("=Q")
_NO_PAGE = 2**64 - 1
_BRANCH = _SPILLED = 1


class LmdbHeader(NamedTuple):
    revision: int
    last_page: int
    free_root: int
    page_size: int
    page_header: int

    @property
    def is_new_format(self) -> bool:
        return self.page_header == _PAGE_HEADERS[1]

    @property
    def size(self) -> int:
        return (self.last_page + 1) * self.page_size


def has_magic(start: bytes) -> bool:
    return any(start.startswith(_MAGIC, at) for at in _PAGE_HEADERS)


def read_header(file: BinaryIO) -> LmdbHeader:
    """Read the newer of the two headers. Raise EOFError, or ValueError if it is not LMDB's."""
    file.seek(0)
    start = file.read(32)
    skip = next((at for at in _PAGE_HEADERS if start.startswith(_MAGIC, at)), None)
    if skip is None:
        raise ValueError("does not start as an LMDB from a 64-bit machine does")
    headers: list[LmdbHeader] = []
    for _ in range(2):
        meta = _read(file, skip + (headers[0].page_size if headers else 0), _META.size)
        magic, page_size, free_root, last_page, revision = _META.unpack(meta)
        if magic != _MAGIC or not 256 <= page_size <= 65536 or page_size.bit_count() != 1:
            raise ValueError("has a damaged header")
        headers.append(LmdbHeader(revision, last_page, free_root, page_size, skip))
    return max(headers)


def is_whole(file: BinaryIO, header: LmdbHeader) -> bool:
    present = os.fstat(file.fileno()).st_size // header.page_size
    lacking = header.last_page + 1 - present
    if lacking <= 0:
        return True
    try:
        return len({page for page in _free_pages(file, header) if page >= present}) >= lacking
    except (EOFError, struct.error):
        return False


def _free_pages(file: BinaryIO, header: LmdbHeader) -> Iterator[int]:
    waiting, seen = [header.free_root], {_NO_PAGE}
    skip = header.page_header
    # LMDB 0.9 counts places in a page from its start, and 1.0 from the end of its header.
    base = skip if header.is_new_format else 0
    while waiting:
        if (number := waiting.pop()) in seen:
            continue
        seen.add(number)
        page = _read(file, number * header.page_size, header.page_size)
        flags, end = struct.unpack_from("=HH", page, skip - 6)
        for (place,) in struct.iter_unpack("=H", page[skip : base + end]):
            size, marks, key_size = _NODE.unpack_from(page, base + place)
            if flags & _BRANCH:
                waiting.append(size | marks << 32)
                continue
            at = base + place + _NODE.size + key_size
            listed = page[at : at + size]
            if marks & _SPILLED:
                listed = _read(file, _WORD.unpack_from(page, at)[0] * header.page_size + skip, size)
            (count,) = _WORD.unpack_from(listed)
            yield from (free for (free,) in _WORD.iter_unpack(listed[8 : 8 + 8 * count]))


def _read(file: BinaryIO, start: int, size: int) -> bytes:
    if start + size > os.fstat(file.fileno()).st_size:
        raise EOFError
    file.seek(start)
    return file.read(size)
