"""Each thing that can be wrong at a `[[data]]` path has its claim and its fix here."""

from shlex import quote

from envlock.model.data import DataProblem, DataStore
from envlock.model.finding_kinds import DATA_UNREADABLE, DISK_FULL, FILESYSTEM_UNFIT
from envlock.model.findings import Finding, Undetermined, error_if
from envlock.rules.topics import file_topic

_AGAIN = "create, download or copy it again"
# For each cause, the claim and the usual fix.
_MESSAGES = {
    "missing": ("does not exist", "create or download it, or correct `path` in the matrix"),
    "nested": ("is not the store itself", "correct `path` in the matrix"),
    "dangling-link": ("leads to a dangling link", "mount or restore what the link names"),
    "no-permission": ("cannot be read by this user", "ask its owner for access"),
    "wrong-kind": ("is not what the matrix says", "correct `path` or `kind` in the matrix"),
    "empty": ("is empty", f"{_AGAIN}, and check that the step which does so succeeds"),
    "cut": ("is cut short", f"{_AGAIN}; a copy was interrupted, or its disk was full"),
    "incomplete": ("lacks a file", f"{_AGAIN}, with every file in its folder"),
    "damaged": ("is damaged", _AGAIN),
    "lfs-pointer": ("has a Git LFS pointer in place of data", "git lfs install && git lfs pull"),
    "web-page": (
        "has a web page in place of data",
        "download it again from a direct link, signed in if the site asks for that",
    ),
    "held": ("is held by another process", "wait for that process, or give this run its own copy"),
    "dead-mount": ("is on a dead mount", "have the file system mounted again"),
    "io-error": ("cannot be read", "check the disk or the file server (`dmesg` may say more)"),
    "refused": ("is on a file system that refuses what the run does", ""),
    "read-only": ("is on a read-only mount", ""),
    "read-only-leveldb": ("is read-only", "copy it to a folder that the run can write to"),
    "no-space": ("has no space left", "free some space or quota there, or "),
    "no-inodes": ("has no inodes left", "remove files that are no longer needed there, or "),
}
_OF_THE_PLACE = ("refused", "read-only", "no-space", "no-inodes")


def finding_for(problem: DataProblem, store: DataStore) -> Finding:
    cause, writes = problem.cause, store.access == "write"
    claim, fix = _MESSAGES[cause]
    if cause in ("no-space", "no-inodes"):
        kind = DISK_FULL
    elif cause in ("refused", "read-only", "read-only-leveldb") or (writes and cause != "held"):
        kind = FILESYSTEM_UNFIT
    else:
        kind = DATA_UNREADABLE
    if writes and cause in ("no-permission", "io-error", "missing"):
        claim = "cannot be written"
    elif store.kind == "directory" and not problem.certain:
        claim = "holds files that cannot be read"
    of_the_place = cause in (*_OF_THE_PLACE, "dead-mount", "io-error")
    return kind.finding(
        error_if(problem.certain),
        f"{store.path} {claim}",
        about=file_topic(store.path),
        evidence=[problem.detail, *(place_of(store) if of_the_place else ())],
        fix=_exact_fix(problem, store) or fix,
        fault="machine" if cause in ("dead-mount", "io-error") else None,
        variant=cause,
    )


def gap_for(problem: DataProblem, store: DataStore) -> Undetermined | None:
    """Return what a problem leaves undetermined, if it proves no fault."""
    summary = f"{store.path} could not be checked"
    if problem.cause == "timeout":
        reason = "; ".join([f"time ran out while {problem.detail}", *place_of(store)])
        fix = "raise `--timeout`; if it stops at the same step, the file system is not answering"
        return Undetermined(summary, reason, fix)
    if problem.cause == "unsupported":
        other = 'set kind = "directory" or "file", to check only its bytes'
        return Undetermined(
            summary, problem.detail, "remove `min_entries`" if problem.subject else other
        )
    return Undetermined(summary, problem.detail) if problem.cause == "unknown" else None


def place_of(store: DataStore) -> list[str]:
    return [f"the file system at {store.mount} is {store.filesystem}"] if store.filesystem else []


def relocation_fix(store: DataStore) -> str:
    move = "write to" if store.access == "write" else "copy it to"
    if store.alternative:
        return f"{move} a folder in {store.alternative}, which passed the same test"
    return f"{move} a folder on another, local disk"


def _exact_fix(problem: DataProblem, store: DataStore) -> str:
    """Return a fix that names the path, process or value to act on, or "" if there is none."""
    cause, subject = problem.cause, problem.subject
    if cause in _OF_THE_PLACE:
        return _MESSAGES[cause][1] + relocation_fix(store)
    if cause == "dead-mount" and store.access == "write":
        return f"{_MESSAGES[cause][1]}, or {relocation_fix(store)}"
    if not subject:
        return ""
    if cause == "no-permission" and store.access == "write":
        return f"write to a folder of your own, or ask the owner of {subject} for access"
    inner = f"{store.path.rstrip('/')}/{subject}"
    fixes = {
        "no-permission": f"have its owner run `chmod a+rX {quote(subject)}`",
        "wrong-kind": f'set kind = "{subject}" if the run expects that; else correct `path`',
        "held": f"wait for it to end (`ps -fp {quote(subject)}`), or give this run its own copy",
        "nested": f"move its files up, or set `path` to {inner}",
    }
    return fixes.get(cause, "")
