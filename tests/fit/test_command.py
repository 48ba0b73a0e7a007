"""`envlock fit` as people run it, and `check` before anything is installed."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests import standin
from tests.fit.projects import machine, write
from tests.support.command import ENVLOCK, check, envlock
from tests.support.needs import need_shared


def fit(*arguments, **options):
    return envlock("fit", "--format", "json", *arguments, **options)


def save(card, path):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(json.dumps(machine(card).to_dict()))


def test_a_named_card():
    write("torch==1.11.0;;torchvision==0.12.0")
    ran = fit("--gpu", "RTX 5090")
    assert (ran.code, ran.raised) == (1, ["error[arch-not-built]"])
    assert ran.json["files"] == ["requirements.txt"]
    assert ran.json["findings"][0]["where"] == "requirements.txt, line 1"
    proposal = ran.json["proposals"][0]
    assert proposal["packages"] == {"torch": "2.7.0+cu128", "torchvision": "0.22.0+cu128"}
    assert proposal["python"].startswith(">=3.9") and "/cu128" in proposal["command"]
    assert (fit("--gpu", "v100").code, fit("--gpu", "5090").code) == (0, 1)


def test_a_named_card_is_meant_to_be_used():
    write("jax==0.4.30")
    assert fit("--gpu", "H100").raised == ["error[cpu-only-build]"]


def test_a_current_driver_is_the_last_that_takes_the_card():
    write("torch==2.5.1")
    assert fit("--gpu", "Tesla K80").json["proposals"][0]["packages"] == {"torch": "2.5.1+cu118"}


def test_a_name_that_fits_several_cards_passes_only_for_all():
    write("torch==1.11.0")
    assert fit("--gpu", "GeForce GTX 750").code == 0
    assert fit("--gpu", "GeForce GTX 860M").code == 3


def test_an_amd_card():
    write("torch==2.5.1")
    assert fit("--gpu", "Radeon RX 7900 XTX").raised == ["error[cpu-only-build]"]
    write("torch==2.5.1+rocm6.2")
    assert fit("--gpu", "Radeon RX 7900 XTX").code == 3


def test_several_reports_and_a_folder():
    write("torch==2.0.1", "paper")
    for card, path in {"V100": "nodes/a.json", "H100": "nodes/b.json", "T4": "c.json"}.items():
        save(card, path)
    ran = fit("paper", "--from", "nodes", "--from", "c.json")
    verdicts = {each["name"]: each["verdict"] for each in ran.json["machines"]}
    assert (ran.code, verdicts) == (1, {"a": "pass", "b": "rejected", "c.json": "pass"})
    assert ran.json["findings"][0]["evidence"][0] == "on b"
    assert ran.json["proposals"][0]["packages"]["torch"] == "2.0.1+cu118"


def test_this_machine_and_its_python(tmp_path):
    env = standin.machine(tmp_path / "driver", ["H100"])
    write("torch==2.5.1", "new")
    write("torch==1.7.1", "old")
    assert fit("new/requirements.txt", "--python", "3.11", env=env).code == 0
    ran = fit("old", "--python", sys.executable, env=env)
    assert ran.raised == ["error[arch-not-built]", "error[wheel-missing]"]


def test_a_script_says_which_framework_trains_before_any_is_installed(tmp_path):
    env = standin.machine(tmp_path / "driver", ["H100"])
    write(
        {
            "requirements.txt": "torch==2.0.1\ntensorflow[and-cuda]==2.17.0",
            "train.py": "import tensorflow",
        }
    )
    arguments = ("--python", "3.11", "--script", "train.py")
    assert fit(*arguments, env=env).raised == ["warning[arch-not-built]"]
    write({"train.py": "import torch"})
    assert fit(*arguments, env=env).raised == ["error[arch-not-built]"]


def test_nothing_in_the_project_runs():
    write({"setup.py": "open('ran', 'w').close()", "requirements.txt": "-e .\ntorch==2.5.1"})
    assert fit("--gpu", "H100").code in (0, 3) and not Path("ran").exists()


@pytest.mark.parametrize("format", ["text", "markdown", "junit", "github"])
def test_each_format_shows_the_proposal_and_keeps_text_inert(format):
    write("torch==1.11.0  # <b>\x1b[31m @all")
    out = envlock("fit", "--gpu", "RTX 5090", "--format", format).out
    assert "torch==2.7.0+cu128" in out and "\x1b" not in out
    if format == "junit":
        assert ElementTree.fromstring(out).find(".//testcase[@name='proposal']") is not None


def test_its_result_is_read_back():
    write("torch==1.11.0")
    assert check("--from", "-", stdin=fit("--gpu", "H100").out).raised == ["error[arch-not-built]"]


BAD = {
    "a malformed line": ({"requirements.txt": "tqdm\ntorch>>1"}, [], "requirements.txt, line 2"),
    "a circle": ({"requirements.txt": "-r b.txt", "b.txt": "\n-r requirements.txt"}, [], "b.txt, line 2"),
    "bad TOML": ({"pyproject.toml": "[project]\nname = "}, [], "line 2"),
    "bad YAML": ({"environment.yml": "dependencies:\n  - a\n - b"}, [], "environment.yml, line 3"),
    "no such path": ({}, ["gone"], "gone"),
    "no such card": ({}, ["--gpu", "RTX 9"], "--gpu"),
}  # fmt: skip


@pytest.mark.parametrize("case", BAD)
def test_bad_input_exits_2_with_its_place(case):
    files, arguments, place = BAD[case]
    write(files)
    ran = fit("--gpu", "H100", *arguments)
    assert ran.code == 2 and place in ran.err and "fix:" in ran.err


def test_check_warns_before_anything_is_installed(tmp_path):
    env = standin.machine(tmp_path / "driver", ["H100"])
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    arguments = ("--depth", "facts", "--python", ".venv")
    write("torch==2.0.1")
    ran = check(*arguments, env=env)
    assert (ran.code, ran.raised) == (0, ["warning[project-unfit]"])
    assert "envlock fit" in ran.json["findings"][0]["fix"]
    write("torch==2.0.1", "another-project")
    for text in ("torch>=2.5.1", "torch>>1", "tqdm"):
        write(text)
        assert check(*arguments, env=env).raised == []


@pytest.mark.slow
def test_the_real_projects(monkeypatch):
    monkeypatch.syspath_prepend(need_shared("projects").parent)
    pytest.importorskip("tomllib")
    from score_projects import score

    shares = score(need_shared("projects").parent, ENVLOCK, kinds=["projects"])
    assert shares.pop("fitting projects pass") >= 0.9
    assert list(shares.values()) == [1, 1, 1]


def test_the_code_for_one_card_does_not_read_as_all_that_a_build_holds():
    write("torch==2.1.0")
    assert "holds sm_80 (1 of its 7 targets)" in envlock("fit", "--gpu", "A100").out
    assert "targets" not in envlock("fit", "--gpu", "A100", "--skip", "gpu").out
