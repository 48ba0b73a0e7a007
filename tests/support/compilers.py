"""Compiled files from real compilers. Those from slow ones are kept under CACHE: copy to change."""

import subprocess
import zipfile
from functools import cache
from pathlib import Path

from tests.support import downloads
from tests.support.needs import need_program

KERNEL = """
__global__ void scale(float *x, float by) { x[threadIdx.x] *= by; }
extern "C" void run(float *x) { scale<<<1, 32>>>(x, 2.0f); }
"""
MAIN = "int main() { return 0; }\n"
SHARED = ("-shared", "-Xcompiler", "-fPIC")
"""nvcc's flags for a shared library."""
HIP_KERNEL = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
__attribute__((global)) void scale(float *x) { *x *= 2; }
"""
LLVM = 19
"""The first in Debian that compresses offload bundles."""


def gencode(*names):
    """nvcc's flags for `sm_90a`, `compute_75` or `lto_80`."""
    return tuple(f"-gencode=arch=compute_{name.partition('_')[2]},code={name}" for name in names)


def nvcc(name, source, *flags):
    """The file `name`, built from CUDA source. With no source, it links the files in `flags`."""
    return _cached(need_program("nvcc"), name, source, "source.cu", flags)


def hip(name, *targets, flags=("-c",)):
    """A kernel for AMD GPUs, built by clang without ROCm."""
    archs = [f"--offload-arch={target}" for target in targets]
    need_program(f"ld.lld-{LLVM}")
    options = ["-nogpulib", "-nogpuinc", "-fPIC", *archs, *flags]
    return _cached(need_program(f"clang-{LLVM}"), name, HIP_KERNEL, "source.hip", options)


def gcc(path, source, *flags, language="c"):
    """Build `path` itself, making its folder. A name with `.so` or `.mex` gives a library."""
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    shared = ["-shared", "-fPIC"] if ".so" in path.name or ".mex" in path.name else []
    compiler = need_program("gcc" if language == "c" else "g++")
    given = ["-x", language, "-", "-x", "none", "-Wl,--no-as-needed"]
    run(compiler, "-o", path, *shared, *given, *flags, stdin=source)
    return path


@cache
def cuobjdump():
    """NVIDIA's own reader, from its wheel."""

    def unpack(folder):
        with zipfile.ZipFile(downloads.wheel(["--no-deps", "nvidia-cuda-cuobjdump==13.5.76"])) as z:
            (member,) = [name for name in z.namelist() if name.endswith("/bin/cuobjdump")]
            (folder / "cuobjdump").write_bytes(z.read(member))
        (folder / "cuobjdump").chmod(0o755)

    return downloads.once("programs", "cuobjdump", ["13.5.76"], unpack) / "cuobjdump"


def run(*argv, stdin=None, cwd=None):
    done = subprocess.run([*map(str, argv)], input=stdin, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, f"{argv}:\n{done.stdout}{done.stderr}"
    return done.stdout


def _cached(compiler, name, source, source_name, flags):
    def build(folder):
        (folder / source_name).write_text(source)
        run(compiler, "-o", name, *([source_name] if source else []), *flags, cwd=folder)

    recipe = [_version(compiler), source, *map(str, flags)]
    return downloads.once("compiled", name, recipe, build) / name


@cache
def _version(compiler):
    return run(compiler, "--version")
