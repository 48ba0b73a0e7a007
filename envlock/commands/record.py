"""`envlock run --record` stays beside the command, and keeps a record of the run."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from envlock.commands.run import Checked, as_exit_status, cannot_start
from envlock.launch import Exit, launcher
from envlock.launch.ranks import path_for_rank
from envlock.model import codec
from envlock.model.errors import InputError
from envlock.model.facts.gpu import GPU_COUNT, GPU_ECC_ERRORS, GPU_UUID
from envlock.model.lock import locked_part
from envlock.model.privacy import mask_for
from envlock.model.result import FORMAT, Result
from envlock.model.run import SHELL_OFFSET, Ending, RunRecord
from envlock.model.secrets import Secrets
from envlock.model.snapshot import Snapshot
from envlock.probes.code import read_code
from envlock.probes.host.cgroups import Cgroups
from envlock.probes.listing import read_bytes
from envlock.probes.machine import Machine
from envlock.probes.optional_imports import is_optional_import
from envlock.project.command import as_it_will_run
from envlock.project.files import STDIN, is_descriptor, shown, write_atomically
from envlock.render import terminal
from envlock.render.text import as_json, plain, utc
from envlock.rules.analysis.blame import answer_for
from envlock.rules.differences import compare
from envlock.rules.judge import judge
from envlock.sources import observe

_SIGNALS = range(1, 32)


class Recorder:
    def __init__(
        self, path: str, argv: list[str], checked: Checked, say: Callable[[str], None], colour: bool
    ) -> None:
        self._path = _place(path, argv)
        self._argv, self._checked, self._say, self._colour = argv, checked, say, colour
        self._secrets = Secrets(argv, os.environ)
        self._launcher = launcher()
        self._has_written = self._has_warned = False
        commit, modified = read_code(checked.needs.entry, argv)
        mask = mask_for(checked.result.snapshot)
        self._run = RunRecord(
            command=self._secrets.mask_command(argv),
            commit=commit,
            modified=modified and {mask(path): digest for path, digest in modified.items()},
            started=_now(),
            ignored=tuple(checked.needs.matrix.ignore),
        )

    def hold_back(self, status: int, *causes: str) -> None:
        self._end(Ending(status, held_back=True, held_for=causes or self._checked.result.causes))

    def run(self, program: str) -> int:
        """Run the command, and return its exit status, or die of the signal that it died of."""
        self._save(self._as_launched())
        cgroups = Cgroups(Machine())
        before = cgroups.memory_events()
        environ = os.environ | {"ENVLOCK_RECORD": str(self._path)}
        try:
            self._launcher.start(program, self._argv, environ)
        except OSError as error:
            refusal = cannot_start(program, error)
            self.hold_back(refusal.status, refusal.message)
            raise refusal from None
        exit = self._launcher.wait()
        status = exit.code if exit.code >= 0 else SHELL_OFFSET - exit.code
        try:
            kills, limit = cgroups.memory_events().since(before)
            ending = Ending(status, _name(-exit.code), memory_kills=kills, memory_limit=limit)
            if status:
                self._explain(exit, ending)
            else:
                self._end(ending)
        except Exception as error:
            # Whatever happens here, the exit status is the command's.
            self._say(f"warning: envlock could not explain the run: {plain(repr(error))[:300]}")
        if exit.code < 0 and sys.platform != "win32":
            from envlock.launch.posix import die_of

            die_of(-exit.code)
        return as_exit_status(status)

    def _explain(self, exit: Exit, ending: Ending) -> None:
        from envlock.pastes.crash import read_crash

        crash = read_crash(exit.errors, self._secrets.mask, exited=exit.code > 0)
        if crash.outermost and is_optional_import(crash.outermost):
            crash = crash._replace(missing_module="", missing_where="")
        shells = exit.code - SHELL_OFFSET
        ending = replace(
            ending,
            stopped_by=_name(exit.request),
            child_signal=_name(shells) if shells in _SIGNALS else crash.child_signal,
            lost_child=crash.lost_child,
            missing_module=crash.missing_module,
            missing_where=crash.missing_where and shown(crash.missing_where),
            errors=crash.last_lines,
        )
        self._run = replace(self._run, ended=_now(), ending=ending)
        launched = self._checked.result.snapshot
        snapshot = replace(launched, run=self._run, error_lines=crash.error_lines)
        # The probe can hang on a broken driver, and the scheduler may not wait for it.
        self._save(result := judge(snapshot, self._checked.needs))
        if not exit.request and (again := self._probe_again(snapshot, ending)):
            self._save(result := judge(again, self._checked.needs))
        if not exit.request or (result.answer and result.answer.blame != "neither"):
            self._say(terminal.render_ending(result, colour=self._colour))

    def _probe_again(self, before: Snapshot, ending: Ending) -> Snapshot | None:
        needs = self._checked.needs
        try:
            with _interruptible(), as_it_will_run(self._argv):
                after = observe(self._checked.options, needs)
        except (InputError, KeyboardInterrupt):
            return None
        sides = (locked_part(side, needs.opencl_used(side)) for side in (before, after))
        differences = compare(*sides).differences
        ending = replace(
            ending,
            probed_again=True,
            gpus_gone=_gpus_gone(before, after),
            ecc_errors=_new_ecc_errors(before, after),
            changes=tuple(f"{d.subject} went from {d.old} to {d.new}" for d in differences),
        )
        # People edit a script while it runs, and the run had read it by then.
        return replace(
            after,
            run=replace(self._run, ending=ending),
            error_lines=before.error_lines,
            scripts=before.scripts,
            package_scans=before.package_scans,
            trials=before.trials,
        )

    def _end(self, ending: Ending) -> None:
        self._run = replace(self._run, ended=_now(), ending=ending)
        if ending.memory_kills:
            self._save(judge(self._as_launched().snapshot, self._checked.needs))
        else:
            self._save(self._as_launched())

    def _as_launched(self) -> Result:
        result = self._checked.result
        result = replace(result, snapshot=replace(result.snapshot, run=self._run))
        return replace(result, answer=answer_for(self._run, result))

    def _save(self, result: Result) -> None:
        """Write the record. A failure to do so costs a warning, and never the run."""
        document = result.to_dict(all_packages=True)
        locked = locked_part(result.snapshot, None)
        complete = {*document["snapshot"].get("complete", ()), *locked.facts.complete}
        origins = codec.encode(locked.package_sources)
        document["snapshot"] |= {"origins": origins, "complete": sorted(complete)}
        try:
            write_atomically(self._path, as_json(document))
            self._has_written = True
        except InputError as error:
            if not self._has_warned:
                self._say(plain(f"warning: the record {error.where} is not kept: {error.message}"))
            self._has_warned = True
            if not self._has_written:
                _remove(self._path)


def discard_earlier(path: str, argv: list[str]) -> None:
    """A run that gets no record must not leave an earlier one's, which would pass for its own."""
    with contextlib.suppress(InputError):
        _remove(_place(path, argv))


