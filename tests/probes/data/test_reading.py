"""Each fault in a store that the real library made. No visit may change what it looks at."""

import hashlib
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import lmdb
import pytest

from envlock.model.findings import StatusLine, Undetermined
from envlock.probes.data import folder
from tests.support.mounts import private_mounts
from tests.support.needs import need
from tests.support.snapshots import raised
from tests.support.stores import (
    LFS_POINTER,
    WEB_PAGE,
    cut,
    leveldb_library,
    make_leveldb,
    make_lmdb,
    overwrite,
    part,
    records,
    state_of,
    visit,
)

STORE = Path("data/store")
DATA = STORE / "data.mdb"
FORMATS = [{"lib_version": 0}, {"lib_version": 1}] if lmdb.__version__ >= "3" else [{}]


def make_file(path, content=b"one\ntwo\nthree"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def make_folder(path):
    for n in range(6):
        make_file(path / f"class{n % 2}" / f"{n}.jpg", b"image %d" % n)


MAKERS = {"lmdb": make_lmdb, "leveldb": make_leveldb, "file": make_file, "directory": make_folder}


def look(path=STORE, **asked):
    before = state_of(".")
    result = visit(path, **asked)
    assert state_of(".") == before
    return result


def rejected(cause, words, **asked):
    store, said = look(**asked)
    assert raised(said) == ["error[data-unreadable]"] and len(said) == 1, said
    assert cause is None or cause in [problem.cause for problem in store.problems]
    assert words in " | ".join([said[0].summary, *said[0].evidence, said[0].fix])
    assert said[0].summary.startswith(str(asked.get("path", STORE))) and said[0].fix


def passes(**asked):
    store, said = look(**asked)
    assert [type(each) for each in said] == [StatusLine], said
    assert store.fingerprint
    return store


def remove():
    shutil.rmtree(STORE) if STORE.is_dir() else STORE.unlink()


def replace_with(make, *arguments):
    remove()
    make(STORE, *arguments)


def delete_every_record():
    with leveldb_library().DB(str(STORE)) as store:
        for key, _ in records(5000):
            store.delete(key)


def put(pattern, content):
    part(STORE, pattern).write_bytes(content)


FAULTS = {
    "lmdb: no records": (lambda: replace_with(make_lmdb, []), None, "holds no records"),
    "lmdb: empty folder": (lambda: replace_with(Path.mkdir), "empty", "holds no files"),
    "lmdb: no data file": (DATA.unlink, "incomplete", "no data.mdb"),
    "lmdb: zero bytes": (lambda: cut(DATA, 0), "empty", "0 bytes"),
    "lmdb: cut in its header": (lambda: os.truncate(DATA, 3000), "cut", "inside its header"),
    "lmdb: cut in half": (lambda: cut(DATA), "cut", "cut short"),
    "lmdb: cut by a few bytes": (lambda: cut(DATA, 0.9999), "cut", "cut short"),
    "lmdb: bad header": (lambda: overwrite(DATA, 0), "damaged", "does not start as an LMDB"),
    "lmdb: zeros for pages": (lambda: overwrite(DATA, 8192, bytes(2**19)), "damaged", "damaged"),
    "lmdb: ones for pages": (lambda: overwrite(DATA, 16384, b"\xff" * 2**19), "damaged", "damaged"),
    "lmdb: pointer": (lambda: put("data.mdb", LFS_POINTER), "lfs-pointer", "git lfs pull"),
    "lmdb: web page": (lambda: put("data.mdb", WEB_PAGE), "web-page", "404 Not Found"),
    "lmdb: a LevelDB": (lambda: replace_with(make_leveldb), "wrong-kind", 'kind = "leveldb"'),
    "lmdb: one level down": (
        lambda: replace_with(lambda path: make_lmdb(path / "train")),
        "nested",
        "data/store/train",
    ),
    "lmdb: its data is a dangling link": (
        lambda: (DATA.unlink(), DATA.symlink_to("gone")),
        "dangling-link",
        "link to gone",
    ),
    "leveldb: no records": (lambda: replace_with(make_leveldb, []), None, "holds no records"),
    "leveldb: all deleted": (delete_every_record, None, "holds no records"),
    "leveldb: empty folder": (lambda: replace_with(Path.mkdir), "empty", "holds no files"),
    "leveldb: no CURRENT": (lambda: part(STORE, "CURRENT").unlink(), "incomplete", "CURRENT is"),
    "leveldb: CURRENT as text": (
        lambda: put("CURRENT", b"MANIFEST-000002\r\n"),
        "damaged",
        "Windows",
    ),
    "leveldb: no manifest": (lambda: part(STORE, "MANIFEST*").unlink(), "incomplete", "MANIFEST"),
    "leveldb: cut manifest": (lambda: cut(part(STORE, "MANIFEST*"), 0.6), "cut", "MANIFEST"),
    "leveldb: empty manifest": (lambda: put("MANIFEST*", b""), "cut", "MANIFEST"),
    "leveldb: bad manifest": (
        lambda: overwrite(part(STORE, "MANIFEST*"), 20),
        "damaged",
        "MANIFEST",
    ),
    "leveldb: no table": (lambda: part(STORE, "*.ldb").unlink(), "incomplete", ".ldb is missing"),
    "leveldb: cut table": (lambda: cut(part(STORE, "*.ldb")), "cut", ".ldb has"),
    "leveldb: bad footer": (lambda: overwrite(part(STORE, "*.ldb"), -64), "damaged", ".ldb does"),
    "leveldb: bad block": (lambda: overwrite(part(STORE, "*.ldb"), 50), "damaged", "checksum"),
    "leveldb: bad log": (lambda: overwrite(part(STORE, "*.log"), 300), "damaged", ".log"),
    "leveldb: table is a pointer": (lambda: put("*.ldb", LFS_POINTER), "lfs-pointer", "lfs pull"),
    "leveldb: CURRENT is a pointer": (
        lambda: put("CURRENT", LFS_POINTER),
        "lfs-pointer",
        "CURRENT",
    ),
    "leveldb: web page": (lambda: replace_with(make_file, WEB_PAGE), "web-page", "direct link"),
    "leveldb: an LMDB": (lambda: replace_with(make_lmdb), "wrong-kind", 'kind = "lmdb"'),
    "leveldb: a RocksDB": (lambda: make_file(STORE / "IDENTITY"), "wrong-kind", "RocksDB"),
    "file: missing": (remove, "missing", "does not exist"),
    "file: in other letters": (lambda: STORE.rename("data/Store"), "missing", "it has Store"),
    "file: dangling": (lambda: replace_with(Path.symlink_to, "gone"), "dangling-link", "to gone"),
    "file: a loop": (lambda: replace_with(Path.symlink_to, "store"), "dangling-link", "nowhere"),
    "file: below a dangling link": (
        lambda: (shutil.rmtree("data"), Path("data").symlink_to("unmounted")),
        "dangling-link",
        "link to unmounted",
    ),
    "file: empty": (lambda: cut(STORE, 0), None, "is empty"),
    "file: pointer": (lambda: make_file(STORE, LFS_POINTER), "lfs-pointer", "git lfs pull"),
    "file: web page": (lambda: make_file(STORE, WEB_PAGE), "web-page", "404 Not Found"),
    "file: web page from PowerShell": (
        lambda: make_file(STORE, ("\r\n" + WEB_PAGE.decode().upper()).encode("utf-16")),
        "web-page",
        "404",
    ),
    "file: a bucket's refusal": (
        lambda: make_file(STORE, b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code>'),
        "web-page",
        "AccessDenied",
    ),
    "file: a folder": (lambda: replace_with(make_folder), "wrong-kind", "a folder, not"),
    "file: a pipe": (lambda: replace_with(os.mkfifo), "wrong-kind", "a pipe"),
    "directory: only litter": (
        lambda: replace_with(lambda path: make_file(path / "train" / ".gitkeep")),
        None,
        "holds no files",
    ),
    "directory: of pointers": (
        lambda: [path.write_bytes(LFS_POINTER) for path in STORE.rglob("*.jpg")],
        "lfs-pointer",
        "git lfs pull",
    ),
    "directory: a file": (lambda: replace_with(make_file), "wrong-kind", "a plain file, not"),
}


@pytest.mark.parametrize("case", FAULTS)
def test_fault(case):
    kind = case.partition(":")[0]
    spoil, cause, words = FAULTS[case]
    MAKERS[kind](STORE)
    spoil()
    rejected(cause, words, kind=kind)


@pytest.mark.parametrize(
    ("kind", "count"), [("lmdb", 5000), ("leveldb", 5000), ("file", 3), ("directory", 6)]
)
def test_a_sound_input_is_recognised_and_counted(kind, count):
    MAKERS[kind](STORE)
    quick, counted, full = passes(), passes(min_entries=count), passes(depth="full")
    assert (quick.kind, counted.entries) == (kind, count)
    assert quick.fingerprint == counted.fingerprint == full.fingerprint
    assert quick.full_fingerprint == full.full_fingerprint != ""
    rejected(None, f"it holds {count:,}; `min_entries` is {count + 1:,}", min_entries=count + 1)


@pytest.mark.parametrize("make", [make_lmdb, make_leveldb])
def test_a_large_store_is_sampled_and_has_the_same_fingerprint_at_every_depth(make):
    make(STORE, records(25_000))
    quick, counted, full = passes(), passes(min_entries=24_000), passes(depth="full")
    assert quick.fingerprint == counted.fingerprint == full.fingerprint
    assert full.full_fingerprint and not (quick.full_fingerprint or counted.full_fingerprint)
    assert counted.entries >= 24_000 and full.entries == 25_000


def test_a_large_file_is_sampled_and_only_full_depth_sees_one_changed_byte():
    make_file(STORE, bytes(2**25))
    first = passes(depth="full")
    overwrite(STORE, 2**16, b"!")
    assert passes().fingerprint == first.fingerprint
    assert passes(depth="full").full_fingerprint != first.full_fingerprint
    overwrite(STORE, -1, b"!")
    assert passes().fingerprint != first.fingerprint


def test_an_empty_store_passes_where_the_matrix_allows_it():
    make_lmdb(STORE, [])
    assert passes(min_entries=0).entries == 0


@pytest.mark.parametrize("version", FORMATS)
def test_lmdb_in_a_single_file_of_either_format(version):
    make_lmdb(STORE, subdir=False, **version)
    assert passes().kind == "lmdb"
    cut(STORE)
    rejected("cut", "cut short")


@pytest.mark.parametrize("version", FORMATS)
def test_an_lmdb_that_is_short_only_of_free_pages_is_sound(version):
    make_lmdb(STORE, **version)
    with lmdb.open(str(STORE), map_size=2**30) as store:
        for count in (3, 3, 300):
            with store.begin(write=True) as transaction:
                for key, value in records(count, 5000):
                    transaction.put(b"x" + key, value)
                for key, _ in records(count):
                    transaction.delete(b"x" + key)
        stated = (store.info()["last_pgno"] + 1) * store.stat()["psize"]
    assert DATA.stat().st_size < stated
    assert passes(depth="full").entries == 5000


def test_an_lmdb_that_lacks_the_end_of_one_large_value():
    make_lmdb(STORE)
    for n in range(4):  # Leaves free pages, so that the tree is not written at the file's end.
        make_lmdb(STORE, records(200, seed=n))
    make_lmdb(STORE, [(b"00001234", bytes(2**20))])
    os.truncate(DATA, DATA.stat().st_size - 4096)
    rejected("cut", "cut short")


def test_named_databases_count_by_their_records_and_survive_compaction():
    STORE.mkdir(parents=True)
    with lmdb.open(str(STORE), max_dbs=3, map_size=2**30) as store:
        kinds = {b"images": {}, b"tags": {"dupsort": True}, b"ids": {"integerkey": True}}
        named = [store.open_db(name, **options) for name, options in kinds.items()]
        for database in named * 2:
            with store.begin(database, write=True) as transaction:
                for n in range(300):
                    transaction.put(n.to_bytes(8, sys.byteorder), b"v" * 48)
        Path("copy").mkdir()
        store.copy("copy", compact=True)
    first, second = passes(depth="full"), passes(path="copy", depth="full")
    assert first.entries == 900
    assert (first.fingerprint, first.full_fingerprint) == (
        second.fingerprint,
        second.full_fingerprint,
    )


def compact_lmdb():
    Path("copy").mkdir()
    with lmdb.open(str(STORE)) as store:
        store.copy("copy", compact=True)


def compact_leveldb():
    shutil.copytree(STORE, "copy")
    with leveldb_library().DB("copy", block_size=700, compression=None) as store:
        store.put(b"passing", b"through")
        store.delete(b"passing")
        store.compact_range(start=b"", stop=b"\xff")


@pytest.mark.parametrize(
    ("kind", "compact"), [("lmdb", compact_lmdb), ("leveldb", compact_leveldb)]
)
def test_fingerprints_follow_the_records_and_not_the_files(kind, compact):
    MAKERS[kind](STORE)
    compact()
    pairs = list(records(5000))
    MAKERS[kind]("shuffled", pairs[::-1])
    MAKERS[kind]("other-middle", pairs[:100] + list(records(5000, seed=1))[100:4900] + pairs[4900:])
    MAKERS[kind]("one-changed", [*pairs[:1234], (pairs[1234][0], b"new"), *pairs[1235:]])
    names = (STORE, "copy", "shuffled", "other-middle", "one-changed")
    stores = [passes(path=name, depth="full") for name in names]
    assert len({(store.fingerprint, store.full_fingerprint) for store in stores[:3]}) == 1
    assert stores[3].fingerprint != stores[0].fingerprint
    assert stores[4].full_fingerprint != stores[0].full_fingerprint


def test_a_folders_fingerprint_ignores_litter_and_sees_changes():
    make_folder(STORE)
    first = passes().fingerprint
    shutil.copytree(STORE, "copy", copy_function=shutil.copyfile)
    make_file(Path("copy/.DS_Store"))
    Path("copy/unused").mkdir()
    Path("copy/class0/up").symlink_to("..")
    assert passes(path="copy").fingerprint == first
    make_file(Path("copy/class1/3.jpg"), b"image X")
    assert passes(path="copy").fingerprint != first


def test_a_large_folder_is_counted_no_further_than_asked():
    make_file(STORE / "0")
    for n in range(1, 13_000):
        os.link(STORE / "0", STORE / str(n))
    quick, asked = visit(STORE)[0], visit(STORE, min_entries=12_000)[0]
    assert (quick.entries, quick.counted_all) == (10_001, False)
    assert (asked.entries, asked.counted_all) == (12_000, False)
    assert quick.fingerprint == asked.fingerprint


def test_the_wide_fingerprint_sees_folders_that_the_quick_one_does_not_open():
    for n in range(300):
        make_file(STORE / f"{n:03}/image")
    first = visit(STORE)[0]
    shutil.copytree(STORE, "copy")
    assert visit("copy", depth="full")[0].wide_fingerprint == first.wide_fingerprint != ""
    (STORE / "299/image").rename(STORE / "299/other")
    second = visit(STORE)[0]
    assert second.fingerprint == first.fingerprint
    assert second.wide_fingerprint != first.wide_fingerprint


def test_a_listing_that_runs_out_of_time_gives_no_wide_fingerprint():
    make_folder(STORE)
    assert folder._wide_fingerprint(STORE, timeout=-1) == ""


def test_one_bad_file_among_sound_ones_is_a_warning():
    make_folder(STORE)
    (STORE / "extra.bin").symlink_to("gone")
    _, said = look()
    assert raised(said) == ["warning[data-unreadable]"]
    assert "extra.bin is a link to gone" in said[0].evidence[0]


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("file", "sha256sum data/store"),
        ("lmdb", "sha256sum data/store/data.mdb"),
        (
            "directory",
            "cd data/store; find . -type f | LC_ALL=C sort | xargs sha256sum | sha256sum",
        ),
    ],
)
def test_sha256_is_what_sha256sum_gives(kind, command):
    MAKERS[kind](STORE)
    right = subprocess.check_output(command, shell=True, text=True)[:64]
    assert passes(sha256=right).sha256 == right
    rejected(None, f"its sha256 is  {right}", sha256="0" * 64)


