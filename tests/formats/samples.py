"""One real file in each form that envlock reads, with the GPU code that it was built to hold."""

import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import downloads
from tests.support.compilers import KERNEL, LLVM, MAIN, SHARED, gencode, hip, nvcc, run
from tests.support.needs import need_program

MIXED = gencode("sm_75", "sm_90a", "sm_100f", "compute_80", "compute_120f")
RDC = ("-rdc=true", *gencode("sm_80", "compute_80"))
AMD = ("gfx1100", "gfx90a:xnack-")
_WINDOWS = """
.section .nv_fatb,"dr"
.incbin "{fatbin}"
.section __nv_rel,"dr"
.incbin "{fatbin}"
.section .hip_fat,"dr"
.incbin "{bundle}"
.text
.globl run
run: jmp *__imp_cudaMalloc(%rip)
"""


@dataclass
class Sample:
    build: object
    sass: str = ""
    ptx: str = ""
    relocatable_ptx: str = ""
    gfx: str = ""
    oracle: bool = True
    """Whether cuobjdump reads this form."""


def an_object():
    return nvcc("mixed.o", KERNEL, "-c", "-Xcompiler=-fPIC", *MIXED)


def hopper_object():
    source = KERNEL.replace("run", "other").replace("scale", "shift")
    return nvcc("hopper.o", source, "-c", "-Xcompiler=-fPIC", *gencode("sm_90"))


def a_library():
    return nvcc("libmixed.so", "", *SHARED, "-cudart=none", an_object(), *gencode("sm_75"))


def a_fatbin(mode="none"):
    forced = [] if mode == "none" else ["-Xfatbin=-compress-all"]
    return nvcc(f"{mode}.fatbin", KERNEL, "-fatbin", f"--compress-mode={mode}", *forced, *MIXED)


def a_bundle(*flags):
    return hip("code.hipfb", *AMD, flags=("--cuda-device-only", "-c", *flags))


def a_dll():
    def make(path):
        source = _WINDOWS.format(fatbin=a_fatbin(), bundle=a_bundle())
        target = ["--target=x86_64-pc-windows-msvc", "-c", "-x", "assembler", "-"]
        run(need_program(f"clang-{LLVM}"), *target, "-o", path.with_suffix(".obj"), stdin=source)
        link = [need_program(f"lld-link-{LLVM}"), "/machine:x64"]
        path.with_name("rt.def").write_text("LIBRARY cudart64_12.dll\nEXPORTS\ncudaMalloc\n")
        run(*link, "/def:rt.def", "/out:rt.lib", cwd=path.parent)
        files = [path.with_suffix(".obj").name, "rt.lib", f"/out:{path.name}"]
        run(*link, "/dll", "/noentry", "/export:run", *files, cwd=path.parent)

    return _derived("kernels.dll", make, a_fatbin(), a_bundle(), _WINDOWS)


def an_archive(name, options, *members):
    def make(path):
        for number, member in enumerate(members):
            shutil.copy(member, path.with_name(f"a_member_with_a_long_name_{number}.o"))
        names = sorted(each.name for each in path.parent.glob("*.o"))
        run(need_program(f"llvm-ar-{LLVM}"), *options, path.name, *names, cwd=path.parent)

    return _derived(name, make, *options, *members)


def a_wheel(compression=zipfile.ZIP_DEFLATED):
    def make(path):
        with zipfile.ZipFile(path, "w", compression) as wheel:
            wheel.writestr("kernels/__init__.py", "")
            wheel.writestr("kernels/notes.txt", "MZ is not always a program")
            wheel.write(a_library(), "kernels/_C.so")

    return _derived("kernels-1.0-py3-none-any.whl", make, a_library(), compression)


def _stripped():
    return _derived(
        "libstripped.so", lambda path: run("strip", a_library(), "-o", path), a_library()
    )


def _derived(name, make, *recipe):
    folder = downloads.once("compiled", name, map(str, recipe), lambda at: make(Path(at) / name))
    return folder / name


