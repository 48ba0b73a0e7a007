import json
from dataclasses import replace

import pytest

from envlock.commands.init import add_row
from envlock.model.run import Ending, RunRecord
from envlock.project.options import Options
from tests import standin
from tests.support.command import check, envlock
from tests.support.machines import machine
from tests.support.needs import ROOT


@pytest.fixture
def report(tmp_path):
    text = envlock("report", "--from", "-", stdin=json.dumps(machine().to_dict())).out
    (tmp_path / "report.md").write_text(text)
    return "report.md"


def test_the_first_matrix_passes_here_and_is_never_written_over(tmp_path):
    gpus = standin.machine(tmp_path, gpus=["H100", "T4"])
    assert envlock("init", env=gpus).code == 0
    first = (tmp_path / "envlock.toml").read_text()
    assert check("--strict", "--depth", "facts", env=gpus).code == 0
    hidden = gpus | {"CUDA_VISIBLE_DEVICES": ""}
    assert check("--depth", "facts", env=hidden).raised == ["error[device-hidden]"]
    assert envlock("init").code == 2
    assert (tmp_path / "envlock.toml").read_text() == first


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("envlock.toml", '# ours\nuntested = "reject"\n[[tested]]\nos.name = "A" # old', "utf-8"),
        (
            "envlock.toml",
            '# ours\r\nuntested = "reject"\r\n[[tested]]\r\nos.name = "A"\r\n',
            "utf-16",
        ),
        (
            "pyproject.toml",
            '[tool.envlock]\nuntested="reject"\n[[tool.envlock.tested]]\nos.name="A"\n[tool.x]\n',
            "utf-8-sig",
        ),
    ],
)
def test_a_report_becomes_a_row_and_the_file_keeps_its_bytes(
    tmp_path, report, name, text, encoding
):
    path, before = tmp_path / name, text.encode(encoding)
    path.write_bytes(before)
    assert check("--from", report).raised == ["error[untested]"]
    assert envlock("init", "--add-tested", "--from", report).code == 0
    after = path.read_bytes()
    assert after.startswith(before) and 'torch.version = "2.7"' in after.decode(encoding)
    assert check("--from", report).raised == []
    assert "already" in envlock("init", "--add-tested", "--from", report).out
    assert path.read_bytes() == after


def test_a_crash_is_no_tested_row_without_force(tmp_path):
    (tmp_path / "envlock.toml").touch()
    arguments = ("init", "--add-tested", "--from", ROOT / "docs/examples/issue.txt")
    assert (envlock(*arguments).code, (tmp_path / "envlock.toml").read_text()) == (1, "")
    assert "C2075" in envlock(*arguments, "--force").out


@pytest.mark.parametrize(
    ("text", "code"),
    [("It crashes\nRuntimeError: bad shape", 3), ("It doesn't work", 3), ("It works", 0)],
)
def test_a_failed_run_of_unknown_cause_is_no_tested_row_without_force(tmp_path, text, code):
    (tmp_path / "issue.txt").write_text(f"Ubuntu 22.04, A100. {text}\n")
    assert envlock("init", "--from", "issue.txt").code == 0
    assert envlock("init", "--add-tested", "--from", "issue.txt").code == code
    assert ("A100" in (tmp_path / "envlock.toml").read_text()) == (code == 0)


@pytest.mark.parametrize("status", [0, 1])
def test_a_records_failed_run_is_no_tested_row_without_force(tmp_path, status):
    run = RunRecord(command=("train",), ending=Ending(status))
    (tmp_path / "run.json").write_text(json.dumps(replace(machine(), run=run).to_dict()))
    (tmp_path / "envlock.toml").touch()
    assert add_row(Options(source="run.json"), None, force=False).status == status
    assert bool((tmp_path / "envlock.toml").read_text()) == (status == 0)
    assert add_row(Options(source="run.json"), None, force=True).status == 0
    assert (tmp_path / "envlock.toml").read_text()


def test_inline_rows_are_left_as_they_are(tmp_path, report):
    text = 'tested = [{os.name = "A"}]\n'
    (tmp_path / "envlock.toml").write_text(text)
    assert envlock("init", "--add-tested", "--from", report).code == 2
    assert (tmp_path / "envlock.toml").read_text() == text


def test_a_ready_matrix_is_listed_and_is_a_start(tmp_path):
    names = {line.split()[0] for line in envlock("init", "--list").out.splitlines()}
    assert names >= {"ccv", "hd-cnn", "caffe-mnist", "deepcl", "rpn-bf"} and len(names) >= 10
    assert envlock("init", "--matrix", "deepcl").code == 0
    assert "Clover" in (tmp_path / "envlock.toml").read_text()


def test_a_file_comes_before_the_ready_matrix_of_its_name(tmp_path):
    (tmp_path / "deepcl").write_text(own := 'untested = "allow"\n')
    assert envlock("init", "--matrix", "deepcl").code == 0
    assert (tmp_path / "envlock.toml").read_text() == own
