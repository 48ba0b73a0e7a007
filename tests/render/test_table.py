"""`envlock export table`, and the dates and links of a matrix's rows."""

import json
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from envlock.model.facts import FACTS
from envlock.project.discovery import ready_matrices
from envlock.project.matrix import parse_matrix
from envlock.render.exports import table
from tests.support.command import check, envlock
from tests.support.machines import machine
from tests.support.needs import ROOT
from tests.support.snapshots import H100


def page_of(matrix):
    text = table.render(parse_matrix(matrix, "envlock.toml", Path()))
    return MarkdownIt("commonmark").enable("table").render(text)


def rows_of(matrix):
    titles, *rows = (
        re.findall(r"<t[hd]>(.*)</t[hd]>", row) for row in page_of(matrix).split("<tr>")[1:]
    )
    return [{title: text for title, text in zip(titles, row, strict=True) if text} for row in rows]


CELLS = {
    'gpu.count = 8\ngpu.name = "H100"': {"GPUs": "8 x H100"},
    'gpu.count = ">=2"\ngpu.name = ["T4", "L4"]': {"GPUs": "at least 2 x (T4 or L4)"},
    "gpu.count = 0": {"GPUs": "none"},
    'gpu.name = "!=T4"': {"GPUs": "not T4"},
    'os.name = "Ubuntu"\nos.version = 22.10': {"OS": "Ubuntu 22.10"},
    'os.name = ["Ubuntu", "Debian"]\nos.version = 12': {
        "OS": "Ubuntu or Debian",
        "OS version": "12",
    },
    'toolkit.version = ">=11.8,<13"': {"CUDA toolkit": "at least 11.8, below 13"},
    'torch.version = true\ntorch.cuda = "12.6"': {"PyTorch": "present", "PyTorch CUDA": "12.6"},
    'package.flash-attn = "~=2.7"': {"<code>flash-attn</code>": "compatible with 2.7"},
    'gpu.memory = ">=24 GB"\ncudnn.version = 9': {"GPU memory": "at least 24 GB", "cuDNN": "9"},
    "cpu.count = 2\ndate = 2026-03-02": {"CPUs": "2", "Date": "2026-03-02"},
    'cpu.count = 2\nDATE = "2026-03-02"': {"CPUs": "2", "Date": "2026-03-02"},
}


@pytest.mark.parametrize("row", CELLS)
def test_a_row_reads_as_people_write_it(row):
    assert rows_of(f"[[tested]]\n{row}") == [{"Status": "Tested"} | CELLS[row]]


def test_the_manuals_matrix_gives_the_manuals_table():
    section = (ROOT / "docs/matrix.md").read_text("utf-8").partition("## A table to publish")[2]
    Path("envlock.toml").write_text(section.split("```")[1].removeprefix("toml"))
    text = envlock("export", "table").out.replace("\r", "")
    assert text.count("\n") == 4 and f"\n\n{text}\n" in section


def test_every_fact_has_a_title_of_its_own_in_words():
    titles = [table._title(name) for name in FACTS if name != "gpu.count"]
    assert len(set(titles)) == len(titles)
    assert not [title for title in titles if re.search(r"[._`]", title)]


def test_only_the_link_is_live():
    link = "https://ci.example/runs/1?a=b|c)<script>[x](y)`\\"
    reason = "<b>see</b> [this](https://x.example) | @all"
    page = page_of(f"[[tested]]\ngpu.name = '*A100*'\nlink = '{link}'\nreason = '{reason}'")
    address = "https://ci.example/runs/1?a=b%7Cc%29%3Cscript%3E%5Bx%5D%28y%29%60%5C"
    assert re.findall(r"<a .*</a>", page) == [f'<a href="{address}">details</a>']
    assert page.count("<td>") == 4 and not re.search("<(b|em|script)>|@all", page)


@pytest.mark.parametrize(
    "note",
    ["date = '2026-02-30'", "date = 'March'", "date = 2026", "date = 2026-03-02T10:00:00Z",
     "link = 'javascript:alert(1)'", "link = 'https://a b'", "link = 7", "link = ''",
     "link = 'https://me:hush@ci.example/1'"],
)  # fmt: skip
def test_a_bad_date_or_link_is_refused_with_its_row(note):
    Path("envlock.toml").write_text(f"[[tested]]\ncpu.count = 1\n{note}\n")
    ran = envlock("export", "table")
    assert ran.code == 2 and "envlock.toml, [[tested]] row 1" in ran.err and note[:4] in ran.err


def test_an_added_row_shows_its_count_date_and_link_and_matches_without_them():
    for count in (1, 8):
        Path(f"{count}.json").write_text(json.dumps(machine(gpus=[H100] * count).to_dict()))
    Path("envlock.toml").write_text('untested = "reject"\n')
    notes = ["--date", "2026-03-02", "--link", "https://git.example/issues/7"]
    assert envlock("init", "--from", "8.json", *notes).code == 2
    assert envlock("init", "--add-tested", "--from", "8.json", "--date", "soon").code == 2
    assert envlock("init", "--add-tested", "--from", "8.json", *notes).code == 0
    ending = "| 2026-03-02 | [details](https://git.example/issues/7) | ran on 8 GPUs |"
    assert envlock("export", "table").out.rstrip().endswith(ending)
    assert check("--from", "1.json").code == 0


@pytest.mark.parametrize(
    "path", [ROOT / "tests/samples/matrix-1.toml", *ready_matrices().values()], ids=lambda p: p.stem
)
def test_an_older_matrix_gives_a_table_without_those_columns(path):
    rows = rows_of(path.read_text())
    assert rows[0]["Status"] == "Required" and all(len(row) > 1 for row in rows)
    assert not re.search("Date|Link", page_of(path.read_text()))
