"""MATLAB installations, read from their files. Starting one takes a licence and many seconds."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from envlock.model.installs import Install
from envlock.probes.machine import Machine
from envlock.probes.tools.roots import from_variables, installs, root_of, stated

_RELEASE = r"(R20\d\d[ab])"
_PLACES = (
    ("/usr/local/MATLAB", "R20*"),
    ("/opt/MATLAB", "R20*"),
    ("/opt/matlab", "R20*"),
    ("/Applications", "MATLAB_R20*.app"),
)


def installations(machine: Machine) -> list[Install]:
    """The active one is on PATH; else the one that MATLAB_ROOT names; else the newest."""
    chosen = [
        root_of(machine, "matlab"),
        *from_variables(machine, "MATLAB_ROOT", "MATLABROOT", "MATLAB_HOME"),
    ]
    programs = machine.environ.get("PROGRAMFILES", "C:/Program Files")
    places = [*_PLACES, (f"{programs}/MATLAB", "R20*")]
    places += [(f"{home}/MATLAB", "R20*") for home in from_variables(machine, "HOME")]
    others = [root for folder, pattern in places for root in machine.glob(folder, pattern)]
    found = installs(machine, "matlab", chosen, others, lambda root: _release(machine, root))
    # A script on PATH may start any of them, unless a variable says which.
    wrapper = machine.which("matlab")
    if wrapper and len(found) != 1 and not any(root and _release(machine, root) for root in chosen):
        inactive = [replace(install, active=False) for install in found]
        return [Install("matlab", "", str(wrapper), active=True), *inactive]
    return found


def _release(machine: Machine, root: Path) -> str | None:
    """VersionInfo.xml exists from R2017a; before, a toolbox's header or the folder's name says."""
    release = stated(machine, root / "VersionInfo.xml", rf"<release>\s*{_RELEASE}")
    release = release or stated(
        machine, root / "toolbox/matlab/general/Contents.m", rf"\({_RELEASE}"
    )
    if release:
        return release
    launchers = (machine.path(root) / "bin" / name for name in ("matlab", "matlab.exe"))
    named = re.search(_RELEASE, root.name)
    return (
        named[1] if named and any(os.access(launcher, os.F_OK) for launcher in launchers) else None
    )
