"""A node's side of `envlock fleet` probes the node, and judges nothing."""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import threading

from envlock.fleet import wire
from envlock.model import codec
from envlock.probes.collect import collect
from envlock.probes.threads import start_thread


def answer(encoded_request: str) -> list[str]:
    request, environ, network_round = wire.decode(encoded_request)
    with contextlib.suppress(OSError):
        start_thread(_stop_without_caller)
    os.environ.update(environ)
    # Relative entries in search paths must mean the same, wherever a login has put this process.
    try:
        os.chdir(request.root)
    except OSError:
        os.chdir(request.root.anchor)
    if network_round:
        from envlock.probes.network import take_side

        side = take_side(request, network_round, socket.gethostname())
        return wire.answer_lines(json.dumps(codec.encode(side)))
    snapshot = collect(request)
    if snapshot.project:
        from envlock.sources import with_manager

        snapshot = with_manager(snapshot, request)
    return wire.answer_lines(json.dumps(snapshot.to_dict()))


def _stop_without_caller() -> None:
    """SSH sends no signal when its client is gone. It only closes the command's output."""
    if sys.platform == "linux":
        output = select.poll()
        output.register(1, select.POLLERR | select.POLLHUP)
        output.poll()
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
