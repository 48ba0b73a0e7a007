"""A run record says what one run was, beside the setup that the rest of its snapshot holds."""

from typing import Literal, NamedTuple

from envlock.model.frozen import frozen

Blame = Literal["machine", "setup", "neither", "unknown", "none"]
"""The blame is `none` for a run that succeeded."""
DELETED = "deleted"
SHELL_OFFSET = 128
"""A shell exits with this much more than the number of the signal that ended its command."""
_SIGNALS = {
    "SIGINT": "which Ctrl-C sends",
    "SIGQUIT": "which Ctrl-\\ sends",
    "SIGTERM": "a request to stop, as from `kill` or a scheduler",
    "SIGHUP": "which comes when the terminal closes",
    "SIGKILL": "which comes from a limit on memory or time, or from `kill -9`",
    "SIGUSR1": "which a scheduler can send before its time limit",
    "SIGUSR2": "which a scheduler can send before its time limit",
    "SIGSEGV": "a bad memory access in compiled code",
    "SIGBUS": "which comes when a mapped file is cut short, or /dev/shm is full",
    "SIGILL": "an instruction that the CPU refuses",
    "SIGFPE": "an integer division by zero in compiled code",
    "SIGABRT": "with which compiled code gives up after a failed check",
    "SIGPIPE": "which comes when the reader of its output has gone",
    "SIGXCPU": "which comes from the limit on processor time",
    "SIGXFSZ": "which comes from the limit on a file's size",
}


def describe_signal(signal: str) -> str:
    return f"{signal}, {_SIGNALS[signal]}" if signal in _SIGNALS else signal


class Answer(NamedTuple):
    """An answer says how a run ended, and what explains that."""

    blame: Blame
    text: str


@frozen
class Ending:
    """An ending says how the command ended."""

    status: int
    """This is the exit status as a shell gives it: 128 and its number after a signal."""
    signal: str = ""
    """This signal ended the command, as in `SIGKILL`."""
    held_back: bool = False
    """The check did not pass, so the command never started."""
    held_for: tuple[str, ...] = ()
    """These lines say why. The lock and the options that led to them are not in the record."""
    stopped_by: str = ""
    """Shortly before the end, this signal came from outside to stop the command."""
    child_signal: str = ""
    """The errors say that this signal ended one of the command's own processes."""
    lost_child: bool = False
    """They say that one of those vanished, without the signal's name."""
    memory_kills: int = 0
    """During the run, the kernel killed this many processes of its group for want of memory."""
    memory_limit: int | None = None
    """The group reached this limit, in bytes. With none, it was the machine's that ran out."""
    missing_module: str = ""
    missing_where: str = ""
    """The command died because this line could not import that module."""
    errors: tuple[str, ...] = ()
    """These are the last lines of a failed command's errors, with secrets masked."""
    probed_again: bool = False
    """The rest of the snapshot was taken after the end, and not before the launch."""
    gpus_gone: int = 0
    """This many of the GPUs that the job had at the launch are no longer its own."""
    ecc_errors: int = 0
    """The job's GPUs counted this many uncorrected ECC errors between the launch and the end."""
    changes: tuple[str, ...] = ()
    """Each of these says how the setup changed between the launch and the end."""


@frozen
class RunRecord:
    """A field is None where the recorder did not know it, which is never a difference."""

    recorder: str = "envlock"
    """The recorder is `envlock`, `wandb` or `mlflow`."""
    command: tuple[str, ...] | None = None
    """Secrets in the command are masked. Other recorders give the script and its arguments."""
    commit: str | None = None
    modified: dict[str, str] | None = None
    """Each file that differs from the commit, by its path from the repository's root, has the
    SHA-256 of its content, or `deleted`."""
    started: str | None = None
    """Times are in UTC, as in `2026-03-01T22:15:04Z`."""
    ended: str | None = None
    ending: Ending | None = None
    ignored: tuple[str, ...] = ()
    """The run was started with the findings of these ids ignored."""
