"""This rule reports metadata that an earlier or a later version of a package left behind."""

import re
from collections.abc import Iterator

from envlock.model.facts import python as facts
from envlock.model.finding_kinds import PACKAGE_CONFLICT
from envlock.model.findings import Finding, Severity
from envlock.model.needs import Needs
from envlock.model.snapshot import Snapshot
from envlock.rules.analysis.hardware import is_windows
from envlock.rules.analysis.installer import shell_join
from envlock.rules.topics import package_topic

_PACKAGE_NAME = re.compile(r"([^/\\]+?)(?:-\d[^/\\]*)?\.(?:dist|egg)-info$")


def stale_metadata(snapshot: Snapshot, needs: Needs) -> Iterator[Finding]:
    """Most environments run well like this, so it is a note."""
    by_package: dict[str, list[str]] = {}
    for path in snapshot.get(facts.PYTHON_STALE_METADATA) or ():
        if named := _PACKAGE_NAME.search(path):
            by_package.setdefault(facts.package_name(named[1]), []).append(path)
    for name, paths in by_package.items():
        version = snapshot.get(facts.package(name))
        fix = "delete it" if is_windows(snapshot) else f"run `{shell_join(['rm', '-r', *paths])}`"
        is_system = snapshot.get(facts.PYTHON_KIND) == "system"
        yield PACKAGE_CONFLICT.finding(
            Severity.NOTE,
            f"another version's metadata lies beside {name} {version or ''}".strip(),
            about=package_topic(name),
            evidence=[*paths, "installers and `importlib.metadata` may report either version"],
            fix="none is needed; an environment of your own would not have it"
            if is_system
            else fix,
            variant="stale metadata",
        )


RULES = (stale_metadata,)
