"""`envlock inspect` against what was built, and against other readers."""

import json
import re
import struct
import zipfile
import zlib
from pathlib import Path

import pytest

from envlock.formats.elf import Elf
from envlock.formats.source import ByteSource
from envlock.probes.inspection import inspect_file
from tests.formats import samples
from tests.formats.samples import SAMPLES
from tests.support import downloads
from tests.support.command import envlock
from tests.support.compilers import MAIN, cuobjdump, gcc, run
from tests.support.needs import SHARED, need_program, need_shared

LISTS = ("sass", "ptx", "relocatable_ptx", "gfx")


def inspected(path):
    (file,) = inspect_file(str(path))
    return file


@pytest.mark.parametrize("form", SAMPLES)
def test_it_lists_what_was_built(form):
    sample = SAMPLES[form]
    file = inspected(sample.build())
    assert {key: " ".join(file[key]) for key in LISTS} == {k: getattr(sample, k) for k in LISTS}
    assert file["gpu_code"]
    assert file["notes"] == []


def dumped(path, *flags):
    """The architectures that cuobjdump gives, by kind. Its `-lelf` drops the `f` suffix."""
    text = run(cuobjdump(), *flags, "-elf", "-ptx", path)
    found = re.findall(r"^Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", text, re.MULTILINE)
    return [("sm_" if kind == "elf" else "compute_") + name for kind, name in found], text


@pytest.mark.downloads
@pytest.mark.parametrize("form", [form for form, sample in SAMPLES.items() if sample.oracle])
def test_it_agrees_with_cuobjdump(form):
    path = SAMPLES[form].build()
    file, (names, text) = inspected(path), dumped(path)
    if file["kind"] == "cubin":
        names = re.findall(r"-arch (sm_\w+)", text)
        assert re.search(rf"\bsm={re.escape(file['sass'][0][3:].rstrip('f'))}f?,", text)
    assert {*file["sass"], *file["ptx"]} == set(names)
    assert file["entries"] == len(names)
    isas = re.findall(r"^\.version (\S+)", dumped(path, "-all")[1], re.MULTILINE)
    assert file["ptx_version"] in (isas or [None])


@pytest.mark.downloads
@pytest.mark.parametrize("form", ["relocatable object", "linked relocatable code"])
def test_relocatable_code_agrees_with_cuobjdump_all(form):
    path = SAMPLES[form].build()
    file = inspected(path)
    assert {*file["relocatable_sass"], *file["relocatable_ptx"]} == set(dumped(path, "-all")[0])


def _real_wheels():
    path = SHARED / "wheels.json"
    listed = json.loads(path.read_text())["wheels"] if path.exists() else [{"wheel": "none"}]
    return [
        pytest.param(each, id=each["wheel"].split("-cp")[0].split("-py3")[0]) for each in listed
    ]


@pytest.mark.downloads
@pytest.mark.parametrize("wheel", _real_wheels())
def test_it_agrees_on_real_wheels(wheel):
    need_shared("wheels.json")
    files = {
        each["member"]: each for each in inspect_file(str(downloads.wheel(wheel["pip_download"])))
    }
    for member in wheel["members"]:
        file = files[member["path"]]
        assert {key: list(file[key]) for key in LISTS} == {k: member.get(k, []) for k in LISTS}
        assert file["entries"] == member.get("entries", 0)
        if built_by := re.search(r"_cuda(\d\d)(\d)\.", member["path"]):
            assert file["toolkit"] == f"{built_by[1]}.{built_by[2]}"


@pytest.mark.downloads
@pytest.mark.parametrize("arch", ["sm_61", "sm_90", "sm_90a"])
def test_cubins_in_the_older_layout(arch):
    with zipfile.ZipFile(
        downloads.wheel(["--no-deps", "nvidia-cuda-nvcc-cu12==12.4.131"])
    ) as wheel:
        ptxas = Path(wheel.extract("nvidia/cuda_nvcc/bin/ptxas"))
    ptxas.chmod(0o755)
    Path("a.ptx").write_text(
        f".version 8.0\n.target {arch}\n.address_size 64\n.entry k() {{ ret; }}"
    )
    run(ptxas, "-arch", arch, "a.ptx", "-o", "a.cubin")
    file = inspected("a.cubin")
    assert (file["sass"], file["toolkit"]) == ((arch,), "12.4")


@pytest.mark.parametrize("form", ["library", "LZ4 fatbin", "zstd fatbin", "cubin", "PTX"])
def test_it_names_the_toolkit(form):
    release = re.search(r"release (\d+\.\d+)", run(need_program("nvcc"), "--version"))[1]
    assert inspected(SAMPLES[form].build())["toolkit"] == release


