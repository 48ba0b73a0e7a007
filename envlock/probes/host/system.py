"""These facts name the operating system, what it runs inside, the host and the user."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import suppress

from envlock.model.facts import Fact, Reading
from envlock.model.facts import host as facts
from envlock.model.values import Version
from envlock.probes.lineage import windows_shell
from envlock.probes.machine import Machine, glibc_version

_RUNTIME_VARIABLES = {
    "APPTAINER_CONTAINER": "apptainer",
    "SINGULARITY_CONTAINER": "singularity",
    "KUBERNETES_SERVICE_HOST": "kubernetes",
    "ENROOT_PID": "enroot",
    "SHIFTER_RUNTIME": "shifter",
}
# Images that were made from Docker's keep its mark, so the others go first.
_RUNTIME_MARKS = {
    "/.singularity.d": "singularity",
    "/run/.containerenv": "podman",
    "/.dockerenv": "docker",
}
_RUNTIME_CGROUPS = {"kubepods": "kubernetes", "libpod": "podman", "docker": "docker", "lxc": "lxc"}
_FIRST_WINDOWS_11_BUILD = 22000


def read(machine: Machine) -> Iterator[Reading]:
    yield facts.OS_SYSTEM.known(machine.system)
    arch = _arch(machine).lower()
    arch = facts.CPU_ARCH.aliases.get(arch, arch)
    yield facts.CPU_ARCH.known(arch) if arch else facts.CPU_ARCH.unknown("unstated")
    if machine.system == "linux":
        yield from _linux(machine)
        return
    yield from (fact.absent() for fact in (facts.OS_WSL, facts.OS_CONTAINER, facts.GLIBC_VERSION))
    yield from _windows() if machine.system == "windows" else _other(machine)


def _arch(machine: Machine) -> str:
    # `platform` starts a process on Windows.
    if machine.system == "windows":
        environ = machine.environ
        return environ.get("PROCESSOR_ARCHITEW6432") or environ.get("PROCESSOR_ARCHITECTURE", "")
    return platform.machine()


def _linux(machine: Machine) -> Iterator[Reading]:
    release = _os_release(machine)
    if name := release.get("NAME"):
        yield facts.OS_NAME.known(name.removesuffix(" GNU/Linux"))
    else:
        yield facts.OS_NAME.unknown("/etc/os-release does not name the system")
    yield _version(facts.OS_VERSION, release.get("VERSION_ID", ""))
    kernel = machine.text_or_none("/proc/sys/kernel/osrelease") or platform.release()
    yield _version(facts.OS_KERNEL, kernel)
    yield _wsl(machine, kernel)
    runtime = next(_runtimes(machine), None)
    yield facts.OS_CONTAINER.known(runtime) if runtime else facts.OS_CONTAINER.absent()
    yield Reading(facts.GLIBC_VERSION.name, glibc_version())


def _os_release(machine: Machine) -> dict[str, str]:
    text = machine.text_or_none("/etc/os-release") or machine.text_or_none("/usr/lib/os-release")
    pairs = (line.strip().partition("=") for line in (text or "").splitlines())
    return {name: value.strip("\"'") for name, _, value in pairs}


def _wsl(machine: Machine, kernel: str) -> Reading:
    if kernel.endswith("-Microsoft"):
        return facts.OS_WSL.known(1)
    # A kernel of the user's own build need not say where it runs.
    inside = "microsoft" in kernel.lower() or "WSL_DISTRO_NAME" in machine.environ
    return facts.OS_WSL.known(2) if inside else facts.OS_WSL.absent()


def _runtimes(machine: Machine) -> Iterator[str]:
    yield from (name for key, name in _RUNTIME_VARIABLES.items() if machine.environ.get(key))
    for mark, name in _RUNTIME_MARKS.items():
        if os.path.lexists(machine.path(mark)):
            yield name
    stated = machine.text_or_none("/run/systemd/container") or machine.environ.get("container")
    if stated and stated != "wsl":
        yield stated
    groups = machine.text_or_none("/proc/self/cgroup") or ""
    for word, name in _RUNTIME_CGROUPS.items():
        if re.search(rf"/{word}(/|-[0-9a-f]{{12}}|\.slice/|\.payload)", groups):
            yield name


def _windows() -> Iterator[Reading]:
    yield facts.OS_NAME.known("Windows")
    if shell := windows_shell():
        yield facts.OS_SHELL.known(shell)
    if sys.platform == "win32":
        running = sys.getwindowsversion()
        yield from windows_versions(running.major, running.minor, running.build)


def windows_versions(major: int, minor: int, build: int) -> Iterator[Reading]:
    """Yield the versions of Windows and its kernel. Windows 11 calls itself 10.0."""
    sold_as = 11 if major == 10 and build >= _FIRST_WINDOWS_11_BUILD else major
    yield _version(facts.OS_VERSION, str(sold_as))
    yield _version(facts.OS_KERNEL, f"{major}.{minor}.{build}")


def _other(machine: Machine) -> Iterator[Reading]:
    yield facts.OS_NAME.known("macOS" if machine.system == "macos" else platform.system())
    plist = machine.text_or_none("/System/Library/CoreServices/SystemVersion.plist") or ""
    stated = re.search(r"<key>ProductVersion</key>\s*<string>([^<]*)", plist)
    yield _version(facts.OS_VERSION, stated[1] if stated else "")
    yield _version(facts.OS_KERNEL, platform.release())


def _version(fact: Fact[Version], text: str) -> Reading:
    try:
        return fact.known(Version.parse(text))
    except ValueError as error:
        return fact.unknown(str(error) if text else "the system states no version")


def identity(machine: Machine) -> Iterator[Reading]:
    """Yield the names to mask, from variables first: the account server can be down."""
    environ = machine.environ
    windows = machine.system == "windows"
    host = environ.get("COMPUTERNAME") if windows else None
    host = host or machine.text_or_none("/proc/sys/kernel/hostname") or platform.node()
    user = environ.get("USERNAME") if windows else environ.get("USER") or environ.get("LOGNAME")
    home = environ.get("USERPROFILE" if windows else "HOME")
    if not (user and home):
        listed_user, listed_home = _account()
        user, home = user or listed_user, home or listed_home
    for fact, value in ((facts.HOST_NAME, host), (facts.USER_NAME, user), (facts.USER_HOME, home)):
        yield fact.known(value) if value else fact.absent()


def _account() -> tuple[str, str]:
    if sys.platform != "win32":
        import pwd

        with suppress(KeyError):
            entry = pwd.getpwuid(os.getuid())
            return entry.pw_name, entry.pw_dir
    return "", ""
