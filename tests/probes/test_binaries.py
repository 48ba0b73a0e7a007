"""Compiled files as records, and the traps in judging them."""

import json
import shutil
from pathlib import Path

import pytest

from envlock.model.matrix import BinaryNeed
from envlock.model.request import Request
from envlock.probes.binaries import find_string, read_binary, read_local, read_named
from envlock.probes.inspection import inspect_file
from tests import standin
from tests.formats import samples
from tests.support import downloads
from tests.support.command import check
from tests.support.compilers import KERNEL, MAIN, SHARED, gcc, gencode, nvcc, run
from tests.support.snapshots import H100

A100 = H100 | {"gpu.name": "NVIDIA A100", "gpu.compute_capability": "8.0"}
T4 = H100 | {"gpu.name": "Tesla T4", "gpu.compute_capability": "7.5"}


def read(path):
    return read_binary(Path(path), role="project")


def request_for(*patterns):
    return Request(binaries=tuple(map(BinaryNeed, patterns)))


def judged_on(gpu, path):
    """The errors for a file that needs this GPU."""
    Path("envlock.toml").write_text(f"require.gpu.count = 1\n[[binary]]\npath = '{path}'\n")
    facts = {"gpu.count": 1, "driver.version": "595.45", "driver.cuda": "13.2"}
    document = {"format": "envlock-snapshot", "version": 1, "facts": facts, "gpus": [gpu]}
    raised = check("--from", "-", stdin=json.dumps(document)).raised
    return [each for each in raised if each.startswith("error")]


def test_trap_a_library_runs_where_any_of_its_units_fits():
    objects = [samples.an_object(), samples.hopper_object()]
    path = nvcc("libtwo.so", "", *SHARED, "-cudart=none", *objects)
    assert ("sm_90",) in read(path).units
    assert judged_on(T4, path) == []


def test_trap_a_link_stub_is_no_code():
    path = nvcc("libhopper.so", "", *SHARED, samples.hopper_object(), "-arch=sm_75")
    (listed,) = inspect_file(str(path))
    assert (listed["sass"], listed["stubs"]) == (("sm_75", "sm_90"), ("sm_75",))
    assert read(path).sass == ("sm_90",)
    assert judged_on(T4, path) == ["error[arch-not-built]"]


@pytest.mark.parametrize("mode", ["none", "speed", "size"])
def test_trap_stubs_alone_prove_nothing(mode):
    flags = [f"--compress-mode={mode}", *([] if mode == "none" else ["-Xfatbin=-compress-all"])]
    path = nvcc("empty", MAIN, "-arch=sm_90", *flags)
    binary = read(path)
    assert inspect_file(str(path))[0]["stubs"] == ("sm_90", "compute_90")
    assert (binary.sass, binary.ptx, binary.uses_gpu) == ((), (), None)
    assert judged_on(T4, path) == []


def test_trap_nvidias_libraries_hold_more_than_they_list():
    flags = [*SHARED, "-cudart=none", samples.hopper_object(), "-Xlinker=-soname=libcufft.so.12"]
    path = nvcc("libcufft.so.12", "", *flags)
    assert read(path).opaque
    assert judged_on(A100, path) == []


@pytest.mark.downloads
def test_trap_torch_is_judged_by_its_main_library_alone(tmp_path):
    python = downloads.torch_cuda()
    (lazy,) = python.parents[1].glob("lib/*/site-packages/torch/lib/libtorch_cuda_linalg.so")
    assert "sm_75" not in read(lazy).sass
    ran = check("--python", python, "--depth=facts", env=standin.machine(tmp_path, ["T4"]))
    assert ran.raised == []


def test_trap_relocatable_ptx_counts():
    path = samples.SAMPLES["linked relocatable code"].build()
    assert (read(path).ptx, read(path).relocatable_ptx) == ((), ("compute_80",))
    assert judged_on(H100, path) == []
    assert judged_on(T4, path) == ["error[arch-not-built]"]


def test_trap_only_the_alternative_that_would_load_is_judged(tmp_path):
    site = Path("site").absolute()
    for package in ("torch", "bitsandbytes", "bitsandbytes-0.50.0.dist-info"):
        (site / package).mkdir(parents=True)
    (site / "torch/__init__.py").touch()
    (site / "torch/version.py").write_text("__version__ = '2.9.0+cu130'\ncuda = '13.0'\n")
    (site / "torch/lib").mkdir()
    fits = nvcc("libfits.so", KERNEL, *SHARED, *gencode("sm_90"))
    shutil.copy(fits, site / "torch/lib/libtorch_cuda.so")
    shutil.copy(fits, site / "bitsandbytes/libbitsandbytes_cuda130.so")
    absent = gcc("libcudart.so.11.0", "", "-Wl,-soname,libcudart.so.11.0")
    gcc(site / "bitsandbytes/libbitsandbytes_cuda118.so", "", absent)
    env = standin.machine(tmp_path) | {"PYTHONPATH": site}
    assert check("--depth=facts", env=env).raised == []
    chosen = check("--depth=facts", env=env | {"BNB_CUDA_VERSION": "118"})
    assert "libcudart.so.11.0" in str(chosen.json["findings"])


