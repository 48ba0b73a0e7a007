"""Text files are read as people save them, and a write never leaves half a file.

charset_normalizer can choose wrongly for a text with few letters outside ASCII. It often does for
traditional Chinese in GBK, and always does for UTF-8 with a stray byte.
"""

import codecs
import contextlib
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from envlock.model.errors import InputError

STDIN = "-"
MATRIX_FILE = "envlock.toml"
LOCK_FILE = "envlock.lock"
PYPROJECT_FILE = "pyproject.toml"
# envlock opens these without being asked to, and a clone decides what they are.
_PROJECT_FILES = (MATRIX_FILE, LOCK_FILE, PYPROJECT_FILE)
_OPEN_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+")
_EDIT_TIMEOUT = 30
_UNICODE = ("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be")
# Each list ends in an encoding that takes any byte, so that one stray byte spoils no file.
TOML_ENCODINGS = (*_UNICODE, "cp1252", "latin_1")
TEXT_ENCODINGS = (*_UNICODE, "cp1252", "gb2312", "gb18030", "cp932", "cp1251", "cp866")
_BLANKED_CONTROLS = bytes.maketrans(b"\a\b\x1b", b"   ")
_HEAD_LENGTH = 8192
_CONTROL_CODE = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
_BINARY_STARTS = (b"\x7fELF", b"\x89PNG", b"%PDF-", b"PK\3\4", b"\x1f\x8b", b"\xff\xd8\xff")


def shown(path: str | Path) -> str:
    """Return the path as messages name it: from the current folder, where that is shorter."""
    if str(path) == STDIN:
        return "standard input"
    with contextlib.suppress(OSError, ValueError):
        return min(str(path), os.path.relpath(path), key=len)
    return str(path)


def read_text(
    path: str | Path, *, megabytes: int, encodings: Sequence[str] = TEXT_ENCODINGS
) -> str:
    """Return a file's text with `\\n` line ends and no byte-order mark. `-` is standard input."""
    text, _ = decode(read_bytes(path, megabytes=megabytes), shown(path), encodings)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_bytes(path: str | Path, *, megabytes: int) -> bytes:
    try:
        if str(path) == STDIN:
            if sys.stdin is None:
                raise OSError(0, "it is closed")
            return _read(sys.stdin.buffer, shown(path), megabytes)
        _refuse_special_file(Path(path))
        with Path(path).open("rb") as file:
            return _read(file, shown(path), megabytes)
    except OSError as error:
        is_folder = os.path.isdir(path)  # noqa: PTH112
        fix = "name a file, not a folder" if is_folder else "check the path and its permissions"
        raise InputError(f"cannot read it: {error.strerror}", where=shown(path), fix=fix) from None


def decode(data: bytes, name: str, encodings: Sequence[str]) -> tuple[str, str]:
    """Return a file's text, and the encoding that would write it back. Refuse a binary file."""
    # Nearly every file is plain UTF-8, and the library's import would be most of reading it.
    with contextlib.suppress(UnicodeDecodeError):
        encoding = "utf_8_sig" if data.startswith(codecs.BOM_UTF8) else "utf_8"
        if not _CONTROL_CODE.search(text := data.decode(encoding), 0, _HEAD_LENGTH):
            return text, encoding
    from charset_normalizer import from_bytes

    matches = from_bytes(
        # The library scores colour codes and backspaces as noise, and would prefer garbled UTF-16.
        data.translate(_BLANKED_CONTROLS),
        cp_isolation=list(encodings),
        threshold=3,  # Progress bars and tables score below this, and UTF-16 read as bytes above.
        preemptive_behaviour=False,  # A traceback may quote `encoding="latin-1"`.
    )
    # A score is chance for a few letters, and valid UTF-8 is not. GBK's rarer letters lose a tie,
    # since a no-break space and the ASCII letter after it spell one of them.
    match = min(
        matches,
        key=lambda m: (m.encoding != "utf_8", m.chaos, m.could_be_from_charset == ["gb18030"]),
        default=None,
    )
    if match is None:
        raise _binary_file(name)
    encoding = "utf_8_sig" if match.bom and match.encoding == "utf_8" else match.encoding
    text = data.decode(encoding)
    head = text[:_HEAD_LENGTH]
    if len(_CONTROL_CODE.findall(head)) > max(2, len(head) / 20):
        raise _binary_file(name)
    return text, encoding


