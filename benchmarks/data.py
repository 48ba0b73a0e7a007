"""What `check` costs with more rows, or a larger store: `python -m benchmarks.data`.

It needs plyvel, and 1 GB.
"""

import itertools
import os
import random
import sys
import tempfile
from pathlib import Path

import lmdb
import plyvel

from benchmarks.measure import ENVLOCK, Command, measure, target

SMALL, LARGE = 100_000, 1_000_000
CHECK = [ENVLOCK, "check", "--depth", "facts", "--skip", "gpu"]
"""The data is read as at the default depth, and no kernel's time hides its cost."""
SCANS = {
    "lmdb": "import lmdb; sum(1 for _ in lmdb.open('store', readonly=True).begin().cursor())",
    "leveldb": "import plyvel; sum(1 for _ in plyvel.DB('store'))",
    "directory": "import os; os.listdir('store')",
}


def records(count):
    noise = random.Random(0)
    return ((b"%08d" % n, noise.randbytes(200)) for n in range(count))


def make_lmdb(path, count):
    with lmdb.open(str(path), map_size=2**32) as store, store.begin(write=True) as transaction:
        transaction.cursor().putmulti(records(count), append=True)


def make_leveldb(path, count):
    with plyvel.DB(str(path), create_if_missing=True) as store:
        for key, value in records(count):
            store.put(key, value)


def make_directory(path, count):
    """Of links to a few files, to spare the disk."""
    path.mkdir()
    for n in range(count):
        if n % 1000:
            os.link(f"{path}/{n - n % 1000}", f"{path}/{n}")
        else:
            (path / str(n)).write_bytes(b"image")


def make_file(path, count):
    path.write_bytes(b"a line\n" * count)


def project(folder, kind, make, count):
    folder.mkdir()
    make(folder / "store", count)
    (folder / "envlock.toml").write_text(f'[[data]]\npath = "store"\nkind = "{kind}"\n')
    return folder


def compare(kind, make):
    print(kind)
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (project(Path(scratch, str(n)), kind, make, n) for n in (SMALL, LARGE))
        costs = measure(
            {
                "check, with no data": Command(CHECK),
                f"check, {SMALL:,} entries": Command(CHECK, cwd=small),
                f"check, {LARGE:,} entries": Command(CHECK, cwd=large),
            }
        )
        # After the others, since LevelDB's library rewrites the store.
        scan = Command([sys.executable, "-c", SCANS[kind]], cwd=large)
        measure({f"a plain scan of {LARGE:,} entries": scan}, rounds=3)
    _, few, many = costs.values()
    target(f"{kind}: time for ten times the entries", many.seconds / few.seconds, at_most=2)
    target(f"{kind}: peak MB", many.megabytes, at_most=200)


def many_rows():
    """The rows take turns at being an LMDB, a LevelDB, a folder, a file and an output."""
    makers = (make_lmdb, make_leveldb, make_directory, make_file, None)
    with tempfile.TemporaryDirectory() as scratch:
        rows = []
        for n, make in zip(range(100), itertools.cycle(makers)):
            rows.append(f'[[data]]\npath = "{n}"\naccess = "{"read" if make else "write"}"\n')
            if make:
                make(Path(scratch, str(n)), 100)
        commands = {}
        for count in (1, 100):
            (matrix := Path(scratch, f"{count}.toml")).write_text("".join(rows[:count]))
            commands[f"check, [[data]] rows: {count}"] = Command([*CHECK, "--matrix", matrix])
        one, many = measure(commands, rounds=11).values()
    target("100 [[data]] rows / one row", many.seconds / one.seconds, at_most=3)


if __name__ == "__main__":
    many_rows()
    compare("lmdb", make_lmdb)
    compare("leveldb", make_leveldb)
    compare("directory", make_directory)
