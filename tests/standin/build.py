"""The stand-in's libraries, built once for each CUDA version, and the ptxas that they call."""

import os
import re
import subprocess
import zipfile
from functools import cache
from pathlib import Path

from envlock.kernels import PTX
from envlock.kernels.mma import Mma
from envlock.model.tensor_cores import INSTRUCTIONS
from tests.standin.ptx import translate
from tests.support import downloads
from tests.support.needs import need_program

HERE = Path(__file__).parent
MINGW = "x86_64-w64-mingw32-"
_SOURCES = {"libcuda": "nvcuda.dll", "libnvidia-ml": "nvml.dll"}
OLD_PTXAS = "nvidia-cuda-nvcc-cu11==11.7.99"


@cache
def libraries(cuda):
    """A folder with libcuda.so and libnvidia-ml.so, which export what that CUDA version does."""
    link = "-fPIC -Wl,-Bsymbolic,-soname,{}.so.1 -ldl"
    files = {f"{name}.so": (name, link.format(name).split()) for name in _SOURCES}
    return _built(f"cuda-{cuda}", cuda, "", files)


@cache
def dlls(cuda):
    """A folder with nvcuda.dll and nvml.dll, from the same source."""
    files = {dll: (name, ["-static", "-lucrtbase"]) for name, dll in _SOURCES.items()}
    return _built(f"windows-{cuda}", cuda, MINGW, files)


def _built(label, cuda, tools, files):
    sources = [path.read_bytes() for path in sorted(HERE.glob("*.[ch]"))]
    gcc, kernels = need_program(f"{tools}gcc"), _kernels(tools)

    def build(folder):
        for file, (name, link) in files.items():
            flags = ["-O1", "-shared", f"-DCUDA={cuda}", "-o", folder / file]
            extra = [kernels, "-lm"] if name == "libcuda" else []
            subprocess.run([gcc, *flags, HERE / f"{name}.c", *extra, *link], check=True)

    return downloads.once("standin", label, [kernels.read_bytes(), files, *sources], build)


@cache
def assembler(capability):
    """A ptxas and the target for it: the card's own, or else the nearest that it knows."""
    wanted = int(capability.replace(".", ""))
    ptxas = need_program("ptxas")
    if wanted < min(targets(ptxas)) and os.environ.get("ENVLOCK_TEST_DOWNLOADS") == "1":
        ptxas = _old_ptxas()
    return ptxas, f"sm_{min(targets(ptxas), key=lambda target: abs(target - wanted))}"


def tensor_kernels():
    """Each kernel that envlock makes of tensor.ptx, with its instruction."""
    for instruction in INSTRUCTIONS:
        yield instruction, Mma(instruction).checked_kernel()
        if instruction.format == "f16":
            yield instruction, Mma(instruction).timed_kernel()


def _kernels(tools):
    ptx = PTX.read_text() + "".join(kernel.ptx for _, kernel in tensor_kernels())
    translated, source = translate(ptx), HERE / "kernels.cpp"
    compiler = need_program(f"{tools}g++")

    def build(folder):
        flags = ["-std=c++17", "-O2", "-fPIC", "-fno-exceptions", "-fcf-protection=none"]
        (folder / "translated.h").write_text(translated)
        given = [f"-I{folder}", "-fwrapv", "-fno-strict-aliasing"]
        command = [compiler, *flags, *given, "-c", source, "-o", folder / "kernels.o"]
        subprocess.run(command, check=True)

    recipe = [tools, translated, source.read_bytes()]
    recipe += [
        (HERE / name).read_bytes() for name in ("silicon.h", "fibers.hpp", "tensor_core.hpp")
    ]
    return downloads.once("standin", "kernels", recipe, build) / "kernels.o"


@cache
def targets(ptxas):
    usage = subprocess.run([ptxas, "--help"], capture_output=True, text=True, check=True).stdout
    return sorted(set(map(int, re.findall(r"'sm_(\d+)'", usage))))


def _old_ptxas():
    def unpack(folder):
        with zipfile.ZipFile(downloads.wheel(["--no-deps", OLD_PTXAS])) as wheel:
            (folder / "ptxas").write_bytes(wheel.read("nvidia/cuda_nvcc/bin/ptxas"))
        (folder / "ptxas").chmod(0o755)

    return str(downloads.once("standin", "ptxas", [OLD_PTXAS], unpack) / "ptxas")
