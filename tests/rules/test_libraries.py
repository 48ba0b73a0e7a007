"""library-missing and library-shadowed: on records, and on files built to be wrong."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from envlock.model import codec
from envlock.model.binaries import Binary, Library
from envlock.model.findings import StatusLine, Undetermined
from envlock.model.values import Version
from envlock.rules.libraries import unusable_files, wrong_libraries
from tests import standin
from tests.formats import samples
from tests.support import downloads
from tests.support.command import check, environment, envlock
from tests.support.compilers import MAIN, gcc, run
from tests.support.snapshots import H100, needing, raised, snapshot_of

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs glibc's loader")

APP = Binary("app")
TORCH = Binary("libtorch_cuda.so", "framework", "torch")
JAX = Binary("plugin.so", "framework", "jax")
VISION = Binary("_C.so", "extension", "torchvision")
ABSENT = Library("libcublas.so.12", "app")
OLD = replace(ABSENT, path="/old/lib", step="library-path", lacks=("cublasNew",))
DRIVER = Library("libcuda.so.1", "app")
STUB = replace(DRIVER, path="/cuda/stubs/libcuda.so.1", stub=True)
CUDNN = Library("libcudnn.so.9", "plugin.so", on_demand=True)
NCCL = replace(CUDNN, name="libnccl.so.2")
MISSING, SHADOWED = "[library-missing]", "[library-shadowed]"

CASES = {
    "a project's library is absent": (APP, ABSENT, 0, None, f"error{MISSING}"),
    "torch cannot be imported": (TORCH, ABSENT, 0, None, f"error{MISSING}"),
    "an extension may never be imported": (VISION, ABSENT, 0, None, f"warning{MISSING}"),
    "the matrix names the extension": (
        VISION,
        ABSENT,
        0,
        "package.torchvision>0",
        f"error{MISSING}",
    ),
    "the only copy is too old": (APP, OLD, 0, None, f"error{MISSING}"),
    "a better copy is passed over": (APP, replace(OLD, better="/a"), 0, None, f"error{SHADOWED}"),
    "a suspicion": (TORCH, replace(OLD, better="/a", certain=False), 1, None, f"warning{SHADOWED}"),
    "a sound copy": (APP, replace(OLD, lacks=()), 1, None, None),
    "no driver is the driver rules' matter": (TORCH, DRIVER, 1, "gpu.count>=1", None),
    "the driver's stub beside a GPU": (APP, STUB, 1, None, f"error{SHADOWED}"),
    "the driver's stub on a build machine": (APP, STUB, 0, None, None),
    "JAX on the CPU needs no cuDNN": (JAX, CUDNN, 0, None, None),
    "JAX beside a GPU would fall back": (JAX, CUDNN, 1, None, f"warning{MISSING}"),
    "JAX must have the GPU": (JAX, CUDNN, 1, "gpu.count>=1", f"error{MISSING}"),
    "one GPU needs no NCCL": (JAX, NCCL, 1, "gpu.count>=1", None),
    "two may": (JAX, NCCL, 2, "gpu.count>=2", f"warning{MISSING}"),
}


@pytest.mark.parametrize("case", CASES)
def test_wrong_libraries(case):
    binary, library, gpus, requirement, expected = CASES[case]
    libraries = [replace(library, binary=binary.path)]
    snapshot = snapshot_of(gpus=[H100] * gpus, binaries=[binary], libraries=libraries)
    needs = needing(*filter(None, [requirement]))
    assert raised(wrong_libraries(snapshot, needs)) == ([expected] if expected else [])


PUT_FIRST = 'export LD_LIBRARY_PATH=/new"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
PRELOAD_IT = "export LD_PRELOAD=/new/lib"
# For each text that a stored report can hold: the step, the owner, and the fix.
ROUTES = {
    "its path": ("path", "", PRELOAD_IT),
    "LD_PRELOAD": ("env-preload", "", "take /old/lib out of LD_PRELOAD"),
    "/etc/ld.so.preload": ("file-preload", "", PRELOAD_IT),
    "the framework's preloading": ("framework", "", PRELOAD_IT),
    "the RPATH of app": ("rpath", "app", PRELOAD_IT),
    "the RPATH of RUNPATH.so": ("rpath", "RUNPATH.so", PRELOAD_IT),
    "MATLAB's library path": ("matlab", "", PRELOAD_IT),
    "LD_LIBRARY_PATH": ("library-path", "", f"take /old out of LD_LIBRARY_PATH, or {PUT_FIRST}"),
    "the RUNPATH of app": ("runpath", "app", PUT_FIRST),
    "the system cache": ("cache", "", PUT_FIRST),
    "a system folder": ("system", "", PUT_FIRST),
}


@pytest.mark.parametrize("found_by", ROUTES)
def test_a_stored_record_with_only_found_by_gives_the_same_fix(found_by):
    step, owner, fix = ROUTES[found_by]
    library = replace(OLD, step=step, owner=owner, better="/new/lib")
    stored = codec.encode(library)
    assert stored["found_by"] == found_by
    del stored["step"], stored["owner"]
    read = codec.decode(Library, stored, "library")
    assert read == library
    (finding,) = wrong_libraries(snapshot_of(libraries=[read]), needing())
    assert finding.fix == fix
    assert finding.evidence[0].endswith(f"through {found_by}")


def test_an_unreadable_file_is_unknown_here_and_not_run_in_a_file():
    snapshot = snapshot_of(binaries=[replace(APP, error="it is empty")])
    assert [type(file) for file in unusable_files(snapshot, needing())] == [Undetermined]
    shown = StatusLine("binaries", f"{APP.path} is unreadable: it is empty", ran=False)
    assert list(unusable_files(replace(snapshot, live=False), needing())) == [shown]


def test_a_record_written_by_hand_needs_no_binary():
    library = Library("libcudnn.so.8", "x", "/a/b", wanted=Version.parse("8.9"))
    assert raised(wrong_libraries(snapshot_of(libraries=[library]), needing())) == [
        f"error{MISSING}"
    ]


def checked(*patterns, env=None, gpu=False):
    rows = (f"[[binary]]\npath = {json.dumps(pattern)}\n" for pattern in patterns)
    Path("envlock.toml").write_text("".join(rows))
    return check("--depth=facts", *([] if gpu else ["--skip=gpu"]), env=env)


def shared(path, source="", *flags):
    return gcc(path, source, f"-Wl,-soname,{Path(path).name}", *flags)


def test_a_glob_that_matches_nothing():
    ran = checked("build/*.so")
    assert (ran.code, ran.raised) == (1, [f"error{MISSING}"])
    assert "build/*.so" in ran.json["findings"][0]["summary"]


@linux
def test_a_cut_file_leaves_the_verdict_undetermined():
    Path("cut.so").write_bytes(shared("liba.so").read_bytes()[:3000])
    ran = checked("cut.so")
    assert (ran.code, ran.raised) == (3, [])
    assert "cut short" in ran.out


@linux
def test_the_fix_for_a_library_off_the_path_works_in_a_shell():
    app = gcc("app", MAIN, shared("it's cuda/lib64/libcublas.so.12"))
    env = {"CUDA_HOME": Path("it's cuda").absolute()}
    assert checked("app", env=env).raised == [f"error{MISSING}"]
    fix = re.search("fix: (.*)", envlock("check", "--depth=facts", "--skip=gpu", env=env).out)[1]
    assert subprocess.run([app], capture_output=True).returncode
    run("sh", "-c", f"{fix}; ./app")


@linux
@pytest.mark.parametrize(("binding", "severity"), [("now", "error"), ("lazy", "warning")])
def test_an_nvjitlink_without_the_symbol_shadows_the_right_one(binding, severity):
    old = shared("old/libnvJitLink.so.12", "void __nvJitLinkCreate_12_1() {}")
    new = shared("new/libnvJitLink.so.12", "void __nvJitLinkCreate_12_4() {}")
    calls = "void __nvJitLinkCreate_12_4(); void f() { __nvJitLinkCreate_12_4(); }"
    app = gcc("app", MAIN + calls, new, f"-Wl,-z,{binding},--enable-new-dtags,-rpath,$ORIGIN/new")
    assert checked("app").raised == []
    env = {"LD_LIBRARY_PATH": old.parent}
    ran = checked("app", env=env)
    assert ran.raised == [f"{severity}{SHADOWED}"]
    evidence = " ".join(ran.json["findings"][0]["evidence"])
    assert all(each in evidence for each in ("old/libnvJit", "new/libnvJit", "Create_12_4"))
    fails = subprocess.run([app], env=environment(env), capture_output=True).returncode != 0
    assert fails is (severity == "error")


@linux
def test_a_symbol_that_another_library_defines_is_not_lacking():
    helper = shared("libhelper.so", "void cudaCheck() {}")
    source = "void cudaCheck(); int main() { cudaCheck(); }"
    run(gcc("app", source, shared("libcudart.so.12"), helper, "-Wl,-z,now,-rpath,$ORIGIN"))
    assert checked("app").raised == []


@linux
def test_the_drivers_stub_in_an_rpath(tmp_path):
    gcc("app", MAIN, shared("stubs/libcuda.so.1"), "-Wl,--disable-new-dtags,-rpath,$ORIGIN/stubs")
    ran = checked("app", env=standin.machine(tmp_path), gpu=True)
    assert ran.raised == [f"error{SHADOWED}"]
    assert "link again without" in ran.json["findings"][0]["fix"]


@linux
def test_a_library_is_judged_as_the_projects_program_loads_it():
    plugin = shared("build/liba.so", "", shared("deps/libb.so"))
    gcc("build/app", MAIN, plugin, "-Wl,--disable-new-dtags,-rpath,$ORIGIN:$ORIGIN/../deps")
    assert checked("build/*").raised == []
    assert checked("build/*.so").raised == [f"error{MISSING}"]


@linux
def test_a_python_module_gets_what_torch_has_loaded():
    site = Path("site").absolute()
    c10 = shared(site / "torch/lib/libc10.so")
    (site / "torch/__init__.py").touch()
    (site / "torch/version.py").write_text("__version__ = '2.9.0+cpu'\ncuda = None\n")
    shared("ops.so", "void PyInit_ops() {}", c10)
    assert checked("ops.so", env={"PYTHONPATH": site}).raised == []
    assert checked("ops.so").raised == [f"error{MISSING}"]


@linux
def test_an_operator_gets_what_tensorflow_has_loaded():
    site = Path("site").absolute()
    framework = shared(site / "tensorflow/libtensorflow_framework.so.2")
    (site / "tensorflow/__init__.py").touch()
    shared("ops.so", "", framework)
    assert checked("ops.so", env={"PYTHONPATH": site}).raised == []


@linux
@pytest.mark.parametrize(
    ("name", "expected"), [("libavcodec.so.1", []), ("libcublas.so.11", [f"warning{MISSING}"])]
)
def test_of_an_extension_only_gpu_and_framework_libraries_are_expected(name, expected):
    site = Path("site").absolute()
    for folder in ("torch", "torchcodec-1.0.dist-info"):
        (site / folder).mkdir(parents=True)
    (site / "torch/__init__.py").touch()
    (site / "torchcodec-1.0.dist-info/RECORD").write_text("torchcodec/_C.so,,\n")
    shared(site / "torchcodec/_C.so", "", samples.hopper_object(), shared(f"elsewhere/{name}"))
    ran = checked(env={"PYTHONPATH": site})
    assert [each["package"] for each in ran.json["snapshot"]["binaries"]] == ["torchcodec"]
    assert ran.raised == expected


@linux
def test_matlabs_own_cpp_runtime_shadows_the_systems():
    root = Path("R2014b").absolute()
    (root / "bin").mkdir(parents=True)
    (root / "bin/matlab").touch(0o755)
    Path("map").write_text("GLIBCXX_3.4 { global: *; };")
    old = shared(root / "sys/os/glnxa64/libstdc++.so.6", "void f() {}", "-Wl,--version-script=map")
    source = "#include <string>\nstd::string mexFunction(const char *text) { return text; }"
    gcc("caffe.mexa64", source, shared(root / "bin/glnxa64/libmex.so"), language="c++")
    assert "MATLAB was not found" in checked("*.mexa64").out
    env = {"PATH": f"{root}/bin{os.pathsep}{os.environ['PATH']}"}
    ran = checked("*.mexa64", env=env)
    assert ran.raised == [f"error{SHADOWED}"]
    (finding,) = ran.json["findings"]
    assert str(old.relative_to(root)) in finding["evidence"][0]
    preload = finding["fix"].removeprefix("export LD_PRELOAD=")
    assert checked("*.mexa64", env=env | {"LD_PRELOAD": preload}).raised == []


def cudnn(folder, version, source="", *flags, part=""):
    name = f"libcudnn{part}.so"
    gcc(f"{folder}/{name}.{version}", source, f"-Wl,-soname,{name}.8", *flags)
    Path(folder, f"{name}.8").symlink_to(f"{name}.{version}")
    return Path(folder, f"{name}.8").absolute()


@linux
def test_cudnn_is_the_copy_that_the_run_gets_and_its_parts_must_match():
    opens = '#include <dlfcn.h>\nvoid *f() { return dlopen("", 1); }'
    main = cudnn("own", "8.9.7", opens, "-Wl,--enable-new-dtags,-rpath,$ORIGIN")
    for part in ("_ops_infer", "_ops_train", "_cnn_infer", "_cnn_train"):
        cudnn("own", "8.9.7", part=part)
    cudnn("system", "8.1.0")
    cudnn("system", "8.1.0", part="_cnn_infer")
    gcc("app", MAIN, main, "-Wl,--disable-new-dtags,-rpath,$ORIGIN/own")
    env = standin.machine(Path.cwd())
    env["LD_LIBRARY_PATH"] += f":{Path.cwd()}/system"
    ran = checked("app", env=env, gpu=True)
    assert ran.json["snapshot"]["facts"]["cudnn.version"] == "8.9.7"
    assert ran.raised == [f"warning{SHADOWED}"]
    assert checked(env=env).json["snapshot"]["facts"]["cudnn.version"] == "8.1.0"


_MAPS = "import torch, torchvision; print(open('/proc/self/maps').read())"


@linux
@pytest.mark.downloads
def test_real_pytorch_gets_the_libraries_that_were_predicted(tmp_path):
    python, env = downloads.torch_cuda(), standin.machine(tmp_path)
    ran = check("--python", python, "--depth=facts", env=env)
    assert ran.raised == []
    snapshot = ran.json["snapshot"]
    assert snapshot["facts"]["cudnn.version"] == snapshot["facts"]["torch.cudnn"]
    assert snapshot["facts"]["nccl.version"] == snapshot["facts"]["torch.nccl"]
    paths = [each["path"] for each in snapshot["libraries"] if not each["on_demand"]]
    predicted = {str(Path(path).expanduser().resolve()) for path in paths}
    assert len(predicted) > 10
    assert predicted <= set(run(python, "-I", "-c", _MAPS).split())
    assert check("--python", python, "--depth=facts").raised == []


@linux
@pytest.mark.downloads
def test_real_pytorch_without_one_of_its_wheels():
    (site,) = downloads.torch_cuda().parents[1].glob("lib/*/site-packages")
    for folder in (
        "torch/lib",
        "nvidia/cu13/lib",
        "nvidia/cudnn/lib",
        "nvidia/nvshmem/lib",
        "nvidia/cusparselt/lib",
    ):
        shutil.copytree(site / folder, Path("site", folder), copy_function=os.symlink)
    for name in ("__init__.py", "version.py"):
        shutil.copy(site / "torch" / name, "site/torch")
    ran = check("--depth=facts", env={"PYTHONPATH": Path("site").absolute()})
    assert ran.raised == [f"error{MISSING}"]
    assert "torch needs libnccl.so.2," in ran.json["findings"][0]["summary"]
