"""The files in a wheel or another zip file are read in place."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from envlock.formats.source import ByteSource, FormatError, Unsupported, damaged

_BLOCK = 2**20
_MAX_CHECKPOINTS = 256
_INPUT = 2**14
_MAX_MEMBER_SIZE = 16 * 2**30
_ENCRYPTED = 0x1


def members(path: Path, wheel: ByteSource) -> Iterator[tuple[str, ByteSource]]:
    try:
        with zipfile.ZipFile(path) as listing:
            infos = listing.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError):
        raise FormatError("is cut short or damaged: its zip directory cannot be read") from None
    for info in infos:
        if info.file_size:
            yield info.filename, _content(wheel, info)


def _content(wheel: ByteSource, info: zipfile.ZipInfo) -> ByteSource:
    if info.flag_bits & _ENCRYPTED:
        raise Unsupported("is encrypted")
    if info.file_size > _MAX_MEMBER_SIZE:
        raise Unsupported("holds a file of over 16 GiB, which is read only once unpacked")
    magic, name, extra = wheel.unpack("<4s22xHH", info.header_offset, "a member's header")
    if magic != b"PK\3\4":
        raise damaged("a member's header is not one")
    stored = wheel.part(info.header_offset + 30 + name + extra, info.compress_size, "a member")
    if info.compress_type == zipfile.ZIP_STORED:
        return stored
    if info.compress_type != zipfile.ZIP_DEFLATED:
        raise Unsupported("is not compressed with deflate, so it is read only once unpacked")
    return ByteSource(_Inflater(stored, info.file_size).fetch, info.file_size)


class _Inflater:
    """An inflater seeks in a deflate stream, which zipfile would restart at each step back."""

    def __init__(self, stream: ByteSource, size: int) -> None:
        self._stream = stream
        self._spacing = size // (_BLOCK * _MAX_CHECKPOINTS) + 1
        self._checkpoints: list[tuple[Any, int]] = [(zlib.decompressobj(-zlib.MAX_WBITS), 0)]
        self._state, self._position = self._checkpoints[0][0].copy(), 0
        self._number, self._block = 0, bytearray()

    def fetch(self, offset: int, size: int) -> bytes:
        pieces = []
        while size > 0:
            number, start = divmod(offset, _BLOCK)
            piece = self._read_block(number, min(start + size, _BLOCK))[start : start + size]
            if not piece:
                break
            pieces.append(piece)
            offset, size = offset + len(piece), size - len(piece)
        return b"".join(pieces)

    def _read_block(self, number: int, length: int) -> bytearray:
        nearest = min(number // self._spacing, len(self._checkpoints) - 1)
        if not nearest * self._spacing <= self._number <= number:
            self._restart(nearest)
        while self._number < number:
            self._fill(_BLOCK)
            if len(self._block) < _BLOCK:
                return bytearray()
            self._number, self._block = self._number + 1, bytearray()
            if self._number == len(self._checkpoints) * self._spacing:
                self._checkpoints.append((self._state.copy(), self._position))
        self._fill(length)
        return self._block

    def _restart(self, checkpoint: int) -> None:
        state, self._position = self._checkpoints[checkpoint]
        self._state = state.copy()
        self._number, self._block = checkpoint * self._spacing, bytearray()

    def _fill(self, length: int) -> None:
        while len(self._block) < length and not self._state.eof:
            data = self._stream.peek(self._position, _INPUT)
            try:
                output = self._state.decompress(data, length - len(self._block))
            except zlib.error:
                raise damaged("it does not decompress") from None
            if not data and not output:
                break
            self._position += len(data) - len(self._state.unconsumed_tail)
            self._block += output
