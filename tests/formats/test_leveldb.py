"""The reader beside the real library."""

import importlib
import io
import shutil
import struct
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from envlock.formats.leveldb import LevelDBError, Store
from envlock.formats.leveldb.coding import checksum
from envlock.formats.leveldb.log import BLOCK_SIZE, HEADER, Records
from envlock.formats.leveldb.manifest import TableInfo
from envlock.formats.leveldb.table import Table
from tests.support.stores import leveldb_library, make_leveldb, records

KEYS = st.binary(max_size=3).map(lambda key: bytes(byte % 3 * 127 for byte in key))
# Around the size of a log's block, so that records end at every place in one.
SIZES = st.one_of(st.integers(0, 200), st.integers(32_730, 32_770), st.just(100_000))
BATCHES = st.lists(st.tuples(KEYS, st.none() | SIZES), min_size=1, max_size=6)
HISTORIES = st.lists(
    st.one_of(BATCHES, BATCHES, st.sampled_from(["reopen", "compact"])), max_size=14
)


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def opened(files):
    return Store({name: len(data) for name, data in files.items()}, lambda n: io.BytesIO(files[n]))


@settings(max_examples=60)
@given(HISTORIES, KEYS, st.sampled_from(["snappy", None]))
def test_any_history_reads_as_the_library_reads_it(history, key, compression):
    options = {"block_size": 64, "compression": compression, "bloom_filter_bits": 10}
    with tempfile.TemporaryDirectory() as folder:
        real = leveldb_library().DB(folder, create_if_missing=True, **options)
        for turn, step in enumerate(history):
            if step == "reopen":
                real.close()
                real = leveldb_library().DB(folder, **options)
            elif step == "compact":
                real.compact_range()
            else:
                with real.write_batch() as batch:
                    for name, size in step:
                        value = (bytes(range(turn, 251)) * 500)[:size]
                        batch.delete(name) if size is None else batch.put(name, value)
        expected = list(real)
        real.close()
        store = opened(files_of(folder))
    assert not store.losses
    assert list(store.forward()) == expected
    assert list(store.backward()) == expected[::-1]
    assert list(store.forward(key)) == [pair for pair in expected if pair[0] >= key]
    assert list(store.backward(key)) == [pair for pair in expected[::-1] if pair[0] < key]


def test_a_repaired_store_with_old_names_and_leftovers():
    make_leveldb("store")
    leveldb_library().repair_db("store")
    shutil.rmtree("store/lost", ignore_errors=True)
    files = {name.replace(".ldb", ".sst"): data for name, data in files_of("store").items()}
    store = opened(files | {"000999.ldb": b"left by a crash"})
    assert not store.losses
    assert list(store.forward()) == list(records(5000))


def test_a_log_that_an_old_writer_padded_with_zeros():
    files = files_of(make_leveldb("store", records(10)))
    store = opened(files | {"000003.log": files["000003.log"].ljust(65536, b"\0")})
    assert not store.losses
    assert list(store.forward()) == list(records(10))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = make_leveldb(tmp_path_factory.mktemp("small"), records(12, 20), block_size=100)
    files = files_of(make_leveldb(folder, list(records(15, 20))[12:]))
    return {name: data for name, data in files.items() if not name.startswith("LO")}


def test_no_changed_byte_changes_the_records_unnoticed(small):
    expected, noticed = list(records(15, 20)), set()
    for name, data in small.items():
        for at in range(len(data)):
            changed = data[:at] + bytes([data[at] ^ 0x81]) + data[at + 1 :]
            try:
                store = opened(small | {name: changed})
                assert list(store.forward()) == expected or store.losses, (name, at)
            except LevelDBError:
                noticed.add(name)
    assert noticed == small.keys()


def one_block_table(stored, packing):
    def block(data, packing):
        return data + struct.pack("<BI", packing, checksum(data + bytes([packing])))

    index = b"\0\x09\x02" + b"l" + bytes(8) + bytes([0, len(stored)]) + struct.pack("<II", 0, 1)
    footer = bytes([0, 0, len(stored) + 5, len(index)]).ljust(40, b"\0")
    data = block(stored, packing) + block(index, 0) + footer + struct.pack("<Q", 0xDB4775248B80FB57)
    return Table("1.ldb", TableInfo(b"k", b"k", 1, len(data)), lambda _: io.BytesIO(data))


@pytest.mark.parametrize("size", [100, 1000])
def test_zstd_blocks(size):
    zstd = importlib.import_module(
        "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    )
    length = bytes([size]) if size < 128 else bytes([size & 127 | 128, size >> 7])
    plain = b"\0\x09" + length + b"k\x01" + bytes(7) + b"v" * size + struct.pack("<II", 0, 1)
    table = one_block_table(zstd.compress(plain), 2)
    assert list(table.forward(b"")) == [(b"k", -1, b"v" * size)]


@pytest.mark.parametrize(("stored", "packing"), [(b"zlib", 4), (b"\xff\xff\xff\xff\x0f", 1)])
def test_blocks_that_cannot_be_unpacked_here_prove_no_damage(stored, packing):
    with pytest.raises(LevelDBError) as caught:
        list(one_block_table(stored, packing).forward(b""))
    assert caught.value.cause == "unsupported"


def test_an_early_writers_empty_first_piece_is_no_damage():
    def piece(kind, data):
        return HEADER.pack(checksum(bytes([kind]) + data), len(data), kind) + data

    filler = b"x" * (BLOCK_SIZE - 2 * HEADER.size)
    log = io.BytesIO(piece(1, filler) + piece(2, b"") + piece(1, b"next"))
    assert [record for record, _ in Records(log)] == [filler, b"next"]
