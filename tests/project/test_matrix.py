import codecs
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envlock.model.errors import InputError
from envlock.project.discovery import load_matrix, ready_matrices
from envlock.project.matrix import parse_matrix
from tests.support.needs import ROOT

SAMPLE = (ROOT / "tests/samples/matrix-1.toml").read_text()


def parse(text):
    return parse_matrix(text, "envlock.toml", Path())


def test_every_part_is_read():
    matrix = parse(SAMPLE)
    assert matrix.untested == "reject"
    assert matrix.ignore == {"shm-too-small": "no data loader workers"}
    assert [str(requirement) for requirement in matrix.require] == [
        "gpu.count >=2",
        "gpu.memory >=11 GB",
        "matlab.release = true",
    ]
    assert str(matrix.tested[0].requirements[-1]) == "gpu.name = Titan X or Tesla K40*"
    assert matrix.broken[0].reason == "Clover is not supported"
    assert (matrix.binaries[0].path, matrix.binaries[0].gpu) == ("build/*.so", True)
    assert [(d.kind, d.access, d.min_entries, d.min_free) for d in matrix.data] == [
        ("lmdb", "read", 50000, None),
        (None, "write", None, 5 * 10**10),
    ]


def test_quoted_and_dotted_keys_are_the_same_and_a_number_keeps_its_zero():
    for text in (
        '"toolkit.version" = 12.10',
        "toolkit.version = 12.10",
        "Toolkit.Version = '12.10'",
    ):
        assert str(parse(f"[require]\n{text}").require[0]) == "toolkit.version = 12.10"


SAVED = {
    "BOM": lambda text: codecs.BOM_UTF8 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: f"# caf\xe9\n{text}".encode("cp1252"),
    "blank lines": lambda text: ("\n\n" + text.replace("\n", " \n\n")).encode(),
    "upper case": lambda text: (
        text.replace("[require]", "[Require]")
        .replace('lmdb"', 'LMDB"', 2)
        .replace("train-LMDB", "train-lmdb")
        .encode()
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(form, tmp_path):
    path = tmp_path / "envlock.toml"
    path.write_text(SAMPLE)
    clean = load_matrix(None)
    path.write_bytes(SAVED[form](SAMPLE))
    assert load_matrix(None) == clean


@pytest.mark.parametrize(
    ("text", "where", "fix"),
    [
        ('[require]\ngpu.memroy = ">=1 GB"', "[require]", "did you mean `gpu.memory`?"),
        ("[require]\ntoolkit.version = 12.4.1", "line 2", 'toolkit.version = "12.4.1"'),
        ("[require]\ngpu.count >= 2", "line 2", 'gpu.count = ">=2"'),
        ("[require]\ngpu.name = \u201cA100\u201d", "line 2", "straight quotes"),
        ("[require]\ngpu.count\xa0= 1", "line 2", "non-breaking"),
        ("[require]\nmatlab.release = True", "line 2", "lower case"),
        ('[require]\nuntested = "warn"', "[require]", "top of the file"),
        ('[[tested]]\ngpu.count = "many"', "[[tested]] row 1", '">=2"'),
        ('[tested]\nos.name = "Ubuntu"', "envlock.toml", "[[tested]]"),
        ('[[broken]]\nreason = "x"', "[[broken]] row 1", "add a fact"),
        ("[requires]", "envlock.toml", "did you mean `require`?"),
        ('gpu.count = ">=1"', "envlock.toml", "under [require]"),
        ('untested = "rejct"', "envlock.toml", "`reject`"),
        ('[ignore]\nshm-to-small = "x"', "[ignore]", "`shm-too-small`"),
        ('[[data]]\nkind = "lmdb"', "[[data]] row 1", "add path"),
        ('[[data]]\npath = "x"\nsha256 = "abc"', "[[data]] row 1", "sha256sum"),
        ('[[data]]\npath = "C:\\data"', "line 2", "forward slashes"),
        (f'[[data]]\npath = "x"\naccess = "write"\nsha256 = "{"a" * 64}"', "row 1", "remove"),
        ('[[binary]]\npath = "x"\ngpu = "yes"', "[[binary]] row 1", "true or false"),
        ("<<<<<<< HEAD\n=======\n>>>>>>> b", "line 1", "keep one side"),
        ("version = 2", "envlock.toml", "upgrade"),
        ("a = " + "[" * 5000, "envlock.toml", "right file"),
        ("a." * 50_000 + "a = 1", "envlock.toml", "right file"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_matrix_names_the_place_and_the_fix(text, where, fix):
    with pytest.raises(InputError) as caught:
        parse(text)
    assert where in caught.value.where
    assert fix in caught.value.fix


def test_the_matrix_is_found_upward_in_either_file(tmp_path, monkeypatch):
    inner = tmp_path / "a" / "b"
    inner.mkdir(parents=True)
    (tmp_path / "pyproject.toml").write_text("[tool.envlock.require]\ngpu.count = 3")
    (inner / "pyproject.toml").write_text("not = [toml, and not ours")
    monkeypatch.chdir(inner)
    assert (load_matrix(None).root, load_matrix(None).require[0].text) == (tmp_path, "3")
    (tmp_path / "a" / "envlock.toml").write_text("[require]\ngpu.count = 4")
    assert (load_matrix(None).root, load_matrix(None).require[0].text) == (tmp_path / "a", "4")


def test_a_matrix_past_the_limit_is_refused(tmp_path):
    (tmp_path / "envlock.toml").write_text("#" * 1_000_001)
    with pytest.raises(InputError, match="limit of 1 MB"):
        load_matrix(None)


@pytest.mark.parametrize("name", ready_matrices())
def test_each_ready_matrix_has_a_source_and_is_rooted_here(name, tmp_path):
    matrix = load_matrix(name)
    assert matrix.description and matrix.source.startswith("https://") and matrix.require
    assert matrix.root == tmp_path


@given(st.integers(0, len(SAMPLE)), st.integers(0, 9), st.text("[]=\"'.\n{}a1,", max_size=4))
def test_a_damaged_matrix_is_read_or_refused(start, length, inserted):
    try:
        matrix = parse(SAMPLE[:start] + inserted + SAMPLE[start + length :])
    except InputError as error:
        assert error.where and error.fix
    else:
        assert matrix.untested in ("warn", "reject")
