"""Each command is a plain function in a module of its own, and `cli` prints what it returns."""

from collections.abc import Sequence
from typing import NamedTuple

from envlock.model.errors import InputError


class Reply(NamedTuple):
    text: str | None = None
    """The text goes to standard output, or to the file that `-o` names."""
    status: int = 0
    before: Sequence[str] = ()
    """The messages in `before` and `after` go to standard error, on that side of the text."""
    after: Sequence[str] = ()
    summary: str = ""
    """The summary is shown in place of a text that goes to a file."""
    file: tuple[str, str | bytes] | None = None
    """A path and its content are written first. The path `-` prints the content, not the text."""


class StartError(InputError):
    """A program cannot be started, and `status` is what a shell would exit with."""

    def __init__(self, status: int, message: str, fix: str) -> None:
        super().__init__(message, fix=fix)
        self.status = status
