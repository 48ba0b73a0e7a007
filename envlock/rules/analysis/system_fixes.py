"""A part that is not Python's comes from the system's own installer."""

from envlock.knowledge.owners import Owner
from envlock.model.facts.host import OS_NAME, OS_SYSTEM
from envlock.model.facts.python import PYTHON_VERSION
from envlock.model.snapshot import Snapshot
from envlock.rules.analysis.installer import install

_DNF_SYSTEMS = ("Red Hat", "RHEL", "Rocky", "AlmaLinux", "CentOS", "Fedora", "Amazon", "Oracle")
_APT_SYSTEMS = ("Ubuntu", "Kubuntu", "Debian", "Linux Mint", "LMDE", "Pop!_OS")
_COMPILERS = {
    "windows": "install Visual Studio's Build Tools with the C++ workload, and start from its "
    "x64 Native Tools prompt",
    "macos": "run `xcode-select --install`",
}


def install_command(snapshot: Snapshot, owner: Owner) -> str:
    """Return the command for a distribution whose installer is known, or else nothing."""
    system, python = snapshot.get(OS_NAME) or "", snapshot.get(PYTHON_VERSION)
    command = ""
    if system.startswith(_DNF_SYSTEMS) and owner.dnf:
        command = f"sudo dnf install {owner.dnf}"
    elif system.startswith(_APT_SYSTEMS) and owner.apt:
        command = f"sudo apt install {owner.apt}"
    return command.format(release=python.first(2) if python else 3)


def for_owner(snapshot: Snapshot, owner: Owner) -> str:
    system, python = snapshot.get(OS_SYSTEM) or "linux", snapshot.get(PYTHON_VERSION)
    if owner.pip:
        return f"it comes with {owner.name}; run `{install(snapshot, owner.pip)}`"
    if owner.kind == "c-compiler" and system in _COMPILERS:
        return _COMPILERS[system]
    if command := install_command(snapshot, owner):
        return f"install {owner.name} with `{command}`"
    if owner.apt and system == "linux":
        names = f"{owner.apt} for apt, or {owner.dnf} for dnf"
        return f"install {owner.name}: " + names.format(release=python.first(2) if python else 3)
    where = ", and set CUDA_HOME to its folder" if owner.kind == "cuda-toolkit" else ""
    return f"install {owner.name}{where}"
