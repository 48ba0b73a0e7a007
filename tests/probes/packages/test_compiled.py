"""Compiled packages that cannot load, built by the real compiler and tried by the real Python."""

import os
import re
import struct
import sys
from pathlib import Path

import pytest

from envlock.model.request import Request
from envlock.probes.machine import Machine
from envlock.probes.packages import scan
from tests.support import installs
from tests.support.compilers import gcc
from tests.support.projects import SUFFIX, Project, module

EAGER = "from . import _core"
OPTIONAL = "try:\n  from . import _core\nexcept ImportError:\n  pass"


def with_module(built, start=EAGER, suffix=SUFFIX, **options):
    project = Project("import kit")
    project.add("kit", {"kit/__init__.py": start, f"kit/_core{suffix}": built}, **options)
    return project


def importing(*names):
    """NumPy's header tries these modules in turn."""
    tries = " && ".join(f'(PyErr_Clear(), !PyImport_ImportModule("{name}"))' for name in names)
    return module("_core", start=f"if ({tries}) return NULL")


OLD, NEW = "numpy.core._multiarray_umath", "numpy._core._multiarray_umath"


@pytest.mark.parametrize(
    ("names", "numpy", "start", "expected"),
    [
        ([OLD], "2.2.6", EAGER, ["error[abi-mismatch]"]),
        ([OLD], "2.2.6", OPTIONAL, ["warning[abi-mismatch]"]),
        ([OLD], "1.26.4", EAGER, []),
        ([OLD, NEW], "2.2.6", EAGER, []),
    ],
)
def test_numpy(names, numpy, start, expected):
    project = with_module(importing(*names), start, requires=["numpy"])
    has = (NEW if numpy > "2" else OLD).replace(".", "/")
    project.add("numpy", {f"{has}.py": ""}, version=numpy)
    assert project.found() == expected


@pytest.mark.parametrize(("code", "level"), [("import kit", "error"), ("", "warning")])
def test_a_fault_of_jaxlib_is_reached_through_a_jax_that_has_only_an_extra_for_it(code, level):
    project = Project("import front")
    files = {"kit/__init__.py": EAGER, f"kit/_core{SUFFIX}": importing(OLD)}
    project.add("jaxlib", files, version="0.4.20", requires=["numpy"])
    project.add("numpy", version="2.2.6")
    project.add("jax", {"front.py": code}, version="0.4.20", requires=["jaxlib; extra == 'cpu'"])
    assert project.found() == [f"{level}[abi-mismatch]"]


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="NumPy 1 has no wheel for this Python")
def test_numpy_is_not_taken_back_from_under_another_package():
    project = with_module(importing(OLD))
    project.add("numpy", version="2.2.6")
    assert "numpy<2" in project.check().findings[0].fix
    project.add("modern", requires=["numpy>=2"])
    fix = project.check().findings[0].fix
    assert "numpy<2" not in fix and "modern" in fix


@pytest.mark.parametrize(
    ("suffix", "words"),
    [
        (".cpython-37m-x86_64-linux-gnu.so", "Python 3.7"),
        (re.sub(r"(cpython-\d+).*", r"\1-darwin.so", SUFFIX), "macos"),
        (".pyd", "windows"),
    ],
)
def test_a_module_for_another_python_or_system(suffix, words):
    project = with_module(module("_core"), suffix=suffix)
    assert project.found() == project.found(depth="full") == ["error[abi-mismatch]"]
    assert words in project.check().findings[0].summary


def test_a_module_for_another_processor():
    with (built := module("_core")).open("r+b") as file:
        file.seek(18)
        file.write(struct.pack("<H", 22))
    project = with_module(built)
    assert project.found() == ["error[abi-mismatch]"]
    assert "s390x" in project.check().findings[0].summary


@pytest.mark.parametrize("kept", [0, 2000])
def test_a_module_that_has_its_size_and_ends_in_zeros(kept):
    size = (built := module("_core")).stat().st_size
    os.truncate(built, kept)
    os.truncate(built, size)
    assert with_module(built).found() == ["error[package-damaged]"]


def test_modules_for_several_pythons_are_no_fault():
    built, project = module("_core"), Project("import kit")
    suffixes = (SUFFIX, ".cpython-37m-x86_64-linux-gnu.so", ".cp37-win_amd64.pyd")
    project.add("kit", {"kit/__init__.py": EAGER} | {f"kit/_core{s}": built for s in suffixes})
    assert project.runs() and project.found() == project.found(None) == []


