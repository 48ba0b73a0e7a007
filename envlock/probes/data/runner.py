"""The data runner hands paths to a few workers, and adds more when all of them are held up.

So many quick paths share one Python's start, and a dead mount holds up no other path for long.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from envlock.model.data import DataProblem, DataStore
from envlock.model.matrix import DataNeed
from envlock.model.runs import ProbeFailure
from envlock.probes.channel import STARTING
from envlock.probes.context import ProbeContext, Worker
from envlock.probes.data.messages import JobDone, Revision, Scratch
from envlock.probes.mounts import mount_of, mounts
from envlock.probes.threads import in_parallel

_FIRST_LANES = min(os.cpu_count() or 1, 4)
_STALL_SECONDS = 0.25
"""When no waiting path has been taken up for this long, the lanes double."""
_MAX_ATTEMPTS = 3
_ALTERNATIVE_SECONDS = 3
_NEEDS_ALTERNATIVE = ("refused", "read-only", "no-space", "no-inodes", "dead-mount")
_DISKS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "overlay")
_CRASHES = ("SIGBUS", "SIGSEGV", "SIGABRT", "SIGFPE")
# It gives up after a minute, by SIGALRM's default action, on a mount that stays dead.
_REMOVER = """import shutil, signal, sys
getattr(signal, "alarm", int)(60)
shutil.rmtree(sys.argv[1], ignore_errors=True)"""


def check_paths(context: ProbeContext) -> list[DataStore]:
    checks = [PathCheck(context, need) for need in context.request.data]
    waiting, all_taken = deque(checks), threading.Event()

    def work() -> None:
        with contextlib.closing(_Lane(context)) as lane:
            while True:
                try:
                    check = waiting.popleft()
                except IndexError:
                    return
                if not waiting:
                    all_taken.set()
                check.run(lane)

    def lanes() -> Iterator[Callable[[], None]]:
        started, more = 0, _FIRST_LANES
        while (left := len(waiting)) and context.seconds_left:
            yield from [work] * min(more, left)
            started += min(more, left)
            all_taken.wait(_STALL_SECONDS)
            more = started if len(waiting) >= left - more else 0

    in_parallel(lanes(), context.deadline)
    return [check.outcome() for check in checks]


class _Lane:
    """A lane runs one thread's jobs in one worker, and replaces a worker that has ended."""

    def __init__(self, context: ProbeContext) -> None:
        self._context = context
        self._worker: Worker | None = None

    def start(self, job: str, arguments: tuple[object, ...], limit: float | None) -> Worker:
        """Start a job, or raise OSError. Its records end with `JobDone`, or with a failure."""
        if self._worker is None or self._worker.failure:
            self._worker = self._context.worker("data", f"{__package__}.worker:serve")
        deadline = self._context.deadline
        self._worker.child.deadline = min(deadline, time.monotonic() + limit) if limit else deadline
        self._worker.step = STARTING
        self._worker.send((job, arguments))
        return self._worker

    def close(self) -> None:
        if self._worker:
            self._worker.child.end()
        self._worker = None


