"""These facts describe toolkits, compilers and interpreters other than Python."""

from envlock.model.facts.registry import RELEASE, VERSION, Level, declare

_COMPUTES = {"lock": Level.RESULTS, "major": Level.RUNS, "ignore_if_added": True}

TOOLKIT_VERSION = declare("toolkit.version", VERSION, "Active CUDA toolkit", **_COMPUTES)
ROCM_VERSION = declare("rocm.version", VERSION, "Active ROCm", **_COMPUTES)
GCC_VERSION = declare("gcc.version", VERSION, "The gcc on PATH", lock=Level.EXACT)
MATLAB_RELEASE = declare(
    "matlab.release", RELEASE, "Active MATLAB", lock=Level.RUNS, ignore_if_added=True
)
OCTAVE_VERSION = declare("octave.version", VERSION, "The Octave on PATH", lock=Level.EXACT)