def test_a_module_that_the_project_built_for_another_python():
    built = module("_C").read_bytes()
    files = {"ops/__init__.py": "from . import _C", "ops/_C.cpython-37m-x86_64-linux-gnu.so": built}
    project = Project("import ops", **files)
    assert project.found() == ["error[abi-mismatch]"]
    assert project.check().findings[0].fix.startswith("build ")


def needing_library():
    gcc("elsewhere/libspecial.so", "int f() { return 0; }")
    return module("_core", "-Lelsewhere", "-lspecial")


def test_a_missing_library(monkeypatch):
    project = with_module(needing_library())
    assert project.found() == project.found(depth="full") == ["error[library-missing]"]
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path("elsewhere").absolute()))
    assert project.runs() and project.found() == []


def test_a_library_that_python_code_loads_first_is_not_missing():
    start = "import ctypes, libs\nctypes.CDLL(libs.__path__[0] + '/libspecial.so')\n" + EAGER
    library = gcc("elsewhere/libspecial.so", "", "-Wl,-soname,libspecial.so")
    project = with_module(module("_core", "-Lelsewhere", "-lspecial"), start)
    project.add("libs", {"libs/__init__.py": "", "libs/libspecial.so": library})
    assert project.runs() and project.found() == []


def test_a_plug_in_may_lack_its_library():
    plug_in = needing_library().rename("built/plug.so")
    project = Project("import kit")
    compiled = {f"kit/_core{SUFFIX}": module("_core"), f"kit/plug{SUFFIX}": plug_in}
    project.add("kit", {"kit/__init__.py": EAGER, **compiled})
    assert project.found() == project.found(None) == []


@pytest.mark.parametrize(
    ("library", "version"), [("libm.so.6", "GLIBC_9.9"), ("libstdc++.so.6", "GLIBCXX_9.9")]
)
def test_a_runtime_that_is_too_old(library, version):
    Path("versions").write_text(f"{version} {{ global: newest; }};")
    flags = (f"-Wl,-soname,{library}", "-Wl,--version-script=versions")
    newer = gcc(f"newer/{library}", "void newest() {}", *flags)
    project = with_module(module("_core", newer, code="void newest();", start="newest()"))
    assert project.found() == project.found(depth="full") == ["error[glibc-too-old]"]


def beside_torch(has, needs, *, has_flags=(), needs_flags=()):
    """A framework defines `c10::f(has)`, and its extension calls `c10::f(needs)`."""
    header = "#include <string>\nnamespace c10 {{ void f({}) {} }}"
    source = header.format(has, "{}") + " std::string other() { return {}; }"
    c10 = gcc("built/libc10.so", source, *has_flags, language="c++")
    flags = ("-Lbuilt", "-lc10", "-Wl,-rpath,$ORIGIN/../torch/lib", *needs_flags)
    code = header.format(needs, ";")
    project = with_module(module("_core", *flags, code=code, start="c10::f({})", language="c++"))
    project.add("torch", {"torch/__init__.py": "", "torch/lib/libc10.so": c10})
    return project


def test_a_symbol_that_the_framework_defines():
    project = beside_torch("std::string", "std::string")
    assert project.runs() and project.found() == []


def test_a_symbol_that_the_framework_does_not_define():
    project = beside_torch("long, std::string", "std::string")
    assert project.found() == ["error[abi-mismatch]"]
    assert "ABI" not in str(project.check().findings[0].evidence)


def test_another_cxx_abi():
    project = beside_torch("std::string", "std::string", needs_flags=["-D_GLIBCXX_USE_CXX11_ABI=0"])
    assert project.found() == ["error[abi-mismatch]"]
    assert "C++ ABI" in str(project.check().findings[0].evidence)


def test_no_large_file_is_read_whole():
    def bytes_read():
        return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])

    constants = "const char table[64 << 20] = {1};"
    project = with_module(module("_core", code=constants, start='PyImport_ImportModule("os")'))
    project.add("numpy", version="2.2.6")
    project.add("weights", {"weights.py": "", "weights.bin": "0"})
    os.truncate(project.folder / "weights.bin", 2**30)
    before = bytes_read()
    (result,) = scan.run(Request(), installs.read(project.python), Machine())
    assert (result.count, result.faults) == (3, ())
    assert bytes_read() - before < 20 * 2**20