def _binary_file(name: str) -> InputError:
    fix = "give a text file; `envlock inspect` reads compiled ones"
    return InputError("it is a binary file, not text", where=name, fix=fix)


def _read(file: BinaryIO, name: str, megabytes: int) -> bytes:
    limit = megabytes * 10**6
    too_large = InputError(
        f"it is over the limit of {megabytes} MB",
        where=name,
        fix="check that it is the right file; of a long log, keep the start and the end",
    )
    with contextlib.suppress(OSError):
        if os.fstat(file.fileno()).st_size > limit:
            raise too_large
    head = file.read(_HEAD_LENGTH)
    if head.startswith((*_BINARY_STARTS, bytes(_HEAD_LENGTH))):
        raise _binary_file(name)
    rest = file.read(limit + 1 - len(head))
    if len(head) + len(rest) > limit:
        raise too_large
    return head + rest


def is_descriptor(path: str | Path) -> bool:
    return _OPEN_DESCRIPTOR.fullmatch(str(path)) is not None


def write_atomically(path: str | Path, content: str | bytes) -> None:
    """Write a file so that readers see the old one or the new. Keep its links and permissions."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    target = Path(path)
    try:
        refuse_unsafe_target(target)
        if is_descriptor(path) or (target.exists() and not target.is_file()):
            with target.open("ab") as file:
                file.write(data)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise _cannot_write(path, error) from None


def append_once(path: Path, lines: str) -> None:
    """Add lines to the end of a text file that lacks them, in that file's own encoding."""
    old = read_bytes(path, megabytes=10) if path.exists() else b""
    text, encoding = decode(old, shown(path), TEXT_ENCODINGS)
    if lines not in text:
        added = f"{text}\n{lines}\n"
        write_atomically(path, added.encode(encoding, errors="backslashreplace"))


@contextlib.contextmanager
def editing(path: Path) -> Iterator[None]:
    """Keep other envlock processes, on any host, from editing the file meanwhile."""
    import filelock

    _refuse_link_out(path)
    target = path.resolve()
    marker = target.with_name(f".{target.name}.editing")
    try:
        # Unlike the other kinds, this lock removes its file and needs no support from NFS.
        with filelock.SoftFileLock(marker, timeout=_EDIT_TIMEOUT):
            yield
    except filelock.Timeout:
        fix = f"try again; if no other envlock is running, remove {shown(marker)}"
        raise InputError("another envlock is editing it", where=shown(path), fix=fix) from None
    except OSError as error:
        raise _cannot_write(path, error) from None


def refuse_unsafe_target(path: Path) -> None:
    """Raise InputError for a project's file that must not be written."""
    _refuse_special_file(path)
    _refuse_link_out(path)


def _cannot_write(path: str | Path, error: OSError) -> InputError:
    fix = "check the path, and that its folder is writable and has space"
    return InputError(f"cannot write it: {error.strerror}", where=shown(path), fix=fix)


def _refuse_special_file(path: Path) -> None:
    """Refuse a project's file that is a pipe or a terminal, since opening it could block."""
    if path.name in _PROJECT_FILES and path.exists() and not (path.is_file() or path.is_dir()):
        fix = "remove it, or restore it from version control"
        raise InputError("it is a pipe or a device, not a regular file", where=shown(path), fix=fix)


def _refuse_link_out(path: Path) -> None:
    """Refuse a project's file that is a link out of its clone, or into git's own files."""
    if path.name not in _PROJECT_FILES or not path.is_symlink():
        return
    folder, target = path.parent.resolve(), Path(os.path.realpath(path))
    # A home folder can be a repository too, and is no part of the projects in it.
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111
    parents = (parent for parent in (folder, *folder.parents) if not home.is_relative_to(parent))
    clone = next((parent for parent in parents if (parent / ".git").exists()), folder)
    if not target.is_relative_to(clone) or ".git" in target.relative_to(clone).parts:
        message = f"it is a link to {target}, which is not one of the project's files"
        fix = "remove the link; or, to write that file, name it with -o"
        raise InputError(message, where=shown(path), fix=fix)


def _replace(target: Path, data: bytes) -> None:
    draft = target.with_name(f".envlock-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
