"""Data stores made by the real libraries, ways to break them, and envlock's view of them."""

import hashlib
import importlib.util
import json
import os
import random
from pathlib import Path

import lmdb

from envlock.model.matrix import DataNeed, Matrix
from envlock.model.needs import Needs
from envlock.model.request import Request
from envlock.model.snapshot import Snapshot
from envlock.probes.context import ProbeContext
from envlock.probes.data import probe
from envlock.rules.data import data
from tests.support.needs import need

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64)
WEB_PAGE = b"<!DOCTYPE html>\n<html><head><title>404 Not Found</title></head></html>\n"


def records(count, size=100, seed=0):
    """Keyed as Caffe keys them. Half of each value compresses."""
    noise = random.Random(seed)
    for n in range(count):
        yield b"%08d" % n, noise.randbytes(size // 2).ljust(size, b".")


def make_lmdb(path, pairs=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with lmdb.open(str(path), map_size=2**34, sync=False, **options) as store:  # noqa: SIM117
        with store.begin(write=True) as transaction:
            transaction.cursor().putmulti(records(5000) if pairs is None else pairs)
    return Path(path)


def leveldb_library():
    need(importlib.util.find_spec("plyvel"), "needs plyvel")
    import plyvel

    return plyvel


def make_leveldb(path, pairs=None, **options):
    """By default with several tables, and its newest records in the log."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    options = {"create_if_missing": True, "write_buffer_size": 2**17} | options
    with leveldb_library().DB(str(path), **options) as store:
        for key, value in records(5000) if pairs is None else pairs:
            store.put(key, value)
    return Path(path)


def part(folder, pattern):
    """The first of a store's files that matches."""
    return min(Path(folder).glob(pattern))


def cut(path, share=0.5):
    os.truncate(path, int(Path(path).stat().st_size * share))


def overwrite(path, at, replacement=b"\xff" * 64):
    with Path(path).open("r+b") as file:
        file.seek(at, os.SEEK_SET if at >= 0 else os.SEEK_END)
        file.write(replacement)


def state_of(root):
    """Every name below `root`, with its bytes, mode and times of change."""
    state = {}
    for path in Path(root).rglob("*"):
        status = path.lstat()
        plain = path.is_file() and not path.is_symlink()
        digest = plain and hashlib.sha256(path.read_bytes()).hexdigest()
        state[path] = (digest, status.st_mode, status.st_mtime_ns, status.st_ctime_ns)
    return state


def write_matrix(*rows, head=""):
    """envlock.toml in the current folder, with a `[[data]]` table for each dict."""
    tables = (
        "[[data]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in row.items())
        for row in rows
    )
    Path("envlock.toml").write_text(head + "\n" + "\n".join(tables), encoding="utf-8")


def visit(path, *, depth="kernels", on_progress=None, **asked):
    """The store as the probe records it, and what the rule says of it."""
    matrix = Matrix(data=(DataNeed(str(path), **asked),))
    context, snapshot = (
        ProbeContext(Request(depth, data=matrix.data), None, on_progress),
        Snapshot(),
    )
    try:
        probe(context, snapshot)
    finally:
        context.close()
    return snapshot.data[0], list(data(snapshot, Needs(matrix)))