def test_a_leveldbs_sha256_survives_compaction():
    make_leveldb(STORE)
    compact_leveldb()
    passes(path="copy", sha256=look(sha256="0" * 64)[0].sha256)


def test_markup_that_is_the_data_passes():
    passes(path=make_file(Path("page.HTML"), WEB_PAGE))
    passes(path=make_file(Path("crawl.txt"), WEB_PAGE), sha256=hashlib.sha256(WEB_PAGE).hexdigest())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_lines_are_counted_however_they_were_saved(encoding, ending):
    make_file(STORE, f"é{ending}b{ending}c{ending}".encode(encoding))
    assert look(min_entries=9)[0].entries == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("title", ["Erreur", "Erreur!"])
def test_a_long_page_is_found_however_it_was_saved(encoding, title):
    # The title's length decides whether the part that is read ends inside a UTF-8 letter.
    page = f"<html><title>{title}</title>" + "é" * 2000
    make_file(STORE, page.encode(encoding))
    rejected("web-page", "Erreur")


def test_lines_of_a_binary_file_are_unknown():
    make_file(STORE, bytes(100))
    assert [type(each) for each in look(min_entries=2)[1]] == [Undetermined]


def test_full_depth_finds_damage_between_the_samples_and_shows_progress():
    make_leveldb(STORE, records(60_000), write_buffer_size=2**22, block_size=256)
    sound, shown = passes(), []
    look(depth="full", on_progress=shown.append)
    assert any(progress.total for progress in shown)
    overwrite(part(STORE, "*.ldb"), -200_000, b"\xff")
    assert passes().fingerprint == sound.fingerprint
    rejected("damaged", "checksum", depth="full")


