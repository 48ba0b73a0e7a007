"""The caller's side of `envlock fleet`: get each node's snapshot, and judge it as it comes."""

from __future__ import annotations

import hashlib
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from envlock.api import parse_source
from envlock.cli.progress import progress_line
from envlock.fleet.folder import files_by_node
from envlock.fleet.wire import Deliver, Order
from envlock.model.errors import InputError
from envlock.model.findings import Undetermined
from envlock.model.fleet import Fleet
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.probes.binaries import read_local
from envlock.probes.context import worker_path
from envlock.project.files import read_text
from envlock.project.options import Options
from envlock.rules.fleet.comparison import FleetComparison, NodeRecord
from envlock.rules.narrowing import narrowed

_MEGABYTES = 10
# With -I, nothing is imported from a node's current folder; the path is this process's own.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv.pop(1).split(':'); from envlock.cli import main; main()"  # fmt: skip  # noqa: E501
_ACTIVE_ENVIRONMENT = ("VIRTUAL_ENV", "CONDA_PREFIX")


def through_ssh(options: Options, nodes: Sequence[str], remote_command: str | None) -> Fleet:
    from envlock.fleet import ssh

    needs = options.needs()
    command, timeout = _node_command(options, needs, remote_command)
    return _survey(needs, len(nodes), partial(ssh.ask, nodes, command, timeout))


def through_slurm(
    options: Options, nodes: Sequence[str] | None, remote_command: str | None, srun_options: str
) -> Fleet:
    from envlock.fleet.slurm import Slurm

    needs = options.needs()
    command, timeout = _node_command(options, needs, remote_command)
    try:
        words = shlex.split(srun_options)
    except ValueError as error:
        fix = "write them as in a shell"
        raise InputError(str(error).lower(), where="--srun-options", fix=fix) from None
    slurm = Slurm(nodes, words)
    return _survey(needs, len(slurm.nodes), partial(slurm.ask, command, timeout))


def from_folder(options: Options, folder: str, nodes: Sequence[str] | None) -> Fleet:
    needs = options.needs()
    files = files_by_node(folder)
    wanted = nodes or sorted(files)
    local = read_local(options.request(needs)) if needs.matrix.binaries else []

    def as_saved(snapshot: Snapshot) -> Snapshot:
        snapshot = narrowed(snapshot, needs)
        if not any(binary.pattern for binary in snapshot.binaries):
            snapshot.binaries += local
        return snapshot

    def read_all(deliver: Deliver) -> None:
        for node in wanted:
            deliver(node, _text_of(files.get(node)))

    return _survey(needs, len(wanted), read_all, as_saved)


def _node_command(options: Options, needs: Needs, remote_command: str | None) -> tuple[str, float]:
    """The shell command for a node, and the seconds to wait for it."""
    # SSH does not carry the active environment over. A command of the user's own chooses its own.
    names = _ACTIVE_ENVIRONMENT if remote_command is None else ()
    order = Order.of(options.request(needs), {name: os.environ.get(name, "") for name in names})
    own = shlex.join([sys.executable, "-I", "-c", _BOOTSTRAP, ":".join(worker_path())])
    return f"{(remote_command or own).strip()} fleet --answer {order.word()}", order.reply_timeout


def _text_of(path: Path | None) -> str | Undetermined:
    if path is None:
        return Undetermined("the folder has no file for it")
    # Opening a pipe would wait for ever.
    if not os.path.isfile(path):  # noqa: PTH113
        return Undetermined("its file cannot be read", "it is not a regular file")
    try:
        return read_text(path, megabytes=_MEGABYTES)
    except InputError as error:
        return Undetermined("its file cannot be read", error.message, error.fix)


def _survey(
    needs: Needs,
    total: int,
    ask: Callable[[Deliver], None],
    adjust: Callable[[Snapshot], Snapshot] = lambda snapshot: snapshot,
) -> Fleet:
    comparison = FleetComparison(needs)
    entries: dict[str, NodeRecord] = {}
    by_text: dict[bytes, NodeRecord] = {}

    def judge(text: str) -> NodeRecord:
        try:
            found = _snapshot_in(text)
            return (
                comparison.silent(found)
                if isinstance(found, Undetermined)
                else comparison.judge(adjust(found))
            )
        except Exception as error:
            # A bug that one snapshot sets off must not cost the answers of all the others.
            fix = "run `envlock check` on it with ENVLOCK_DEBUG=1, and report what that prints"
            reason = f"{type(error).__name__}: {error}"
            return comparison.silent(
                Undetermined("envlock itself failed on its snapshot", reason, fix)
            )

    def deliver(node: str, answer: str | Undetermined) -> None:
        if isinstance(answer, Undetermined):
            entries[node] = comparison.silent(answer)
        else:
            key = hashlib.sha256(answer.encode(errors="backslashreplace")).digest()
            entries[node] = by_text[key] = by_text.get(key) or judge(answer)
        report((f"{len(entries):,} of {total:,} nodes", len(entries), total))

    with progress_line() as report:
        report((f"0 of {total:,} nodes", 0, total))
        ask(deliver)
        return comparison.fleet(entries)


def _snapshot_in(text: str) -> Snapshot | Undetermined:
    try:
        snapshot = parse_source(text, "")
    except InputError as error:
        return Undetermined("its snapshot cannot be read", error.message + error.where, error.fix)
    if snapshot.facts.values or snapshot.gpus or snapshot.opencl or snapshot.error_lines:
        return snapshot
    first = text.strip().partition("\n")[0][:200]
    return Undetermined(
        "its file says nothing of a machine", f"it starts: {first}" if first else "it is empty"
    )