@pytest.mark.parametrize(("soname", "toolkit"), [("7.5", "7.5"), ("11.0", "11"), ("12", "12")])
def test_without_cubins_the_runtimes_name_gives_the_toolkit(soname, toolkit):
    runtime = gcc("libcudart.so", "", f"-Wl,-soname,libcudart.so.{soname}")
    assert inspected(gcc("app", MAIN, runtime))["toolkit"] == toolkit


def test_lto_code_and_amd_features_are_listed():
    assert inspected(SAMPLES["LTO object"].build())["lto"] == ("lto_80",)
    assert inspected(samples.a_bundle())["amd_targets"] == ["gfx1100", "gfx90a:xnack-"]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_zlib_bundles_of_each_version_one_after_another(version):
    """No compiler here writes these, so a real bundle is wrapped as LLVM's manual describes."""

    def wrapped(plain):
        stream = zlib.compress(plain)
        sizes = {
            1: struct.pack("<I", len(plain)),
            2: struct.pack("<II", 24 + len(stream), len(plain)),
            3: struct.pack("<QQ", 32 + len(stream), len(plain)),
        }
        bundle = b"CCOB" + struct.pack("<HH", version, 0) + sizes[version] + bytes(8) + stream
        return bundle + bytes(-len(bundle) % 4096)

    plain = samples.a_bundle().read_bytes()
    Path("two").write_bytes(wrapped(plain) + wrapped(plain.replace(b"gfx1100", b"gfx1201")))
    assert inspected("two")["gfx"] == ("gfx1100", "gfx1201", "gfx90a")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_ptx_as_an_editor_saves_it(encoding):
    text = "\n/* .target sm_10 */\n" + SAMPLES["PTX"].build().read_text()
    Path("saved.ptx").write_text(text, encoding=encoding, newline="\r\n")
    assert inspected("saved.ptx")["ptx"] == ("compute_90a",)


def test_elf_needs_agree_with_pyelftools():
    from elftools.elf.elffile import ELFFile

    source = "#include <string>\nstd::string f(int n) { return std::to_string(n); }"
    path = gcc("liba.so", source, "-Wl,-soname,liba.so.1,-rpath,$ORIGIN/x", language="c++")
    with path.open("rb") as stream:
        theirs = ELFFile(stream)
        tags = list(theirs.get_section_by_name(".dynamic").iter_tags("DT_NEEDED"))
        needs = theirs.get_section_by_name(".gnu.version_r").iter_versions()
        versions = {library.name: [name.name for name in names] for library, names in needs}
        sections = [section.name for section in theirs.iter_sections()]
    ours, file = Elf(ByteSource.of(path.read_bytes())), inspected(path)
    assert file["needs"] == tuple(tag.needed for tag in tags)
    assert (file["soname"], file["runpath"], file["gpu_code"]) == ("liba.so.1", "$ORIGIN/x", False)
    assert ours.versions_needed() == versions
    assert [section.name for section in ours.sections] == sections


def test_pe_imports_agree_with_pefile():
    import pefile

    theirs = pefile.PE(data=samples.a_dll().read_bytes()).DIRECTORY_ENTRY_IMPORT
    needs = inspected(samples.a_dll())["needs"]
    assert needs == tuple(their.dll.decode() for their in theirs) == ("cudart64_12.dll",)


def test_the_command_prints_json_and_text():
    wheel = samples.a_wheel()
    (file,) = envlock("inspect", "--format", "json", wheel).json["files"]
    assert (file["path"], file["ptx"]) == (f"{wheel}/kernels/_C.so", ["compute_80", "compute_120f"])
    ran = envlock("inspect", wheel, gcc("odd\x1b[31m", MAIN).name)
    assert ran.code == 0
    assert re.search(r"SASS +sm_75, sm_90a, sm_100f\n", ran.out)
    assert re.search(r"odd\\x1b\[31m: ELF program, \w+\n +GPU code +none found", ran.out)


def test_nothing_is_loaded_or_run():
    marks = '#include <stdio.h>\n__attribute__((constructor)) void f() { fopen("ran", "w"); }\n'
    library = gcc("libmarks.so", marks)
    program = gcc("app", marks + MAIN, library, f"-Wl,--audit,{library}")
    Path("envlock.toml").write_text('[[binary]]\npath = "*"\n')
    assert envlock("inspect", program, library).code == 0
    assert envlock("check", "--skip=gpu", "--depth=facts").code == 0
    assert not Path("ran").exists()
