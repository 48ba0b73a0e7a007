import json
import shutil
from pathlib import Path

import pytest

from envlock.model.request import Request
from envlock.model.snapshot import Snapshot
from envlock.probes import frameworks
from envlock.probes.context import ProbeContext
from tests.support import compilers, downloads
from tests.support.sites import Site


@pytest.fixture
def site():
    return Site("env")


def read(python):
    snapshot = Snapshot()
    frameworks.probe(ProbeContext(Request(python=str(python))), snapshot)
    return snapshot


def facts(site, family):
    known = read(getattr(site, "prefix", site)).to_dict()["facts"]
    return {name.partition(".")[2]: known[name] for name in known if name.startswith(family)}


def extensions(site):
    found = read(site.prefix).binaries
    return [(each.package, Path(each.path).name) for each in found if each.role == "extension"]


def library(*archs):
    flags = (*compilers.SHARED, *compilers.gencode(*archs))
    return compilers.nvcc("libkernel.so", compilers.KERNEL, *flags)


def test_what_is_not_installed_is_absent(site):
    (site.folder / "torch" / "__pycache__").mkdir(parents=True)
    snapshot = read(site.prefix)
    assert set(snapshot.facts.values.values()) == {None} and "jax.version" in snapshot.facts.values


def test_nothing_is_imported(site):
    site.install_torch(files={"torch/__init__.py": "open('imported', 'w')"})
    assert facts(site, "torch")["version"] == "2.14.1+cu130"
    assert not Path("imported").exists()


