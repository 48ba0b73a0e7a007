"""`cli` holds no logic, and a command is a plain function."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

from envlock.cli.options import COMMANDS
from envlock.commands.check import run_check
from envlock.commands.diff import run_diff
from envlock.commands.facts import run_facts
from envlock.commands.init import add_row
from envlock.commands.lock import run_lock
from envlock.project.options import Options
from envlock.render import Style
from tests.support.needs import ROOT

PACKAGE = ROOT / "envlock"
SAMPLE = str(ROOT / "tests/samples/snapshot-1.json")


def imports(node):
    """Return the module that each import statement under `node` names."""
    found = [n for n in ast.walk(node) if isinstance(n, ast.Import | ast.ImportFrom)]
    return [n.module if isinstance(n, ast.ImportFrom) else n.names[0].name for n in found]


def lazy_imports(path):
    functions = [n for n in ast.parse(path.read_text()).body if isinstance(n, ast.FunctionDef)]
    return {function.name: imports(function) for function in functions if imports(function)}


def test_each_command_has_one_lazy_import():
    modules = {name: name for name in COMMANDS} | {"report": "check", "_answer": "node"}
    expected = {name: [f"envlock.commands.{module}"] for name, module in modules.items()}
    assert lazy_imports(PACKAGE / "cli/subcommands.py") == expected


def test_no_module_name_is_built_and_commands_know_no_click():
    for path in [*PACKAGE.glob("cli/*.py"), *PACKAGE.glob("commands/*.py")]:
        names = {name.partition(".")[0] for name in imports(ast.parse(path.read_text()))}
        assert "importlib" not in names and "__import__" not in path.read_text(), path
        assert path.parent.name == "cli" or "click" not in names, path


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        (["--help"], ["model.snapshot", "project", "commands.check", "render.text"]),
        (
            ["check", "--from", SAMPLE],
            ["probes", "pastes", "fleet", "commands.diff", "render.markdown", "render.exports"],
        ),
    ],
    ids=["help", "check"],
)
def test_a_command_loads_only_what_it_uses(arguments, unused):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "from envlock.cli import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    loaded = set(done.stderr.split())
    assert "envlock.cli" in loaded and not loaded & {"charset_normalizer", "rich", "shellingham"}
    assert loaded & {f"envlock.{name}" for name in unused} == set()


def test_commands_return_their_text_and_status_and_print_nothing(capsys):
    Path("node.json").write_text(json.dumps({"facts": {"os.name": "Ubuntu", "cpu.count": 4}}))
    options = Options(source="node.json")
    checked = run_check(Options(source="node.json", require="cpu.count>=8"), "json", Style())
    assert (checked.status, json.loads(checked.text)["verdict"]) == (1, "rejected")
    facts = run_facts(options, ["cpu.count", "os.kernel"], "text")
    assert (facts.status, facts.text) == (3, "cpu.count=4\nos.kernel=\n")
    assert facts.after[0].startswith("os.kernel is unknown")
    path, content = run_lock(options, "new.lock", force=False).file
    assert not Path(path).exists()
    Path(path).write_text(content)
    assert run_diff(Options(), path, "node.json", "text").status == 0
    assert capsys.readouterr() == ("", "")


def test_a_row_is_new_unless_an_old_one_holds_and_says_as_much():
    gpus = [{"gpu.name": "Tesla T4"}, {"gpu.name": "Tesla K80"}]
    Path("node.json").write_text(json.dumps({"facts": {"os.name": "Ubuntu"}, "gpus": gpus}))
    Path("envlock.toml").write_text('[[tested]]\nos.name = "Ubuntu"\n')
    replies = [add_row(Options(source="node.json"), None, force=False) for _ in range(2)]
    assert replies[0].text.startswith("added to envlock.toml")
    assert replies[1].text == "tested row 2 of envlock.toml already describes it\n"
