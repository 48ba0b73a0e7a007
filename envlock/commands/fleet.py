"""The caller's side of `envlock fleet` gets each node's snapshot, and judges it as it comes."""

import contextlib
import hashlib
import os
import shlex
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from envlock import sources
from envlock.commands import Reply
from envlock.commands.fleet_network import INTERRUPTED, NetworkTest
from envlock.fleet import TRANSPORTS, Transport, wire
from envlock.fleet.folder import SavedFleet, read_silence
from envlock.model.errors import InputError
from envlock.model.findings import Undetermined
from envlock.model.fleet import Fleet
from envlock.model.network import Round
from envlock.model.nodesets import expand
from envlock.model.request import Request
from envlock.model.result import EXIT_CODES
from envlock.model.snapshot import Snapshot
from envlock.model.values import all_of
from envlock.probes.context import worker_path
from envlock.project.files import read_text
from envlock.project.options import Options
from envlock.render import FLEET_RENDERERS, Style
from envlock.render.fleet import tally
from envlock.rules.fleet.comparison import FleetComparison, NodeRecord

_MAX_MEGABYTES = 10
# With -I, nothing is imported from a node's current folder; the path is this process's own.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv.pop(1).split(':'); from envlock.cli import main; main()"  # fmt: skip  # noqa: E501
_ACTIVE_ENVIRONMENT = ("VIRTUAL_ENV", "CONDA_PREFIX")


def run_fleet(options: Options, flags: Mapping[str, str], format: str, style: Style) -> Reply:
    fleet = judge_fleet(options, flags)
    text = FLEET_RENDERERS[format](fleet, style)
    return Reply(text, EXIT_CODES[fleet.verdict], summary=f"{fleet.verdict}: {tally(fleet)}")


def judge_fleet(options: Options, flags: Mapping[str, str]) -> Fleet:
    """Judge the nodes that `flags` reach, as in `{"--ssh": "", "--nodes": "gpu[1-8]"}`."""
    transport = _choose_transport(flags)
    names = expand(flags["--nodes"]) if "--nodes" in flags else None
    if not transport.remote:
        options = replace(options, source=flags[transport.flag.name])
    needs = options.needs()
    sources.refuse_idle_machine(options, needs)
    request = replace(options, repeats=True).request(needs)
    nodes, ask = transport.connect(names, flags)
    prepare = None if transport.remote else sources.preparer(options, needs)
    comparison = FleetComparison(needs)
    records: dict[str, NodeRecord] = {}
    by_digest: dict[bytes, NodeRecord] = {}
    modified: dict[str, float] = {}
    command = partial(_node_command, request, flags.get("--remote-command", transport.command))
    saved = SavedFleet(flags["--save"]) if "--save" in flags else None
    network = NetworkTest(options.timeout) if "--network" in flags else None

    def record(node: str, text: str | Undetermined, *, is_final: bool = True) -> None:
        if isinstance(text, Undetermined):
            records[node] = comparison.silent(text)
        else:
            key = hashlib.sha256(text.encode(errors="backslashreplace")).digest()
            records[node] = by_digest[key] = by_digest.get(key) or _judge(text, prepare, comparison)
        if saved and isinstance(text, str) and records[node].setup:
            snapshot = sources.parse_source(text, "")
            # After Ctrl-C, the file must not pass for a node whose network was tested.
            saved.write(node, snapshot if is_final else replace(snapshot, exchanges=[INTERRUPTED]))
        elif saved:
            saved.write(node, records[node].judged.gaps[0])

    def deliver(node: str, answer: wire.Answer) -> None:
        if isinstance(answer, Path):
            with contextlib.suppress(OSError):
                modified[node] = answer.stat().st_mtime
        text = _read_file(answer) if isinstance(answer, Path) else answer
        record(node, text, is_final=network is None)
        if network and isinstance(text, str) and records[node].setup:
            network.enter(node, text, is_rejected=records[node].judged.verdict == "rejected")
        report((f"{len(records):,} of {len(nodes):,} nodes", len(records), len(nodes)))

    with options.progress() as report:
        report((f"0 of {len(nodes):,} nodes", 0, len(nodes)))
        ask(command(None), wire.timeout(request), deliver)
        if network and (together := transport.together):
            for node, text in network.run(lambda some: together(some, flags), command, report):
                record(node, text)
        fleet = comparison.fleet(records, modified, time.time())
    return replace(fleet, scheduler=transport.scheduler)


