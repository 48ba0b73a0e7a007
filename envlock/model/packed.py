"""A document is packed into plain letters, to pass through an issue or a job's log."""

import base64
import re
import zlib

PACKED_MARK = "envlock-packed-1"
_PACKED = re.compile(rf"{PACKED_MARK}\s([A-Za-z0-9+/=\s>]*)")


def pack(text: str) -> str:
    """Compress a document that is too long for an issue into lines of plain letters."""
    return f"{PACKED_MARK}\n{base64.encodebytes(zlib.compress(text.encode(), 9)).decode().strip()}"


def unpack(text: str, limit: int) -> str | None:
    """Return the first packed document in `text`.

    Raises OverflowError if it is over `limit`, and ValueError if it is damaged.
    """
    if not (block := _PACKED.search(text)):
        return None
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(base64.b64decode(block[1]), limit + 1)
    except zlib.error as error:
        raise ValueError(error) from None
    if len(data) > limit:
        raise OverflowError("it is too large")
    if not stream.eof:
        raise ValueError("it is cut short")
    return data.decode()
