from pathlib import Path
from typing import get_args

import pytest

from envlock import knowledge
from envlock.formats.compiled import Compiled
from envlock.formats.gpu_code import GpuCode
from envlock.knowledge import archs, cuda, matlab, owners
from envlock.knowledge.tables import is_verified, read_table
from envlock.model.values import Version

V = Version.parse
ASCENDING = {
    "architectures": "cc",
    "cudnn": "cudnn_from",
    "drivers": "branch",
    "rocm": "rocm",
    "shared_memory": "cc",
    "toolkits": "toolkit",
}
TABLES = [*ASCENDING, "jax", "matlab", "pytorch", "releases", "tensorflow", "wheels", "xids"]
TABLES += ["features", "owners"]


@pytest.mark.parametrize("table", TABLES)
def test_each_row_has_a_listed_source(table):
    listed = {row["key"] for row in read_table("sources")}
    for row in read_table(table):
        assert None not in row and None not in row.values(), row
        marks = row["source"].split()
        sources = {mark for mark in marks if not mark.startswith("unverified")}
        assert sources and sources <= listed, row
        assert {mark.partition(":")[2] for mark in marks} <= {"", *row}, row


@pytest.mark.parametrize("table", ASCENDING)
def test_rows_are_in_order(table):
    keys = [V(row[ASCENDING[table]]) for row in read_table(table)]
    assert keys == sorted(keys)


def test_no_column_is_unused():
    code = "".join(path.read_text() for path in Path(knowledge.__file__).parent.rglob("*.py"))
    columns = {column for table in TABLES for column in read_table(table)[0]}
    # `rows_starting` reads a table's first column without naming it.
    assert [c for c in columns - {"framework"} if f'"{c}"' not in code] == []


def test_each_toolkit_runs_on_the_drivers_that_the_tables_name_for_it():
    for row in read_table("toolkits"):
        toolkit = V(row["toolkit"])
        for windows in (False, True):
            assert cuda.runs_on(
                toolkit, cuda.cuda_of_driver(cuda.lowest_driver(toolkit, windows=windows))
            )
            assert cuda.cuda_of_driver(cuda.paired_driver(toolkit, windows=windows)) >= toolkit


@pytest.mark.parametrize(
    ("name", "capability", "fits"),
    [
        ("sm_80", "8.6", True),
        ("sm_86", "8.0", False),
        ("sm_86", "9.0", False),
        ("sm_120", "12.1", True),
        ("sm_90a", "9.0", True),
        ("sm_120a", "12.1", False),
        ("sm_100f", "10.3", True),
        ("compute_100f", "12.0", False),
        ("compute_90a", "10.0", False),
        ("compute_50", "12.0", True),
        ("compute_90", "8.9", False),
        ("sm_101", "11.0", True),
        ("sm_110", "10.1", True),
        ("gfx90a", "9.0", False),
        ("sm_", "9.0", False),
    ],
)
def test_which_code_fits(name, capability, fits):
    assert bool(archs.fitting([name], V(capability))) is fits


@pytest.mark.parametrize(
    ("target", "gfx", "fits"),
    [
        ("gfx90a:xnack-", "gfx90a:sramecc+:xnack-", True),
        ("gfx1100", "gfx1103", False),
        ("gfx11-generic", "gfx1151", True),
        ("gfx10-3-generic", "gfx1031", True),
        ("gfx10-3-generic", "gfx1010", False),
        ("amdgcnspirv", "gfx942", True),
    ],
)
def test_which_amd_code_fits(target, gfx, fits):
    assert bool(archs.gfx_fitting([target], gfx)) is fits


@pytest.mark.parametrize(("value", "gfx"), [("10.3.0", "gfx1030"), ("9.0.10", "gfx90a")])
def test_overrides_name_targets(value, gfx):
    assert archs.gfx_of_override(value) == gfx
    assert archs.override_for(gfx) == value


@pytest.mark.parametrize(
    ("driver", "supported"),
    [
        ("535.104.05", "12.2"),
        ("445.87", "11.0"),
        ("522.25", "11.8"),
        ("576.88", "12.9"),
        ("581.15", "13.1"),
        ("999.1", None),
    ],
)
def test_the_most_that_a_driver_can_support(driver, supported):
    assert cuda.cuda_of_driver(V(driver)) == (supported and V(supported))


def test_a_toolkit_newer_than_the_tables_keeps_its_majors_floor():
    assert cuda.lowest_driver(V("13.9"), windows=False) == V("580")
    assert cuda.lowest_driver(V("14.0"), windows=False) is None


def test_matlab_releases_for_a_gpu():
    releases = matlab.releases_for(V("5.2"))
    assert str(releases[0]) == "R2014b"
    assert matlab.releases_for(V("12.0")) == []


def test_an_unverified_mark_covers_its_column_or_the_row():
    assert not is_verified({"source": "reports unverified"}, "cc")
    assert not is_verified({"source": "reports unverified:cc"}, "cc")
    assert is_verified({"source": "reports unverified:toolkit"}, "cc")


def test_the_file_reader_and_the_table_agree_on_which_cuda_writes_a_ptx():
    for row in read_table("toolkits"):
        code = GpuCode(ptx_versions={V(row["ptx_isa"]).parts})
        assert Compiled("PTX", code).toolkit == str(V(row["toolkit"]).major)


def test_the_owners_have_exactly_the_declared_kinds():
    assert {row["kind"] for row in read_table("owners")} == set(get_args(owners.Kind))