def test_trap_of_the_alternatives_in_a_glob_one_must_fit(tmp_path):
    absent = gcc("gone/libcudart.so.11.0", "", "-Wl,-soname,libcudart.so.11.0")
    gcc("libops_cuda118.so", "", absent)
    shutil.copy(samples.a_library(), "libops_cuda128.so")
    shutil.copy(nvcc("libfits.so", KERNEL, *SHARED, *gencode("sm_90")), "libops_cuda130.so")
    assert judged_on(T4, "libops_*.so") == []
    assert check("--depth=facts", env=standin.machine(tmp_path, ["T4"])).code == 0
    Path("libops_cuda128.so").unlink()
    assert judged_on(T4, "libops_*.so") == ["error[arch-not-built]"]
    Path("libops_cuda130.so").unlink()
    assert check("--depth=facts", "--skip=gpu").raised == ["error[library-missing]"]


def _through_a_library(source, *flags):
    inner = gcc("lib/libinner.so", source, "-Wl,-soname,libinner.so", *flags)
    return gcc("app", MAIN, inner, "-Wl,-rpath,$ORIGIN/lib,--allow-shlib-undefined")


def _without_section_headers():
    data = bytearray(gcc("app", MAIN).read_bytes())
    data[40:48], data[60:64] = bytes(8), bytes(4)
    Path("app").write_bytes(data)


def _runtime():
    return gcc("lib/libcudart.so.9.0", "", "-Wl,-soname,libcudart.so.9.0")


USES_GPU = {
    "plain C": (lambda: gcc("app", MAIN, "-lm"), False),
    "plain through a library": (lambda: _through_a_library(""), False),
    "links the runtime": (lambda: gcc("app", MAIN, _runtime()), True),
    "its library links the runtime": (lambda: _through_a_library("", _runtime()), True),
    "opens the driver": (lambda: gcc("app", MAIN + 'const char n[] = "libcuda.so.1";'), None),
    "its library opens the driver": (
        lambda: _through_a_library('const char n[] = "libcuda.so.1";'),
        None,
    ),
    "its library is missing": (lambda: _through_a_library("") and shutil.rmtree("lib"), None),
    "no section headers": (_without_section_headers, None),
}


@pytest.mark.parametrize("case", USES_GPU)
def test_trap_no_gpu_code_is_not_cpu_only(case):
    build, expected = USES_GPU[case]
    build()
    Path("envlock.toml").write_text("[[binary]]\npath = 'app'\ngpu = true\n")
    ran = check("--depth=facts", "--skip=gpu")
    (binary,) = ran.json["snapshot"]["binaries"]
    assert binary["uses_gpu"] is expected
    assert ("error[cpu-only-build]" in ran.raised) is (expected is False)


def test_an_archive_is_cpu_only_unless_it_calls_cuda():
    for source, expected in (
        ("void f() {}", False),
        ("int cudaFree(); int f() { return cudaFree(); }", None),
    ):
        member = gcc(f"{expected}.o", source, "-c")
        run("ar", "rcs", f"{expected}.a", member)
        assert read(f"{expected}.a").uses_gpu is expected


def test_lto_code_is_gpu_code_that_cannot_be_judged():
    binary = read(samples.SAMPLES["LTO object"].build())
    assert (binary.uses_gpu, binary.opaque) == (True, True)


def test_a_glob_keeps_compiled_files_once_and_passes_over_the_rest():
    gcc("build [1]/deep/liba.so.1", "")
    Path("build [1]/deep/liba.so").symlink_to("liba.so.1")
    Path("build [1]/deep/dangling.so").symlink_to("nothing")
    Path("build [1]/Makefile").write_text("all:\n")
    Path("build [1]/empty.so").touch()
    found = {each.path: each.error for each in read_named(request_for("build*/**"))}
    assert found == {"build [1]/deep/liba.so": "", "build [1]/empty.so": "it is empty"}
    (named,) = read_named(request_for("build [1]/Makefile"))
    assert "not an ELF" in named.error


def test_local_files_are_marked_and_an_empty_glob_gives_nothing():
    shutil.copy(samples.a_library(), "liba.so")
    (binary,) = read_local(request_for("*.so", "absent/*"))
    assert (binary.local, binary.pattern, binary.sass[0]) == (True, "*.so", "sm_75")


def test_a_string_is_found_whole_across_chunks():
    source = f'const char a[{2**20 - 9}] = {{1}}, b[] = "built for sm_75 sm_80";'
    path = gcc("liba.so", source, "-fno-toplevel-reorder")
    assert find_string(path, ".rodata", b"sm_75 ") == "built for sm_75 sm_80"
    assert find_string(path, ".text", b"sm_75 ") is None
    assert find_string(Path("absent"), ".rodata", b"sm_75 ") is None
