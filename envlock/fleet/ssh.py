"""The SSH transport reaches nodes with ClusterShell."""

import re
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from envlock.about import install_beside
from envlock.fleet.wire import Connection, Deliver, ReplyParser, timed_out
from envlock.model.errors import InputError
from envlock.model.findings import Undetermined
from envlock.model.programs import which

_SSH_FAILED = 255
_FILES_EACH, _OTHER_FILES = 3, 64


def connect(nodes: Sequence[str] | None, *, together: bool = False) -> Connection:
    if not nodes:
        raise InputError("--ssh needs the nodes' names", fix="add --nodes 'gpu[001-016]'")
    return nodes, partial(_ask, nodes, together)


def _ask(
    nodes: Sequence[str], together: bool, command: str, timeout: float, deliver: Deliver
) -> None:
    try:
        from ClusterShell.Event import EventHandler
        from ClusterShell.NodeSet import NodeSet
        from ClusterShell.Task import task_self, task_terminate
    except ImportError:
        fix = f"install it beside envlock: {install_beside('ClusterShell')}"
        raise InputError("ClusterShell is not installed", where="--ssh", fix=fix) from None
    if not which("ssh"):
        raise InputError("`ssh` is not on PATH", where="--ssh", fix="install OpenSSH's client")
    waiting = {node: ReplyParser() for node in nodes}

    def finish(worker: Any, node: str, answer: str | Undetermined) -> None:
        del waiting[node]
        deliver(node, answer)
        # What a login script leaves running keeps its connection open.
        # The task's own `abort` raises, and that would take the place of a Ctrl-C.
        if not waiting:
            worker.abort()

    class Handler(EventHandler):  # type: ignore[misc]
        def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
            if node in waiting and (answer := waiting[node].feed(msg.decode(errors="replace"))):
                finish(worker, node, answer)

        def ev_hup(self, worker: Any, node: str, rc: int) -> None:
            if node in waiting:
                finish(worker, node, _why_silent(waiting[node], rc))

    task = task_self()
    try:
        if together:
            _allow_files(_FILES_EACH * len(nodes) + _OTHER_FILES)
            task.set_info("fanout", len(nodes))
        for stream in ("stdout", "stderr"):
            task.set_default(f"{stream}_msgtree", False)
        # With stderr apart, what it carries cannot land in the middle of an answer's line.
        settings = {"timeout": timeout, "stderr": True, "stdin": False, "tree": False}
        task.run(command, nodes=NodeSet.fromlist(nodes), handler=Handler(), **settings)
    finally:
        task_terminate()
    for node in waiting:
        deliver(node, timed_out(timeout))


def _allow_files(count: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= hard < count:
            message = f"reaching every node at once needs {count:,} open files, and {hard:,} may be"
            raise InputError(message, where="--ssh", fix="raise `ulimit -Hn`, or name fewer nodes")
        if 0 <= soft < count:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))


def _why_silent(parser: ReplyParser, status: int) -> Undetermined:
    if status != _SSH_FAILED:
        return parser.ended(status)
    fix = "check that `ssh` reaches it without asking for a password or about its key"
    reason = re.sub(r"^\S+@(?=\S+: )", "<user>@", parser.stderr_tail)
    return Undetermined("SSH cannot reach it", reason, fix)