def test_full_depth_finds_a_scrambled_lmdb_page():
    make_lmdb(STORE, records(60_000))
    overwrite(DATA, 4096 * 9, bytes(4096))
    passes()
    rejected("damaged", "is damaged", depth="full")


@pytest.mark.parametrize("spoil", [lambda log: cut(log, 0.51), Path.unlink])
def test_a_log_that_lost_records_is_a_warning_since_the_library_opens_the_store(spoil):
    make_leveldb(STORE)
    spoil(part(STORE, "*.log"))
    assert raised(look()[1]) == ["warning[data-unreadable]"]
    rejected(None, "the newest records may be lost", min_entries=5000)


def test_a_programs_own_key_order_is_unknown_and_no_fault():
    backwards = {"comparator": lambda a, b: (a < b) - (a > b), "comparator_name": b"backwards"}
    make_leveldb(STORE, records(10), **backwards)
    (gap,) = look()[1]
    assert isinstance(gap, Undetermined) and "backwards" in gap.reason


@contextmanager
def running(opening, then="sys.stdin.read()"):
    script = f"import sys\n{opening}\nprint(flush=True)\n{then}"
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe) as process:
        try:
            assert process.stdout.readline() == b"\n"
            yield process
        finally:
            process.kill()


def test_a_leveldb_that_another_process_holds():
    make_leveldb(STORE, records(10))
    with running(f"import plyvel; store = plyvel.DB('{STORE}')") as holder:
        rejected("held", f"process {holder.pid} has it open")
        assert raised(visit(STORE, access="write")[1]) == ["error[data-unreadable]"]
    passes()


