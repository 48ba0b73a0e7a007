"""Static archives come in the GNU, BSD, Windows and thin forms."""

from collections.abc import Iterator

from envlock.formats.source import ByteSource, damaged

MAGIC, THIN_MAGIC = b"!<arch>\n", b"!<thin>\n"
_HEADER = 60
_MAX_NAME_LENGTH = 4096


def members(archive: ByteSource) -> Iterator[tuple[str, ByteSource | None]]:
    """Yield each member's name and content. A thin archive has paths, and no contents."""
    thin = archive.peek(0, len(THIN_MAGIC)) == THIN_MAGIC
    offset, long_names = len(MAGIC), ByteSource.of(b"")
    while offset < archive.size:
        name, digits, end = archive.unpack("16s32x10s2s", offset, "a member's header")
        if end != b"`\n" or not digits.strip().isdigit():
            raise damaged("a member's header is not one")
        name, size, offset = name.rstrip(), int(digits), offset + _HEADER
        is_table = name.startswith(b"/") and not name[1:2].isdigit()
        content = None
        if is_table or not thin:
            content = archive.part(offset, size, "a member")
            offset += size + size % 2
        if name == b"//" and content:
            long_names = content
        elif not is_table:
            name, content = _named(name, content, long_names)
            if not name.startswith(b"__.SYMDEF"):
                yield name.decode(errors="replace"), content


def _named(
    name: bytes, content: ByteSource | None, table: ByteSource
) -> tuple[bytes, ByteSource | None]:
    if name.startswith(b"#1/") and name[3:].isdigit() and content:
        length = int(name[3:])
        name = content.peek(0, min(length, _MAX_NAME_LENGTH))
        content = content.part(length, content.size - length, "a member")
    elif name.startswith(b"/") and name[1:].isdigit():
        name = table.peek(int(name[1:]), _MAX_NAME_LENGTH).partition(b"\n")[0]
    return name.partition(b"\0")[0].removesuffix(b"/"), content
