"""Printed fixes are pasted into Wine's cmd and into PowerShell."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from envlock.rules.analysis import managers
from envlock.rules.analysis.shells import respelt
from tests.support.installs import wheel
from tests.support.snapshots import snapshot_of

pytestmark = [pytest.mark.downloads, pytest.mark.parametrize("shell", ["cmd", "powershell"])]

CHECK = "envlock check --depth facts --timeout 600 --format json"


def for_shell(line, shell):
    return respelt(line, snapshot_of({"os.system": "windows", "os.shell": shell})).text


def result(windows, name):
    return json.loads((windows.folder / name).read_bytes())


@pytest.fixture
def toolkit(windows):
    """CUDA 13.0 is installed in its usual place, beside a newer one, and neither is on PATH."""
    folder = windows.drive / "Program Files/NVIDIA GPU Computing Toolkit/CUDA"
    (folder / "v13.1/bin").mkdir(parents=True)
    (folder / "v13.1/bin/nvcc.exe").touch()
    (folder / "v13.1/version.json").write_text('{"cuda_nvcc": {"version": "13.1.80"}}')
    (folder / "v13.0").mkdir()
    (folder / "v13.0/bin").symlink_to(windows.drive / "nvcc/nvidia/cu13/bin")
    yield
    shutil.rmtree(folder)


def test_the_printed_fixes_mend_a_rejected_machine(windows, shell, toolkit):
    windows.venv("my env", "--system-site-packages")
    wheel(windows.folder / "wheels", "helper", "2.1")
    (windows.folder / "envlock.toml").write_text(
        '[require]\n"package.helper" = ">=2, <3"\n"toolkit.version" = "13.0"\n'
        '"env.OMP_NUM_THREADS" = "1"\n"env.UNWANTED" = false\n'
    )
    env = {"UNWANTED": "1", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "wheels"}
    check = f'{CHECK} --python "my env" -o'
    shown = windows.paste(shell, f"{check} before.json", env=env)
    before = result(windows, "before.json")
    assert before["snapshot"]["facts"]["os.shell"] == shell, shown
    fixes = [each["fix"] for each in before["findings"] if each["severity"] == "error"]
    assert len(fixes) == 4
    shown = windows.paste(shell, *fixes, f"{check} after.json", env=env)
    assert result(windows, "after.json")["verdict"] == "pass", (fixes, shown)


def test_words_and_values_arrive_as_they_are(windows, shell):
    words = ["numpy>=1,<2", "torch==2.7.*", "a @ git+https://h/a%20b", "C:\\a b\\", "it's", "$HOME"]
    words += ["a; python_version < '3.9'", "(x) ^ y | z"]
    (windows.folder / "a b").mkdir()
    code = "import json, os, sys\njson.dump([*sys.argv[1:], os.getenv('V')], open('got.json', 'w'))"
    (windows.folder / "a b/show.py").write_text(code)
    command = shlex.join([r"C:\python\python.exe", "-m", "show", *words])
    line = f"export V={shlex.quote(' '.join(words))} && "
    line += managers.beside("a b/pyproject.toml", ["(python -m absent || true)", command])
    shown = windows.paste(shell, for_shell(line, shell), "echo here > here.txt")
    assert result(windows, "a b/got.json") == [*words, " ".join(words)], shown
    assert (windows.folder / "here.txt").exists()


def test_a_new_environment_is_made_and_activated(windows, shell):
    line = r"'C:\python\python.exe' -m venv --without-pip .venv && . .venv/Scripts/activate"
    probe = "python -c \"import sys; open('prefix', 'w').write(sys.prefix)\""
    shown = windows.paste(shell, for_shell(line, shell), probe)
    assert (windows.folder / "prefix").read_text().endswith(".venv"), shown


MANIFEST = """[project]
description = "größe 数据"
requires-python = ">=3.7"
[tool.other]
python = "stays"
[tool.poetry.dependencies]
jax = { version = "*", extras = ["cuda"] }

python = "^3.7"
[[tool.uv.index]]
name = "pytorch-cu128"
explicit = false
[[tool.uv.index]]
url = 'https://h/whl/cu113/'
explicit = false
"""


def test_a_manifest_is_edited_as_on_linux(windows, shell, tmp_path):
    torch = {"index": "https://h/whl/cu128", "from_index": ["torch"], "manifest": "pyproject.toml"}
    lines = [
        managers.use_python("poetry", "3.10"),
        managers.add("uv", ["torch==2.7.0"], **torch),
        managers.add("uv", ["torch==2.7.0"], extra="gpu", old_index="https://h/whl/cu113", **torch),
        managers.add("pixi", ["torch[a]==2.7.0"], **torch),
    ]
    edits = [step for line in lines for step in line.split(" && ") if re.match("sed|printf", step)]
    assert len(edits) == 4
    for folder in (tmp_path, windows.folder):
        (folder / "pyproject.toml").write_text(MANIFEST)
    subprocess.run(["sh", "-c", " && ".join(edits)], check=True)
    shown = windows.paste(shell, *(for_shell(edit, shell) for edit in edits))
    edited = (windows.folder / "pyproject.toml").read_text()
    assert edited == (tmp_path / "pyproject.toml").read_text() != MANIFEST, shown


def test_explain_speaks_to_the_shell_that_started_it(windows, shell):
    line = "UnicodeDecodeError: 'charmap' codec can't decode byte 0x8d in position 1"
    shown = windows.paste(shell, f'envlock explain "{line}"')
    assert for_shell("export PYTHONUTF8=1", shell) in shown and "in PowerShell" not in shown