def _two_amd_units(*flags):
    second = hip("b.o", "gfx908", flags=("-c", "-Dscale=shift", *flags))
    first = hip("a.o", *AMD, flags=("-c", *flags))
    return _derived(
        "libamd.so", lambda at: run("gcc", "-shared", first, second, "-o", at), first, second
    )


def _archive_of_two(name, *options):
    return an_archive(name, options, an_object(), hopper_object())


_MIXED = {"sass": "sm_75 sm_90a sm_100f", "ptx": "compute_80 compute_120f"}
_TWO = _MIXED | {"sass": "sm_75 sm_90 sm_90a sm_100f"}
_AMD = {"gfx": "gfx1100 gfx90a", "oracle": False}
_AMD_TWO = _AMD | {"gfx": "gfx1100 gfx908 gfx90a"}
_WIN = _MIXED | _AMD | {"relocatable_ptx": _MIXED["ptx"]}

SAMPLES = {
    "object": Sample(an_object, **_MIXED),
    "library": Sample(a_library, **_MIXED),
    "stripped library": Sample(_stripped, **_MIXED),
    "program": Sample(lambda: nvcc("program", MAIN, an_object(), *gencode("sm_75")), **_MIXED),
    "archive": Sample(lambda: _archive_of_two("libgnu.a", "rcs"), **_TWO),
    "BSD archive": Sample(
        lambda: _archive_of_two("libbsd.a", "--format=bsd", "rcs"), **_TWO, oracle=False
    ),
    "thin archive": Sample(lambda: _archive_of_two("libthin.a", "rcsT"), **_TWO, oracle=False),
    "plain fatbin": Sample(a_fatbin, **_MIXED),
    "LZ4 fatbin": Sample(lambda: a_fatbin("speed"), **_MIXED),
    "zstd fatbin": Sample(lambda: a_fatbin("size"), **_MIXED),
    "cubin": Sample(lambda: nvcc("a.cubin", KERNEL, "-cubin", "-arch=sm_86"), "sm_86"),
    "cubin for one GPU": Sample(
        lambda: nvcc("a.cubin", KERNEL, "-cubin", "-arch=sm_90a"), "sm_90a"
    ),
    "cubin for a family": Sample(
        lambda: nvcc("a.cubin", KERNEL, "-cubin", "-arch=sm_120f"), "sm_120f"
    ),
    "PTX": Sample(
        lambda: nvcc("a.ptx", KERNEL, "-ptx", "-arch=compute_90a"), ptx="compute_90a", oracle=False
    ),
    "relocatable object": Sample(
        lambda: nvcc("rdc.o", KERNEL, "-c", *RDC), relocatable_ptx="compute_80", oracle=False
    ),
    "linked relocatable code": Sample(
        lambda: nvcc("librdc.so", KERNEL, *SHARED, "-cudart=shared", *RDC),
        "sm_80",
        relocatable_ptx="compute_80",
    ),
    "LTO object": Sample(lambda: nvcc("lto.o", KERNEL, "-dc", *gencode("lto_80"))),
    "DLL": Sample(a_dll, **_WIN),
    "Windows archive": Sample(
        lambda: an_archive("a.lib", ["--format=coff", "rcs"], a_dll().with_suffix(".obj")), **_WIN
    ),
    "wheel": Sample(a_wheel, **_MIXED, oracle=False),
    "uncompressed wheel": Sample(lambda: a_wheel(zipfile.ZIP_STORED), **_MIXED, oracle=False),
    "AMD bundle": Sample(a_bundle, **_AMD),
    "compressed AMD bundle": Sample(lambda: a_bundle("--offload-compress"), **_AMD),
    "AMD library": Sample(_two_amd_units, **_AMD_TWO),
    "compressed AMD library": Sample(lambda: _two_amd_units("--offload-compress"), **_AMD_TWO),
    "relocatable AMD object": Sample(lambda: hip("rdc.o", *AMD, flags=("-c", "-fgpu-rdc")), **_AMD),
    "AMD code object": Sample(
        lambda: hip(
            "a.hsaco", "gfx942", flags=("--cuda-device-only", "--no-gpu-bundle-output", "-c")
        ),
        gfx="gfx942",
        oracle=False,
    ),
}
