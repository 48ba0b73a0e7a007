"""`--depth full` makes the script's imports in the target Python. No lower depth runs anything."""

from pathlib import Path

import pytest

from tests.support import downloads
from tests.support.command import check, envlock
from tests.support.projects import Project
from tests.support.snapshots import raised

REFUSES = "def describe():\n  raise TypeError('no longer allowed')"
# The code of `kit` and of `base`, the finding's id, and its words.
FAILURES = {
    "a name is gone": (
        "from base import old",
        "",
        "package-conflict",
        "kit 1.0 needs base.old, which base 2.0",
    ),
    "a module is gone": (
        "import base.old",
        "",
        "package-conflict",
        "kit 1.0 needs base.old, which base 2.0",
    ),
    "an attribute is gone": ("import base\nbase.old", "", "package-conflict", "needs base.old"),
    "a call is refused": (
        "import base\nbase.describe()",
        REFUSES,
        "package-conflict",
        "kit 1.0 does not work with base 2.0",
    ),
    "the error is wrapped": (
        "try:\n  from base import old\nexcept Exception as e:\n  raise RuntimeError('oops') from e",
        "",
        "package-conflict",
        "needs base.old",
    ),
    "a module is not declared": (
        "import base",
        "import absent",
        "package-missing",
        "base 2.0 needs absent",
    ),
    "Python has dropped a name": (
        "from collections import Mapping",
        "",
        "package-conflict",
        "which this Python 3",
    ),
    "a library is missing": (
        "import ctypes\nctypes.CDLL('libno.so.1')",
        "",
        "library-missing",
        "kit 1.0 needs libno.so.1",
    ),
    "a variable is refused": (
        "raise ValueError('bad PYTEST_CURRENT_TEST')",
        "",
        "setting-invalid",
        "kit 1.0 refuses",
    ),
    "it crashes": ("import os\nos.abort()", "", "package-damaged", "`import kit` crashes"),
    "it exits": ("raise SystemExit('no')", "", "package-conflict", "kit 1.0 cannot be imported"),
    "an illegal instruction": (
        "import os\nos.kill(os.getpid(), 4)",
        "",
        "cpu-unsupported",
        "kit 1.0",
    ),
}


def having(script, kit, base=""):
    project = Project(script)
    project.add("kit", {"kit/__init__.py": kit, "kit/part.py": ""})
    project.add("base", {"base/__init__.py": base}, version="2.0")
    return project


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_is_named_once_with_its_packages(case):
    kit, base, id, words = FAILURES[case]
    project = having("import os\nimport kit\nimport kit.part", kit, base)
    (finding,) = project.check(depth="full").findings
    assert (finding.severity.value, finding.id, finding.where) == ("error", id, "train.py, line 2")
    assert words in " ".join([finding.summary, *finding.evidence])
    assert not project.runs()


SETS = "import os\nos.environ['KIT_BACKEND'] = {}\nimport kit"
NEEDS_VARIABLE = "import os\nassert os.environ.get('KIT_BACKEND') == 'cpu'"


@pytest.mark.parametrize(
    ("script", "kit", "expected"),
    [
        ("from kit import name", "", ["error[package-conflict]"]),
        ("def f():\n  import kit", "from base import old", ["warning[package-conflict]"]),
        ("from collections import Mapping", "", ["error[package-conflict]"]),
        ("import winreg", "", ["error[package-missing]"]),
        ("def f():\n  import winreg", "", []),
        (
            "import sys\nsys.path.append('.')\nimport kit",
            "import base.old",
            ["error[package-conflict]"],
        ),
        ("import base", "from base import old", []),
        (SETS.format("'cpu'"), NEEDS_VARIABLE, []),
        (SETS.format("'gpu'"), NEEDS_VARIABLE, ["error[package-conflict]"]),
        (SETS.format("'CPU'.lower()"), NEEDS_VARIABLE, ["warning[package-conflict]"]),
        (
            "import base\nbase.old = 1\nimport kit",
            "from base import old",
            ["warning[package-conflict]"],
        ),
        (
            "import base\nbase.new = 1\nimport kit",
            "from base import old",
            ["error[package-conflict]"],
        ),
        ("import kit", "import ctypes\nctypes.CDLL('/no/libcuda.so.1')", []),
        ("import kit", "print('envlock-trial:noise'); input", []),
    ],
)
def test_severity_follows_what_the_script_does(script, kit, expected):
    assert having(script, kit).found(depth="full") == expected


def test_imports_go_on_after_a_crash():
    project = having("import kit, base", "import os\nos.abort()", "import absent")
    assert project.found(depth="full") == ["error[package-damaged]", "error[package-missing]"]


