"""These functions spell the commands that change the target's packages, in its own installer."""

import shlex

from envlock.model.facts import python as facts
from envlock.model.snapshot import Snapshot


def install(snapshot: Snapshot, *requirements: str) -> str:
    """Return the command that installs requirements, which are written as for pip."""
    return shlex.join([*_pip(snapshot, "install"), *requirements])


def reinstall(snapshot: Snapshot, *requirements: str) -> str:
    """Return the command that writes these packages' files afresh, and changes no other."""
    again = "--reinstall" if _is_uv(snapshot) else "--force-reinstall"
    return shlex.join([*_pip(snapshot, "install"), "--no-deps", again, *requirements])


def uninstall(snapshot: Snapshot, *packages: str) -> str:
    return shlex.join(
        [*_pip(snapshot, "uninstall"), *([] if _is_uv(snapshot) else ["--yes"]), *packages]
    )


def _is_uv(snapshot: Snapshot) -> bool:
    return snapshot.get(facts.PYTHON_INSTALLER) == "uv"


def _pip(snapshot: Snapshot, verb: str) -> list[str]:
    python = snapshot.get(facts.PYTHON_PATH) or "python"
    return (
        ["uv", "pip", verb, "--python", python] if _is_uv(snapshot) else [python, "-m", "pip", verb]
    )
