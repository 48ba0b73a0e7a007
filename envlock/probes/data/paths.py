"""These functions find what is at a path, or exactly why nothing is."""

import errno
import os
import re
import stat
from itertools import islice
from pathlib import Path

from envlock.formats.source import decode_head
from envlock.probes.data import lmdb_pages, noatime
from envlock.probes.data.messages import DataError

_LEVELDB_PART = re.compile(r"MANIFEST-\d{6,}|\d{6,}\.ldb")
_LFS_POINTER = re.compile(r"version https://(git-lfs|hawser)\.github\.com/spec/v1\s")
_WEB_PAGE = re.compile(
    r"""(?aisx) \s* (<\?xml [^>]*> \s*)? (<!-- .*? --> \s*)?
    ( <!doctype \s+ html  # <!DOCTYPE html>
    | <html [\s>]         # <html lang="en">
    | <error> \s* <code>  # <Error><Code>AccessDenied</Code>, from an object store
    )"""
)
_MARKUP = (".htm", ".html", ".xhtml", ".shtml", ".php", ".jinja", ".j2")
_MAX_NAMES = 200
"""Only this many names are looked at to tell what a folder is."""


def nearest_existing(path: Path) -> Path:
    """Return the path itself, or the folder in which the rest of it would be made."""
    for place in (path, *path.parents):
        try:
            place.stat()
        except OSError as error:
            if os.path.lexists(place) and error.errno in (errno.ENOENT, errno.ELOOP):
                raise _dangling(place) from None
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
        else:
            if place != path and not place.is_dir():
                raise DataError("wrong-kind", f"{place} is a file, where the path needs a folder")
            return place
    raise DataError("missing", f"{path.anchor} does not exist")


def require(path: Path) -> None:
    if (place := nearest_existing(path)) == path:
        return
    import difflib

    name = path.relative_to(place).parts[0]
    names = {entry.lower(): entry for entry in _first_names(place)}
    close = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.8)
    hint = f", but it has {names[close[0]]}" if close else ""
    if "*" in name:
        hint = "; a `[[data]]` path is not a glob, so name the folder"
    raise DataError("missing", f"{place} has no {name}{hint}")


def failure(error: OSError | DataError, path: Path) -> DataError:
    """Explain an error in reading `path` or something in it."""
    if isinstance(error, DataError):
        return error
    named = Path(error.filename) if isinstance(error.filename, str) else path
    named = named if named.is_absolute() else path
    if isinstance(error, PermissionError):
        return denied(named)
    if isinstance(error, FileNotFoundError) and os.path.lexists(named):
        return _dangling(named)
    return DataError.of(error, f"reading {named}", named)


def denied(path: Path) -> DataError:
    """Name the first thing on the way to `path` that is closed to this user."""
    real = Path(os.path.realpath(path))
    ways = (*reversed(path.parents), *reversed(real.parents))
    closed = next((folder for folder in ways if not os.access(folder, os.X_OK)), real)
    try:
        mode = f" is {stat.filemode(closed.stat().st_mode)} and"
    except OSError:
        mode = ""
    return DataError("no-permission", f"{closed}{mode} is closed to this user", closed)


def kind_of(path: Path) -> str:
    """Return one of the matrix's kinds, `rocksdb`, or `special` for a pipe or a device."""
    if path.is_file():
        named = path.name == "data.mdb" or path.suffix == ".lmdb"
        return "lmdb" if named or lmdb_pages.has_magic(noatime.head(path)) else "file"
    if not path.is_dir():
        return "special"
    if any(os.path.lexists(path / name) for name in ("data.mdb", "lock.mdb")):
        return "lmdb"
    current = (path / "CURRENT").is_file() and noatime.head(path / "CURRENT", 9) == b"MANIFEST-"
    if current or any(map(_LEVELDB_PART.fullmatch, _first_names(path))):
        return "rocksdb" if os.path.lexists(path / "IDENTITY") else "leveldb"
    return "directory"


def not_a_store(folder: Path, kind: str) -> DataError:
    """Explain a plain folder that lies where a store of `kind` should be."""
    names = sorted(_first_names(folder))
    for inner in (folder / name for name in names):
        if os.access(inner, os.R_OK | os.X_OK) and inner.is_dir() and kind_of(inner) == kind:
            return DataError("nested", f"the store is one level down, in {inner.name}", inner.name)
    if all(name.startswith(".") for name in names):
        return DataError("empty", "the folder holds no files")
    lacking = "data.mdb" if kind == "lmdb" else "CURRENT file and no manifest"
    return DataError("incomplete", f"the folder has no {lacking}")


def reject_placeholder(path: Path, *, pages: bool = True) -> None:
    """Raise DataError for what a failed download or checkout leaves in the place of data."""
    # Every file of a data set comes here, and few start like either, so few need decoding.
    if not re.match(rb"[^!-~]*[v<]", noatime.head(path)):
        return
    text = re.sub(r"^[^!-~]*", "", str(decode_head(noatime.head(path, 4096))))[:1024]
    if _LFS_POINTER.match(text):
        raise DataError("lfs-pointer", f"{path} is a Git LFS pointer", path)
    if pages and path.suffix.lower() not in _MARKUP and _WEB_PAGE.match(text):
        found = re.search(r"<(?:title|code)>([ -;=-~]{1,80})<", text, re.IGNORECASE)
        title = f" that says `{found[1].strip()}`" if found else ""
        raise DataError("web-page", f"{path} holds a page{title}", path)


def _dangling(link: Path) -> DataError:
    detail = f"{link} is a link to {link.readlink()}, which leads nowhere"
    return DataError("dangling-link", detail, link)


def _first_names(folder: Path) -> list[str]:
    try:
        return [entry.name for entry in islice(noatime.scan(folder), _MAX_NAMES)]
    except PermissionError:
        return []
