"""A git checkout's commit and changes are learned without its code or its configuration.

A repository's configuration can name programs that `git status` runs: a file-system monitor,
filters and hooks. So the commit is read from files, and git compares the checkout inside an empty
repository of envlock's own, which borrows only the index and the objects.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

from envlock.model.installs import UNKNOWN_CHANGES
from envlock.probes.context import ProbeContext
from envlock.probes.listing import exists, read_bytes, read_head

_COMMIT = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_SHA1_LENGTH = 40
_MAX_PACKED_LENGTH = 16 * 2**20
_MAX_HASHED_SIZE = 2**20
_MAX_HASHED_FILES = 200
_SECONDS = 10
"""All checkouts share this time, since a large one on a slow file system can take minutes."""
_SETTINGS = "[core]\nrepositoryformatversion = {}\nfileMode = false\nautocrlf = input\n"
_SHA256 = "[extensions]\nobjectformat = sha256\n"
# git would enter a submodule to look for changes, and obey the configuration there.
_STATUS = ("status", "--porcelain", "-z", "--untracked-files=no", "--ignore-submodules=dirty")


def checkout_of(folder: Path) -> Path | None:
    """Return the top folder of the checkout that holds a folder."""
    real = Path(os.path.realpath(folder))
    return next((top for top in (real, *real.parents) if exists(top / ".git")), None)


def states_of(context: ProbeContext, checkouts: Iterable[Path]) -> dict[Path, tuple[str, str]]:
    """Give each checkout's commit, or "", and a digest of the changes to its tracked files."""
    deadline, states = time.monotonic() + min(_SECONDS, context.seconds_left / 2), {}
    for top in checkouts:
        # A worktree or a submodule has a file that names its folder, and worktrees share another.
        own = top / (read_head(top / ".git").removeprefix("gitdir:").strip() or ".git")
        shared = own / read_head(own / "commondir").strip()
        commit = _commit(own, shared)
        git_files = {"GIT_INDEX_FILE": own / "index", "GIT_OBJECT_DIRECTORY": shared / "objects"}
        states[top] = commit, commit and _changes(context, top, git_files, commit, deadline)
    return states


def _commit(own: Path, shared: Path) -> str:
    head = read_head(own / "HEAD").strip()
    if head.startswith("ref:"):
        branch = head.removeprefix("ref:").strip()
        head = read_head(shared / branch).strip() or _packed(shared, branch)
    return head if re.fullmatch(_COMMIT, head) else ""


def _packed(shared: Path, branch: str) -> str:
    text = read_head(shared / "packed-refs", _MAX_PACKED_LENGTH)
    found = re.search(rf"(?m)^({_COMMIT}) {re.escape(branch)}$", text)
    return found[1] if found else ""


def _changes(
    context: ProbeContext, checkout: Path, git_files: dict[str, Path], commit: str, deadline: float
) -> str:
    git, seconds = context.machine.which("git"), deadline - time.monotonic()
    if git is None or seconds <= 0 or not read_bytes(git_files["GIT_INDEX_FILE"], 1):
        return UNKNOWN_CHANGES
    try:
        empty = _empty_repository(context, commit)
    except OSError:
        return UNKNOWN_CHANGES
    inherited = (name for name in context.machine.environ if name.startswith("GIT_"))
    env: dict[str, str | None] = dict.fromkeys([*inherited, "XDG_CONFIG_HOME"])
    env |= {
        "HOME": str(empty),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_DIR": str(empty),
        "GIT_WORK_TREE": str(checkout),
        **{name: str(path) for name, path in git_files.items()},
    }
    argv = [str(git), "-C", str(checkout), *_STATUS, "--no-renames"]
    output = context.run(argv, env=env, limit=seconds)
    if output.status != 0:
        return UNKNOWN_CHANGES
    return _digest(checkout, sorted(entry[3:] for entry in output.text.split("\0") if entry))


def _empty_repository(context: ProbeContext, commit: str) -> Path:
    folder = context.scratch_folder()
    (folder / "refs").mkdir()
    (folder / "HEAD").write_text(f"{commit}\n")
    is_sha1 = len(commit) == _SHA1_LENGTH
    (folder / "config").write_text(
        _SETTINGS.format(0) if is_sha1 else _SETTINGS.format(1) + _SHA256
    )
    return folder


def _digest(checkout: Path, names: list[str]) -> str:
    digest = hashlib.sha256("\0".join(names).encode())
    for name in names[:_MAX_HASHED_FILES]:
        digest.update(hashlib.sha256(read_bytes(checkout / name, _MAX_HASHED_SIZE)).digest())
    return digest.hexdigest()[:12] if names else ""
