"""One `srun` starts a task on each node, and is read until all have answered or timed out."""

import contextlib
import queue
import re
import subprocess
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO

from envlock.fleet.wire import ReplyParser, timed_out
from envlock.model.findings import Undetermined

# The shell names its node, and outlives the command, so that no task fails and ends the others.
_TASK = 'echo; echo "envlock-node:$SLURMD_NODENAME"; /bin/sh -c "$1" 2>&1; s=$?; echo; echo "envlock-exit:$s"'  # fmt: skip  # noqa: E501
_OPTIONS = "--label --input=none --mpi=none --kill-on-bad-exit=0 --wait=0"
_LABELLED = re.compile(r" *(\d+): (.*)")
_NOT_LAUNCHED = re.compile(r"Task launch for .* failed on node (\S+): (.*)")
_SECONDS_TO_END = 5


class SrunStep:
    def __init__(self, nodes: Collection[str], timeout: float) -> None:
        self._pending = set(nodes)
        self._timeout = timeout
        self._tasks: dict[str, tuple[str, ReplyParser]] = {}
        self.error = ""
        """The first error that srun itself prints is kept here."""

    def run(
        self,
        options: Sequence[str],
        command: str,
        environ: Mapping[str, str],
        *,
        seconds_to_start: float,
        stop: threading.Event,
    ) -> Iterator[tuple[str, str | Undetermined]]:
        """Yield the answers, but none for a node that srun left out or cut short for another."""
        argv = ["srun", *_OPTIONS.split(), *options, "/bin/sh", "-c", _TASK, "envlock", command]
        deadline = time.monotonic() + seconds_to_start + self._timeout
        with _running(argv, environ) as lines:
            while not stop.is_set() and (time.monotonic() < deadline or not lines.empty()):
                try:
                    line = lines.get(timeout=0.2)
                except queue.Empty:
                    continue
                if line is None:
                    return
                started = len(self._tasks)
                for node, answer in self._parse(line):
                    if node in self._pending:
                        self._pending.remove(node)
                        yield node, answer
                if len(self._tasks) > started:
                    deadline = time.monotonic() + self._timeout
                if not self._pending:
                    deadline = min(deadline, time.monotonic() + _SECONDS_TO_END)
            started_here = {node for node, _ in self._tasks.values()}
            yield from ((node, timed_out(self._timeout)) for node in self._pending & started_here)

    def _parse(self, line: str) -> Iterator[tuple[str, str | Undetermined]]:
        if not (labelled := _LABELLED.match(line)):
            if failed := _NOT_LAUNCHED.search(line):
                yield failed[1], Undetermined("Slurm cannot start a task on it", failed[2])
            elif not line.startswith("srun: job ") and "warning" not in line.lower():
                self.error = self.error or line.strip()
            return
        rank, text = labelled.groups()
        if text.startswith("envlock-node:"):
            self._tasks[rank] = text.partition(":")[2], ReplyParser()
        elif rank in self._tasks:
            node, parser = self._tasks[rank]
            if ended := re.fullmatch(r"envlock-exit:(\d+)", text):
                yield node, parser.ended(int(ended[1]))
            elif node in self._pending and (answer := parser.feed(text)):
                yield node, answer


@contextlib.contextmanager
def _running(argv: list[str], environ: Mapping[str, str]) -> Iterator[queue.Queue[str | None]]:
    # In a session of its own: srun takes a single Ctrl-C as a request for its status.
    process = subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environ,
        start_new_session=True,
    )
    lines: queue.Queue[str | None] = queue.Queue()
    threading.Thread(target=_read, args=[process.stdout, lines], daemon=True).start()
    try:
        yield lines
    finally:
        # On SIGTERM, srun kills its tasks and gives back the nodes that it asked for.
        process.terminate()
        try:
            process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            process.kill()


def _read(stream: IO[bytes], lines: queue.Queue[str | None]) -> None:
    with stream:
        for line in stream:
            lines.put(line.decode(errors="replace").rstrip("\r\n"))
    lines.put(None)
