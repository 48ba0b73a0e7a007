"""The manual's commands, examples and links hold for this version."""

import json
import re
import shlex
import sys
from pathlib import Path

import jsonschema
import pytest

from envlock.cli.options import COMMANDS
from envlock.project.discovery import ready_matrices
from envlock.project.lock import parse_lock
from envlock.project.matrix import parse_matrix
from envlock.project.saved import parse_saved
from envlock.project.syntax import parse_toml
from scripts.write_references import references
from tests.support.command import envlock
from tests.support.needs import ROOT
from tests.support.packages import run

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
SCHEMA = json.loads(references()["envlock.schema.json"])


def blocks(*languages, pages=PAGES):
    pattern = rf"^```(?:{'|'.join(languages)})\n(.*?)^```"
    found = ((page, re.findall(pattern, page.read_text(), re.M | re.S)) for page in pages)
    return [pytest.param(text, id=page.name) for page, texts in found for text in texts]


def commands():
    for block in blocks("sh", "console"):
        for line in block.values[0].replace("\\\n", " ").splitlines():
            if found := re.match(r"(?:\$ )?envlock ([^|>&]*(?:'[^']*'[^|>&']*)*)", line):
                yield pytest.param(line.removeprefix("$ "), id=f"{block.id}: {found[1][:40]}")


def words(line):
    """envlock's own arguments, up to a pipe, a redirection or a comment."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    found = list(lexer)
    ends = [n for n, word in enumerate(found) if word in ("|", ">", ">>", "&&", "||", ")")]
    return found[1 : min(ends, default=None)]


@pytest.mark.parametrize("line", list(commands()))
def test_each_command_has_valid_options(line):
    name, *arguments = words(line)
    command = COMMANDS[name]()
    assert command.make_context(name, arguments).params


def shown_in_full(block):
    """Examples that need only the checkout. The others show invented machines."""
    return re.search(r"docs/examples/|init --list|facts os|^\$ envlock explain", block.values[0])


@pytest.mark.parametrize("block", list(filter(shown_in_full, blocks("console"))))
def test_each_example_prints_what_the_page_shows(block):
    for example in re.split(r"^\$ ", block, flags=re.M)[1:]:
        line, _, shown = example.partition("\n")
        ran = envlock(*words(line), cwd=ROOT)
        assert ran.code != 2 and ran.out
        assert not shown.strip() or ran.out.strip() == shown.strip()


@pytest.mark.parametrize(
    "block", blocks("python", pages=[ROOT / "docs" / n for n in ("api.md", "launching.md")])
)
def test_each_python_example_runs(block):
    assert run(sys.executable, "-c", f"{block}\nprint('done')").endswith("done\n")


@pytest.mark.parametrize("block", blocks("toml", pages=PAGES[2:]))
def test_each_matrix_and_lock_is_read(block):
    if "envlock-lock" in block:
        assert parse_lock(block, "example").snapshot.gpus
    elif re.search(r"^\[+(require|tested|broken|binary|data)\]", block, re.M):
        assert parse_matrix(block, "example", Path()).name
        jsonschema.validate(parse_toml(block, "example"), SCHEMA)


def test_the_json_example_is_read():
    (block,) = blocks("json", pages=[ROOT / "docs/api.md"])
    assert parse_saved(block.values[0], "example").kernels


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)(?:#([^)]+))?\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.mark.parametrize("name", references())
def test_the_references_are_current(name):
    current = (ROOT / "docs" / name).read_text() == references()[name]
    assert current, "run scripts/write_references.py"


def test_the_schema_takes_the_ready_matrices_and_refuses_a_misspelling():
    for path in ready_matrices().values():
        jsonschema.validate(parse_toml(path.read_text(), path.name), SCHEMA)
    for wrong in ({"require": {"gpu": {"memroy": "1"}}}, {"untested": "no"}, {"data": [{}]}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, SCHEMA)
