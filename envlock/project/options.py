"""The options that every command shares are checked here, and joined with the project's files."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import cast

from envlock.model.constraints import parse_expression
from envlock.model.errors import InputError, one_of
from envlock.model.finding_kinds import find_kind
from envlock.model.frozen import frozen
from envlock.model.lock import Lock, check_machine_name, select_machine
from envlock.model.matrix import REPORTER_FILE, Matrix
from envlock.model.needs import Needs
from envlock.model.projects import Project
from envlock.model.request import DEFAULT_TIMEOUTS, Depth, DeviceChoice, Request
from envlock.model.script import Entry
from envlock.project.discovery import load_matrix
from envlock.project.environments import find_projects
from envlock.project.files import LOCK_FILE, shown
from envlock.project.lock import load_machines, parse_level

PathName = str | os.PathLike[str]
Words = str | Iterable[str] | None
ReportProgress = Callable[[tuple[str, int, int]], None]
"""The function takes what is being done, how much is done, and the total (0 if unknown)."""
SKIPPABLE = ("gpu", "data")
_MAX_TIMEOUT = 7 * 24 * 3600


def _no_progress() -> AbstractContextManager[ReportProgress]:
    return nullcontext(lambda _: None)


@frozen
class Options:
    matrix: PathName | None = None
    require: Words = None
    lock: PathName | None = None
    no_lock: bool = False
    machine: str | None = None
    match: str | None = None
    strict: bool = False
    ignore: Words = None
    skip: Words = None
    source: PathName | None = None
    python: PathName | None = None
    device: str | None = None
    depth: str = "kernels"
    timeout: float | None = None
    script: PathName | None = None
    command: Entry | None = None
    """The command of `run` starts here. It is empty for one that is not understood."""
    project: Project | None = None
    """That command goes through this project's manager."""
    repeats: bool = False
    """The snapshot will be compared later, so its fingerprints are taken twice."""
    is_bare: bool = False
    """envlock has none of its compiled libraries, as in the reporter."""
    may_fork: bool = False
    """The process is envlock's own, so a fork of it holds nothing of a caller's."""
    progress: Callable[[], AbstractContextManager[ReportProgress]] = _no_progress

    def __post_init__(self) -> None:
        for name in ("matrix", "lock", "source", "python", "script"):
            if not isinstance(getattr(self, name), str | os.PathLike | None):
                fix = "give a path" + (", or no_lock=True" if name == "lock" else "")
                raise InputError(f"`{name}` cannot be {getattr(self, name)!r}", fix=fix)
        try:
            if self.machine is not None:
                check_machine_name(self.machine)
        except ValueError as error:
            fix = "use up to 63 ASCII letters, digits, `-`, `_` and `.`, from a letter or digit on"
            raise InputError(str(error), where="--machine", fix=fix) from None
        if self.source is not None and self.python is not None:
            fix = "to judge a local build against that machine, name its files in `[[binary]]`"
            raise InputError("--python is for this machine, and --from for another", fix=fix)

    def needs(self) -> Needs:
        matrix = load_matrix(self.matrix)
        if not matrix.reporter and os.path.isfile(matrix.root / REPORTER_FILE):  # noqa: PTH113
            matrix = replace(matrix, reporter=REPORTER_FILE)
        locks = self._locks(matrix)
        required = tuple(parse_expression(expression) for expression in _listed(self.require))
        ignored = {find_kind(id, where="--ignore").id: "" for id in _split(self.ignore)}
        return Needs(
            matrix=replace(
                matrix, require=matrix.require + required, ignore={**ignored, **matrix.ignore}
            ),
            lock=locks[0] if len(locks) == 1 else None,
            machines=locks if len(locks) > 1 else (),
            lock_left_out=not locks and os.path.lexists(matrix.root / LOCK_FILE),
            device=DeviceChoice() if self.device is None else DeviceChoice.parse(str(self.device)),
            depth=cast(Depth, one_of(self.depth, DEFAULT_TIMEOUTS, "--depth")),
            skip=frozenset(one_of(subject, SKIPPABLE, "--skip") for subject in _split(self.skip)),
            strict=self.strict,
            entry=self._entry(matrix),
            has_command=self.command is not None,
        )

    def request(self, needs: Needs) -> Request:
        timeout = DEFAULT_TIMEOUTS[needs.depth] if self.timeout is None else self.timeout
        if not (isinstance(timeout, int | float) and 0 < timeout <= _MAX_TIMEOUT):
            fix = "give a number of seconds above 0, and no more than a week"
            raise InputError(f"`{timeout}` is not a time limit", where="--timeout", fix=fix)
        python = None if self.python is None else os.fspath(self.python)
        matrix = needs.matrix
        return Request(
            depth=needs.depth,
            timeout=timeout,
            python=python,
            device=needs.device,
            skip=needs.skip,
            root=matrix.root,
            facts=matrix.fact_names(),
            binaries=matrix.binaries,
            data=matrix.data,
            uses_opencl=needs.uses_opencl,
            entry=needs.entry,
            projects=(self.project,) if self.project else find_projects(matrix.root, python),
            is_bare=self.is_bare,
            repeats=self.repeats,
        )

    def _entry(self, matrix: Matrix) -> Entry | None:
        command = self.command or Entry()
        if self.script is not None:
            path, where = Path(self.script), "--script"
        elif command.path or command.module or command.code:
            return command
        elif matrix.script:
            path, where = matrix.root / matrix.script, f"{matrix.name}, `script`"
        else:
            return None
        # Another machine's report can be judged where the script does not lie.
        if self.source is None and not os.path.exists(path):  # noqa: PTH110
            start = "current" if self.script is not None else "matrix's"
            fix = f"check the path, which starts from the {start} folder"
            raise InputError(f"the script `{shown(path)}` does not exist", where=where, fix=fix)
        return replace(
            command, path=str(path.absolute()), module="", code="", folder=Path.cwd(), is_named=True
        )

    def _locks(self, matrix: Matrix) -> tuple[Lock, ...]:
        """Return the machines of the lock that applies, or only the one that is named."""
        match = None if self.match is None else parse_level(self.match, where="--match")
        if self.no_lock and self.lock is not None:
            raise InputError("--lock and --no-lock contradict each other", fix="give one of them")
        beside = matrix.root / LOCK_FILE
        if self.lock is not None:
            locks = load_machines(os.fspath(self.lock))
        elif not self.no_lock and self.source is None and os.path.lexists(beside):
            locks = load_machines(beside)
        else:
            return ()
        # Beside a lock without names, `machine` can still choose among those of `source`.
        if self.machine is not None and (locks[0].machine or self.source is None):
            locks = (select_machine(locks, self.machine),)
        return tuple(lock if match is None else replace(lock, match=match) for lock in locks)


def _listed(words: Words) -> list[str]:
    return [words] if isinstance(words, str) else [str(word) for word in words or ()]


def _split(words: Words) -> list[str]:
    return [word for phrase in _listed(words) for word in phrase.replace(",", " ").split()]
