"""NCCL and Gloo choose among the network interfaces that have an address."""

import re
import sys
from collections.abc import Collection, Mapping

from envlock.knowledge.variables import GLOO_INTERFACE, NCCL_INTERFACE

_ADDRESS = r"""(?xi)
      (?<![\w.]) \d{1,3}(\.\d{1,3}){3} (?![\w.]*\d)            # 10.0.0.1
    | (?<![\w:]) (?=[\da-f:]*(::|(:[\da-f]+){5})) [\da-f:]*\d[\da-f:]* (?![\w:])  # fe80::1
    | (?<=enx|wlx) [\da-f]{12}                                 # enx00e04c680001"""


def without_addresses(text: str, host: str) -> str:
    """Hide the host's name and network addresses, which interfaces' names can hold too."""
    for name in filter(None, (host, host.partition(".")[0])):
        text = re.sub(rf"(?<![\w.<-]){re.escape(name)}(?![\w-])", "<host>", text)
    return re.sub(_ADDRESS, "<address>", text)


def interfaces() -> list[str] | None:
    """List the interfaces with an IP address, or give None where they cannot be listed."""
    if sys.platform != "linux":
        return None
    import ctypes
    from socket import AF_INET, AF_INET6

    class Entry(ctypes.Structure):
        """This is the start of `struct ifaddrs`. An address starts with its family."""

        _fields_ = (
            ("next", ctypes.c_void_p),
            ("name", ctypes.c_char_p),
            ("flags", ctypes.c_uint),
            ("family", ctypes.POINTER(ctypes.c_ushort)),
        )

    libc, first = ctypes.CDLL(None), ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)):
        return None
    names, place = set(), first.value
    while place:
        entry = Entry.from_address(place)
        if entry.family and entry.family[0] in (AF_INET, AF_INET6):
            names.add(entry.name.decode(errors="replace"))
        place = entry.next
    libc.freeifaddrs(first)
    return sorted(names)


def unmatched(environ: Mapping[str, str], names: Collection[str]) -> tuple[str, ...]:
    """Name the variables for which their library would find no interface among these."""
    finders = {NCCL_INTERFACE: _nccl_finds, GLOO_INTERFACE: _gloo_finds}
    # Both libraries take a value of one character for none.
    chosen = [variable for variable in finders if len(environ.get(variable, "")) > 1]
    return tuple(name for name in chosen if not finders[name](environ[name], names))


def _nccl_finds(value: str, names: Collection[str]) -> bool:
    """NCCL needs one match. It takes prefixes, whole names after `=`, and exclusions after `^`."""
    excludes, value = value.startswith("^"), value.removeprefix("^")
    is_exact, value = value.startswith("="), value.removeprefix("=")
    wanted = tuple(filter(None, (entry.partition(":")[0] for entry in value.split(","))))

    def matches(name: str) -> bool:
        return not wanted or (name in wanted if is_exact else name.startswith(wanted))

    return any(matches(name) != excludes for name in names)


def _gloo_finds(value: str, names: Collection[str]) -> bool:
    """Gloo needs every one, by its whole name."""
    return all(entry in names for entry in value.split(",") if entry)
