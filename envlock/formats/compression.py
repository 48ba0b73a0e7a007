"""The output of each decompression is bounded by the caller, never by the data."""

import sys
import zlib
from typing import Any

from envlock.formats.source import ByteSource, Unsupported, damaged

_CHUNK = 2**17
"""A chunk holds the largest zstd block, since less input may give no output."""
_BROKEN = "its compressed GPU code does not decompress"


class NoDecompressor(Unsupported):
    """The reporter has no compiled libraries, and a Python can be built without zstd."""

    def __init__(self, method: str) -> None:
        super().__init__(f"holds GPU code in {method}, which this Python cannot decompress")


def zstd_start(stream: ByteSource, size: int) -> bytes:
    """Decompress up to `size` bytes from the start of a zstd stream."""
    try:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
    except ImportError:
        raise NoDecompressor("zstd") from None
    return _start(zstd.ZstdDecompressor(), zstd.ZstdError, stream, size)


def zlib_start(stream: ByteSource, size: int) -> bytes:
    """Decompress up to `size` bytes from the start of a zlib stream."""
    return _start(zlib.decompressobj(), zlib.error, stream, size)


def lz4_block(block: ByteSource, size: int) -> bytes:
    try:
        import cramjam
    except ImportError:
        raise NoDecompressor("LZ4") from None
    output = bytearray(size)
    data = block.read(0, block.size, "its compressed GPU code")
    try:
        # The block has no size of its own; cramjam reads one from its first four bytes.
        cramjam.lz4.decompress_block_into(size.to_bytes(4, "little") + data, output)
    except cramjam.DecompressionError:
        raise damaged(_BROKEN) from None
    return bytes(output)


def _start(decompressor: Any, failure: type[Exception], stream: ByteSource, size: int) -> bytes:
    output = bytearray()
    try:
        for offset in range(0, stream.size, _CHUNK):
            if decompressor.eof or len(output) >= size:
                break
            output += decompressor.decompress(stream.peek(offset, _CHUNK), size - len(output))
    except failure:
        raise damaged(_BROKEN) from None
    return bytes(output)
