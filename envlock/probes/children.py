"""Child processes are read under a deadline, and never waited for past it."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import IO, Any, Protocol

from envlock.model.programs import WINDOWS_CRASHES, decode_output
from envlock.model.runs import ProbeFailure
from envlock.probes.channel import OWN_EXIT
from envlock.probes.threads import start_thread

_MAX_STDERR = 4000
_MAX_LINE_LENGTH = 64 * 2**20
_REAPING_SECONDS = 0.25


class Process(Protocol):
    """A process is a `subprocess.Popen`, or a `Fork`."""

    pid: int
    returncode: int | None
    stdin: Any
    stdout: Any
    stderr: Any

    def wait(self, timeout: float) -> int: ...

    def kill(self) -> None: ...


class WaitingFork(Process, Protocol):
    def assign(self, environ: Mapping[str, str], path: list[str]) -> bool: ...


def spawn(argv: Sequence[str], environ: Mapping[str, str]) -> Process:
    pipe = subprocess.PIPE
    return subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=pipe, env=environ, start_new_session=True
    )


class Child:
    """A child runs in a process group of its own, so that what it starts ends with it."""

    def __init__(self, process: Process, deadline: float, watchdog: Watchdog) -> None:
        """Read a new process, or raise OSError. `deadline` is on `time.monotonic`'s clock."""
        self.deadline = deadline
        self.timed_out = False
        self._stderr = b""
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._process = process
        watchdog.watch(self._process)
        try:
            self._stderr_reader = start_thread(self._keep_stderr, self._process.stderr)
            start_thread(self._read, self._process.stdout)
        except OSError:
            self.end()
            raise

    def write(self, data: bytes, *, close: bool = False) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(data)
            self._process.stdin.flush()
        # A pipe that a dead child left full must be closed too, or Python reports it at the end.
        if close:
            with contextlib.suppress(OSError):
                self._process.stdin.close()

    def lines(self) -> Iterator[bytes]:
        """Yield the child's standard output, until that closes or the deadline passes."""
        while (left := self.deadline - time.monotonic()) > 0:
            try:
                line = self._lines.get(timeout=left)
            except queue.Empty:
                break
            if line is None:
                return
            yield line
        # What came in time still counts, though the reader was busy with another child.
        for _ in range(self._lines.qsize()):
            if (line := self._lines.get()) is None:
                return
            yield line
        self.timed_out = True

    def marked(self, mark: bytes) -> Iterator[bytes]:
        """Yield each whole line that starts with the mark."""
        return (line for line in self.lines() if line.startswith(mark) and line.endswith(b"\n"))

    def json_records(self, mark: str) -> Iterator[Any]:
        """Yield the JSON that a script prints after its mark."""
        import json

        return (json.loads(line[len(mark) :]) for line in self.marked(mark.encode()))

    def failure(self, probe: str, step: str = "") -> ProbeFailure:
        """Say why the output ended before the last record."""
        failure = timeout(probe) if self.timed_out else crash(probe, self.wait(), self.stderr)
        return replace(failure, step=step)

    def wait(self) -> int | None:
        """Return the exit status of a child that is ending by itself, or None if it lingers."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(_REAPING_SECONDS, min(2, self.deadline - time.monotonic())))
            self._stderr_reader.join(_REAPING_SECONDS)
        return self._process.returncode

    @property
    def stderr(self) -> str:
        """Return the end of the child's standard error."""
        return decode_output(self._stderr).strip()

    def kill(self) -> None:
        if self._process.returncode is not None:
            return
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def end(self) -> None:
        """Kill the child. One that a wedged driver or a dead mount keeps alive is abandoned."""
        self.kill()
        self.write(b"", close=True)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_REAPING_SECONDS)

    def _read(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(_MAX_LINE_LENGTH):
                self._lines.put(line)
        self._lines.put(None)

    def _keep_stderr(self, stream: IO[bytes]) -> None:
        with stream:
            while chunk := os.read(stream.fileno(), 65536):
                self._stderr = (self._stderr + chunk)[-_MAX_STDERR:]


def timeout(probe: str) -> ProbeFailure:
    return ProbeFailure(probe, "timeout", detail="it did not answer in time")


def crash(probe: str, status: int | None, stderr: str = "") -> ProbeFailure:
    """Describe a process that ended before its last record. `status` is None if it lingers."""
    if status == OWN_EXIT:
        return ProbeFailure(probe, "error", detail="its last record did not come")
    name, how = "", "stopped answering" if status is None else f"exited with status {status}"
    if status is not None and status < 0:
        name = f"signal {-status}"
        with contextlib.suppress(ValueError):
            name = signal.Signals(-status).name
        how = f"was killed by {name}"
    elif status in WINDOWS_CRASHES:
        name, how = WINDOWS_CRASHES[status], f"crashed with status 0x{status:X}"
    detail = ": ".join([f"the process {how}", *(line[:300] for line in stderr.splitlines()[-1:])])
    return ProbeFailure(probe, "crash", detail=detail, signal=name)


class Watchdog:
    """The watchdog is a shell that kills the children's groups if envlock is killed first."""

    _SCRIPT = "while read line; do groups=$line; done; kill -KILL $groups"

    def __init__(self) -> None:
        self._shell: subprocess.Popen[bytes] | None = None
        self._watched: list[Process] = []
        null = subprocess.DEVNULL
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                self._shell = subprocess.Popen(
                    ["/bin/sh", "-c", self._SCRIPT],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=null,
                    stderr=null,
                    env={},
                    start_new_session=True,
                )

    def watch(self, process: Process) -> None:
        """Watch a process, and forget reaped ones, since their numbers may be used again."""
        self._watched = [process, *(old for old in self._watched if old.returncode is None)]
        groups = " ".join(f"-{leader.pid}" for leader in self._watched)
        if self._shell and self._shell.stdin:
            with contextlib.suppress(OSError):
                self._shell.stdin.write(f"{groups}\n".encode())

    def close(self) -> None:
        if self._shell:
            with self._shell:
                self._shell.kill()