class PathCheck:
    def __init__(self, context: ProbeContext, need: DataNeed) -> None:
        self._context = context
        self._need = need
        location = context.request.root.absolute() / os.path.expanduser(need.path)  # noqa: PTH111
        self._blank = DataStore(need.path, need.access, need.kind or "", location=str(location))
        self._partial = self._blank
        self._worker: Worker | None = None
        self._found: DataStore | None = None
        self._revision: int | None = None
        self._scratch: set[str] = set()
        context.on_close(self._remove_scratch)

    def run(self, lane: _Lane) -> None:
        store = self._found = self._confirmed(lane)
        needed = any(problem.cause in _NEEDS_ALTERNATIVE for problem in store.problems)
        if needed or (store.access == "write" and not self._has_room(store)):
            self._found = replace(store, alternative=self._alternative(lane, store.kind))

    def outcome(self) -> DataStore:
        """Return what is known now, since a dead mount can keep `run` from ever ending."""
        late = DataProblem("timeout", self._worker.step if self._worker else STARTING)
        return self._found or _with_problems(self._partial, [late])

    def _confirmed(self, lane: _Lane) -> DataStore:
        """Check again after damage: a writer reuses pages under a reader that takes no lock."""
        earlier, full = None, self._context.request.depth == "full"
        for _ in range(_MAX_ATTEMPTS):
            arguments = self._need, self._blank.location, full
            store = self._run_job(lane, self._blank, "check_path", *arguments)
            faulty = any(problem.cause in ("cut", "damaged") for problem in store.problems)
            if faulty:
                lane.close()  # A library that has read a damaged store is trusted with no other.
            if not faulty or self._revision in (None, earlier):
                return store
            earlier = self._revision
        changing = DataProblem("unknown", "another process keeps changing it while it is read")
        return _with_problems(store, [changing])

    def _run_job(
        self,
        lane: _Lane,
        store: DataStore,
        job: str,
        *arguments: object,
        limit: float | None = None,
    ) -> DataStore:
        """Run one of the worker's jobs, and return `store` with what it finds."""
        self._revision, made, problems = None, "", []
        try:
            worker = lane.start(job, arguments, limit)
        except OSError as error:
            return replace(store, problems=(DataProblem("unknown", f"no worker started: {error}"),))
        self._worker = worker
        for message in worker:
            if isinstance(message, JobDone):
                break
            if isinstance(message, DataProblem):
                problems.append(message)
            elif isinstance(message, Revision):
                self._revision = message.number
            elif not isinstance(message, Scratch):
                store = self._partial = replace(store, **message)
            elif message.path is None:
                self._scratch.discard(made)
            else:
                self._scratch.add(made := message.path)
                worker.send("ready")
        if worker.failure:
            problems.append(_problem_of(worker.failure, store))
        return _with_problems(store, problems)

    def _has_room(self, store: DataStore) -> bool:
        return store.free is None or store.free >= (self._need.min_free or 0)

    def _alternative(self, lane: _Lane, kind: str) -> str:
        kind = kind or "directory"
        for folder in self._local_folders():
            blank = DataStore(folder, "write", kind, location=folder)
            tried = self._run_job(
                lane, blank, "try_folder", folder, kind, limit=_ALTERNATIVE_SECONDS
            )
            if not tried.problems and self._has_room(tried):
                return folder
        return ""

    def _local_folders(self) -> Iterator[str]:
        machine = self._context.machine
        named = (machine.environ.get(name) for name in ("SLURM_TMPDIR", "TMPDIR", "TEMP"))
        usual = ("/scratch", "/local", "/var/tmp", "/tmp", machine.environ.get("HOME"))
        table = mounts(machine)
        for folder in dict.fromkeys(filter(None, (*named, *usual))):
            mount = mount_of(folder, table)
            if Path(folder).is_absolute() and (not table or (mount and mount.type in _DISKS)):
                yield folder

    def _remove_scratch(self) -> None:
        """Remove scratch folders in a process that a dead mount can hold instead of envlock."""
        null = subprocess.DEVNULL
        for folder in list(self._scratch):
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                argv = [sys.executable, "-I", "-S", "-c", _REMOVER, folder]
                subprocess.Popen(
                    argv, stdin=null, stdout=null, stderr=null, start_new_session=True
                ).wait(0.5)


def _with_problems(store: DataStore, problems: list[DataProblem]) -> DataStore:
    if any(problem.certain for problem in problems):
        store = replace(store, fingerprint="", wide_fingerprint="", full_fingerprint="")
    return replace(store, problems=tuple(problems))


def _problem_of(failure: ProbeFailure, store: DataStore) -> DataProblem:
    if failure.kind == "timeout":
        return DataProblem("timeout", failure.step)
    detail = f"while {failure.step}, {failure.detail}"
    if store.kind == "lmdb" and failure.signal in _CRASHES:
        return DataProblem("damaged" if store.access == "read" else "refused", detail)
    return DataProblem("unknown", detail)
