"""Files that are gone, cut short or written over, and requirements that are not met."""

import compileall
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import installs
from tests.support.command import check
from tests.support.compilers import gcc
from tests.support.needs import need_program
from tests.support.packages import run
from tests.support.projects import SUFFIX, Project, module

CODE = "VALUES = [\n" + "    1,\n" * 200 + "]\n"
FILES = {
    "kit/__init__.py": "from . import core\ntry:\n  from . import fast\nexcept Exception:\n  pass",
    **{f"kit/{name}.py": CODE for name in ("core", "fast", "rare", "tests/test_it")},
    **{f"kit/{name}": CODE for name in ("include/kit.h", "notes.txt", "weights.bin")},
}


def cut(size):
    return lambda path: os.truncate(path, size)


def to_bytecode(path):
    compileall.compile_file(path, legacy=True, quiet=1)
    path.unlink()


# What is done to which file, and the severity where the script imports the package.
DAMAGE = {
    "the folder is gone": ("kit", shutil.rmtree, "error"),
    "its start is gone": ("kit/__init__.py", os.remove, "error"),
    "a module is gone": ("kit/core.py", os.remove, "error"),
    "a module is cut": ("kit/core.py", cut(900), "error"),
    "a module is empty": ("kit/core.py", cut(0), "error"),
    "an optional module is gone": ("kit/fast.py", os.remove, "warning"),
    "a module that is seldom loaded is gone": ("kit/rare.py", os.remove, "warning"),
    "data is cut": ("kit/weights.bin", cut(100), "warning"),
    "a module is edited": ("kit/core.py", lambda path: path.write_text("VALUES = [1]\n"), None),
    "only bytecode is kept": ("kit/core.py", to_bytecode, None),
    "the tests are removed": ("kit/tests", shutil.rmtree, None),
    "the headers are removed": ("kit/include", shutil.rmtree, None),
    "a text is removed": ("kit/notes.txt", os.remove, None),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_damage(case):
    name, spoil, severity = DAMAGE[case]
    project = Project("import kit\nkit.core.VALUES")
    project.add("kit", FILES)
    spoil(project.folder / name)
    assert project.found() == ([f"{severity}[package-damaged]"] if severity else [])
    assert project.runs() == (severity != "error")


@pytest.mark.parametrize(
    ("script", "severity"),
    [
        ("import kit", "error"),
        ("import eager", "error"),
        ("import lazy", "warning"),
        ("import optional", "warning"),
        ("def f():\n  import kit", "warning"),
        ("import importlib, sys\nimportlib.import_module(sys.__name__)", "warning"),
        (None, "warning"),
        ("import os", "note"),
    ],
)
def test_severity_follows_use(script, severity):
    project = Project(script or "")
    project.add("kit", FILES)
    project.add(
        "eager", {"eager.py": '"""\nDocs.\n"""\ndef f(\n): ...\nimport kit'}, requires=["kit"]
    )
    project.add("lazy", {"lazy.py": "def f():\n  import kit"}, requires=["kit"])
    project.add("optional", requires=["kit; extra == 'fast'"])
    shutil.rmtree(project.folder / "kit")
    assert project.found(script and "train.py") == [f"{severity}[package-damaged]"]


def test_a_package_of_condas_counts_only_for_what_it_loads():
    project = Project("import kit")
    project.add("kit", FILES, installer="conda")
    (project.folder / "kit/rare.py").unlink()
    assert project.found(None) == []
    (project.folder / "kit/core.py").unlink()
    assert project.found(None) == ["warning[package-damaged]"]


def test_a_library_is_whole_when_stripped_and_not_when_cut():
    library = gcc("built/libmath.so", "char table[99999] = {1}; int f() { return table[9]; }", "-g")
    linked = module("_core", "-Lbuilt", "-lmath", "-Wl,-rpath,$ORIGIN/../kit.libs")
    project = Project("import kit")
    compiled = {f"kit/_core{SUFFIX}": linked, "kit.libs/libmath.so": library}
    project.add("kit", {"kit/__init__.py": "from . import _core", **compiled})
    installed = project.folder / "kit.libs/libmath.so"
    run(need_program("strip"), installed)
    assert installed.stat().st_size < library.stat().st_size
    assert project.runs() and project.found() == []
    os.truncate(installed, 9000)
    assert project.found() == project.found(depth="full") == ["error[package-damaged]"]


@pytest.mark.parametrize(
    ("name", "version", "severity"),
    [
        ("kit-headless", "1.0", "note"),
        ("kit-headless", "2.0", "warning"),
        ("kit-gpu", "1.0", "warning"),
    ],
)
def test_overlap_is_no_error_and_the_other_owners_file_is_whole(name, version, severity):
    project = Project("import kit.core")
    project.add("kit", FILES)
    project.add(name, {"kit/__init__.py": "", "kit/core.py": ""}, version=version)
    assert project.found() == [f"{severity}[package-conflict]"]


def test_parts_of_a_namespace_and_stray_files_are_no_overlap():
    project = Project("import space.a")
    for name in "ab":
        shared = dict.fromkeys(["space/__init__.py", "tests/test.py", "build.py"], f"# {name}")
        project.add(name, {f"space/{name}.py": "", **shared})
    assert project.found() == []


def test_the_printed_fixes_work(monkeypatch):
    monkeypatch.setenv("UV_FIND_LINKS", "wheels")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("PATH", f"{installs.UV.parent}{os.pathsep}{os.environ['PATH']}")
    python = installs.uv_venv(".venv")
    for version in ("1", "2"):
        installs.wheel("wheels", "base", version)
    installs.wheel(
        "wheels", "kit", "1", {"kit/__init__.py": "", "kit/a.py": ""}, requires=["base<2"]
    )
    installs.wheel("wheels", "kit_gpu", "1", {"kit/__init__.py": "", "kit/a.py": "GPU = 1"})
    installs.uv_install(python, "kit")
    options = ("--skip=gpu", "--python", python, "--script=train.py")
    for script, spoil in (
        ("import kit.a", lambda: shutil.rmtree(installs.site_of(python) / "kit")),
        ("import kit", lambda: installs.uv_install(python, "--no-deps", "base==2")),
        ("from kit.a import GPU", lambda: installs.uv_install(python, "kit_gpu")),
    ):
        Path("train.py").write_text(script)
        spoil()
        assert check(*options).raised
        run("sh", "-c", installs.printed_fix(*options).split("`")[-1])
        assert check(*options).raised == []
        run(python, "train.py")


PYTHON = f"{sys.version_info[0]}.{sys.version_info[1]}"
# What `kit` requires beside base 2.0rc1+local, and whether that is unmet.
REQUIREMENTS = {
    "base": False,
    "Base (>=1.5)": False,
    "base==2.0rc1": False,
    "base<1.9": True,
    "absent": True,
    "absent; extra == 'more'": False,
    "absent; sys_platform == 'plan9'": False,
    f"absent; python_version == '{PYTHON}'": True,
    f"absent; python_version > '{PYTHON}'": False,
    "base[Fast_Math]": True,
    "base[unknown]": False,
    "base @ https://example.org/base.zip": False,
    "not a requirement >=": False,
}


@pytest.mark.parametrize("requirement", REQUIREMENTS)
def test_requirements(requirement):
    project = Project()
    project.add("base", version="2.0rc1+local", requires=["absent; extra == 'fast-math'"])
    project.add("kit", requires=[requirement])
    assert project.found(None) == (["note[package-conflict]"] if REQUIREMENTS[requirement] else [])


def test_a_requirement_matters_where_it_is_used_or_enforced():
    project = Project("import os")
    project.add("tokenizers")
    project.add("kit", requires=["tokenizers>=2"])
    assert project.found() == ["note[package-conflict]"]
    project.write({"train.py": "import kit"})
    assert project.found() == ["warning[package-conflict]"]
    project.add("accelerate")
    project.add("transformers", requires=["accelerate>=2; extra == 'torch'"])
    assert project.found(None) == ["warning[package-conflict]", "note[package-conflict]"]


@pytest.mark.parametrize(
    ("jax", "jaxlib", "script", "expected"),
    [
        ("0.4.20", "0.4.20", "import jax", []),
        ("0.4.20", "0.4.14", "import jax", []),
        ("0.4.20", "0.10.2", "import jax", ["error[package-conflict]"]),
        ("0.4.20", "0.4.13", "import kit", ["error[package-conflict]"]),
        ("0.4.20", "0.10.2", "def later():\n  import jax", ["warning[package-conflict]"]),
        ("0.4.20", "0.4.14.dev1", "import jax", ["warning[package-conflict]"]),
        ("0.4.21.dev1", "0.4.20", "import jax", []),
    ],
)
def test_jax_is_held_to_the_range_that_it_checks(jax, jaxlib, script, expected):
    project = Project(script)
    code = f"assert {jaxlib[:6]!r} in ('0.4.14', '0.4.20')"
    extras = ["jaxlib ==0.4.19 ; extra == 'ci'", "jaxlib ==0.4.20 ; extra == 'cpu'"]
    project.add("jax", {"jax/__init__.py": code}, version=jax, requires=extras)
    project.add("jaxlib", version=jaxlib)
    project.add("kit", {"kit.py": "import jax"}, requires=["jax"])
    assert project.found() == expected


def test_a_requirement_that_is_left_out_is_an_error_where_it_is_imported():
    project = Project("import kit")
    project.add("kit", {"kit.py": "import yaml"}, requires=["PyYAML>=6"])
    assert project.found() == project.found(depth="full") == ["error[package-missing]"]
    assert project.found(None) == ["warning[package-missing]"]
    assert "'pyyaml>=6'" in project.check().findings[0].fix


def test_numbers_that_are_too_long_leave_the_scan_whole():
    project = Project("import kit, other")
    project.add("other")
    info = project.add("kit", {"kit.py": "a = 1\n"}, requires=["other>=" + "9" * 5000])
    (info / "RECORD").write_text(f"kit.py,,{'9' * 400}\n")
    assert project.found() == []


@pytest.mark.parametrize(
    "content", [b"\xff\0,,\n,\n", b'a,b,c\n"x,y",,\n../../x,,1', b"a/" * 9999 + b",,"]
)
def test_odd_metadata_is_no_finding(content):
    project = Project("import kit")
    info = project.add("kit")
    (info / "RECORD").write_bytes(content)
    (info / "METADATA").unlink()
    os.mkfifo(info / "METADATA")
    assert project.found() == []
