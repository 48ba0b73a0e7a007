"""A source, a format, an export and a transport each take one record, in a copy of the package."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.command import envlock
from tests.support.fleets import groups_of
from tests.support.needs import ROOT

SOURCE = """
def _is_run_folder(given: Input) -> bool:
    return given.path is not None and os.path.isfile(f"{given.path}/machine.json")


def _read_run_folder(given: Input) -> Snapshot:
    return snapshot_of(load(f"{given.path}/machine.json"))
"""
FORMAT = """
def _ids(result: Result, style: Style) -> str:
    return "".join(f"{finding.id}\\n" for finding in result.findings)


def _fleet_ids(fleet: Fleet, style: Style) -> str:
    return "".join(f"{group.nodeset} {group.state}\\n" for group in fleet.groups)
"""
EXPORT = """
def _python_version(setup: LockedSetup) -> str:
    return f"{setup.python}\\n"
"""
TRANSPORT = """
def _local(nodes: Sequence[str] | None, flags: Mapping[str, str]) -> Connection:
    from envlock.fleet import local

    return local.connect(nodes or ["localhost"], flags.get("--shell", "sh"))
"""
TRANSPORT_MODULE = """
import subprocess

from envlock.fleet.wire import ReplyParser


def connect(nodes, shell):
    def ask(command, timeout, deliver):
        for node in nodes:
            done = subprocess.run([shell, "-c", command], capture_output=True, timeout=timeout)
            parser = ReplyParser()
            answers = filter(None, map(parser.feed, done.stdout.decode().splitlines()))
            deliver(node, next(answers, None) or parser.ended(done.returncode))

    return nodes, ask
"""


@pytest.fixture
def extend(tmp_path, monkeypatch):
    package = Path(shutil.copytree(ROOT / "envlock", tmp_path / "source/envlock"))
    monkeypatch.setenv("PYTHONPATH", str(package.parent))

    def add(module, table, functions, record):
        lines = (package / module).read_text().splitlines()
        (n,) = [n for n, line in enumerate(lines) if line.startswith((f"{table} =", f"{table}:"))]
        lines[n : n + 1] = [functions, lines[n], f"{record},"]
        (package / module).write_text("\n".join(lines))
        return package

    return add


def save(path, facts):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps({"facts": facts}))


def test_a_new_source_serves_check_and_diff(extend):
    save("run-1/machine.json", {"python.version": "3.11.9"})
    save("run-2/machine.json", {"python.version": "3.12.3"})
    assert envlock("check", "--from", "run-1").code == 2
    extend("sources.py", "SOURCES", SOURCE, "InputKind(_is_run_folder, _read_run_folder)")
    assert envlock("check", "--from", "run-1", "--require", "python.version>=3.12").code == 1
    assert "python.version: 3.11.9 -> 3.12.3" in envlock("diff", "run-1", "run-2").out


def test_a_new_format_serves_check_and_fleet(extend):
    save("nodes/n1.json", {"cpu.count": 4})
    extend("render/__init__.py", "FORMATS", FORMAT, '"ids": Format((".ids",), _ids, _fleet_ids)')
    assert "ids|" in envlock("check", "--help").out
    envlock("check", "--from", "nodes/n1.json", "--require", "cpu.count>=8", "-o", "out.ids")
    assert Path("out.ids").read_text() == "requirement-unmet\n"
    assert envlock("fleet", "--from", "nodes", "--format", "ids").out == "n1 pass\n"


def test_a_new_export(extend):
    save("n1.json", {"python.version": "3.12.3"})
    extend("render/__init__.py", "LOCK_EXPORTS", EXPORT, '"pyenv": _python_version')
    assert envlock("export", "pyenv", "--from", "n1.json").out == "3.12.3\n"


def test_a_new_transport_brings_its_own_flags(extend):
    options = '(Flag("--shell", "The shell.", "PATH"),)'
    record = f'Transport(Flag("--local", "Run each node here."), _local, {options})'
    package = extend("fleet/__init__.py", "TRANSPORTS", TRANSPORT, record)
    (package / "fleet/local.py").write_text(TRANSPORT_MODULE)
    quick = ("--depth", "facts", "--skip", "gpu", "--format", "json")
    assert groups_of(envlock("fleet", "--local", "-w", "n[1-2]", *quick)) == {"n[1-2]": "pass"}
    assert "exited with status 1" in envlock("fleet", "--local", "--shell", "false").out
    assert "--shell goes only with --local" in envlock("fleet", "--slurm", "--shell", "sh").err
