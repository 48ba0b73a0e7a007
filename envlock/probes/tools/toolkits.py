"""CUDA toolkits and ROCm installations."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from envlock.model.installs import Install
from envlock.probes.context import ProbeContext
from envlock.probes.machine import Machine
from envlock.probes.tools.roots import (
    from_variables,
    installs,
    resolved,
    root_of,
    stated,
)

_NUMBER = r"(\d{1,4}(?:\.\d{1,6}){1,2})"


def cuda(context: ProbeContext) -> list[Install]:
    """The active toolkit is that of the nvcc on PATH; else CUDA_HOME's, or /usr/local/cuda."""
    machine = context.machine
    on_path = root_of(machine, "nvcc")
    chosen = [on_path, *from_variables(machine, "CUDA_HOME", "CUDA_PATH"), Path("/usr/local/cuda")]
    programs = machine.environ.get("PROGRAMFILES", "C:/Program Files")
    others = [
        *machine.glob("/usr/local", "cuda-*"),
        *machine.glob("/opt", "cuda*"),
        *machine.glob(Path(programs, "NVIDIA GPU Computing Toolkit/CUDA"), "v*"),
    ]
    # A relative path leads into the project, whose files are read and never run.
    runnable = {resolved(machine, root) for root in chosen + others if root and root.is_absolute()}

    def version_at(root: Path) -> str | None:
        nvcc = machine.path(root) / "bin" / ("nvcc.exe" if machine.system == "windows" else "nvcc")
        if root == on_path and (found := machine.which("nvcc")):
            nvcc = machine.path(found)
        # A folder without a compiler holds only run-time libraries, as in NVIDIA's base images.
        if not os.access(nvcc, os.X_OK):
            return None
        listed = rf'"cuda_nvcc"\s*:\s*\{{[^}}]*"version"\s*:\s*"{_NUMBER}'
        if version := stated(machine, root / "version.json", listed):
            return version
        if root in runnable:
            output = context.run([str(nvcc), "--version"])
            if said := re.search(rf"release [\d.]+, V{_NUMBER}", output.text):
                return said[1]
        return stated(machine, root / "version.txt", _NUMBER) or ""

    found = installs(machine, "cuda", chosen, others, version_at)
    # An nvcc on PATH with no toolkit around it is a script that starts another.
    twins = [install for install in found[1:] if install.version == found[0].version]
    if twins and not os.access(machine.path(found[0].path) / "nvvm", os.F_OK):
        return [
            replace(twins[0], active=True),
            *(install for install in found[1:] if install != twins[0]),
        ]
    return found


def rocm(machine: Machine) -> list[Install]:
    named = from_variables(machine, "ROCM_PATH", "ROCM_HOME")
    chosen = [*named, root_of(machine, "hipcc"), Path("/opt/rocm")]

    def version_at(root: Path) -> str | None:
        files = (root / ".info" / name for name in ("version", "version-dev"))
        return next(filter(None, (stated(machine, file, _NUMBER) for file in files)), None)

    return installs(machine, "rocm", chosen, machine.glob("/opt", "rocm-*"), version_at)
