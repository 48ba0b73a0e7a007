"""This rule reports a target Python that cannot start, or that could not be read."""

import shlex
from collections.abc import Iterator

from envlock.model.facts import python as facts
from envlock.model.facts.host import OS_SYSTEM
from envlock.model.finding_kinds import PACKAGE_DAMAGED
from envlock.model.findings import Judgement, StatusLine, error_if
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown
from envlock.rules.topics import HOST


def broken_python(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    path, version = snapshot.get(facts.PYTHON_PATH), snapshot[facts.PYTHON_VERSION]
    if fault := snapshot.get(facts.PYTHON_FAULT):
        yield PACKAGE_DAMAGED.finding(
            error_if(_is_needed(snapshot, needs)),
            f"the Python at {path} is broken" if path else "the Python is broken",
            about=HOST,
            evidence=[fault],
            fix=_fix(snapshot),
        )
    elif path and isinstance(version, Unknown):
        yield StatusLine("python", f"{version.reason}, so no package was read", ran=False)


def _is_needed(snapshot: Snapshot, needs: Needs) -> bool:
    """A project that is not in Python may never use the one that happens to be on PATH."""
    return bool(
        snapshot.get(facts.PYTHON_KIND) != "system"
        or snapshot.get(facts.PYTHON_WANTED)
        or (needs.lock and needs.lock.snapshot.get(facts.PYTHON_VERSION))
        or any(name.startswith(("python.", "package.")) for name in needs.matrix.fact_names())
    )


def _fix(snapshot: Snapshot) -> str:
    """A venv gets its Python back, and keeps its packages."""
    wanted, prefix = snapshot.get(facts.PYTHON_WANTED), snapshot.get(facts.PYTHON_PREFIX)
    kind, installer = snapshot.get(facts.PYTHON_KIND), snapshot.get(facts.PYTHON_INSTALLER)
    if not (wanted and prefix):
        return ""
    if kind == "system":
        return shlex.join(["pyenv", "install", wanted])
    if snapshot.get(OS_SYSTEM) == "windows":
        return f"install Python {wanted}, and make {prefix} again with it"
    if kind == "conda":
        # micromamba runs an environment's own Python before it installs anything there.
        return f"make {prefix} again with Python {wanted}; with a lock, use `envlock export conda`"
    remove = f"rm -f {shlex.quote(prefix)}/bin/python {shlex.quote(prefix)}/bin/python3*"
    if installer == "uv":
        make = ["uv", "venv", "--allow-existing", "--python", wanted, prefix]
    else:
        make = [f"python{wanted}", "-m", "venv", "--without-pip", prefix]
    return f"with Python {wanted} installed, run `{remove} && {shlex.join(make)}`"


RULES = (broken_python,)
