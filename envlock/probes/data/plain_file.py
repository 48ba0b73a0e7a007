"""A plain file's entries are its lines."""

import io
from pathlib import Path

from envlock.formats.source import decode_head
from envlock.model.matrix import DataNeed
from envlock.probes.data import noatime, paths
from envlock.probes.data.digests import CHUNK, SMALL_BYTES, Digest, add_pieces, sha256_of, shorten
from envlock.probes.data.messages import DataError, Messages

_PIECES = 256


def read(path: Path, need: DataNeed, full: bool) -> Messages:
    sha256 = ""
    if full or need.sha256 or path.stat().st_size <= SMALL_BYTES:
        sha256 = yield from sha256_of(path, f"hashing {need.path}")
        yield {"full_fingerprint": shorten(sha256), "sha256": sha256 if need.sha256 else ""}
    if sha256 != need.sha256:
        paths.reject_placeholder(path)
    digest = Digest()
    add_pieces(path, digest, _PIECES)
    yield {"fingerprint": digest.short}
    if not noatime.head(path, 1):
        yield {"entries": 0, "counted_all": True}
    elif (wanted := need.min_entries or 0) > 1:
        lines = _count_lines(path, wanted)
        yield {"entries": min(lines, wanted), "counted_all": lines < wanted}


def _count_lines(path: Path, wanted: int) -> int:
    start = decode_head(noatime.head(path, 8192))
    if "\0" in str(start):
        detail = "`min_entries` counts lines, and the file is not text"
        raise DataError("unsupported", detail, "file")
    lines, last = 0, "\n"
    with io.TextIOWrapper(noatime.open_file(path), start.encoding, errors="replace") as file:
        while lines < wanted and (chunk := file.read(CHUNK)):
            lines, last = lines + chunk.count("\n"), chunk[-1]
    return lines + (last != "\n")
