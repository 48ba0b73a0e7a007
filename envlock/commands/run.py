"""`envlock run` checks the machine, and then becomes the user's command."""

import os
import signal
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from envlock.api import examine, warn_only
from envlock.commands import Reply, StartError
from envlock.model.errors import InputError
from envlock.model.needs import Needs
from envlock.model.programs import which
from envlock.model.result import EXIT_CODES, Result
from envlock.model.script import Entry
from envlock.project.command import Command, as_it_will_run, is_python
from envlock.project.options import Options
from envlock.render import RESULT_RENDERERS, Style, terminal

if TYPE_CHECKING:
    from envlock.commands.record import Recorder

HELD_BACK, CANNOT_RUN, NOT_FOUND = 125, 126, 127
_ON_WINDOWS = "put its interpreter before it, as in `python train.py`"


def find_program(name: str) -> str:
    if program := which(name):
        return program
    # Only Windows looks for a bare name in the current folder.
    if (Path(name).name == name and sys.platform != "win32") or not os.path.lexists(name):
        fix = "check its spelling, or give its path"
        raise StartError(NOT_FOUND, f"command not found: {name}", fix)
    if Path(name).is_symlink() and not os.access(name, os.F_OK):
        fix = "restore what it leads to; for a Python, `envlock check --python` says how"
        raise StartError(CANNOT_RUN, f"`{name}` is a link to a file that is gone", fix)
    fix = _ON_WINDOWS if sys.platform == "win32" else "use `chmod +x`, or an interpreter"
    raise StartError(CANNOT_RUN, f"`{name}` is not executable", fix)


class Checked(NamedTuple):
    """These options and needs gave the result, and can check the same things again."""

    result: Result
    options: Options
    needs: Needs

    def reply(self, format: str | None, colour: bool) -> Reply:
        """With a `format`, the result is also the text."""
        text = RESULT_RENDERERS[format](self.result, Style()) if format else None
        shown = terminal.render(self.result, colour=colour)
        return Reply(text, EXIT_CODES[self.result.verdict], before=[shown])

    def recorder(
        self, path: str, argv: list[str], say: Callable[[str], None], colour: bool
    ) -> "Recorder":
        from envlock.commands.record import Recorder

        return Recorder(path, argv, self, say, colour)


def check_for(argv: list[str], options: Options) -> Checked:
    """Check the machine for a command whose program has been found."""
    with as_it_will_run(argv) as (program, command):
        return _check_command(program, command, options)


def _check_command(program: str, command: Command, options: Options) -> Checked:
    python, entry, project = command
    found = options if options.python else replace(options, python=python, project=project)
    try:
        return _check(replace(found, command=entry or Entry()))
    except InputError as error:
        # A `#!` line may name a Python that envlock cannot ask, such as Python 2.
        if error.where != "--python" or options.python or is_python(program):
            raise
        return _check(replace(options, command=Entry()))


def _check(options: Options) -> Checked:
    needs = options.needs()
    return Checked(examine(options, needs), options, needs)


def go_unrecorded(record: str | None, argv: list[str]) -> None:
    if record is not None:
        from envlock.commands.record import discard_earlier

        discard_earlier(record, argv)


def hold_back(name: str) -> Reply:
    """Stop a command whose check did not pass, unless ENVLOCK_WARN_ONLY is set."""
    if warn_only():
        return Reply(after=[f"ENVLOCK_WARN_ONLY is set, so {name} is started anyway"])
    message = f"{name} is not started; ENVLOCK_WARN_ONLY=1 would start it anyway"
    return Reply(status=HELD_BACK, after=[message])


def start(program: str, argv: list[str]) -> NoReturn:
    try:
        if sys.platform == "win32":
            import subprocess

            # The console sends Ctrl-C to the command too, and it decides what that means.
            signal.signal(signal.SIGINT, lambda *_: None)
            sys.exit(as_exit_status(subprocess.call([program, *argv[1:]])))
        else:
            # Python ignores these, and a new program would inherit that.
            for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored, signal.SIG_DFL)
            os.execv(program, argv)
    except OSError as error:
        raise cannot_start(program, error) from None


def as_exit_status(status: int) -> int:
    """Python on Windows takes a status of 32 bits only as a signed number."""
    return status - 2**32 if status >= 2**31 else status


def cannot_start(program: str, error: OSError) -> StartError:
    fix = _ON_WINDOWS if sys.platform == "win32" else "check its #! line"
    return StartError(CANNOT_RUN, f"cannot start {program}: {error.strerror}", fix)
