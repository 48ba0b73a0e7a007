"""The kernel's log holds the Xids since the machine started, for those who may read it."""

import os
import re
import sys
from collections.abc import Iterable, Iterator

from envlock.model.facts.driver import DRIVER_LOGGED_XIDS
from envlock.model.health import LoggedXid
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.probes.context import ProbeContext
from envlock.probes.machine import Machine

Message = tuple[float, str]
"""A message has the seconds since the machine started, and its text."""

_JOURNALS = ("/var/log/journal", "/run/log/journal")
_JOURNAL_SECONDS, _JOURNAL_LINES = 2, 20_000
_READ_SIZE = 65536
_MAX_READS = 200_000
"""A driver that floods the log can write as fast as envlock reads."""
_FIRST_USER_PRIORITY = 8
"""From this priority on, a record has a program's facility, and not the kernel's."""
_OFF_THE_BUS = 79
_XID = r"""(?xs) NVRM:\ (?:
      Xid\ \((?:PCI:)?(?P<address>\w{4,8}:\w\w:\w\w)[^)]{0,30}\):  # Xid (PCI:0000:1a:00 GPU-I:05):
      \ (?P<number>\d{1,6}),                                       # 95,
    | (?:The\ NVIDIA\ )?GPU\ (?:at\ )?(?P<lost>\w{4,8}:\w\w:\w\w)  # GPU 0000:1a:00.0:
      .{0,150}?fallen\ off\ the\ bus )                             # GPU has fallen off the bus."""
_NOT_ALLOWED = "reading it needs root, or the group `adm` or `systemd-journal`"


def read(context: ProbeContext, snapshot: Snapshot) -> None:
    buffered = _from_buffer(context.machine)
    messages = _from_journal(context) if buffered is None else buffered
    if isinstance(messages, Unknown):
        snapshot.facts[DRIVER_LOGGED_XIDS] = messages
        return
    snapshot.logged_xids += _xids(messages, _uptime(context.machine))
    snapshot.facts[DRIVER_LOGGED_XIDS] = sum(xid.count for xid in snapshot.logged_xids)


def _from_buffer(machine: Machine) -> list[Message] | None:
    try:
        text = b"".join(_records(machine)).decode(errors="replace")
    except OSError:
        return None
    # A record reads `priority,sequence,microseconds,flags;text`.
    records = re.findall(r"(?m)^(\d{1,4}),\d+,(\d{1,20}),[^;\n]*;(.*NVRM.*)", text)
    messages = [(int(at) / 1e6, rest) for n, at, rest in records if int(n) < _FIRST_USER_PRIORITY]
    # Some containers have an empty file in the log's place.
    return messages if text else None


def _records(machine: Machine) -> Iterator[bytes]:
    if sys.platform == "win32":
        return
    log = os.open(machine.path("/dev/kmsg"), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        # A sandbox may put the console there, and reading that would take a user's input.
        for _ in range(0 if os.isatty(log) else _MAX_READS):
            try:
                if not (record := os.read(log, _READ_SIZE)):
                    return
                yield record
            except BrokenPipeError:
                continue  # The kernel overwrote the next record, and goes on with its oldest.
            except BlockingIOError:
                return
    finally:
        os.close(log)


def _from_journal(context: ProbeContext) -> list[Message] | Unknown:
    machine = context.machine
    files = (file for folder in _JOURNALS for file in machine.glob(folder, "*/system.journal"))
    readable = [path for path in map(machine.path, files) if os.access(path, os.R_OK)]
    boot = (machine.text_or_none("/proc/sys/kernel/random/boot_id") or "").replace("-", "")
    if not (readable and boot and (journalctl := machine.which("journalctl"))):
        return Unknown(_NOT_ALLOWED)
    command = [str(machine.path(journalctl)), "--quiet", "--output=short-monotonic"]
    command += [f"--file={path.parent}/system*.journal" for path in readable]
    command += [f"--lines={_JOURNAL_LINES}", "_TRANSPORT=kernel", f"_BOOT_ID={boot}"]
    answer = context.run(command, env={"SYSTEMD_COLORS": "0"}, limit=_JOURNAL_SECONDS)
    if answer.status != 0:
        return Unknown(f"journalctl failed: {answer.stderr[-200:] or 'it gave no reason'}")
    # The later lines of a message are indented.
    entries = re.findall(r"(?m)^\[ *(\d+\.\d+)\] (.*(?:\n .*)*)", answer.text)
    if not entries:
        return Unknown("the journal has none of the kernel's messages")
    return [(float(at), " ".join(text.split())) for at, text in entries if "NVRM" in text]


def _uptime(machine: Machine) -> float | None:
    found = re.match(r"\d+\.\d+", machine.text_or_none("/proc/uptime") or "")
    return float(found[0]) if found else None


def _xids(messages: Iterable[Message], uptime: float | None) -> Iterator[LoggedXid]:
    times: dict[tuple[str, int, bool], list[float]] = {}
    lost: dict[tuple[str, int, bool], list[float]] = {}
    for at, text in messages:
        if (found := re.search(_XID, text)) and found["lost"]:
            lost.setdefault((found["lost"].lower(), _OFF_THE_BUS, False), []).append(at)
        elif found:
            key = found["address"].lower(), int(found["number"]), " Nonfatal " in text
            times.setdefault(key, []).append(at)
    # A GPU that falls off the bus logs those words, an Xid, or both.
    for (address, number, nonfatal), seen in sorted((lost | times).items()):
        ago = None if uptime is None else max(0, round(uptime - max(seen)))
        yield LoggedXid(address, number, len(seen), ago, nonfatal)
