"""The channel carries a worker's records to the parent.

Records travel as marked lines on a copy of standard output that only this module holds, so
nothing that a driver or a start-up hook prints can pass for one.
"""

import binascii
import gc
import importlib
import os
import pickle
import sys
from typing import Any, NamedTuple, NoReturn

MARK = b"envlock-record:"
STARTING = "starting"
"""A worker is at this step until it announces another."""
OWN_EXIT = 213
"""A worker exits with this status, which tells its own end from a driver's call of `exit`."""
PROCESS_NAME = "envlock-worker"
"""On Linux another envlock knows a worker by this name, since a fork keeps its command line."""
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15


class WorkerStep(NamedTuple):
    """A worker yields a step before each thing that could crash or hang."""

    name: str


class Ended(NamedTuple):
    error: str | None = None


def pack(record: object) -> bytes:
    return b"\n" + MARK + binascii.b2a_base64(pickle.dumps(record))


def unpack(line: bytes) -> Any:
    return pickle.loads(binascii.a2b_base64(line[len(MARK) :]))


def receive() -> Any:
    """Wait for the parent's next `Worker.send`."""
    for line in sys.stdin.buffer:
        if line.startswith(MARK):
            return unpack(line)
    os._exit(1)


def serve() -> NoReturn:
    """Run the generator that the parent names, and send what it yields."""
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    die_with_parent()
    _name_process()
    # A worker is short-lived, and frequent collections would only slow its imports.
    gc.set_threshold(100_000)
    ended = Ended()
    try:
        target, arguments = receive()
        module, _, function = target.partition(":")
        for record in getattr(importlib.import_module(module), function)(*arguments):
            channel.write(pack(record))
            channel.flush()
    except Exception as error:
        ended = Ended(describe_error(error))
    channel.write(pack(ended))
    channel.flush()
    # A driver's exit handlers can hang or crash, and the system frees all that it holds.
    os._exit(OWN_EXIT)


def describe_error(error: Exception) -> str:
    """Describe an error by its last line, since numpy's import error is a page of advice."""
    lines = str(error).strip().splitlines()
    return ": ".join([type(error).__name__, *(line[:300] for line in lines[-1:])])


def die_with_parent() -> None:
    if sys.platform == "linux":
        import ctypes
        import resource
        import signal

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _name_process() -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_NAME, PROCESS_NAME.encode())
