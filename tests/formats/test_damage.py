"""Cut, damaged and foreign files."""

import os
import random
import struct
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envlock.formats import wheel
from envlock.formats.ldcache import read_cache
from envlock.formats.source import ByteSource, FormatError, open_source
from envlock.probes.binaries import read_binary
from tests.formats import samples
from tests.formats.mutation import mutate, survives
from tests.formats.samples import SAMPLES
from tests.support.command import envlock
from tests.support.needs import need


def written(data, name="file"):
    Path(name).write_bytes(data)
    return Path(name)


@pytest.mark.parametrize("form", SAMPLES)
def test_mutated_files_give_a_record_or_a_message(form):
    data = SAMPLES[form].build().read_bytes()
    for seed in range(25):
        survives(written(mutate(data, random.Random(f"{form} {seed}"))))


@pytest.mark.parametrize(
    "form", [sample for sample in SAMPLES if sample not in ("PTX", "thin archive")]
)
@pytest.mark.parametrize("kept", [0.2, 0.6, 0.9])
def test_a_cut_file_is_refused(form, kept):
    data = SAMPLES[form].build().read_bytes()
    error = read_binary(written(data[: int(len(data) * kept)]), role="project").error
    assert "cut short" in error


@pytest.mark.parametrize("field", [8, 16, 56], ids=["size", "compressed size", "full size"])
@pytest.mark.parametrize("value", [2**23, 2**31, 2**62])
@pytest.mark.parametrize("mode", ["speed", "size"])
def test_no_allocation_follows_a_damaged_size(field, value, mode):
    data = bytearray(samples.a_fatbin(mode).read_bytes())
    struct.pack_into("<Q", data, 16 + field, value)
    refused = survives(written(data))
    assert refused or field != 8


FOREIGN = {
    b"": "it is empty",
    b"just some notes\n": "it is not an ELF or PE file",
    b"#!/bin/sh\nexec true\n": "it is a script",
    b"version https://git-lfs.github.com/spec/v1\n": "git lfs pull",
    b"\xcf\xfa\xed\xfe" + bytes(99): "Mach-O",
    b"MZ" + bytes(99): "has no PE header",
    b"\x7fELF": "cut short",
    b".version 8.0\n": "no `.target` line",
    b"PK\3\4" + bytes(99): "its zip directory",
}


@pytest.mark.parametrize("data", FOREIGN, ids=FOREIGN.values())
def test_a_foreign_file_is_named_for_what_it_is(data):
    assert FOREIGN[data] in read_binary(written(data), role="project").error


def test_inspect_names_each_bad_file_and_still_lists_the_good_ones():
    written(samples.a_library().read_bytes()[:5000], "cut.so")
    Path("folder").mkdir()
    ran = envlock("inspect", "--format=json", "cut.so", "absent", "folder", samples.a_fatbin())
    assert ran.code == 2
    assert [each["kind"] for each in ran.json["files"]] == ["fat binary"]
    assert "cannot read cut.so: it is cut short" in ran.err
    assert "cannot read absent: it does not exist" in ran.err
    assert "cannot read folder: it is a folder" in ran.err


def test_a_pipe_is_not_waited_for():
    need(hasattr(os, "mkfifo"), "needs named pipes")
    os.mkfifo("pipe.so")
    assert read_binary(Path("pipe.so"), role="project").error == "it is not an ordinary file"


def test_a_thin_archive_without_its_members_names_one():
    moved = written(SAMPLES["thin archive"].build().read_bytes())
    assert "_0.o', which does not exist" in read_binary(moved, role="project").error


@pytest.fixture(scope="module")
def deflated(tmp_path_factory):
    data = random.Random(1).randbytes(2**19).hex().encode() * 3 + bytes(2**21 + 5)
    path = tmp_path_factory.mktemp("wheel") / "a.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr("member", data)
    with open_source(path) as source:
        ((_, member),) = wheel.members(path, source)
        yield member, data


@given(st.integers(0, 5), st.integers(-70, 70), st.sampled_from([1, 64, 5000, 2**20 + 1]))
def test_a_wheels_member_reads_the_same_in_any_order(deflated, megabyte, nudge, size):
    member, data = deflated
    offset = max(0, megabyte * 2**20 + nudge)
    assert member.peek(offset, size) == data[offset : offset + size]


@given(st.randoms(use_true_random=False))
def test_a_damaged_loader_cache_gives_entries_or_a_message(random):
    path = Path("/etc/ld.so.cache")
    need(path.exists(), "needs glibc")
    try:
        entries = read_cache(ByteSource.of(mutate(path.read_bytes()[: 2**17], random)))
    except FormatError as error:
        assert "damaged" in str(error)
    else:
        assert all(entries.values())
