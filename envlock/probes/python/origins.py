"""Packages that did not come from an index, as their `direct_url.json` records (PEP 610)."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from envlock.model.installs import PackageSource
from envlock.model.privacy import without_credentials
from envlock.probes.target import Target, read_head


def of_distributions(target: Target, project: Path) -> dict[str, PackageSource]:
    found = {}
    for name, distribution in target.distributions.items():
        record = f"{distribution.info}{os.sep}direct_url.json"
        if os.access(record, os.F_OK):
            try:
                found[name] = _origin(name, json.loads(read_head(Path(record))), project)
            except (ValueError, LookupError, TypeError, AttributeError):
                continue
    return found


def _origin(name: str, record: dict[str, Any], project: Path) -> PackageSource:
    address, inside = without_credentials(record["url"]), str(record.get("subdirectory") or "")
    if (vcs := record.get("vcs_info")) and vcs["vcs"] == "git":
        return PackageSource(name, "git", address, str(vcs["commit_id"]), subdirectory=inside)
    if not address.startswith("file:"):
        return PackageSource(name, "url", address, subdirectory=inside)
    path = Path(re.sub(r"^file:(//(localhost)?)?(/(?=\w:))?", "", unquote(address)), inside)
    for root in (project.absolute(), project.resolve()):
        if path.is_relative_to(root):
            path = path.relative_to(root)
    editable = record.get("dir_info", {}).get("editable")
    return PackageSource(name, "editable" if editable else "path", path.as_posix())