def test_a_script_may_hold_its_own_leveldb():
    make_leveldb(STORE, records(10))
    with leveldb_library().DB(str(STORE)):
        assert not visit(STORE)[0].problems


def test_an_lmdb_that_another_process_is_reading():
    make_lmdb(STORE)
    with running(f"import lmdb; reading = lmdb.open('{STORE}', readonly=True).begin()"):
        passes(depth="full")


def test_an_lmdb_that_another_process_is_rewriting_is_never_called_damaged():
    make_lmdb(STORE, records(20_000))
    rewrite = """while True:
        with store.begin(write=True) as transaction:
            for n in random.sample(range(20_000), 500):
                transaction.put(b"%08d" % n, bytes(random.randrange(300)))"""
    opening = f"import lmdb, random; store = lmdb.open('{STORE}', map_size=2**32, sync=False)"
    with running(opening, rewrite):
        assert [raised(visit(STORE, depth=each)[1]) for each in ("facts", "full")] == [[], []]


@pytest.mark.parametrize("kind", MAKERS)
def test_access_times_stay(kind):
    need(sys.platform == "linux", "needs Linux")
    if kind == "lmdb":  # Its library opens the file, which only a read-only view hides.
        with private_mounts():
            pass
    MAKERS[kind](STORE)
    paths = [STORE, *STORE.rglob("*")]
    for path in paths:
        os.utime(path, (1000, 2000))
    assert visit(STORE, depth="full")[0].full_fingerprint
    assert {path.stat().st_atime for path in paths} == {1000}


@pytest.mark.parametrize(("content", "cause"), [(b"", "empty"), (WEB_PAGE, "web-page")])
def test_a_folder_of_failed_downloads(content, cause):
    for n in range(4):
        make_file(STORE / f"{n}.JPG", content)
        make_file(Path("texts") / f"{n}.txt", content)
    store, said = look()
    assert (raised(said), store.problems[0].cause) == (["error[data-unreadable]"], cause)
    assert raised(look("texts")[1]) == []


@pytest.mark.parametrize("pad", ["", " "])
def test_a_long_page_with_a_byte_order_mark_is_found_wherever_its_head_ends(pad):
    make_file(STORE, (f"<html><title>Erreur</title>{pad}" + "é" * 50_000).encode("utf-8-sig"))
    rejected("web-page", "Erreur")
