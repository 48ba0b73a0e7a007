"""`scripts.fuzz` feeds the LevelDB reader damaged stores here.

With checksums on, damage must be noticed or harmless. With them off, so that it reaches the
parsers, the reader must still end soon and raise nothing but its own error.
"""

import io
import tempfile
from pathlib import Path

from envlock.formats.leveldb import LevelDBError, Store, coding, log, table
from envlock.probes.data.digests import Digest, add_records

TRIALS = 100
"""Making a store takes longer than reading it, so one input is this many kinds of damage to it."""
EDGES = (b"\0", b"\x7f", b"\x80", b"\xff", b"\xff" * 4, b"\xff" * 11, b"\0" * 8)


class AnyChecksum:
    def __ne__(self, other):
        return False


def make_store(chance):
    """Return a new store's files by name, and the records that the library reads from them."""
    import plyvel  # It has no wheel for the newest Pythons, where the other targets still run.

    options = {
        "block_size": chance.choice([64, 1024]),
        "compression": chance.choice(["snappy", None]),
    }
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(chance.randint(1, 4)):
            with plyvel.DB(folder, create_if_missing=True, **options) as store:
                for _ in range(chance.randint(0, 40)):
                    key = b"%03d" % chance.randrange(60)
                    size = chance.choices([0, 20, 200, 40_000], [5, 60, 30, 1])[0]
                    store.put(key, key * size) if chance.random() < 0.8 else store.delete(key)
                records = list(store)
        paths = [path for path in sorted(Path(folder).iterdir()) if not path.name.startswith("LO")]
        return {path.name: path.read_bytes() for path in paths}, records


def damage(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 8])):
        at = chance.randint(0, len(data))
        piece = chance.choice([chance.randbytes(chance.randint(1, 8)), chance.choice(EDGES)])
        replaced = chance.choices([len(piece), 0, len(data)], [8, 1, 1])[0]
        data[at : at + replaced] = piece
    return bytes(data)


def read(files):
    store = Store({name: len(data) for name, data in files.items()}, lambda n: io.BytesIO(files[n]))
    add_records(store, Digest())
    list(store.backward())
    return list(store.forward())


def trial(files, records, chance):
    name = chance.choice(list(files))
    checked = chance.random() < 0.3
    log.checksum = table.checksum = coding.checksum if checked else lambda _: AnyChecksum()
    try:
        found = read(files | {name: damage(files[name], chance)})
    except LevelDBError:
        return
    finally:
        log.checksum = table.checksum = coding.checksum
    # A log that is cut between two records is a valid log, to the library too.
    assert found == records or not (checked and name.endswith(".ldb")), f"{name} was misread"


def damaged_stores(chance):
    files, records = make_store(chance)
    assert read(files) == records, "an undamaged store was misread"
    for _ in range(TRIALS):
        trial(files, records, chance)
