"""On Linux the command forks its first workers, which spares each a Python's start and imports.

A fork is safe only before any thread, so they are made ahead and wait for their work. Wherever a
fork could differ from a new Python, none is used, and the worker starts as it does elsewhere.
"""

import sys

assert sys.platform != "win32"

import contextlib
import gc
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, NoReturn

from envlock.probes.channel import pack, receive, serve
from envlock.probes.children import WaitingFork

_READ_AT_START = ("LD_", "GLIBC_", "MALLOC_")
"""The loader and the C library read these variables only when a program starts."""
_HARMLESS = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHONIOENCODING", "PYTHONNOUSERSITE")
"""Python's other variables can run code or change how it runs, and a new worker ignores them."""
_POLL_SECONDS = 0.001


class Fork:
    """A fork has the part of `subprocess.Popen` that `Child` uses."""

    def __init__(self, started_with: Mapping[str, str], earlier: list[WaitingFork]) -> None:
        """Fork, or raise OSError."""
        self._started_with = started_with
        self._reaping = threading.Lock()
        self.returncode: int | None = None
        stdin, self.stdin = _pipe()
        self.stdout, stdout = _pipe()
        self.stderr, stderr = _pipe()
        # A signal must not raise in the fork while it could still unwind the parent's code.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with stdin, stdout, stderr:
                self.pid = os.fork()
                if not self.pid:
                    foreign = [end for fork in (*earlier, self) for end in _ends(fork)]
                    _become_worker([stdin, stdout, stderr], foreign, mask)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def assign(self, environ: Mapping[str, str], path: list[str]) -> bool:
        """Give it a worker's variables and import path. Return False if it cannot take them."""
        if _read_at_start(environ) != _read_at_start(self._started_with):
            return False
        try:
            self.stdin.write(pack((dict(environ), path)))
            self.stdin.flush()
            return bool(self.stdout.readline())
        except OSError:
            return False

    def wait(self, timeout: float) -> int:
        deadline = time.monotonic() + timeout
        while (status := self._poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("a worker", timeout)
            time.sleep(_POLL_SECONDS)
        return status

    def kill(self) -> None:
        if self._poll() is None:
            os.kill(self.pid, signal.SIGKILL)

    def _poll(self) -> int | None:
        with self._reaping:
            if self.returncode is None:
                try:
                    ended, status = os.waitpid(self.pid, os.WNOHANG)
                except ChildProcessError:  # With SIGCHLD ignored, the system keeps no status.
                    ended, status = self.pid, 0
                self.returncode = os.waitstatus_to_exitcode(status) if ended else None
        return self.returncode


@contextlib.contextmanager
def waiting_forks(count: int) -> Iterator[list[WaitingFork]]:
    """Give up to `count` forks. Those that are still in the list at the end are ended."""
    forks: list[WaitingFork] = []
    try:
        with contextlib.suppress(OSError):
            entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
            environ = dict(entry.partition("=")[::2] for entry in entries)
            while len(forks) < count and _is_plain_python(environ):
                forks.append(Fork(environ, forks))
        yield forks
    finally:
        for fork in forks:
            fork.kill()
            for end in _ends(fork):
                with contextlib.suppress(OSError):
                    end.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                fork.wait(0.25)


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    return os.fdopen(reader, "rb"), os.fdopen(writer, "wb")


def _ends(fork: WaitingFork) -> tuple[IO[bytes], ...]:
    return fork.stdin, fork.stdout, fork.stderr


def _is_plain_python(environ: Mapping[str, str]) -> bool:
    settings = (name for name in environ if name.startswith("PYTHON") and environ[name])
    is_alone = len(os.listdir("/proc/self/task")) == 1
    has_streams = None not in (sys.stdin, sys.stdout, sys.stderr)
    return is_alone and has_streams and not sys.warnoptions and set(settings) <= set(_HARMLESS)


def _read_at_start(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name.startswith(_READ_AT_START)}


def _become_worker(
    streams: list[IO[bytes]], foreign: list[IO[bytes]], mask: set[int | signal.Signals]
) -> NoReturn:
    try:
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream.fileno(), number)
        for stream in (*streams, *foreign):
            stream.close()
        # These came from envlock's caller. The others are a start-up hook's, which may use them.
        for number in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                if number > 2 and os.get_inheritable(number):
                    os.close(number)
        # The collector would copy each page of the parent's that it walks.
        gc.freeze()
        for number in (signal.SIGTERM, signal.SIGHUP):
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
        environ, sys.path[:] = receive()
        os.environ.clear()
        os.environ.update(environ)
        os.write(1, b"ready\n")
        serve()
    finally:
        os._exit(1)
