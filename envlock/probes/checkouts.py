"""A git checkout's commit and changes are learned without its code or its configuration.

A repository's configuration can name programs that `git status` runs: a file-system monitor,
filters and hooks. So the commit is read from files, and git compares the checkout inside an empty
repository of envlock's own, which borrows only the index and the objects.

A Git LFS file that was touched since it was checked out therefore counts as modified.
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
_SUBMODULE = re.compile(r'(?m)^\s*path\s*=\s*"?([^"\0\r\n]*[^"\0\s])')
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
        checkout = Checkout(context, top, deadline)
        names = checkout.modified()
        changes = UNKNOWN_CHANGES if names is None else _digest(top, names)
        states[top] = checkout.commit, checkout.commit and changes
    return states


class Checkout:
    """A checkout's lists of files are None where git is missing, fails or runs out of time."""

    def __init__(self, context: ProbeContext, top: Path, deadline: float) -> None:
        self._context, self._top, self._deadline = context, top, deadline
        self._own, self._shared = _git_folders(top)
        self.commit = commit_of(top)

    def modified(self) -> list[str] | None:
        entries = self._git(*_STATUS, "--no-renames")
        return None if entries is None else sorted(entry[3:] for entry in entries)

    def tracked(self) -> dict[str, bool] | None:
        """Say of each file whether git watches it, as `--assume-unchanged` tells it not to."""
        entries = self._git("ls-files", "-v", "-z")
        return None if entries is None else {each[2:]: each[0] == "H" for each in entries}

    def submodules(self) -> list[str]:
        """List the submodules that are checked out."""
        names = _SUBMODULE.findall(read_head(self._top / ".gitmodules"))
        real = Path(os.path.realpath(self._top))
        inner = (name for name in names if real in Path(os.path.realpath(real / name)).parents)
        return [name for name in inner if exists(real / name / ".git")]

    def _git(self, *arguments: str) -> list[str] | None:
        context, index = self._context, self._own / "index"
        git, seconds = context.machine.which("git"), self._deadline - time.monotonic()
        if not self.commit or git is None or seconds <= 0 or not read_bytes(index, 1):
            return None
        try:
            empty = _empty_repository(context, self.commit)
        except OSError:
            return None
        inherited = (name for name in context.machine.environ if name.startswith("GIT_"))
        env: dict[str, str | None] = dict.fromkeys([*inherited, "XDG_CONFIG_HOME"])
        env |= {
            "HOME": str(empty),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_OPTIONAL_LOCKS": "0",
            "GIT_DIR": str(empty),
            "GIT_WORK_TREE": str(self._top),
            "GIT_INDEX_FILE": str(index),
            "GIT_OBJECT_DIRECTORY": str(self._shared / "objects"),
        }
        output = context.run([str(git), "-C", str(self._top), *arguments], env=env, limit=seconds)
        return list(filter(None, output.text.split("\0"))) if output.status == 0 else None


def _git_folders(top: Path) -> tuple[Path, Path]:
    """A worktree or a submodule has a file that names its folder, and worktrees share another."""
    own = top / (read_head(top / ".git").removeprefix("gitdir:").strip() or ".git")
    return own, own / read_head(own / "commondir").strip()


def commit_of(top: Path) -> str:
    """Return a checkout's commit, or "" if it has none."""
    own, shared = _git_folders(top)
    head = read_head(own / "HEAD").strip()
    if head.startswith("ref:"):
        branch = head.removeprefix("ref:").strip()
        head = read_head(shared / branch).strip() or _packed(shared, branch)
    return head if re.fullmatch(_COMMIT, head) else ""


def _packed(shared: Path, branch: str) -> str:
    text = read_head(shared / "packed-refs", _MAX_PACKED_LENGTH)
    found = re.search(rf"(?m)^({_COMMIT}) {re.escape(branch)}$", text)
    return found[1] if found else ""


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