def _place(path: str, argv: list[str]) -> Path:
    """Give this process's file, or raise InputError where a record would destroy something."""
    fix = "name a new file, such as runs/first.json"
    if path in ("", STDIN) or path.endswith(("/", os.sep)) or os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"`{path}` cannot hold a record", where="--record", fix=fix)
    place = path_for_rank(Path(path).absolute(), os.environ, argv)
    if (head := _head(place).strip()) and FORMAT.encode() not in head:
        raise InputError(f"`{shown(place)}` exists, and is no record", where="--record", fix=fix)
    return place


def _head(path: Path) -> bytes:
    """A stream, such as /dev/stdout, is only added to."""
    return b"" if is_descriptor(path) else read_bytes(path, 64)


def _remove(path: Path) -> None:
    if FORMAT.encode() in _head(path):
        with contextlib.suppress(OSError):
            path.unlink()


def _gpus_gone(before: Snapshot, after: Snapshot) -> int:
    """Count by identity, since another GPU can take over the number of one that is gone."""
    if after.get(GPU_COUNT) is None:
        return 0
    had, has = ([gpu.get(GPU_UUID) for gpu in side.gpus] for side in (before, after))
    unmatched = sum(uuid is not None and uuid not in has for uuid in had) - has.count(None)
    return max(0, unmatched, len(had) - len(has))


def _new_ecc_errors(before: Snapshot, after: Snapshot) -> int:
    had = {gpu.get(GPU_UUID): gpu.get(GPU_ECC_ERRORS) for gpu in before.gpus if gpu.get(GPU_UUID)}
    counts = ((had.get(gpu.get(GPU_UUID)), gpu.get(GPU_ECC_ERRORS)) for gpu in after.gpus)
    return sum(max(0, new - old) for old, new in counts if old is not None and new is not None)


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Let Ctrl-C or SIGTERM end a step with KeyboardInterrupt."""
    numbers = signal.SIGINT, signal.SIGTERM
    handlers = [signal.signal(number, signal.default_int_handler) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)


def _name(number: int) -> str:
    """Name a signal, or return "" for a number that is none."""
    if number <= 0:
        return ""
    with contextlib.suppress(ValueError):
        return signal.Signals(number).name
    return f"signal {number}"


def _now() -> str:
    return utc(time.time())
