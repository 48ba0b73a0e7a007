"""Jobs run in threads, under a deadline and under tight limits too."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterable

from envlock.model.facts.host import TIGHT_MEMORY_LIMIT

_M_ARENA_MAX = -8


def start_thread(target: Callable[..., object], *arguments: object) -> threading.Thread:
    """Start a thread. Where a limit leaves no room, raise OSError as a process would."""
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        raise OSError("no thread can start, under the limits that `ulimit -a` shows") from None
    return thread


def economize_on_threads() -> None:
    """Under a tight limit on memory, keep envlock's own threads from using it up.

    Each would otherwise reserve 8 MiB for its stack and 64 MiB for glibc's heap.
    """
    if sys.platform == "linux":
        import resource

        kinds = resource.RLIMIT_AS, resource.RLIMIT_DATA
        if any(0 <= resource.getrlimit(kind)[0] < TIGHT_MEMORY_LIMIT for kind in kinds):
            import ctypes

            threading.stack_size(2**19)
            with contextlib.suppress(AttributeError):  # musl has no mallopt.
                ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def in_parallel(jobs: Iterable[Callable[[], object]], deadline: float | None) -> list[bool]:
    """Run jobs at once, and say which ended by the deadline. Raise the first job's error."""
    errors: list[Exception] = []

    def guarded(job: Callable[[], object]) -> None:
        try:
            job()
        except Exception as error:
            errors.append(error)

    threads = []
    for job in jobs:
        try:
            threads.append(start_thread(guarded, job))
        except OSError:
            # Under a tight limit the job runs here, and meets that limit where it can report it.
            guarded(job)
            threads.append(threading.Thread())
    for thread in threads:
        if thread.is_alive():
            thread.join(None if deadline is None else max(0, deadline - time.monotonic()))
    if errors:
        raise errors[0]
    return [not thread.is_alive() for thread in threads]
