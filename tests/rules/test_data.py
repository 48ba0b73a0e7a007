"""What only a saved snapshot can show; tests/probes/data has the live faults."""

from dataclasses import replace
from typing import get_args

import pytest

from envlock.model.data import DataCause, DataProblem, DataStore
from envlock.model.findings import StatusLine, Undetermined
from envlock.model.matrix import DataNeed
from envlock.model.runs import ProbeFailure
from envlock.model.snapshot import Snapshot
from envlock.rules.data import data
from envlock.rules.judge import judge
from tests.support.snapshots import needing, raised

SOUND = DataStore("train", kind="leveldb", location="/p/train", entries=64, fingerprint="f")
TRAIN = DataNeed("train", where="envlock.toml, [[data]] row 1")


def said(stores, *asked, live=True, **options):
    snapshot = Snapshot.from_dict(Snapshot(data=list(stores)).to_dict())
    return list(data(replace(snapshot, live=live), needing(data=asked, **options)))


@pytest.mark.parametrize("access", ["read", "write"])
@pytest.mark.parametrize("cause", get_args(DataCause))
def test_every_cause_is_one_finding_with_a_fix_or_a_gap(cause, access):
    store = replace(SOUND, access=access, problems=(DataProblem(cause, "the detail"),))
    (judgement,) = said([store], replace(TRAIN, access=access))
    if cause in ("timeout", "unsupported", "unknown"):
        assert isinstance(judgement, Undetermined) and "the detail" in judgement.reason
    else:
        assert (judgement.severity, judgement.about) == ("error", "file:train")
        assert (judgement.evidence[0], judgement.where) == ("the detail", TRAIN.where)


UNANSWERED = {
    "not in the source": ([], TRAIN),
    "in a lock": ([DataStore("train", kind="lmdb", fingerprint="f")], TRAIN),
    "counted for another matrix": ([SOUND], replace(TRAIN, min_entries=1000)),
    "not hashed": ([SOUND], replace(TRAIN, sha256="0" * 64)),
    "no stated size": ([SOUND], replace(TRAIN, min_free=1)),
}


@pytest.mark.parametrize("case", UNANSWERED)
def test_what_is_unknown_is_a_gap_here_and_not_run_in_a_file(case):
    stores, need = UNANSWERED[case]
    assert [type(each) for each in said(stores, need)] == [Undetermined]
    assert [each.ran for each in said(stores, need, live=False)] == [False]


def test_a_report_is_judged_without_its_matrix():
    empty = replace(SOUND, entries=0, counted_all=True)
    assert raised(said([empty], live=False)) == ["error[data-unreadable]"]
    assert said([SOUND]) == [StatusLine("data", "train opens and holds at least 64 records")]


def test_nothing_is_said_without_data():
    assert said([]) == said([], skip=frozenset({"data"})) == []


def test_a_full_disk_is_named_once():
    full = replace(SOUND, access="write", free=0, problems=(DataProblem("no-space", "ENOSPC"),))
    (finding,) = said([full], replace(TRAIN, access="write", min_free=1024))
    assert finding.evidence == ("ENOSPC", "0 bytes is free; `min_free` is 1 KiB")


def test_fewer_inodes_than_the_run_will_make_files():
    store = replace(SOUND, access="write", kind="directory", free_inodes=10)
    need = replace(TRAIN, access="write", min_entries=11)
    assert raised(said([store], need)) == ["warning[disk-full]"]
    assert raised(said([store], replace(need, min_entries=10))) == []


def test_a_path_in_a_command_is_quoted():
    store = replace(SOUND, problems=(DataProblem("no-permission", "", "/p/a b; c"),))
    assert "chmod a+rX '/p/a b; c'" in said([store], TRAIN)[0].fix


def test_a_path_that_a_failed_probe_left_is_one_gap():
    snapshot = Snapshot(failures=[ProbeFailure("data", "timeout")], live=True)
    gaps = judge(snapshot, needing(data=[TRAIN])).gaps
    assert [gap.summary for gap in gaps if "train" in gap.summary] == ["train was not looked at"]
