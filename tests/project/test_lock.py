import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envlock.model.errors import InputError
from envlock.model.facts import Level
from envlock.project.files import write_atomically
from envlock.project.lock import format_lock, parse_machines
from tests.support.machines import lock_of, machine

LOCK = lock_of(machine({"env.XLA_FLAGS": ""}), Level.EXACT)
TEXT = format_lock(LOCK)


def test_a_lock_reads_back_whole():
    assert parse_machines(TEXT, "envlock.lock")[0] == LOCK


def test_the_order_of_probing_and_passing_figures_do_not_show():
    other = machine({"env.XLA_FLAGS": "", "memory.total": 5, "host.name": "b"})
    other.facts.values = dict(reversed(other.facts.values.items()))
    other.kernels.reverse()
    other.gpus[0].values["gpu.memory_free"] = 123
    assert format_lock(lock_of(other, Level.EXACT)) == TEXT


def test_a_lock_that_is_cut_anywhere_is_refused():
    for length in range(len(TEXT.rstrip())):
        with pytest.raises(InputError) as caught:
            parse_machines(TEXT[:length], "envlock.lock")
        assert caught.value.where.startswith("envlock.lock")
        assert "envlock lock" in caught.value.fix


@given(st.integers(0, len(TEXT)), st.integers(0, 9), st.text("[]=\"'.\n{}a1,", max_size=4))
def test_a_damaged_lock_is_read_or_refused(start, length, inserted):
    try:
        lock = parse_machines(TEXT[:start] + inserted + TEXT[start + length :], "envlock.lock")[0]
    except InputError as error:
        assert error.where and error.fix
    else:
        assert lock.snapshot.facts.values


def test_a_write_that_fails_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "envlock.lock"
    path.write_text("old")
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) is signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(InputError, match="cannot write"):
            write_atomically(path, TEXT)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [(path.name, "old")]


def test_an_interrupted_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "envlock.lock"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        write_atomically(path, TEXT)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [(path.name, "old")]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_a_link_and_the_permissions_are_kept(tmp_path):
    real, link = tmp_path / "real", tmp_path / "envlock.lock"
    real.touch(0o640)
    link.symlink_to(real)
    write_atomically(link, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (
        True,
        "new",
        0o640,
    )
