"""A probe context holds one run's request, its deadline, and every process started for it."""

from __future__ import annotations

import contextlib
import os
import pickle
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from envlock.model.programs import decode_output
from envlock.model.request import Request
from envlock.model.runs import ProbeFailure
from envlock.probes.channel import MARK, STARTING, Ended, WorkerStep, pack, unpack
from envlock.probes.children import Child, Process, WaitingFork, Watchdog, spawn
from envlock.probes.machine import Machine
from envlock.probes.threads import in_parallel

T = TypeVar("T")
Changes = Mapping[str, str | None]
"""Changes apply to the environment, and None unsets a variable."""

SEARCH_PATHS = """
    PATH LD_LIBRARY_PATH DYLD_LIBRARY_PATH DYLD_FALLBACK_LIBRARY_PATH CUDA_HOME CUDA_PATH
    COMPILER_PATH GCC_EXEC_PREFIX
""".split()  # noqa: SIM905
"""A child gets only their absolute entries, so that it runs nothing of the project's."""

_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; from envlock.probes.channel import serve; serve()"  # fmt: skip  # noqa: E501
_PACKAGE_PARENT = str(Path(__file__).parents[2])


class Progress(NamedTuple):
    """A probe or a worker reports what it is doing as progress."""

    text: str
    done: int = 0
    total: int = 0


class Output(NamedTuple):
    status: int | None
    """The status is None when the program could not start or ran out of time."""
    text: str
    stderr: str


class ProbeContext:
    def __init__(
        self,
        request: Request,
        machine: Machine | None = None,
        on_progress: Callable[[Progress], None] | None = None,
        forks: list[WaitingFork] | None = None,
    ) -> None:
        self.request = request
        self._forks = [] if forks is None else forks
        self.machine = machine or Machine()
        self.deadline = time.monotonic() + request.timeout
        self.progress = on_progress or (lambda _: None)
        self.under_way = threading.Event()
        """The event is set whenever a process has been started."""
        self._children: list[Child] = []
        self._cleanups: list[Callable[[], None]] = []
        self._watchdog: Watchdog | None = None
        self._closed = False
        self._starting = threading.Lock()
        self._answers: dict[object, object] = {}
        self._answering: dict[object, threading.Lock] = {}

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    @cached_property
    def _search_paths(self) -> Changes:
        entries = {name: self.machine.absolute_entries(name) for name in SEARCH_PATHS}
        # With no PATH at all, bash searches the current folder.
        entries["PATH"] = entries["PATH"] or [os.defpath]
        return {name: os.pathsep.join(folders) or None for name, folders in entries.items()}

    def start(
        self, argv: Sequence[str], *, env: Changes | None = None, limit: float | None = None
    ) -> Child:
        """Start a child, or raise OSError. `limit`, in seconds, can shorten the deadline."""
        return self._start(partial(spawn, argv), env, limit)

    def _start(
        self, make: Callable[[dict[str, str]], Process], env: Changes | None, limit: float | None
    ) -> Child:
        changed = {**self.machine.environ, **self._search_paths, **(env or {})}
        environ = {name: value for name, value in changed.items() if value is not None}
        seconds = self.seconds_left if limit is None else min(limit, self.seconds_left)
        with self._starting:
            if self._closed:
                raise OSError("probing has ended")
            self._watchdog = self._watchdog or Watchdog()
            self._children.append(Child(make(environ), time.monotonic() + seconds, self._watchdog))
            self.under_way.set()
            return self._children[-1]

    def run(
        self, argv: Sequence[str], *, env: Changes | None = None, limit: float | None = None
    ) -> Output:
        """Run a program to its end, in the C locale."""
        try:
            child = self.start(argv, env={"LC_ALL": "C", **(env or {})}, limit=limit)
        except OSError as error:
            return Output(None, "", str(error))
        child.write(b"", close=True)
        text = decode_output(b"".join(child.lines()))
        status = None if child.timed_out else child.wait()
        child.end()
        return Output(status, text, "it ran out of time" if child.timed_out else child.stderr)

    def script(self, python: Path, file: str, *arguments: str, env: Changes, limit: float) -> Child:
        """Start one of envlock's scripts in the user's Python, which only full depth may do.

        It gets the search paths whole, so that each package loads what it would in the run.
        """
        own = {name: self.machine.environ.get(name) for name in SEARCH_PATHS}
        argv = [str(python), "-B", os.path.realpath(file), *arguments]
        return self.start(argv, env={**own, "PYTHONINSPECT": None, **env}, limit=limit)

    def worker(
        self,
        probe: str,
        target: str,
        *arguments: object,
        env: Changes | None = None,
        limit: float | None = None,
    ) -> Worker:
        """Start the generator `module:function` in a process of its own.

        On Linux it dies with the thread that starts it, so read it to its end in that thread.
        """
        # Workers do small sums: a BLAS thread pool would only slow their start.
        child = self._start(self._python, {"OPENBLAS_NUM_THREADS": "1", **(env or {})}, limit)
        worker = Worker(probe, child, self.progress)
        worker.send((target, arguments))
        return worker

    def _python(self, environ: dict[str, str]) -> Process:
        if self._forks and self._forks[-1].assign(environ, worker_path()):
            return self._forks.pop()
        flags = ["-I", "-B"] if sys.dont_write_bytecode else ["-I"]
        # The reporter's Python is the one under diagnosis, whose start-up hooks must not run.
        flags += ["-S"] if sys.flags.no_site else []
        return spawn([sys.executable, *flags, "-c", _BOOTSTRAP, *worker_path()], environ)

    def once(self, find: Callable[[ProbeContext], T]) -> T:
        """Call `find` once for this context. Probes that ask at the same time share its answer."""
        with self._answering.setdefault(find, threading.Lock()):
            if find not in self._answers:
                self._answers[find] = find(self)
            return cast(T, self._answers[find])

    def scratch_folder(self) -> Path:
        """Make a temporary folder that lasts as long as the context, or raise OSError."""
        import tempfile

        folder = tempfile.mkdtemp(prefix="envlock-")
        self.on_close(partial(shutil.rmtree, folder, ignore_errors=True))
        return Path(folder)

    def on_close(self, cleanup: Callable[[], None]) -> None:
        """Run `cleanup` once the children are dead, after a timeout or Ctrl-C too."""
        self._cleanups.append(cleanup)

    def close(self) -> None:
        with self._starting:
            self._closed = True
        for child in self._children:
            child.kill()
        if self._watchdog:
            self._watchdog.close()
        # A cleanup can touch a dead mount, and a child can be stuck in one.
        for jobs in ([child.end for child in self._children], self._cleanups):
            with contextlib.suppress(OSError):
                in_parallel(jobs, time.monotonic() + 0.5)


