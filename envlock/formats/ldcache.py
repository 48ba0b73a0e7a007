"""glibc's /etc/ld.so.cache maps sonames to paths."""

from envlock.formats.source import ByteSource, damaged

_MAGIC, _OLD_MAGIC = b"glibc-ld.so.cache1.1", b"ld.so-1.7.0"
_FLAGS = {
    "i686": (0x0001, 0x0003),
    "x86_64": (0x0303,),
    "s390x": (0x0403,),
    "ppc64le": (0x0503,),
    "x32": (0x0803,),
    "arm": (0x0003, 0x0903, 0x0B03),
    "aarch64": (0x0A03,),
}
"""ldconfig marks the entries that each processor's loader takes with these flags."""


def read_cache(source: ByteSource, cpu: str = "") -> dict[str, list[str]]:
    """Return the paths for each soname, in order. Without a known `cpu`, they are for any."""
    data = source.read(0, source.size, "its entries")
    if data.startswith(_OLD_MAGIC):
        # Before glibc 2.32 a table in an older layout comes first.
        (count,) = source.unpack("=I", 12, "its header")
        data = data[max(0, data.find(_MAGIC, 16 + 12 * count)) :]
    if not data.startswith(_MAGIC):
        raise damaged("it does not start like a loader's cache")

    def text(offset: int) -> str:
        end = data.find(b"\0", offset, offset + 4096)
        return data[offset : max(end, 0)].decode(errors="surrogateescape")

    cache = ByteSource.of(data)
    (count,) = cache.unpack("=I", 20, "its header")
    paths: dict[str, list[str]] = {}
    for flags, name, path in cache.table("=III12x", 48, count, "its entries"):
        if cpu not in _FLAGS or flags in _FLAGS[cpu]:
            paths.setdefault(text(name), []).append(text(path))
    return paths
