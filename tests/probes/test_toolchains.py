"""What the probe finds on disk, and what the trials show, beside what the real libraries do."""

import ast
import os
import shutil
import sys
from pathlib import Path

import pytest

from envlock.model.snapshot import Snapshot
from envlock.probes import trials
from envlock.rules.judge import judge
from tests import standin
from tests.support import downloads
from tests.support.command import check
from tests.support.mounts import private_mounts
from tests.support.needs import need_program
from tests.support.runs import findings, probed, really_runs, script
from tests.support.sites import Site
from tests.support.snapshots import H100, needing, raised

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="toolchains are read on Linux")

COMPILE = "import torch; torch.compile(lambda x: x + 1)(torch.ones(2))"
LOAD = "torch.utils.cpp_extension.load"
# Triton builds its launcher so, before it meets a GPU.
LAUNCHER = """from triton.runtime.build import compile_module_from_src
compile_module_from_src('''#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "tiny"};
PyMODINIT_FUNC PyInit_tiny(void) { return PyModule_Create(&module); }''', "tiny")"""


@pytest.fixture
def env():
    """A home and a temporary folder of the test's own, and a file that no folder fits under."""
    for name in ("home", "tmp", "empty"):
        Path(name).mkdir()
    Path("file").touch()
    unset = ("CC", "CXX", "CUDA_HOME", "CUDA_PATH", "XDG_CACHE_HOME", "TRITON_CACHE_DIR", "CPATH")
    return dict.fromkeys(unset) | {
        "HOME": Path("home").absolute(),
        "TMPDIR": Path("tmp").absolute(),
    }


@pytest.fixture
def site():
    site = Site("env")
    site.install_torch()
    for name in ("triton", "deepspeed", "jax", "numba"):
        site.install(name, "1.0", {f"{name}/__init__.py": "open('imported', 'w')"})
    return site


def lacks(site, env, toolchain, **options):
    (setup,) = probed(site.prefix, env=env, **options).run_setups
    return {lack.part for lack in setup.lacks if lack.toolchain == toolchain}


