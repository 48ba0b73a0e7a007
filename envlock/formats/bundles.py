"""AMD's GPU code comes in offload bundles, which are plain or compressed."""

from collections.abc import Iterator

from envlock.formats import compression
from envlock.formats.source import ByteSource, Unsupported, damaged

PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED = b"CCOB"

_HEADERS = {1: ("", 20), 2: ("<I", 24), 3: ("<Q", 32)}
"""Each version has a layout for the total size, which version 1 lacks, and a header size."""
_METHODS = {0: compression.zlib_start, 1: compression.zstd_start}
_TABLE_SIZE = 2**16
_MAX_ENTRIES = 512
_MAX_ID_LENGTH = 256
_ALIGNMENT = 4096


def targets(section: ByteSource) -> Iterator[str]:
    """Yield each bundle's targets, such as `gfx90a` and `gfx90a:xnack-`."""
    offset = 0
    while (offset := section.skip_zeros(offset)) < section.size:
        rest = section.part(offset, section.size - offset, "an offload bundle")
        ids, size = _compressed(rest) if rest.peek(0, 4) == COMPRESSED else _table(rest)
        section.require(offset, size, "an offload bundle")
        yield from filter(None, map(target_of, ids))
        offset += size


def target_of(name: str) -> str:
    """Return the GPU in an id like `hipv4-amdgcn-amd-amdhsa--gfx90a`, or "" for the host's."""
    return name.partition("-amdhsa-")[2].removeprefix("unknown").lstrip("-")


def _table(bundle: ByteSource) -> tuple[list[str], int]:
    """Return a plain bundle's ids, and its size."""
    magic, count = bundle.unpack("<24sQ", 0, "an offload bundle")
    if magic != PLAIN or count > _MAX_ENTRIES:
        raise damaged("its GPU code is not a run of offload bundles")
    ids, at, end = [], 32, 32
    for _ in range(count):
        offset, size, length = bundle.unpack("<QQQ", at, "an offload bundle")
        if length > _MAX_ID_LENGTH:
            raise damaged("an entry of an offload bundle has an impossible name")
        ids.append(bundle.read(at + 24, length, "an offload bundle").decode(errors="replace"))
        at += 24 + length
        end = max(end, at, offset + size)
    return ids, end


def _compressed(bundle: ByteSource) -> tuple[list[str], int]:
    version, method = bundle.unpack("<HH", 4, "an offload bundle")
    if version not in _HEADERS or method not in _METHODS:
        raise Unsupported(f"holds an offload bundle of unknown version {version}, method {method}")
    layout, header = _HEADERS[version]
    size = bundle.unpack(layout, 8, "an offload bundle")[0] if layout else _next_bundle(bundle)
    stream = bundle.part(header, size - header, "an offload bundle")
    return _table(ByteSource.of(_METHODS[method](stream, _TABLE_SIZE)))[0], size


def _next_bundle(bundle: ByteSource) -> int:
    starts = range(_ALIGNMENT, bundle.size, _ALIGNMENT)
    found = (at for at in starts if bundle.peek(at, len(PLAIN)).startswith((PLAIN, COMPRESSED)))
    return next(found, bundle.size)
