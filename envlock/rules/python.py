"""These rules judge whether the target Python starts, and how it stands to its project."""

import shlex
from collections.abc import Iterator

from envlock.model.facts import python as facts
from envlock.model.finding_kinds import ENVIRONMENT_MISSING, ENVIRONMENT_STALE, PACKAGE_DAMAGED
from envlock.model.findings import Judgement, Severity, StatusLine, error_if
from envlock.model.needs import Needs
from envlock.model.projects import UNTOLD
from envlock.model.snapshot import Snapshot
from envlock.model.values import Unknown, count_of, some_of
from envlock.rules.analysis import managers
from envlock.rules.analysis.hardware import is_windows
from envlock.rules.topics import HOST

_MAX_LINES = 10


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


def chosen_python(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    """Say when the Python that is judged is not the project's own."""
    project = snapshot.project
    if _is_system_fallback(snapshot):
        yield StatusLine("python", "no environment is active or found, so the system's is judged")
    if project and project.environment == "unused":
        yield StatusLine("project", f"its own environment, {project.prefix}", ran=False)
    elif project and (project.runner or falls_back(snapshot)) and project.environment == "missing":
        # An image may hold the project's packages in its own Python, so that is only a note.
        yield ENVIRONMENT_MISSING.finding(
            Severity.WARNING if project.runner else Severity.NOTE,
            f"no environment is found for `{project.runner}`"
            if project.runner
            else f"the project has no environment from {project.manager} yet",
            about=HOST,
            where=project.manifest,
            fix=f"run `{managers.sync(project)}`" if project.manifest else "check its name or path",
        )


def falls_back(snapshot: Snapshot) -> bool:
    """Say whether the target is the system's Python for want of another, or there is none."""
    return _is_system_fallback(snapshot) or snapshot[facts.PYTHON_VERSION] is None


def _is_system_fallback(snapshot: Snapshot) -> bool:
    is_system = snapshot.get(facts.PYTHON_KIND) == "system"
    return is_system and bool(snapshot.get(facts.PYTHON_IS_FALLBACK))


def native_lock(snapshot: Snapshot, needs: Needs) -> Iterator[Judgement]:
    """Compare the environment with the manager's own lock, or say what the command will change."""
    if (project := snapshot.project) is None:
        return
    yield from (StatusLine("project", gap, ran=False) for gap in project.gaps)
    names = some_of(each.name for each in project.changes)
    if project.is_planned:
        changed = names if project.changes else "the project's own package"
        what = "make its environment" if project.is_new else f"change {changed}"
        yield StatusLine("project", f"`{project.runner}` will first {what}, and that is judged")
        unread = "the files of those that are yet to come, and which modules they have"
        yield StatusLine("packages", unread, ran=False)
    elif project.changes:
        lines = [
            f"{each.name} is {each.installed or 'not installed'}; "
            f"{project.lock} has {'it' if each.version == UNTOLD else each.version}"
            for each in project.changes
        ]
        count = count_of(len(lines), "package")
        yield ENVIRONMENT_STALE.finding(
            Severity.WARNING,
            f"{count} differ from {project.lock}: {names}" if lines[1:] else lines[0],
            about=HOST,
            evidence=lines[:_MAX_LINES] if lines[1:] else [],
            fix=f"run `{managers.sync(project)}`",
        )
    elif project.lock and not project.gaps:
        yield StatusLine("project", f"the environment agrees with {project.lock}")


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
    if (project := snapshot.project) and snapshot.get(facts.PYTHON_MANAGER) == "pixi":
        return f"run `{managers.reinstall(project, ())}`"
    if not (wanted and prefix):
        return ""
    if kind == "system":
        return shlex.join(["pyenv", "install", wanted])
    if is_windows(snapshot):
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


RULES = (broken_python, chosen_python, native_lock)