def test_a_hang_names_its_import_and_is_no_pass():
    result = having("import base, kit", "import time\ntime.sleep(60)").check(
        depth="full", timeout=5
    )
    assert result.verdict == "undetermined" and "`import kit`" in result.gaps[0].summary


def test_a_module_that_the_scan_passes_over_can_be_gone():
    project = having("import kit", "import base.tests.helpers")
    project.add("base", {"base/__init__.py": "", "base/tests/helpers.py": ""}, version="2.0")
    (project.folder / "base/tests/helpers.py").unlink()
    assert project.found(depth="full") == ["error[package-damaged]"]


def test_the_version_that_fits_is_named():
    project = Project("import kit")
    project.add("kit", {"kit.py": "from huggingface_hub import cached_download"})
    project.add("huggingface_hub", version="0.30.2")
    assert "'huggingface-hub<0.26'" in project.check(depth="full").findings[0].fix


def test_an_import_that_works_outranks_the_files():
    project = having("import kit", "from . import part")
    project.add("kit", {"kit/__init__.py": "from . import part", "kit/part.py": "# Notes\n" * 9})
    (project.folder / "kit/part.py").write_text("")
    assert raised(project.check()) == ["error[package-damaged]"]
    assert project.found(depth="full") == ["warning[package-damaged]"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (None, ["error[package-missing]"]),
        ("import torch", ["error[package-missing]"]),
        ("def f():\n  import torch", ["warning[package-missing]"]),
        ("import os", ["note[package-missing]"]),
    ],
)
def test_a_framework_that_cannot_be_imported(script, expected):
    project = Project(script or "")
    project.install_torch("2.13.0+cpu", cuda=None, files={"torch/__init__.py": "import absent"})
    assert project.found(script and "train.py", depth="full") == expected
    if script in (None, "import torch"):
        assert project.check(script and "train.py", depth="full", ignore="kernel-failed").ok


MARKS = "import pathlib; pathlib.Path({!r}).touch()\n"


def mark(name):
    return MARKS.format(str(Path(f"ran-{name}").absolute()))


def marks():
    return sorted(path.name.removeprefix("ran-") for path in Path().glob("ran-*"))


def test_nothing_runs_below_full_depth_and_the_script_never_does(monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV")
    hook = "import sys\nclass Hook:\n  def find_spec(*_):\n    " + mark("hook")
    project = Project(mark("script") + "import helper, kit")
    project.write(
        {"helper.py": mark("helper"), "ast.py": mark("shadow"), "packaging.py": mark("shadow")}
    )
    project.add("kit", {"kit.py": mark("kit"), "hook.py": hook + "sys.meta_path.insert(0, Hook())"})
    (project.folder / "planted.pth").write_text(mark("pth") + "import hook")
    (project.folder / "sitecustomize.py").write_text(mark("site"))
    for options in ([], ["--python", project.python], ["--depth=facts"]):
        assert check("--script=train.py", *options).code == 0
    assert envlock("lock", "--script=train.py").code == 0
    assert marks() == []
    assert check("--script=train.py", "--skip=gpu", "--depth=full").code == 0
    assert marks() == ["hook", "kit", "pth", "site"]


def test_a_script_that_hides_a_module_is_named_and_not_run():
    project = having(mark("script") + "import kit", "from train import lessons")
    project.add("train", {"train.py": "lessons = 1"})
    (finding,) = project.check(depth="full").findings
    assert "train.py hides the module" in finding.summary
    assert marks() == [] and not project.runs()


def test_a_file_that_hides_a_standard_module_is_named():
    project = having("import kit", "from json import dumps")
    project.write({"json.py": ""})
    assert project.found(depth="full") == ["error[package-conflict]"]
    assert "json.py hides" in project.check(depth="full").findings[0].summary


@pytest.mark.parametrize("code", ["import csv\ncsv.reader", "if 1:\n  import csv\n  csv.reader"])
def test_a_hidden_module_that_lacks_an_attribute_is_named_once(code):
    project = having("import kit", code)
    project.write({"csv.py": ""})
    (finding,) = project.check(depth="full").findings
    assert "csv.py hides" in finding.summary and "another name" in finding.fix


def test_facts_depth_makes_no_scan():
    project = having("import absent", "")
    (project.folder / "kit/part.py").unlink()
    result = project.check(depth="facts")
    assert result.ok and not result.findings
    assert not (result.snapshot.package_scans or result.snapshot.run_setups)


@pytest.mark.downloads
def test_a_real_extensions_operator_runs():
    Path("train.py").write_text("from torchvision.ops import nms")
    options = ("--skip=gpu", "--depth=full", "--python", downloads.torch_cuda())
    ran = envlock("check", "--script=train.py", *options)
    assert ran.code == 0 and "a compiled operator of torchvision ran on the CPU" in ran.out