def test_a_cpu_torch(site):
    site.install_torch("2.2.2", cuda=None)
    assert {k: v for k, v in facts(site, "torch").items() if v} == {"version": "2.2.2"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_a_version_file_from_windows(site, encoding):
    site.install_torch()
    text = '__version__ = "1.8.0"\r\ndebug = False\r\ncuda = "10.2"\r\n'
    (site.folder / "torch/version.py").write_bytes(text.encode(encoding))
    found = facts(site, "torch")
    assert (found["version"], found["cuda"], found["hip"]) == ("1.8.0", "10.2", None)


@pytest.mark.parametrize(
    "text",
    ["", "\0\0\0", "__version__ = '2.14.1'\ncuda = compute()\n", "__version__ = '2.14.1'\ndeb"],
)
def test_a_damaged_version_file_is_not_a_cpu_build(site, text):
    site.install_torch(files={"torch/version.py": text})
    found = facts(site, "torch")
    assert found["version"] == "2.14.1" and "cuda" not in found


def test_torchs_own_list_wins_over_the_kernels_for_one_gpu(site):
    names = compilers.gcc("names.so", 'const char *a = "sm_80", *b = "sm_80 sm_90";')
    site.install_torch(
        files={
            "torch/lib/libtorch_cuda.so": library("sm_80", "sm_90", "sm_120a"),
            "torch/lib/libtorch_cuda_linalg.so": library("sm_90"),
            "torch/lib/libtorch_python.so": names,
            "torch/include/caffe2/core/macros.h": '  {"CUDNN_VERSION", "9.24.0"}, \\\n',
        }
    )
    found = facts(site, "torch")
    assert (found["archs"], found["cudnn"]) == (["sm_80", "sm_90"], "9.24.0")
    assert [Path(binary.path).name for binary in read(site.prefix).binaries] == ["libtorch_cuda.so"]
    (site.folder / "torch/lib/libtorch_python.so").unlink()
    assert facts(site, "torch")["archs"] == ["sm_80", "sm_90", "sm_120a"]


def test_a_rocm_torch(site):
    code = compilers.hip("kernel.o", "gfx90a", "gfx1100")
    site.install_torch(
        "2.5.1+rocm6.2", None, "6.2.41133-dd7f95766", {"torch/lib/libtorch_hip.so": code}
    )
    found = facts(site, "torch")
    assert (found["cuda"], found["hip"]) == (None, "6.2.41133-dd7f95766")
    assert sorted(found["archs"]) == ["gfx1100", "gfx90a"]


BUILD_INFOS = {
    "pairs": (
        "build_info = OrderedDict([('cuda_version', '11.2'), ('cudnn_version', '8'), "
        "('is_cuda_build', True), ('is_rocm_build', False)])",
        {"cuda": "11.2", "cudnn": "8"},
    ),
    "a dict": (
        "build_info = {'cuda_version': '10.1', 'cudnn_version': '7', 'is_cuda_build': True}",
        {"cuda": "10.1", "cudnn": "7"},
    ),
    "assignments": (
        "is_cuda_build = True\ncuda_version_number = '10.0'\ncudnn_version_number = '7'\n",
        {"cuda": "10.0", "cudnn": "7"},
    ),
    "Windows": ("{'cuda_version': '64_112', 'cudnn_version': '64_8', 'is_cuda_build': True}", {}),
    "for the CPU": (
        "{'is_cuda_build': False, 'is_rocm_build': False}",
        {"cuda": None, "cudnn": None},
    ),
}


@pytest.mark.parametrize("case", BUILD_INFOS)
def test_tensorflows_build_info(site, case):
    text, expected = BUILD_INFOS[case]
    files = {"tensorflow/__init__.py": "", "tensorflow/python/platform/build_info.py": text}
    site.install("tensorflow-gpu", "2.10.1", files)
    found = facts(site, "tensorflow")
    assert found["version"] == "2.10.1"
    assert {name: found[name] for name in ("cuda", "cudnn") if name in found} == expected


@pytest.mark.parametrize(("jaxlib", "cuda"), [("0.4.13", None), ("0.4.13+cuda11.cudnn86", "11")])
def test_jax_before_its_plugins(site, jaxlib, cuda):
    site.install("jax", "0.4.13", {"jax/__init__.py": ""})
    site.install("jaxlib", jaxlib, {"jaxlib/__init__.py": ""})
    found = facts(site, "jax")
    assert (found["cuda"], found["cudnn"]) == (cuda, cuda and "8.6")


@pytest.mark.parametrize(
    ("name", "cuda", "hip"),
    [("cupy-cuda102", "10.2", None), ("cupy-cuda11x", "11", None), ("cupy-rocm-5-0", None, "5.0")],
)
def test_cupy_by_its_wheels_name(site, name, cuda, hip):
    site.install(name, "12.3.0", {"cupy/__init__.py": ""})
    found = facts(site, "cupy")
    assert (found["version"], found["cuda"], found["hip"]) == ("12.3.0", cuda, hip)


def test_extensions_are_found_without_being_named(site):
    code, plain = library("sm_80"), compilers.gcc("plain.so", "int plain;")
    site.install_torch()
    files = {"ops/_C.so": code, "ops/io.so": plain, "ops.libs/libcopied.so": code}
    site.install("ops", "1.0", files, requires=["torch (>=2)"])
    site.install("mmcv", "2.1.0", {"mmcv/_ext.so": code})
    site.install("boost", "1.0", {"boost/b.so": code}, requires=['torch; extra == "test"'])
    local = site.install("mine", "0.0.0", {"mine.so": code})
    (local / "direct_url.json").write_text('{"url": "file:///src/mine", "dir_info": {}}')
    assert extensions(site) == [("mine", "mine.so"), ("mmcv", "_ext.so"), ("ops", "_C.so")]


def test_an_editable_extension_is_read_in_its_checkout(site):
    checkout = Path("my checkout").absolute()
    (checkout / "net").mkdir(parents=True)
    shutil.copy(library("sm_80"), checkout / "net/_C.so")
    site.install_torch()
    info = site.install("net", "0.6", {})
    origin = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
    (info / "direct_url.json").write_text(json.dumps(origin))
    (info / "top_level.txt").write_text("net\n")
    assert extensions(site) == [("net", "_C.so")]


@pytest.mark.parametrize(
    ("cuda", "override", "loaded"),
    [
        ("12.4", "", "cuda124"),
        ("12.9", "", "cuda128"),
        ("12.1", "", "cuda124"),
        ("13.0", "", "cuda128"),
        ("12.4", "118", "cuda118"),
        (None, "", None),
    ],
)
def test_bitsandbytes_is_judged_by_the_file_that_it_loads(
    site, monkeypatch, cuda, override, loaded
):
    monkeypatch.setenv("BNB_CUDA_VERSION", override)
    site.install_torch("2.6.0", cuda)
    names = ("cpu", "cuda118", "cuda124", "cuda128", "rocm64")
    files = {f"bitsandbytes/libbitsandbytes_{name}.so": library("sm_80") for name in names}
    site.install("bitsandbytes", "0.48.1", files)
    assert extensions(site) == (
        [("bitsandbytes", f"libbitsandbytes_{loaded}.so")] if loaded else []
    )


@pytest.mark.downloads
def test_the_real_torch_agrees_with_what_it_says_when_imported():
    python = downloads.torch_cuda()
    ask = (
        "import torch as t; print(t.__version__, t.version.cuda, t._C._cudnn.getCompileVersion(),"
        "*t.cuda.nccl.version(), t._C._cuda_getArchFlags(), sep='|')"
    )
    version, cuda, cudnn, *nccl, archs = compilers.run(python, "-B", "-c", ask).strip().split("|")
    assert facts(python, "torch") == {
        "version": version,
        "cuda": cuda,
        "hip": None,
        "archs": archs.split(),
        "cudnn": cudnn.strip("()").replace(", ", "."),
        "nccl": ".".join(nccl),
    }


@pytest.mark.downloads
def test_the_real_tensorflow():
    found = facts(downloads.tensorflow(), "tensorflow")
    assert (found["version"], found["cuda"], found["cudnn"]) == ("2.22.0", "12.5", "9.10.2")
    assert found["archs"] == ["sm_60", "sm_70", "sm_80", "sm_89", "sm_90", "compute_90"]


@pytest.mark.downloads
def test_the_real_jax_and_cupy():
    jax, cupy = (facts(downloads.gpu_plugins(), name) for name in ("jax", "cupy"))
    assert (jax["version"], jax["cuda"], jax["cudnn"]) == ("0.10.2", "12", "9.8")
    assert (cupy["version"], cupy["cuda"], cupy["nccl"]) == ("14.3.0", "12", "2.25.1")
    assert "sm_90" in jax["archs"] and "sm_90" in cupy["archs"]
