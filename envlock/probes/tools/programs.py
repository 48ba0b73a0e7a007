"""Programs that are asked for their version."""

from __future__ import annotations

import re

from envlock.model.facts import Fact, Reading
from envlock.model.facts.tools import GCC_VERSION, OCTAVE_VERSION
from envlock.model.values import Version
from envlock.probes.context import ProbeContext
from envlock.probes.tools.roots import resolved

_NUMBER = r"(\d{1,4}\.\d{1,4}\.\d{1,4})"


def gcc(context: ProbeContext) -> Reading:
    # On macOS `gcc` is clang, or a stub that opens an installer's window.
    if context.machine.system == "macos":
        return GCC_VERSION.absent()
    return _asked(context, GCC_VERSION, "gcc", rf"\) {_NUMBER}")


def octave(context: ProbeContext) -> Reading:
    """Octave takes longer to start than all other tools together, so its files go first."""
    machine = context.machine
    name = "octave-cli" if machine.which("octave-cli") else "octave"
    if program := machine.which(name):
        real = resolved(machine, program)
        trees = [
            folder.name for folder in machine.glob(real.parent.parent / "share/octave", "*.*.*")
        ]
        versions = re.findall(_NUMBER, real.name) or re.findall(_NUMBER, " ".join(trees))
        if len(versions) == 1:
            return OCTAVE_VERSION.known(Version.parse(versions[0]))
    return _asked(context, OCTAVE_VERSION, name, rf"version {_NUMBER}")


def _asked(context: ProbeContext, fact: Fact[Version], name: str, pattern: str) -> Reading:
    if (program := context.machine.which(name)) is None:
        return fact.absent()
    argv = [str(context.machine.path(program)), "--version"]
    output = context.run(argv)
    if found := re.search(pattern, output.text):
        return fact.known(Version.parse(found[1]))
    return fact.unknown(
        f"`{name} --version` gave no version: {(output.stderr or output.text)[:200]}"
    )