def put(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("#!/bin/sh\ntouch ran\n")
    Path(path).chmod(0o755)


# Each has the toolchain, the part, the files that supply it, and the variables that name them.
SITE = f"env/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"
PLACES = {
    "CC": ("Triton", "C compiler", "tools/cc", {"CC": "tools/cc"}),
    "clang": ("Triton", "C compiler", "empty/clang", {}),
    "a wrapper": ("torch.compile", "C++ compiler", "empty/ccache", {"CXX": "ccache g++"}),
    "an inactive environment's": ("DeepSpeed", "ninja", "env/bin/ninja", {}),
    "Triton's own": ("Triton", "ptxas", f"{SITE}/triton/backends/nvidia/bin/ptxas", {}),
    "Triton 2's own": ("Triton", "ptxas", f"{SITE}/triton/third_party/cuda/bin/ptxas", {}),
    "named ptxas": ("Triton", "ptxas", "tools/ptxas", {"TRITON_PTXAS_PATH": "tools/ptxas"}),
    "CUDA_HOME": ("DeepSpeed", "nvcc", "root/kit/bin/nvcc", {"CUDA_HOME": "/kit"}),
    "nvcc on PATH": ("DeepSpeed", "nvcc", "empty/nvcc", {}),
    "the usual toolkit": ("DeepSpeed", "nvcc", "root/usr/local/cuda/bin/nvcc", {}),
    "XLA_FLAGS": (
        "JAX",
        "libdevice",
        f"root/kit/{LIBDEVICE}",
        {"XLA_FLAGS": "--xla_gpu_cuda_data_dir=/kit"},
    ),
    "Numba's toolkit": ("numba.cuda", "NVVM", "root/usr/local/cuda/nvvm/lib64/libnvvm.so.4", {}),
}


@pytest.mark.parametrize("case", PLACES)
def test_a_part_is_found_where_its_library_looks(case, site, env):
    toolchain, part, file, variables = PLACES[case]
    env |= {"PATH": Path("empty").absolute(), **variables}
    assert part in lacks(site, env, toolchain, root=Path("root"))
    put(file)
    assert part not in lacks(site, env, toolchain, root=Path("root"))
    assert not Path("ran").exists()


@pytest.mark.parametrize("wheel", ["cuda_nvcc", "cu13"])
def test_jax_takes_ptxas_and_libdevice_from_nvidias_wheels(wheel, site, env):
    for file in ("bin/ptxas", LIBDEVICE):
        put(f"root/{site.folder}/nvidia/{wheel}/{file}")
    assert lacks(site, env | {"PATH": ""}, "JAX", root=Path("root")) == set()


def test_a_cuda_home_without_nvcc_hides_the_one_on_path(site, env):
    put("empty/nvcc")
    env |= {"PATH": Path("empty").absolute(), "CUDA_HOME": "home"}
    assert "nvcc" in lacks(site, env, "DeepSpeed")


def test_python_h_is_looked_for_in_the_base_installation(site, env):
    release = "{}.{}".format(*sys.version_info)
    for file in ("bin/python", f"lib/python{release}/os.py"):
        put(f"base/{file}")
    (site.prefix / "bin/python").unlink()
    (site.prefix / "bin/python").symlink_to(Path("base/bin/python").absolute())
    (site.prefix / "pyvenv.cfg").write_text(f"home = {Path.cwd()}/base/bin\nversion = {release}\n")
    assert "Python.h" in lacks(site, env, "Triton")
    put("headers/Python.h")
    assert "Python.h" not in lacks(site, env | {"CPATH": Path("headers").absolute()}, "Triton")
    put(f"base/include/python{release}/Python.h")
    assert "Python.h" not in lacks(site, env, "Triton")


def test_numba_lacks_a_cache_only_when_all_three_places_refuse(site, env):
    (site.folder / "numba/__pycache__").touch()
    assert lacks(site, env | {"NUMBA_CACHE_DIR": "file/x"}, "Numba") == set()
    assert lacks(site, env | {"HOME": "file", "NUMBA_CACHE_DIR": "new"}, "Numba") == set()
    assert lacks(site, env | {"HOME": "file"}, "Numba") == {"cache"}


def test_nothing_is_run_or_written_and_facts_scan_nothing(site, env):
    put("tools/cc")
    before = sorted(Path().rglob("*"))
    snapshot = probed(site.prefix, script("torch.compile"), env | {"CC": "tools/cc"})
    assert sorted(Path().rglob("*")) == before
    assert Snapshot.from_dict(snapshot.to_dict()).run_setups == snapshot.run_setups != []
    assert probed(site.prefix, env=env, depth="facts").run_setups == []


@pytest.mark.parametrize("value", ["", " ", "\udcff", "x" * 5000, "/proc/self/mem/x", "~nobody"])
def test_odd_values_give_no_traceback(value, site, env):
    names = """CC CXX CUDA_HOME TRITON_CACHE_DIR TRITON_HOME TORCHINDUCTOR_CACHE_DIR NUMBA_CACHE_DIR
        TORCH_EXTENSIONS_DIR TRITON_PTXAS_PATH XLA_FLAGS CPATH CUDA_ROOT JAX_PLATFORMS
        NCCL_SOCKET_IFNAME GLOO_SOCKET_IFNAME PYTORCH_ALLOC_CONF XLA_CLIENT_MEM_FRACTION"""
    ran = check("--python", site.prefix, "--skip", "gpu", env=dict.fromkeys(names.split(), value))
    assert "probe-failed" not in str(ran.raised)


def test_triton_beside_torch_without_a_compiler_passes_strict(site, env, tmp_path):
    env |= standin.machine(tmp_path) | {"PATH": Path("empty").absolute()}
    found = check("--python", site.prefix, env=env).json["findings"]
    assert {f["severity"] for f in found if f["id"] == "compiler-missing"} == {"note"}


@pytest.mark.parametrize(("options", "fault"), [("ro", "written"), ("noexec", "`noexec`")])
def test_a_cache_on_an_unfit_mount_is_found(options, fault, site, env):
    with private_mounts() as mounts:
        mounts.tmpfs("mount", f"size=1m,{options}")
        env["TORCHINDUCTOR_CACHE_DIR"] = "mount/new/cache"
        ran = check("--python", site.prefix, "--skip", "gpu", env=env, prefix=mounts.prefix)
    assert any(f["summary"].endswith(fault) for f in ran.json["findings"])


TRITON_FAULTS = {
    "sound": {},
    "CC leads nowhere": {"CC": "/nowhere/gcc"},
    "CC is empty": {"CC": ""},
    "no compiler on PATH": {"PATH": "/nowhere"},
    "a home that cannot be written": {"HOME": "file"},
    "a cache beside that home": {"HOME": "file", "TRITON_CACHE_DIR": "cache"},
    "TRITON_HOME": {"TRITON_HOME": "file"},
}


@pytest.mark.downloads
@pytest.mark.parametrize("case", TRITON_FAULTS)
def test_triton_is_rejected_exactly_when_it_cannot_build(case, env):
    need_program("gcc")
    python, env = downloads.torch_cuda(), env | TRITON_FAULTS[case]
    found = raised(findings(probed(python, script("triton.jit"), env, gpus=[H100])))
    assert found == ([] if really_runs(python, LAUNCHER, env) else ["error[compiler-missing]"])
    assert bool(found) != (case in ("sound", "a cache beside that home"))


@pytest.mark.downloads
@pytest.mark.parametrize(
    "fault", [{"CXX": "/nowhere/g++"}, {"TORCHINDUCTOR_CACHE_DIR": "file/cache"}], ids=str
)
def test_what_stops_torch_compile_is_an_error_from_disk(fault, env):
    python = downloads.torch_cpu()
    assert not really_runs(python, COMPILE, env | fault)
    snapshot = probed(python, script("torch.compile"), env | fault)
    assert raised(findings(snapshot)) == ["error[compiler-missing]"]


@pytest.mark.downloads
def test_a_missing_compiler_and_the_trial_that_it_fails_are_one_finding(env):
    env |= {"CXX": "/nowhere/g++"}
    (found,) = findings(probed(downloads.torch_cpu(), script("torch.compile"), env, depth="full"))
    assert "InvalidCxxCompiler" in found.evidence[-1]


@pytest.mark.downloads
def test_a_sound_machine_compiles_and_leaves_nothing_behind(env):
    need_program("g++"), need_program("ninja")
    run = script("torch.compile", LOAD, "jax.jit", uses=("torch", "jax"))
    before = sorted(Path().rglob("*"))
    snapshot = probed(downloads.torch_cpu(), run, env, depth="full", timeout=600)
    assert [(trial.status, trial.detail) for trial in snapshot.trials] == [("ok", "")] * 3
    assert findings(snapshot) == [] and sorted(Path().rglob("*")) == before


@pytest.mark.downloads
def test_a_compiler_that_is_there_and_does_not_work_fails_the_trial(env):
    env |= {"CXX": shutil.which("false")}
    assert findings(probed(downloads.torch_cpu(), script(LOAD), env)) == []
    snapshot = probed(downloads.torch_cpu(), script(LOAD), env, depth="full")
    assert raised(findings(snapshot)) == ["error[compiler-missing]"]


@pytest.mark.downloads
def test_numba_compiles(env):
    python = downloads.environment("numba", "numba==0.65.0")
    snapshot = probed(python, script("numba.njit", uses=("numba",)), env, depth="full")
    assert [(trial.name, trial.status) for trial in snapshot.trials] == [("Numba", "ok")]


def torch_that(does, cuda=None):
    site = Site("env")
    site.install_torch(cuda=cuda, files={"torch/__init__.py": does})
    return site.prefix


@pytest.mark.parametrize("does", ["raise ImportError('broken')", "import os; os.abort()"])
def test_a_package_that_cannot_be_imported_is_left_to_its_import_trial(does, env):
    run = script("torch.compile", "torch.distributed.init_process_group")
    assert probed(torch_that(does), run, env, depth="full").trials == []


def test_without_a_script_nothing_is_compiled(env):
    assert probed(torch_that("open('imported', 'w')"), None, env, depth="full").trials == []
    assert not Path("imported").exists()


def test_a_trial_that_hangs_is_undetermined(env):
    hangs = "import time\ndef ones(*_, **__): time.sleep(60)"
    snapshot = probed(torch_that(hangs), script("torch.compile"), env, depth="full", timeout=2)
    assert [trial.status for trial in snapshot.trials] == ["unfinished"]
    assert judge(snapshot, needing()).verdict == "undetermined"


def test_a_gpu_that_is_off_limits_is_not_touched(env):
    tells = "import os\nopen('saw', 'w').write(os.environ['CUDA_VISIBLE_DEVICES'])"
    target, run = torch_that(tells, cuda="13.0"), script("torch.compile")
    held = H100 | {"gpu.compute_mode": "prohibited"}
    (trial,) = probed(target, run, env, gpus=[held], depth="full").trials
    assert trial.status == "unsupported" and not Path("saw").exists()
    probed(target, run, env, gpus=[held, H100], depth="full")
    assert Path("saw").read_text() == "1"


@pytest.mark.parametrize("name", ["compiling", "groups"])
def test_the_jobs_parse_as_python_3_8_and_need_no_envlock(name):
    source = Path(os.path.dirname(trials.__file__), "jobs", f"{name}.py").read_text()  # noqa: PTH120
    ast.parse(source, feature_version=(3, 8))
    assert "from envlock" not in source
