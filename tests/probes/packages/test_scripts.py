"""The script's imports say what the run uses. Whether it runs is asked of the real Python."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from envlock.formats import python_source
from envlock.knowledge.modules import standard_modules
from envlock.model.values import Version
from tests.support.command import check, envlock
from tests.support.projects import Project

ERROR, WARNING = ["error[package-missing]"], ["warning[package-missing]"]
MAIN = "if __name__ == '__main__':\n  import absent"
HELPER = {"helper.py": "import absent"}

# The script, the project's other files, and the findings.
CASES = {
    "at the top": ("import absent", {}, ERROR),
    "among others": ("import os, absent.part as p", {}, ERROR),
    "from": ("from absent.part import name", {}, ERROR),
    "in a class": ("class A:\n  import absent", {}, ERROR),
    "by a constant name": ("import importlib\nimportlib.import_module('absent')", {}, ERROR),
    "in a try that raises again": ("try:\n  import absent\nexcept Exception:\n  raise", {}, ERROR),
    "in a try": ("try:\n  import absent\nexcept ImportError:\n  pass", {}, WARNING),
    "under a condition": ("if False:\n  import absent", {}, WARNING),
    "in a function": ("def f():\n  import absent", {}, WARNING),
    "in a with": ("from contextlib import *\nwith suppress(Exception): import absent", {}, WARNING),
    "in a match": ("match 1:\n  case 2: import absent", {}, WARNING),
    "several optional": ("def f():\n  import absent, other, third", {}, WARNING),
    "only for types": ("from typing import *\nif TYPE_CHECKING:\n  import absent", {}, []),
    "in a text": ('"""\nimport absent\n"""', {}, []),
    "the standard library": ("import os.path, xml.etree.ElementTree, sys, __main__", {}, []),
    "installed": ("import there\nfrom there import made_up", {}, []),
    "through a module": ("import helper", HELPER, ERROR),
    "through an optional module": ("def f():\n  import helper", HELPER, WARNING),
    "optional, and then sure": ("def f():\n  import helper\nimport helper", HELPER, ERROR),
    "in a module that is not imported": ("", HELPER, []),
    "through a package": (
        "from lib import part",
        {
            "lib/__init__.py": "",
            "lib/part.py": "from . import more",
            "lib/more.py": "import absent",
        },
        ERROR,
    ),
    "through a folder": ("import lib.deep.part", {"lib/deep/part.py": "import absent"}, ERROR),
    "a part of the project is gone": ("import lib.gone", {"lib/__init__.py": ""}, ERROR),
    "a name of the project's is gone": ("from helper import g", {"helper.py": "f = 1"}, ERROR),
    "a name comes from another module": (
        "from helper import g",
        {"helper.py": "from more import *", "more.py": "g = 1"},
        [],
    ),
    "a name is put there": (
        "import helper\nhelper.g = 1\nfrom helper import g",
        {"helper.py": ""},
        [],
    ),
    "a part of a package is gone": ("import there.gone", {}, WARNING),
    "under another module's main": ("import helper", {"helper.py": MAIN}, []),
    "under the script's main": (MAIN, {}, WARNING),
    "a relative import outside a package": ("from .helper import f", {"helper.py": "f = 1"}, ERROR),
    "a circle": ("import a", {"a.py": "import b", "b.py": "import a"}, []),
    "a module hides a package": ("import there", {"there.py": "import absent"}, ERROR),
    "only a folder of logs": ("import wandb", {"wandb/run.log": ""}, WARNING),
    "a folder of logs beside its package": ("import there", {"there/run.log": ""}, []),
    "the path changes": ("import sys\nsys.path.append(sys.prefix)\nimport absent", {}, WARNING),
    "the path is replaced": ("import sys\nsys.path += ['x']\nimport absent", {}, WARNING),
    "the path gains a folder": (
        "from sys import path\npath.insert(0, 'lib')\nimport part",
        {"lib/part.py": "import there"},
        [],
    ),
    "a module changes the path": (
        "import paths, absent",
        {"paths.py": "import site\nsite.addsitedir('x')"},
        WARNING,
    ),
    "it installs first": ("import os\nos.system('true pip install a')\nimport absent", {}, WARNING),
    "a module has bad syntax": (
        "import helper",
        {"helper.py": "1 $ 2"},
        ["error[package-damaged]"],
    ),
    "a module is too long to parse": (
        "import helper",
        {"helper.py": "import absent\n" + "#" * 3 * 10**6},
        ERROR,
    ),
    "BOM and CRLF": (b"\xef\xbb\xbfimport os\r\n\r\nimport absent\r\n", {}, ERROR),
    "a stated encoding": (b"# coding: latin-1\nx = '\xe9'\nimport absent", {}, ERROR),
}


@pytest.mark.parametrize("case", CASES)
def test_missing_imports(case):
    script, files, expected = CASES[case]
    project = Project(script, **files)
    project.add("there", {"there/__init__.py": "made_up = 1"})
    assert project.found() == expected
    assert expected or project.runs()


HIDES, MAY_HIDE = ["error[package-conflict]"], ["warning[package-conflict]"]
LOGS = "import logging\nlog = logging.getLogger()"

# The code of a package that the script imports, the project's other files, and the findings.
HIDING = {
    "a name that is read at import": (LOGS, {"logging.py": ""}, HIDES),
    "a package of the project's": (LOGS, {"logging/__init__.py": ""}, HIDES),
    "through Python's own modules": ("import tempfile", {"random.py": ""}, HIDES),
    "a name that a function reads": ("import csv\ndef f(): csv.reader", {"csv.py": ""}, MAY_HIDE),
    "a name under a condition": ("import csv\n0 and csv.reader", {"csv.py": ""}, MAY_HIDE),
    "a name bound again": ("import csv, _csv\ncsv = _csv\ncsv.reader", {"csv.py": ""}, MAY_HIDE),
    "nothing imports it": ("import json", {"profile.py": ""}, []),
    "the file has the name": (LOGS, {"logging.py": "def getLogger(): pass"}, []),
    "only a folder": (LOGS, {"logging/run.log": ""}, []),
    "loaded at the start": ("from io import StringIO", {"os.py": "", "io.py": ""}, []),
    "built in": ("from itertools import chain", {"itertools.py": ""}, []),
    "the script's own call": ("", {"train.py": "import csv\ncsv.reader([])", "csv.py": ""}, HIDES),
    "the script means its own": ("", {"train.py": "import csv\ncsv.f()", "csv.py": "f = int"}, []),
}  # fmt: skip


@pytest.mark.parametrize("case", HIDING)
def test_a_file_that_hides_a_standard_module(case):
    code, files, expected = HIDING[case]
    project = Project("import kit", **files)
    project.add("kit", {"kit.py": code})
    assert project.found() == expected
    assert project.runs() == (expected != HIDES)


def test_a_file_hides_nothing_where_its_folder_is_not_on_the_path():
    files = {"random.py": "", "app/random.py": "", "app/__init__.py": ""}
    project = Project("import tempfile", **files, **{"app/train.py": "import tempfile"})
    assert project.found("app/train.py") == []
    for options, code in (([], 125), (["-X", "utf8", "-uI"], 0)):
        assert envlock("run", "--skip=gpu", "--", project.python, *options, "train.py").code == code


def test_a_finding_names_the_place_and_the_package_to_install():
    (finding,) = Project("import helper", **{"helper.py": "\nimport sklearn.svm"}).check().findings
    assert finding.where == "helper.py, line 2"
    assert finding.fix.endswith(" scikit-learn`")


@pytest.mark.parametrize(
    ("module", "files", "ending"),
    [
        ("cv2", {"requirements.txt": "opencv-python==4.8.1.78"}, " -r requirements.txt"),
        ("cv2", {"requirements.txt": "-r b.txt", "b.txt": "opencv-python"}, " -r requirements.txt"),
        ("yaml", {"pyproject.toml": "[project]\ndependencies = ['PyYAML==6.0']"}, " pyyaml==6.0"),
        ("flash_attn", {"requirements.txt": "flash-attn==2.5.0"}, "-isolation flash-attn==2.5.0"),
        ("yaml", {"requirements.txt": "numpy==1.26.4"}, " pyyaml"),
        ("yaml", {"requirements.txt": "pyyaml==5; python_version < '3'"}, " pyyaml"),
        ("yaml", {"requirements.txt": "-r gone.txt\n==\0"}, " pyyaml"),
    ],
)
def test_a_missing_package_is_installed_as_the_project_declares_it(module, files, ending):
    (finding,) = Project(f"import {module}", **files).check().findings
    assert finding.fix.split("`")[1].endswith(ending)


def test_a_part_of_a_namespace_package_can_be_missing():
    project = Project("import google.protobuf")
    project.add("google-auth", {"google/auth/__init__.py": ""})
    assert project.found() == ERROR
    assert project.check().findings[0].fix.endswith(" protobuf`")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("from google.cloud import storage", "google-cloud-storage"),
        ("import urllib2", "Python 3.0"),
    ],
)
def test_the_fix_does_not_guess_where_the_tables_know(script, words):
    assert words in Project(script).check().findings[0].fix


def test_an_editable_checkout_is_followed_and_missed(tmp_path_factory):
    checkout = tmp_path_factory.mktemp("checkout")
    (checkout / "tool.py").write_text("import absent\ndef f():\n  import optional")
    project = Project("import tool")
    project.add("tool", {"tool.pth": str(checkout)})
    assert project.found() == ERROR
    shutil.rmtree(checkout)
    assert "tool 1.0 is installed without it" in project.check().findings[0].fix


def test_start_up_code_may_provide_a_module_until_a_trial_tells():
    project = Project("import absent")
    hook = project.folder / "hook.pth"
    hook.write_text("import sys; sys.modules['absent'] = sys")
    assert (project.found(), project.found(depth="full")) == (WARNING, [])
    hook.write_text("import sys; sys.modules['other'] = sys")
    assert (project.found(), project.found(depth="full")) == (WARNING, ERROR)


def test_a_zip_on_the_path_is_searched(monkeypatch):
    with zipfile.ZipFile("code.zip", "w") as archive:
        archive.writestr("zipped/__init__.py", "")
    monkeypatch.setenv("PYTHONPATH", str(Path("code.zip").absolute()))
    project = Project("import zipped")
    assert project.runs() and project.found() == []


@pytest.mark.parametrize("python", ["python3.10", "python3.12", "python3.13"])
def test_the_standard_library_is_the_targets(python):
    ask = [python, "-c", "import sys; print(*sys.stdlib_module_names)"]
    done = shutil.which(python) and subprocess.run(ask, capture_output=True, text=True)
    known = standard_modules(Version.parse(python.removeprefix("python")))
    assert ("imp" in known, "tomllib" in known) == (python < "python3.12", python > "python3.10")
    real = set(done.stdout.split()) if done else set()
    assert {name for name in real - known if name[0] != "_"} == set()


def notebook(*cells):
    listed = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "import prose"}, *listed]})


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["%matplotlib inline\n!ls\nfiles = !ls\nlen?", "await f()\nimport absent"], ERROR),
        (["%%time\nimport absent"], ERROR),
        (["%%bash\nimport absent", "x = (5\n % 2)"], []),
        (["!pip install absent", "import absent"], WARNING),
        (["pip install absent", "import absent"], WARNING),
        (["%%writefile absent.py\nx = 1", "import absent"], WARNING),
        (["%cd src", "import absent"], WARNING),
        (["oops oops", "import absent"], ERROR),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_notebooks(cells, expected, encoding):
    project = Project(**{"Train.IPYNB": notebook(*cells).encode(encoding)})
    assert project.found("Train.IPYNB") == expected


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.py", "import os".encode("utf-16"), "UTF-16"),
        ("a.py", b"import os\nfor i in a; do", "a.py, line 2"),
        ("a.py", b"\x7fELF\2\1\0", "not text"),
        ("a.ipynb", b'{"cells": 3}', "not a Jupyter notebook"),
        ("a.py", b"x = '\xe9'", "cannot parse"),
        ("a.ipynb", b'{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}', "for R"),
        ("other.py", b"", "does not exist"),
    ],
)
def test_a_script_that_cannot_run_is_bad_input(name, content, words):
    Project(**{name: content})
    ran = envlock("check", "--skip", "gpu", "--script", name.replace("other", "a"))
    assert ran.code == 2 and words in ran.err and "fix:" in ran.err


@pytest.mark.parametrize("value", ['""', "3", '"a\\u0000"', '"gone.py"'])
def test_a_matrix_that_names_no_script_is_bad_input(value):
    Path("envlock.toml").write_text(f"script = {value}")
    ran = envlock("check", "--skip=gpu")
    assert ran.code == 2 and "envlock.toml" in ran.err and "script" in ran.err


def test_a_pipe_or_a_huge_file_is_refused_unread():
    os.mkfifo("pipe.py")
    with Path("huge.py").open("wb") as file:
        file.truncate(python_source.MAX_SIZE + 1)
    assert "not an ordinary file" in envlock("check", "--skip=gpu", "--script=pipe.py").err
    assert "over the limit" in envlock("check", "--skip=gpu", "--script=huge.py").err


def test_a_long_chain_of_modules_is_followed():
    chain = {f"m{n}.py": f"import m{n + 1}" for n in range(1500)}
    (finding,) = Project("import m0", **chain).check().findings
    assert finding.where == "m1499.py, line 1"


@pytest.fixture
def broken(monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV")
    return Project("import absent", **{"fine.py": "", "lib/__main__.py": "import absent"})


def test_the_option_comes_before_the_command_and_that_before_the_matrix(broken):
    Path("envlock.toml").write_text('script = "train.py"')
    assert check("--skip=gpu", cwd="lib").raised == ERROR
    assert check("--skip=gpu", "--script=fine.py").raised == []
    run = ("run", "--skip=gpu")
    assert envlock(*run, "--", broken.python, "fine.py").code == 0
    assert envlock(*run, "--script=train.py", "--", broken.python, "fine.py").code == 125
    assert envlock(*run, "--", "true").code == 125


@pytest.mark.parametrize(
    "arguments", [["train.py"], ["-m", "train"], ["-m", "lib"], ["lib"], ["-c", "import train"]]
)
def test_run_follows_its_command(broken, arguments):
    ran = envlock("run", "--skip=gpu", "--", broken.python, *arguments)
    assert ran.code == 125 and "imports absent" in ran.err


def test_run_starts_what_it_cannot_read(broken):
    with zipfile.ZipFile("app.zip", "w") as archive:
        archive.writestr("__main__.py", "print('started')")
    ran = envlock("run", "--skip=gpu", "--", broken.python, "app.zip")
    assert ran.out == "started\n" and "not run" in ran.err


def test_only_a_named_script_may_import_from_the_projects_root(broken):
    broken.write({"tools/go.py": "import fine"})
    assert broken.found("tools/go.py") == []
    ran = envlock("run", "--skip=gpu", "--", broken.python, "tools/go.py")
    assert ran.code == 125 and f"export PYTHONPATH={Path.cwd()}" in ran.err


def test_run_says_when_its_command_shows_no_script(broken):
    ran = envlock("run", "--skip=gpu", "--", "sh", "-c", "true")
    assert ran.code == 0 and "script: none was found in the command" in ran.err


def test_a_script_that_is_not_followed_is_said_to_be(broken):
    assert "not run  script" in envlock("check", "--depth=facts", "--script=train.py").out
    envlock("report", "--skip=gpu", "-o", "plain.md")
    assert "not run  script" in envlock("check", "--from=plain.md", "--script=train.py").out


def test_a_report_keeps_the_verdict_and_names_no_other_package(broken):
    broken.add("private")
    broken.write({"train.py": "import private, absent"})
    report = envlock("report", "--skip=gpu", "--script=train.py", "--depth=full").out
    assert check("--from=-", stdin=report).raised == ERROR
    assert "private" not in report


def test_a_script_that_time_did_not_allow_is_no_pass(broken):
    assert broken.check("fine.py", timeout=0.02).verdict == "undetermined"


def test_the_record_names_what_the_code_itself_imports():
    project = Project("import os, there, helper\ndef f():\n  import yaml", **{"helper.py": ""})
    project.add("there", requires=["beneath"])
    project.add("beneath")
    assert project.check().snapshot.scripts[0].imported == ("pyyaml", "there")
