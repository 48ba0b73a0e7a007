# ruff: noqa: E501
"""Fixes for other systems than Linux. tests/windows pastes such lines into the real shells."""

import subprocess

import pytest

from envlock.rules.analysis import managers
from envlock.rules.analysis.shells import respelt
from tests.support.needs import need_program
from tests.support.snapshots import snapshot_of

SAME = None
# fmt: off
CASES = {
    "a pin": (r"run `'C:\e\python.exe' -m pip install 'torch==2.7.*'`", r'run `C:\e\python.exe -m pip install "torch==2.7.*"`', SAME),
    "a Python with a space": (r"'C:\a b\python.exe' -m pip list", r'"C:\a b\python.exe" -m pip list', r'& "C:\a b\python.exe" -m pip list'),
    "a masked home": (r"'~\e\python.exe' -m pip list", r'"%USERPROFILE%\e\python.exe" -m pip list', r'& "$HOME\e\python.exe" -m pip list'),
    "a step stops the next": ("py -3.10 -m venv e && e/Scripts/python -m pip list", r"py -3.10 -m venv e && e\Scripts\python -m pip list", r"py -3.10 -m venv e; if ($?) { e\Scripts\python -m pip list }"),
    "two variables": ("export A=0,1 B=''", 'set "A=0,1" && set "B="', "$env:A = '0,1'; $env:B = ''"),
    "a command that starts a sentence": ("unset A, or ask", 'run `set "A="`, or ask', "run `$env:A = $null`, or ask"),
    "a folder ahead of the libraries": ('export LD_LIBRARY_PATH=C:/l"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"', r'set "PATH=C:\l;%PATH%"', "$env:PATH = 'C:\\l' + \";$env:PATH\""),
    "PATH is never replaced": ("export LD_LIBRARY_PATH=/l", 'set "LD_LIBRARY_PATH=/l"', "$env:LD_LIBRARY_PATH = '/l'"),
    "nor is it removed": ("unset LD_LIBRARY_PATH", 'set "LD_LIBRARY_PATH="', "$env:LD_LIBRARY_PATH = $null"),
    "a lock's value stays a value": ("""export A='"&calc %OS% $(x) `y` \u2019'""", 'set ^"A=^"^&calc ^%OS^% $^(x^) `y` \u2019^"', """$env:A = '"&calc %OS% $(x) `y` \u2019\u2019'"""),
    "and on one line": ("export A='a\ncalc'", 'set "A=a calc"', "$env:A = 'a\ncalc'"),
    "permissions": ("have its owner run `chmod a+rX 'D:\\a b'`", 'have its owner run `icacls "D:\\a b" /grant "*S-1-5-32-545:RX"`', SAME),
    "no sudo": ("sudo nvidia-smi --compute-mode=DEFAULT", "nvidia-smi --compute-mode=DEFAULT", SAME),
    "prose": ("pip can't see `[require]` or `f(x)`; it's 'odd'", "pip can't see `[require]` or `f(x)`; it's 'odd'", SAME),
}
# fmt: on


def on(system, shell=None):
    return snapshot_of({"os.system": system} | ({"os.shell": shell} if shell else {}))


@pytest.mark.parametrize("case", CASES)
def test_a_fix_is_in_the_shells_own_words(case):
    posix, cmd, powershell = CASES[case]
    assert respelt(posix, on("linux")) == (posix, "")
    assert respelt(posix, on("windows", "cmd")) == (cmd, "")
    assert respelt(posix, on("windows", "powershell")) == (powershell or cmd, "")
    text, aside = respelt(posix, on("windows"))
    assert text == cmd and bool(aside) == bool(powershell)
    assert aside.removeprefix("in PowerShell: ") in (powershell or "")


def test_git_bash_takes_the_line_as_it_is():
    assert respelt("export A='a b'", on("windows", "bash")).text == "export A='a b'"


@pytest.mark.parametrize("system", ["linux", "macos"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_edit_changes_only_the_projects_python(system, end, tmp_path):
    need_program("perl")
    lines = ["[project]", "requires-python = {0}", "[tool.poetry.dependencies]", 'a = ["b"]', ""]
    text = end.join([*lines, "python = {0}", "[tool.other]", 'python = "stays"', ""])
    (tmp_path / "pyproject.toml").write_bytes(text.format('"3.7"').encode())
    line = respelt(managers.use_python("poetry", "3.10"), on(system)).text.partition(" && ")[0]
    assert line.startswith("perl " if system == "macos" else "sed ")
    subprocess.run(["sh", "-c", line], check=True)
    assert (tmp_path / "pyproject.toml").read_bytes().decode() == text.format('">=3.10,<3.11"')