def _choose_transport(flags: Mapping[str, str]) -> Transport:
    chosen = [transport for transport in TRANSPORTS if transport.flag.name in flags]
    if len(chosen) != 1:
        usages = [f"{t.flag.name} {t.flag.metavar or ''}".strip() for t in TRANSPORTS]
        fix = f"give one of {all_of(usages)}"
        raise InputError("`fleet` must be told how to reach the nodes", fix=fix)
    for other in TRANSPORTS:
        for flag in other.options:
            if flag.name in flags and flag not in chosen[0].options:
                message = f"{flag.name} goes only with {other.flag.name}"
                raise InputError(message, fix="leave it out")
    command = flags.get("--remote-command")
    if command is not None and not (chosen[0].remote and command.strip()):
        remote = " or ".join(transport.flag.name for transport in TRANSPORTS if transport.remote)
        fix = f"give a command with {remote}, or leave it out"
        raise InputError("there is nothing for it to start", where="--remote-command", fix=fix)
    if "--network" in flags and not chosen[0].together:
        able = " or ".join(transport.flag.name for transport in TRANSPORTS if transport.together)
        fix = "leave it out; a saved snapshot keeps the result of an earlier test"
        raise InputError(f"--network goes only with {able}", fix=fix)
    if "--save" in flags and not chosen[0].remote:
        raise InputError("these snapshots are saved already", where="--save", fix="leave it out")
    return chosen[0]


def _node_command(request: Request, remote_command: str | None, network_round: Round | None) -> str:
    # SSH does not carry the active environment over. A command of the user's own chooses its own.
    names = _ACTIVE_ENVIRONMENT if remote_command is None else ()
    encoded = wire.encode(
        request, {name: os.environ.get(name, "") for name in names}, network_round
    )
    own = shlex.join([sys.executable, "-I", "-c", _BOOTSTRAP, ":".join(worker_path())])
    return f"{(remote_command or own).strip()} fleet --answer {encoded}"


def _read_file(path: Path) -> str | Undetermined:
    # Opening a pipe would wait for ever.
    if not os.path.isfile(path):  # noqa: PTH113
        return Undetermined("its file cannot be read", "it is not a regular file")
    try:
        return read_text(path, megabytes=_MAX_MEGABYTES)
    except InputError as error:
        return Undetermined("its file cannot be read", error.message, error.fix)


def _judge(
    text: str, prepare: Callable[[Snapshot], Snapshot] | None, comparison: FleetComparison
) -> NodeRecord:
    try:
        if isinstance(found := _parse_snapshot(text), Undetermined):
            return comparison.silent(found)
        return comparison.judge(prepare(found) if prepare else found)
    except Exception as error:
        # A bug that one snapshot sets off must not cost the answers of all the others.
        fix = "run `envlock check` on it with ENVLOCK_DEBUG=1, and report what that prints"
        reason = f"{type(error).__name__}: {error}"
        return comparison.silent(Undetermined("envlock itself failed on its snapshot", reason, fix))


def _parse_snapshot(text: str) -> Snapshot | Undetermined:
    if silence := read_silence(text):
        return silence
    try:
        snapshot = sources.parse_source(text, "")
    except InputError as error:
        return Undetermined("its snapshot cannot be read", error.message + error.where, error.fix)
    if snapshot.facts.values or snapshot.gpus or snapshot.opencl or snapshot.error_lines:
        return snapshot
    first = text.strip().partition("\n")[0][:200]
    reason = f"it starts: {first}" if first else "it is empty"
    return Undetermined("its file says nothing of a machine", reason)
