"""Writing, permissions and real file systems that are unfit, through the command."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from envlock.model.findings import StatusLine
from tests.support.command import ENVLOCK, check, envlock
from tests.support.mounts import SYNC_HANGS, private_mounts, replacing_calls, unprivileged
from tests.support.snapshots import raised
from tests.support.stores import make_leveldb, make_lmdb, records, state_of, visit, write_matrix

QUICK = ("--depth", "facts", "--skip", "gpu")
STORAGE = ("data-unreadable", "filesystem-unfit", "disk-full")


@pytest.fixture
def mounts():
    with private_mounts() as mounts:
        yield mounts


def writes(path, kind="directory", **more):
    return {"path": path, "kind": kind, "access": "write", **more}


def findings(*rows, prefix=(), **options):
    """By path, for a matrix of these rows."""
    write_matrix(*rows)
    found = [
        each
        for each in check(*QUICK, prefix=prefix, **options).json["findings"]
        if each["id"] in STORAGE
    ]
    by_path = {each["summary"].split()[0]: each for each in found}
    assert len(by_path) == len(found)
    return by_path


def assert_is(finding, name, *words):
    assert f"{finding['severity']}[{finding['id']}]" == name
    text = " | ".join([finding["summary"], *finding["evidence"], finding["fix"]])
    assert all(word in text for word in words), text


@pytest.mark.parametrize(
    ("kind", "last"),
    [
        ("lmdb", "real LMDB"),
        ("leveldb", "shared mapping"),
        ("file", "read back"),
        (None, "read back"),
    ],
)
def test_a_path_that_does_not_exist_yet_is_tried_and_not_made(kind, last):
    store, said = visit("runs/1/out", access="write", kind=kind)
    assert [type(each) for each in said] == [StatusLine]
    assert store.steps[-1] == last and store.free > 0 and not store.fingerprint
    assert not list(Path().iterdir())


@pytest.mark.parametrize("make", [make_lmdb, make_leveldb])
def test_a_store_that_will_be_written_to_is_left_as_it_was(make):
    make("store", records(10))
    before = state_of(".")
    store, said = visit("store", access="write")
    assert not raised(said) and "lock" in store.steps
    assert state_of(".") == before


def test_paths_that_cannot_be_made():
    Path("file").touch()
    Path("link").symlink_to("unmounted/runs")
    found = findings(
        writes("file/out"), writes("link/out"), writes("file"), writes(os.devnull, "file")
    )
    assert_is(found.pop("file/out"), "error[filesystem-unfit]", "needs a folder")
    assert_is(found.pop("link/out"), "error[filesystem-unfit]", "unmounted/runs")
    assert_is(found.pop("file"), "error[filesystem-unfit]", "a plain file, not a folder")
    assert not found


def test_permissions():
    for name in ("closed-file", "shut/inner", "read-only-lmdb", "written"):
        make_lmdb(name, records(10))
    for name in ("closed-table", "read-only-leveldb"):
        make_leveldb(name)
    for path in [
        *Path().glob("read-only-*/*"),
        *Path().glob("read-only-*"),
        Path("written/data.mdb"),
    ]:
        path.chmod(0o555)
    for path in (
        Path("closed-file/data.mdb"),
        Path("shut"),
        min(Path("closed-table").glob("*.ldb")),
    ):
        path.chmod(0)
    reads = ("closed-file", "shut/inner", "closed-table", "read-only-lmdb", "read-only-leveldb")
    rows = [
        *({"path": name} for name in reads),
        writes("read-only-lmdb/out"),
        writes("written", "lmdb"),
    ]
    try:
        found = findings(*rows, prefix=unprivileged())
    finally:
        Path("shut").chmod(0o755)
    assert_is(found.pop("closed-file"), "error[data-unreadable]", "data.mdb is ----------", "chmod")
    assert_is(found.pop("shut/inner"), "error[data-unreadable]", "shut is d---------")
    assert_is(found.pop("closed-table"), "error[data-unreadable]", ".ldb is ----------")
    assert_is(found.pop("read-only-leveldb"), "warning[filesystem-unfit]", "needs a copy")
    assert_is(found.pop("read-only-lmdb/out"), "error[filesystem-unfit]", "dr-xr-xr-x")
    assert_is(found.pop("written"), "error[filesystem-unfit]", "data.mdb is -r-xr-xr-x")
    assert not found


def test_a_file_system_without_shared_mappings(mounts):
    make_lmdb("disk/lmdb", records(10))
    make_leveldb("disk/leveldb")
    mounts.without_shared_mappings("disk", "home")
    rows = [writes(f"home/new-{kind}", kind) for kind in ("lmdb", "leveldb", "directory")]
    before = state_of("disk")
    found = findings(*rows, {"path": "home/lmdb"}, {"path": "home/leveldb"}, prefix=mounts.prefix)
    assert found.keys() == {"home/new-lmdb", "home/new-leveldb", "home/lmdb", "home/leveldb"}
    for finding in found.values():
        words = ("shared mapping", "ENODEV", "home is fuse", "which passed the same test")
        assert_is(finding, "error[filesystem-unfit]", *words)
    assert state_of("disk") == before


def test_full_and_read_only_file_systems(mounts):
    make_lmdb("archive/lmdb", records(10))
    mounts.read_only("archive")
    mounts.tmpfs("full")
    mounts.fill("full")
    mounts.tmpfs("small")
    mounts.tmpfs("inodes", "nr_inodes=2")
    found = findings(
        {"path": "archive/lmdb"},
        writes("archive/out"),
        writes("archive/lmdb/data.mdb", "lmdb"),
        writes("full/out", "lmdb"),
        writes("small/fits", "lmdb", min_free="1 MB"),
        writes("small/out", min_free="10 MiB"),
        writes("inodes/out"),
        prefix=mounts.prefix,
    )
    assert_is(found.pop("archive/out"), "error[filesystem-unfit]", "read-only", "same test")
    assert_is(found.pop("archive/lmdb/data.mdb"), "error[filesystem-unfit]", "read-only mount")
    assert_is(found.pop("full/out"), "error[disk-full]", "`write`", "tmpfs", "same test")
    assert_is(found.pop("small/out"), "error[disk-full]", "`min_free` is 10 MiB", "same test")
    assert_is(found.pop("inodes/out"), "error[disk-full]", "no inodes")
    assert not found
    assert mounts.run("find {} {} {} -name '.envlock*'", "full", "small", "inodes") == ""


def test_a_store_that_is_a_mount_of_its_own_gets_no_scratch_folder(mounts):
    make_lmdb("made", records(10))
    mounts.tmpfs("volume")
    mounts.run("cp {}/* {}", "made", "volume")
    mounts.fill("volume")
    before = mounts.run("stat -c %y%z {}", "volume")
    found = findings(writes("volume", "lmdb"), prefix=mounts.prefix)
    assert_is(found["volume"], "warning[disk-full]", "cannot grow")
    assert mounts.run("stat -c %y%z {}", "volume") == before


def test_a_mount_whose_server_died(mounts):
    make_lmdb("disk/lmdb", records(10))
    mounts.signal(mounts.fuse("disk", "remote"), "KILL")
    found = findings({"path": "remote/lmdb"}, writes("remote/out"), prefix=mounts.prefix)
    assert_is(found["remote/lmdb"], "error[data-unreadable]", "dead mount", "remote is fuse")
    assert_is(found["remote/out"], "error[filesystem-unfit]", "dead mount")
    assert found["remote/out"]["fault"] == "machine"


def test_rows_that_share_a_worker_get_what_each_would_alone():
    make_lmdb("a", records(10))
    make_lmdb("b", records(20))
    make_lmdb("cut", records(500))
    os.truncate("cut/data.mdb", 9000)
    rows = [{"path": name} for name in ("a", "cut", "b", "gone")] + [writes("out", "lmdb")]

    def stores(*rows):
        write_matrix(*rows)
        found = check(*QUICK).json["snapshot"]["data"]
        return [{**store, "path": "", "free": 0, "free_inodes": 0} for store in found]

    alone = [stores(row)[0] for row in rows]
    assert [bool(store["problems"]) for store in alone] == [False, True, False, True, False]
    again = [row | {"path": "./" * n + row["path"]} for n in range(8) for row in rows]
    assert stores(*again) == alone * 8


def test_a_mount_that_hangs_is_undetermined_and_holds_up_no_other(mounts):
    make_lmdb("sound", records(10))
    server = mounts.fuse("disk", "lower")
    mounts.fuse("lower", "remote")
    mounts.signal(server, "STOP")  # Now a process that asks the upper mount survives SIGKILL.
    write_matrix(*({"path": f"remote/{n}"} for n in range(9)), {"path": "sound"})
    ran = check(*QUICK, "--timeout", 8, prefix=mounts.prefix, timeout=30)
    assert (ran.code, ran.json["verdict"]) == (3, "undetermined")
    *hung, sound = ran.json["snapshot"]["data"]
    assert (sound["entries"], sound["problems"]) == (10, [])
    assert {(each["problems"][0]["cause"], each["filesystem"]) for each in hung} == {
        ("timeout", "fuse")
    }


@pytest.mark.parametrize("ending", ["timeout", "SIGINT", "SIGTERM"])
def test_no_scratch_folder_stays(ending):
    slow_sync = replacing_calls(".", SYNC_HANGS)
    Path("out").mkdir()
    write_matrix(writes("out"))
    command = [ENVLOCK, "check", *QUICK, "--timeout", "5" if ending == "timeout" else "60"]
    with subprocess.Popen(command, env=os.environ | slow_sync, stdout=subprocess.PIPE) as process:
        while not list(Path("out").glob("*/synced")):
            assert process.poll() is None
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        if ending != "timeout":
            process.send_signal(getattr(signal, ending))
        output = process.communicate(timeout=30)[0].decode()
    assert not list(Path("out").iterdir())
    assert not psutil.wait_procs(workers, timeout=5)[1]
    assert ending != "timeout" or (process.returncode == 3 and "`sync`" in output)


def test_sixteen_at_once_in_a_folder_that_is_also_read():
    make_lmdb("shared/lmdb", records(10))
    alone = visit("shared")[0].fingerprint

    def both(_):
        return visit("shared/out", access="write", kind="lmdb")[0], visit("shared")[0]

    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(both, range(16)))
    assert {(out.problems, read.fingerprint) for out, read in results} == {((), alone)}
    assert [path.name for path in Path("shared").iterdir()] == ["lmdb"]


def test_other_data_is_drift_and_a_copy_is_not():
    make_lmdb("train")
    write_matrix({"path": "train"}, writes("out"))
    assert envlock("lock", *QUICK).code == 0
    Path("train").rename("old")
    make_lmdb("train", reversed(list(records(5000))))
    assert check(*QUICK).code == 0
    make_lmdb("train", records(5000, seed=1))
    assert "error[lock-drift]" in check(*QUICK).raised


def test_skipped_data_is_shown_as_not_run():
    write_matrix({"path": "absent"})
    ran = envlock("check", *QUICK, "--skip", "data")
    assert ran.code == 0 and "--skip data" in ran.out
