"""The manual's commands, examples and links hold for this version."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import jsonschema
import pytest

from envlock.cli.options import COMMANDS
from envlock.project.discovery import ready_matrices
from envlock.project.lock import parse_machines
from envlock.project.matrix import parse_matrix
from envlock.project.saved import parse_saved
from envlock.project.syntax import parse_toml
from scripts.draw_fleet import write_nodes
from scripts.write_references import GENERATED, references
from tests import standin
from tests.support.command import shell
from tests.support.needs import ROOT
from tests.support.packages import run

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
JOBS = ["check.md", "fit.md", "reproduce.md", "crash.md", "bug-reports.md", "ci.md", "clusters.md"]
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


def is_about_this_machine(line):
    return not re.search(r"docs/examples/|envlock (init --list|facts os|explain|fleet)", line)


@pytest.mark.parametrize("block", blocks("console"))
def test_each_example_prints_what_the_page_shows(block, tmp_path):
    """A line `...` stands for the lines that describe the machine which runs the tests."""
    shutil.copytree(ROOT / "docs/examples", "docs/examples")
    write_nodes(tmp_path)
    Path("train.py").touch()
    for example in re.split(r"^\$ ", block, flags=re.M)[1:]:
        line, _, shown = example.partition("\n")
        env = standin.machine(tmp_path, gpus=["T4", "T4"]) if is_about_this_machine(line) else {}
        ran = shell(line, env)
        assert ran.returncode != 2 and ran.stdout
        pattern = re.escape(shown).replace(re.escape("\n...\n"), r"\n(?:.*\n)+")
        assert not shown or re.fullmatch(pattern, ran.stdout), ran.stdout


@pytest.mark.parametrize("name", JOBS)
def test_each_job_opens_with_a_command_and_its_output(name):
    first = (ROOT / "docs" / name).read_text().split("```")[1]
    assert re.match(r"console\n\$ .*envlock .*\n.", first)
    assert f"(docs/{name})" in (ROOT / "README.md").read_text()


def test_the_manual_stays_short():
    texts = [page.read_text() for page in PAGES if page.name != "CONTRIBUTING.md"]
    assert sum(len(text.split()) for text in texts if not text.startswith(GENERATED)) <= 12_000


@pytest.mark.parametrize("block", blocks("python", pages=[ROOT / "docs/api.md"]))
def test_each_python_example_runs(block):
    assert run(sys.executable, "-c", f"{block}\nprint('done')").endswith("done\n")


@pytest.mark.parametrize("block", blocks("toml", pages=PAGES[2:]))
def test_each_matrix_and_lock_is_read(block):
    if "envlock-lock" in block:
        assert parse_machines(block, "example")[0].snapshot.gpus
    elif re.search(r"^\[+(require|tested|broken|binary|data)\]", block, re.M):
        assert parse_matrix(block, "example", Path()).name
        jsonschema.validate(parse_toml(block, "example"), SCHEMA)


def test_the_json_example_is_read():
    (block,) = blocks("json", pages=[ROOT / "docs/api.md"])
    assert parse_saved(block.values[0], "example").kernels


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        target = target or page.name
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
