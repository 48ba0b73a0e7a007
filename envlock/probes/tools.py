"""The tools probe records the versions of toolkits, GCC, MATLAB and Octave."""

import re

from envlock.model.facts import Fact, Reading
from envlock.model.facts.host import (
    GCC_VERSION,
    MATLAB_RELEASE,
    OCTAVE_VERSION,
    ROCM_VERSION,
    TOOLKIT_VERSION,
)
from envlock.model.snapshot import Snapshot
from envlock.model.values import Version
from envlock.probes import installs
from envlock.probes.context import ProbeContext

_NUMBER = r"(\d{1,4}\.\d{1,4}\.\d{1,4})"


def probe(context: ProbeContext, snapshot: Snapshot) -> None:
    machine = context.machine
    for fact, found in (
        (TOOLKIT_VERSION, installs.cuda(context)),
        (ROCM_VERSION, installs.rocm(machine)),
        (MATLAB_RELEASE, installs.matlab(machine)),
    ):
        snapshot.installs += found
        active = next((install for install in found if install.active), None)
        if active is None:
            reading = fact.absent()
        elif active.version:
            reading = fact.known(fact.kind.read(active.version))  # type: ignore[arg-type]
        else:
            reading = fact.unknown(f"{active.path} does not state its version")
        snapshot.facts.update([reading])
    snapshot.facts.update(read(context) for read in (_gcc, _octave))


def _gcc(context: ProbeContext) -> Reading:
    # On macOS `gcc` is clang, or a stub that opens an installer's window.
    if context.machine.system == "macos":
        return GCC_VERSION.absent()
    return _ask_version(context, GCC_VERSION, "gcc", rf"\) {_NUMBER}")


def _octave(context: ProbeContext) -> Reading:
    """Read Octave's version from its files if possible: it starts slower than all other tools."""
    machine = context.machine
    name = "octave-cli" if machine.which("octave-cli") else "octave"
    if program := machine.which(name):
        real = installs.resolved(machine, program)
        trees = machine.glob(real.parent.parent / "share/octave", "*.*.*")
        names = " ".join(tree.name for tree in trees)
        versions = re.findall(_NUMBER, real.name) or re.findall(_NUMBER, names)
        if len(versions) == 1:
            return OCTAVE_VERSION.known(Version.parse(versions[0]))
    return _ask_version(context, OCTAVE_VERSION, name, rf"version {_NUMBER}")


def _ask_version(context: ProbeContext, fact: Fact[Version], name: str, pattern: str) -> Reading:
    if (program := context.machine.which(name)) is None:
        return fact.absent()
    output = context.run([str(context.machine.path(program)), "--version"])
    if found := re.search(pattern, output.text):
        return fact.known(Version.parse(found[1]))
    printed = (output.stderr or output.text)[:200]
    return fact.unknown(f"`{name} --version` gave no version: {printed}")
