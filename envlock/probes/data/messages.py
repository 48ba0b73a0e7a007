"""What a data worker tells the parent."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from typing import Any, NamedTuple

from envlock.model.data import Cause, DataProblem
from envlock.probes.channel import WorkerStep
from envlock.probes.context import Progress

SCRATCH_PREFIX = ".envlock-scratch-"

_CAUSES: dict[str, Cause] = {
    "ENOENT": "missing",
    "ENOTDIR": "missing",
    "ENAMETOOLONG": "missing",
    "ELOOP": "dangling-link",
    "EACCES": "no-permission",
    "EPERM": "no-permission",
    "EROFS": "read-only",
    "ENOSPC": "no-space",
    "EDQUOT": "no-space",
    "ENOTCONN": "dead-mount",
    "ECONNABORTED": "dead-mount",
    "ESTALE": "dead-mount",
    "EHOSTDOWN": "dead-mount",
    # These are limits that envlock's own process has met.
    "ENOMEM": "unknown",
    "EMFILE": "unknown",
}


class Scratch(NamedTuple):
    """The folder that the worker is about to make, or None once it is gone."""

    path: str | None


class Revision(NamedTuple):
    """The commit of an LMDB that the worker is about to read."""

    number: int


Messages = Iterator[dict[str, Any] | DataProblem | Scratch | Revision | WorkerStep | Progress]
"""A dict holds fields of the `DataStore`."""


class DataError(Exception):
    """A problem that ends the check_path."""

    def __init__(self, cause: Cause, detail: str, subject: object = "") -> None:
        super().__init__(detail)
        self.problem = DataProblem(cause, detail, str(subject))

    @staticmethod
    def of(error: OSError, doing: str, subject: object, otherwise: Cause = "io-error") -> DataError:
        code = errno.errorcode.get(error.errno or 0, "")
        reason = f"{error.strerror} ({code})" if code else str(error)
        return DataError(_CAUSES.get(code, otherwise), f"{doing} failed: {reason}", subject)
