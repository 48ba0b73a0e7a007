"""These records say what was found at each `[[data]]` path."""

from typing import Literal

from envlock.model.frozen import frozen

DataCause = Literal[
    "missing",
    "nested",
    "dangling-link",
    "no-permission",
    "wrong-kind",
    "empty",
    "cut",
    "incomplete",
    "damaged",
    "lfs-pointer",
    "web-page",
    "held",
    "dead-mount",
    "io-error",
    "refused",
    "read-only",
    "read-only-leveldb",
    "no-space",
    "no-inodes",
    "timeout",
    "unsupported",
    "unknown",
]
"""`refused` is a step that the file system would not do. The last three prove no fault."""


@frozen
class DataProblem:
    cause: DataCause
    detail: str
    subject: str = ""
    """A fix acts on the subject: a path, a process id, or the kind that was seen."""
    certain: bool = True
    """A problem is not certain if the run may never meet it."""


@frozen
class DataStore:
    path: str
    """The path is spelled as in the matrix."""
    access: str = "read"
    kind: str = ""
    fingerprint: str = ""
    """A sound input has the same fingerprint at every depth, after a copy and after a
    compaction."""
    full_fingerprint: str = ""
    """The full fingerprint covers every record, where all were read."""
    location: str = ""
    """The location is the absolute path. Locks leave it out."""
    entries: int | None = None
    """Records, files or lines are counted no further than the matrix needs."""
    counted_all: bool = False
    sha256: str = ""
    """The checksum is taken only where the matrix states one."""
    filesystem: str = ""
    mount: str = ""
    free: int | None = None
    free_inodes: int | None = None
    steps: tuple[str, ...] = ()
    """These steps of the write test worked."""
    problems: tuple[DataProblem, ...] = ()
    alternative: str = ""
    """This local folder passed the test that the store's place failed."""
    wide_fingerprint: str = ""
    """A folder too large for `fingerprint` to list whole has this one, from a longer listing."""
