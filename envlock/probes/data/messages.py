"""A data worker sends these messages to the parent."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from typing import Any, NamedTuple

from envlock.model.data import DataCause, DataProblem
from envlock.probes.channel import WorkerStep
from envlock.probes.context import Progress

SCRATCH_PREFIX = ".envlock-scratch-"

_CAUSES: dict[str, DataCause] = {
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
    """The worker is about to make a folder at this path, or with None has removed it."""

    path: str | None


class Revision(NamedTuple):
    """The worker is about to read this commit of an LMDB."""

    number: int


class JobDone:
    """The worker has ended one job, and waits for the next."""


Messages = Iterator[dict[str, Any] | DataProblem | Scratch | Revision | WorkerStep | Progress]
"""A dict among the messages holds fields of the `DataStore`."""


class DataError(Exception):
    """A data error carries a problem that ends the check of a path."""

    def __init__(self, cause: DataCause, detail: str, subject: object = "") -> None:
        super().__init__(detail)
        self.problem = DataProblem(cause, detail, str(subject))

    @staticmethod
    def of(
        error: OSError, doing: str, subject: object, otherwise: DataCause = "io-error"
    ) -> DataError:
        code = errno.errorcode.get(error.errno or 0, "")
        reason = f"{error.strerror} ({code})" if code else str(error)
        return DataError(_CAUSES.get(code, otherwise), f"{doing} failed: {reason}", subject)
