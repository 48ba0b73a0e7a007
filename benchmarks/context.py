"""The default `check` on a real GPU, beside a bare Python that makes one CUDA context."""

import subprocess
import sys

from benchmarks.measure import ENVLOCK, Command, measure, target

BARE = """
import ctypes, sys
cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.byref(ctypes.c_void_p())
sys.exit(bool(cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(context, 0)))
"""


def main():
    bare = [sys.executable, "-c", BARE]
    if subprocess.run(bare, capture_output=True).returncode:
        print("not measured: CUDA gives no context on this machine")
        return
    check = [ENVLOCK, "check", "--require", "gpu.count>=1"]
    # A new container has no compiled kernels, and so pays for the compiler in every check.
    context, warm, cold = measure(
        {
            "a bare context": Command(bare),
            "check": Command(check),
            "check, with no cache of compiled PTX": Command(check, {"CUDA_CACHE_DISABLE": 1}),
        }
    ).values()
    target("check over a bare context", warm.seconds / context.seconds, at_most=1.5)
    print(f"       the same with no cache: {cold.seconds / context.seconds:.3g}")


if __name__ == "__main__":
    main()