class Worker:
    """A worker is iterated for its records. Then `failure` says whether it was cut short."""

    def __init__(self, probe: str, child: Child, progress: Callable[[Progress], None]) -> None:
        self.probe = probe
        self.child = child
        self.step = STARTING
        self.failure: ProbeFailure | None = None
        self._progress = progress
        self._ended = False

    def send(self, message: object) -> None:
        self.child.write(pack(message))

    def __iter__(self) -> Iterator[Any]:
        """Yield the records. A loop that stops early can go on later where it left off."""
        if self._ended:
            return
        for record in self._records():
            if isinstance(record, Ended):
                if record.error is not None:
                    self.failure = ProbeFailure(self.probe, "error", self.step, record.error)
                break
            if isinstance(record, WorkerStep):
                self.step = record.name
                self._progress(Progress(f"{self.probe}: {record.name}"))
            elif isinstance(record, Progress):
                self._progress(record)
            else:
                yield record
        else:
            self.failure = self.child.failure(self.probe, self.step)
        self._ended = True
        self.child.end()

    def wait(self) -> None:
        """Let the worker end by itself, so that it has left its devices."""
        for _ in self:
            pass

    def _records(self) -> Iterator[Any]:
        for line in self.child.marked(MARK):
            try:
                yield unpack(line)
            except (ValueError, EOFError, pickle.UnpicklingError):
                yield Ended("one of its records came damaged")


def worker_path() -> list[str]:
    """Return the parent's import path, without the folders that belong to the user's project."""
    mine = {os.path.realpath(Path(sys.argv[0]).parent)} if sys.argv else set()
    with contextlib.suppress(OSError):
        mine.add(os.path.realpath(Path.cwd()))
    absolute = [entry for entry in sys.path if Path(entry).is_absolute()]
    kept = [entry for entry in absolute if os.path.realpath(entry) not in mine]
    return kept if _PACKAGE_PARENT in kept else [*kept, _PACKAGE_PARENT]
